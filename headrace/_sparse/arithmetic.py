"""Sums, extremes and reductions of sparse tensors, none of which makes them dense."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._ops.common import scoped
from .._ops.segments import unsorted_segment_max
from .._src.graph import ops
from .._src.graph.ops.constants import either, static_ints
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.algebra import resolve_axis
from ..sparse import SparseTensor, SparseTensorValue, retain
from .arranging import reorder
from .entries import as_sparse, at_numbers, grouped, numbers, rank_of, same_sizes, sizes_of

__all__ = ["add", "map_values", "maximum", "minimum", "reduce_max", "reduce_sum", "softmax"]


def _merged(
    combine: Callable[[Tensor, Tensor], Tensor], a: SparseTensor, b: SparseTensor
) -> SparseTensor:
    """An entry wherever either has one."""
    sizes, count = same_sizes(sizes_of(a), sizes_of(b)), ops.size(a.values)
    distinct, places = grouped(numbers(ops.concat([a.indices, b.indices], 0), sizes))
    sides = [
        ops.unsorted_segment_sum(x.values, at, ops.size(distinct))
        for x, at in ((a, places[:count]), (b, places[count:]))
    ]
    return at_numbers(distinct, combine(*sides), sizes)


def add(a: Any, b: Any, threshold: Any = None, thresh: Any = None) -> Any:
    """a + b, which is dense if either is. Sparse entries that cancel to under `threshold` are dropped."""
    threshold = either("threshold", threshold, "thresh", thresh)
    a, b = (b, a) if isinstance(b, SparseTensor | SparseTensorValue) else (a, b)
    a = as_sparse(a)
    with ops.graph_of(a.components).as_default():
        if not isinstance(b, SparseTensor | SparseTensorValue):
            dense = ops.convert_to_tensor(b, a.dtype)
            sizes = same_sizes(ops.shape(dense, out_type=dtypes.int64), a.dense_shape)
            places = numbers(a.indices, sizes)[:, None]
            total = ops.tensor_scatter_nd_add(ops.reshape(dense, [-1]), places, a.values)
            return ops.reshape(total, ops.shape(dense))
        b = as_sparse(b)
        result = _merged(ops.add, b, a)
        if threshold is None:
            return result
        counts = _merged(
            ops.add, *[x.with_values(ops.ones_like(x.values, dtypes.int32)) for x in (a, b)]
        )
        return retain(result, ~((counts.values > 1) & (abs(result.values) < threshold)))


@scoped
def maximum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The greater of two of one shape, where a missing entry is 0."""
    return _merged(ops.maximum, as_sparse(sp_a), as_sparse(sp_b))


@scoped
def minimum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The lesser of two of one shape, where a missing entry is 0."""
    return _merged(ops.minimum, as_sparse(sp_a), as_sparse(sp_b))


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """`op` on the values of the sparse arguments, which must have the same entries."""
    found = [x for x in (*args, *kwargs.values()) if isinstance(x, SparseTensor)]
    if not found:
        raise ValueError("map_values needs a sparse tensor among its arguments")
    first = found[0]
    checks = [
        ops.assert_equal(a, b, message="the sparse tensors must have the same entries")
        for x in found[1:]
        for a, b in ((x.indices, first.indices), (x.dense_shape, first.dense_shape))
    ]

    def plain(x: Any) -> Any:
        return x.values if isinstance(x, SparseTensor) else x

    with ops.graph_of(first.components).control_dependencies(checks):
        values = op(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})
        return first.with_values(ops.identity(values))


@scoped
def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """Probabilities along the last axis, over just the entries that are there, in row-major order."""
    x = reorder(sp_input)
    if x.shape.rank is not None and x.shape.rank < 2:
        raise ValueError(f"a sparse softmax needs rank 2 or more, but got shape {x.shape}")
    rows, count = numbers(x.indices[:, :-1], x.dense_shape[:-1]), ops.size(x.values)
    # Rows are counted as they come, so that the work does not grow with the dense shape.
    ids = ops.cumsum(
        ops.cast(ops.not_equal(rows, ops.concat([rows[:1], rows[:-1]], 0)), dtypes.int32)
    )
    top = ops.stop_gradient(unsorted_segment_max(x.values, ids, count))
    powers = ops.exp(x.values - ops.gather(top, ids))
    return x.with_values(powers / ops.gather(ops.unsorted_segment_sum(powers, ids, count), ids))


def _kept(x: SparseTensor, axis: Any, keepdims: bool | None) -> tuple[Tensor, Tensor]:
    """Each entry's position in the result of a reduction, and that result's shape."""
    if axis is None and not keepdims:
        return ops.zeros_like(x.values, dtypes.int64), ops.zeros([0], dtypes.int64)
    rank = rank_of(x)
    gone = (
        range(rank) if axis is None else [resolve_axis(n, rank) for n in static_ints(axis, "axis")]
    )
    kept = ops.constant([n for n in range(rank) if n not in gone], dtypes.int32)
    sizes = ops.gather(sizes_of(x), kept)
    positions = numbers(ops.gather(x.indices, kept, axis=1), sizes)
    if keepdims:
        sizes = ops.stack(
            [ops.constant(1, dtypes.int64) if n in gone else sizes_of(x)[n] for n in range(rank)]
        )
    return positions, sizes


def _reducer(combine: Callable[..., Tensor], doc: str) -> Callable[..., Any]:
    def function(
        sp_input: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        reduction_axes: Any = None,
        keep_dims: bool | None = None,
        *,
        output_is_sparse: bool = False,
        name: str | None = None,
    ) -> Any:
        x, axis = as_sparse(sp_input), either("axis", axis, "reduction_axes", reduction_axes)
        with name_scope(name, "SparseReduce", x.components) as name:
            positions, sizes = _kept(x, axis, either("keepdims", keepdims, "keep_dims", keep_dims))
            if output_is_sparse:
                distinct, places = grouped(positions)
                return at_numbers(distinct, combine(x.values, places, ops.size(distinct)), sizes)
            count = ops.reduce_prod(sizes)
            is_there = ops.unsorted_segment_sum(ops.ones_like(positions), positions, count) > 0
            return ops.reshape(
                ops.where_v2(is_there, combine(x.values, positions, count), 0), sizes, name
            )

    function.__doc__ = (
        f"{doc} over `axis`, or over all axes. It is dense, unless `output_is_sparse`."
    )
    return function


reduce_sum = _reducer(ops.unsorted_segment_sum, "The sum")
reduce_max = _reducer(unsorted_segment_max, "The greatest entry, or 0 where there is none,")
