"""What `Session.explain` returns."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from ...graph.picture import Picture, shortened
from ...shape.errors import OpError
from ...shape.spec import Spec
from ..compiler.counts import counts
from ..compiler.region import NotLowerable
from ..compiler.schedule import Launch, whole_of
from ..runtime.atomic import AtomicSegment
from ..runtime.control_flow import ControlFlowKernel
from ..runtime.executor import Plan
from ..runtime.segment import Segment


class KernelSummary(NamedTuple):
    template: str
    extents: tuple[int, ...]
    stream: int
    ops: tuple[str, ...]
    why_separate: str  # what kept it out of the kernel that it reads from
    parts: tuple[str, ...] = ()  # the template of each kernel that the launch holds
    after: tuple[int, ...] = ()  # the kernels whose results it reads
    inside: tuple[str, ...] = ()  # the branches and loops that it is in, the outermost first
    turns: int = 0  # of the chain that it is in; its extents are then those of one turn
    nbytes: int = 0  # that it reads and writes, over all of those turns
    operations: int = 0  # of arithmetic, likewise; a multiply-add counts twice


class Unfused(NamedTuple):
    op: str
    reason: str


@dataclass
class Explanation:
    """How a run executes once it is hot. Print it for a table."""

    device: str
    kernels: list[KernelSummary] = field(default_factory=list)
    op_by_op: list[Unfused] = field(default_factory=list)
    segments: int = 0
    streams: int = 0
    arena_bytes: int = 0
    live_bytes: int = 0  # the least that any arena could be

    @property
    def tier(self) -> str:
        if not self.segments:
            return "op by op"
        return "partly compiled" if self.op_by_op else "compiled"

    def __str__(self) -> str:
        from tqdm import tqdm

        lines = [
            f"{self.device}, {self.tier}: {len(self.kernels)} kernels in {self.segments} segments "
            f"on {self.streams} streams, arena {self.arena_bytes:,} bytes"
        ]
        for number, kernel in enumerate(self.kernels):
            inside = f"  in {' > '.join(kernel.inside)}" if kernel.inside else ""
            inside += f"  in a chain of {kernel.turns} turns" if kernel.turns else ""
            more = f" and {len(kernel.ops) - 3} more" if len(kernel.ops) > 3 else ""
            why = f"  [{kernel.why_separate}]" if kernel.why_separate else ""
            lines.append(
                f"{number:4} stream {kernel.stream}  {kernel.template:9} "
                f"{' x '.join(map(str, kernel.extents)):24} "
                f"{tqdm.format_sizeof(kernel.nbytes, 'B'):>6} "
                f"{tqdm.format_sizeof(kernel.operations, 'op'):>7}  "
                f"{', '.join(kernel.ops[:3])}{more}{inside}{why}"
            )
        reasons: dict[str, list[str]] = {}
        for op, reason in self.op_by_op:
            reasons.setdefault(reason, []).append(op)
        for reason, ops in reasons.items():
            more = f" and {len(ops) - 8} more" if len(ops) > 8 else ""
            lines.append(f"op by op, because {reason}: {', '.join(ops[:8])}{more}")
        return "\n".join(lines if self.op_by_op else [*lines, "nothing runs op by op"])

    def _picture(self) -> Picture:
        lines = str(self).splitlines()
        picture = Picture("\n".join([lines[0], *[x[:150] for x in lines[len(self.kernels) + 1 :]]]))
        for number, kernel in enumerate(self.kernels):
            heading = f"{number}: {kernel.template} {' x '.join(map(str, kernel.extents))}"
            last = shortened(kernel.ops[-1]) if kernel.ops else ""
            more = f" and {len(kernel.ops) - 1} more" if len(kernel.ops) > 1 else ""
            stream = [f"stream {kernel.stream}"] if self.streams > 1 else []
            picture.add(
                number, [heading, last + more, *stream], kernel.stream, ", ".join(kernel.ops)
            )
            picture.edges.update({(source, number): "" for source in kernel.after})
        return picture

    def _repr_svg_(self) -> str | None:
        return self._picture().for_notebook()


def place_of(inside: Sequence[Launch]) -> str:
    return "".join(f"{launch.kind}: " for launch in inside)


def explain(plan: Plan, specs: Sequence[Spec], device: str) -> Explanation:
    result = Explanation(device)
    _add_plan(result, plan, specs, ())
    return result


def _add_plan(
    result: Explanation, plan: Plan, specs: Sequence[Spec], inside: tuple[str, ...]
) -> None:
    while True:
        with plan.prepared(specs) as nodes, contextlib.suppress(NotLowerable):
            for kernel in (node.kernel for node, _ in nodes):
                if (
                    isinstance(kernel, AtomicSegment)
                    and kernel.variant
                    and not kernel.refusal(kernel.variant)
                ):
                    kernel.schedule(kernel.variant)
        if not plan.is_stale():
            break
    with plan.prepared(specs) as nodes:
        for node, reason in nodes:
            if isinstance(node.kernel, Segment):
                _add_segment(result, node.kernel, inside)
                continue
            result.op_by_op.append(Unfused(node.name, reason))
            if isinstance(node.kernel, ControlFlowKernel) and node.kernel.operands:
                for body in cast(Sequence[Plan], node.kernel.bodies):
                    with contextlib.suppress(
                        OpError
                    ):  # a body need not suit operands that it never gets
                        _add_plan(result, body, node.kernel.first_inputs(), (*inside, node.name))


def _add_segment(result: Explanation, segment: Segment, outer: tuple[str, ...]) -> None:
    reason = segment.refusal(segment.variant)
    if reason or segment.variant is None:
        reason = reason or "its shapes are known only when it runs; it is compiled if they recur"
        result.op_by_op += [Unfused(node.name, reason) for node in segment.nodes]
        return
    schedule = segment.schedule(segment.variant)
    result.segments += 1
    result.streams = max(result.streams, schedule.streams)
    result.arena_bytes = max(result.arena_bytes, schedule.arena_bytes)
    result.live_bytes = max(result.live_bytes, schedule.live_bytes)
    writers: dict[object, list[int]] = {}
    for launch, inside in schedule.walk():
        turns = sum(x.chain.turns for x in inside if x.chain)
        summary = KernelSummary(
            launch.kind,
            schedule.extents(launch),
            launch.stream,
            tuple(op.name for op in launch.ops),
            launch.nests[0].why_separate,
            tuple(nest.kind for nest in launch.nests),
            tuple(
                sorted({number for x in launch.arrays for number in writers.get(whole_of(x), ())})
            ),
            (*outer, *[x.ops[-1].name for x in inside if x.nested]),
            turns,
            *counts(launch, schedule.sizes) * max(turns, 1),
        )
        for array in [x for nest in launch.nests for x in nest.written]:
            writers.setdefault(whole_of(array), []).append(len(result.kernels))
        result.kernels.append(summary)
