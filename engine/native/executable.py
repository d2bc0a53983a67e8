"""A schedule on the CPU: its kernels loaded, and tables that the C runtime walks in one call."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence

import numpy as np

from ...graph.ir.expr import Source
from ...shape.spec import Array
from .. import cache
from ..compiler.jobs import NO_FAILURE, Buffer, Role
from ..compiler.passes.arena import round_up
from ..compiler.schedule import Schedule
from ..runtime.device import Device, Executable, StepFailed
from ..runtime.mpi import world
from .emit import TARGET, CKernel, emit
from .gemm import SCRATCH_BYTES, panel_bytes
from .panels import Panels, pack_constants
from .toolchain import Library, Toolchain

MAX_THREADS = 256
_RUNTIME = f'#define MAX_THREADS {MAX_THREADS}\n#define SCRATCH_BYTES {SCRATCH_BYTES}\n#include "runtime.h"\n'
_SMALL_BYTES = 64 << 10  # up to here, copying an array is quicker than finding its address

# The runtime and the GEMM cores, by toolchain and source. Threads run in them, so they never unload.
_permanent: dict[tuple[str, str], Library] = {}


def thread_count() -> int:
    """This rank's share of what the CPU affinity allows, and no more than OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(
        max(cache.usable_cores() // world.core_sharers, 1),
        MAX_THREADS,
        int(limit) if limit.isdecimal() and int(limit) else MAX_THREADS,
    )


class NativeExecutable(Executable):
    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[Array],
        device: Device,
        toolchain: Toolchain,
        threads: int,
    ) -> None:
        schedule = pack_constants(schedule, panel_bytes(toolchain), device)
        kernels = [emit(launch.nests[0], toolchain, threads) for launch in schedule.launches]
        entries = self._load(kernels, toolchain)
        addresses = self._place(schedule, inputs, device)
        slot_of = {array: slot for slot, array in enumerate(addresses)}
        table, starts = list(addresses.values()), []
        slots: list[int] = []
        for kernel, launch in zip(kernels, schedule.launches, strict=True):
            starts.append(len(slots))
            slots += [slot_of[array] for array in launch.arrays]
            if kernel.core:
                slots.append(len(table))
                table.append(_permanent[toolchain.identity, kernel.core].address("core"))
        # These mirror the structs of runtime.h.
        self._table, self._slots = np.array(table, np.uint64), np.array(slots, np.int64)
        tasks = [
            (entries[kernel.name], self._slots.ctypes.data + 8 * start, kernel.units, kernel.parts)
            for kernel, start in zip(kernels, starts, strict=True)
        ]
        self._tasks = np.array(tasks, np.uint64)
        threads = max([1, *[kernel.parts for kernel in kernels]])
        step = (
            self._tasks.ctypes.data,
            len(tasks),
            threads,
            self._table.ctypes.data,
            self._scratch.ctypes.data,
            0,
        )
        self._step = np.array(step, np.uint64)
        self._step_address = ctypes.c_void_p(self._step.ctypes.data)
        self._run = _permanent[toolchain.identity, _RUNTIME].dll["run_step"]  # releases the GIL
        self._run.restype = None
        feeds = [x for x in schedule.buffers if x.role is Role.INPUT]
        self._copied_in = [(x.number, self._views[x]) for x in feeds if x in self._views]
        self._lent = [(x.number, slot_of[x]) for x in feeds if x not in self._views]
        self._results: list[Array] = [self._views.get(x) for x in schedule.outputs]
        self._fresh = [(x, slot_of[x]) for x in schedule.outputs if x not in self._views]

    def _load(self, kernels: Sequence[CKernel], toolchain: Toolchain) -> dict[str, int]:
        names = {kernel.source: kernel.name for kernel in kernels}
        self.sources = {"source.c": "\n".join(names)}
        batches = cache.batches(names)
        units = ["\n".join(['#include "prelude.h"\n', *batch]) for batch in batches]
        cores = {kernel.core for kernel in kernels if kernel.core}
        missing = [
            source
            for source in (*cores, _RUNTIME)
            if (toolchain.identity, source) not in _permanent
        ]
        paths = cache.build_all(units + missing, toolchain.build)
        for source, path in zip(missing, paths[len(units) :], strict=True):
            _permanent.setdefault((toolchain.identity, source), Library(path))
        self._libraries = [Library(path) for path in paths[: len(units)]]
        self.nbytes = sum(library.nbytes for library in self._libraries)
        pairs = zip(batches, self._libraries, strict=True)
        return {names[x]: library.address(names[x]) for batch, library in pairs for x in batch}

    def _place(
        self, schedule: Schedule, inputs: Sequence[Array], device: Device
    ) -> dict[Source, int]:
        """Scratch holds the calling thread's workspace, the arena, and the small inputs and outputs."""
        offsets = {array: SCRATCH_BYTES + offset for array, offset in schedule.offsets.items()}
        end, passed = SCRATCH_BYTES + schedule.arena_bytes, []
        self._words = np.full(len(schedule.words), NO_FAILURE, np.uint32)
        self._all_passed, self._status = self._words.tobytes(), self._words.data
        self._held: dict[Buffer, Array] = {}
        addresses: dict[Source, int] = {}
        for buffer in schedule.buffers:
            nbytes = buffer.nbytes
            if buffer.role is Role.RESIDENT:
                self._held[buffer] = inputs[buffer.number]
            elif buffer.role is Role.FOLDED:
                self._held[buffer] = np.require(buffer.value, requirements=["C", "A"])
                if not isinstance(buffer, Panels):  # those are shared
                    self.nbytes += nbytes
            elif buffer.role is Role.STATUS:
                self._held[buffer] = self._words[buffer.number :]
            elif nbytes <= _SMALL_BYTES:
                passed.append(buffer)
                offsets[buffer], end = end, end + round_up(nbytes, TARGET.alignment)
            else:
                addresses[buffer] = 0  # filled in for each step
        self._scratch = device.scratch(end)
        self._views = {
            x: np.ndarray(x.shape, x.dtype.numpy, self._scratch, offsets[x]) for x in passed
        }
        base = self._scratch.ctypes.data
        addresses.update({array: base + offset for array, offset in offsets.items()})
        addresses.update({buffer: array.ctypes.data for buffer, array in self._held.items()})
        return addresses

    def timed(self, inputs: Sequence[Array], seconds: list[float]) -> list[Array]:
        ticks = np.zeros(len(self._tasks) + 1, np.int64)
        try:
            self._step[-1] = ticks.ctypes.data
            return self(inputs)
        finally:
            self._step[-1] = 0
            seconds += (np.diff(ticks) / 1e9).tolist()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        for number, view in self._copied_in:
            view[...] = inputs[number]
        results = self._results
        if self._lent or self._fresh:
            _held, results = self._point_at_large(inputs)  # alive until the step is over
        try:
            self._run(self._step_address)
        finally:  # an interrupt must not leave a failure behind for the next step
            failed = self._status.tobytes() != self._all_passed
            if failed:
                code = int(self._words.min())
                self._words.fill(NO_FAILURE)
        if failed:
            raise StepFailed(code)
        if not self._fresh:
            return list(map(np.ndarray.copy, results))
        return [
            x if view is None else x.copy() for x, view in zip(results, self._results, strict=True)
        ]

    def _point_at_large(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """Put large inputs, and new arrays for large outputs, in the table. Returns both lists."""
        lent, results = [], list(self._results)
        for number, slot in self._lent:
            value = inputs[number]
            lent.append(value if value.flags.c_contiguous and value.flags.aligned else value.copy())
            self._table[slot] = lent[-1].ctypes.data
        for buffer, slot in self._fresh:
            results[buffer.number] = np.empty(buffer.shape, buffer.dtype.numpy)
            self._table[slot] = results[buffer.number].ctypes.data
        return lent, results
