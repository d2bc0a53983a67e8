"""Small results that kernels write straight into the host's memory, which saves the step a copy."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...graph.ir.expr import load, loads
from ...graph.ir.index import Axis, Index
from ...shape.symbolic import is_symbolic
from ..compiler.jobs import Buffer, Role, Template
from ..compiler.loop_ir import Assign, Loop, Nest
from ..compiler.schedule import Launch, Schedule

_MOST_BYTES = 4096  # in all; a kernel's stores cross the bus in small pieces


@dataclass(eq=False, kw_only=True)
class Report(Buffer):
    """The host's copy of a status word."""

    word: Buffer


def _is_generated(launch: Launch) -> bool:
    return all(nest.routine is None or nest.kind == "chain" for nest in launch.nests)


def with_mapped_results(schedule: Schedule, most_arguments: int) -> Schedule | None:
    """The schedule with its status reported by a launch that follows every check, if it needs no copy."""
    launches, outputs = list(schedule.launches), {x for x in schedule.outputs if x.on_host}
    nbytes = sum(x.nbytes for x in outputs)
    if is_symbolic(nbytes) or nbytes > _MOST_BYTES or not (outputs or schedule.words):
        return None
    for launch in (x for x in launches if not outputs.isdisjoint(x.arrays)):
        nests = [x for nest in launch.nests for x in getattr(nest.routine, "nests", [nest])]
        reads = loads(*[statement.value for nest in nests for statement in nest.statements])
        is_read = any(getattr(x.source, "whole", x.source) in outputs for x in reads)
        if is_read or not _is_generated(launch) or any(nest.scatter for nest in nests):
            return None
    if not schedule.words:
        return schedule
    checks = [
        (launch.stream, number)
        for number, launch in enumerate(launches)
        if any(x in nest.written for nest in launch.nests for x in schedule.words)
    ]
    for number, launch in reversed(list(enumerate(launches))):
        fits = (
            _is_generated(launch) and len(launch.arrays) + 2 * len(schedule.words) <= most_arguments
        )
        if fits and all(launch.clock[stream] >= check for stream, check in checks):
            copies = tuple(
                Assign(Report(1, x.dtype, Role.OUTPUT, word=x), load(x, Index()), Index())
                for x in schedule.words
            )
            report = Nest(Template.MAP, (Axis("r", 1),), (Loop((), copies),))
            launches[number] = launch._replace(nests=(*launch.nests, report))
            return replace(schedule, launches=launches)
    return None
