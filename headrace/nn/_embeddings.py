"""Looking up and combining the embeddings of bags of ids."""

from __future__ import annotations

from typing import Any

from .._ops.common import extent, scoped
from .._sparse.entries import as_sparse, numbers, sizes_of
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ..sparse import retain
from . import _functions

__all__ = ["embedding_lookup_sparse", "safe_embedding_lookup_sparse"]


def _column(vector: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(
        vector, ops.concat([ops.shape(vector), ops.ones([ops.rank(like) - 1], dtypes.int32)], 0)
    )


def _combined(
    rows: Tensor, weights: Any, bags: Tensor, count: Tensor, combiner: str | None
) -> Tensor:
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"combiner is 'mean', 'sqrtn' or 'sum', not {combiner!r}")
    wide = dtypes.accumulator(rows.dtype)
    scale = (
        ops.ones_like(bags, wide) if weights is None else ops.cast(as_sparse(weights).values, wide)
    )
    scale = _column(ops.reshape(scale, ops.shape(bags)), rows)
    total = ops.unsorted_segment_sum(ops.cast(rows, wide) * scale, bags, count)
    if combiner == "sqrtn":
        total = ops.divide_no_nan(
            total, ops.sqrt(ops.unsorted_segment_sum(scale * scale, bags, count))
        )
    elif combiner != "sum":
        total = ops.divide_no_nan(total, ops.unsorted_segment_sum(scale, bags, count))
    return ops.cast(total, rows.dtype)


@scoped
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: Any = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """For each row of ids up to the last that has any, the weighted "mean", "sum" or "sqrtn" of theirs.

    `allow_fast_lookup` is a hint.
    """
    ids = as_sparse(sp_ids)
    rows = _functions.embedding_lookup(params, ids.values, partition_strategy, max_norm=max_norm)
    return _combined(rows, sp_weights, ids.indices[:, 0], extent(ids.indices[:, 0]), combiner)


@scoped
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str = "mean",
    default_id: int | None = None,
    name: str | None = None,
    partition_strategy: str = "div",
    max_norm: Any = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """`embedding_lookup_sparse` over the last axis, less negative ids and weights that cannot be averaged.

    An empty bag gives the embedding of `default_id`, or zeros.
    """
    ids, weights = (
        as_sparse(sparse_ids),
        None if sparse_weights is None else as_sparse(sparse_weights),
    )
    keep = ids.values >= 0
    if weights is not None:
        keep = keep if combiner == "sum" else keep & (weights.values > 0)
        weights = retain(weights, keep)
    ids, outer = retain(ids, keep), sizes_of(ids)[:-1]

    def lookup(wanted: Any) -> Tensor:
        return _functions.embedding_lookup(
            embedding_weights, wanted, partition_strategy, max_norm=max_norm
        )

    bags, count = numbers(ids.indices[:, :-1], outer), ops.reduce_prod(outer)
    y = _combined(lookup(ids.values), weights, bags, count, combiner)
    if default_id is not None:
        is_filled = ops.unsorted_segment_sum(ops.ones_like(bags), bags, count) > 0
        y = ops.where_v2(_column(is_filled, y), y, lookup([default_id]))
    return ops.reshape(y, ops.concat([outer, ops.shape(y, out_type=dtypes.int64)[1:]], 0))
