"""`Job`, one array-shaped piece of work, and the arrays that jobs exchange with the outside."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from ...graph.ir.expr import Expr, Source, loads
from ...graph.ir.stage import ELEMENT, REDUCED, Contract, Reduce, Scatter, Stage, Write
from ...graph.operation import Operation
from ...shape.dtypes import DType
from ...shape.spec import Array
from ...shape.symbolic import divides, is_unit, is_zero
from .calls import Result

NO_FAILURE = 0xFFFFFFFF
OUT_OF_ROOM = 0  # in an atomic step, the code of a stack that needs more rows


class Role(enum.Enum):
    INPUT = enum.auto()  # a region's input, new in every step
    RESIDENT = enum.auto()  # a region's input that stays where it is: a variable or a constant
    FOLDED = enum.auto()  # a constant that the compiler made
    OUTPUT = enum.auto()
    UPDATED = (
        enum.auto()
    )  # what a loop carries, once some rows of it have been written in this turn
    SLICE = enum.auto()  # another array, as one turn of a chain sees it
    STATUS = enum.auto()  # a word that holds the lowest code of a failed check, or NO_FAILURE


@dataclass(eq=False)
class Buffer(Source):
    """An array that does not live in the arena."""

    size: int
    dtype: DType
    role: Role
    number: int = 0  # its place among the region's inputs, its outputs or the status words
    shape: tuple[int, ...] = ()
    on_host: bool = False
    value: Array = None
    is_row: bool = field(
        default=False, kw_only=True
    )  # of a stack, and so elsewhere in each turn of a loop

    @property
    def alignment(self) -> int:
        whole = super().alignment
        return (
            next(n for n in range(whole, 0, -1) if whole % n == 0 and divides(n, self.nbytes))
            if self.is_row
            else whole
        )


@dataclass(frozen=True, eq=False)
class Check(Stage):
    """Records `code` in a status word if the body is false anywhere."""

    code: int


class Template(enum.Enum):
    """How a kernel's loops are laid over threads and vector lanes."""

    MAP = "map"
    ROW = "row"  # reductions along the axis that is contiguous in memory
    COLUMN = "column"  # reductions across it
    GEMM = "gemm"
    SCATTER = "scatter"
    CALL = "call"  # a routine, which has its own ways


@dataclass(eq=False)
class Job:
    """A stage, with `body` in place of its own, whose elements go to `target`."""

    stage: Stage
    body: Expr
    target: Source
    ops: list[Operation] = field(default_factory=list)

    @property
    def is_terminal(self) -> bool:
        """Whether it only sends values elsewhere, and defines no array of its own."""
        return isinstance(self.stage, Write | Check)

    @property
    def extent(self) -> int:
        return self.stage.extent if isinstance(self.stage, Reduce | Scatter) else 1

    @property
    def template(self) -> Template:
        if isinstance(self.stage, Result):
            return Template.CALL
        if isinstance(self.stage, Contract):
            return Template.GEMM
        if isinstance(self.stage, Scatter):
            return Template.SCATTER
        if not isinstance(self.stage, Reduce):
            return Template.MAP
        strides = [(x.index.stride(ELEMENT), x.index.stride(REDUCED)) for x in loads(self.body)]
        across = sum(is_unit(i) - is_unit(k) for i, k in strides if not (is_zero(i) or is_zero(k)))
        return Template.COLUMN if across > 0 else Template.ROW
