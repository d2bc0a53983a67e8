"""A schedule on the CPU: its kernels loaded, and tables that the C runtime walks in one call."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...graph.forking import between_forks
from ...graph.ir.expr import Source
from ...shape import dtypes
from ...shape.spec import Array, Spec
from ...shape.symbolic import evaluate
from ..building import Build
from ..compiler.jobs import NO_FAILURE, Buffer, Role
from ..compiler.passes.arena import round_up
from ..compiler.schedule import Schedule
from ..cores import usable_cores
from ..runtime.device import Code, Device, Executable, StepFailed
from ..runtime.mpi import world
from .core import panel_bytes
from .emit import TARGET, emit
from .functions import KERNEL_BYTES, SCRATCH_BYTES, CKernel, Function
from .panels import Panels, pack_constants
from .tasks import Order, Tasks
from .toolchain import Library, Toolchain

MAX_THREADS = 256
RUNTIME = Function(
    "run_step",
    f"#define MAX_THREADS {MAX_THREADS}\n#define KERNEL_BYTES {KERNEL_BYTES}\n"
    f'#define SCRATCH_BYTES {SCRATCH_BYTES}\n#include "runtime.h"\n',
    is_library=True,
)
_CACHED_BYTES = 1 << 20  # of a step's arrays, that stay in each core's cache
_SMALL_BYTES = 64 << 10  # up to here, copying an array is quicker than finding its address

# The runtime and the GEMM cores, by toolchain and source. Threads run in them, so they never unload.
_permanent: dict[tuple[str, str], Library] = {}


def thread_count() -> int:
    """This rank's share of what the CPU affinity and quota allow, and no more than OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(
        usable_cores(world.core_sharers, world.quota_sharers),
        MAX_THREADS,
        int(limit) if limit.isdecimal() and int(limit) else MAX_THREADS,
    )


def missing(libraries: Iterable[Function], toolchain: Toolchain) -> list[str]:
    return [x.source for x in libraries if (toolchain.identity, x.source) not in _permanent]


class NativeCode(Code):
    """It knows no size and no address but those of code and constants."""

    def __init__(
        self, schedule: Schedule, device: Device, toolchain: Toolchain, threads: int
    ) -> None:
        self.schedule = schedule = pack_constants(schedule, panel_bytes(toolchain), device)
        self.device, self.threads, self.buffers = device, threads, schedule.buffers
        touched = schedule.arena_bytes + sum(map(schedule.nbytes, self.buffers))
        is_cold = touched > _CACHED_BYTES * threads
        kernels = [
            emit(x.nests[0], toolchain, 1, schedule.scope)
            if inside and inside[-1].chain
            else emit(x.nests[0], toolchain, threads, schedule.scope, is_cold)
            for x, inside in schedule.walk()
        ]
        self._toolchain = toolchain
        self._calls_lapack = any(x.function.calls_lapack for x in kernels)
        self._functions = dict.fromkeys([RUNTIME, *[x for y in kernels for x in y.functions]])
        generated = [x.source for x in self._functions if not x.is_library]
        libraries = missing([x for x in self._functions if x.is_library], toolchain)
        self._build: Build | None = Build(toolchain.compiler, generated, libraries)
        self.sources = {"source.c": "\n".join(generated)}
        self.folded = {
            x: np.require(x.value, requirements=["C", "A"])
            for x in self.buffers
            if x.role is Role.FOLDED
        }
        self.nbytes = sum(x.nbytes for x in self.folded if not isinstance(x, Panels))  # not shared
        self._listed = Tasks(schedule, kernels, threads)
        self.slot_of, self.tasks = self._listed.slot_of, self._listed.tasks
        self._slots = np.array([slot for task in self.tasks for slot in task.slots], np.int64)
        self._pauses = any(task.does is Order.NEXT for task in self.tasks)
        self._scratch: Array = None

    @property
    def failure(self) -> BaseException | None:
        return self._build.failure if self._build else None

    def bind(self, sizes: Sequence[int], inputs: Sequence[Array]) -> Executable:
        if self._build:
            self._link(self._build.wait())
            self._build = None
        return NativeExecutable(self, self.schedule.at(sizes), inputs)

    def _link(self, paths: Mapping[str, Path]) -> None:
        libraries = {path: Library(path) for path in set(paths.values())}
        self._libraries, identity, addresses = set(), self._toolchain.identity, {}
        for x in self._functions:
            if x.is_library and x.source in paths:
                _permanent.setdefault((identity, x.source), libraries[paths[x.source]])
            library = _permanent[identity, x.source] if x.is_library else libraries[paths[x.source]]
            addresses[x] = library.address(x.name)
            if not x.is_library:
                self._libraries.add(library)
        self.nbytes += sum(library.nbytes for library in self._libraries)
        self.extras = [addresses[x] if isinstance(x, Function) else x for x in self._listed.extras]
        starts = itertools.accumulate([len(task.slots) for task in self.tasks], initial=0)
        self.calls = [
            (
                addresses[does.function] if isinstance(does, CKernel) else 0,
                self._slots.ctypes.data + 8 * start,
            )
            for (does, *_), start in zip(self.tasks, starts, strict=False)
        ]
        runtime = _permanent[identity, RUNTIME.source].dll
        self.run: Any = runtime["run_step"]  # both release the GIL
        self.resume: Any = runtime["resume_step"]
        if self._calls_lapack:
            self.run, self.resume = between_forks(self.run), between_forks(self.resume)

    def scratch(self, nbytes: int) -> Array:
        """A loop has its own, since a signal handler may run other steps while it pauses."""
        if not self._pauses:
            return self.device.scratch(nbytes)
        if self._scratch is None or self._scratch.size < nbytes:
            size = nbytes if self._scratch is None else max(nbytes, self._scratch.size * 5 // 4)
            self._scratch = self.device.empty(Spec(dtypes.uint8, (size,)))
            self.nbytes += size
        return self._scratch


class NativeExecutable(Executable):
    code: NativeCode

    def __init__(self, code: NativeCode, schedule: Schedule, inputs: Sequence[Array]) -> None:
        self.code, self.schedule, self._run = code, schedule, code.run
        addresses, slot_of, sizes = self._place(inputs), code.slot_of, schedule.sizes
        table = [addresses[x] for x in slot_of] + [evaluate(x, sizes) % 2**64 for x in code.extras]
        numbers = [task.numbers(code.threads, sizes) for task in code.tasks]
        tasks = [(*call, *rest) for call, rest in zip(code.calls, numbers, strict=True)]
        threads = [x[1] for x, task in zip(numbers, code.tasks, strict=True) if task.is_shared]
        # These mirror the structs of runtime.h.
        self._table, self._tasks = np.array(table, np.uint64), np.array(tasks, np.uint64)
        step = (
            self._tasks.ctypes.data,
            len(tasks),
            max([1, *threads]),
            self._table.ctypes.data,
            self._scratch.ctypes.data,
            0,
            0,
        )
        self._step = np.array(step, np.uint64)
        self._step_address = ctypes.c_void_p(self._step.ctypes.data)
        self.nbytes = self._table.nbytes + self._tasks.nbytes
        feeds = [x for x in code.buffers if x.role is Role.INPUT]
        self._copied_in = [(x.number, self._views[x]) for x in feeds if x in self._views]
        self._lent = [(x.number, slot_of[x]) for x in feeds if x not in self._views]
        self._results: list[Array] = [self._views.get(x) for x in schedule.outputs]
        self._fresh = [
            (x, schedule.shape(x), slot_of[x]) for x in schedule.outputs if x not in self._views
        ]

    def _place(self, inputs: Sequence[Array]) -> dict[Source, int]:
        """Scratch holds the calling thread's workspace, the arena, and the small inputs and outputs."""
        schedule, code = self.schedule, self.code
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
        self._scratch = code.scratch(end)
        self._views = {
            x: np.ndarray(schedule.shape(x), x.dtype.numpy, self._scratch, offsets[x])
            for x in passed
        }
        base = self._scratch.ctypes.data
        addresses.update({array: base + offset for array, offset in offsets.items()})
        addresses.update({buffer: array.ctypes.data for buffer, array in self._held.items()})
        return addresses

    def timed(self, inputs: Sequence[Array], seconds: list[float]) -> list[Array]:
        ticks = np.zeros(len(self._tasks), np.int64)
        try:
            self._step[-2] = ticks.ctypes.data
            return self(inputs)
        finally:
            self._step[-2] = 0
            seconds += [
                tick / 1e9
                for tick, (entry, _) in zip(ticks.tolist(), self.code.calls, strict=True)
                if entry
            ]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        for number, view in self._copied_in:
            view[...] = inputs[number]
        results = self._results
        if self._lent or self._fresh:
            _held, results = self._point_at_large(inputs)  # alive until the step is over
        try:
            if self._run(self._step_address):
                while self.code.resume(self._step_address):
                    pass  # Python handles signals between the calls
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
            value = np.asarray(inputs[number])
            lent.append(value if value.flags.c_contiguous and value.flags.aligned else value.copy())
            self._table[slot] = lent[-1].ctypes.data
        for buffer, shape, slot in self._fresh:
            results[buffer.number] = np.empty(shape, buffer.dtype.numpy)
            self._table[slot] = results[buffer.number].ctypes.data
        return lent, results
