"""The rest of the scatters into a tensor, and parting and stitching by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._src.graph import ops
from .._src.graph.ops.combining import SegmentReduce, numbered
from .._src.graph.ops.constants import emit, integers
from .._src.graph.ops.scattering import InRange, ScatterRows, checked_rows
from .._src.graph.ops.views import Flatten
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import as_integers, extent, scoped

__all__ = [
    "dynamic_partition", "dynamic_stitch", "tensor_scatter_nd_max", "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
]  # fmt: skip


@scoped
def tensor_scatter_nd_sub(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor` with each update subtracted at its tuple of indices."""
    x, updates = ops.tensors(tensor, updates)
    return ops.tensor_scatter_nd_add(x, indices, 0 - updates)


def combined(how: str, tensor: Any, indices: Any, updates: Any) -> Tensor:
    """By "max", "min" or "mul". The tensor's own rows take part, so that equals share the gradient."""
    (x, updates), indices = ops.tensors(tensor, updates), integers(indices)
    numbers, updates = numbered(x, indices, updates)
    height = ops.reduce_prod(ops.shape(x)[: ops.shape(indices)[-1]])
    rows = ops.concat([ops.reshape(x, [height, ops.shape(updates)[1]]), updates], 0)
    ids = ops.concat([ops.range(height, dtype=dtypes.int64), numbers], 0)
    return ops.reshape(emit(SegmentReduce(how), rows, ids, height), ops.shape(x))


@scoped
def tensor_scatter_nd_max(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor`, raised to each update at its tuple of indices."""
    return combined("max", tensor, indices, updates)


@scoped
def tensor_scatter_nd_min(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor`, lowered to each update at its tuple of indices."""
    return combined("min", tensor, indices, updates)


@scoped
def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """For each number below `num_partitions`, the slices of `data` that `partitions` gives it."""
    if num_partitions < 1:
        raise ValueError(f"num_partitions must be 1 or more, but is {num_partitions}")
    x, ids = ops.convert_to_tensor(data), as_integers(partitions)
    rest = ops.shape(x)[ops.rank(ids) :]
    flat = emit(Flatten(), x, ops.concat([ops.shape(ids), rest], 0))
    rows = ops.reshape(flat, ops.concat([[ops.size(ids)], rest], 0))
    ids = emit(InRange(), ops.reshape(ids, [-1]), as_integers(num_partitions))
    return [ops.boolean_mask(rows, ops.equal(ids, n)) for n in range(num_partitions)]


@scoped
def dynamic_stitch(indices: Sequence[Any], data: Sequence[Any], name: str | None = None) -> Tensor:
    """The slices of each of `data`, put in the rows at its `indices`. A later one replaces an earlier."""
    if not isinstance(indices, list | tuple) or not indices or len(indices) != len(data):
        raise ValueError("dynamic_stitch needs two lists of one length, which is 1 or more")
    places, parts = [as_integers(x) for x in indices], ops.tensors(*data)
    count = extent(ops.concat([ops.reshape(x, [-1]) for x in places], 0))
    rest = ops.shape(parts[0])[ops.rank(places[0]) :]
    zeros = ops.zeros(ops.concat([[count], rest], 0), parts[0].dtype)
    pairs = [checked_rows(at, part, zeros) for at, part in zip(places, parts, strict=True)]
    return emit(
        ScatterRows(), zeros, *[ops.concat(list(side), 0) for side in zip(*pairs, strict=True)]
    )
