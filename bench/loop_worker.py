"""The steps of `loop_models` in each framework: `python -m bench.loop_worker FRAMEWORK`.

It reads a case's name, and replies with its first three results, or from then on with a time.
"""

import functools
import json
import sys
import time
from types import SimpleNamespace

import numpy as np

from . import loop_models as models

ROUND_SECONDS = 0.1
GRAPH_MODE = {
    "lstm": models.lstm,
    "rk4": models.rk4,
    "scan of 64": functools.partial(models.small_scan, steps=64),
    "scan of 65": functools.partial(models.small_scan, steps=65),
    "fed flag": functools.partial(models.flagged_mlp, is_fed=True),
    "Python flag": functools.partial(models.flagged_mlp, is_fed=False),
    "fed flag, rate 0": functools.partial(models.flagged_mlp, is_fed=True, rate=0),
    "Python flag, rate 0": functools.partial(models.flagged_mlp, is_fed=False, rate=0),
    "decode": models.decode,
    "decode by runs": models.decode_one,
}


def graph_mode(tf, case, **options):
    with tf.Graph().as_default():
        fetches, feeds = GRAPH_MODE[case](tf)
        session = tf.Session(**options)
        session.run(tf.global_variables_initializer())

    def by_runs():
        (place, token), text = feeds, [1]
        for n in range(64):
            text += session.run(fetches, {place: n, token: text[-1]})
        return text[1:]

    return by_runs if case == "decode by runs" else lambda: session.run(fetches, feeds)[0]


def headrace(case):
    import headrace as hr

    return graph_mode(hr, case, device="cpu", compile="always")


def tensorflow(case):
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    return graph_mode(tf, case)


def jax_jit(case):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    F = SimpleNamespace(
        concat=jnp.concatenate, split=jnp.split, sigmoid=jax.nn.sigmoid, tanh=jnp.tanh
    )

    def trained(loss, weights, *batch):
        @functools.partial(jax.jit, donate_argnums=0)
        def update(weights, *batch):
            value, slopes = jax.value_and_grad(loss)(weights, *batch)
            return jax.tree.map(lambda w, g: w - models.RATE * g, weights, slopes), value

        def step():
            nonlocal weights
            weights, value = update(weights, *batch)
            return float(value)

        weights = jax.tree.map(jnp.array, weights)
        return step

    def lstm_loss(weights, x, y):
        def step(state, row):
            state = models.lstm_cell(F, *weights, state, row)
            return state, state[1]

        return jnp.mean((jax.lax.scan(step, (jnp.zeros_like(x[0]),) * 2, x)[1] - y) ** 2)

    def scan_loss(w, x):
        states = jax.lax.scan(lambda h, row: (jnp.tanh(h @ w + row),) * 2, jnp.zeros_like(x[0]), x)
        return jnp.mean(states[1] ** 2)

    def rk4_value(weights, start):
        def step(y, _):
            return models.rk4_step(jnp.tanh, *weights, y), None

        return jnp.sum(jax.lax.scan(step, start, length=200)[0] ** 2)

    @jax.jit
    def rk4(start, *weights):
        value, slopes = jax.value_and_grad(rk4_value)(weights, start)
        return jnp.concatenate([x.ravel() for x in (value, *slopes)])

    if case == "rk4":
        data = models.rk4_data()
        return lambda: np.asarray(rk4(*data))
    if case == "lstm":
        x, y, *weights = models.lstm_data()
        return trained(lstm_loss, weights, x, y)
    x, weights = models.small_scan_data({"scan of 64": 64, "scan of 65": 65}[case])
    return trained(scan_loss, weights, x)


def pytorch(case):
    import torch

    assert case == "decode", case
    w = {name: torch.from_numpy(x) for name, x in models.decoder_weights().items()}
    (tokens, width), layers = w["places"].shape, len(w) // 6

    @torch.inference_mode()
    def decode():
        caches, text = torch.zeros(layers, 2, tokens, width), [1]
        for place in range(tokens):
            h = w["words"][text[-1]] + w["places"][place]
            for n, (keys, values) in enumerate(caches[:, :, : place + 1]):
                keys[place], values[place] = h @ w[f"k{n}"], h @ w[f"v{n}"]
                weights = torch.softmax(keys @ (h @ w[f"q{n}"]) * width**-0.5, 0)
                h = h + weights @ values @ w[f"mix{n}"]
                h = h + torch.relu(h @ w[f"up{n}"]) @ w[f"down{n}"]
            text.append(int(torch.argmax(h @ w["out"])))
        return text[1:]

    return decode


FRAMEWORKS = {"headrace": headrace, "TensorFlow": tensorflow, "JAX": jax_jit, "PyTorch": pytorch}


def median_seconds(step):
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def serve(build, digest=np.ravel):
    steps = {}
    for line in sys.stdin:
        if (case := line.strip()) in steps:
            reply = median_seconds(steps[case])
        else:
            steps[case] = build(case)
            reply = [digest(steps[case]()).tolist() for _ in range(3)]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(FRAMEWORKS[sys.argv[1]])
