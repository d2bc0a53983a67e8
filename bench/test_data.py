"""An epoch of the CNN: on arrays in memory, and fed by a dataset with shuffling and a map."""

import json
import statistics
import subprocess
import sys

SCRIPT = """
import json, time
import numpy as np
import tensorflow.compat.v1 as tf
from bench.frameworks import graph_mode_ops
from bench.models import CASES

tf.disable_v2_behavior()
model, steps = CASES["cnn"](), 100
batch, *shape = model.batches[0][0].shape
random = np.random.default_rng(0)
pixels = random.integers(256, size=(steps * batch, *shape), dtype=np.uint8)
labels = random.integers(10, size=steps * batch, dtype=model.batches[0][1].dtype)
images = pixels / np.float32(127.5) - 1

dataset = tf.data.Dataset.from_tensor_slices((pixels, labels)).shuffle(len(labels))
dataset = dataset.map(lambda x, y: (tf.cast(x, tf.float32) / 127.5 - 1, y)).batch(batch).prefetch(2)
iterator = tf.data.make_initializable_iterator(dataset)
x, y = tf.placeholder(tf.float32, [None, *shape]), tf.placeholder(labels.dtype, [None])
weights = {name: tf.Variable(value) for name, value in model.weights.items()}
optimizer, F = tf.train.AdamOptimizer(), graph_mode_ops(tf)
fed, train = (optimizer.minimize(model.loss(F, weights, *z)) for z in [(x, y), iterator.get_next()])
session = tf.Session()
session.run(tf.global_variables_initializer())

def arrays():
    for start in range(0, len(labels), batch):
        session.run(fed, {x: images[start : start + batch], y: labels[start : start + batch]})

def piped():
    session.run(iterator.initializer)
    for _ in range(steps):
        session.run(train)

def seconds(epoch):
    start = time.perf_counter()
    epoch()
    return time.perf_counter() - start

print(json.dumps([[seconds(arrays), seconds(piped)] for _ in range(8)][1:]))
"""


def test_an_epoch(pytestconfig, tmp_path, capsys):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    commands = {
        "headrace": [sys.executable, "-m", "headrace", "run"],
        "TensorFlow": [pytestconfig.getoption("--peers-python")],
    }
    for name, command in commands.items():
        rounds = json.loads(subprocess.check_output([*command, script], stderr=subprocess.DEVNULL))
        arrays, piped = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratio = statistics.median(b / a for a, b in rounds)
        with capsys.disabled():
            print(f"\n{name}: {arrays:.3f} s on arrays, {piped:.3f} s from data: {ratio:.2f} times")
