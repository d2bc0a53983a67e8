"""A schedule on a GPU: its kernels loaded, its buffers placed, and its step captured."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ...shape.spec import Array
from ..compiler.schedule import Schedule
from ..device import Executable, StepFailed
from .launches import Launches, library_call
from .layout import Layout, Staging
from .pipelining import Pipeline

if TYPE_CHECKING:
    from .device import CudaDevice

_LOADED_KERNEL_BYTES = 16 << 10  # a guess at what the driver keeps for a kernel and its graph node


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


class CudaExecutable(Executable):
    """A step between host arrays is one graph, copies included. Any other has a graph of just the
    kernels, and makes the copies that it needs around that.
    """

    def __init__(
        self, schedule: Schedule, inputs: Sequence[Array], device: CudaDevice, captures: bool
    ) -> None:
        self._device, self._schedule, self._captures = device, schedule, captures
        self._main = device.streams[0]
        launches = Launches(schedule.launches, device)
        self._layout = layout = Layout(schedule, inputs, device)
        self._staging = Staging(layout, device)
        self._launches = launches.bind(layout.addresses, layout.workspaces)
        self.nbytes = layout.folded_bytes + layout.end - layout.feeds_at
        self.nbytes += _LOADED_KERNEL_BYTES * len(self._launches)
        self._passed = [x for x in layout.feeds if not x.on_host]
        self._meets_host = layout.end > layout.feeds_at or not captures
        new_event = functools.partial(device.xp.cuda.Event, disable_timing=True)
        self._signals = {n: new_event() for launch in schedule.launches for n in launch.waits}
        self._fork, self._joins = new_event(), [new_event() for _ in range(1, schedule.streams)]
        self._marks: list[Any] = []  # when timing: an event before each kernel, and one at the end
        self._pipeline: Pipeline | None = None
        # A library loads its code in its first call, which a capture would refuse. Such a call
        # writes only scratch, so it can run on whatever is there.
        for launch, enqueue in zip(schedule.launches, self._launches, strict=True):
            if library_call(launch) and not launch.nests[0].is_collective:
                enqueue(self._main)
        self._whole_step = self._replayable(self._enqueue_with_copies)

    @functools.cached_property
    def _kernels_only(self) -> Callable[[], None]:
        return self._replayable(self._enqueue_kernels)

    def _replayable(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        if not self._captures:
            return enqueue
        main = self._main
        with _garbage_left_alone():
            main.begin_capture(self._device.xp.cuda.runtime.streamCaptureModeThreadLocal)
            try:
                enqueue()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # the streams are unusable until it ends
                    main.end_capture()
                raise
            return functools.partial(main.end_capture().launch, main)

    def _enqueue_kernels(self) -> None:
        main, *side = streams = self._device.streams[: self._schedule.streams]
        if self._marks:  # one kernel at a time, so that each one's time is its own
            main.record(self._marks[0])
            for enqueue, mark in zip(self._launches, self._marks[1:], strict=True):
                enqueue(main)
                main.record(mark)
            return
        main.record(self._fork)
        for stream in side:
            stream.wait_event(self._fork)
        for number, launch in enumerate(self._schedule.launches):
            stream = streams[launch.stream]
            for source in launch.waits:
                stream.wait_event(self._signals[source])
            self._launches[number](stream)
            if number in self._signals:
                stream.record(self._signals[number])
        for stream, join in zip(side, self._joins, strict=True):
            stream.record(join)
            main.wait_event(join)

    def _enqueue_with_copies(self) -> None:
        self._upload(self._layout.feeds_at, self._layout.results_at)
        self._enqueue_kernels()
        self._download(self._layout.end)

    def _upload(self, start: int, end: int) -> None:
        source = self._staging.inward_at + start - self._layout.feeds_at
        self._device.copy(self._layout.base + start, source, end - start, "to device", self._main)

    def _download(self, end: int) -> None:
        base, start = self._layout.base, self._layout.words_at
        self._device.copy(
            self._staging.outward_at, base + start, end - start, "to host", self._main
        )

    def start_timing(self) -> Sequence[float]:
        cuda = self._device.xp.cuda
        seconds = [cuda.get_elapsed_time(*pair) / 1e3 for pair in itertools.pairwise(self._marks)]
        self._marks = self._marks or [cuda.Event() for _ in range(len(self._launches) + 1)]
        self._whole_step, self._meets_host = self._enqueue_with_copies, True
        self._kernels_only = self._enqueue_kernels
        return seconds

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self._device.call(self._step, inputs)

    def _step(self, inputs: Sequence[Array]) -> list[Array]:
        device, layout, staging = self._device, self._layout, self._staging
        for x in self._passed:
            layout.on_device[x][...] = device.upload(inputs[x.number])
        keeps_results = is_mixed = device.keeps_results
        for number, view in staging.feeds:
            if isinstance(inputs[number], device.xp.ndarray):
                is_mixed = True
            else:
                view[...] = inputs[number]
        try:
            if is_mixed:
                self._enqueue_mixed(inputs, keeps_results)
            else:
                self._whole_step()
        finally:
            if self._meets_host:  # the staging may be refilled as soon as this returns
                self._main.synchronize()
        if (code := staging.failure()) is not None:
            raise StepFailed(code)
        return [
            (layout.on_device[x] if keeps_results or view is None else view).copy()
            for x, view in zip(layout.outputs, staging.results, strict=True)
        ]

    def _enqueue_mixed(self, inputs: Sequence[Array], keeps_results: bool) -> None:
        layout = self._layout
        for x in layout.feeds:
            if x.on_host and isinstance(inputs[x.number], self._device.xp.ndarray):
                layout.on_device[x][...] = inputs[x.number]
            elif x.on_host:
                self._upload(layout.offsets[x], layout.offsets[x] + x.nbytes)
        self._upload(layout.words_at, layout.results_at)
        self._kernels_only()
        self._download(layout.results_at if keeps_results else layout.end)

    def run_ahead(self, stacks: Sequence[Array], results: Sequence[Array], steps: range) -> bool:
        if not self._schedule.failure_is_sticky:
            return False
        self._pipeline = self._pipeline or Pipeline(self._layout, self._device, self._kernels_only)
        self._upload(self._layout.words_at, self._layout.results_at)
        self._pipeline.run(stacks, results, steps)
        return True
