"""Giving the entries of sparse tensors other places."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from .._ops.common import as_integers, checked, scoped
from .._src.graph import ops
from .._src.graph.ops.constants import either, static_int
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.algebra import resolve_axis
from ..sparse import SparseTensor
from .entries import as_sparse, at_numbers, numbers, rank_of, sizes_of

__all__ = [
    "concat", "expand_dims", "fill_empty_rows", "reorder", "reset_shape", "reshape", "slice",
    "split", "transpose",
]  # fmt: skip


@scoped
def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The same entries in row-major order."""
    x = as_sparse(sp_input)
    order = ops.argsort(numbers(x.indices, x.dense_shape))
    return SparseTensor(ops.gather(x.indices, order), ops.gather(x.values, order), sizes_of(x))


@scoped
def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same entries in another dense shape, one of whose sizes may be -1."""
    x, wanted = as_sparse(sp_input), as_integers(shape, dtypes.int64)
    total, is_open = ops.reduce_prod(sizes_of(x)), ops.equal(wanted, -1)
    given = ops.reduce_prod(ops.where_v2(is_open, 1, wanted))
    sizes = ops.where_v2(is_open, total // ops.maximum(given, 1), wanted)
    fits = (
        ops.equal(ops.reduce_prod(sizes), total) & (ops.count_nonzero(is_open) < 2) & (sizes >= 0)
    )
    problem = "the new shape must have as many elements as the old, and at most one -1"
    if fits.spec.constant is not None and not fits.spec.constant.all():
        raise ValueError(f"{problem}, but they are {shape} and {x.shape}")
    result = at_numbers(numbers(x.indices, x.dense_shape), x.values, checked(sizes, fits, problem))
    if (entries := wanted.spec.entries()) is not None:
        result.shape = result.shape.merge_with([None if n == -1 else n for n in entries])
    return result


@scoped
def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Reorder the axes, by default into reverse order. The entries come in row-major order."""
    x = as_sparse(sp_input)
    axes = ops.range(ops.size(x.dense_shape))
    order = axes[::-1] if perm is None else ops.reshape(as_integers(perm), ops.shape(axes))
    is_whole = ops.reduce_any(ops.equal(axes[:, None], order), 1)
    indices = checked(
        ops.gather(x.indices, order, axis=1), is_whole, "perm must name each axis once"
    )
    return reorder(SparseTensor(indices, x.values, ops.gather(sizes_of(x), order)))


@scoped
def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    """Insert an axis of size 1, by default the last."""
    x = as_sparse(sp_input)
    at = resolve_axis(-1 if axis is None else static_int(axis, "axis"), rank_of(x) + 1)
    zeros, sizes = ops.zeros([ops.shape(x.indices)[0], 1], dtypes.int64), sizes_of(x)
    indices = ops.concat([x.indices[:, :at], zeros, x.indices[:, at:]], 1)
    return SparseTensor(indices, x.values, ops.concat([sizes[:at], [1], sizes[at:]], 0))


@scoped
def concat(
    axis: Any = None,
    sp_inputs: Sequence[Any] = (),
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: Any = None,
    expand_nonconcat_dims: bool | None = None,
) -> SparseTensor:
    """Join along an axis. The other sizes must be equal, unless they may expand to the greatest."""
    if not isinstance(sp_inputs, list | tuple) or not sp_inputs:
        raise TypeError(f"concat needs a list of one or more sparse tensors, but got {sp_inputs!r}")
    parts = [as_sparse(x) for x in sp_inputs]
    rank = rank_of(parts[0])
    at = resolve_axis(static_int(either("axis", axis, "concat_dim", concat_dim), "axis"), rank)
    is_joined, sizes = ops.equal(ops.range(rank), at), ops.stack([sizes_of(x) for x in parts])
    whole = ops.where_v2(is_joined, ops.reduce_sum(sizes, 0), ops.reduce_max(sizes, 0))
    if not (expand_nonconcat_dim or expand_nonconcat_dims):
        whole = checked(whole, is_joined | ops.equal(sizes, whole), "the other sizes must be equal")
    starts = ops.where_v2(is_joined, ops.cumsum(sizes, exclusive=True), 0)
    indices = ops.concat([x.indices + starts[n] for n, x in enumerate(parts)], 0)
    return reorder(SparseTensor(indices, ops.concat([x.values for x in parts], 0), whole))


@scoped
def slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The block of shape `size` from `start`, as far as it is inside."""
    x = as_sparse(sp_input)
    first, lengths = (
        ops.reshape(as_integers(v, dtypes.int64), ops.shape(x.dense_shape)) for v in (start, size)
    )
    indices = checked(
        x.indices - first, (first >= 0) & (lengths >= 0), "a slice cannot be negative"
    )
    sizes = ops.clip_by_value(sizes_of(x) - first, 0, lengths)
    keep = ops.reduce_all((indices >= 0) & (indices < sizes), 1)
    return SparseTensor(ops.boolean_mask(indices, keep), ops.boolean_mask(x.values, keep), sizes)


@scoped
def split(
    *,
    sp_input: Any,
    num_split: int,
    axis: Any = None,
    name: str | None = None,
    split_dim: Any = None,
) -> list[SparseTensor]:
    """Cut along an axis. If that does not come out even, the first parts are one longer."""
    x = as_sparse(sp_input)
    at = resolve_axis(static_int(either("axis", axis, "split_dim", split_dim), "axis"), rank_of(x))
    if num_split < 1:
        raise ValueError(f"num_split must be 1 or more, but is {num_split}")
    is_cut, sizes = ops.equal(ops.range(rank_of(x)), at), sizes_of(x)
    sizes = checked(sizes, sizes[at] >= num_split, "num_split is more than the size of the axis")
    starts = [
        n * (sizes // num_split) + ops.minimum(sizes % num_split, n) for n in range(num_split + 1)
    ]
    return [
        slice(x, ops.where_v2(is_cut, start, 0), ops.where_v2(is_cut, end - start, sizes))
        for start, end in itertools.pairwise(starts)
    ]


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same entries in a dense shape that is no smaller, or by default in the tightest one."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, ops.maximum(ops.reduce_max(x.indices, 0), -1) + 1)
    with x.graph.as_default():
        sizes = ops.reshape(as_integers(new_shape, dtypes.int64), ops.shape(x.dense_shape))
        sizes = checked(sizes, sizes >= x.dense_shape, "the new shape cannot be smaller")
        return SparseTensor(x.indices, x.values, sizes)


@scoped
def fill_empty_rows(
    sp_input: Any, default_value: Any, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """The tensor with `default_value` at the start of each empty row, and which rows those were."""
    x = as_sparse(sp_input)
    rows, sizes = x.indices[:, 0], sizes_of(x)
    is_empty = ops.equal(ops.scatter_nd(rows[:, None], ops.ones_like(rows), sizes[:1]), 0)
    added = ops.pad(ops.where(is_empty), [[0, 0], [0, ops.size(sizes) - 1]])
    filler = ops.fill(ops.shape(added)[:1], ops.convert_to_tensor(default_value, x.dtype))
    indices, values = ops.concat([x.indices, added], 0), ops.concat([x.values, filler], 0)
    order = ops.argsort(indices[:, 0])
    return SparseTensor(ops.gather(indices, order), ops.gather(values, order), sizes), is_empty
