"""Run by real TensorFlow: `write.py FOLDER STYLE`. Beside each file go TensorFlow's own results.

The style "old" has references and `Switch`, "new" resources and `While`, and "eager" is TensorFlow 2.
"""

import os
import sys
from pathlib import Path

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}

import graphs
import models
import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf


def with_gradients(results, sources):
    results = results if isinstance(results, list) else [results]
    floats = [y for y in results if y.dtype == tf.float32]
    slopes = tf.gradients([tf.sin(y) for y in floats], sources) if floats else []
    return results + [tf.convert_to_tensor(slope) for slope in slopes if slope is not None]


def write_graphs(folder, is_in_function):
    def sources():
        feeds = graphs.FEEDS.items()
        return [tf.placeholder(v.dtype, [None, *v.shape[1:]], name) for name, v in feeds]

    with tf.Graph().as_default():
        names = list(graphs.cases(tf, *sources()))
    for name in names:

        def results(*xs, name=name):
            return with_gradients(graphs.cases(tf, *xs)[name](), list(xs[:2]))

        with tf.Graph().as_default() as graph, tf.Session() as session:
            found = (tf.function(results, autograph=False) if is_in_function else results)(
                *sources()
            )
            found = [tf.identity(y, f"y{number}") for number, y in enumerate(found)]
            values = session.run(found, {f"{key}:0": x for key, x in graphs.FEEDS.items()})
            tf.io.write_graph(graph, str(folder), f"{name}.pb", as_text=False)
            np.savez(folder / f"{name}.npz", **{f"y{n}": y for n, y in enumerate(values)})


def write_training(folder, make):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        models.build(tf, make)
        session.run(tf.global_variables_initializer())
        models.train(session, models.BEFORE)
        tf.train.Saver(save_relative_paths=True).save(session, str(folder / "model"), 3)
        logits, graph = session.run("logits:0", models.feeds(0)), session.graph
        if make is models.mlp:
            x, y = map(graph.get_tensor_by_name, ("x:0", "logits:0"))
            tf.saved_model.simple_save(session, str(folder / "served"), {"rows": x}, {"scores": y})
        if make is models.mlp or (make is models.rnn and not tf.resource_variables_enabled()):
            frozen = tf.graph_util.convert_variables_to_constants(
                session, session.graph_def, ["logits"]
            )
            for name in ("frozen.pb", "frozen.pbtxt"):
                tf.io.write_graph(frozen, str(folder), name, name.endswith("txt"))
        losses = models.train(session, models.AFTER)
        last = session.run({x.op.name: x for x in tf.global_variables()})
        np.savez(folder / "expected.npz", logits=logits, losses=losses, **last)


def write_checkpoints(folder):
    folder.mkdir()
    types = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool"
    with (
        tf.Graph().as_default(),
        tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session,
    ):
        typed = {}
        for number, name in enumerate(types.split()):
            with tf.device(f"/cpu:{number % 2}"):
                typed[name] = tf.Variable(tf.cast(np.arange(6).reshape(2, 3), name), name=name)
        others = [
            tf.Variable(["a", "", "é" * 99], name="text"),
            tf.Variable(tf.zeros([0, 2]), name="none"),
        ]
        for axis, name in enumerate(["rows", "columns"]):
            whole = tf.constant(np.arange(200 * 70).reshape(200, 70) % 251, tf.float32)
            parts = tf.fixed_size_partitioner(3, axis)
            with tf.device(f"/cpu:{axis}"):
                others.append(tf.get_variable(name, initializer=whole, partitioner=parts))
        many = [tf.Variable(n, name=f"many/{'long' * 60}/{n}") for n in range(40)]
        session.run(tf.global_variables_initializer())
        for name, variables, options in [
            ("sharded", None, {"sharded": True}),
            (
                "oldest",
                [typed["float32"], typed["int64"], typed["float16"], *others[2:], *many],
                {"write_version": 1},
            ),
            (
                "oldest-sharded",
                [typed["float32"], typed["float64"], *others[2:]],
                {"write_version": 1, "sharded": True},
            ),
        ]:
            saver = tf.train.Saver(variables, save_relative_paths=True, **options)
            saver.save(session, str(folder / name), write_meta_graph=False)


def write_table(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
        records, asset = (
            tf.placeholder(tf.string, [None]),
            tf.Variable("name", False, collections=[]),
        )
        features = {
            "word": tf.FixedLenFeature([], tf.string),
            "n": tf.FixedLenFeature([], tf.int64, 7),
        }
        parsed = tf.parse_example(records, features)
        ids = tf.lookup.StaticHashTable(entries, -1).lookup(parsed["word"])
        setup, outputs = (
            tf.group(tf.tables_initializer(), asset.assign("other")),
            {"ids": ids, "n": parsed["n"]},
        )
        tf.saved_model.simple_save(session, str(folder), {"records": records}, outputs, setup)


class Counting(tf2.Module):
    def __init__(self):
        self.kernel = tf2.Variable(graphs.fixed(4, 4), name="kernel")
        self.calls = tf2.Variable(0, trainable=False, name="calls")
        self.shift = tf2.constant(graphs.fixed(4))

    @tf2.function(input_signature=[tf2.TensorSpec([None, 4], name="m")])
    def repeat(self, m):
        self.calls.assign_add(1)
        rows = tf2.TensorArray(tf2.float32, 0, dynamic_size=True)
        for turn in tf2.range(self.calls + 1):
            m = tf2.tanh(m @ self.kernel) if turn % 2 == 0 else m + self.shift
            rows = rows.write(turn, m)
        return {"rows": rows.stack(), "calls": self.calls.read_value()}

    @tf2.function(input_signature=[tf2.TensorSpec([None, 4], name="m")])
    def once(self, m):
        return {"y": m @ self.kernel}


def write_modules(folder):
    import tf_keras as keras

    module, m = Counting(), graphs.FEEDS["m"]
    signatures = {"serving_default": module.repeat, "once": module.once}
    tf2.saved_model.save(module, str(folder / "module"), signatures)
    found = {f"rows{n}": module.repeat(m)["rows"] for n in range(2)}
    np.savez(folder / "module.npz", y=module.once(m)["y"], **found)
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input((4, 6, 2), name="x"),
            layers.Conv2D(3, 2, activation="gelu"),
            layers.BatchNormalization(),
            layers.Reshape((5, 9)),
            layers.LayerNormalization(),
            layers.LSTM(4),
            layers.Dense(2, "softmax", name="y"),
        ]
    )
    network.export(str(folder / "keras"))
    np.savez(folder / "keras.npz", y=network(graphs.FEEDS["x"]))


def main(folder, style):
    folder = Path(folder, style)
    folder.mkdir(parents=True)
    if style == "eager":
        return write_modules(folder)
    (tf.disable_v2_behavior if style == "old" else tf.disable_eager_execution)()
    write_graphs(folder / "graphs", style == "new")
    for make in (*models.MODELS.values(), models.partitioned, models.layers, models.branching):
        write_training(folder / make.__name__, make)
    if style == "old":
        write_checkpoints(folder / "checkpoints")
        write_table(folder / "table")


if __name__ == "__main__":
    main(*sys.argv[1:])
