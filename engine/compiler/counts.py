"""How many bytes a kernel moves and how much arithmetic it does, as `explain` and `profile` report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ir.expr import Apply, Source, loads, walk
from ...graph.ir.index import Index
from ...shape.symbolic import evaluate
from .jobs import Template
from .loop_ir import Accumulate, Assign, ColumnPartial, Local, Nest
from .schedule import Chain, Launch, Private


class Counts(NamedTuple):
    nbytes: int
    operations: int

    def __mul__(self, times: int) -> Counts:  # type: ignore[override]
        return Counts(self.nbytes * times, self.operations * times)


def _total(parts: Sequence[Counts]) -> Counts:
    return Counts(sum(x.nbytes for x in parts), sum(x.operations for x in parts))


def counts(launch: Launch, sizes: Sequence[int]) -> Counts:
    """An element counts once if it is read and once if it is written. A multiply-add counts twice."""
    return _total([_of_nest(nest, sizes) for nest in launch.nests])


def _of_nest(nest: Nest, sizes: Sequence[int]) -> Counts:
    def number(size: int) -> int:
        return int(evaluate(size, sizes))

    if isinstance(chain := nest.routine, Chain):
        turn = _total([_of_nest(x, sizes) for x in chain.nests])
        return turn * number(math.prod(chain.extents))
    if nest.routine:
        nbytes = sum(number(x.nbytes) for x in nest.arrays)
        return Counts(nbytes, 2 * number(nest.routine.multiplications))

    def reach(index: Index) -> int:
        return math.prod(number(term.extent) for term, _ in index.terms)

    read, written, operations = Counter[Source](), Counter[Source](), 0
    for loop in nest.loops:
        values = [statement.value for statement in loop.statements]
        points = number(nest.points * loop.extent)
        sums = sum(isinstance(x, Accumulate | ColumnPartial) for x in loop.statements)
        operations += points * (sums + sum(isinstance(x, Apply) for x in walk(values)))
        for x in loads(*values):
            read[x.source] += points if x.args else reach(x.index)
        for statement in loop.statements:
            if nest.template is Template.SCATTER and nest.scatter:
                cleared = 0 if nest.scatter.is_in_place else number(statement.target.size)
                written[statement.target] += points + cleared
            elif isinstance(statement, Assign | ColumnPartial):
                written[statement.target] += reach(statement.at)
    nbytes = sum(
        min(count, number(array.size)) * array.dtype.size
        for side in (read, written)
        for array, count in side.items()
        if not isinstance(array, Local | Private)
    )
    return Counts(nbytes, operations)
