"""A model's step in graph mode. The same script serves headrace and TensorFlow."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from .models import LEARNING_RATE, Builder, Model


def graph_mode_ops(tf: Any) -> SimpleNamespace:
    def slope(function: Any, x: Any) -> Any:
        y, extra = function(x)
        return tf.gradients(y, x)[0], extra

    def linear(x: Any, weights: Any, bias: Any) -> Any:
        return tf.nn.bias_add(tf.matmul(x, weights), bias)

    def cross_entropy(logits: Any, labels: Any) -> Any:
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        )

    def normalize(axes: list[int], x: Any, scale: Any, shift: Any) -> Any:
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return (x - mean) * tf.rsqrt(variance + 1e-5) * scale + shift

    def attention(*parts: Any) -> Any:
        heads = [tf.transpose(part, [0, 2, 1, 3]) for part in parts]
        return tf.transpose(
            tf.nn.scaled_dot_product_attention(*heads, is_causal=True), [0, 2, 1, 3]
        )

    def margins(size: int) -> list[list[int]]:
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


def _common_shape(arrays: Sequence[Any]) -> list[int | None]:
    axes = zip(*[array.shape for array in arrays], strict=True)
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]


class GraphModeStep:
    def __init__(
        self, tf: Any, model: Model, wrap: Callable[[Any], Any] = lambda x: x, **options: Any
    ) -> None:
        with tf.Graph().as_default():
            self._inputs = [
                tf.placeholder(arrays[0].dtype, _common_shape(arrays))
                for arrays in zip(*model.batches, strict=True)
            ]
            weights = {name: tf.Variable(value, name=name) for name, value in model.weights.items()}
            loss = model.loss(graph_mode_ops(tf), weights, *self._inputs)
            self._fetches = [loss, wrap(tf.train.AdamOptimizer(LEARNING_RATE)).minimize(loss)]
            self.session = tf.Session(**options)
            self.session.run(tf.global_variables_initializer())

    def __call__(self, *batch: Any) -> float:
        feeds = dict(zip(self._inputs, batch, strict=True))
        return float(self.session.run(self._fetches, feeds)[0])

    def explain(self, *batch: Any) -> Any:
        return self.session.explain(self._fetches, dict(zip(self._inputs, batch, strict=True)))


def headrace(device: str, **options: Any) -> Builder:
    import headrace as hr

    def build(model: Model) -> GraphModeStep:
        precision = "mixed_bfloat16" if model.is_mixed else "float32"
        return GraphModeStep(hr, model, device=device, precision=precision, **options)

    return build
