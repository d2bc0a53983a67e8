"""Many steps with the host running ahead: the next batch goes up while this one computes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ...shape.spec import Array
from ..runtime.device import StepFailed
from .gpu import Gpu
from .layout import Layout, Staging

_STEPS_IN_FLIGHT = 3


class _Slot:
    """What one step in flight has to itself."""

    def __init__(self, layout: Layout, device: Gpu) -> None:
        self.staging = Staging(layout, device)
        self.landing = device.xp.empty(max(layout.words_at - layout.feeds_at, 1), np.uint8)
        self.landed, self.finished = (device.xp.cuda.Event(disable_timing=True) for _ in range(2))
        self.step = 0


class Pipeline:
    """The status is not cleared between steps, so after a failed check no step writes a variable."""

    def __init__(self, layout: Layout, device: Gpu) -> None:
        self._layout, self._device = layout, device
        self._slots = [_Slot(layout, device) for _ in range(_STEPS_IN_FLIGHT)]

    def run(
        self,
        kernels: Callable[[], None],
        stacks: Sequence[Array],
        results: Sequence[Array],
        steps: range,
    ) -> None:
        main, uploads = self._device.streams[0], self._device.upload_stream
        main.synchronize()  # the slots' memory may have been in use there
        flying: deque[_Slot] = deque()
        try:
            for step in steps:
                if len(flying) == len(self._slots):
                    self._collect(flying.popleft(), results)
                flying.append(self._slots[step % len(self._slots)])
                self._send_feeds(flying[-1], step, stacks)
                kernels()
                self._request_results(flying[-1], results)
            while flying:
                self._collect(flying.popleft(), results)
        finally:
            uploads.synchronize()
            main.synchronize()

    def _send_feeds(self, slot: _Slot, step: int, stacks: Sequence[Array]) -> None:
        layout, device, staging = self._layout, self._device, slot.staging
        main, uploads, slot.step = device.streams[0], device.upload_stream, step
        from_host = [pair for pair in staging.feeds if isinstance(stacks[pair[0]], np.ndarray)]
        if from_host:
            for number, view in from_host:
                view[...] = stacks[number][step]
            landing, nbytes = slot.landing.data.ptr, layout.words_at - layout.feeds_at
            device.copy(landing, staging.inward_at, nbytes, "to device", uploads)
            main.wait_event(uploads.record(slot.landed))
            device.copy(layout.base + layout.feeds_at, landing, nbytes, "on device", main)
        for x in layout.feeds:
            if not isinstance(stacks[x.number], np.ndarray):
                layout.on_device[x][...] = stacks[x.number][step]

    def _request_results(self, slot: _Slot, results: Sequence[Array]) -> None:
        layout, device = self._layout, self._device
        main, end = device.streams[0], layout.end
        for x, stack in zip(layout.outputs, results, strict=True):
            if not x.on_host:
                stack[slot.step] = layout.on_device[x]
        status = layout.base + layout.words_at
        device.copy(slot.staging.outward_at, status, end - layout.words_at, "to host", main)
        main.record(slot.finished)

    def _collect(self, slot: _Slot, results: Sequence[Array]) -> None:
        slot.finished.synchronize()
        if (code := slot.staging.failure()) is not None:
            raise StepFailed(code, slot.step)
        for view, stack in zip(slot.staging.results, results, strict=True):
            if view is not None:
                stack[slot.step] = view
