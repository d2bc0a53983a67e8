"""Dense layers, attention, softmax and normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import nn
from ..._importing.layouts import channels_first, channels_last
from ..._importing.sizes import Size, positions, rank, reshaped, sizes, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from .common import Call, as_type, converts
from .creation import dropped

Weight = Tensor | None


def affine(x: Tensor, weight: Tensor, bias: Weight = None) -> Tensor:
    if rank(weight) == 1:
        y = ops.reduce_sum(x * weight, -1)
    elif rank(x) == 1:
        y = ops.matmul(x[None], weight, transpose_b=True)[0]
    else:
        y = ops.matmul(x, weight, transpose_b=True)
    return y if bias is None else y + bias


converts("linear")(lambda call, x, weight, bias=None: affine(x, weight, bias))


@converts("softmax _softmax")
def _softmax(call: Call, x: Tensor, dim: int, dtype_or_widens: Any = None) -> Tensor:
    return nn.softmax(as_type(x, call.dtype), dim)


@converts("_safe_softmax")
def _safe_softmax(call: Call, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    is_hidden = ops.reduce_all(ops.equal(x, -math.inf), dim, True)
    return ops.where_v2(is_hidden, 0, _softmax(call, ops.where_v2(is_hidden, 0, x), dim))


@converts("log_softmax _log_softmax")
def _log_softmax(call: Call, x: Tensor, dim: int, dtype_or_widens: Any = None) -> Tensor:
    return nn.log_softmax(as_type(x, call.dtype), dim)


@converts("scaled_dot_product_attention")
def _attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Weight = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if not dropout_p:
        return ops.scaled_dot_product_attention(q, k, v, attn_mask, is_causal, scale)
    # Dropout needs the weights themselves, which the fused op never stores.
    if enable_gqa:
        heads = sizes(q)[-3]
        k, v = (ops.gather(x, positions(heads) // (heads // sizes(x)[-3]), axis=-3) for x in (k, v))
    scores = wide(ops.matmul(q, k, transpose_b=True))
    scores *= ops.rsqrt(as_type(sizes(q)[-1], scores.dtype)) if scale is None else scale
    if is_causal:
        is_seen = positions(sizes(q)[-2])[:, None] >= positions(sizes(k)[-2])
        scores = ops.where_v2(is_seen, scores, -math.inf)
    if attn_mask is None:
        weights = _softmax(call, scores, -1)
    elif attn_mask.dtype.is_bool:
        weights = _safe_softmax(call, ops.where_v2(attn_mask, scores, -math.inf), -1)
    else:
        weights = _safe_softmax(call, scores + as_type(attn_mask, scores.dtype), -1)
    return ops.matmul(dropped(weights, dropout_p, True), v)


def _scaled(x: Tensor, weight: Weight, bias: Weight) -> Tensor:
    x = x if weight is None else x * as_type(weight, x.dtype)
    return x if bias is None else x + as_type(bias, x.dtype)


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the variance, which keep their axes."""
    mean, variance = nn.moments(x, list(axes), keepdims=True)
    return (x - mean) * ops.rsqrt(variance + eps), mean, variance


@converts("layer_norm native_layer_norm")
def _layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[Size],
    weight: Weight = None,
    bias: Weight = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    y, mean, variance = _standardised(wide(x), range(-len(shape), 0), eps)
    return _scaled(y, weight, bias), mean, lambda: ops.rsqrt(variance + eps)


@converts("rms_norm")
def _rms_norm(
    call: Call, x: Tensor, shape: Sequence[Size], weight: Weight = None, eps: float | None = None
) -> Tensor:
    x = wide(x)
    eps = 2.0 ** (-52 if x.dtype.size == 8 else -23) if eps is None else eps
    squares = ops.reduce_mean(ops.square(x), list(range(-len(shape), 0)), True)
    return _scaled(x * ops.rsqrt(squares + eps), weight, None)


@converts("_weight_norm")
def _weight_norm(call: Call, direction: Tensor, length: Tensor, dim: int = 0) -> Tensor:
    axes = [axis for axis in range(rank(direction)) if axis != dim]
    squares = ops.reduce_sum(ops.square(wide(direction)), axes, True)
    return ops.multiply(wide(direction), wide(length) * ops.rsqrt(squares))


@converts("group_norm")
def _group_norm(
    call: Call,
    x: Tensor,
    groups: int,
    weight: Weight = None,
    bias: Weight = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    last = wide(channels_last(x))
    batch, *image, channels = sizes(last)
    grouped = reshaped(last, [batch, math.prod(image), groups, channels // groups])
    y = reshaped(_standardised(grouped, [1, 3], eps)[0], sizes(last))
    return channels_first(as_type(_scaled(y, weight, bias), x.dtype))


@converts("native_group_norm")
def _native_group_norm(call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Tensor:
    _batch, _channels, _pixels, groups, eps = rest
    return _group_norm(call, x, groups, weight, bias, eps)


def _normalised(
    x: Tensor,
    weight: Weight,
    bias: Weight,
    running: Sequence[Weight],
    training: bool,
    momentum: float,
    eps: float,
    first_axis: int = 0,
) -> tuple[Tensor, list[Tensor]]:
    """The result, and the next running statistics. Those of instances start at axis 1."""
    last = wide(channels_last(x) if rank(x) > 2 else x)
    old = [as_type(statistic, last.dtype) for statistic in running if statistic is not None]
    if training:
        y, mean, variance = _standardised(last, range(first_axis, rank(x) - 1), eps)
        count = as_type(math.prod(sizes(last)[first_axis:-1]), last.dtype)
        found = mean, variance * (count / (count - 1))
        new = [
            before * (1 - momentum) + ops.reduce_mean(now, list(range(rank(x) - 1))) * momentum
            for before, now in zip(old, found, strict=False)
        ]
    else:
        y, new = (last - old[0]) * ops.rsqrt(old[1] + eps), []
    y = as_type(_scaled(y, weight, bias), x.dtype)
    return channels_first(y) if rank(x) > 2 else y, [ops.stop_gradient(value) for value in new]


def _register_updating(names: str, first_axis: int) -> None:
    @converts(names)
    def convert(call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Tensor:
        running, (training, momentum, eps) = rest[:2], rest[2:5]
        y, new = _normalised(x, weight, bias, running, training, momentum, eps, first_axis)
        for position, (before, after) in enumerate(zip(running, new, strict=False), 3):
            call.write(position, as_type(after, before.dtype))
        return y


_register_updating("batch_norm native_batch_norm _native_batch_norm_legit.default", 0)
_register_updating("instance_norm", 1)


@converts("_native_batch_norm_legit_functional")
def _functional_batch_norm(call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Any:
    y, new = _normalised(x, weight, bias, rest[:2], *rest[2:])
    return y, None, None, *(new or rest[:2])  # the second and third serve PyTorch's own gradient


@converts("_native_batch_norm_legit.no_stats")
def _untracked_batch_norm(
    call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any
) -> Tensor:
    return _normalised(x, weight, bias, (), *rest)[0]


@converts("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Tensor:
    return _normalised(x, weight, bias, rest[:2], False, *rest[2:])[0]
