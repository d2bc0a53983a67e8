"""Deciding which pointwise stages are computed where they are used, and never stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ....graph.ir.expr import Apply, Expr, Source, cost, load, loads, rewrite, walk
from ....graph.ir.index import MAX_LENGTH, Index
from ....graph.ir.stage import ELEMENT, Contract, Map, Reduce, Scatter, element
from ....graph.ops.pointwise import DIV
from ....shape.symbolic import is_zero, typical
from ..calls import Result
from ..jobs import Buffer, Job, Role
from ..schedule import Target

MAX_NODES = 160  # in one job's expression; this keeps compile time and registers in bounds
MAX_REPEATED_COST = 6  # arithmetic that is cheaper to do again than to store and load
_CACHED = 1 << 20  # elements, up to which an array is cheap to keep for a later kernel

# A place where a stage is read: the job that will hold the code, and the index in its axes.
Site = tuple[Job, Index]


def is_store(job: Job) -> bool:
    return isinstance(job.target, Buffer) and job.target.role is Role.RESIDENT


def inline(jobs: Sequence[Job], target: Target) -> list[Job]:
    """Return the jobs that remain, with the others' bodies folded into theirs. Dead ones go too."""
    sites: dict[Source, dict[Site, None]] = defaultdict(dict)
    pinned: set[Source] = set()
    repeated: dict[Source, int] = defaultdict(int)  # cost already being redone downstream
    nodes: dict[Job, int] = {}
    repeatable = _worth_repeating(jobs, 1)
    large = [job for job in jobs if target.recomputed_cost and _is_large(job)]
    recomputable = _worth_repeating(large, target.recomputed_cost)
    eras = _eras(jobs) if recomputable else {}
    # Consumers first, so that every use of a stage is known when its turn comes.
    for job in reversed(jobs):
        places = sites[job.target]
        is_collective = isinstance(job.stage, Result) and job.stage.routine.is_collective
        if not (places or is_collective or isinstance(job.target, Buffer)):
            continue
        reads, size = loads(job.body), len(walk([job.body]))
        is_inlined = (
            isinstance(job.stage, Map)
            and job.target not in pinned
            and all(
                nodes[host] + size <= MAX_NODES and at.length < MAX_LENGTH for host, at in places
            )
            and all(read.index.length <= MAX_LENGTH for read in reads)
        )
        redone = 0
        if is_inlined and (len(places) > 1 or _is_broadcast(job, next(iter(places))[0])):
            redone = repeated[job.target] + max(cost(job.body), 1)
            is_inlined = redone <= MAX_REPEATED_COST and job in repeatable
            if any(_is_broadcast(job, host) for host, _ in places):
                is_inlined &= not (target.hoists_divisions and _is_quotient_of_stage(job))
            elif job in recomputable and len({eras[host] for host, _ in places}) > 1:
                is_inlined |= redone <= target.recomputed_cost
        if is_inlined:
            for host, _ in places:
                nodes[host] += size
        else:
            nodes[job], places, redone = size, {(job, element(job.stage.size)): None}, 0
        for read in reads:
            # A matrix product reads each operand many times, and a store must not read old values.
            if read.args or isinstance(job.stage, Contract | Result) or is_store(job):
                pinned.add(read.source)
            repeated[read.source] = max(repeated[read.source], redone)
            for host, index in places:
                sites[read.source][host, _compose(job, host, read.index, index)] = None
    return _substitute(jobs, sites, nodes)


def _compose(job: Job, host: Job, inner: Index, outer: Index) -> Index:
    return inner if host is job else inner.substitute({ELEMENT: outer})


def _is_broadcast(job: Job, host: Job) -> bool:
    width = host.stage.width if isinstance(host.stage, Scatter) else host.stage.size
    return typical(width * host.extent) > typical(job.stage.size)


def _is_large(job: Job) -> bool:
    return typical(job.stage.size) > _CACHED


def _is_quotient_of_stage(job: Job) -> bool:
    """Such a quotient can be computed once, by the kernel that computes its operand."""
    return (
        isinstance(job.body, Apply)
        and job.body.function is DIV.function
        and any(
            isinstance(x.source, Map | Reduce) and is_zero(x.source.size - job.stage.size)
            for x in loads(job.body)
        )
    )


def _eras(jobs: Sequence[Job]) -> dict[Job, int]:
    """How many products and calls lead to each job. Jobs of two eras seldom share a kernel."""
    eras: dict[Job, int] = {}
    made: dict[Source, int] = defaultdict(int)
    for job in jobs:
        latest = max((made[x.source] for x in loads(job.body)), default=0)
        eras[job] = latest + isinstance(job.stage, Contract | Result)
        made[job.target] = max(made[job.target], eras[job])
    return eras


def _worth_repeating(jobs: Sequence[Job], cheap: int) -> set[Job]:
    """The jobs that read no more than they write, looking through operands that cost `cheap`."""
    origins: dict[Source, set[tuple[Source, Index]]] = {}
    found = set()
    for job in jobs:
        size, reads = job.stage.size, loads(job.body)
        if not isinstance(job.stage, Map) or any(x.args for x in reads):
            continue
        arrays = set()
        for x in reads:
            if typical(x.source.size) >= typical(size):
                is_cheap = x.source in origins and (x.source.size, x.index) == (size, element(size))
                arrays |= origins[x.source] if is_cheap else {(x.source, x.index)}
        if sum(source.dtype.size for source, _ in arrays) <= max(job.stage.dtype.size, 4):
            found.add(job)
            if cost(job.body) <= cheap:
                origins[job.target] = arrays
    return found


def _substitute(
    jobs: Sequence[Job], sites: dict[Source, dict[Site, None]], kept: dict[Job, int]
) -> list[Job]:
    values: dict[tuple[Source, Index], Expr] = {}
    absorbed: dict[Job, list[Job]] = defaultdict(list)

    def reload(source: Source, index: Index, *shift: Expr) -> Expr:
        return values.get((source, index)) or load(source, index, *shift)

    result = []
    for job in jobs:
        if job in kept:
            ops = [op for part in (*absorbed[job], job) for op in part.ops]
            result.append(replace(job, body=rewrite(job.body, {}, reload), ops=ops))
            continue
        for host, index in sites[job.target]:
            absorbed[host].append(job)
            if (job.target, index) not in values:
                values[job.target, index] = rewrite(job.body, {ELEMENT: index}, reload)
    return result
