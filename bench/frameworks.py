"""Each framework's way to take one Adam step: NumPy arrays in, and the loss out as a float.

A builder imports its framework and returns a function from a model to such a step.
"""

import functools
from types import SimpleNamespace

import numpy as np

from .models import LEARNING_RATE


def graph_mode_ops(tf):
    def slope(function, x):
        y, extra = function(x)
        return tf.gradients(y, x)[0], extra

    def linear(x, weights, bias):
        return tf.nn.bias_add(tf.matmul(x, weights), bias)

    def cross_entropy(logits, labels):
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        )

    return SimpleNamespace(
        **{name: getattr(tf, name) for name in ("tanh", "sigmoid", "rsqrt", "reshape", "constant")},
        relu=tf.nn.relu,
        softmax=tf.nn.softmax,
        permute=tf.transpose,
        embed=tf.gather,
        mean=tf.reduce_mean,
        mean_last=lambda x: tf.reduce_mean(x, -1, keepdims=True),
        split=lambda x, count: tf.split(x, count, -1),
        concat=lambda parts: tf.concat(parts, -1),
        conv=lambda x, filters, bias: tf.nn.bias_add(
            tf.nn.conv2d(x, filters, [1, 1, 1, 1], "SAME"), bias
        ),
        max_pool=lambda x: tf.nn.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
        slope=slope,
        linear=linear,
        cross_entropy=cross_entropy,
    )


def graph_mode_step(tf, model, **options):
    """The same script serves headrace and TensorFlow."""
    with tf.Graph().as_default():
        inputs = [tf.placeholder(array.dtype, array.shape) for array in model.batches[0]]
        weights = {name: tf.Variable(value, name=name) for name, value in model.weights.items()}
        loss = model.loss(graph_mode_ops(tf), weights, *inputs)
        fetches = [loss, tf.train.AdamOptimizer(LEARNING_RATE).minimize(loss)]
        session = tf.Session(**options)
        session.run(tf.global_variables_initializer())

    def step(*batch):
        return float(session.run(fetches, dict(zip(inputs, batch, strict=True)))[0])

    step.session, step.arguments = (
        session,
        (fetches, dict(zip(inputs, model.batches[0], strict=True))),
    )
    return step


def headrace(device, mode="auto"):
    import warnings

    import headrace as hr

    warnings.simplefilter("error", hr.errors.FallbackWarning)
    return functools.partial(graph_mode_step, hr, device=device, compile=mode)


def import_tensorflow():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    return tf


def tensorflow(device):
    tf = import_tensorflow()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if device == "cuda" and not tf.config.list_physical_devices("GPU"):
        raise ImportError("this TensorFlow sees no GPU")
    return functools.partial(graph_mode_step, tf)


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

    layout = ("NHWC", "HWIO", "NHWC")
    F = SimpleNamespace(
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


def pytorch(device, compiles=False):
    import torch
    from torch.nn import functional

    torch.backends.cudnn.allow_tf32 = False
    if device == "cuda" and not torch.cuda.is_available():
        raise ImportError("this PyTorch sees no GPU")

    def slope(function, x):
        if compiles:  # torch.compile cannot differentiate a call of autograd.grad
            y, pull_back, extra = torch.func.vjp(function, x, has_aux=True)
            return pull_back(torch.ones_like(y))[0], extra
        y, extra = function(x.requires_grad_())
        return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0], extra

    def channels_first(function):  # as a view, so the memory stays channels-last, which is fastest
        return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)

    F = SimpleNamespace(
        **{
            name: getattr(torch, name)
            for name in ("tanh", "sigmoid", "rsqrt", "reshape", "relu", "permute", "mean")
        },
        constant=lambda array: torch.as_tensor(array, device=device),
        softmax=lambda x: x.softmax(-1),
        embed=lambda table, ids: functional.embedding(ids, table),
        mean_last=lambda x: x.mean(-1, keepdim=True),
        split=lambda x, count: x.chunk(count, -1),
        concat=lambda parts: torch.cat(parts, -1),
        conv=channels_first(lambda x, w, bias: functional.conv2d(x, w, bias, padding=1)),
        max_pool=channels_first(lambda x: functional.max_pool2d(x, 2)),
        slope=slope,
        linear=lambda x, weights, bias: functional.linear(x, weights.T, bias),
        cross_entropy=lambda logits, labels: functional.cross_entropy(logits, labels.long()),
    )

    def parameter(value):
        tensor = torch.tensor(value, device=device)
        if value.ndim == 4:
            tensor = tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return tensor.requires_grad_()

    def build(model):
        weights = {name: parameter(value) for name, value in model.weights.items()}
        optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE, fused=True)

        def forward(*batch):
            return model.loss(F, weights, *batch)

        if compiles:
            forward = torch.compile(forward, mode="reduce-overhead" if device == "cuda" else None)

        def step(*batch):
            optimizer.zero_grad()
            loss = forward(*[torch.from_numpy(np.asarray(array)).to(device) for array in batch])
            loss.backward()
            optimizer.step()
            return loss.item()

        return step

    return build


OURS = {"headrace": headrace, "op by op": functools.partial(headrace, mode="never")}
PEERS = {
    "TensorFlow": tensorflow,
    "JAX": jax_jit,
    "PyTorch": pytorch,
    "torch.compile": functools.partial(pytorch, compiles=True),
}
