"""What `Session.profile` measures and returns."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...graph.operation import Operation
from ...graph.site import Site
from ...shape.spec import Array
from ..plan.program import Program
from ..runtime.executor import Runtime
from ..runtime.interpreter import Interpreter, Step
from ..runtime.segment import Segment


class Timing(NamedTuple):
    """One kernel, or one node that ran op by op."""

    kernel: str
    seconds: float
    ops: tuple[str, ...]
    lines: tuple[Site, ...]
    stream: int = 0


@dataclass
class Profile:
    """The median time of each kernel of a step, in the order in which they run. Print it for a table."""

    device: str
    kernels: list[Timing]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __str__(self) -> str:
        lines = [
            f"{self.device}: {self.seconds * 1e6:,.1f} us in {len(self.kernels)} kernels, slowest first"
        ]
        for each in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            ops = ", ".join(each.ops[:2]) + (
                f" and {len(each.ops) - 2} more" if len(each.ops) > 2 else ""
            )
            sites = ", ".join(
                f"{os.path.basename(site.filename)}:{site.line}" for site in each.lines[:3]
            )
            share = each.seconds / (self.seconds or 1)
            lines.append(
                f"{each.seconds * 1e6:10,.1f} us {share:6.1%}  {each.kernel:28} {ops}  ({sites})"
            )
        return "\n".join(lines)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the kernels end to end as Chrome trace events, which Perfetto opens."""
        events, start = [], 0.0
        for each in self.kernels:
            details = {"ops": each.ops, "lines": [str(site) for site in each.lines]}
            where = {"pid": 0, "tid": each.stream, "ts": start, "dur": each.seconds * 1e6}
            events.append(
                {"name": each.kernel, "cat": self.device, "ph": "X", **where, "args": details}
            )
            start += each.seconds * 1e6
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _timing(kernel: str, ops: Sequence[Operation], stream: int = 0) -> Timing:
    return Timing(
        kernel, 0, tuple(op.name for op in ops), tuple(dict.fromkeys(op.site for op in ops)), stream
    )


class _TimingInterpreter(Interpreter):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.device)
        self.samples: dict[tuple[int, int], list[float]] = defaultdict(list)
        self.rows: dict[tuple[int, int], Timing] = {}

    def _execute(self, step: Step) -> None:
        kernel, start = step.node.kernel, time.perf_counter()
        super()._execute(step)
        self.device.synchronize()
        variant = kernel.last_run if isinstance(kernel, Segment) else None
        if variant is None or variant.executable is None:
            self.samples[step.index, 0].append(time.perf_counter() - start)
            nodes = kernel.nodes if isinstance(kernel, Segment) else [step.node]
            self.rows[step.index, 0] = _timing(
                f"op by op: {nodes[0].type}", [n.op for n in nodes if n.op]
            )
            return
        for number, seconds in enumerate(variant.executable.start_timing()):
            self.samples[step.index, number].append(seconds)
        if isinstance(kernel, Segment) and (step.index, 0) not in self.rows:
            for number, launch in enumerate(kernel.schedule(variant).launches):
                label = f"{launch.kind} {' x '.join(map(str, launch.extents))}"
                self.rows[step.index, number] = _timing(label, launch.ops, launch.stream)


def profile(program: Program, inputs: Sequence[Array], runtime: Runtime, runs: int) -> Profile:
    """Time a program as it runs once hot. Variables and random streams are put back afterwards."""
    for cell in program.needs_initialized:
        cell.check_initialized()
    interpreter = _TimingInterpreter(runtime)
    runtime.load(program, interpreter)
    if delegate := runtime.impatient_delegate():
        interpreter.modify_graph_with_delegate(delegate, allow_dynamic_tensors=True)
    restore = runtime.cells.save()
    try:
        for _ in range(runs + 1):  # the first compiles
            with runtime.together(program) if program.intent else contextlib.nullcontext():
                interpreter.run(inputs)
            restore()
    finally:
        restore()
        interpreter.close()
    rows = interpreter.rows.items()
    timings = [
        row._replace(seconds=statistics.median(interpreter.samples[key][-runs:] or [0]))
        for key, row in rows
    ]
    return Profile(runtime.device.name, timings)
