"""Branches and loops on a GPU. The host unrolls them onto a stream, and waits only to learn a decision."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...graph.ir.expr import Source
from ...shape.spec import Array
from ...shape.symbolic import evaluate
from ..compiler.jobs import NO_FAILURE, OUT_OF_ROOM
from ..compiler.schedule import Launch, Nested, Part
from .capture import capture
from .gpu import Gpu
from .launches import Bind, Enqueue

Around = Callable[[Launch, Enqueue], None]  # stands in for enqueueing a kernel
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
    """With `captures`, a body that needs no decision is replayed as a graph."""

    def __init__(self, device: Gpu, bind: Bind, sizes: Sequence[int], captures: bool) -> None:
        self._device, self._bind, self._sizes, self._captures = device, bind, sizes, captures
        self._graphs: dict[Hashable, Any] = {}

    @functools.cached_property
    def _pinned(self) -> Array:
        """Eight bytes each for a decision, a status word, and the code for want of room."""
        block = self._device.pinned(24)
        block[16:].view(np.uint32)[...] = OUT_OF_ROOM
        return block

    def _arguments(self, launch: Launch, addresses: Mapping[Source, int]) -> list[int]:
        return [addresses[x] + evaluate(at, self._sizes) for x, at in launch.nested_arguments]

    def _addresses(self, part: Part, arguments: Sequence[int], turn: int) -> dict[Source, int]:
        return {
            x: arguments[number]
            + evaluate(offset, self._sizes)
            + turn * evaluate(stride, self._sizes)
            for x, (number, offset, stride) in part.places.items()
        }

    def each_once(
        self, launches: Sequence[Launch], addresses: Mapping[Source, int]
    ) -> Iterator[tuple[Launch, Mapping[Source, int]]]:
        """Every kernel that may run, with its addresses in the first turn."""
        for launch in launches:
            if not (routine := launch.nested):
                yield launch, addresses
            elif evaluate(routine.most_turns, self._sizes) != 0:
                for part in routine.bodies:
                    inner = self._addresses(part, self._arguments(launch, addresses), 0)
                    yield from self.each_once(part.schedule.launches, inner)

    def enqueue(
        self,
        launch: Launch,
        addresses: Mapping[Source, int],
        stream: Any,
        around: Around | None = None,
    ) -> None:
        if not (routine := launch.nested):
            enqueue = self._bind(launch, addresses)
            return around(launch, enqueue) if around else enqueue(stream)
        arguments = self._arguments(launch, addresses)
        self._run(routine.enter, arguments, 0, stream, around)
        if routine.is_loop:
            for turn in self._turns(routine, arguments, stream) if routine.bodies else ():
                self._run(routine.bodies[0], arguments, turn, stream, around)
        elif (taken := self._read(routine, arguments, np.bool_, stream)) is not None:
            self._run(routine.bodies[0 if taken else 1], arguments, 0, stream, around)

    def _turns(self, routine: Nested, arguments: Sequence[int], stream: Any) -> Iterator[int]:
        count, most = (evaluate(x, self._sizes) for x in (routine.count, routine.most_turns))
        if routine.is_counted and count is None:
            count = self._read(routine, arguments, np.int64, stream) or 0
        for turn in (
            itertools.count() if count is None else range(count)[:: -1 if routine.reverse else 1]
        ):
            if count is None and not self._read(routine, arguments, np.bool_, stream):
                return
            if routine.status is not None and most is not None and turn >= most:
                code = self._pinned.ctypes.data + 16
                self._device.copy(arguments[routine.status], code, 4, "to device", stream)
                return
            yield turn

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
        self, part: Part, arguments: Sequence[int], turn: int, stream: Any, around: Around | None
    ) -> None:
        launches, addresses = part.schedule.launches, self._addresses(part, arguments, turn)
        key, captures = (id(part), *addresses.values()), self._captures and not around

        def enqueue_all() -> None:
            for launch in launches:
                self.enqueue(launch, addresses, stream, around)

        is_new = captures and key not in self._graphs and len(self._graphs) < _MOST_GRAPHS
        if is_new and 1 < launch_count(launches, self._sizes) <= MOST_CAPTURED:
            self._captures = False  # captures do not nest
            try:
                self._graphs[key] = capture(self._device, enqueue_all)
            finally:
                self._captures = True
        if captures and key in self._graphs:
            self._graphs[key].launch(stream)
        else:
            enqueue_all()
