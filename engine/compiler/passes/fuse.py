"""Grouping jobs into kernels, and ordering the stores to variables after their readers.

Groups are ranked by depth and then by age. A group only ever depends on groups of lower rank, so no
cycle can form, and a job has just one producer's group to consider: the one of highest rank.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ....graph.ir.expr import Expr, Load, Source, loads, walk
from ....graph.ir.stage import Contract, Reduce, Stage, element, reduced
from ....shape.symbolic import is_one, is_zero, typical
from ..calls import Result, Routine
from ..jobs import Job, Template
from .inline import is_store

MAX_NODES = 600
MAX_ARRAYS = 96
TINY = 64  # elements; jobs this small share a kernel just to save its launch
_RECENT = 4  # how many earlier readers of an array are tried as siblings
_LONE = {Template.SCATTER, Template.CALL}


@dataclass(eq=False)
class Group:
    """Jobs that run as one kernel over `rows` points, each of which may sweep `extent` columns."""

    template: Template
    rows: int
    extent: int
    rank: tuple[int, int]
    why_separate: str = ""
    jobs: list[Job] = field(default_factory=list)
    partials: list[Job] = field(default_factory=list)  # column reductions over shares of the rows
    columns: int = 0  # of the array whose elements a column kernel computes on its way down
    after: dict[Group, None] = field(default_factory=dict)
    defines: dict[Source, Job] = field(default_factory=dict)
    reads: dict[Source, bool] = field(default_factory=dict)  # whether only element by element
    writes: set[Source] = field(default_factory=set)
    nodes: int = 0

    def sweeps(self, job: Job) -> bool:
        """Whether a job has a value for each column, rather than one for each row."""
        return not is_zero(job.stage.size - self.rows)


def fuse(jobs: Sequence[Job]) -> list[Group]:
    """The groups, oldest first."""
    fuser = _Fuser(jobs)
    # Stores go last, when every reader of the old values has its place.
    for job in sorted(jobs, key=is_store):
        fuser.place(job)
    return fuser.groups


class _Fuser:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.groups: list[Group] = []
        self._writers: dict[Source, list[Group]] = defaultdict(list)
        self._readers: dict[Source, list[Group]] = defaultdict(list)
        self._calls: dict[tuple[Routine, Expr], Group] = {}
        self._tiny: dict[int, Group] = {}
        self._batches = {x.stage.rows for x in jobs if isinstance(x.stage, Contract)}
        self._stores: dict[Source, list[Job]] = defaultdict(list)  # by the value that they store
        for job in filter(is_store, jobs):
            for read in loads(job.body) if job.is_terminal else ():
                if isinstance(read.source, Stage):
                    self._stores[read.source].append(job)

    def place(self, job: Job) -> None:
        reads = loads(job.body)
        after = self._sources(job, reads)
        # A variable's next value waits for what its store will wait for, so the two can fuse.
        hints = [
            group
            for store in self._stores.get(job.target, ())
            for group in self._sources(store, loads(store.body))
        ]
        latest = max([*after, *hints], key=lambda group: group.rank, default=None)
        depth = latest.rank[0] + 1 if latest else 0
        refusal = self._refusal(latest, job, reads) if latest else ""
        if isinstance(job.stage, Result):
            call = job.stage.routine, job.stage.body
            group = self._calls[call] = self._calls.get(call) or self._open(job, depth, refusal)
        elif latest and not refusal and not self._misses_status(latest, job):
            group = latest
        else:
            may_wait = job.is_terminal or job.target in self._stores
            siblings = [
                group
                for group in self._siblings(job, reads)
                if (not latest or group.rank > latest.rank)
                and (may_wait or group.rank[0] <= depth)
                and not self._refusal(group, job, reads)
            ]
            group = siblings[0] if siblings else self._open(job, depth, refusal)
        self._join(group, job, reads, after)

    def _refusal(self, group: Group, job: Job, reads: Sequence[Load]) -> str:
        """Work on a batch's rows stays out of a sum over all of them, which would end a chain."""
        sizes = (group.rows, group.extent), (job.stage.size, job.extent)
        for (rows, extent), (size, _) in (sizes, sizes[::-1]):
            is_total = is_one(rows) and not is_one(extent) and extent in self._batches
            if is_total and is_zero(size - extent):
                return "one of them sums over the whole batch"
        return _refusal(group, job, reads)

    def _sources(self, job: Job, reads: Sequence[Load]) -> list[Group]:
        """The groups that must not come after the job."""
        groups = [group for read in reads for group in self._writers.get(read.source, ())]
        if is_store(job):
            groups += self._readers[job.target] + self._writers[job.target]
        return groups

    def _misses_status(self, group: Group, job: Job) -> bool:
        """Whether the job is a value whose store could not follow it into `group`."""
        stores = self._stores.get(job.target, ())
        return any(x.source in group.writes for store in stores for x in loads(store.body))

    def _siblings(self, job: Job, reads: Sequence[Load]) -> Iterable[Group]:
        for read in reads:
            if typical(read.source.size) >= typical(job.stage.size):
                yield from reversed(self._readers[read.source][-_RECENT:])
        if job.stage.size in self._tiny:
            yield self._tiny[job.stage.size]

    def _open(self, job: Job, depth: int, why: str) -> Group:
        group = Group(job.template, job.stage.size, job.extent, (depth, len(self.groups)), why)
        self.groups.append(group)
        if group.template is Template.MAP and typical(group.rows) <= TINY:
            self._tiny[group.rows] = group
        return group

    def _join(self, group: Group, job: Job, reads: Sequence[Load], after: Iterable[Group]) -> None:
        if group.template is Template.MAP and job.template is Template.ROW:
            group.template, group.rows, group.extent = Template.ROW, job.stage.size, job.extent
        group.jobs.append(job)
        group.nodes += len(walk([job.body]))
        group.after.update({source: None for source in after if source is not group})
        for read in reads:
            if read.source not in group.reads:
                self._readers[read.source].append(group)
            is_aligned = (
                is_one(job.extent) and not read.args and read.index == element(job.stage.size)
            )
            is_aligned &= read.source.size == job.stage.size
            group.reads[read.source] = group.reads.get(read.source, True) and is_aligned
        if job.is_terminal or is_store(job):
            group.writes.add(job.target)
        else:
            group.defines[job.target] = job
        if group not in self._writers[job.target][-1:]:
            self._writers[job.target].append(group)


def _refusal(group: Group, job: Job, reads: Sequence[Load]) -> str:
    """Why `job` cannot run in `group`, or nothing if it can."""
    template, size, extent = job.template, job.stage.size, job.extent
    if template is Template.GEMM or not _LONE.isdisjoint([template, group.template]):
        return "it has loops of its own"
    rows, columns = group.rows, group.extent
    if template is Template.MAP:
        fits = size == rows or (group.template is Template.ROW and size == rows * columns)
    elif template is Template.ROW and group.template is Template.MAP:
        fits, rows, columns = size * extent == rows and not is_one(extent), size, extent
    else:
        fits = (template, size, extent) == (group.template, rows, columns)
    if not fits:
        return "its loops have another shape"
    if group.nodes > MAX_NODES or len(group.reads) + len(group.writes) + len(reads) > MAX_ARRAYS:
        return "the kernel would grow too large"
    # Where the job is, as a row and as an element of the whole.
    if isinstance(job.stage, Reduce):
        row, whole = element(size), element(size) * extent + reduced(extent)
    else:
        row, whole = element(size) // (size // rows), element(size)
    for read in reads:
        if read.source in group.writes:
            return "it needs all of an array that the other is still writing"
        if read.source in group.defines:
            is_row = read.source.size == rows
            if read.args or read.index != (row if is_row else whole):
                return "it reads elements that another thread computes"
            if (template is Template.COLUMN) or (not is_row and size * extent == rows):
                return "it needs a finished reduction"
    if is_store(job):
        if job.target in group.writes:
            return "it must follow an earlier write of the variable"
        is_read = job.target in group.reads or any(read.source is job.target for read in reads)
        if is_read and (group.template is Template.ROW or not group.reads.get(job.target, True)):
            return "other threads still read the variable's old value"
    return ""
