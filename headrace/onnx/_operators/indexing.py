"""Gathers and scatters. ONNX counts a negative index from the end."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..._importing.indices import coordinates, from_start
from ..._importing.refusals import unsupported
from ..._importing.sizes import axis_of, entries, positions, rank, require, sizes, vector, wide
from ..._ops.scatters import combined
from ..._src.graph import ops
from ..._src.graph.ops.sequences import along
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts


@converts("Gather")
def _gather(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.dims == () and indices.spec.constant is not None:
        return x[along(axis, int(indices.spec.constant))]  # a view
    return ops.gather(x, from_start(indices, ops.shape(x, out_type=dtypes.int64)[axis]), axis=axis)


def _tuples(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    depth = require(
        indices.shape.as_list()[-1] if rank(indices) else None, "a length of index tuples", indices
    )
    return from_start(indices, vector(sizes(x)[batch_dims : batch_dims + depth]))


@converts("GatherND")
def _gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, _tuples(x, indices, batch_dims), batch_dims=batch_dims)


@converts("GatherElements")
def _gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return ops.gather_nd(x, coordinates(x, indices, axis))


def _scatter_mean(x: Tensor, tuples: Tensor, updates: Tensor) -> Tensor:
    """Each term is divided before it is added, since the sum might overflow."""
    integers = dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64
    old, new = (wide(y) if x.dtype.is_floating else ops.cast(y, integers) for y in (x, updates))
    counts = ops.tensor_scatter_nd_add(ops.ones_like(old), tuples, ops.ones_like(new))

    def total(part: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        terms = part(new, ops.gather_nd(counts, tuples))
        return ops.tensor_scatter_nd_add(part(old, counts), tuples, terms)

    if x.dtype.is_floating:
        return ops.cast(total(ops.truediv), x.dtype)
    return ops.cast(total(ops.floordiv) + total(ops.floormod) // counts, x.dtype)


_SCATTERS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "none": ops.tensor_scatter_nd_update,
    "add": ops.tensor_scatter_nd_add,
    "mean": _scatter_mean,
    **{how: functools.partial(combined, how) for how in ("max", "min", "mul")},
}


def _scatter(x: Tensor, tuples: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction not in _SCATTERS or (reduction == "mean" and x.dtype.is_bool):
        unsupported(f"the reduction '{reduction}' of {x.dtype}")
    if x.dtype.is_bool and reduction != "none":
        old, new = (ops.cast(y, dtypes.int32) for y in (x, updates))
        return _scatter(old, tuples, new, reduction) > 0
    return ops.ensure_shape(_SCATTERS[reduction](x, tuples, updates), x.dims)


@converts("ScatterND")
def _scatter_nd(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scatter(x, _tuples(x, indices), updates, reduction)


@converts("Scatter", "ScatterElements", since=9)
def _scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return _scatter(x, coordinates(x, indices, axis), updates, reduction)


@converts("TensorScatter")
def _tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = axis_of(axis, cache)
    if not axis or mode not in ("linear", "circular"):
        raise ValueError("its axis is that of the batch, or its mode is unknown")
    leading = sizes(update)[: axis + 1]
    places = positions(leading[-1])
    if starts is not None:
        places += starts[(slice(None), *[None] * axis)]
    if mode == "circular":
        places %= sizes(cache)[axis]
    tuples = coordinates(cache, ops.broadcast_to(places, vector(leading)), axis)
    return _scatter(cache, tuples, update, "none")


@converts("OneHot")
def _one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    (count,) = entries(depth)
    rank(indices)
    return ops.one_hot(
        from_start(ops.cast(indices, dtypes.int64), count), count, values[1], values[0], axis
    )


@converts("NonZero")
def _nonzero(node: Node, x: Tensor) -> Tensor:
    return ops.transpose(ops.where(ops.cast(x, dtypes.bool_)), [1, 0])


@converts("Compress")
def _compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.gather(
        ops.reshape(x, [-1]) if axis is None else x, ops.where(condition)[:, 0], axis=axis or 0
    )
