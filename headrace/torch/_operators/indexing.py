"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._importing.indices import coordinates, from_start
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, axis_of, larger, positions, rank, reshaped, sizes, vector
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts, promoted


@converts("embedding")
def _embedding(
    call: Call,
    table: Tensor,
    ids: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if scale_grad_by_freq:
        unsupported("scale_grad_by_freq")
    rows = ops.gather(table, ids)
    if padding_idx < 0:
        return rows
    return ops.where_v2(ops.equal(ids, padding_idx)[..., None], ops.stop_gradient(rows), rows)


@converts("index_select")
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.gather(x, ops.reshape(index, [-1]), axis=dim)


@converts("gather")
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return ops.gather_nd(x, coordinates(x, index, dim))


@converts("one_hot")
def _one_hot(call: Call, x: Tensor, num_classes: Size = -1) -> Tensor:
    if not isinstance(num_classes, Tensor) and num_classes < 0:
        num_classes = ops.reduce_max(x) + 1
    return ops.equal(x[..., None], positions(num_classes))


@converts("nonzero")
def _nonzero(call: Call, x: Tensor) -> Tensor:
    return ops.where(as_type(x, dtypes.bool_))


@converts("masked_select")
def _masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    chosen = ops.where(mask & ops.ones_like(x, dtypes.bool_))
    return ops.gather_nd(ops.where_v2(mask, x, x), chosen)


class _Subscript:
    """Advanced indexing, as index tuples into the leading axes of a transposed tensor."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        plain: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in (dtypes.bool_, dtypes.uint8):
                plain += ops.unstack(ops.where(as_type(index, dtypes.bool_)), rank(index), 1)
            else:
                plain.append(index)
        parts = {
            axis: from_start(as_type(index, dtypes.int64), sizes(x)[axis])
            for axis, index in enumerate(plain)
            if index is not None
        }
        axes = list(parts)
        self.order = [*axes, *[axis for axis in range(rank(x)) if axis not in parts]]
        zeros = sum(ops.zeros_like(part) for part in parts.values())
        self.tuples = ops.stack([part + zeros for part in parts.values()], -1)
        # The indices' axes take the place of the indexed ones if those are neighbours.
        before, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, rank(self.tuples) - 1
        total = count + rank(x) - len(axes)
        self.result_order = [*range(count, count + before), *range(count)]
        self.result_order += range(count + before, total)
        self.gathered = [*sizes(self.tuples)[:-1], *[sizes(x)[n] for n in self.order[len(axes) :]]]


def _permuted(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else ops.transpose(x, order)


def _unpermuted(x: Tensor, order: list[int]) -> Tensor:
    return _permuted(x, sorted(range(len(order)), key=order.__getitem__))


@converts("index _unsafe_index")
def _index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    key = _Subscript(x, indices)
    return _permuted(ops.gather_nd(_permuted(x, key.order), key.tuples), key.result_order)


@converts("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
) -> Tensor:
    values, mask = as_type(values, x.dtype), indices[0]
    if len(indices) == 1 and mask.dtype.is_bool and values.dims == () and not accumulate:
        # No size then depends on data, so the step still compiles whole.
        return ops.where_v2(
            reshaped(mask, [*sizes(mask), *[1] * (rank(x) - rank(mask))]), values, x
        )
    key = _Subscript(x, indices)
    values = values[(0,) * (rank(values) - len(key.gathered))]
    values = ops.broadcast_to(values, vector([key.gathered[n] for n in key.result_order]))
    scatter = ops.tensor_scatter_nd_add if accumulate else ops.tensor_scatter_nd_update
    y = scatter(_permuted(x, key.order), key.tuples, _unpermuted(values, key.result_order))
    return _unpermuted(y, key.order)


def _along(x: Tensor, dim: int, index: Tensor) -> list[Tensor | None]:
    return [*[None] * axis_of(dim, x), index]


@converts("index_add")
def _index_add(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Tensor:
    return _index_put(call, x, _along(x, dim, index), source * as_type(alpha, x.dtype), True)


@converts("index_copy index_fill")
def _index_copy(call: Call, x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    return _index_put(call, x, _along(x, dim, index), source)


@converts("scatter")
def _scatter(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None
) -> Tensor:
    if reduce not in (None, "add"):
        unsupported(f"the reduction {reduce}")
    source, shape = as_type(source, x.dtype), sizes(index)
    source = source[tuple(map(slice, shape))] if rank(source) else ops.fill(vector(shape), source)
    scatter = ops.tensor_scatter_nd_add if reduce else ops.tensor_scatter_nd_update
    return scatter(x, coordinates(x, index, dim), source)


@converts("scatter_add")
def _scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter(call, x, dim, index, source, reduce="add")


@converts("take_along_dim")
def _take_along(call: Call, x: Tensor, index: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return ops.gather(ops.reshape(x, [-1]), ops.reshape(index, [-1]))
    pairs = enumerate(zip(sizes(x), sizes(index), strict=True))
    shapes = [pair if n == axis_of(dim, x) else [larger(*pair)] * 2 for n, pair in pairs]
    x, index = (
        ops.broadcast_to(y, vector([pair[n] for pair in shapes])) for n, y in enumerate((x, index))
    )
    return _gather(call, x, dim, index)


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = ops.broadcast_to(mask, vector(sizes(x)))
    counts = ops.reshape(as_type(mask, dtypes.int64), [-1])
    values = ops.concat([ops.zeros([1], x.dtype), ops.reshape(source, [-1])], 0)
    return ops.where_v2(mask, reshaped(ops.gather(values, ops.cumsum(counts)), sizes(x)), x)


@converts("where.default nonzero_numpy")
def _places(call: Call, x: Tensor) -> list[Tensor]:
    return list(ops.unstack(_nonzero(call, x), rank(x), 1))


@converts("bucketize")
def _bucket(
    call: Call, x: Any, bounds: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    x, bounds = (as_type(y, promoted(x, bounds)) for y in (x, bounds))
    return ops.count_nonzero(~(x[..., None] < bounds if right else x[..., None] <= bounds), -1)


@converts("isin")
def _is_among(
    call: Call, x: Any, among: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    x, among = (as_type(y, promoted(x, among)) for y in (x, among))
    return ops.not_equal(
        ops.reduce_any(ops.equal(x[..., None], ops.reshape(among, [-1])), -1), invert
    )
