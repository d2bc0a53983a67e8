"""What compiling gains on a small MLP, and what running op by op costs on a wide one."""

import itertools

import numpy as np
import pytest

import headrace as hr

SMALL, WIDE = (48, [64, 96, 96, 10]), (200, [784, 480, 240, 10])


def problem(batch, widths):
    random = np.random.default_rng(0)
    weights = []
    for inputs, outputs in itertools.pairwise(widths):
        weights.append(np.float32(random.normal(size=(inputs, outputs)) / inputs**0.5))
        weights.append(np.zeros(outputs, np.float32))
    images = np.float32(random.normal(size=(batch, widths[0])))
    return weights, images, np.int32(random.integers(widths[-1], size=batch))


def headrace_step(size, mode):
    weights, images, labels = problem(*size)
    with hr.Graph().as_default():
        x, y = hr.placeholder(hr.float32, [None, images.shape[1]]), hr.placeholder(hr.int32, [None])
        w1, b1, w2, b2, w3, b3 = map(hr.Variable, weights)
        logits = hr.nn.relu(hr.nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
        loss = hr.reduce_mean(
            hr.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits)
        )
        fetches = [loss, hr.train.AdamOptimizer(1e-5).minimize(loss)]
        session = hr.Session(device="cpu", compile=mode)
        session.run(hr.global_variables_initializer())
    feeds = {x: images, y: labels}
    assert mode == "never" or not session.explain(fetches, feeds).op_by_op
    return lambda: session.run(fetches, feeds)[0]


def numpy_step(size):
    weights, x, labels = problem(*size)
    moments = [(np.zeros_like(w), np.zeros_like(w)) for w in weights]
    rows, clock = np.arange(len(x)), itertools.count(1)

    def step():
        w1, b1, w2, b2, w3, b3 = weights
        h1 = np.maximum(x @ w1 + b1, 0)
        h2 = np.maximum(h1 @ w2 + b2, 0)
        logits = h2 @ w3 + b3
        d3 = np.exp(logits - logits.max(1, keepdims=True))
        d3 /= d3.sum(1, keepdims=True)
        loss = -np.log(d3[rows, labels]).mean()
        d3[rows, labels] -= 1
        d3 /= len(x)
        d2 = d3 @ w3.T * (h2 > 0)
        d1 = d2 @ w2.T * (h1 > 0)
        slopes = [x.T @ d1, d1.sum(0), h1.T @ d2, d2.sum(0), h2.T @ d3, d3.sum(0)]
        t = next(clock)
        rate = 1e-5 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)
        for w, g, (m, v) in zip(weights, slopes, moments, strict=True):
            m += (g - m) * 0.1
            v += (g * g - v) * 0.001
            w -= m * rate / (np.sqrt(v) + 1e-8)
        return loss

    return step


@pytest.mark.parametrize(
    ("case", "size", "way"),
    [
        ("small MLP", SMALL, "compiled"),
        ("small MLP", SMALL, "op by op"),
        ("wide MLP", WIDE, "op by op"),
        ("wide MLP", WIDE, "NumPy by hand"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_step(benchmark, case, size, way):
    mode = {"compiled": "always", "op by op": "never"}.get(way)
    step, check = headrace_step(size, mode) if mode else numpy_step(size), numpy_step(size)
    np.testing.assert_allclose([step() for _ in range(3)], [check() for _ in range(3)], 1e-5)
    benchmark.group = case
    benchmark(step)
