"""Branches and loops as instructions, which carry their bodies.

The operands are a predicate or a count, the inputs that all of the bodies share, and then the variables
that they touch. A body is a `Program`, or in the compiler a `Region`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ...graph.primitive import Primitive
from ...shape import algebra
from ...shape.dtypes import DType
from ...shape.spec import Spec
from .cells import Cell, Store
from .program import Instruction
from .stacks import ABSENT, is_absent


class Stacked(Spec):
    """A stack, with what is known of every one of its rows."""

    __slots__ = ("row",)

    def __init__(self, length: int | None, row: Spec) -> None:
        shape = None if row.shape is None else ABSENT if is_absent(row) else (length, *row.shape)
        super().__init__(row.dtype, shape)
        self.row = row


def row_of(stack: Spec) -> Spec:
    if isinstance(stack, Stacked):
        return stack.row
    if (rows := stack.constant) is not None and rows.size and (rows == rows[0]).all():
        return (
            Spec(stack.dtype, rows.shape[1:], rows[0, ...])
            if stack.dtype.is_integer
            else stack.with_shape(rows.shape[1:])
        )
    return stack.with_shape(
        stack.shape if stack.shape is None or is_absent(stack) else stack.shape[1:]
    )


def joined(a: Spec, b: Spec) -> Spec:
    """What holds of a value that may be either."""
    if is_absent(a) or is_absent(b):
        return a.with_shape(b.shape if is_absent(a) else a.shape)
    if a.same_as(b) and not isinstance(a, Stacked):
        return a
    return a.with_shape(algebra.common(a.shape, b.shape))


@dataclass(frozen=True, eq=False)
class ControlFlow(Primitive):
    bodies: tuple[Any, ...]
    cells: tuple[Cell, ...] = ()
    shares_variables: bool = False  # it may change any, or let other threads do so

    def instructions(self) -> Iterator[tuple[Any, Instruction]]:
        return ((body, x) for body in self.bodies for x in body.instructions)

    @functools.cached_property
    def writes(self) -> tuple[Cell, ...]:
        found: dict[Cell, None] = {}
        for _, (primitive, *_) in self.instructions():
            if isinstance(primitive, Store | ControlFlow):
                found |= dict.fromkeys(
                    [primitive.cell] if isinstance(primitive, Store) else primitive.writes
                )
        return tuple(found)

    @functools.cached_property
    def is_stateful(self) -> bool:
        return any(x.primitive.is_stateful for _, x in self.instructions())

    @functools.cached_property
    def _has_checks(self) -> bool:
        return any(
            x.primitive.can_fail([body.spec(value).dtype for value in x.inputs])
            for body, x in self.instructions()
        )

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return self._has_checks

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        """A body that does not fit its operands is no error unless it runs."""
        try:
            results = self.solve(operands[: len(operands) - len(self.cells)])
        except (ValueError, TypeError):
            return tuple(self.bodies[0].spec(y).with_shape(None) for y in self.bodies[0].outputs)
        return tuple(spec.with_shape(spec.shape) for spec in results)

    def body_inputs(self, carried: Sequence[Spec], inputs: Sequence[Spec]) -> list[Spec]:
        return list(inputs)

    def solve(self, operands: Sequence[Spec]) -> list[Spec]:
        raise NotImplementedError

    def with_bodies(self, *bodies: Any, **changes: Any) -> Self:
        return dataclasses.replace(self, bodies=bodies, **changes)


@dataclass(frozen=True, eq=False)
class Branch(ControlFlow):
    """Runs its first body if its first operand is true, and otherwise its second."""

    @property
    def type(self) -> str:
        return "If"

    def solve(self, operands: Sequence[Spec]) -> list[Spec]:
        return list(map(joined, *[body.infer(operands[1:]) for body in self.bodies]))


@dataclass(frozen=True, eq=False)
class Loop(ControlFlow):
    """Runs its first body as often as its first operand says, or for as long as a second gives true.

    A body's inputs are the carried values, a row of each scanned stack, and the rest as they are. The
    step gives the next carried values, and then rows, which are stacked in the order of the scanned ones.
    """

    carried: int = 0
    scanned: int = 0
    reverse: bool = False
    # If not, its condition is a second body, or in the compiler its first carried value.
    is_counted: bool = True
    most_turns: Any = None  # in the compiler: how many rows there is room for, if any are needed

    @property
    def type(self) -> str:
        return "While"

    def body_inputs(self, carried: Sequence[Spec], inputs: Sequence[Spec]) -> list[Spec]:
        rest = inputs[self.carried :]
        return [*carried, *map(row_of, rest[: self.scanned]), *rest[self.scanned :]]

    def solve(self, operands: Sequence[Spec]) -> list[Spec]:
        step, count = self.bodies[0], operands[0].constant if self.is_counted else None
        # A known value is kept only where the step hands it on, or each would take a round to lose.
        carried = [
            spec if x == y else spec.with_shape(spec.shape)
            for spec, x, y in zip(
                operands[1 : 1 + self.carried], step.inputs, step.outputs, strict=False
            )
        ]
        while True:
            results = step.infer(self.body_inputs(carried, operands[1:]))
            looser = list(map(joined, carried, results))
            if all(map(Spec.same_as, looser, carried)):
                length = self.most_turns if count is None else count.item() if count.size else 0
                return [*carried, *[Stacked(length, row) for row in results[self.carried :]]]
            carried = looser


def touched_variables(instruction: Instruction) -> Sequence[int]:
    """The operands that it may write in place."""
    primitive, inputs, *_ = instruction
    if isinstance(primitive, ControlFlow):
        return inputs[len(inputs) - len(primitive.cells) :]
    return inputs[:1] if isinstance(primitive, Store) else ()
