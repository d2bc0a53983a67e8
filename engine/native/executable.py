"""A schedule on the CPU: its kernels loaded, and tables that the C runtime walks in one call."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence

import numpy as np

from ...graph.ir.expr import Source
from ...shape.spec import Array
from ...shape.symbolic import evaluate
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


class NativeCode:
    """A schedule's kernels, loaded. It knows no size and no address but those of code and constants."""

    def __init__(
        self, schedule: Schedule, device: Device, toolchain: Toolchain, threads: int
    ) -> None:
        self.schedule = schedule = pack_constants(schedule, panel_bytes(toolchain), device)
        self.device, self.threads, self.buffers = device, threads, schedule.buffers
        self.kernels = [
            emit(x.nests[0], toolchain, threads, schedule.scope) for x in schedule.launches
        ]
        entries = self._load(self.kernels, toolchain)
        self.folded = {
            x: np.require(x.value, requirements=["C", "A"])
            for x in self.buffers
            if x.role is Role.FOLDED
        }
        self.nbytes += sum(
            x.nbytes for x in self.folded if not isinstance(x, Panels)
        )  # those are shared
        # A step's table holds the arrays' addresses, and then `extras`: those of cores, and sizes.
        self.slot_of = {x: slot for slot, x in enumerate([*schedule.offsets, *self.buffers])}
        self.extras: list[int] = []
        starts = []
        slots: list[int] = []
        for kernel, launch in zip(self.kernels, schedule.launches, strict=True):
            starts.append(len(slots))
            slots += [self.slot_of[array] for array in launch.arrays]
            core = (
                [_permanent[toolchain.identity, kernel.core].address("core")] if kernel.core else []
            )
            for extra in (*core, *kernel.sizes):
                slots.append(len(self.slot_of) + len(self.extras))
                self.extras.append(extra)
        self._slots = np.array(slots, np.int64)
        self.calls = [
            (entries[kernel.name], self._slots.ctypes.data + 8 * start)
            for kernel, start in zip(self.kernels, starts, strict=True)
        ]
        self.run = _permanent[toolchain.identity, _RUNTIME].dll["run_step"]  # releases the GIL
        self.run.restype = None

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


class NativeExecutable(Executable):
    """Loaded code, bound to addresses and sizes."""

    def __init__(self, code: NativeCode, schedule: Schedule, inputs: Sequence[Array]) -> None:
        self._code, self.schedule, self.sources, self._run = code, schedule, code.sources, code.run
        addresses, slot_of, sizes = self._place(inputs), code.slot_of, schedule.sizes
        table = [addresses[x] for x in slot_of] + [evaluate(x, sizes) % 2**64 for x in code.extras]
        tasks = [
            (*call, *kernel.shares(code.threads, sizes))
            for call, kernel in zip(code.calls, code.kernels, strict=True)
        ]
        # These mirror the structs of runtime.h.
        self._table, self._tasks = np.array(table, np.uint64), np.array(tasks, np.uint64)
        step = (
            self._tasks.ctypes.data,
            len(tasks),
            max([1, *[parts for *_, parts in tasks]]),
            self._table.ctypes.data,
            self._scratch.ctypes.data,
            0,
        )
        self._step = np.array(step, np.uint64)
        self._step_address = ctypes.c_void_p(self._step.ctypes.data)
        self.nbytes = code.nbytes
        feeds = [x for x in code.buffers if x.role is Role.INPUT]
        self._copied_in = [(x.number, self._views[x]) for x in feeds if x in self._views]
        self._lent = [(x.number, slot_of[x]) for x in feeds if x not in self._views]
        self._results: list[Array] = [self._views.get(x) for x in schedule.outputs]
        self._fresh = [
            (x, schedule.shape(x), slot_of[x]) for x in schedule.outputs if x not in self._views
        ]

    def resized(self, sizes: Sequence[int], inputs: Sequence[Array]) -> Executable:
        other = NativeExecutable(self._code, self._code.schedule.at(sizes), inputs)
        other.nbytes = other._table.nbytes + other._tasks.nbytes
        return other

    def _place(self, inputs: Sequence[Array]) -> dict[Source, int]:
        """Scratch holds the calling thread's workspace, the arena, and the small inputs and outputs."""
        schedule, code = self.schedule, self._code
        offsets = {array: SCRATCH_BYTES + offset for array, offset in schedule.offsets.items()}
        end, passed = SCRATCH_BYTES + schedule.arena_bytes, []
        self._words = np.full(len(schedule.words), NO_FAILURE, np.uint32)
        self._all_passed, self._status = self._words.tobytes(), self._words.data
        self._held: dict[Buffer, Array] = {}
        addresses: dict[Source, int] = {}
        for buffer in code.buffers:
            nbytes = schedule.nbytes(buffer)
            if buffer.role is Role.RESIDENT:
                self._held[buffer] = inputs[buffer.number]
            elif buffer.role is Role.FOLDED:
                self._held[buffer] = code.folded[buffer]
            elif buffer.role is Role.STATUS:
                self._held[buffer] = self._words[buffer.number :]
            elif nbytes <= _SMALL_BYTES:
                passed.append(buffer)
                offsets[buffer], end = end, end + round_up(nbytes, TARGET.alignment)
            else:
                addresses[buffer] = 0  # filled in for each step
        self._scratch = code.device.scratch(end)
        self._views = {
            x: np.ndarray(schedule.shape(x), x.dtype.numpy, self._scratch, offsets[x])
            for x in passed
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
        for buffer, shape, slot in self._fresh:
            results[buffer.number] = np.empty(shape, buffer.dtype.numpy)
            self._table[slot] = results[buffer.number].ctypes.data
        return lent, results
