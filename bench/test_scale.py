"""Very long graphs: against TensorFlow, and against a tenth of their length."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, sys, time
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
kind, count = sys.argv[1], int(sys.argv[2])
start = time.perf_counter()
y = x = tf.placeholder(tf.float32, [4, 4])
step = {
    "pointwise": lambda y: tf.tanh(y + x),
    "products": lambda y: tf.tanh(tf.matmul(y, x)),
    "writes": lambda y: tf.Variable(np.ones((4, 4), "f")).assign_add(y) * 0.5,
}[kind]
while tf.get_default_graph().version < count:
    y = step(y)
built = time.perf_counter()
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    value = session.run(y, {x: np.eye(4)})
print(json.dumps([built - start, time.perf_counter() - built, float(value.sum())]))
"""


@pytest.fixture
def seconds(tmp_path):
    """To build, and to run for the first time; and the result."""
    (script := tmp_path / "chain.py").write_text(SCRIPT)

    def measure(kind, count, mode, command=(sys.executable, "-m", "headrace", "run")):
        settings = {"HEADRACE_COMPILE": mode, "HEADRACE_CACHE_DIR": str(tmp_path / str(count))}
        return json.loads(
            subprocess.check_output([*command, script, kind, str(count)], env=os.environ | settings)
        )

    return measure


def test_a_long_chain_against_tensorflow(seconds, pytestconfig, capsys):
    ours = seconds("pointwise", 100_000, "auto")
    theirs = seconds("pointwise", 100_000, "auto", [pytestconfig.getoption("--peers-python")])
    assert ours[2] == pytest.approx(theirs[2], 1e-5)
    with capsys.disabled():
        for name, mine, other in zip(("build", "run"), ours, theirs, strict=False):
            times = f"{mine:.1f} s, against TensorFlow's {other:.1f} s"
            print(f"\nto {name} 100,000 ops: {times}: {other / mine:.1f} times as fast")


@pytest.mark.parametrize("kind", ["pointwise", "products", "writes"])
def test_ten_times_the_ops(seconds, kind, capsys):
    short, long = (sum(seconds(kind, count, "always")[:2]) for count in (10_000, 100_000))
    with capsys.disabled():
        times = f"{short:.1f} s for 10,000 ops, and {long:.1f} s for 100,000"
        print(f"\n{kind}, compiled: {times}: {long / short:.1f} times")
