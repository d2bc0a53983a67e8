"""Random layers on a batch, some of which mix its rows, with chains made wherever they can be."""

import contextlib
from unittest import mock

import numpy as np

import headrace as hr
from headrace._src.engine.compiler.chain_costs import ChainCosts
from tests.support import open_session


@contextlib.contextmanager
def chains_of(turns):
    """Takes every chain of so many turns, whatever it costs. With None there is none."""
    with mock.patch.object(
        ChainCosts, "gain", lambda _, demand, n, repeats: len(demand.links) * (n == turns) - 0.5
    ):
        yield


def _layers(x, random):
    batch, width = x.shape.as_list()
    n, half = int(random.integers(1, 4)), batch // 2

    def weights(*shape):
        return hr.Variable(random.normal(size=shape) / shape[0] ** 0.5)

    def dense(y):
        size = int(random.choice([2, 4, 6, 18, 40]))
        return hr.tanh(y @ weights(y.shape.as_list()[-1], size) + weights(size))

    def recurrence(step):
        w = weights(width, width)
        rows = hr.stack([x * k for k in range(n + 1)])
        return hr.reduce_sum(hr.scan(lambda h, row: step(h @ w + row), rows, x, reverse=n == 2), 0)

    def unrolled():
        w, h = weights(2 * width, width), x
        for _ in range(n + 1):
            h = hr.tanh(hr.concat([x, h], 1) @ w)
        return h

    def attention():
        y = hr.reshape(x, [batch // 2, 2, width])
        return hr.reshape(hr.nn.softmax(hr.matmul(y, y, transpose_b=True)) @ y, x.shape)

    def convolution():
        y = hr.nn.conv2d(hr.reshape(x, [batch, 2, -1, 1]), weights(2, 2, 1, 4), 1, "SAME")
        return hr.reshape(hr.nn.avg_pool(y, 2, 2, "SAME"), [batch, -1])

    def picked(axis):
        return hr.gather(x, hr.argmax(x, 1 - axis) % x.shape.as_list()[axis], axis=axis)

    return [
        *[lambda: dense(x)] * 6,
        lambda: hr.nn.softmax(x),
        lambda: x - hr.reduce_mean(x, 1, True),
        lambda: x - hr.reduce_mean(x, 0, True),
        lambda: x * hr.tanh(hr.reduce_sum(x)),
        lambda: x + x[::-1],
        lambda: x * x[:, ::-1],
        lambda: x + hr.concat([x[n:], x[:n]], 0),
        lambda: x + x[:1],
        lambda: hr.concat([x[half:], x[:half]], 0) * x,
        lambda: hr.concat([x, dense(x)], 1),
        lambda: hr.add(*hr.split(dense(hr.concat([x, x * x], 0)), 2)),
        lambda: hr.reshape(dense(hr.reshape(x, [2 * batch, -1])), [batch, -1]),
        lambda: hr.reshape(hr.transpose(x), x.shape),
        lambda: hr.transpose(hr.tanh(weights(4, width) @ hr.transpose(x))),
        lambda: hr.matmul(x, x, transpose_b=True) / width,
        lambda: x * hr.sin(hr.cast(hr.range(batch), x.dtype))[:, None],
        lambda: hr.nn.dropout(x, rate=0.25, seed=n),
        lambda: picked(0),
        lambda: picked(1),
        lambda: recurrence(hr.tanh),
        lambda: recurrence(lambda h: hr.tanh(h - hr.reduce_mean(h, 0, True))),
        unrolled,
        attention,
        convolution,
    ]


def _program(random):
    batch = int(random.choice([4, 6, 12]))
    x, labels = hr.placeholder(hr.float64, [batch, 6]), hr.placeholder(hr.int32, [batch])
    kept = hr.Variable(np.zeros((batch, 2)), trainable=False)
    y, chosen, fetches = x, [], []
    for _ in range(random.integers(2, 7)):
        layers = _layers(y, random)
        chosen.append(int(random.integers(len(layers))))
        y = layers[chosen[-1]]()
        fetches += [y] if random.random() < 0.2 else []
    logits = y @ hr.Variable(random.normal(size=(y.shape.as_list()[1], 2))) + kept
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = hr.reduce_mean(losses)
    with hr.control_dependencies([hr.train.MomentumOptimizer(0.1, 0.5).minimize(loss)]):
        fetches += [loss, kept.assign(hr.tanh(logits))]
    feeds = {x: random.normal(size=(batch, 6)), labels: random.integers(2, size=batch)}
    return (
        fetches,
        feeds,
        chosen,
        int(random.choice([n for n in (2, 3, 4, 6, 12) if batch % n == 0])),
    )


def trace(fetches, feeds, backend):
    with open_session(backend) as session:
        session.run(hr.global_variables_initializer())
        results = [x for _ in range(2) for x in session.run(fetches, feeds)]
        return results + session.run(hr.global_variables())


def _problem(seed, backend):
    with hr.Graph().as_default():
        fetches, feeds, chosen, turns = _program(np.random.default_rng(seed))
        expected = trace(fetches, feeds, "numpy")
        try:
            with chains_of(1 if backend == "cuda" and seed % 4 == 0 else turns):
                for actual, wanted in zip(trace(fetches, feeds, backend), expected, strict=True):
                    np.testing.assert_allclose(actual, wanted, 1e-9, 1e-9, strict=True)
        except Exception as error:
            return f"{backend}, seed {seed}, layers {chosen}, {turns} turns: {error!r}"
    return None


def failures(seeds, backend):
    return [report for seed in seeds if (report := _problem(seed, backend))]
