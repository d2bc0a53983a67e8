"""A session's state: one cell for each variable, and the primitives that read and write cells."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph.ir.operand import Operand
from ...graph.operation import Operation
from ...graph.ops.random import mix
from ...graph.ops.scattering import ScatterRows
from ...graph.primitive import Primitive
from ...shape import algebra
from ...shape.dtypes import as_dtype
from ...shape.errors import FailedPreconditionError, ResourceExhaustedError
from ...shape.spec import Array, Spec
from .device import Device
from .kernel import Kernel

FIRST_LOSS_SCALE = 2.0**15


class Cell:
    """The storage of one variable.

    If the variable's shape is fixed, so is the array's address: every tier writes it in place, and
    compiled code can hold on to it. Otherwise each write replaces the array, and only op-by-op
    kernels ever touch it.
    """

    def __init__(self, op: Operation, spec: Spec, device: Device) -> None:
        self.op = op
        self.spec = spec
        self.is_fixed = algebra.is_defined(spec.shape)
        self.is_initialized = False
        try:
            self.array: Array = device.empty(spec) if self.is_fixed else None
        except MemoryError as error:
            raise op.error(
                ResourceExhaustedError, f"wants {spec.nbytes:,} bytes: {error}"
            ) from None

    def put(self, value: Array) -> None:
        """Take a device array's value."""
        if self.is_fixed:
            self.array[...] = value
        else:
            self.array = value.copy()
        self.is_initialized = True

    def check_initialized(self) -> None:
        if not self.is_initialized:
            problem = "is read before it has a value; run its initializer in this session first"
            raise self.op.error(FailedPreconditionError, problem)


class Cells:
    """All of one session's cells, each made when it is first needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._cells: dict[Primitive | str, Cell] = {}  # variables, and hidden state by name
        self._restored: dict[str, Array] = {}  # hidden state that has no cell yet
        self._is_newly_restored = False

    def variable(self, op: Operation) -> Cell:
        if op.primitive not in self._cells:
            self._cells[op.primitive] = Cell(op, op.primitive.infer(), self._device)
        return self._cells[op.primitive]

    def variables(self) -> list[Cell]:
        return [cell for key, cell in self._cells.items() if isinstance(key, Primitive)]

    def save(self) -> Callable[[], None]:
        """Copy every cell. Returns a function that puts the copies back."""
        saved = [
            (cell, cell.array.copy() if cell.is_initialized else None)
            for cell in self._cells.values()
        ]

        def restore() -> None:
            for cell, value in saved:
                cell.is_initialized = False
                if value is not None:
                    cell.put(value)

        return restore

    def random_state(
        self, op: Operation, seed: int | None, callers: Sequence[Operation]
    ) -> list[Cell]:
        """The key and the count of draws of a random op at one call site."""
        site = ":".join(each.name for each in (*callers, op))
        key = secrets.randbits(64) if seed is None else mix(seed, *[c.name for c in callers])
        return self._hidden(
            op, {f"key of {site}": np.uint64(key), f"draws of {site}": np.uint64(0)}
        )

    def loss_scale(self, op: Operation) -> list[Cell]:
        """The scale, and how many steps have passed since it changed."""
        firsts = {"loss scale": np.float32(FIRST_LOSS_SCALE), "steps at scale": np.float32(0)}
        return self._hidden(op, firsts)

    def _hidden(self, op: Operation, first_values: Mapping[str, Array]) -> list[Cell]:
        for name, value in first_values.items():
            if name not in self._cells:
                cell = Cell(op, Spec(as_dtype(value.dtype), ()), self._device)
                cell.put(self._device.upload(self._restored.pop(name, value)))
                self._cells[name] = cell
        return [self._cells[name] for name in first_values]

    def hidden_values(self) -> dict[str, Array]:
        return self._restored | {
            name: np.array(self._device.download(cell.array))
            for name, cell in self._cells.items()
            if isinstance(name, str)
        }

    def pass_on_restored(self, broadcast: Callable[[Any], Any]) -> None:
        """Give all ranks the hidden state that the root has restored since the last time, if any.

        Otherwise each keeps its own, since a rank that has drawn more would repeat its draws.
        """
        self.restore_hidden(broadcast(self.hidden_values() if self._is_newly_restored else {}))
        self._is_newly_restored = False

    def restore_hidden(self, values: Mapping[str, Array]) -> None:
        self._is_newly_restored |= bool(values)
        for name, value in values.items():
            if name in self._cells:
                self._cells[name].put(self._device.upload(value))
            else:
                self._restored[name] = value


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
        self.cell.is_initialized = True
        return ()


class ReadResizable(Kernel):
    """Reads a variable whose shape may change."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def prepare(self, *specs: Spec) -> list[Spec]:
        return [self._cell.spec]

    def invoke(self, *values: Array) -> list[Array]:
        self._cell.check_initialized()
        return [self._cell.array]


class WriteResizable(Kernel):
    """Replaces the array of a variable whose shape may change."""

    has_effects = True

    def __init__(self, cell: Cell, device: Device) -> None:
        self._cell = cell
        self._device = device

    def invoke(self, *values: Array) -> list[Array]:
        self._cell.put(self._device.upload(values[0]))
        return []
