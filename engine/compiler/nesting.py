"""From a group of jobs to its loop nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from ...graph.ir.expr import Expr, Source, load, loads, rewrite
from ...graph.ir.index import Axis, Index, flatten
from ...graph.ir.stage import ELEMENT, REDUCED, Contract, Reduce, Scatter, Write
from .fusion import Group
from .jobs import Check, Job, Template
from .nest import Accumulate, Assign, Local, Loop, Nest, Require, Statement
from .schedule import Target


def build_nests(groups: Sequence[Group], target: Target) -> list[Nest]:
    shared = {source for group in groups for source in group.reads if source not in group.defines}
    return [_Builder(group, shared, target).nest() for group in groups]


class _Builder:
    """Lays jobs out in phases: odd ones sweep the columns, and even ones run once for each row."""

    def __init__(self, group: Group, shared: Container[Source], target: Target) -> None:
        self._group = group
        self._shared = shared
        self._keeps_rows = group.extent <= target.longest_resident_row
        first = group.jobs[0].stage
        self._outer: tuple[Axis, ...] = (
            Axis("r", first.width if isinstance(first, Scatter) else group.rows),
        )
        if isinstance(first, Contract):
            batch = first.size // (first.rows * first.columns)
            self._outer = Axis("b", batch), Axis("m", first.rows), Axis("n", first.columns)
        self._inner = Axis("c", group.extent)
        self._row = flatten([Index.of(a) for a in self._outer], [a.extent for a in self._outer])
        self._column = Index.of(self._inner)
        self._phases: dict[int, list[Statement]] = defaultdict(list)
        self._values: dict[Source, tuple[int, Expr]] = {}  # with the phase that computes them
        self._carried: dict[Source, Expr] = {}  # how later phases get at them

    def nest(self) -> Nest:
        group = self._group
        for job in group.jobs:
            self._add(job)
        loops = [
            Loop((self._inner,) if phase % 2 else (), tuple(statements))
            for phase, statements in sorted(self._phases.items())
            if statements
        ]
        ops = sorted({op for job in group.jobs for op in job.ops}, key=lambda op: op.id)
        return Nest(group.template, self._outer, tuple(loops), tuple(ops), group.why_separate)

    def _add(self, job: Job) -> None:
        stage, group = job.stage, self._group
        sweeps = isinstance(stage, Reduce | Scatter) or group.sweeps(job)
        inside = [self._values[x.source][0] for x in loads(job.body) if x.source in self._values]
        # Only a row kernel has work before its first sweep; elsewhere it is all epilogue.
        phase = max(inside, default=0 if sweeps or group.template is Template.ROW else 2)
        phase += (phase % 2) != sweeps
        at = self._position(job)

        def reload(source: Source, index: Index, *shift: Expr) -> Expr:
            return (
                self._read(source, phase) if source in self._values else load(source, index, *shift)
            )

        value = rewrite(job.body, {ELEMENT: at, REDUCED: self._column}, reload)
        if isinstance(stage, Write):
            self._phases[phase].append(
                Assign(job.target, value, stage.index.substitute({ELEMENT: at}))
            )
        elif isinstance(stage, Check):
            self._phases[phase].append(Require(job.target, value, stage.code))
        elif isinstance(stage, Scatter):
            self._phases[phase].append(Assign(job.target, value, at))
        else:
            if isinstance(stage, Reduce):
                total = Local(1, stage.dtype)
                self._phases[phase].append(Accumulate(total, value, stage.combine, stage.identity))
                phase, value = phase + 1, load(total, Index())
                self._carried[job.target] = value
            self._values[job.target] = phase, value
            if job.target in self._shared:
                self._phases[phase].append(Assign(job.target, value, at))

    def _position(self, job: Job) -> Index:
        if self._group.sweeps(job):
            return self._row * self._group.extent + self._column
        return self._row

    def _read(self, source: Source, phase: int) -> Expr:
        made_in, value = self._values[source]
        if made_in == phase:
            return value
        if source not in self._carried:
            home: Source = Local(self._group.extent if made_in % 2 else 1, source.dtype)
            at = self._column if made_in % 2 else Index()
            if made_in % 2 and not self._keeps_rows:
                home, at = source, self._position(self._group.defines[source])
            if home not in self._shared:
                self._phases[made_in].append(Assign(home, value, at))
            self._carried[source] = load(home, at)
        return self._carried[source]
