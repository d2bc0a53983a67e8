"""`Cell`, the name of a piece of a session's state, and the primitives that read and write cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...graph.ir.operand import Operand
from ...graph.operation import Operation
from ...graph.ops.random import mix
from ...graph.ops.scattering import ScatterRows
from ...graph.primitive import Primitive
from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec

FIRST_LOSS_SCALE = 2.0**15


@dataclass(frozen=True)
class Cell:
    """A variable, by its primitive, or hidden state, by the name that checkpoints give it."""

    key: Primitive | str
    op: Operation = field(compare=False)
    spec: Spec = field(compare=False)
    first_value: float | None = field(default=None, compare=False)  # of hidden state; None: random

    @property
    def is_fixed(self) -> bool:
        """Whether its shape never changes."""
        return algebra.is_defined(self.spec.shape)

    def __str__(self) -> str:
        return repr(self.key if isinstance(self.key, str) else self.op.name)


def variable_cell(op: Operation) -> Cell:
    return Cell(op.primitive, op, op.primitive.infer())


def random_cells(op: Operation, seed: int | None, callers: Sequence[Operation]) -> list[Cell]:
    """The key and the count of draws of a random op at one call site."""
    site, spec = ":".join(x.name for x in (*callers, op)), Spec(dtypes.uint64, ())
    key = None if seed is None else mix(seed, *[caller.name for caller in callers])
    return [Cell(f"key of {site}", op, spec, key), Cell(f"draws of {site}", op, spec, 0)]


def loss_scale_cells(op: Operation) -> list[Cell]:
    """The scale, and how many steps have passed since it changed."""
    spec = Spec(dtypes.float32, ())
    return [Cell("loss scale", op, spec, FIRST_LOSS_SCALE), Cell("steps at scale", op, spec, 0)]


@dataclass(frozen=True)
class Snapshot(Primitive):
    """A copy of a variable, made only where the old value outlives a write."""

    def infer(self, variable: Spec) -> Spec:
        return variable

    def reference(self, xp: Any, variable: Array) -> Array:
        return variable.copy()

    def lower(self, variable: Operand) -> Operand:
        return variable  # the compiler orders reads and writes for itself


@dataclass(frozen=True, eq=False)
class Store(Primitive):
    """Overwrites its first operand, a variable, or with `rows` some of it. The compiler lowers it itself."""

    cell: Cell
    rows: ScatterRows | None = None

    @property
    def is_stateful(self) -> bool:
        return True

    @property
    def can_lower(self) -> bool:
        return True

    def infer(self, variable: Spec, *values: Spec) -> tuple[()]:
        if self.rows:
            self.rows.infer(variable, *values)
        return ()

    def reference(self, xp: Any, variable: Array, *values: Array) -> tuple[()]:
        if self.rows:
            self.rows.apply(xp, variable, *values)
        else:
            variable[...] = values[0]
        return ()


@dataclass(frozen=True)
class ReadResizable(Primitive):
    """Reads a variable whose shape may change."""

    cell: Cell

    def infer(self) -> Spec:
        return self.cell.spec


class IsInitialized(ReadResizable):
    """Asks the host whether a variable has a value."""

    why_not_lowered = "only the host knows it"

    def infer(self) -> Spec:
        return Spec(dtypes.bool_, ())


@dataclass(frozen=True)
class WriteResizable(Primitive):
    """Replaces the array of a variable whose shape may change."""

    cell: Cell

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, value: Spec) -> tuple[()]:
        return ()
