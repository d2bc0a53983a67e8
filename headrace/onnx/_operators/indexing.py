"""Gathers and scatters. ONNX counts a negative index from the end."""

from __future__ import annotations

from typing import Any

from ..._importing.refusals import unsupported
from ..._importing.sizes import axis_of, entries, positions, rank, require, sizes, spread, vector
from ..._src.graph import ops
from ..._src.graph.ops.sequences import along
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts


def _from_start(indices: Tensor, size: Any) -> Tensor:
    known = indices.spec.constant
    if known is not None and (known >= 0).all():
        return indices
    indices = ops.cast(indices, dtypes.int64)
    return ops.where_v2(indices < 0, indices + size, indices)


@converts("Gather")
def _gather(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.dims == () and indices.spec.constant is not None:
        return x[along(axis, int(indices.spec.constant))]  # a view
    return ops.gather(x, _from_start(indices, ops.shape(x, out_type=dtypes.int64)[axis]), axis=axis)


def _tuples(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    depth = require(
        indices.shape.as_list()[-1] if rank(indices) else None, "a length of index tuples", indices
    )
    return _from_start(indices, vector(sizes(x)[batch_dims : batch_dims + depth]))


def _coordinates(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """For each index, its own position, with the index in place of the entry for `axis`."""
    shape = sizes(indices)
    coordinates = [spread(positions(size), n, indices) for n, size in enumerate(shape)]
    coordinates[axis_of(axis, x)] = ops.cast(_from_start(indices, sizes(x)[axis]), dtypes.int64)
    return ops.stack([ops.broadcast_to(part, vector(shape)) for part in coordinates], -1)


@converts("GatherND")
def _gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, _tuples(x, indices, batch_dims), batch_dims=batch_dims)


@converts("GatherElements")
def _gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return ops.gather_nd(x, _coordinates(x, indices, axis))


def _scatter(x: Tensor, tuples: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "add") or (reduction == "add" and x.dtype.is_bool):
        unsupported(f"the reduction '{reduction}' of {x.dtype}")
    scatter = ops.tensor_scatter_nd_add if reduction == "add" else ops.tensor_scatter_nd_update
    return ops.ensure_shape(scatter(x, tuples, updates), x.dims)


@converts("ScatterND")
def _scatter_nd(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scatter(x, _tuples(x, indices), updates, reduction)


@converts("ScatterElements")
def _scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return _scatter(x, _coordinates(x, indices, axis), updates, reduction)


@converts("OneHot")
def _one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    (count,) = entries(depth)
    rank(indices)
    return ops.one_hot(
        _from_start(ops.cast(indices, dtypes.int64), count), count, values[1], values[0], axis
    )


@converts("NonZero")
def _nonzero(node: Node, x: Tensor) -> Tensor:
    return ops.transpose(ops.where(ops.cast(x, dtypes.bool_)), [1, 0])


@converts("Compress")
def _compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.gather(
        ops.reshape(x, [-1]) if axis is None else x, ops.where(condition)[:, 0], axis=axis or 0
    )
