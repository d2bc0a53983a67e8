"""A session's state: the storage of each cell, and the kernels that write it."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...shape.dtypes import bool_
from ...shape.errors import FailedPreconditionError, ResourceExhaustedError
from ...shape.spec import Array, Spec
from ..plan.cells import Cell
from .device import Device
from .kernel import Kernel, PrimitiveKernel


class Storage:
    """If the cell's shape is fixed, so is the array's address: every tier writes it in place, and
    compiled code can hold on to it. Otherwise each write replaces the array, and only op-by-op
    kernels ever touch it.
    """

    def __init__(self, cell: Cell, device: Device) -> None:
        self.cell = cell
        self.array: Array = None
        self.is_initialized = False
        self._device = device

    def allocate(self) -> Array:
        """Its array. Hidden state gets its first value here, unless one has been restored."""
        cell = self.cell
        if self.array is None and cell.is_fixed:
            try:
                self.array = self._device.empty(cell.spec)
            except MemoryError as error:
                problem = f"wants {cell.spec.nbytes:,} bytes: {error}"
                raise cell.op.error(ResourceExhaustedError, problem) from None
            if isinstance(cell.key, str):
                first = secrets.randbits(64) if cell.first_value is None else cell.first_value
                self.put(np.array(first, cell.spec.dtype.numpy))
        return self.array

    def put(self, value: Array) -> None:
        if self.cell.is_fixed:
            self.allocate()[...] = self._device.upload(value)
        else:
            self.array = self._device.upload(value).copy()
        self.is_initialized = True

    def check_initialized(self) -> None:
        if not self.is_initialized:
            problem = "is read before it has a value; run its initializer in this session first"
            raise self.cell.op.error(FailedPreconditionError, problem)


class Variables:
    """The storage of all of one session's cells."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._storage: dict[object, Storage] = {}  # by the cell's key
        self._restored: dict[str, Array] = {}  # hidden state that has no array yet
        self._is_newly_restored = False

    def __getitem__(self, cell: Cell) -> Storage:
        if cell.key not in self._storage:
            self._storage[cell.key] = Storage(cell, self._device)
        return self._storage[cell.key]

    def array(self, cell: Cell) -> Array:
        if isinstance(cell.key, str) and cell.key in self._restored:
            self[cell].put(self._restored.pop(cell.key))
        return self[cell].allocate()

    def visible(self) -> list[Storage]:
        return [storage for key, storage in self._storage.items() if not isinstance(key, str)]

    def save(self) -> Callable[[], None]:
        """Copy every cell. Returns a function that puts the copies back."""
        saved = [(x, x.array.copy() if x.is_initialized else None) for x in self._storage.values()]

        def restore() -> None:
            for storage, value in saved:
                storage.is_initialized = False
                if value is not None:
                    storage.put(value)

        return restore

    def hidden_values(self) -> dict[str, Array]:
        return self._restored | {
            name: np.array(self._device.download(storage.array))
            for name, storage in self._storage.items()
            if isinstance(name, str) and storage.is_initialized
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
            if name in self._storage:
                self._restored.pop(name, None)
                self._storage[name].put(value)
            else:
                self._restored[name] = value


class StoreKernel(PrimitiveKernel):
    def __init__(self, storage: Storage, *args: Any) -> None:
        super().__init__(*args)
        self.storage = storage

    def invoke(self, *values: Array) -> Sequence[Array]:
        super().invoke(*values)
        self.storage.is_initialized = True
        return ()


class ReadResizable(Kernel):
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def prepare(self, *specs: Spec) -> list[Spec]:
        return [self._storage.cell.spec]

    def invoke(self, *values: Array) -> list[Array]:
        self._storage.check_initialized()
        return [self._storage.array]


class IsInitialized(Kernel):
    def __init__(self, storage: Storage, device: Device) -> None:
        self._storage, self._device = storage, device

    def prepare(self, *specs: Spec) -> list[Spec]:
        return [Spec(bool_, ())]

    def invoke(self, *values: Array) -> list[Array]:
        return [self._device.upload(np.array(self._storage.is_initialized))]


class WriteResizable(Kernel):
    has_effects = True

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def invoke(self, *values: Array) -> list[Array]:
        self._storage.put(values[0])
        return []
