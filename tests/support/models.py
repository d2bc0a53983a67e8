"""Small models written from plain ops. Each returns its loss and a function that makes feeds."""

import numpy as np

import headrace as hr


def _classified(logits, labels):
    return hr.reduce_mean(
        hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )


def mlp(batch=20, width=40):
    x, y = hr.placeholder(hr.float32, [None, 18]), hr.placeholder(hr.int32, [None])
    hidden = hr.layers.dense(hr.layers.dense(x, width, hr.nn.relu), width, hr.nn.relu)
    loss = _classified(hr.layers.dense(hidden, 5), y)
    return loss, lambda random: {
        x: random.normal(size=(batch, 18)),
        y: random.integers(5, size=batch),
    }


def _layer_norm(x):
    centred = x - hr.reduce_mean(x, -1, keepdims=True)
    scale, shift = (hr.Variable(hr.fill(x.shape[-1:], value)) for value in (1.0, 0.0))
    return (
        centred * hr.rsqrt(hr.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5) * scale
        + shift
    )


def transformer(batch=3, length=7, width=12, heads=2, vocabulary=11):
    tokens = hr.placeholder(hr.int32, [None, length + 1])
    x = hr.nn.embedding_lookup(hr.get_variable("embedding", [vocabulary, width]), tokens[:, :-1])
    x += hr.get_variable("position", [length, width])
    q, k, v = (
        hr.transpose(hr.reshape(part, [-1, length, heads, width // heads]), [0, 2, 1, 3])
        for part in hr.split(hr.layers.dense(_layer_norm(x), 3 * width, use_bias=False), 3, -1)
    )
    mask = np.triu(np.full((length, length), -1e9), 1)
    weights = hr.nn.softmax(hr.matmul(q, k, transpose_b=True) * (width // heads) ** -0.5 + mask)
    mixed = hr.reshape(hr.transpose(weights @ v, [0, 2, 1, 3]), [-1, length, width])
    x += hr.nn.dropout(hr.layers.dense(mixed, width), rate=0.1)
    wide = hr.layers.dense(_layer_norm(x), 2 * width)
    x += hr.layers.dense(0.5 * wide * (1 + hr.erf(wide * 0.5**0.5)), width)
    loss = _classified(hr.layers.dense(x, vocabulary), tokens[:, 1:])
    return loss, lambda random: {tokens: random.integers(vocabulary, size=(batch, length + 1))}


def lstm(batch=5, steps=3, width=9):
    x, y = hr.placeholder(hr.float32, [None, steps, 4]), hr.placeholder(hr.int32, [None])
    h = c = hr.zeros([hr.shape(x)[0], width])
    for step in hr.unstack(x, axis=1):
        gates = hr.layers.dense(
            hr.concat([step, h], 1), 4 * width, name="cell", reuse=hr.AUTO_REUSE
        )
        i, g, f, o = hr.split(gates, 4, 1)
        c = c * hr.sigmoid(f + 1) + hr.sigmoid(i) * hr.tanh(g)
        h = hr.tanh(c) * hr.sigmoid(o)
    loss = _classified(hr.layers.dense(h, 3), y)
    return loss, lambda random: {
        x: random.normal(size=(batch, steps, 4)),
        y: random.integers(3, size=batch),
    }


def pinn(points=37, width=10):
    x = hr.placeholder(hr.float32, [None, 1])
    u = hr.layers.dense(hr.layers.dense(hr.layers.dense(x, width, hr.tanh), width, hr.tanh), 1)
    (curvature,) = hr.gradients(hr.gradients(u, x), x)
    loss = hr.reduce_mean(hr.square(curvature + u - hr.sin(x)))
    return loss, lambda random: {x: random.uniform(-2, 2, (points, 1))}


def cnn(batch=3, side=9):
    x, y = hr.placeholder(hr.float32, [None, side, side, 2]), hr.placeholder(hr.int32, [None])
    hidden = hr.nn.relu(hr.nn.conv2d(x, hr.get_variable("first", [3, 3, 2, 5]), 1, "SAME") + 0.1)
    hidden = hr.nn.conv2d(
        hr.nn.max_pool(hidden, 2, 2, "SAME"), hr.get_variable("second", [2, 3, 5, 18]), 1, "VALID"
    )
    features = hr.reduce_mean(hr.nn.avg_pool(hr.tanh(hidden), 3, 2, "SAME"), [1, 2])
    loss = _classified(hr.layers.dense(features, 4), y)
    return loss, lambda random: {
        x: random.normal(size=(batch, side, side, 2)),
        y: random.integers(4, size=batch),
    }


MODELS = [mlp, cnn, transformer, lstm, pinn]


def training(model, **sizes):
    """The fetches of one Adam step, and the function that makes feeds."""
    hr.set_random_seed(0)
    loss, feeds = model(**sizes)
    return [loss, hr.train.AdamOptimizer(0.01).minimize(loss)], feeds


def losses(session, fetches, feeds, steps):
    session.run(hr.global_variables_initializer())
    random = np.random.default_rng(0)
    return [session.run(fetches, feeds(random))[0] for _ in range(steps)]
