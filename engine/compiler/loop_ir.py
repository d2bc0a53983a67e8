"""The loop IR, which the C and CUDA back ends both print.

A `Nest` has parallel outer axes. At each outer point it runs its loops in turn; a loop with no axes
runs once. Within one turn of a loop, every load comes before every store.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...graph.ir.expr import (
    Expr,
    Load,
    Position,
    ScalarFunction,
    Source,
    cost,
    load,
    loads,
    position,
    rewrite,
    walk,
)
from ...graph.ir.index import Axis, Index
from ...graph.ir.stage import Scatter
from ...graph.operation import Operation
from ...shape.dtypes import DType
from ...shape.symbolic import typical
from .calls import Routine
from .jobs import Template


@dataclass(eq=False)
class Local(Source):
    """A scalar or a row that belongs to one outer point, and never reaches memory."""

    size: int
    dtype: DType


class Assign(NamedTuple):
    target: Source
    value: Expr
    at: Index


class Accumulate(NamedTuple):
    """Combines the values of all turns of the loop into a scalar local."""

    target: Source
    value: Expr
    combine: ScalarFunction
    identity: Expr


class ColumnPartial(NamedTuple):
    """Combines each column's values along the last outer axis, and then stores them at `at`."""

    target: Source
    value: Expr
    at: Index
    combine: ScalarFunction
    identity: Expr


class Require(NamedTuple):
    """Lowers a status word to `code` if the value is false."""

    target: Source
    value: Expr
    code: int


Statement = Assign | Accumulate | ColumnPartial | Require


class Loop(NamedTuple):
    axes: tuple[Axis, ...]
    statements: tuple[Statement, ...]

    @property
    def extent(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def accumulations(self) -> list[Accumulate]:
        return [statement for statement in self.statements if isinstance(statement, Accumulate)]


@dataclass(frozen=True)
class Nest:
    """One kernel.

    GEMM: the outer axes are batch, row and column, and the first loop accumulates one product.
    SCATTER: the outer axis is the column, and the one statement's value pairs a row with an update.
    CALL: a statement for each of the routine's results, whose value bundles its operands.
    """

    template: Template
    outer: tuple[Axis, ...]
    loops: tuple[Loop, ...]
    ops: tuple[Operation, ...] = ()
    why_separate: str = ""
    routine: Routine | None = None
    scatter: Scatter | None = None

    @property
    def is_collective(self) -> bool:
        return self.routine is not None and self.routine.is_collective

    @property
    def kind(self) -> str:
        return self.routine.name if self.routine else self.template.value

    @property
    def statements(self) -> list[Statement]:
        return [statement for loop in self.loops for statement in loop.statements]

    @property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.outer)

    @property
    def extents(self) -> tuple[int, ...]:
        if self.routine:
            return self.routine.extents
        inner = max((loop.extent for loop in self.loops), key=typical)
        outer = tuple(axis.extent for axis in self.outer)
        return (*outer, inner) if typical(inner) > 1 else outer

    @cached_property
    def written(self) -> list[Source]:
        targets = dict.fromkeys(statement.target for statement in self.statements)
        return [target for target in targets if not isinstance(target, Local)]

    @cached_property
    def arrays(self) -> list[Source]:
        """The kernel's arguments. Each array comes once, even if it is both read and written."""
        read = [x.source for x in loads(*[statement.value for statement in self.statements])]
        return [x for x in dict.fromkeys(read + self.written) if not isinstance(x, Local)]

    @property
    def locals(self) -> list[Source]:
        return [
            statement.target for statement in self.statements if isinstance(statement.target, Local)
        ]

    @property
    def products(self) -> int:
        """The multiplications of a GEMM."""
        return self.points * self.loops[0].extent if self.template is Template.GEMM else 0

    @cached_property
    def work(self) -> int:
        """A rough cost, in simple operations."""
        if self.routine:
            return self.routine.work
        total = 0
        for loop in self.loops:
            values = [statement.value for statement in loop.statements]
            is_product = self.template is Template.GEMM and loop is self.loops[0]
            turn = 1 if is_product else cost(*values) + 3 * (len(loads(*values)) + len(values))
            total += self.points * loop.extent * turn
        return total

    def indices(self) -> Iterator[Index]:
        for statement in self.statements:
            if isinstance(statement, Assign | ColumnPartial):
                yield statement.at
        for expr in walk([statement.value for statement in self.statements]):
            if isinstance(expr, Load | Position):
                yield expr.index

    def accesses(self) -> Iterator[tuple[Source, Index]]:
        """Each load and each store of an array. A load's run-time shift is left out."""
        for x in loads(*[statement.value for statement in self.statements]):
            if not isinstance(x.source, Local):
                yield x.source, x.index
        for statement in self.statements:
            if not isinstance(statement.target, Local):
                is_placed = isinstance(statement, Assign | ColumnPartial) and not self.scatter
                yield statement.target, statement.at if is_placed else Index()  # type: ignore[union-attr]

    def offsets(self) -> dict[Source, int]:
        """Where each array's accesses start. Steps that differ only in these can share their code."""
        starts: dict[Source, list[int]] = {}
        for array, index in self.accesses():
            starts.setdefault(array, []).append(index.constant)
        fixed = self.written if self.scatter else ()
        return {x: min(found, key=typical) for x, found in starts.items() if x not in fixed}

    def moved(
        self,
        place: Callable[[Source, Index], tuple[Source, Index]],
        reposition: Callable[[Index], Expr] = position,
    ) -> Nest:
        """The same nest with each element of an array where `place` says."""

        def placed(array: Source, index: Index) -> tuple[Source, Index]:
            return (array, index) if isinstance(array, Local) else place(array, index)

        def reload(array: Source, index: Index, *shift: Expr) -> Expr:
            return load(*placed(array, index), *shift)

        def move(statement: Statement) -> Statement:
            if isinstance(statement, Assign | ColumnPartial):
                target, at = placed(statement.target, statement.at)
                statement = statement._replace(target=target, at=at)
            elif isinstance(statement, Require):
                statement = statement._replace(target=placed(statement.target, Index())[0])
            return statement._replace(value=rewrite(statement.value, {}, reload, reposition))

        loops = [Loop(axes, tuple(map(move, statements))) for axes, statements in self.loops]
        return replace(self, loops=tuple(loops))

    def split(self, axis: Axis, inner_extent: int) -> Nest:
        """The same nest with one axis as two, of which the second has `inner_extent`."""
        pair = (
            Axis(axis.name + "0", axis.extent // inner_extent),
            Axis(axis.name + "1", inner_extent),
        )
        values = {axis.name: Index.of(pair[0]) * inner_extent + Index.of(pair[1])}

        def axes(old: tuple[Axis, ...]) -> tuple[Axis, ...]:
            return tuple(new for other in old for new in (pair if other == axis else [other]))

        loops = [
            Loop(
                axes(loop.axes),
                tuple(_substituted(statement, values) for statement in loop.statements),
            )
            for loop in self.loops
        ]
        return replace(self, outer=axes(self.outer), loops=tuple(loops))


def _substituted(statement: Statement, values: Mapping[str, Index]) -> Statement:
    if isinstance(statement, Assign | ColumnPartial):
        statement = statement._replace(at=statement.at.substitute(values))
    return statement._replace(value=rewrite(statement.value, values))
