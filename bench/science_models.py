"""Steps of linear algebra, FFTs and transforms, in graph mode. The data is the same for every framework.

Each builder adds a step to the default graph of `tf`, which is headrace.
"""

import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np

from .loop_models import RATE, Step, normal

ADAM = {"learning_rate": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
MODES = 12  # that the Fourier operator keeps along each axis, and of each sign along the first
SMALL_NETWORK = [(9, 14), (14,), (14, 4), (4,)]  # 200 parameters


def _fed(tf, *arrays):
    feeds = {tf.placeholder(x.dtype, x.shape): x for x in arrays}
    return *feeds, feeds


def process_data(points, features=3):
    """The logarithms of the length scale, the amplitude and the noise; the inputs; the targets."""
    random = np.random.RandomState(0)
    x = random.uniform(-3, 3, (points, features))
    y = np.sin(x).sum(1, keepdims=True) + random.normal(0, 0.1, (points, 1))
    return np.log([1.5, 1.2, 0.2]), x, y


def gaussian_process(tf, points):
    """The log marginal likelihood, and its gradient by the hyperparameters."""
    logs, x, y, feeds = _fed(tf, *process_data(points))
    length, amplitude, noise = tf.unstack(tf.exp(logs))
    distances = tf.reduce_sum(tf.square(x[:, None] - x), -1)
    kernel = amplitude**2 * tf.exp(-0.5 * distances / length**2)
    root = tf.linalg.cholesky(kernel + noise**2 * tf.eye(points, dtype=tf.float64))
    fit = tf.reduce_sum(y * tf.linalg.cholesky_solve(root, y))
    volume = tf.reduce_sum(tf.log(tf.linalg.diag_part(root)))
    likelihood = -0.5 * fit - volume - 0.5 * points * math.log(2 * math.pi)
    return Step([[likelihood, *tf.gradients(likelihood, logs)]], feeds)


def classifier_data(sizes, batch=256):
    """The weights, the images and their one-hot labels."""
    pixels, width, classes = sizes
    shapes = [(pixels, width), (width,), (width, classes), (classes,)]
    weights = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    labels = np.eye(classes, dtype=np.float32)[np.arange(batch) % classes]
    return weights, normal(9, batch * pixels).reshape(batch, pixels), labels


def per_example_gradients(tf, sizes):
    weights, *batch = classifier_data(sizes)
    weights = first, first_bias, second, second_bias = [tf.Variable(w) for w in weights]
    *examples, feeds = _fed(tf, *batch)

    def slopes(example):
        image, label = example
        logits = tf.nn.relu(image[None] @ first + first_bias) @ second + second_bias
        return tf.gradients(-tf.reduce_sum(label * tf.nn.log_softmax(logits)), weights)

    return Step([tf.vectorized_map(slopes, examples)], feeds)


def hessian_data(batch=128):
    """The parameters as one vector, the inputs and the targets."""
    (features, _), *_, (targets,) = SMALL_NETWORK
    parameters = normal(0, sum(map(math.prod, SMALL_NETWORK))) / 3
    return parameters, *[normal(n, batch * n).reshape(batch, n) for n in (features, targets)]


def small_network_errors(F, parameters, x, y):
    """`F` has `reshape` and `tanh`."""
    weights, start = [], 0
    for shape in SMALL_NETWORK:
        weights.append(F.reshape(parameters[start : start + math.prod(shape)], shape))
        start += math.prod(shape)
    first, first_bias, second, second_bias = weights
    return (F.tanh(x @ first + first_bias) @ second + second_bias - y) ** 2


def hessian(tf):
    parameters, x, y, feeds = _fed(tf, *hessian_data())
    loss = tf.reduce_mean(small_network_errors(tf, parameters, x, y))
    return Step([tf.hessians(loss, parameters)], feeds)


def operator_data(batch=16, side=64, width=32, layers=4):
    """The weights, the fields with their coordinates, and the targets. Channels come before the grid."""
    shapes = {"lift": (3, width), "hidden": (width, 128), "out": (128, 1)}
    shapes |= {f"mix{n}": (width, width) for n in range(layers)}
    weights = {name: normal(seed, *shape) for seed, (name, shape) in enumerate(shapes.items())}
    weights |= {f"{name} bias": np.zeros(shape[1], np.float32) for name, shape in shapes.items()}
    for n in range(layers):
        for part in ("real", "imag"):
            weights[f"{part}{n}"] = normal(len(weights), width, width, 2 * MODES, MODES) / width
    field = normal(0, batch, 1, side, side)
    grid = np.broadcast_to(np.mgrid[:side, :side] / side, (batch, 2, side, side))
    blurred = sum(np.roll(field, (a, b), (2, 3)) for a in range(5) for b in range(5)) / 5
    return weights, np.concatenate([field, grid], 1, dtype=np.float32), blurred


def operator_errors(F, spectral, w, x, y):
    """A Fourier neural operator (Li and others, 2021). `F` has `einsum` and `gelu`."""

    def dense(name, h):
        return F.einsum("bixy,io->boxy", h, w[name]) + w[f"{name} bias"][:, None, None]

    h, layers = dense("lift", x), sum(name.startswith("real") for name in w)
    for n in range(layers):
        h = spectral(h, w[f"real{n}"], w[f"imag{n}"]) + dense(f"mix{n}", h)
        h = F.gelu(h) if n < layers - 1 else h
    return (dense("out", F.gelu(dense("hidden", h))) - y) ** 2


def fourier_operator(tf, **sizes):
    weights, *batch = operator_data(**sizes)
    x, y, feeds = _fed(tf, *batch)
    side = batch[0].shape[-1]

    def spectral(h, real, imag):
        spectrum = tf.signal.rfft2d(h)
        low = tf.concat([spectrum[:, :, :MODES, :MODES], spectrum[:, :, -MODES:, :MODES]], 2)
        mixed = tf.einsum("bixy,ioxy->boxy", low, tf.complex(real, imag))
        top, bottom = tf.split(mixed, 2, 2)
        top = tf.pad(top, [[0, 0], [0, 0], [0, side - 2 * MODES], [0, 0]])
        return tf.signal.irfft2d(tf.concat([top, bottom], 2), [side, side])  # which pads the rest

    F = SimpleNamespace(einsum=tf.einsum, gelu=functools.partial(tf.nn.gelu, approximate=True))
    variables = {name: tf.Variable(w) for name, w in weights.items()}
    loss = tf.reduce_mean(operator_errors(F, spectral, variables, x, y))
    return Step([loss, tf.train.AdamOptimizer(**ADAM).minimize(loss)], feeds)


def transformer(tf, recomputes, batch=8, length=128, width=256, heads=4, layers=12, words=256):
    """A step of gradient descent on a causal language model."""
    text = np.random.RandomState(0).randint(words, size=(batch, length + 1)).astype(np.int32)
    tokens, labels, feeds = _fed(tf, text[:, :-1].copy(), text[:, 1:].copy())
    seeds, future = itertools.count(), np.triu(np.full((length, length), -1e9, np.float32), 1)

    def weight(*shape):
        return tf.Variable(normal(next(seeds), *shape))

    def norm():
        shift, scale = (tf.Variable(np.full(width, v, np.float32)) for v in (0, 1))
        return lambda h: tf.nn.batch_normalization(
            h, *tf.nn.moments(h, [-1], keepdims=True), shift, scale, 1e-5
        )

    def layer():
        before, between = norm(), norm()
        qkv, mix = weight(width, 3 * width), weight(width, width)
        up, down = weight(width, 4 * width), weight(4 * width, width)

        def apply(h):
            parts = tf.reshape(before(h) @ qkv, [batch, length, 3, heads, -1])
            q, k, v = tf.unstack(tf.transpose(parts, [2, 0, 3, 1, 4]))
            scores = tf.matmul(q, k, transpose_b=True) * (width // heads) ** -0.5
            attended = tf.transpose(tf.nn.softmax(scores + future) @ v, [0, 2, 1, 3])
            h += tf.reshape(attended, [batch, length, width]) @ mix
            return h + tf.nn.gelu(between(h) @ up, approximate=True) @ down

        return tf.recompute_grad(apply) if recomputes else apply

    h = tf.gather(weight(words, width), tokens) + weight(length, width)
    for _ in range(layers):
        h = layer()(h)
    logits = norm()(h) @ weight(width, words)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses)
    return Step([loss, tf.train.GradientDescentOptimizer(RATE).minimize(loss)], feeds)
