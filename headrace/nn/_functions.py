"""Activations, losses and other pieces of neural networks."""

from __future__ import annotations

import numbers
from typing import Any

from .._models.stored_names import FORMER_NAME
from .._src.graph import ops
from .._src.graph.clipping import clip_by_norm
from .._src.graph.ops import pointwise
from .._src.graph.ops import softmax as softmax_ops
from .._src.graph.ops.complex_numbers import not_complex
from .._src.graph.ops.constants import either, emit, integers, static_int
from .._src.graph.ops.views import Flatten, known_rank, leading_axes
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.errors import ShapeError


def relu(features: Any, name: str | None = None) -> Tensor:
    """max(features, 0)."""
    return pointwise.RELU(features, name=name)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """min(max(features, 0), 6)."""
    x = ops.convert_to_tensor(features)
    return ops.where_v2(x >= 6, 6, relu(x), name or "Relu6")


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """`features` where positive, and `alpha` times that elsewhere."""
    x = not_complex(features, "leaky_relu")
    x = x if x.dtype.is_floating else ops.cast(x, dtypes.float32)
    return ops.where_v2(x > 0, x, x * alpha, name or "LeakyRelu")


def elu(features: Any, name: str | None = None) -> Tensor:
    """`features` where positive, and exp(features) - 1 elsewhere."""
    x = ops.convert_to_tensor(features)
    return ops.where_v2(x > 0, x, ops.expm1(ops.minimum(x, 0)), name or "Elu")


def selu(features: Any, name: str | None = None) -> Tensor:
    """`elu`, scaled to keep a unit variance (Klambauer et al., 2017)."""
    x = ops.convert_to_tensor(features)
    below = 1.6732632423543772 * ops.expm1(ops.minimum(x, 0))
    return ops.multiply(ops.where_v2(x >= 0, x, below), 1.0507009873554805, name or "Selu")


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function of x, or its approximation by tanh."""
    x = ops.convert_to_tensor(features)
    inner = (
        ops.tanh(0.7978845608028654 * (x + 0.044715 * x**3))
        if approximate
        else ops.erf(x * 0.5**0.5)
    )
    return ops.multiply(0.5 * x, 1 + inner, name or "Gelu")


def swish(features: Any, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    x = ops.convert_to_tensor(features)
    return ops.multiply(x, ops.sigmoid(x), name or "swish")


def softsign(features: Any, name: str | None = None) -> Tensor:
    """x / (1 + |x|)."""
    x = ops.convert_to_tensor(features)
    return ops.truediv(x, 1 + abs(x), name or "Softsign")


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
        axis, shape = _axis(axis, dim), ops.shape(logits)
        # TensorFlow takes both as rows, so their leading axes may differ.
        as_rows = axis == -1 and (labels.dims is None or labels.spec.rank != logits.spec.rank)
        if as_rows:
            logits, labels = (ops.reshape(x, [-1, ops.shape(x)[-1]]) for x in (logits, labels))
        logs = log_softmax(logits, axis)
        # A class that is masked out and has no weight adds nothing, where 0 * -inf would be NaN.
        logs = ops.where_v2(ops.equal(labels, 0) & ops.is_inf(logs), 0, logs)
        total = ops.reduce_sum(ops.cast(labels, logits.dtype) * logs, axis)
        return ops.negative(ops.reshape(total, shape[:-1]) if as_rows else total, name=name)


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


def weighted_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with the positive term weighted."""
    x, z = ops.tensors(logits, either("labels", labels, "targets", targets))
    return ops.add(pos_weight * z * softplus(-x), (1 - z) * softplus(x), name or "logistic_loss")


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """x @ weights + biases."""
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as name:
        return bias_add(ops.matmul(x, weights), biases, name=name)


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add a vector along the last axis, or for a `data_format` such as "NCHW", along the second."""
    value, bias = ops.tensors(value, bias)
    if data_format and data_format.startswith("NC"):
        if value.dims is None:
            result = bias_add(leading_axes(value, 2), bias, data_format)
            return ops.reshape(result, ops.shape(value), name or "BiasAdd")
        others = range(2, len(value.dims))
        result = bias_add(ops.transpose(value, [0, *others, 1]), bias)
        return ops.transpose(result, [0, -1, *[axis - 1 for axis in others]], name or "BiasAdd")
    if data_format not in (None, "NWC", "NHWC", "NDHWC"):
        raise ValueError(f"bias_add has no data_format {data_format!r}")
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


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """The rows of `params`, which is one table, at `ids`, each cut down to a length of `max_norm`."""
    if isinstance(params, list | tuple):
        if len(params) != 1:
            raise ValueError(
                f"embedding_lookup takes one table, not a list of {len(params)} shards"
            )
        (params,) = params
    rows = ops.gather(params, ids, name=name or "embedding_lookup")
    if max_norm is None:
        return rows
    axes = list(range(1 - known_rank(ops.convert_to_tensor(params), "max_norm"), 0))
    clipped: Tensor = clip_by_norm(rows, max_norm, axes)
    return clipped


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of squares."""
    t = not_complex(t, "l2_loss")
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
        x = not_complex(x, "moments")
        wide = ops.cast(x, dtypes.accumulator(x.dtype))
        centred = wide - ops.reduce_mean(wide, axes, True)
        mean, variance = (
            ops.reduce_mean(values, axes, keep) for values in (wide, ops.square(centred))
        )
        names = ("mean", "variance") if keep else ("Squeeze", "Squeeze_1")
        return _renamed(ops.cast(mean, x.dtype), names[0]), _renamed(
            ops.cast(variance, x.dtype), names[1]
        )


def _renamed(x: Tensor, name: str) -> Tensor:
    """A moving average is saved under its tensor's name, which must be TensorFlow's."""
    named = ops.identity(x, name)
    named.op.set_attr(FORMER_NAME, (named.op.name, x.op.name))
    return named


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """`x` over its length along `axis`, or over sqrt(epsilon) if that is more."""
    with name_scope(name, "l2_normalize", [x]) as name:
        x = ops.convert_to_tensor(x)
        squares = ops.reduce_sum(ops.square(x), either("axis", axis, "dim", dim), True)
        return ops.multiply(x, ops.rsqrt(ops.maximum(squares, epsilon)), name)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + variance_epsilon) * scale + offset. The last two may be None."""
    with name_scope(name, "batchnorm", [x, mean, variance]) as name:
        x = ops.convert_to_tensor(x)
        given = mean, variance, offset, scale
        is_mixed = x.dtype.size == 2 and any(
            getattr(v, "dtype", None) == dtypes.float32 for v in given
        )
        dtype = dtypes.float32 if is_mixed else x.dtype
        mean, variance, offset, scale = (
            ops.cast(v, dtype) if hasattr(v, "dtype") else v for v in given
        )
        factor = ops.rsqrt(ops.add(ops.convert_to_tensor(variance, dtype), variance_epsilon))
        y = ops.subtract(ops.cast(x, dtype), mean)
        y *= factor if scale is None else factor * scale
        return ops.identity(ops.cast(y if offset is None else y + offset, x.dtype), name)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `depth_radius`."""
    with name_scope(name, "LRN", [input]) as name:
        x, width = ops.convert_to_tensor(input), 2 * depth_radius
        squares = ops.pad(ops.square(x), [[0, 0]] * 3 + [[depth_radius] * 2])
        total = ops.add_n([squares[..., n : n - width or None] for n in range(width + 1)])
        return ops.multiply(x, (bias + alpha * total) ** -beta, name)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero."""
    return ops.reduce_mean(
        ops.cast(ops.equal(value, 0), dtypes.float32), name=name or "zero_fraction"
    )


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether fewer than `k` of its predictions beat the target's."""
    with name_scope(name, "in_top_k", [predictions, targets]) as name:
        x = ops.ensure_shape(predictions, [None, None])
        mine = ops.gather(x, ops.ensure_shape(integers(targets), [None]), batch_dims=1)
        better = ops.count_nonzero(x > mine[:, None], 1)
        return ops.logical_and(
            better < ops.cast(k, dtypes.int64), ops.reduce_all(ops.is_finite(x), 1), name
        )
