"""Rolling, repeating, searching, and small questions about tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._src.function.scanning import foldl
from .._src.graph import ops
from .._src.graph.ops.constants import emit, integers, static_int, static_ints
from .._src.graph.ops.indexing import GatherV2
from .._src.graph.ops.scans import Cummin
from .._src.graph.ops.searching import SearchSorted
from .._src.graph.ops.sequences import take_along
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Compound, Symbolic, Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.tensor_shape import TensorShape, as_dims
from ..sparse import SparseTensor, to_dense
from .common import as_integers, checked, index_type, scoped

__all__ = [
    "approx_max_k", "approx_min_k", "broadcast_dynamic_shape", "broadcast_static_shape",
    "edit_distance", "identity_n", "invert_permutation", "is_tensor", "parallel_stack", "repeat",
    "roll", "searchsorted", "shape_n", "strided_slice", "unravel_index",
]  # fmt: skip


def is_tensor(x: Any) -> bool:
    """Whether x is a tensor, dense or sparse, or a variable."""
    return isinstance(x, Symbolic | Compound)


@scoped
def identity_n(input: Sequence[Any], name: str | None = None) -> list[Tensor]:
    """The same values, once all of them are ready."""
    return ops.tuple([ops.convert_to_tensor(x) for x in input])


@scoped
def shape_n(
    input: Sequence[Any], out_type: Any = dtypes.int32, name: str | None = None
) -> list[Tensor]:
    """The shape of each of a list of tensors."""
    return [ops.shape(x, out_type=out_type) for x in input]


def parallel_stack(values: Sequence[Any], name: str = "parallel_stack") -> Tensor:
    """`stack` along a new first axis."""
    return ops.stack(values, name=name)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The static shape that two broadcast to."""
    return TensorShape(algebra.broadcast(as_dims(shape_x), as_dims(shape_y)))


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape vector that two broadcast to."""
    x, y = integers(shape_x, shape_y), integers(shape_y, shape_x)
    rank = ops.maximum(ops.size(x), ops.size(y))
    x, y = (ops.concat([ops.ones([rank - ops.size(v)], v.dtype), v], 0) for v in (x, y))
    fits = ops.equal(x, y) | ops.equal(x, 1) | ops.equal(y, 1)
    return checked(ops.where_v2(ops.equal(x, 1), y, x), fits, "the shapes do not broadcast")


@scoped
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    name: str | None = None,
) -> Tensor:
    """`input_[begin[0]:end[0]:strides[0], ...]`.

    Bit i of a mask leaves out item i's begin or end, or makes the item `...`, None or a plain index.
    """

    def entries(vector: Any) -> list[Any]:
        x = integers(vector)
        return ops.unstack(x) if x.spec.constant is None else list(x.spec.constant.tolist())

    starts, stops = entries(begin), entries(end)
    steps = [1] * len(starts) if strides is None else entries(strides)
    if not len(starts) == len(stops) == len(steps):
        raise ValueError("begin, end and strides must have one length")

    def item(n: int) -> Any:
        for mask, special in (
            (ellipsis_mask, ...),
            (new_axis_mask, None),
            (shrink_axis_mask, starts[n]),
        ):
            if mask >> n & 1:
                return special
        return slice(
            None if begin_mask >> n & 1 else starts[n],
            None if end_mask >> n & 1 else stops[n],
            steps[n],
        )

    return ops.subscript(input_, tuple(map(item, range(len(starts)))))


@scoped
def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Move the elements on by each `shift` along its `axis`. Those that leave come in at the front."""
    x, axes = ops.convert_to_tensor(input), static_ints(axis, "axis")
    shifts = ops.ensure_shape(ops.reshape(as_integers(shift, dtypes.int64), [-1]), [len(axes)])
    for n, along in enumerate(axes):
        size = ops.shape(x, out_type=dtypes.int64)[along]
        x = emit(GatherV2(along), x, (ops.range(size) - shifts[n]) % ops.maximum(size, 1))
    return x


@scoped
def repeat(input: Any, repeats: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Each slice along `axis`, or each element, as many times in a row as `repeats` says."""
    x, counts = ops.convert_to_tensor(input), as_integers(repeats)
    x = ops.reshape(x, [-1]) if axis is None or x.dims == () else x
    axis = 0 if axis is None else static_int(axis, "axis")
    size = ops.shape(x)[axis]
    counts = checked(counts, counts >= 0, "repeats cannot be negative")
    if counts.dims in ((), (1,)):
        each = ops.reshape(counts, [])
        sources = ops.range(size * each) // ops.maximum(each, 1)
    else:
        counts = ops.broadcast_to(counts, [size])
        sources = searchsorted(ops.cumsum(counts), ops.range(ops.reduce_sum(counts)), "right")
    return emit(GatherV2(axis), x, sources)


@scoped
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value would go in its row of `sorted_sequence`: to that `side` of its equals."""
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    rows, wanted = ops.tensors(sorted_sequence, values)
    matrices = [
        ops.reshape(x, [ops.reduce_prod(ops.shape(x)[:-1]), ops.shape(x)[-1]])
        for x in (rows, wanted)
    ]
    found = emit(SearchSorted(side == "right"), *matrices)
    return ops.cast(ops.reshape(found, ops.shape(wanted)), index_type(out_type))


def _extremes(direction: str, doc: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def function(
        operand: Any,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        with name_scope(name, "ApproxTopK", [operand]):
            x, axis = ops.convert_to_tensor(operand), reduction_dimension
            indices = ops.gather(ops.argsort(x, axis, direction), ops.range(k), axis=axis)
            return take_along(x, indices, axis), indices

    function.__doc__ = (
        f"The `k` {doc} along an axis, and their positions. It is exact, which meets any target."
    )
    return function


approx_max_k = _extremes("DESCENDING", "largest")
approx_min_k = _extremes("ASCENDING", "smallest")


@scoped
def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """The vector y for which y[x[i]] is i."""
    x = ops.ensure_shape(integers(x), [None])
    places = ops.range(ops.size(x), dtype=index_type(x.dtype))
    y = ops.tensor_scatter_nd_update(ops.zeros_like(x), x[:, None], places)
    return checked(y, ops.equal(ops.gather(y, x), places), "a permutation repeats no value")


@scoped
def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates of row-major positions in the shape `dims`, with a row for each axis."""
    flat = integers(indices)
    sizes = ops.ensure_shape(as_integers(dims, index_type(flat.dtype)), [None])
    flat = checked(flat, (flat >= 0) & (flat < ops.reduce_prod(sizes)), "an index is out of range")
    axes = ops.range(ops.size(sizes))
    strides = ops.reduce_prod(ops.where_v2(axes > axes[:, None], sizes, 1), 1)
    return ops.transpose(flat[..., None] // strides % sizes)


def _sequences(x: SparseTensor, outer: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's values without gaps, as the rows of a matrix, and the lengths."""
    sizes = ops.concat([outer, x.dense_shape[-1:]], 0)
    values, present = (
        ops.reshape(
            to_dense(SparseTensor(x.indices, v, sizes)), [ops.reduce_prod(outer), sizes[-1]]
        )
        for v in (x.values, ops.ones_like(x.values, dtypes.int32))
    )
    places = ops.range(ops.shape(values)[1]) + ops.zeros_like(present)
    sources = searchsorted(ops.cumsum(present, 1), places, "right")
    packed = ops.gather(values, ops.minimum(sources, ops.shape(values)[1] - 1), batch_dims=1)
    return packed, ops.reduce_sum(present, 1)


@scoped
def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Tensor:
    """Levenshtein's distance between sparse sequences on the last axis, over the truth's length."""
    first, second = SparseTensor.from_value(hypothesis), SparseTensor.from_value(truth)
    outer = ops.maximum(first.dense_shape[:-1], second.dense_shape[:-1])
    (guesses, guessed), (targets, lengths) = _sequences(first, outer), _sequences(second, outer)
    places = ops.range(ops.shape(targets)[1] + 1)

    def step(row: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
        n, symbol = turn
        replaced = row[:, :-1] + ops.cast(ops.not_equal(symbol[:, None], targets), dtypes.int32)
        best = ops.concat([row[:, :1] + 1, ops.minimum(replaced, row[:, 1:] + 1)], 1)
        inserted = emit(Cummin(1), best - places) + places
        return ops.ensure_shape(ops.where_v2((n < guessed)[:, None], inserted, row), row.dims)

    turns = ops.range(ops.shape(guesses)[1]), ops.transpose(guesses)
    last = foldl(step, turns, places + ops.zeros_like(lengths)[:, None])
    distance = ops.cast(ops.gather(last, lengths, batch_dims=1), dtypes.float32)
    if normalize:
        distance = ops.where_v2(distance > 0, distance / ops.cast(lengths, dtypes.float32), 0)
    return ops.reshape(distance, outer)
