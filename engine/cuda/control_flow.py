"""Branches and loops on a GPU. The host unrolls them onto a stream, and waits only to learn a decision."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ...graph.ir.expr import Source
from ...shape.symbolic import evaluate, is_zero
from ..compiler.jobs import NO_FAILURE, OUT_OF_ROOM
from ..compiler.schedule import Launch, Nested, Part
from .gpu import Gpu

Enqueue = Callable[[Any], None]
Bind = Callable[[Launch, Mapping[Source, int]], Enqueue]
Capture = Callable[[Callable[[], None]], Any]
MOST_CAPTURED = 30_000  # launches in one graph
_MOST_GRAPHS = 1024  # of bodies, each at one set of addresses


def launch_count(launches: Sequence[Launch], sizes: Sequence[int]) -> float:
    """How many kernels run, or infinity if that depends on data."""
    total: float = 0
    for routine in (launch.nested for launch in launches):
        if not routine:
            total += 1
        elif routine.count is None:
            return float("inf")
        else:
            enter, *body = [launch_count(part.schedule.launches, sizes) for part in routine.parts]
            total += enter + sum(body) * max(evaluate(routine.count, sizes), 1)
    return total


class Walker:
    """With `capture`, a body that needs no decision is replayed as a graph."""

    def __init__(
        self, device: Gpu, bind: Bind, sizes: Sequence[int], capture: Capture | None
    ) -> None:
        self._device, self._bind, self._sizes, self._capture = device, bind, sizes, capture
        self._graphs: dict[Hashable, Any] = {}
        self._pinned = device.pinned(24)  # a decision, a status word, and the code for want of room
        self._pinned[16:20].view(np.uint32)[0] = OUT_OF_ROOM
        self.around_kernel: Callable[[Launch, Enqueue, Any], None] | None = None

    def enqueue(self, launch: Launch, addresses: Mapping[Source, int], stream: Any) -> None:
        routine = launch.nested
        if not routine:
            enqueue = self._bind(launch, addresses)
            self.around_kernel(launch, enqueue, stream) if self.around_kernel else enqueue(stream)
            return
        arguments = [addresses[x] + evaluate(at, self._sizes) for x, at in launch.nested_arguments]
        self._run(routine.enter, arguments, 0, stream, False)
        if routine.is_loop:
            self._loop(routine, arguments, stream)
        elif (taken := self._read(routine, arguments, np.bool_, stream)) is not None:
            self._run(routine.bodies[0 if taken else 1], arguments, 0, stream)

    def _loop(self, routine: Nested, arguments: Sequence[int], stream: Any) -> None:
        count = None if routine.count is None else evaluate(routine.count, self._sizes)
        if routine.is_counted and count is None:
            count = self._read(routine, arguments, np.int64, stream) or 0
        most = None if routine.most_turns is None else evaluate(routine.most_turns, self._sizes)
        turns = (
            itertools.count() if count is None else range(count)[:: -1 if routine.reverse else 1]
        )
        for turn in turns if routine.bodies else ():
            if count is None and not self._read(routine, arguments, np.bool_, stream):
                break
            if routine.status is not None and most is not None and turn >= most:
                self._device.copy(
                    arguments[routine.status], self._pinned.ctypes.data + 16, 4, "to device", stream
                )
                break
            self._run(routine.bodies[0], arguments, turn, stream)

    def _read(
        self, routine: Nested, arguments: Sequence[int], kind: Any, stream: Any
    ) -> int | None:
        """The routine's predicate, condition or count, or None if a check has failed."""
        assert routine.control is not None
        device, host, size = self._device, self._pinned.ctypes.data, np.dtype(kind).itemsize
        device.copy(host, arguments[routine.control], size, "to host", stream)
        if routine.status is not None:
            device.copy(host + 8, arguments[routine.status], 4, "to host", stream)
        stream.synchronize()
        if routine.status is not None and self._pinned[8:12].view(np.uint32)[0] != NO_FAILURE:
            return None
        return int(self._pinned[:size].view(kind)[0])

    def _run(
        self, part: Part, arguments: Sequence[int], turn: int, stream: Any, may_capture: bool = True
    ) -> None:
        launches, sizes = part.schedule.launches, self._sizes
        addresses = {
            x: arguments[number]
            + evaluate(offset, sizes)
            + (0 if is_zero(stride) else turn * evaluate(stride, sizes))
            for x, (number, offset, stride) in part.places.items()
        }

        def enqueue_all() -> None:
            for launch in launches:
                self.enqueue(launch, addresses, stream)

        capture = self._capture if may_capture and not self.around_kernel else None
        key = id(part), *addresses.values()
        if capture and key not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            if 1 < launch_count(launches, sizes) <= MOST_CAPTURED:
                try:
                    self._capture = None  # captures do not nest
                    self._graphs[key] = capture(enqueue_all)
                finally:
                    self._capture = capture
        self._graphs[key].launch(stream) if capture and key in self._graphs else enqueue_all()
