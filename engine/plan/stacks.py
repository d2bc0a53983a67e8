"""The primitives that tapes and tensor arrays become: each part of one is a plain array.

A part that nothing has written, as in a branch that was not taken, is *absent*. It stands for zeros of
whatever shape fits. A stack whose rows differ in shape is `Ragged`, and exists only op by op.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...graph.ir.operand import Operand, Requirement, compute, full
from ...graph.ops.indexing import GatherV2, check_range
from ...graph.ops.pointwise import ADD, AND, GREATER_EQUAL, LESS, SELECT
from ...graph.ops.scattering import InRange, ScatterRows
from ...graph.ops.slicing import surround
from ...graph.ops.views import as_matrix
from ...graph.primitive import CheckFailed, Primitive
from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import size_array

ABSENT = (0,) * 13  # the shape that marks it


def is_absent(x: Any) -> bool:
    return x.shape is not None and len(x.shape) == len(ABSENT) and x.shape == ABSENT


class Ragged(list[Array]):
    """It is never changed once made, so it needs no copy."""

    shape = None

    def copy(self) -> Self:
        return self


def stacked(xp: Any, rows: Sequence[Array], dtype: Any) -> Array:
    shapes = {row.shape for row in rows} - {ABSENT}
    if len(shapes) > 1 or None in shapes:
        return Ragged(rows)
    stack = xp.zeros((len(rows), *shapes.pop()) if shapes else ABSENT, dtype)
    for number, row in enumerate(rows):
        if not is_absent(row):
            stack[number, ...] = row
    return stack


def row_at(stack: Array, number: int) -> Array:
    return (
        stack[number]
        if isinstance(stack, Ragged)
        else stack
        if is_absent(stack)
        else stack[number, ...]
    )


def _dtype(stack: Array) -> Any:
    return _dtype(stack[0]) if isinstance(stack, Ragged) else stack.dtype


def _rows(stack: Array) -> list[Array]:
    return [row_at(stack, n) for n in range(len(stack) if stack.shape is None else stack.shape[0])]


@dataclass(frozen=True)
class Length(Primitive):
    """The size that its operands' first axes share."""

    reads_shape_only = True
    can_lower = True

    def infer(self, *stacks: Spec) -> Spec:
        if any(x.shape == () for x in stacks):
            raise ShapeError("needs first axes of one length, but got a scalar")
        lengths = [x.shape[0] for x in stacks if x.shape and x.shape[0] is not None]
        if any(length != lengths[0] for length in lengths):
            raise ShapeError("needs first axes of one length")
        return Spec(dtypes.int64, (), size_array(lengths[0], np.int64) if lengths else None)

    def reference(self, xp: Any, *stacks: Array) -> Array:
        return np.array(stacks[0].shape[0], np.int64)


class PartOp(Primitive):
    """Its first operand may be absent or ragged."""

    is_view = True


@dataclass(frozen=True)
class OrElse(PartOp):
    """Its first operand, or where that is absent, its second.

    A stack fills its gaps with zeros in the shape of its other rows, so the first operand may have
    been padded or be only such a filler. It is fitted to the shape of the second.
    """

    def infer(self, x: Spec, default: Spec) -> Spec:
        if is_absent(x):
            return default
        return (
            x if x.shape is None or x.shape == default.shape else default.with_shape(default.shape)
        )

    def reference(self, xp: Any, x: Array, default: Array) -> Array:
        if x.shape is None or x.shape == default.shape:
            return x
        if is_absent(x) or x.ndim != default.ndim:
            return default
        return _padded(xp, x[tuple(map(slice, default.shape))], default.shape)

    def lower(self, x: Operand, default: Operand) -> Operand:
        if is_absent(x) or len(x.shape) != len(default.shape):
            return default
        return _fitted(x, default.shape)


@dataclass(frozen=True)
class AddParts(PartOp):
    """Stacks may differ in how many spare rows they end with."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        if is_absent(a) or is_absent(b):
            return b if is_absent(a) else a
        if not algebra.is_defined(a.shape) or not algebra.is_defined(b.shape):
            return a.with_shape(None)
        return a.with_shape(tuple(map(max, a.sizes, b.sizes)))

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        if is_absent(a) or is_absent(b):
            return b if is_absent(a) else a
        if a.shape is None or b.shape is None:
            short, long = sorted((_rows(a), _rows(b)), key=len)
            sums = [self.reference(xp, x, y) for x, y in zip(short, long, strict=False)]
            return Ragged([*sums, *long[len(short) :]])
        if a.ndim != b.ndim:  # one is a filler
            return a if a.any() else b
        shape = tuple(map(max, a.shape, b.shape))
        return ADD.reference(xp, _padded(xp, a, shape), _padded(xp, b, shape))

    def lower(self, a: Operand, b: Operand) -> Operand:
        if is_absent(a) or is_absent(b):
            return b if is_absent(a) else a
        shape = tuple(map(max, a.shape, b.shape))
        return ADD.lower(padded(a, shape), padded(b, shape))


def _padded(xp: Any, x: Array, shape: tuple[int, ...]) -> Array:
    if x.shape == shape:
        return x
    result = xp.zeros(shape, x.dtype)
    if not is_absent(x):
        result[tuple(map(slice, x.shape))] = x
    return result


def _fitted(x: Operand, shape: tuple[int, ...]) -> Operand:
    """Cut or padded at the end of each axis."""
    if x.size and x.shape != shape:
        x = compute(tuple(map(min, x.shape, shape)), x.dtype, x.__getitem__)
    return x if x.shape == shape else padded(x, shape)


def padded(x: Operand, shape: tuple[int, ...]) -> Operand:
    zero = full((), 0, x.dtype)
    return surround(x, [0] * len(shape), shape, zero) if x.size else zero.broadcast(shape)


@dataclass(frozen=True)
class Head(PartOp):
    """As many rows of a stack as its second operand says, with zeros for those that it lacks."""

    dims: Dims = None  # of a row, for when there is none to go by
    static_operands = slice(1, 2)

    def _shape(self, stack: Any, count: int | None) -> Any:
        if is_absent(stack):
            return count, *[size or 0 for size in self.dims or ()]
        return stack.shape and (count, *stack.shape[1:])

    def infer(self, stack: Spec, count: Spec) -> Spec:
        return stack.with_shape(self._shape(stack, (count.as_shape() or [None])[0]))

    def reference(self, xp: Any, stack: Array, count: Array) -> Array:
        if isinstance(stack, Ragged):
            rows = stack[: count.item()]
            if isinstance(stack := stacked(xp, rows, _dtype(stack)), Ragged):
                shapes = sorted({row.shape for row in rows} - {ABSENT})
                raise CheckFailed(f"cannot stack results of the shapes {shapes}")
        return _padded(xp, stack[: count.item()], self._shape(stack, count.item()))

    def lower(self, stack: Operand, count: Operand) -> Operand:
        return _fitted(stack, self._shape(stack, count.value.item()))


@dataclass(frozen=True)
class Resized(Primitive):
    """Its operand with zeros after it. Only the compiler makes one."""

    shape: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        return x.with_shape(self.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        return _padded(xp, x, self.shape)

    def lower(self, x: Operand) -> Operand:
        return padded(x, self.shape)


@dataclass(frozen=True)
class InBounds(InRange):
    """The same check, against a size that need not be known when compiling."""

    static_operands = slice(0)

    def requirements(self, indices: Operand, size: Operand) -> list[Requirement]:
        is_natural = GREATER_EQUAL.lower(indices, full((), 0, dtypes.int64))
        return [
            Requirement(
                AND.lower(is_natural, LESS.lower(indices, size)), "an index is out of range"
            )
        ]


@dataclass(frozen=True)
class HasRoom(Primitive):
    """A check that compiled code has made room for this many rows. If not, it is given more."""

    height: int

    def infer(self, length: Spec) -> tuple[()]:
        return ()

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True


@dataclass(frozen=True)
class Cleared(PartOp):
    """Zeros in the place of its operand."""

    def infer(self, x: Spec) -> Spec:
        return x.with_shape(x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        if isinstance(x, Ragged):
            return Ragged([self.reference(xp, row) for row in x])
        return xp.zeros(x.shape, x.dtype)

    def lower(self, x: Operand) -> Operand:
        return full(x.shape, 0, x.dtype)


@dataclass(frozen=True)
class Written(PartOp):
    """Its operand, which must be neither absent nor ragged."""

    def infer(self, x: Spec) -> Spec:
        if is_absent(x):
            raise ShapeError("reads an array that has never been written, and has no element shape")
        return x

    def reference(self, xp: Any, x: Array) -> Array:
        if isinstance(x, Ragged):
            raise CheckFailed(f"cannot stack elements of the shapes {[row.shape for row in x]}")
        return x

    def lower(self, x: Operand) -> Operand:
        return x


@dataclass(frozen=True)
class TakeRows(PartOp):
    """The rows of a stack at a vector of indices, or zeros past its end. With `is_one`, the only row."""

    is_one: bool

    def infer(self, stack: Spec, indices: Spec) -> Spec:
        if stack.shape is None or is_absent(stack):
            return stack.with_shape(stack.shape)
        return stack.with_shape(
            stack.shape[1:] if self.is_one else GatherV2().infer(stack, indices).shape
        )

    def reference(self, xp: Any, stack: Array, indices: Array) -> Array:
        if is_absent(stack):
            return stack
        positions = indices.tolist()
        if isinstance(stack, Ragged):
            nothing = xp.zeros(ABSENT, _dtype(stack))
            rows = [stack[n] if n < len(stack) else nothing for n in positions]
            return rows[0] if self.is_one else stacked(xp, rows, nothing.dtype)
        height = max([stack.shape[0], *[n + 1 for n in positions]])
        found = xp.take(_padded(xp, stack, (height, *stack.shape[1:])), indices, axis=0)
        return found[0, ...] if self.is_one else found

    def lower(self, stack: Operand, indices: Operand) -> Operand:
        if is_absent(stack):
            return stack
        shape, zero = (
            (*(() if self.is_one else indices.shape), *stack.shape[1:]),
            full((), 0, stack.dtype),
        )
        if not stack.size:
            return zero.broadcast(shape)
        is_inside = LESS.lower(indices, full((), stack.shape[0], dtypes.int64))
        rows = GatherV2().lower(as_matrix(stack, 1), indices)
        return SELECT.lower(is_inside.reshape((indices.size, 1)), rows, zero).reshape(shape)


@dataclass(frozen=True)
class PutRows(PartOp):
    """A stack with rows put in or added at a vector of valid indices. It gets at least as many as its
    last operand says, which with `grows` need not be known when compiling: see `HasRoom`.
    """

    adds: bool = False
    grows: bool = False

    @property
    def static_operands(self) -> slice:  # type: ignore[override]
        return slice(0) if self.grows else slice(3, 4)

    @property
    def can_lower(self) -> bool:
        return True

    def infer(self, stack: Spec, indices: Spec, rows: Spec, length: Spec) -> Spec:
        if is_absent(rows):
            return stack
        count = (length.entries() or [None])[0]
        if rows.shape == () or not algebra.compatible(indices.shape, rows.shape and rows.shape[:1]):
            raise ShapeError("needs one value for each index")
        if rows.shape is None or stack.shape is None:
            return rows.with_shape(None)
        if is_absent(stack):
            return rows.with_shape((count, *rows.shape[1:]))
        if stack.shape[1:] != rows.shape[1:]:
            return rows.with_shape(None)
        is_known = count is not None and stack.shape[0] is not None
        return rows.with_shape(
            (max(stack.shape[0] or 0, count or 0) if is_known else None, *rows.shape[1:])
        )

    def reference(self, xp: Any, stack: Array, indices: Array, rows: Array, length: Array) -> Array:
        if is_absent(rows):
            return stack
        count = int(length)
        if is_absent(stack) or (stack.shape and rows.shape and stack.shape[1:] == rows.shape[1:]):
            shape = max(count, stack.shape[0]), *rows.shape[1:]
            return ScatterRows(self.adds).reference(xp, _padded(xp, stack, shape), indices, rows)
        items = _rows(stack)
        items += [xp.zeros(ABSENT, _dtype(rows))] * (count - len(items))
        check_range(indices, len(items), "an index")
        for at, row in zip(indices.tolist(), _rows(rows), strict=True):
            items[at] = AddParts().reference(xp, items[at], row) if self.adds else row
        return Ragged(items)


def absent(dtype: DType) -> Array:
    return np.zeros(ABSENT, dtype.numpy)
