"""Gathers and scatters with several indices, made of those with one."""

from __future__ import annotations

from typing import Any

from ...shape import dtypes
from ...shape.algebra import resolve_axis
from ...shape.errors import ShapeError
from .. import ops
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, emit, integers, static_int
from .indexing import GatherGrad, GatherV2
from .scattering import InRange, ScatterRows, checked_rows
from .views import known_rank, leading_axes

__all__ = [
    "gather", "gather_nd", "scatter_nd", "segment_sum", "tensor_scatter_nd_add",
    "tensor_scatter_nd_update", "unsorted_segment_mean", "unsorted_segment_sum",
]  # fmt: skip


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """The slices of `params` at `indices` along an axis. Indices are always validated.

    The first `batch_dims` axes of both are a batch, and are what `axis` defaults to.
    """
    with ops.graph_of([params, indices]).as_default():
        params, indices = convert_to_tensor(params), integers(indices)
        if batch_dims < 0:
            batch_dims += known_rank(indices, "gather")
        axis = batch_dims if axis is None else static_int(axis, "axis")
        if not batch_dims:
            return emit(GatherV2(axis, is_lookup=axis == 0), params, indices, name=name)
        with name_scope(name, "GatherV2") as name:
            if params.dims is None and axis >= batch_dims:
                picked = gather(
                    leading_axes(params, axis + 1), indices, None, None, axis, batch_dims
                )
                sizes = ops.shape(picked)[:-1], ops.shape(params)[axis + 1 :]
                return ops.reshape(picked, ops.concat(sizes, 0), name)
            rank, more = known_rank(params, "gather"), known_rank(indices, "gather") - batch_dims
            axis = resolve_axis(axis, rank)
            if axis < batch_dims or more < 0:
                raise ShapeError(
                    f"batch_dims is {batch_dims}, past `axis` or the rank of the indices"
                )
            batch, between = range(batch_dims), range(batch_dims, axis)
            moved = ops.transpose(params, [*batch, axis, *between, *range(axis + 1, rank)])
            picked = gather_nd(moved, indices[..., None], batch_dims=batch_dims)
            chosen, rest = range(batch_dims, batch_dims + more), range(axis + more, rank + more - 1)
            return ops.transpose(
                picked, [*batch, *[n + more for n in between], *chosen, *rest], name
            )


def _row_numbers(indices: Tensor, sizes: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """The row that each tuple of indices names, and the shape of the operand as such rows."""
    if not indices.dims or indices.dims[-1] is None:
        raise ShapeError(f"needs indices whose last size is known, but got {indices.spec}")
    depth, sizes = batch_dims + indices.dims[-1], ops.cast(sizes, dtypes.int64)
    numbers = ops.zeros(ops.shape(indices)[:-1], dtypes.int64)
    for axis in range(depth):
        if axis < batch_dims:
            spread = (slice(None), *[None] * (len(indices.dims) - axis - 2))
            index = ops.range(sizes[axis])[spread]
        else:
            index = ops.cast(
                emit(InRange(), indices[..., axis - batch_dims], sizes[axis]), dtypes.int64
            )
        numbers = numbers * sizes[axis] + index
    return numbers, ops.concat([[ops.reduce_prod(sizes[:depth])], sizes[depth:]], 0)


def gather_nd(params: Any, indices: Any, name: str | None = None, batch_dims: int = 0) -> Tensor:
    """The slices of `params` that the tuples along the last axis of `indices` name."""
    with name_scope(name, "GatherNd", [params, indices]) as name:
        params = convert_to_tensor(params)
        numbers, shape = _row_numbers(integers(indices), ops.shape(params), batch_dims)
        return emit(GatherV2(), ops.reshape(params, shape), numbers, name=name)


def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of `shape`, plus each update at the tuple of indices that goes with it."""
    with name_scope(name, "ScatterNd", [indices, updates, shape]) as name:
        numbers, rows = _row_numbers(integers(indices), integers(shape))
        return ops.reshape(
            emit(GatherGrad(), convert_to_tensor(updates), numbers, rows), shape, name
        )


def _tensor_scatter(
    adds: bool, tensor: Any, indices: Any, updates: Any, name: str | None
) -> Tensor:
    with name_scope(name, "TensorScatter", [tensor, indices, updates]) as name:
        x, updates = ops.tensors(tensor, updates)
        numbers, shape = _row_numbers(integers(indices), ops.shape(x))
        rows = ops.reshape(x, shape)
        result = emit(ScatterRows(adds), rows, *checked_rows(numbers, updates, rows))
        return ops.reshape(result, ops.shape(x), name)


def tensor_scatter_nd_update(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor` with each update at its tuple of indices. Of several for one place, the last stays."""
    return _tensor_scatter(False, tensor, indices, updates, name)


def tensor_scatter_nd_add(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor` with each update added at its tuple of indices."""
    return _tensor_scatter(True, tensor, indices, updates, name)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Row i is the sum of the slices of `data` whose id is i. Slices with a negative id are dropped."""
    with name_scope(name, "UnsortedSegmentSum", [data, segment_ids, num_segments]) as name:
        data, ids = convert_to_tensor(data), ops.cast(integers(segment_ids), dtypes.int64)
        rows = ops.cast(integers(num_segments), dtypes.int32) + 1
        shape = ops.concat([[rows], ops.shape(data)[ops.rank(ids) :]], 0)
        return ops.subscript(
            emit(GatherGrad(), data, ops.maximum(ids, -1) + 1, shape), slice(1, None), name
        )


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, with means. An empty segment gives zeros."""
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids, num_segments]) as name:
        data = convert_to_tensor(data)
        wide = ops.cast(data, dtypes.accumulator(data.dtype))
        total, count = (
            unsorted_segment_sum(values, segment_ids, num_segments)
            for values in (wide, ops.ones_like(wide))
        )
        mean = total / ops.maximum(count, 1)
        return ops.identity(ops.cast(mean, data.dtype) if data.dtype.is_floating else mean, name)


def segment_sum(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """`unsorted_segment_sum` with as many segments as the ids call for. None may be negative."""
    ids = integers(segment_ids, data)
    count = ops.maximum(ops.reduce_max(ids), -1) + 1
    segment_ids = emit(InRange(), ids, count)
    return unsorted_segment_sum(data, segment_ids, count, name or "SegmentSum")
