"""Each framework's way to take one Adam step: NumPy arrays in, and the loss out as a float.

A builder imports its framework and returns a function from a model to such a step.
"""

import functools
import itertools
from types import SimpleNamespace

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

    def normalize(axes, x, scale, shift):
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return (x - mean) * tf.rsqrt(variance + 1e-5) * scale + shift

    def attention(*parts):
        heads = [tf.transpose(part, [0, 2, 1, 3]) for part in parts]
        return tf.transpose(
            tf.nn.scaled_dot_product_attention(*heads, is_causal=True), [0, 2, 1, 3]
        )

    def margins(size):
        return [[0, 0], [size, size], [size, size], [0, 0]]

    return SimpleNamespace(
        attention=attention,
        layer_norm=functools.partial(normalize, [-1]),
        batch_norm=functools.partial(normalize, [0, 1, 2]),
        gelu=lambda h: 0.5 * h * (1 + tf.tanh(0.7978845608 * (h + 0.044715 * h * h * h))),
        unembed=lambda x, table: tf.matmul(x, table, transpose_b=True),
        strided_conv=lambda x, w, stride, size: tf.nn.conv2d(x, w, stride, margins(size)),
        overlapping_pool=lambda x: tf.nn.max_pool(x, 3, 2, margins(1)),
        mean_pixel=lambda x: tf.reduce_mean(x, [1, 2]),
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


def graph_mode_step(tf, model, wrap=lambda optimizer: optimizer, **options):
    """The same script serves headrace and TensorFlow."""
    with tf.Graph().as_default():
        inputs = [tf.placeholder(array.dtype, array.shape) for array in model.batches[0]]
        weights = {name: tf.Variable(value, name=name) for name, value in model.weights.items()}
        loss = model.loss(graph_mode_ops(tf), weights, *inputs)
        fetches = [loss, wrap(tf.train.AdamOptimizer(LEARNING_RATE)).minimize(loss)]
        session = tf.Session(**options)
        session.run(tf.global_variables_initializer())

    def step(*batch):
        return float(session.run(fetches, dict(zip(inputs, batch, strict=True)))[0])

    step.session, step.arguments = (
        session,
        (fetches, dict(zip(inputs, model.batches[0], strict=True))),
    )
    return step


def headrace(device, **options):
    import warnings

    import headrace as hr

    warnings.simplefilter("error", hr.errors.FallbackWarning)
    return lambda model: graph_mode_step(
        hr,
        model,
        device=device,
        precision="mixed_bfloat16" if model.is_mixed else "float32",
        **options,
    )


def import_tensorflow():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    return tf


def tensorflow(device):
    tf = import_tensorflow()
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


def pytorch(device, compiles=False, captures=False, is_distributed=False):
    import torch
    from torch.nn import functional

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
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

    def attention(*parts):
        heads = [part.transpose(1, 2) for part in parts]
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)

    constants = {}  # a capture allows no copy from the host

    def constant(array):
        if compiles:
            return torch.as_tensor(array, device=device)
        if id(array) not in constants:
            constants[id(array)] = torch.as_tensor(array, device=device)
        return constants[id(array)]

    F = SimpleNamespace(
        attention=attention,
        layer_norm=lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        batch_norm=channels_first(
            lambda x, scale, shift: functional.batch_norm(x, None, None, scale, shift, True)
        ),
        gelu=functools.partial(functional.gelu, approximate="tanh"),
        unembed=functional.linear,
        strided_conv=channels_first(
            lambda x, w, stride, size: functional.conv2d(x, w, None, stride, size)
        ),
        overlapping_pool=channels_first(lambda x: functional.max_pool2d(x, 3, 2, 1)),
        mean_pixel=lambda x: x.mean((1, 2)),
        **{
            name: getattr(torch, name)
            for name in ("tanh", "sigmoid", "rsqrt", "reshape", "relu", "permute", "mean")
        },
        constant=constant,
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
        return torch.nn.Parameter(tensor)

    def build(model):
        weights = {name: parameter(value) for name, value in model.weights.items()}
        optimizer = torch.optim.Adam(
            weights.values(), LEARNING_RATE, fused=True, capturable=captures
        )

        def forward(*batch):
            with torch.autocast(device, torch.bfloat16, model.is_mixed, cache_enabled=not captures):
                return model.loss(F, weights, *batch)

        if is_distributed:
            module = torch.nn.Module()
            module.weights, module.forward = torch.nn.ParameterList(weights.values()), forward
            forward = torch.nn.parallel.DistributedDataParallel(
                module, gradient_as_bucket_view=True
            )
        if compiles:
            forward = torch.compile(forward, mode="reduce-overhead" if device == "cuda" else None)

        def update(*batch):
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            optimizer.step()
            return loss

        if captures:
            return _captured(torch, update, model)
        return lambda *batch: update(*[torch.from_numpy(x).to(device) for x in batch]).item()

    return build


def _captured(torch, update, model):
    """The first three steps are the warm-up that a capture needs, and all later ones replay."""
    inputs = [torch.from_numpy(x).cuda() for x in model.batches[0]]
    graph, side, steps, loss = torch.cuda.CUDAGraph(), torch.cuda.Stream(), itertools.count(), None

    def step(*batch):
        nonlocal loss
        for held, x in zip(inputs, batch, strict=True):
            held.copy_(torch.from_numpy(x))
        number = next(steps)
        if number < 3:
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                return update(*[x.detach() for x in inputs]).item()
        if number == 3:
            with torch.cuda.graph(graph):
                loss = update(*[x.detach() for x in inputs])
        graph.replay()
        return loss.item()

    return step


OURS = {"headrace": headrace, "op by op": functools.partial(headrace, compile="never")}
OURS_ON_GPU = {
    "one stream": functools.partial(headrace, streams=1),
    "no capture": functools.partial(headrace, capture=False),
}
PEERS = {
    "TensorFlow": tensorflow,
    "JAX": jax_jit,
    "PyTorch": pytorch,
    "torch.compile": functools.partial(pytorch, compiles=True),
}
PEERS_ON_GPU = {"PyTorch captured": functools.partial(pytorch, captures=True)}
ALL = OURS | OURS_ON_GPU | PEERS | PEERS_ON_GPU


def lineup(device):
    """The names of our own entries, and of the peers."""
    if device == "cpu":
        return list(OURS), list(PEERS)
    return [*OURS, *OURS_ON_GPU], [name for name in PEERS | PEERS_ON_GPU if name != "TensorFlow"]
