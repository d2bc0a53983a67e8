"""From a group of jobs to its loop nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from ....graph.ir.expr import Expr, Source, load, loads, rewrite
from ....graph.ir.index import Axis, Index, flatten
from ....graph.ir.stage import ELEMENT, REDUCED, Contract, Reduce, Scatter, Write
from ....shape.symbolic import is_symbolic
from ..calls import Result, results_of
from ..jobs import Check, Job, Template
from ..loop_ir import Accumulate, Assign, ColumnPartial, Local, Loop, Nest, Require, Statement
from ..schedule import Target
from .column_partials import in_share
from .fuse import Group


def build_nests(groups: Sequence[Group], target: Target) -> list[Nest]:
    shared = {source for group in groups for source in group.reads if source not in group.defines}
    return [_nest(group, shared, target) for group in groups]


def _nest(group: Group, shared: Container[Source], target: Target) -> Nest:
    ops = {op for job in (*group.jobs, *group.partials) for op in job.ops}
    notes = tuple(sorted(ops, key=lambda op: op.id)), group.why_separate
    stage, body = group.jobs[0].stage, group.jobs[0].body
    if isinstance(stage, Result):
        results = tuple(Assign(x, body, Index()) for x in results_of(stage.routine, stage.body))
        return Nest(Template.CALL, (), (Loop((), results),), *notes, stage.routine)
    builder, scatter = (
        _Builder(group, shared, target),
        stage if isinstance(stage, Scatter) else None,
    )
    return Nest(group.template, builder.outer, builder.loops(), *notes, None, scatter)


class _Builder:
    """Lays jobs out in phases: odd ones sweep the columns, and even ones run once for each row."""

    def __init__(self, group: Group, shared: Container[Source], target: Target) -> None:
        self._group = group
        self._shared = shared
        self._target = target
        first = group.jobs[0].stage
        self.outer: tuple[Axis, ...] = (
            Axis("r", first.width if isinstance(first, Scatter) else group.rows),
        )
        if isinstance(first, Contract):
            batch = first.size // (first.rows * first.columns)
            self.outer = Axis("b", batch), Axis("m", first.rows), Axis("n", first.columns)
        if group.partials:
            share = group.partials[0].extent
            self.outer = Axis("r", group.rows // share), Axis("s", share)
        self._inner = Axis("c", group.extent)
        self._row = flatten([Index.of(a) for a in self.outer], [a.extent for a in self.outer])
        self._column = Index.of(self._inner)
        self._phases: dict[int, list[Statement]] = defaultdict(list)
        self._values: dict[Source, tuple[int, Expr]] = {}  # with the phase that computes them
        self._carried: dict[Source, Expr] = {}  # how later phases get at them

    def loops(self) -> tuple[Loop, ...]:
        for job in self._group.jobs:
            self._add(job)
        for job in self._group.partials:
            self._add_partial(job)
        return tuple(
            Loop((self._inner,) if phase % 2 else (), tuple(statements))
            for phase, statements in sorted(self._phases.items())
            if statements
        )

    def _earliest(self, job: Job, sweeps: bool) -> int:
        inside = [self._values[x.source][0] for x in loads(job.body) if x.source in self._values]
        # Only a row kernel has work before its first sweep; elsewhere it is all epilogue.
        phase = max(inside, default=0 if sweeps or self._group.template is Template.ROW else 2)
        return phase + ((phase % 2) != sweeps)

    def _value(self, job: Job, phase: int, at: Index, step: Index) -> Expr:
        def reload(source: Source, index: Index, *shift: Expr) -> Expr:
            return (
                self._read(source, phase) if source in self._values else load(source, index, *shift)
            )

        return rewrite(job.body, {ELEMENT: at, REDUCED: step}, reload)

    def _add_partial(self, job: Job) -> None:
        assert isinstance(job.stage, Reduce)
        share, step = map(Index.of, self.outer)
        phase, at = self._earliest(job, True), share * self._inner.extent + self._column
        value = self._value(job, phase, at, step)
        partial = ColumnPartial(job.target, value, at, job.stage.combine, job.stage.identity)
        self._phases[phase].append(partial)

    def _add(self, job: Job) -> None:
        stage, at = job.stage, self._position(job)
        phase = self._earliest(job, isinstance(stage, Reduce | Scatter) or self._group.sweeps(job))
        value = self._value(job, phase, at, self._column)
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
        group = self._group
        if not group.sweeps(job):
            return self._row
        if group.columns:
            return in_share(self._row, self._column, group.extent, group.columns)
        return self._row * group.extent + self._column

    def _keeps_rows(self) -> bool:
        extent, target = self._group.extent, self._target
        can_keep = target.keeps_symbolic_rows or not is_symbolic(extent)
        return can_keep and extent <= target.longest_resident_row

    def _read(self, source: Source, phase: int) -> Expr:
        made_in, value = self._values[source]
        if made_in == phase or (made_in % 2 and not self._keeps_rows()):
            return value  # computing a long row again costs less than storing it
        if source not in self._carried:
            home = Local(self._group.extent if made_in % 2 else 1, source.dtype)
            at = self._column if made_in % 2 else Index()
            self._phases[made_in].append(Assign(home, value, at))
            self._carried[source] = load(home, at)
        return self._carried[source]
