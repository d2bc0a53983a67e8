"""A schedule on a GPU: its kernels loaded, its buffers placed, and its step captured."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from ...shape.errors import CompileError
from ...shape.spec import Array
from ..compiler.jobs import Role
from ..compiler.passes.arena import ceil_div
from ..compiler.schedule import Launch, Schedule
from ..runtime.device import Code, Executable, StepFailed
from .capture import capture
from .control_flow import MOST_CAPTURED, Walker, launch_count
from .gpu import Gpu
from .launches import Enqueue, Launches, library_call
from .layout import Layout, Staging
from .libraries.base import is_library_error, is_out_of_memory
from .mapped import with_mapped_results
from .run_ahead import Pipeline

_CHUNK_BYTES, _MOST_CHUNKS = 256 << 10, 16  # the least in one, and the most for one feed
_LOADED_KERNEL_BYTES = 16 << 10  # a guess at what the driver keeps for a kernel and its graph node
_GRAPH_NODE_BYTES = 2 << 10  # and for each further node, as in the turns of a loop


@contextlib.contextmanager
def loading(device: Gpu) -> Iterator[None]:
    """Report a library's errors as a step that cannot be loaded."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from None
        if is_library_error(error):
            raise CompileError(f"{device.name} could not load a compiled step: {error}") from error
        raise


class CudaCode(Code):
    """It knows no size, and no address but those of its constants."""

    def __init__(
        self, schedule: Schedule, device: Gpu, captures: bool, may_map: Callable[[], bool]
    ) -> None:
        mapped = with_mapped_results(schedule, device.target.max_arguments // 2)
        mapped = mapped if mapped and may_map() else None
        self.schedule = schedule = mapped or schedule
        self.device, self.captures, self.maps = device, captures, bool(mapped)
        self.launches = Launches(schedule.kernels, device, schedule.scope)
        self.sources = {"source.cu": self.launches.source}
        self.folded = {x: device.upload(x.value) for x in schedule.buffers if x.role is Role.FOLDED}
        self.nbytes = sum(x.nbytes for x in self.folded)

    def bind(self, sizes: Sequence[int], inputs: Sequence[Array]) -> Executable:
        with loading(self.device):
            return CudaExecutable(self, self.schedule.at(sizes), inputs)


class CudaExecutable(Executable):
    """A step between host arrays is one graph, copies included. Any other has a graph of just the
    kernels, and makes the copies that it needs around that.
    """

    code: CudaCode
    _may_be_running = False
    _abandoned: ClassVar[list[CudaExecutable]] = []

    def __init__(self, code: CudaCode, schedule: Schedule, inputs: Sequence[Array]) -> None:
        device, count = code.device, launch_count(schedule.launches, schedule.sizes)
        captures = code.captures and count <= max(MOST_CAPTURED, len(schedule.launches))
        self.code, self._device, self.schedule, self._captures = code, device, schedule, captures
        self._main = device.streams[0]
        self._layout = layout = Layout(schedule, inputs, code.folded, device)
        self._staging = Staging(layout, device)
        bind = code.launches.binder(layout.workspaces, schedule.sizes)
        self._walker = Walker(device, bind, schedule.sizes, code.captures and not captures)
        self._bind = bind
        self._launches: dict[bool, list[Enqueue]] = {}  # by whether they write to the host
        self.nbytes = layout.end - layout.feeds_at
        self.nbytes += _LOADED_KERNEL_BYTES * len(schedule.kernels)
        self.nbytes += _GRAPH_NODE_BYTES * int(
            min(count, MOST_CAPTURED) if count > len(schedule.kernels) else 0
        )
        self._passed = [x for x in layout.feeds if not x.on_host]
        self._meets_host = layout.end > layout.feeds_at or not captures
        new_event = functools.partial(device.xp.cuda.Event, disable_timing=True)
        self._signals = {n: new_event() for launch in schedule.launches for n in launch.waits}
        self._fork, self._joins = new_event(), [new_event() for _ in range(1, schedule.streams)]
        self._pipeline: Pipeline | None = None
        # A library loads its code in its first call, which a capture would refuse. Such a call
        # writes only scratch, so it can run on whatever is there.
        for launch, addresses in self._walker.each_once(schedule.launches, layout.addresses):
            if library_call(launch) and not launch.nests[0].is_collective:
                self._may_be_running = True
                bind(launch, addresses)(self._main)
        self._graphs: dict[Callable[[CudaExecutable], None], Any] = {}
        if captures:
            self._capture(CudaExecutable._enqueue_with_copies)

    def __del__(self) -> None:
        """Code and memory must outlast the steps in flight, and stay if those will never end."""
        if self._may_be_running:
            try:
                self._device.call(self._device.synchronize)
            except Exception:
                self._abandoned.append(self)

    def _capture(self, enqueue: Callable[[CudaExecutable], None]) -> Any:
        return self._graphs.setdefault(enqueue, capture(self._device, lambda: enqueue(self)))

    def _replay(self, enqueue: Callable[[CudaExecutable], None]) -> None:
        """It takes no bound method, since keeping one would delay unloading until a collection."""
        if self._captures:
            (self._graphs.get(enqueue) or self._capture(enqueue)).launch(self._main)
        else:
            enqueue(self)

    def _bound(self, maps: bool) -> list[Enqueue]:
        if maps not in self._launches:
            addresses = self._layout.addresses | (self._staging.addresses if maps else {})
            self._launches[maps] = [
                functools.partial(self._walker.enqueue, x, addresses)
                if x.nested
                else self._bind(x, addresses)
                for x in self.schedule.launches
            ]
        return self._launches[maps]

    def _enqueue_kernels(self, maps: bool = False) -> None:
        launches = self._bound(maps)
        main, *side = streams = self._device.streams[: self.schedule.streams]
        main.record(self._fork)
        for stream in side:
            stream.wait_event(self._fork)
        for number, launch in enumerate(self.schedule.launches):
            stream = streams[launch.stream]
            for source in launch.waits:
                stream.wait_event(self._signals[source])
            launches[number](stream)
            if number in self._signals:
                stream.record(self._signals[number])
        for stream, join in zip(side, self._joins, strict=True):
            stream.record(join)
            main.wait_event(join)

    def _enqueue_with_copies(self) -> None:
        self._upload(self._layout.feeds_at, self._layout.results_at)
        self._enqueue_kernels(self.code.maps)
        if not self.code.maps:
            self._download()

    def _upload(self, start: int, end: int) -> None:
        source = self._staging.inward_at + start - self._layout.feeds_at
        self._device.copy(self._layout.base + start, source, end - start, "to device", self._main)

    def _download(self) -> None:
        base, start, end = self._layout.base, self._layout.words_at, self._layout.end
        self._device.copy(
            self._staging.outward_at, base + start, end - start, "to host", self._main
        )

    def timed(self, inputs: Sequence[Array], seconds: list[float]) -> list[Array]:
        cuda, marks = self._device.xp.cuda, []

        def measure(launch: Launch, enqueue: Enqueue) -> None:
            start = self._main.record(cuda.Event())
            enqueue(self._main)
            marks.append((id(launch), start, self._main.record(cuda.Event())))

        def one_by_one() -> None:
            for launch in self.schedule.launches:
                self._walker.enqueue(launch, self._layout.addresses, self._main, measure)
            self._device.synchronize()
            totals = dict.fromkeys(map(id, self.schedule.kernels), 0.0)
            for key, start, end in marks:
                totals[key] += cuda.get_elapsed_time(start, end) / 1e3
            seconds.extend(totals.values())

        return self._device.call(self._step, inputs, one_by_one)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self._device.call(self._step, inputs, None)

    def _step(self, inputs: Sequence[Array], kernels: Callable[[], None] | None) -> list[Array]:
        device, layout, staging = self._device, self._layout, self._staging
        for x in self._passed:
            layout.on_device[x][...] = device.upload(inputs[x.number])
        for number, view in staging.feeds:
            if isinstance(inputs[number], device.xp.ndarray) or view.nbytes >= 2 * _CHUNK_BYTES:
                kernels = kernels or self._replay_kernels
            else:
                view[...] = inputs[number]
        self._may_be_running = True
        try:
            if kernels:
                self._enqueue_mixed(inputs, kernels)
            else:
                self._replay(CudaExecutable._enqueue_with_copies)
        finally:
            if self._meets_host:  # the staging may be refilled as soon as this returns
                device.synchronize()
                self._may_be_running = False
        if (code := staging.failure()) is not None:
            raise StepFailed(code)
        return [
            (layout.on_device[x] if view is None else view).copy()
            for x, view in zip(layout.outputs, staging.results, strict=True)
        ]

    def _enqueue_mixed(self, inputs: Sequence[Array], kernels: Callable[[], None]) -> None:
        layout, views = self._layout, dict(self._staging.feeds)
        for x in layout.feeds:
            if x.on_host and isinstance(inputs[x.number], self._device.xp.ndarray):
                layout.on_device[x][...] = inputs[x.number]
            elif x.on_host:
                self._send(views[x.number], inputs[x.number], layout.offsets[x])
        self._upload(layout.words_at, layout.results_at)
        kernels()
        self._download()

    def _send(self, view: Array, value: Array, offset: int) -> None:
        """A large feed goes in chunks, each on its way while the host copies the next."""
        if view.nbytes < 2 * _CHUNK_BYTES:
            return self._upload(offset, offset + view.nbytes)
        if value.flags.c_contiguous:
            view, value = view.reshape(-1), value.reshape(-1)
        row_bytes = view.nbytes // len(view)
        rows = ceil_div(len(view), min(view.nbytes // _CHUNK_BYTES, _MOST_CHUNKS))
        for start in range(0, len(view), rows):
            end = min(start + rows, len(view))
            view[start:end] = value[start:end]
            self._upload(offset + start * row_bytes, offset + end * row_bytes)

    def _replay_kernels(self) -> None:
        self._replay(CudaExecutable._enqueue_kernels)

    def run_ahead(self, stacks: Sequence[Array], results: Sequence[Array], steps: range) -> bool:
        if not self.schedule.failure_is_sticky:
            return False
        self._pipeline = self._pipeline or Pipeline(self._layout, self._device)
        self._upload(self._layout.words_at, self._layout.results_at)
        self._pipeline.run(self._replay_kernels, stacks, results, steps)
        return True
