"""Runs a table of named cases, each in its own graph. Name cases on the command line to pick them.

A case returns a nest of tensors and plain values. Its report holds those, the graph's variables, and
the gradients of the float tensors with respect to each `x(...)` and each trainable variable. It must
also run on Python 3.7, which TensorFlow 1.15 needs.
"""

import sys
import traceback

import numpy as np
import tensorflow.compat.v1 as tf
from common import emit, initialize, rng, rounded, variables

_cases, _sources = {}, []
feeds = {}


def cases(**named):
    assert not named.keys() & _cases.keys(), named.keys() & _cases.keys()
    _cases.update(named)


def case(function):
    cases(**{function.__name__: function})


def fed(value, dtype=None, static="known"):
    """A placeholder for a value, so that nothing is folded as the graph is built."""
    value = np.asarray(value)
    dtype = dtype or {"f": tf.float32, "i": tf.int32, "b": tf.bool}[value.dtype.kind]
    placeholder = tf.placeholder(dtype, value.shape if static == "known" else static)
    feeds[placeholder] = value
    return placeholder


def source(value, **options):
    _sources.append(fed(value, **options))
    return _sources[-1]


def x(*shape, **options):
    return source(rng.normal(size=shape), **options)


def positive(*shape):
    return source(rng.uniform(0.1, 0.9, shape))


def batch(*shape):
    """Like `x`, but with a first axis that the graph does not know."""
    return x(*shape, static=[None, *shape[1:]])


def started():
    sess = tf.Session()
    initialize(sess)
    return sess


def raises(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return "raises"
    return "passes"


def fails(build):
    """Whether building the ops or running them is refused."""
    kinds = ValueError, TypeError, tf.errors.InvalidArgumentError
    return raises(kinds, lambda: started().run(build(), feeds))


def names(items):
    return [item.name for item in items]


def _leaves(nest):
    if isinstance(nest, dict):
        nest = list(nest.values())
    return (
        [v for item in nest for v in _leaves(item)] if isinstance(nest, (list, tuple)) else [nest]
    )


def _describe(value, static=""):
    if isinstance(value, float):
        return rounded(value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    flat = np.ravel(value)
    if flat.dtype.kind == "f" and flat.size > 12:
        # Random mixtures keep the stored values small, and still depend on every element.
        mixtures = np.random.RandomState(2).normal(size=(4, flat.size)) @ flat / flat.size**0.5
        flat = np.concatenate([flat[:2], mixtures])
    return [f"{value.dtype}{list(value.shape)}{static}".replace(" ", ""), rounded(flat)]


def _static(tensor):
    shape = tensor.get_shape()
    return f"|{tensor.dtype.base_dtype.name}{'?' if shape.ndims is None else shape.as_list()}"


def _evaluate(function):
    results = _leaves(function())
    tensors = {i: v for i, v in enumerate(results) if isinstance(v, (tf.Tensor, tf.Variable))}
    floats = [t for t in tensors.values() if t.dtype.is_floating]
    sources = _sources + tf.trainable_variables()
    outputs, slopes = [_describe(v) for v in results], []
    if tensors:
        with started() as sess:
            values = sess.run(tensors, feeds)
            for i, tensor in tensors.items():
                outputs[i] = _describe(np.asarray(values[i]), _static(tensor))
            if floats and sources:
                # Unequal weights, as the plain sum of a softmax, say, has no gradient.
                weights = [rng.normal(size=np.shape(v)) for v in sess.run(floats, feeds)]
                weights = [fed(w, floats[n].dtype.base_dtype) for n, w in enumerate(weights)]
                grads = tf.gradients(floats, sources, weights)
                found = sess.run([tf.convert_to_tensor(g) for g in grads if g is not None], feeds)
                slopes = [None if g is None else _describe(found.pop(0)) for g in grads]
    report = {"outputs": outputs, "gradients": slopes, "variables": variables()}
    return {name: part for name, part in report.items() if part}


def run_cases():
    report = {}
    for name in sys.argv[1:] or _cases:
        rng.seed(0)
        feeds.clear()
        _sources.clear()
        try:
            with tf.Graph().as_default():
                report[name] = _evaluate(_cases[name])
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__, limit=-2))
            report[name] = {"error": f"{type(error).__name__}: {str(error)[:400]}\n{frames}"}
    emit(report)
