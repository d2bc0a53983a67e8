"""Indices as NumPy takes them, for ops that take neither negative ones nor one for each element."""

from __future__ import annotations

from typing import Any

from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .sizes import axis_of, positions, sizes, spread, vector


def from_start(indices: Tensor, size: Any) -> Tensor:
    known = indices.spec.constant
    if known is not None and (known >= 0).all():
        return indices
    indices = ops.cast(indices, dtypes.int64)
    return ops.where_v2(indices < 0, indices + size, indices)


def coordinates(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """For each index, its own position, with the index in place of the entry for `axis`."""
    shape = sizes(indices)
    parts = [spread(positions(size), n, indices) for n, size in enumerate(shape)]
    parts[axis_of(axis, x)] = ops.cast(from_start(indices, sizes(x)[axis]), dtypes.int64)
    return ops.stack([ops.broadcast_to(part, vector(shape)) for part in parts], -1)
