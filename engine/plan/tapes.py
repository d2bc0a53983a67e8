"""Tapes and tensor arrays while planning: flat maps from paths to values, so none exists at run time.

A path leads through slots to a part. In a loop's tape, `COUNT` is the number of turns, and a path that
starts with `TURN` leads to the stack of that part's value in each turn. A tensor array has `ITEMS` and a
`COUNT`. Its gradient may hold rows that are yet to be added, under `(PENDING, key, ...)`.
A complex value is such a map too, of its `REAL` and `IMAG` parts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...graph.ops import tapes, tensor_arrays
from ...graph.ops.elementwise import Cast
from ...graph.ops.pointwise import ADD, MAXIMUM
from ...graph.ops.reductions import Max
from ...graph.ops.views import EnsureShape, ExpandDims
from ...graph.primitive import Primitive
from ...shape import dtypes
from ...shape.dtypes import DType
from .program import Program
from .stacks import (
    AddParts,
    Cleared,
    Head,
    InBounds,
    Length,
    OrElse,
    PutRows,
    TakeRows,
    Written,
    absent,
)

TURN, COUNT, ITEMS, PENDING = "turn", "count", "items", "pending"
REAL, IMAG = ("real",), ("imag",)
Path = tuple[Any, ...]
Tape = dict[Path, int]
Value = int | Tape


def parts_of(value: Value) -> Tape:
    return value if isinstance(value, dict) else {(): value}


def from_parts(parts: Tape) -> Value:
    return parts.get((), parts)


def under(key: Any, tape: Mapping[Path, int]) -> Tape:
    return {path[1:]: part for path, part in tape.items() if path[:1] == (key,)}


def packed(values: Mapping[Any, Value]) -> Tape:
    return {(key, *path): x for key, value in values.items() for path, x in parts_of(value).items()}


def _each_part(dtype: DType, part: Callable[[Path], int]) -> Value:
    return from_parts({path: part(path) for path in ([REAL, IMAG] if dtype.is_complex else [()])})


class Tapes:
    """Emits what one op does to tapes."""

    def __init__(self, program: Program, op: Operation) -> None:
        self._program, self._op = program, op

    def do(self, primitive: Primitive, *operands: int) -> int:
        return self._program.apply(primitive, self._op, operands)[0]

    def constant(self, value: Any, dtype: DType) -> int:
        return self._program.constant(self._op, np.array(value, dtype.numpy))

    def absent(self, dtype: DType) -> int:
        return self._program.constant(self._op, absent(dtype))

    def _count(self, tape: Tape) -> int:
        """The gradient of a branch is planned even if the branch was ruled out, and so taped nothing."""
        return tape[COUNT,] if (COUNT,) in tape else self.constant(0, dtypes.int64)

    def settled(self, value: Value) -> Value:
        """With no rows pending."""
        if not isinstance(value, dict):
            return value
        tape = {path: part for path, part in value.items() if PENDING not in path}
        for path, rows in value.items():
            if path[-1:] == ("rows",):
                items = (*path[: path.index(PENDING)], ITEMS)
                stack = (
                    tape[items] if items in tape else self.absent(self._program.spec(rows).dtype)
                )
                at, size = (value[*path[:-1], key] for key in ("at", "size"))
                tape[items] = self.do(PutRows(adds=True, grows=True), stack, at, rows, size)
        return tape

    def pack(self, pack: tapes.TapePack, *values: Value) -> Value:
        return packed(dict(zip(pack.slots, values, strict=True)))

    def read(self, read: tapes.TapeRead, tape: Tape, *default: Any) -> Value:
        found, dtype = under(read.slot, tape), read.slot.dtype

        def part(path: Path) -> int:
            others = [parts_of(x)[path] for x in default]
            if path not in found:
                return others[0] if others else self.absent(dtype.real_dtype)
            return self.do(OrElse(), found[path], *others) if others else found[path]

        return from_parts(found) if dtype is dtypes.tape else _each_part(dtype, part)

    def add(self, add: tapes.TapeAdd, a: Tape, b: Tape) -> Value:
        total = a | b
        for path in a.keys() & b.keys():
            if PENDING not in path:
                total[path] = self.do(
                    OrElse() if path[-1] == COUNT else AddParts(), a[path], b[path]
                )
            elif path[-1] == "rows":  # the same rows, twice
                total[path] = self.do(AddParts(), a[path], b[path])
        return total

    def unstack(self, unstack: tapes.TapeUnstack, *stacks: Value) -> Value:
        entry = packed(dict(zip(unstack.slots, stacks, strict=True)))
        return packed({COUNT: self.do(Length(), *entry.values()), TURN: entry})

    def stack(self, stack: tapes.TapeStack, tape: Tape, *like: Value) -> Value:
        found, dtype = under(stack.slot, under(TURN, tape)), stack.slot.dtype

        def part(path: Path) -> int:
            rows = found[path] if path in found else self.absent(dtype.real_dtype)
            if not like:
                return self.do(Head(stack.slot.dims), rows, self._count(tape))
            model = parts_of(like[0])[path]
            filled = self.do(OrElse(), rows, self.do(Cleared(), model))
            return self.do(Head(), filled, self.do(Length(), model))

        return _each_part(dtype, part)

    # Tensor arrays

    def new(self, new: tensor_arrays.ArrayNew, size: int) -> Value:
        return {(COUNT,): self.do(EnsureShape(()), self.do(Cast(dtypes.int64), size))}

    def size(self, size: tensor_arrays.ArraySize, array: Tape) -> Value:
        return self._count(array)

    def _items(self, array: Tape, dtype: DType) -> int:
        settled = parts_of(self.settled(array))
        return settled[ITEMS,] if (ITEMS,) in settled else self.absent(dtype)

    def _vector(self, x: int, is_one: bool) -> int:
        return self.do(ExpandDims((0,)), x) if is_one else x

    def _indices(self, indices: int, is_one: bool) -> int:
        return self.do(
            EnsureShape((None,)), self._vector(self.do(Cast(dtypes.int64), indices), is_one)
        )

    def write(
        self, write: tensor_arrays.ArrayWrite, array: Tape, indices: int, value: int
    ) -> Value:
        at, size = self._indices(indices, write.is_one), self._count(array)
        if write.grows:
            size = self.do(
                MAXIMUM, size, self.do(ADD, self.do(Max(), at), self.constant(1, dtypes.int64))
            )
        items, rows = (
            self._items(array, self._program.spec(value).dtype),
            self._vector(value, write.is_one),
        )
        at = self.do(InBounds(), at, size)
        return {
            (COUNT,): size,
            (ITEMS,): self.do(PutRows(grows=write.grows), items, at, rows, size),
        }

    def take(self, read: tensor_arrays.ArrayRead, array: Tape, indices: int, *rest: int) -> Value:
        at, items = self._indices(indices, read.is_one), self._items(array, read.dtype)
        if rest:  # it is of a gradient, whose indices have been checked
            return self.do(
                OrElse(), self.do(TakeRows(read.is_one), items, at), self.do(Cleared(), rest[0])
            )
        found = self.do(TakeRows(read.is_one), items, self.do(InBounds(), at, self._count(array)))
        return self.do(Written(), found)

    def spread(
        self, spread: tensor_arrays.ArraySpread, value: int, indices: int, size: int
    ) -> Value:
        at, rows = self._indices(indices, spread.is_one), self._vector(value, spread.is_one)
        return {
            (PENDING, (indices, value), key): x
            for key, x in (("at", at), ("rows", rows), ("size", size))
        }

    def erase(self, erase: tensor_arrays.ArrayErase, array: Tape, indices: int, size: int) -> Value:
        if not array:
            return array
        items, at = self._items(array, erase.dtype), self._indices(indices, erase.is_one)
        zeros = self.do(Cleared(), self.do(TakeRows(False), items, at))
        return {(ITEMS,): self.do(PutRows(grows=True), items, at, zeros, size)}

    def items(self, stack: tensor_arrays.ArrayStack, array: Tape, *like: int) -> Value:
        items = self._items(array, stack.dtype)
        if not like:
            return self.do(Head(stack.dims), items, self._count(array))
        return self.do(
            Head(), self.do(OrElse(), items, self.do(Cleared(), *like)), self.do(Length(), *like)
        )

    def of(self, unstack: tensor_arrays.ArrayOf, x: int) -> Value:
        return {(COUNT,): self.do(Length(), x), (ITEMS,): x}


TAPE_RULES: dict[type, Callable[..., Value]] = {
    tapes.TapePack: Tapes.pack,
    tapes.TapeRead: Tapes.read,
    tapes.TapeAdd: Tapes.add,
    tapes.TapeUnstack: Tapes.unstack,
    tapes.TapeStack: Tapes.stack,
    tensor_arrays.ArrayNew: Tapes.new,
    tensor_arrays.ArraySize: Tapes.size,
    tensor_arrays.ArrayWrite: Tapes.write,
    tensor_arrays.ArrayRead: Tapes.take,
    tensor_arrays.ArraySpread: Tapes.spread,
    tensor_arrays.ArrayErase: Tapes.erase,
    tensor_arrays.ArrayStack: Tapes.items,
    tensor_arrays.ArrayOf: Tapes.of,
}
