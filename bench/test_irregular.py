"""What scripts do that never gets hot: a new batch size in every step, and new ops inside the loop."""

import json
import subprocess
import sys

SCRIPT = """
import json, statistics, time
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
x = tf.placeholder("float", [None, 4])
actions, returns = tf.placeholder("int32", [None]), tf.placeholder("float", [None])
first, second = tf.get_variable("first", [4, 32]), tf.get_variable("second", [32, 2])
logits = tf.tanh(x @ first + tf.Variable(tf.zeros([32]))) @ second
surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=actions, logits=logits)
train = tf.train.AdamOptimizer().minimize(tf.reduce_mean(surprise * returns))
session = tf.Session()
session.run(tf.global_variables_initializer())

def median(step, sizes):
    times = []
    for n in sizes:
        feeds = {x: np.ones((n, 4), "f"), actions: np.zeros(n, "i"), returns: np.ones(n, "f")}
        start = time.perf_counter()
        step(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3

print(json.dumps({
    "a new batch size": median(lambda feeds: session.run(train, feeds), range(10, 510)),
    "a new op": median(lambda feeds: session.run(tf.argmax(logits, 1), feeds), [10] * 100),
}))
"""


def test_irregular_steps(pytestconfig, tmp_path, capsys):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    commands = [
        [sys.executable, "-m", "headrace", "run"],
        [pytestconfig.getoption("--peers-python")],
    ]
    rounds = [
        [
            json.loads(subprocess.check_output([*command, script], stderr=subprocess.DEVNULL))
            for command in commands
        ]
        for _ in range(3)
    ]
    with capsys.disabled():
        for case in rounds[0][0]:
            ours, theirs = (min(timings[side][case] for timings in rounds) for side in range(2))
            print(
                f"\n{case}: {ours:.3f} ms, against TensorFlow's {theirs:.3f} ms: {ours / theirs:.2f} times"
            )
