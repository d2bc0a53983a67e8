"""What `Session.profile` measures and returns."""

from __future__ import annotations

import json
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...graph.operation import Operation
from ...graph.site import Site
from ...shape.paths import as_path
from ...shape.spec import Array
from ...shape.symbolic import evaluate
from ..compiler.counts import counts
from ..compiler.schedule import Launch
from ..runtime.atomic import AtomicSegment
from ..runtime.control_flow import ControlFlowKernel
from ..runtime.device import Device, Peak
from ..runtime.executor import Executor, Plan
from ..runtime.kernel import Kernel, Node
from ..runtime.segment import Segment
from .explain import place_of


class Timing(NamedTuple):
    """One kernel, or one node that ran op by op."""

    kernel: str
    seconds: float
    ops: tuple[str, ...]
    lines: tuple[Site, ...]
    stream: int = 0
    nbytes: int = 0  # over all turns; 0 if it ran op by op, or their number depends on data
    operations: int = 0
    share_of_peak: float | None = None  # of arithmetic or of bandwidth, whichever is larger


@dataclass
class Profile:
    """The median time of each kernel of a step, in the order in which they run. Print it for a table.

    A kernel inside a loop has the sum of its turns.
    """

    device: str
    kernels: list[Timing]
    peak_operations: float | None = None  # in a second, in float32

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __str__(self) -> str:
        lines = [
            f"{self.device}: {self.seconds * 1e6:,.1f} us in {len(self.kernels)} kernels, slowest first"
        ]
        for row in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            ops = ", ".join(row.ops[:2]) + (
                f" and {len(row.ops) - 2} more" if len(row.ops) > 2 else ""
            )
            sites = ", ".join(
                f"{os.path.basename(site.filename)}:{site.line}" for site in row.lines[:3]
            )
            share = row.seconds / (self.seconds or 1)
            peak = "" if row.share_of_peak is None else f"{row.share_of_peak:.0%} of peak"
            lines.append(
                f"{row.seconds * 1e6:10,.1f} us {share:6.1%} {peak:>12}  {row.kernel:28} {ops}  ({sites})"
            )
        return "\n".join(lines)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the kernels end to end as Chrome trace events, which Perfetto opens."""
        events, start = [], 0.0
        for row in self.kernels:
            details = {"ops": row.ops, "lines": [str(site) for site in row.lines]}
            where = {"pid": 0, "tid": row.stream, "ts": start, "dur": row.seconds * 1e6}
            events.append(
                {"name": row.kernel, "cat": self.device, "ph": "X", **where, "args": details}
            )
            start += row.seconds * 1e6
        as_path(path).write_bytes(json.dumps({"traceEvents": events}).encode())


def _timing(kernel: str, ops: Sequence[Operation], stream: int = 0) -> Timing:
    return Timing(
        kernel, 0, tuple(op.name for op in ops), tuple(dict.fromkeys(op.site for op in ops)), stream
    )


def _turns(launch: Launch, sizes: Sequence[int]) -> int:
    """Of a chain or a loop, or 0 if that is not known."""
    count = launch.nested.count or 0 if launch.nested else math.prod(launch.extents)
    return max(int(evaluate(count, sizes)), 0)


def _with_share(row: Timing, peak: Peak) -> Timing:
    least = max(row.operations / peak.operations, row.nbytes / peak.nbytes)
    return row._replace(share_of_peak=least / row.seconds) if row.nbytes and row.seconds else row


class _Profiler:
    """Runs nodes as they run once hot, but leaves their counts of runs alone."""

    def __init__(self, device: Device, runs: int) -> None:
        self._device, self._runs = device, runs
        self.run = 0
        self.rows: dict[tuple[Kernel, int], tuple[Timing, list[float]]] = {}

    def _add(self, kernel: Kernel, number: int, row: Timing, seconds: float) -> None:
        first, times = self.rows.get((kernel, number), (row, [0.0] * self._runs))
        if first is not row and not self.run:  # the host is stepping through a loop
            nbytes, operations = first.nbytes + row.nbytes, first.operations + row.operations
            first = first._replace(nbytes=nbytes, operations=operations)
        times[self.run] += seconds
        self.rows[kernel, number] = first, times

    def invoke(self, node: Node, values: Sequence[Array]) -> Sequence[Array]:
        kernel = node.kernel
        if isinstance(kernel, ControlFlowKernel):
            return kernel.run(values, self.invoke)
        if not isinstance(kernel, Segment):
            return self._op_by_op(kernel, [node], lambda: kernel.invoke(*values))
        variant = kernel.variant_for(values)
        executable = kernel.load(variant, values)
        if not executable and isinstance(kernel, AtomicSegment):
            return kernel.op_by_op(variant, values, self.invoke)
        if not executable:
            return self._op_by_op(kernel, kernel.nodes, lambda: kernel.op_by_op(variant, values))
        times: list[float] = []
        results = kernel.run_compiled(variant, lambda xs: executable.timed(xs, times), values)
        for number, (launch, inside) in enumerate(executable.schedule.walk()):
            extents = " x ".join(map(str, executable.schedule.extents(launch)))
            label = f"{place_of(inside)}{launch.kind} {extents}"
            sizes = executable.schedule.sizes
            done = counts(launch, sizes) * math.prod(_turns(x, sizes) for x in inside)
            row = _timing(label, launch.ops, launch.stream)._replace(**done._asdict())
            self._add(kernel, number, row, times[number])
        return results

    def _op_by_op(
        self, kernel: Kernel, nodes: Sequence[Node], run: Callable[[], Sequence[Array]]
    ) -> Sequence[Array]:
        start, results = time.perf_counter(), run()
        self._device.synchronize()
        row = _timing(f"op by op: {nodes[0].type}", [node.op for node in nodes if node.op])
        self._add(kernel, 0, row, time.perf_counter() - start)
        return results


def profile(plan: Plan, inputs: Sequence[Array], executor: Executor, runs: int) -> Profile:
    """Time a plan as it runs once hot. Variables and random streams are put back afterwards."""
    plan.bind()
    profiler, restore = _Profiler(executor.device, runs + 1), executor.variables.save()
    for profiler.run in range(runs + 1):  # the first warms up
        try:
            plan.run(inputs, profiler.invoke)
        finally:
            restore()
    rows = profiler.rows.values()
    timings = [row._replace(seconds=statistics.median(times[-runs:])) for row, times in rows]
    if not any(
        row.nbytes for row in timings
    ):  # and there may be no compiler to measure a peak with
        return Profile(executor.device.name, timings)
    peak = executor.device.peak(executor.options)
    return Profile(executor.device.name, [_with_share(x, peak) for x in timings], peak.operations)
