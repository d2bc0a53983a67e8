"""What the scripts share: their step count, their starting weights and their report."""

import json
import sys
import time

import numpy as np
import tensorflow.compat.v1 as tf

STEPS = int(sys.argv[1]) if sys.argv[1:] and sys.argv[1].isdigit() else 12
# Unlike Generator's, RandomState's stream is the same in every NumPy.
rng = np.random.RandomState(0)
_ = tf.layers.Dense  # TensorFlow imports Keras on first use, which should not be timed.
_started = time.perf_counter()


def initialize(sess):
    """Initialize the variables, and then give the trainable ones values that NumPy drew."""
    sess.run(tf.global_variables_initializer())
    weights, assigns = np.random.RandomState(1), []
    for variable in tf.trainable_variables():
        shape = variable.get_shape().as_list()
        scale = np.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.1
        value = weights.normal(float("gamma" in variable.name), scale, shape)
        assigns.append(tf.assign(variable, value.astype(variable.dtype.as_numpy_dtype)))
    sess.run(assigns)


def rounded(values):
    values = np.ravel(values)
    return [float(f"{v:.6g}") for v in values] if values.dtype.kind == "f" else values.tolist()


def variables():
    return [f"{v.name} {v.get_shape().as_list()}" for v in tf.global_variables()]


def emit(report):
    print(json.dumps({"seconds": time.perf_counter() - _started, "report": report}))


def report(**series):
    emit({**{name: rounded(values) for name, values in series.items()}, "variables": variables()})
