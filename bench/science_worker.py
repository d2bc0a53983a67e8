"""The steps of `science_models` in each framework: `python -m bench.science_worker FRAMEWORK`.

It replies as `loop_worker` does, but with a digest of each result, as some have millions of elements.
"""

import functools
import math
import sys
from types import SimpleNamespace

import numpy as np

from . import science_models as models
from .loop_worker import serve

POINTS = {"process of 100": 100, "process of 1,000": 1000}
LAYERS = {"per-example, small": (64, 64, 10), "per-example, large": (784, 128, 10)}
GRAPH_MODE = {
    **{case: functools.partial(models.gaussian_process, points=n) for case, n in POINTS.items()},
    **{
        case: functools.partial(models.per_example_gradients, sizes=x) for case, x in LAYERS.items()
    },
    "Hessian": models.hessian,
    "Fourier operator": models.fourier_operator,
    "transformer": functools.partial(models.transformer, recomputes=False),
    "recomputed transformer": functools.partial(models.transformer, recomputes=True),
}


def headrace(case):
    import headrace as hr

    with hr.Graph().as_default():
        fetches, feeds = GRAPH_MODE[case](hr)
        session = hr.Session(device="cpu", compile="always")
        session.run(hr.global_variables_initializer())
    return lambda: session.run(fetches, feeds)[0]


def jax_jit(case):
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_solve

    jax.config.update("jax_enable_x64", True)

    def likelihood(logs, x, y):
        length, amplitude, noise = jnp.exp(logs)
        distances = jnp.sum((x[:, None] - x) ** 2, -1)
        kernel = amplitude**2 * jnp.exp(-0.5 * distances / length**2)
        root = jnp.linalg.cholesky(kernel + noise**2 * jnp.eye(len(x)))
        fit, volume = jnp.sum(y * cho_solve((root, True), y)), jnp.sum(jnp.log(jnp.diag(root)))
        return -0.5 * fit - volume - 0.5 * len(x) * math.log(2 * math.pi)

    def example_loss(weights, image, label):
        first, first_bias, second, second_bias = weights
        logits = jax.nn.relu(image @ first + first_bias) @ second + second_bias
        return -jnp.sum(label * jax.nn.log_softmax(logits))

    def small_loss(*arguments):
        return jnp.mean(models.small_network_errors(jnp, *arguments))

    def spectral(h, real, imag):
        spectrum, modes = jnp.fft.rfft2(h), models.MODES
        low = jnp.concatenate([spectrum[..., :modes, :modes], spectrum[..., -modes:, :modes]], 2)
        top, bottom = jnp.split(jnp.einsum("bixy,ioxy->boxy", low, real + 1j * imag), 2, 2)
        mixed = jnp.zeros_like(spectrum).at[..., :modes, :modes].set(top)
        return jnp.fft.irfft2(mixed.at[..., -modes:, :modes].set(bottom), h.shape[2:])

    def operator_loss(*arguments):
        F = SimpleNamespace(einsum=jnp.einsum, gelu=jax.nn.gelu)
        return jnp.mean(models.operator_errors(F, spectral, *arguments))

    def jitted(function, data):
        function, data = jax.jit(function), jax.device_put(data)
        return lambda: jax.block_until_ready(function(*data))

    if case in POINTS:
        return jitted(jax.value_and_grad(likelihood), models.process_data(POINTS[case]))
    if case in LAYERS:
        return jitted(
            jax.vmap(jax.grad(example_loss), (None, 0, 0)), models.classifier_data(LAYERS[case])
        )
    if case == "Hessian":
        return jitted(jax.hessian(small_loss), models.hessian_data())
    assert case == "Fourier operator", case
    return jax_adam(operator_loss, *jax.device_put(models.operator_data()))


def jax_adam(loss, weights, *batch):
    """Epsilon is where TensorFlow has it, so that the losses agree."""
    import jax
    import jax.numpy as jnp

    rate, beta1, beta2, epsilon = models.ADAM.values()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, *batch):
        weights, means, squares, count = state
        value, slopes = jax.value_and_grad(loss)(weights, *batch)
        means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, slopes)
        squares = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, squares, slopes)
        size = rate * jnp.sqrt(1 - beta2**count) / (1 - beta1**count)
        weights = jax.tree.map(
            lambda w, m, v: w - size * m / (jnp.sqrt(v) + epsilon), weights, means, squares
        )
        return (weights, means, squares, count + 1), value

    def step():
        nonlocal state
        state, value = update(state, *batch)
        return float(value)

    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = jax.tree.map(jnp.array, weights), *moments, jnp.float32(1)
    return step


def digest(result):
    """For each array, its norm's logarithm and two random mixtures over its norm.

    An absolute difference between digests is then a relative one between results.
    """
    found, random = [], np.random.default_rng(0)
    for array in result if isinstance(result, list | tuple) else [result]:
        flat = np.ravel(array).astype(np.float64)
        norm = np.linalg.norm(flat)
        found += [np.log(norm), *[random.normal(size=flat.size) @ flat / norm for _ in range(2)]]
    return np.array(found)


if __name__ == "__main__":
    serve({"headrace": headrace, "JAX": jax_jit}[sys.argv[1]], digest)
