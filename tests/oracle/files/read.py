"""Run by real TensorFlow on what headrace wrote: `read.py JOBS ANSWERS`, which are both pickles.

A job is a kind of file, its path, and a list of fetches with their feeds. An error is its text.
"""

import os
import pickle
import sys
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # only so has it dilated gradients on a CPU

import tensorflow as tf2
import tensorflow.compat.v1 as tf
from google.protobuf import text_format


def answer(kind, path, runs):
    if kind == "checkpoint":
        reader = tf.train.load_checkpoint(path)
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    if kind == "eager":
        served = tf2.saved_model.load(path).signatures["serving_default"]
        return {
            k: y.numpy() for k, y in served(**{k: tf2.constant(x) for k, x in runs.items()}).items()
        }
    with tf.Graph().as_default(), tf.Session() as session:
        if kind == "SavedModel":
            tf.saved_model.loader.load(session, ["serve"], path)
        elif kind == "meta":
            tf.train.import_meta_graph(f"{path}.meta").restore(session, path)
        elif kind == "text":
            tf.import_graph_def(text_format.Parse(Path(path).read_text(), tf.GraphDef()), name="")
        else:
            tf.import_graph_def(tf.GraphDef.FromString(Path(path).read_bytes()), name="")
        return [session.run(*run) for run in runs]


def attempt(job):
    try:
        return answer(*job)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps([attempt(job) for job in jobs]))
