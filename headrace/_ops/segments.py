"""Reductions over the slices that share an id."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._src.graph import ops
from .._src.graph.ops.combining import SegmentReduce
from .._src.graph.ops.constants import emit
from .._src.graph.ops.views import Flatten
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import as_integers, checked, extent, scoped

__all__ = [
    "segment_max", "segment_mean", "segment_min", "segment_prod", "unsorted_segment_max",
    "unsorted_segment_min", "unsorted_segment_prod", "unsorted_segment_sqrt_n",
]  # fmt: skip


def _sizes(like: Tensor, ids: Tensor, count: Any, dtype: dtypes.DType) -> Tensor:
    """How many slices each segment has, in a shape that broadcasts against its result `like`."""
    sizes = ops.unsorted_segment_sum(ops.ones_like(ids, dtypes.int32), ids, count)
    column = ops.concat([ops.shape(sizes), ops.ones([ops.rank(like) - 1], dtypes.int32)], 0)
    return ops.cast(ops.reshape(sizes, column), dtype)


def _reduced(how: str, data: Any, segment_ids: Any, count: Any, empty: Any = None) -> Tensor:
    x, ids = ops.convert_to_tensor(data), as_integers(segment_ids, dtypes.int64)
    rest = ops.shape(x)[ops.rank(ids) :]
    flat = emit(Flatten(), x, ops.concat([ops.shape(ids), rest], 0))
    rows = ops.reshape(flat, ops.concat([[ops.size(ids)], rest], 0))
    # Negative ids go to an extra first row.
    numbers = ops.maximum(ops.reshape(ids, [-1]), -1) + 1
    y = emit(SegmentReduce(how), rows, numbers, as_integers(count) + 1)[1:]
    if how == "mul":
        return y
    if empty is None:
        empty = x.dtype.min if how == "max" else x.dtype.max
    return ops.where_v2(_sizes(y, ids, count, dtypes.bool_), y, empty)


@scoped
def unsorted_segment_max(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, with maxima. An empty segment gives the dtype's lowest number."""
    return _reduced("max", data, segment_ids, num_segments)


@scoped
def unsorted_segment_min(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, with minima. An empty segment gives the dtype's highest number."""
    return _reduced("min", data, segment_ids, num_segments)


@scoped
def unsorted_segment_prod(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, with products. An empty segment gives ones."""
    return _reduced("mul", data, segment_ids, num_segments)


@scoped
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """`unsorted_segment_sum` over the square root of each segment's size."""
    total = ops.unsorted_segment_sum(data, segment_ids, num_segments)
    sizes = _sizes(total, as_integers(segment_ids, dtypes.int64), num_segments, total.dtype)
    return total * ops.rsqrt(ops.maximum(sizes, 1))


def by_sorted_ids(
    reduce: Callable[..., Tensor], data: Any, segment_ids: Any, count: Any = None
) -> Tensor:
    ids = ops.ensure_shape(as_integers(segment_ids, dtypes.int64), [None])
    is_sorted = ops.reduce_all(ids[:-1] <= ids[1:]) & (ids >= 0)
    ids = checked(ids, is_sorted, "segment ids must be sorted, and 0 or more")
    return reduce(data, ids, extent(ids) if count is None else count)


@scoped
def segment_max(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Row i is the maximum of the rows whose id is i, or zeros. The ids must be sorted."""
    return by_sorted_ids(partial(_reduced, "max", empty=0), data, segment_ids)


@scoped
def segment_min(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Row i is the minimum of the rows whose id is i, or zeros. The ids must be sorted."""
    return by_sorted_ids(partial(_reduced, "min", empty=0), data, segment_ids)


@scoped
def segment_prod(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Row i is the product of the rows whose id is i, or ones. The ids must be sorted."""
    return by_sorted_ids(unsorted_segment_prod, data, segment_ids)


@scoped
def segment_mean(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Row i is the mean of the rows whose id is i, or zeros. The ids must be sorted."""
    x = ops.convert_to_tensor(data)
    return ops.cast(by_sorted_ids(ops.unsorted_segment_mean, x, segment_ids), x.dtype)
