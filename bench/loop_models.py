"""Steps that are mostly loops and branches, in graph mode. `tf` is headrace or TensorFlow's `compat.v1`.

Each builder adds a step to the default graph. The data is the same for every framework.
"""

from typing import Any, NamedTuple

import numpy as np

RATE = 0.05  # of plain gradient descent, which every peer does alike
RK4_STEP = 0.01


class Step(NamedTuple):
    fetches: Any  # the first is the result that frameworks are compared by
    feeds: dict


def normal(seed, *shape, dtype=np.float32):
    scale = shape[-2] ** -0.5 if len(shape) == 2 else 1
    return (np.random.RandomState(seed).normal(size=shape) * scale).astype(dtype)


def _trained(tf, loss, feeds, updates=()):
    return Step([loss, tf.train.GradientDescentOptimizer(RATE).minimize(loss), *updates], feeds)


def lstm_data(steps=200, batch=16, width=64):
    """Inputs and targets, time first, and then the kernel and the bias."""
    inputs, targets = (normal(seed, steps, batch, width) for seed in (0, 1))
    return inputs, targets, normal(2, 2 * width, 4 * width), np.zeros(4 * width, np.float32)


def lstm_cell(F, kernel, bias, state, x):
    """`F` has `concat`, `split`, `sigmoid` and `tanh`."""
    c, h = state
    i, new, f, o = F.split(F.concat([x, h], 1) @ kernel + bias, 4, 1)
    c = F.sigmoid(f + 1) * c + F.sigmoid(i) * F.tanh(new)
    return c, F.sigmoid(o) * F.tanh(c)


def lstm(tf, steps=200, batch=16, width=64):
    inputs, targets, kernel, bias = lstm_data(steps, batch, width)
    x, y = (tf.placeholder(tf.float32, [None, batch, width]) for _ in range(2))
    kernel, bias, zeros = tf.Variable(kernel), tf.Variable(bias), tf.zeros([batch, width])
    _, outputs = tf.scan(lambda state, x: lstm_cell(tf, kernel, bias, state, x), x, (zeros, zeros))
    return _trained(tf, tf.reduce_mean(tf.square(outputs - y)), {x: inputs, y: targets})


def rk4_data(batch=32, width=16):
    shapes = [(batch, 2), (2, width), (width, 2)]
    return [normal(seed, *shape, dtype=np.float64) for seed, shape in enumerate(shapes)]


def rk4_step(tanh, first, second, y):
    def slope(y):
        return tanh(y @ first) @ second

    a = slope(y)
    b = slope(y + RK4_STEP / 2 * a)
    c = slope(y + RK4_STEP / 2 * b)
    return y + RK4_STEP / 6 * (a + 2 * b + 2 * c + slope(y + RK4_STEP * c))


def rk4(tf, steps=200):
    """The result is the value and then its gradient, as one vector."""
    data = rk4_data()
    start, *weights = inputs = [tf.placeholder(tf.float64, x.shape) for x in data]
    _, end = tf.while_loop(
        lambda n, y: n < steps, lambda n, y: (n + 1, rk4_step(tf.tanh, *weights, y)), (0, start)
    )
    value = tf.reduce_sum(end * end)
    parts = [tf.reshape(x, [-1]) for x in (value, *tf.gradients(value, weights))]
    return Step([tf.concat(parts, 0)], dict(zip(inputs, data, strict=True)))


def small_scan_data(steps):
    return normal(0, steps, 4, 8), normal(1, 8, 8)


def small_scan(tf, steps):
    inputs, weights = small_scan_data(steps)
    x, weights = tf.placeholder(tf.float32, inputs.shape), tf.Variable(weights)
    states = tf.scan(lambda h, row: tf.tanh(h @ weights + row), x, tf.zeros([4, 8]))
    return _trained(tf, tf.reduce_mean(tf.square(states)), {x: inputs})


def flagged_mlp(tf, is_fed, rate=0.1, batch=64, width=128, layers=3):
    """Each layer chooses its norm and its dropout by a `cond` on a fed flag, or else in Python."""
    x, flag = tf.placeholder(tf.float32, [batch, width]), tf.placeholder(tf.bool, [])
    labels = tf.placeholder(tf.int32, [batch])

    def choose(training, otherwise):
        return tf.cond(flag, training, otherwise) if is_fed else training()

    def layer(n, h):
        h = h @ tf.Variable(normal(n, width, width))
        running = [tf.Variable(np.full(width, v, np.float32), trainable=False) for v in (0, 1)]

        def measured():
            found = tf.nn.moments(h, [0])
            writes = [v.assign(0.9 * v + 0.1 * x) for v, x in zip(running, found, strict=True)]
            with tf.control_dependencies(writes):
                return [tf.identity(x) for x in found]

        mean, variance = choose(measured, lambda: [tf.identity(v) for v in running])
        shift, scale = (tf.Variable(np.full(width, v, np.float32)) for v in (0, 1))
        y = tf.nn.relu(tf.nn.batch_normalization(h, mean, variance, shift, scale, 1e-3))
        return choose(lambda: tf.nn.dropout(y, rate=rate, seed=n), lambda: y)

    h = x
    for n in range(layers):
        h = layer(n, h)
    logits = h @ tf.Variable(normal(layers, width, 10))
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    feeds = {x: normal(9, batch, width) * np.float32(8), labels: np.arange(batch, dtype="i") % 10}
    return _trained(tf, tf.reduce_mean(losses), feeds | {flag: True})


def decoder_weights(tokens=64, width=64, layers=2, vocabulary=256):
    shapes = {"words": (vocabulary, width), "places": (tokens, width), "out": (width, vocabulary)}
    for n in range(layers):
        shapes |= {f"{name}{n}": (width, width) for name in ("q", "k", "v", "mix")}
        shapes |= {f"up{n}": (width, 4 * width), f"down{n}": (4 * width, width)}
    return {
        name: normal(seed, *shape) * np.float32(shape[0] ** 0.5 if seed < 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def _next_token(tf, w, place, token, store):
    """`store(number, row)` puts a row in a cache, and gives the whole cache."""
    tokens, width = map(int, w["places"].shape)
    h = (tf.gather(w["words"], token) + tf.gather(w["places"], place))[None]
    hidden = tf.cast(tf.range(tokens) > place, tf.float32) * -1e9
    for n in range(len(w) // 6):
        keys, values = store(2 * n, h @ w[f"k{n}"]), store(2 * n + 1, h @ w[f"v{n}"])
        scores = tf.matmul(h @ w[f"q{n}"], keys, transpose_b=True) * width**-0.5
        h += tf.nn.softmax(scores + hidden) @ values @ w[f"mix{n}"]
        h += tf.nn.relu(h @ w[f"up{n}"]) @ w[f"down{n}"]
    return tf.argmax((h @ w["out"])[0], output_type=tf.int32)


def _decoder(tf, tokens):
    weights = decoder_weights(tokens)
    caches = [np.zeros_like(weights["places"])] * (len(weights) // 6 * 2)
    return {name: tf.Variable(x) for name, x in weights.items()}, caches


def decode(tf, tokens=64):
    """Greedy decoding in one run. The loop also watches for an end token, which never comes."""
    (w, caches), first = _decoder(tf, tokens), tf.placeholder(tf.int32, [])

    def step(place, token, text, caches):
        caches = list(caches)

        def store(n, row):
            caches[n] = tf.tensor_scatter_nd_update(caches[n], [[place]], row)
            return caches[n]

        token = _next_token(tf, w, place, token, store)
        return place + 1, token, tf.tensor_scatter_nd_update(text, [[place]], [token]), caches

    starts = 0, first, tf.zeros([tokens], tf.int32), [tf.constant(x) for x in caches]
    text = tf.while_loop(lambda place, token, *_: (place < tokens) & (token >= 0), step, starts)[2]
    return Step([text], {first: 1})


def decode_one(tf, tokens=64):
    """One token of the same, with the caches in variables. The feeds are the place and the token."""
    (w, caches), (place, token) = _decoder(tf, tokens), (tf.placeholder(tf.int32, []) for _ in "ab")
    caches = [tf.Variable(x) for x in caches]

    def store(n, row):
        return tf.identity(tf.scatter_update(caches[n], [place], row))

    return Step([_next_token(tf, w, place, token, store)], {place: 0, token: 1})
