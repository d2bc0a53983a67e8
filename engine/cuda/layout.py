"""Where a step's arrays lie on the GPU, and the pinned memory that those from the host pass through."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.ir.expr import Source
from ...shape.spec import Array
from ..compiler.jobs import NO_FAILURE, Buffer, Role
from ..compiler.passes.arena import round_up
from ..compiler.schedule import Schedule
from .gpu import Gpu
from .launches import library_call
from .mapped import Report
from .target import TARGET


class Layout:
    """The step's scratch is

        arena | workspaces | device inputs and outputs | host inputs | status words | host outputs

    so one copy brings in the feeds and clears the status, and one takes out the status and results.
    """

    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[Array],
        folded: Mapping[Buffer, Array],
        device: Gpu,
    ) -> None:
        self.schedule = schedule
        buffers = schedule.buffers
        self.feeds = [x for x in buffers if x.role is Role.INPUT]
        self.words, self.outputs = schedule.words, schedule.outputs
        self.offsets, end = dict(schedule.offsets), schedule.arena_bytes
        workspaces = []
        for stream in range(schedule.streams):  # calls on different streams may overlap
            calls = [library_call(x) for x in schedule.kernels if x.stream == stream]
            workspaces.append(end)
            end += round_up(
                max([0, *[x.at(schedule.sizes).workspace_bytes for x in calls if x]]),
                TARGET.alignment,
            )
        bounds = []
        for section in (
            [x for x in (*self.feeds, *self.outputs) if not x.on_host],
            [x for x in self.feeds if x.on_host],
            self.words,
            [x for x in self.outputs if x.on_host],
        ):
            for buffer in section:
                self.offsets[buffer] = end
                end += round_up(schedule.nbytes(buffer), TARGET.alignment)
            bounds.append(end)
        self.feeds_at, self.words_at, self.results_at, self.end = bounds
        # Where results are copied after all, a report is of no use, and goes beside its word.
        self.reports = [x for x in buffers if isinstance(x, Report)]
        self.offsets |= {x: self.offsets[x.word] + x.nbytes for x in self.reports}
        scratch = self._scratch = device.scratch(end + 1)  # so that empty arrays are inside it too
        self.base = scratch.data.ptr
        self.on_device = {
            x: device.xp.ndarray(schedule.shape(x), x.dtype.numpy, scratch.data + self.offsets[x])
            for x in (*self.feeds, *self.outputs)
        }
        # A graph keeps nothing alive, so everything that it touches is held here.
        self._held = {x: inputs[x.number] for x in buffers if x.role is Role.RESIDENT}
        self._held.update(folded)
        self.workspaces = [self.base + offset for offset in workspaces]
        self.addresses: dict[Source, int] = {x: self.base + at for x, at in self.offsets.items()}
        self.addresses.update({x: array.data.ptr for x, array in self._held.items()})


class Staging:
    """One step's pinned copies of the host inputs, the status words and the host outputs."""

    def __init__(self, layout: Layout, device: Gpu) -> None:
        self.inward = device.pinned(layout.results_at - layout.feeds_at)
        self.outward = device.pinned(layout.end - layout.words_at)
        self.inward[layout.words_at - layout.feeds_at :] = 0xFF
        self.inward_at, self.outward_at = self.inward.ctypes.data, self.outward.ctypes.data

        def view(x: Buffer, block: Array, start: int) -> Array:
            return np.ndarray(
                layout.schedule.shape(x), x.dtype.numpy, block, layout.offsets[x] - start
            )

        self.feeds = [
            (x.number, view(x, self.inward, layout.feeds_at)) for x in layout.feeds if x.on_host
        ]
        self.results = [
            view(x, self.outward, layout.words_at) if x.on_host else None for x in layout.outputs
        ]
        self._words = [view(x, self.outward, layout.words_at) for x in layout.words]
        self.outward[: layout.results_at - layout.words_at] = 0  # a failure, until a step reports
        places = {x: x for x in layout.outputs if x.on_host} | {x: x.word for x in layout.reports}
        self.addresses: dict[Source, int] = {  # for kernels that write here themselves
            x: self.outward_at + layout.offsets[place] - layout.words_at
            for x, place in places.items()
        }

    def failure(self) -> int | None:
        """The code of the first check that failed."""
        for word in self._words:
            if word != NO_FAILURE:
                return int(word)
        return None
