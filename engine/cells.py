"""A session's state: one cell for each variable, and the primitives that read and write cells."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.ir.operand import Operand
from ..graph.operation import Operation
from ..graph.ops.random import mix
from ..graph.primitive import Primitive
from ..shape import algebra
from ..shape.dtypes import as_dtype
from ..shape.errors import FailedPreconditionError, ResourceExhaustedError
from ..shape.spec import Array, Spec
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

    def check_initialized(self) -> None:
        if not self.is_initialized:
            problem = "is read before it has a value; run its initializer in this session first"
            raise self.op.error(FailedPreconditionError, problem)


class Cells:
    """All of one session's cells, each made when it is first needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._cells: dict[Hashable, Cell] = {}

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
                cell.is_initialized = value is not None
                if cell.is_fixed and cell.is_initialized:
                    cell.array[...] = value
                elif not cell.is_fixed:
                    cell.array = value

        return restore

    def random_state(
        self, op: Operation, seed: int | None, callers: Sequence[Operation]
    ) -> list[Cell]:
        """The key and the count of draws of a random op at one call site."""
        keys = [(op, *callers, part) for part in ("key", "count")]
        if keys[0] not in self._cells:
            key = secrets.randbits(64) if seed is None else mix(seed, *[c.name for c in callers])
            self._add_scalars(op, keys, np.array([key, 0], np.uint64))
        return [self._cells[key] for key in keys]

    def loss_scale(self, op: Operation) -> list[Cell]:
        """The scale, and how many steps have passed since it changed."""
        keys = ["loss scale", "steps at this scale"]
        if keys[0] not in self._cells:
            self._add_scalars(op, keys, np.array([FIRST_LOSS_SCALE, 0], np.float32))
        return [self._cells[key] for key in keys]

    def current_loss_scale(self) -> float | None:
        cell = self._cells.get("loss scale")
        return float(self._device.download(cell.array)) if cell else None

    def _add_scalars(self, op: Operation, keys: Sequence[Hashable], values: Array) -> None:
        for key, value in zip(keys, values, strict=True):
            cell = self._cells[key] = Cell(op, Spec(as_dtype(values.dtype), ()), self._device)
            Store(cell).reference(self._device.xp, cell.array, self._device.upload(value))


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
    """Overwrites its first operand, a variable, with its second. The compiler lowers it itself."""

    cell: Cell

    @property
    def is_stateful(self) -> bool:
        return True

    @property
    def can_lower(self) -> bool:
        return True

    def infer(self, variable: Spec, value: Spec) -> tuple[()]:
        return ()

    def reference(self, xp: Any, variable: Array, value: Array) -> tuple[()]:
        variable[...] = value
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
        self._cell.array = self._device.upload(values[0]).copy()
        self._cell.is_initialized = True
        return []
