"""Moments of weighted or partial data, and two small functions of activations."""

from __future__ import annotations

import math
from typing import Any

from .._ops.common import scoped
from .._src.graph import ops
from .._src.graph.ops.complex_numbers import not_complex
from .._src.graph.ops.constants import either, static_ints
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ._functions import relu

__all__ = [
    "crelu",
    "log_poisson_loss",
    "normalize_moments",
    "sufficient_statistics",
    "weighted_moments",
]


@scoped
def crelu(features: Any, name: str | None = None, axis: int = -1) -> Tensor:
    """`relu` of x and of -x, joined along an axis."""
    return relu(ops.concat([features, ops.negative(features)], axis))


@scoped
def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """The negative log-likelihood of counts. The full loss has Stirling's estimate of log(targets!)."""
    logs, z = ops.tensors(log_input, targets)
    logs.shape.assert_is_compatible_with(z.shape)
    loss = ops.exp(logs) - logs * z
    if not compute_full_loss:
        return loss
    return loss + ops.where_v2(
        (z >= 0) & (z <= 1), 0, z * ops.log(z) - z + 0.5 * ops.log(2 * math.pi * z)
    )


@scoped
def weighted_moments(
    x: Any,
    axes: Any,
    frequency_weights: Any,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """`moments`, in which each element counts as often as its weight says."""
    x, keep = not_complex(x, "a variance"), either("keepdims", keepdims, "keep_dims", keep_dims)
    wide = ops.cast(x, dtypes.accumulator(x.dtype))
    weights = ops.cast(frequency_weights, wide.dtype) + ops.zeros_like(wide)

    def mean(values: Tensor, keeps: bool | None) -> Tensor:
        total, count = (ops.reduce_sum(v, axes, keeps) for v in (values * weights, weights))
        return ops.divide_no_nan(total, count)

    variance = mean(ops.square(wide - mean(wide, True)), keep)
    return ops.cast(mean(wide, keep), x.dtype), ops.cast(variance, x.dtype)


@scoped
def sufficient_statistics(
    x: Any,
    axes: Any,
    shift: Any = None,
    keep_dims: bool | None = None,
    name: str | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count over `axes`, the sums of x - shift and of its square, and the shift."""
    x, keep = not_complex(x, "a variance"), either("keepdims", keepdims, "keep_dims", keep_dims)
    count = ops.cast(ops.reduce_prod([ops.shape(x)[n] for n in static_ints(axes, "axes")]), x.dtype)
    shift = None if shift is None else ops.convert_to_tensor(shift, x.dtype)
    x = x if shift is None else x - shift
    return count, ops.reduce_sum(x, axes, keep), ops.reduce_sum(ops.square(x), axes, keep), shift


@scoped
def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, from `sufficient_statistics`."""
    mean = ops.truediv(mean_ss, counts)
    return mean if shift is None else mean + shift, ops.truediv(variance_ss, counts) - ops.square(
        mean
    )
