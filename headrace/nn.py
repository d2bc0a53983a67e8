"""Activations, losses and other pieces of neural networks."""

from __future__ import annotations

import numbers
from typing import Any

from ._src.graph import ops
from ._src.graph.ops import pointwise, scaled_dot_product_attention, sigmoid, tanh
from ._src.graph.ops import softmax as softmax_ops
from ._src.graph.ops.constants import either, emit, integers, static_int
from ._src.graph.ops.images import avg_pool, conv2d, max_pool
from ._src.graph.ops.views import Flatten
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Tensor
from ._src.shape import algebra, dtypes
from ._src.shape.errors import ShapeError

__all__ = [
    "avg_pool",
    "bias_add",
    "conv2d",
    "dropout",
    "embedding_lookup",
    "l2_loss",
    "log_softmax",
    "max_pool",
    "moments",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "softplus",
    "sparse_softmax_cross_entropy_with_logits",
    "tanh",
]


def relu(features: Any, name: str | None = None) -> Tensor:
    """max(features, 0)."""
    return pointwise.RELU(features, name=name)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """log(1 + exp(features)), without overflow."""
    return pointwise.SOFTPLUS(features, name=name)


def _axis(axis: Any, dim: Any) -> int:
    axis = either("axis", axis, "dim", dim)
    return -1 if axis is None else static_int(axis, "axis")


def softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """Probabilities along an axis, by default the last."""
    return emit(softmax_ops.Softmax(_axis(axis, dim)), ops.convert_to_tensor(logits), name=name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    return emit(softmax_ops.LogSoftmax(_axis(axis, dim)), ops.convert_to_tensor(logits), name=name)


def _require(labels: Any, logits: Any) -> None:
    if labels is None or logits is None:
        raise ValueError("both `labels` and `logits` are required")


def sparse_softmax_cross_entropy_with_logits(
    *, labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The cross-entropy of each row of logits against a class number, which must be in range."""
    _require(labels, logits)
    with ops.graph_of([logits, labels]).as_default():
        loss = softmax_ops.SparseSoftmaxCrossEntropyWithLogits()
        return emit(loss, ops.convert_to_tensor(logits), integers(labels), name=name)


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    """The cross-entropy of logits against a distribution along an axis, by default the last."""
    _require(labels, logits)
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as name:
        logits, labels = ops.tensors(logits, labels)
        axis, logs = _axis(axis, dim), log_softmax(logits, _axis(axis, dim))
        # A class that is masked out and has no weight adds nothing, where 0 * -inf would be NaN.
        logs = ops.where_v2(ops.equal(labels, 0) & ops.is_inf(logs), 0, logs)
        return ops.negative(ops.reduce_sum(ops.cast(labels, logits.dtype) * logs, axis), name=name)


def softmax_cross_entropy_with_logits(
    *,
    labels: Any = None,
    logits: Any = None,
    dim: Any = None,
    name: str | None = None,
    axis: Any = None,
) -> Tensor:
    """Like the `_v2` form, but no gradient flows into `labels`."""
    _require(labels, logits)
    logits, labels = ops.tensors(logits, labels)
    return softmax_cross_entropy_with_logits_v2(ops.stop_gradient(labels), logits, axis, name, dim)


def sigmoid_cross_entropy_with_logits(
    *, labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The cross-entropy of each logit against a probability."""
    _require(labels, logits)
    with name_scope(name, "logistic_loss", [logits, labels]) as name:
        x, z = ops.tensors(logits, labels)
        if not algebra.compatible(x.dims, z.dims):
            raise ShapeError(
                f"logits and labels must have one shape, but are {x.spec} and {z.spec}"
            )
        positive = x >= 0
        tail = ops.log1p(ops.exp(ops.where_v2(positive, -x, x)))
        return ops.add(ops.where_v2(positive, x, 0) - x * z, tail, name=name)


def bias_add(value: Any, bias: Any, *, name: str | None = None) -> Tensor:
    """Add a vector along the last axis."""
    value, bias = ops.tensors(value, bias)
    if not algebra.compatible(bias.dims, value.dims[-1:] if value.dims else (None,)):
        raise ShapeError(f"a bias of {bias.spec} does not fit the last axis of {value.spec}")
    if not (algebra.is_defined(bias.dims) and value.dims and value.dims[-1] is not None):
        bias = emit(Flatten(), bias, ops.shape(value)[-1:])  # checked in each run
    return ops.add(value, bias, name=name or "BiasAdd")


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Zero each element with probability `rate`, and scale up the rest. Or pass `keep_prob`."""
    if (rate is None) == (keep_prob is None):
        raise ValueError("dropout needs exactly one of `rate` and `keep_prob`")
    with name_scope(name, "dropout", [x, rate, keep_prob]) as name:
        x, rate = ops.convert_to_tensor(x), 1 - keep_prob if rate is None else rate
        if isinstance(rate, numbers.Real) and not 0 <= float(rate) < 1:
            raise ValueError(f"the dropout rate must be in [0, 1), but is {rate}")
        wide = dtypes.accumulator(x.dtype)
        rate = ops.ensure_shape(ops.cast(ops.tensors(x, rate)[1], wide), [])
        noise = ops.random_uniform(
            ops.shape(x) if noise_shape is None else _filled(noise_shape, x), dtype=wide, seed=seed
        )
        return ops.where_v2(noise >= rate, x * ops.cast(1 / (1 - rate), x.dtype), 0, name=name)


def _filled(noise_shape: Any, x: Tensor) -> Any:
    """None in a noise shape stands for the size of x."""
    if not isinstance(noise_shape, list | tuple):
        return noise_shape
    return [ops.shape(x)[axis] if size is None else size for axis, size in enumerate(noise_shape)]


def embedding_lookup(params: Any, ids: Any, *, name: str | None = None) -> Tensor:
    """The rows of `params` at `ids`."""
    if isinstance(params, list | tuple):
        if len(params) != 1:
            raise ValueError(
                f"embedding_lookup takes one table, not a list of {len(params)} shards"
            )
        (params,) = params
    return ops.gather(params, ids, name=name or "embedding_lookup")


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of squares."""
    t = ops.convert_to_tensor(t)
    half = ops.reduce_sum(ops.square(ops.cast(t, dtypes.accumulator(t.dtype)))) * 0.5
    return ops.identity(ops.cast(half, t.dtype), name=name or "L2Loss")


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`. The variance is taken about the mean, so needs no `shift`."""
    keep = either("keepdims", keepdims, "keep_dims", keep_dims)
    with name_scope(name, "moments", [x]):
        x = ops.convert_to_tensor(x)
        wide = ops.cast(x, dtypes.accumulator(x.dtype))
        centred = wide - ops.reduce_mean(wide, axes, True)
        mean, variance = (ops.reduce_mean(each, axes, keep) for each in (wide, ops.square(centred)))
        return ops.cast(mean, x.dtype), ops.cast(variance, x.dtype)
