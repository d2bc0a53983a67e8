"""Making sparse tensors, and dense ones from them."""

from __future__ import annotations

from typing import Any

from .._ops.common import as_integers, scoped
from .._src.graph import ops
from .._src.graph.slices import IndexedSlices
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ..sparse import SparseTensor, to_dense
from .entries import as_sparse, sizes_of

__all__ = ["eye", "from_dense", "mask", "to_indicator"]


@scoped
def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The elements that are not zero."""
    x = ops.convert_to_tensor(tensor)
    is_there = ops.cast(x, dtypes.bool_)
    values = ops.boolean_mask(ops.reshape(x, [-1]), ops.reshape(is_there, [-1]))
    return SparseTensor(ops.where(is_there), values, ops.shape(x, out_type=dtypes.int64))


@scoped
def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> SparseTensor:
    """Ones on the diagonal."""
    sizes = [
        as_integers(n, dtypes.int64)
        for n in (num_rows, num_rows if num_columns is None else num_columns)
    ]
    places = ops.range(ops.minimum(sizes[0], sizes[1]))
    return SparseTensor(ops.stack([places, places], 1), ops.ones_like(places, dtype), sizes)


def at_ids(ids: SparseTensor, values: Tensor, vocab_size: Any) -> SparseTensor:
    """`values`, with each last index replaced by the id that is there."""
    indices = ops.concat([ids.indices[:, :-1], as_integers(ids.values, dtypes.int64)[:, None]], 1)
    sizes = ops.concat([sizes_of(ids)[:-1], [as_integers(vocab_size, dtypes.int64)]], 0)
    return SparseTensor(indices, values, sizes)


@scoped
def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """Bools whose last axis, of `vocab_size`, is true at each of the ids that are the values."""
    ids = as_sparse(sp_input)
    return to_dense(at_ids(ids, ops.ones_like(ids.values, dtypes.bool_), vocab_size), False, False)


@scoped
def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """The slices whose indices are not among `mask_indices`."""
    keep = ~is_among(a.indices, as_integers(mask_indices, a.indices.dtype))
    return IndexedSlices(
        ops.boolean_mask(a.values, keep), ops.boolean_mask(a.indices, keep), a.dense_shape
    )


def is_among(x: Tensor, others: Tensor) -> Tensor:
    """For each element of a vector, whether another vector has it."""
    distinct, count = ops.unique(others).y, ops.size(others)
    return ops.unique(ops.concat([others, x], 0)).idx[count:] < ops.size(distinct)
