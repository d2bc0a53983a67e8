"""Slices, Python subscripts and padding."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.errors import ShapeError
from ...shape.spec import MOST_ENTRIES, Array, Spec
from ...shape.symbolic import as_size, is_symbolic
from .. import ops
from ..batching import Batch
from ..ir import expr
from ..ir.index import Index
from ..ir.operand import Operand, assemble, compute, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import name_scope
from ..tensor import Symbolic, Tensor
from .constants import convert_to_tensor, emit, integers, tensors
from .indexing import GatherV2
from .pointwise import EQUAL, SELECT
from .views import known_rank

__all__ = ["pad", "slice"]

# A key is a Python subscript in which a slice is the tuple (start, stop, step), and GIVEN stands
# for a bound that is the op's next operand.
GIVEN = "given"
Bounds = tuple[int | str | None, ...]
Key = tuple[int | Bounds | EllipsisType | None, ...]
_WHOLE = (None, None, None)


def _per_axis(key: Key, rank: int, bounds: Sequence[Array]) -> list[Any]:
    """Fill in the bounds and the ellipsis. A slice with an unknown bound becomes GIVEN."""
    used = sum(item is not None and item is not ... for item in key)
    if used > rank:
        raise ShapeError(f"has {used} indices for a tensor of rank {rank}")
    values = iter(bounds)
    items: list[Any] = []
    for item in key if ... in key else (*key, ...):
        if item is ...:
            items += [builtins.slice(None)] * (rank - used)
        elif isinstance(item, tuple):
            given = {n: next(values) for n, part in enumerate(item) if part == GIVEN}
            if any(value is None for value in given.values()):
                items.append(GIVEN)
            else:
                parts = [as_size(given[n]) if n in given else part for n, part in enumerate(item)]
                items.append(builtins.slice(*parts))
        else:
            items.append(item)
    return items


class _Picked(NamedTuple):
    """Positions along an axis. Unlike a `range`, it may hold symbolic sizes."""

    start: int
    length: int
    step: int = 1

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step


def _picked(size: int, item: Any) -> _Picked:
    """Like `range(size)[item]`."""
    if not isinstance(item, builtins.slice):
        return _Picked(item + size if item < 0 else item, 1)
    if not any(map(is_symbolic, (size, item.start, item.stop))):
        positions = range(size)[item]
        return _Picked(positions.start, len(positions), positions.step)
    step = range(1)[:: item.step].step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        if bound < 0:
            return bound + size if bound + size >= low else low
        return bound if bound <= high else high

    start = clamped(item.start, low if step > 0 else high)
    span = (clamped(item.stop, high if step > 0 else low) - start) * (1 if step > 0 else -1)
    return _Picked(start, (span + abs(step) - 1) // abs(step) if span > 0 else 0, step)


def _ranges(key: Key, shape: Sequence[int], bounds: Sequence[Array]) -> list[_Picked]:
    """The positions that a key picks along each axis."""
    items = [item for item in _per_axis(key, len(shape), bounds) if item is not None]
    return [_picked(size, item) for item, size in zip(items, shape, strict=True)]


def _sliced_dims(key: Key, dims: Dims, bounds: Sequence[Spec]) -> Dims:
    if any(bound.rank or not bound.dtype.is_integer for bound in bounds):
        raise TypeError("the bounds of a slice must be integer scalars")
    if dims is None:
        return None
    sizes, result = iter(dims), []
    for item in _per_axis(key, len(dims), [bound.constant for bound in bounds]):
        size = 1 if item is None else next(sizes)
        if isinstance(item, int):
            if size is not None and not -size <= item < size:
                raise ShapeError(f"index {item} is out of range for an axis of size {size}")
        elif item is None:
            result.append(size)
        else:
            result.append(None if size is None or item == GIVEN else _picked(size, item).length)
    return tuple(result)


def _window(x: Operand, ranges: Sequence[_Picked]) -> Operand:
    def source(index: list[Index]) -> expr.Expr:
        return x[[i * picked.step + picked.start for i, picked in zip(index, ranges, strict=True)]]

    return compute([picked.length for picked in ranges], x.dtype, source)


def surround(x: Operand, corner: Sequence[int], shape: Sequence[int], value: Operand) -> Operand:
    """Put `x` at `corner` of an array that is `value` elsewhere."""
    blocks = [(x, tuple(corner))]
    for axis, size in enumerate(shape):
        end = corner[axis] + x.shape[axis]
        for start, length in ((0, corner[axis]), (end, size - end)):
            slab = value.broadcast((*x.shape[:axis], length, *shape[axis + 1 :]))
            blocks.append((slab, (*corner[:axis], start, *[0] * (len(shape) - axis - 1))))
    return assemble(tuple(shape), x.dtype, blocks)


_KEYS: list[Key] = [((1, None, None), -1), (..., None, (None, None, -2)), ((4, 2, None),)]


@primitive(
    *[Case((5, 6, 7), key=key) for key in _KEYS],
    Case((9, 2), np.int32(2), np.int64(3), key=((GIVEN, None, GIVEN),), dtypes=dtypes.ALL),
)
class StridedSlice(Primitive):
    key: Key
    static_operands = builtins.slice(1, None)
    is_view = True
    moved_operands = 1

    def infer(self, x: Spec, *bounds: Spec) -> Spec:
        return x.with_shape(_sliced_dims(self.key, x.shape, bounds))

    def reference(self, xp: Any, x: Array, *bounds: Array) -> Array:
        return x[tuple(_per_axis(self.key, x.ndim, bounds))]

    def gradient(self, vjp: Vjp) -> Gradients:
        x, *bounds = vjp.inputs
        return vjp.only_first(emit(StridedSliceGrad(self.key), vjp.dy, ops.shape(x), *bounds))

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked(key=(_WHOLE, *self.key))

    def lower(self, x: Operand, *bounds: Operand) -> Operand:
        values = [bound.value for bound in bounds]
        dims = _sliced_dims(self.key, x.shape, [Spec.of(value) for value in values])
        return _window(x, _ranges(self.key, x.shape, values)).reshape(Spec(x.dtype, dims).sizes)


@primitive(
    Case((4, 7), [5, 6, 7], key=_KEYS[0]),
    Case((5, 6, 1, 4), [5, 6, 7], key=_KEYS[1]),
    Case((0, 2), [5, 2], key=_KEYS[2]),
)
class StridedSliceGrad(Primitive):
    """Zeros of a given shape, with the operand in the place that the key picks."""

    key: Key
    static_operands = builtins.slice(1, None)

    def infer(self, dy: Spec, shape: Spec, *bounds: Spec) -> Spec:
        algebra.merge(dy.shape, _sliced_dims(self.key, shape.as_shape(), bounds))
        return dy.with_shape(shape.as_shape())

    def reference(self, xp: Any, dy: Array, shape: Array, *bounds: Array) -> Array:
        result = xp.zeros(tuple(shape.tolist()), dy.dtype)
        result[tuple(_per_axis(self.key, result.ndim, bounds))] = dy
        return result

    def gradient(self, vjp: Vjp) -> Gradients:
        _, _, *bounds = vjp.inputs
        return vjp.only_first(emit(StridedSlice(self.key), vjp.dy, *bounds))

    def batch(self, batch: Batch) -> list[Tensor]:
        dy, shape, *bounds = batch.inputs
        return batch.apply(dy, batch.leading(shape), *bounds, key=(_WHOLE, *self.key))

    def lower(self, dy: Operand, shape: Operand, *bounds: Operand) -> Operand:
        sizes, zero = tuple(shape.value.tolist()), full((), 0, dy.dtype)
        if not dy.size:
            return zero.broadcast(sizes)
        ranges = _ranges(self.key, sizes, [bound.value for bound in bounds])
        rising = [_Picked(0, n) if step > 0 else _Picked(n - 1, n, -1) for _, n, step in ranges]
        dense = _window(dy.reshape([picked.length for picked in ranges]), rising)
        steps = [abs(picked.step) for picked in ranges]

        def spread(index: list[Index]) -> expr.Expr:
            value = dense[[i // step for i, step in zip(index, steps, strict=True)]]
            for i, step in zip(index, steps, strict=True):
                hit = EQUAL.scalar(expr.position(i % step), expr.position(Index()))
                value = SELECT.scalar(hit, value, zero.body)
            return value

        spans = [(picked.length - 1) * abs(picked.step) + 1 for picked in ranges]
        corner = [picked.start if picked.step > 0 else picked.last for picked in ranges]
        return surround(compute(spans, dy.dtype, spread), corner, sizes, zero)


@primitive(Case((4, 5), [1, 2], [2, -1]))
class Slice(Primitive):
    static_operands = builtins.slice(1, None)
    is_view = True
    moved_operands = 1

    def infer(self, x: Spec, begin: Spec, size: Spec) -> Spec:
        vectors = [x.shape, begin.entries(), size.entries()]
        ranks = {len(vector) for vector in vectors if vector is not None}
        if len(ranks) > 1:
            raise ShapeError("needs one begin and one size for each axis")
        if not ranks:
            return x.with_shape(None)
        unknown = (None,) * ranks.pop()
        result = []
        for whole, start, length in zip(*[vector or unknown for vector in vectors], strict=True):
            if length == -1:
                length = None if whole is None or start is None else whole - start
            least = (start or 0), (length or 0)
            if min(least) < 0 or (whole is not None and sum(least) > whole):
                raise ShapeError(f"cannot take {length} from {start} on an axis of size {whole}")
            result.append(length)
        return x.with_shape(tuple(result))

    @staticmethod
    def _ranges(shape: Sequence[int], begin: Array, size: Array) -> list[_Picked]:
        triples = zip(shape, begin.reshape(-1).tolist(), size.reshape(-1).tolist(), strict=True)
        return [_Picked(start, whole - start if n == -1 else n) for whole, start, n in triples]

    def reference(self, xp: Any, x: Array, begin: Array, size: Array) -> Array:
        ranges = self._ranges(x.shape, begin, size)
        return x[tuple(builtins.slice(start, start + length) for start, length, _ in ranges)]

    def gradient(self, vjp: Vjp) -> Gradients:
        x, begin, _ = vjp.inputs
        after = ops.shape(x, out_type=begin.dtype) - ops.shape(vjp.y, out_type=begin.dtype) - begin
        result = pad(vjp.dy, ops.stack([begin, after], 1))
        result.set_shape(x.dims)
        return vjp.only_first(result)

    def batch(self, batch: Batch) -> list[Tensor]:
        x, begin, size = batch.inputs
        return batch.apply(
            x, ops.concat([ops.zeros([1], begin.dtype), begin], 0), batch.leading(size)
        )

    def lower(self, x: Operand, begin: Operand, size: Operand) -> Operand:
        return _window(x, self._ranges(x.shape, begin.value, size.value))


@primitive(
    Case((2, 3), (), [[1, 0], [2, 3]], dtypes=dtypes.ALL),
    Case((0, 2), (), [[1, 1], [0, 0]]),
)
class Pad(Primitive):
    static_operands = builtins.slice(2, 3)

    def infer(self, x: Spec, value: Spec, paddings: Spec) -> Spec:
        same_dtype([x, value])
        same_dtype([paddings], dtypes.SIGNED)
        is_too_long = (algebra.count(paddings.shape and paddings.shape[:1]) or 0) > MOST_ENTRIES
        if value.rank or is_too_long or not algebra.compatible(paddings.shape, (x.rank, 2)):
            raise ShapeError("needs a scalar value, and two paddings for each axis")
        rank = x.rank if paddings.shape is None else algebra.merge(paddings.shape[:1], (x.rank,))[0]  # type: ignore[index]
        if paddings.constant is None or x.shape is None:
            return x.with_shape(None if rank is None else (None,) * rank)
        if (paddings.constant < 0).any():
            raise ShapeError(f"paddings cannot be negative, but got {paddings.constant.tolist()}")
        pairs = zip(x.shape, paddings.constant.tolist(), strict=True)
        return x.with_shape(tuple(None if n is None else n + sum(pair) for n, pair in pairs))

    def reference(self, xp: Any, x: Array, value: Array, paddings: Array) -> Array:
        pairs = list(zip(x.shape, paddings.tolist(), strict=True))
        result = xp.empty(tuple(size + sum(pair) for size, pair in pairs), x.dtype)
        result[...] = value
        result[tuple(builtins.slice(before, before + size) for size, (before, _) in pairs)] = x
        return result

    def gradient(self, vjp: Vjp) -> Gradients:
        x, _, paddings = vjp.inputs
        return [
            slice(vjp.dy, paddings[:, 0], ops.shape(x)) if vjp.wanted[0] else None,
            ops.reduce_sum(vjp.dy * pad(ops.zeros_like(x), paddings, constant_values=1))
            if vjp.wanted[1]
            else None,
            None,
        ]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        x, value, paddings = batch.inputs
        margins = ops.concat([ops.zeros([1, 2], paddings.dtype), paddings], 0)
        return None if batch.varies[1] else batch.apply(x, value, margins)

    def lower(self, x: Operand, value: Operand, paddings: Operand) -> Operand:
        shape = [n + sum(pair) for n, pair in zip(x.shape, paddings.value.tolist(), strict=True)]
        return surround(x, paddings.value[:, 0].tolist(), shape, value)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of shape `size` that starts at `begin`. A size of -1 runs to the end."""
    with ops.graph_of([input_, begin, size]).as_default():
        return emit(Slice(), convert_to_tensor(input_), integers(begin), integers(size), name=name)


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    """Add `paddings[axis] = [before, after]` elements around `tensor`.

    They are a constant, or its mirror image: "SYMMETRIC" repeats the edge, and "REFLECT" does not.
    """
    if mode.upper() not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise ValueError(f"the mode of pad is 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r}")
    with ops.graph_of([tensor, paddings, constant_values]).as_default():
        x, value, paddings = *tensors(tensor, constant_values), integers(paddings)
        if mode.upper() == "CONSTANT":
            return emit(Pad(), x, value, paddings, name=name)
        padded = Pad().infer(x.spec, value.spec, paddings.spec)
        if x.dims is None and padded.rank is not None:
            x = ops.ensure_shape(x, [None] * padded.rank)
        rank, skip = known_rank(x, "pad"), int(mode.upper() == "REFLECT")
        for axis in range(rank):
            before, after = (ops.cast(paddings[axis, side], dtypes.int32) for side in (0, 1))
            if before.spec.constant == after.spec.constant == 0:
                continue
            edges = []
            for start, length in ((skip, before), (ops.shape(x)[axis] - skip - after, after)):
                begin: list[Any] = [0] * rank
                size: list[Any] = [-1] * rank
                begin[axis], size[axis] = start, length
                edges.append(ops.reverse(slice(x, begin, size), [axis]))
            x = ops.concat([edges[0], x, edges[1]], axis)
        return ops.identity(x, name or "MirrorPad")


def _plain_int(item: Any) -> int:
    item = item[()] if isinstance(item, np.ndarray) else item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(
            f"a tensor's subscript may hold integers, integer scalars, slices, ... and None, "
            f"but got {item!r}; use gather to index by a list"
        )
    return max(-(2**62), min(int(item), 2**62))  # CuPy overflows on larger bounds


def subscript(tensor: Any, key: Any, name: str | None = None) -> Tensor:
    """`tensor[key]`, as in NumPy's basic indexing. Any integer may be a scalar tensor."""
    items = list(key) if isinstance(key, tuple) else [key]
    if sum(item is ... for item in items) > 1:
        raise ValueError("a subscript may hold only one ellipsis")
    with name_scope(name, "strided_slice", [tensor]) as name:
        x = convert_to_tensor(tensor)
        if isinstance(key, Symbolic | np.ndarray) and key.dtype == np.bool_ and key.shape != ():
            return ops.boolean_mask(x, key, name)
        plain: list[Any] = []
        bounds = []
        for position, item in enumerate(items):
            if isinstance(item, Symbolic):
                x = _keep_one(x, item.as_tensor(), items, position)
                item = 0
            if isinstance(item, builtins.slice):
                parts = (item.start, item.stop, item.step)
                bounds += [part.as_tensor() for part in parts if isinstance(part, Symbolic)]
                item = tuple(
                    GIVEN
                    if isinstance(part, Symbolic)
                    else None
                    if part is None
                    else _plain_int(part)
                    for part in parts
                )
            elif item is not None and item is not ...:
                item = _plain_int(item)
            plain.append(item)
        return emit(StridedSlice(tuple(plain)), x, *bounds, name=name)


def _keep_one(x: Tensor, index: Tensor, items: Sequence[Any], position: int) -> Tensor:
    """Narrow an axis to a run-time index. As a gather, it needs no code per index value."""
    if index.spec.rank or not index.dtype.is_integer:
        raise TypeError(f"a tensor used as an index must be an integer scalar, not {index.spec}")
    if any(item is ... for item in items[:position]):
        axis = -sum(item is not None for item in items[position:])
    else:
        axis = sum(item is not None for item in items[:position])
    size = ops.cast(ops.shape(x)[axis], index.dtype)
    return emit(GatherV2(axis), x, ops.reshape(ops.where_v2(index < 0, index + size, index), [1]))
