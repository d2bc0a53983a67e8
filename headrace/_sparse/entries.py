"""Numbering the entries of a sparse tensor by their row-major positions."""

from __future__ import annotations

from typing import Any

from .._ops.common import checked
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.errors import ShapeError
from ..sparse import SparseTensor, _strides

as_sparse = SparseTensor.from_value


def rank_of(x: SparseTensor) -> int:
    rank = (
        x.shape.rank if x.indices.dims is None or x.indices.dims[1] is None else x.indices.dims[1]
    )
    if rank is None:
        raise ShapeError(f"the rank of the sparse tensor of '{x.indices.name}' must be known")
    return rank


def sizes_of(x: SparseTensor) -> Tensor:
    """`dense_shape`, with what the static shape knows."""
    if x.shape.rank is None or not x.shape.rank:
        return x.dense_shape
    known = enumerate(x.shape.as_list())
    return ops.stack(
        [
            x.dense_shape[n] if size is None else ops.constant(size, dtypes.int64)
            for n, size in known
        ]
    )


def numbers(indices: Tensor, sizes: Tensor) -> Tensor:
    indices = checked(indices, (indices >= 0) & (indices < sizes), "a sparse index is out of range")
    fits = ops.reduce_prod(ops.cast(sizes, dtypes.float64)) < 2.0**63
    indices = checked(indices, fits, "the dense shape has more elements than int64 can count")
    return ops.reduce_sum(indices * _strides(sizes), 1)


def at_numbers(positions: Tensor, values: Tensor, sizes: Tensor) -> SparseTensor:
    indices = positions[:, None] // ops.maximum(_strides(sizes), 1) % ops.maximum(sizes, 1)
    return SparseTensor(indices, values, sizes)


def grouped(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct positions in rising order, and each one's place among those."""
    order = ops.argsort(positions)
    distinct, places = ops.unique(ops.gather(positions, order))
    return distinct, ops.scatter_nd(order[:, None], places, ops.shape(order))


def same_sizes(a: Any, b: Any) -> Tensor:
    a = ops.reshape(a, ops.shape(b))
    return checked(a, ops.equal(a, b), "the operands must have one dense shape")
