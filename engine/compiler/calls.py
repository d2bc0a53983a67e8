"""Work that a back end runs whole: a library call, or a kernel that is written by hand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...graph.ir.expr import Expr, load
from ...graph.ir.index import Index
from ...graph.ir.operand import Operand, Shape, bundle
from ...graph.ir.stage import Stage, shared
from ...shape.dtypes import DType


class Routine:
    """It reads its operands and writes every element of its results, and does nothing else."""

    name: str
    extents: tuple[int, ...]
    results: Sequence[tuple[Shape, DType]]
    work: int  # as in `Nest.work`
    is_collective = False  # then it runs even if unused, in its turn, on a stream kept for those

    @property
    def multiplications(self) -> int:
        """Of its matrix products."""
        return 0


@dataclass(frozen=True, eq=False)
class Result(Stage):
    """One of a routine's results. The body bundles its operands."""

    routine: Routine
    number: int


def results_of(routine: Routine, body: Expr) -> list[Result]:
    return [
        shared(Result, math.prod(shape), dtype, body, routine, number)
        for number, (shape, dtype) in enumerate(routine.results)
    ]


def call(routine: Routine, *operands: Expr) -> tuple[Operand, ...]:
    pairs = zip(results_of(routine, bundle(*operands)), routine.results, strict=True)
    return tuple(Operand.stored(result, shape) for result, (shape, _) in pairs)


def first_element(x: Operand) -> Expr:
    """How a routine is given an operand in row-major order. It is copied if it has another."""
    return load(x.in_memory(), Index())
