"""A schedule on a GPU: its kernels loaded, its buffers placed, and its step captured."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph.ir.expr import Source
from ...shape.spec import Array
from .. import cache
from ..compiler.jobs import NO_FAILURE, Buffer, Role
from ..compiler.memory import round_up
from ..compiler.schedule import Schedule
from ..device import StepFailed
from .emit import TARGET, CudaKernel, emit

if TYPE_CHECKING:
    from .device import CudaDevice

_TO_DEVICE, _TO_HOST = 1, 2
_LOADED_KERNEL_BYTES = 16 << 10  # a guess at what the driver keeps for a kernel and its graph node


def _load_kernels(kernels: Sequence[CudaKernel], device: CudaDevice) -> dict[str, Any]:
    """A RawKernel for each name. Each keeps its module loaded."""
    sources = {kernel.name: kernel.source for kernel in kernels}
    batches = cache.batches(sources)
    build = functools.partial(
        cache.build,
        toolchain=nvrtc.toolchain(device.arch),
        suffixes=(".cu", ".cubin"),
        compile=functools.partial(nvrtc.compile_cubin, arch=device.arch),
    )
    units = [nvrtc.translation_unit([sources[name] for name in names]) for names in batches]
    loaded = {}
    for names, path in zip(batches, cache.build_all(units, build), strict=True):
        module = device.xp.RawModule(path=str(path))
        loaded.update({name: module.get_function(name) for name in names})
    return loaded


@contextlib.contextmanager
def _garbage_left_alone() -> Iterator[None]:
    """A collection could free device memory or a module, which would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaExecutable:
    """The step's scratch is laid out as

        arena | device inputs and outputs | host inputs | status words | host outputs

    so one copy brings in the feeds and clears the status, and one takes out the status and results.
    """

    def __init__(
        self, schedule: Schedule, inputs: Sequence[Array], device: CudaDevice, captures: bool
    ) -> None:
        self._device = device
        self._schedule = schedule
        kernels = [emit(launch.nest) for launch in schedule.launches]
        loaded = _load_kernels(kernels, device)
        addresses = self._place(inputs)
        self._launches = [
            (
                loaded[kernel.name],
                (kernel.blocks,),
                (kernel.threads,),
                tuple(np.uint64(addresses[x]) for x in launch.nest.arrays),
            )
            for kernel, launch in zip(kernels, schedule.launches, strict=True)
        ]
        self.nbytes += _LOADED_KERNEL_BYTES * len(kernels)
        new_event = functools.partial(device.xp.cuda.Event, disable_timing=True)
        self._signals = {n: new_event() for launch in schedule.launches for n in launch.waits}
        self._fork, self._joins = new_event(), [new_event() for _ in range(1, schedule.streams)]
        self._marks: list[
            Any
        ] = []  # when timing: an event before each kernel, and one after the last
        self._graph = self._capture() if captures else None

    def _place(self, inputs: Sequence[Array]) -> dict[Source, int]:
        device, schedule = self._device, self._schedule
        buffers = schedule.buffers
        feeds = [x for x in buffers if x.role is Role.INPUT]
        passed = [x for x in (*feeds, *schedule.outputs) if not x.on_host]
        sections = [
            passed,
            [x for x in feeds if x.on_host],
            schedule.words,
            [x for x in schedule.outputs if x.on_host],
        ]
        offsets, bounds = dict(schedule.offsets), [schedule.arena_bytes]
        for section in sections:
            end = bounds[-1]
            for buffer in section:
                offsets[buffer] = end
                end += round_up(buffer.size * buffer.dtype.size, TARGET.alignment)
            bounds.append(end)
        _, feeds_at, words_at, results_at, end = bounds
        self._scratch = device.scratch(end)
        base = self._scratch.data.ptr
        self._staged_in, self._staged_out = (
            device.pinned(results_at - feeds_at),
            device.pinned(end - words_at),
        )
        self._staged_in[words_at - feeds_at :] = 0xFF
        self._upload = (
            base + feeds_at,
            self._staged_in.ctypes.data,
            self._staged_in.size,
            _TO_DEVICE,
        )
        self._download = (
            self._staged_out.ctypes.data,
            base + words_at,
            self._staged_out.size,
            _TO_HOST,
        )

        def view(buffer: Buffer, staging: Array, start: int) -> Array:
            dtype, at = buffer.dtype.numpy, offsets[buffer]
            if buffer in passed:
                return device.xp.ndarray(buffer.shape, dtype, self._scratch.data + at)
            return np.ndarray(buffer.shape, dtype, staging, at - start)

        self._feeds = [(x.number, x.on_host, view(x, self._staged_in, feeds_at)) for x in feeds]
        self._words = [view(x, self._staged_out, words_at) for x in schedule.words]
        self._results = [view(x, self._staged_out, words_at) for x in schedule.outputs]
        # A graph keeps nothing alive, so everything that it touches is held here.
        self._held = {x: inputs[x.number] for x in buffers if x.role is Role.RESIDENT}
        folded = {x: device.upload(x.value) for x in buffers if x.role is Role.FOLDED}
        self._held |= folded
        self.nbytes = sum(x.nbytes for x in (self._staged_in, self._staged_out, *folded.values()))
        addresses: dict[Source, int] = {x: base + offset for x, offset in offsets.items()}
        addresses.update({x: array.data.ptr for x, array in self._held.items()})
        return addresses

    def _enqueue(self) -> None:
        main, *side = streams = self._device.streams[: self._schedule.streams]
        self._copy(*self._upload)
        main.record(self._fork)
        for stream in side:
            stream.wait_event(self._fork)
        for number, launch in enumerate(self._schedule.launches):
            stream = streams[launch.stream]
            for source in launch.waits:
                stream.wait_event(self._signals[source])
            kernel, grid, block, args = self._launches[number]
            with stream:
                kernel(grid, block, args)
            if number in self._signals:
                stream.record(self._signals[number])
        for stream, join in zip(side, self._joins, strict=True):
            stream.record(join)
            main.wait_event(join)
        self._copy(*self._download)

    def start_timing(self) -> Sequence[float]:
        cuda = self._device.xp.cuda
        seconds = [cuda.get_elapsed_time(*pair) / 1e3 for pair in itertools.pairwise(self._marks)]
        self._marks = self._marks or [cuda.Event() for _ in range(len(self._launches) + 1)]
        return seconds

    def _enqueue_timed(self) -> None:
        """One kernel at a time, so that each one's time is its own."""
        main = self._device.streams[0]
        self._copy(*self._upload)
        main.record(self._marks[0])
        for (kernel, *arguments), mark in zip(self._launches, self._marks[1:], strict=True):
            kernel(*arguments)
            main.record(mark)
        self._copy(*self._download)

    def _copy(self, to: int, source: int, nbytes: int, kind: int) -> None:
        if nbytes:  # CuPy's own copies refuse to be captured
            self._device.xp.cuda.runtime.memcpyAsync(
                to, source, nbytes, kind, self._device.streams[0].ptr
            )

    def _capture(self) -> Any:
        main = self._device.streams[0]
        with _garbage_left_alone():
            main.begin_capture(self._device.xp.cuda.runtime.streamCaptureModeThreadLocal)
            try:
                self._enqueue()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # the streams are unusable until it ends
                    main.end_capture()
                raise
            return main.end_capture()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self._device.call(self._step, inputs)

    def _step(self, inputs: Sequence[Array]) -> list[Array]:
        device, main = self._device, self._device.streams[0]
        for number, on_host, view in self._feeds:
            view[...] = (
                device.download(inputs[number]) if on_host else device.upload(inputs[number])
            )
        try:
            if self._marks:
                self._enqueue_timed()
            elif self._graph is None:
                self._enqueue()
            else:
                self._graph.launch(main)
        finally:
            main.synchronize()  # the staging may be refilled as soon as this returns
        for word in self._words:
            if word != NO_FAILURE:
                raise StepFailed(int(word))
        return [view.copy() for view in self._results]
