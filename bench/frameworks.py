"""Each framework's way to take one Adam step: NumPy arrays in, and the loss out as a float.

A builder imports its framework and returns a function from a model to such a step.
"""

import functools
from types import SimpleNamespace

from .shared.graph_mode import GraphModeStep, headrace
from .shared.graph_mode import graph_mode_ops as graph_mode_ops
from .shared.models import LEARNING_RATE
from .shared.pytorch import pytorch


def import_tensorflow():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    return tf


def tensorflow(device):
    tf = import_tensorflow()
    return functools.partial(GraphModeStep, tf)


def jax_jit(device):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")
    if device == "cuda" and jax.default_backend() != "gpu":
        raise ImportError("this JAX sees no GPU")

    def slope(function, x):
        y, pull_back, extra = jax.vjp(function, x, has_aux=True)
        return pull_back(jnp.ones_like(y))[0], extra

    def max_pool(x):
        batch, height, width, channels = x.shape
        return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))

    def normalize(axes, x, scale, shift):
        x = x.astype(jnp.float32)
        centred = x - x.mean(axes, keepdims=True)
        return (
            centred * jax.lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5) * scale + shift
        )

    def narrow(*arrays):
        return [x.astype(jnp.bfloat16) for x in arrays]

    def overlapping_pool(x):
        margins = [(0, 0), (1, 1), (1, 1), (0, 0)]
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)

    layout = ("NHWC", "HWIO", "NHWC")
    mixed = {
        "attention": lambda *parts: jax.nn.dot_product_attention(
            *narrow(*parts), is_causal=True, implementation="cudnn" if device == "cuda" else None
        ),
        "layer_norm": functools.partial(normalize, -1),
        "batch_norm": functools.partial(normalize, (0, 1, 2)),
        "gelu": jax.nn.gelu,
        "linear": lambda x, weights, bias: jnp.matmul(*narrow(x, weights)) + bias,
        "unembed": lambda x, table: jnp.matmul(*narrow(x, table.T)).astype(jnp.float32),
        "strided_conv": lambda x, w, stride, size: jax.lax.conv_general_dilated(
            *narrow(x, w), (stride, stride), [(size, size)] * 2, dimension_numbers=layout
        ),
        "overlapping_pool": overlapping_pool,
        "mean_pixel": lambda x: x.mean((1, 2)),
    }
    plain = SimpleNamespace(
        tanh=jnp.tanh,
        sigmoid=jax.nn.sigmoid,
        rsqrt=jax.lax.rsqrt,
        reshape=jnp.reshape,
        constant=jnp.asarray,
        relu=jax.nn.relu,
        softmax=jax.nn.softmax,
        permute=jnp.transpose,
        embed=lambda table, ids: table[ids],
        mean=jnp.mean,
        mean_last=lambda x: x.mean(-1, keepdims=True),
        split=lambda x, count: jnp.split(x, count, -1),
        concat=lambda parts: jnp.concatenate(parts, -1),
        conv=lambda x, w, bias: (
            jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout) + bias
        ),
        max_pool=max_pool,
        slope=slope,
        linear=lambda x, weights, bias: x @ weights + bias,
        cross_entropy=lambda z, labels: (
            -jnp.take_along_axis(jax.nn.log_softmax(z), labels[:, None], 1).mean()
        ),
    )

    def build(model):
        F = SimpleNamespace(**(vars(plain) | mixed)) if model.is_mixed else plain

        @functools.partial(jax.jit, donate_argnums=0)
        def update(state, *batch):
            w, m, v, t = state
            loss, g = jax.value_and_grad(lambda w: model.loss(F, w, *batch))(w)
            m = jax.tree.map(lambda m, g: m + (g - m) * 0.1, m, g)
            v = jax.tree.map(lambda v, g: v + (g * g - v) * 0.001, v, g)
            rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            w = jax.tree.map(lambda w, m, v: w - m * rate / (jnp.sqrt(v) + 1e-8), w, m, v)
            return (w, m, v, t + 1), loss

        zeros = [jax.tree.map(jnp.zeros_like, model.weights) for _ in range(2)]
        state = jax.tree.map(jnp.array, model.weights), *zeros, jnp.float32(1)

        def step(*batch):
            nonlocal state
            state, loss = update(state, *batch)
            return float(loss)

        return step

    return build


OURS = {"headrace": headrace, "op by op": functools.partial(headrace, compile="never")}
OURS_ON_GPU = {
    "one stream": functools.partial(headrace, streams=1),
    "no capture": functools.partial(headrace, capture=False),
    "warm cache": headrace,  # started for a second time
}
PEERS = {
    "TensorFlow": tensorflow,
    "JAX": jax_jit,
    "PyTorch": pytorch,
    "torch.compile": functools.partial(pytorch, compiles=True),
}
PEERS_ON_GPU = {
    "PyTorch captured": functools.partial(pytorch, captures=True),
    "torch.compile captured": functools.partial(pytorch, compiles=True, captures=True),
}
ALL = OURS | OURS_ON_GPU | PEERS | PEERS_ON_GPU
