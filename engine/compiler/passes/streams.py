"""Assigning kernels to streams: the critical path to one, and the rest to those that fall idle."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from ....shape.symbolic import typical
from ..loop_ir import Nest
from ..schedule import Launch

_LAUNCH_COST = 2_000_000  # in `Nest.work`: about what a GPU does in the time that a launch takes
_SMALL_WORK = 1 << 20  # which a CPU's core does in some 50 microseconds
_LOOKAHEAD = 32  # kernels; one that starts early keeps its results for longer


def assign_streams(
    packs: Sequence[tuple[Nest, ...]], after: Sequence[Sequence[int]], count: int
) -> list[Launch]:
    """`after[n]` lists the launches that launch n depends on, all of which come before it."""
    costs = [_LAUNCH_COST + sum(typical(nest.work) for nest in nests) for nests in packs]
    critical = _critical_path(costs, after)
    launches: list[Launch] = []
    finish: list[int] = []
    last = [-1] * (count + 1 if any(nests[0].is_collective for nests in packs) else count)
    for number, nests in enumerate(packs):
        ready = max((finish[source] for source in after[number]), default=0)
        starts = [max(ready, finish[tail] if tail >= 0 else 0) for tail in last]
        stream = 0
        if nests[0].is_collective:
            stream = count
        elif count > 1 and number not in critical:
            # Among equals, follow a source, which needs no event, or else reuse a stream.
            stream = min(range(1, count), key=lambda s: (starts[s], last[s] not in after[number]))
        launches.append(_launch(nests, stream, last[stream], after[number], launches, len(last)))
        finish.append(starts[stream] + costs[number])
        last[stream] = number
    return launches


def overlap_small_kernels(nests: Sequence[Nest], after: Sequence[Sequence[int]]) -> list[Launch]:
    """For one stream whose threads can share out neighbouring kernels that have the same clock."""
    waiting, done, launches = deque(range(len(nests))), set[int](), list[Launch]()
    while waiting:
        group = [waiting.popleft()]
        if _is_small(nests[group[0]]):
            ahead = [waiting.popleft() for _ in range(min(_LOOKAHEAD, len(waiting)))]
            group += [n for n in ahead if done.issuperset(after[n]) and _is_small(nests[n])]
            waiting.extendleft(n for n in reversed(ahead) if n not in group)
        clock = (len(launches) - 1,)
        launches += [Launch((nests[n],), 0, (), clock) for n in group]
        done.update(group)
    return launches


def _is_small(nest: Nest) -> bool:
    return not nest.routine and typical(nest.work - nest.products * 7 // 8) <= _SMALL_WORK


def _critical_path(costs: Sequence[int], after: Sequence[Sequence[int]]) -> set[int]:
    length: list[int] = []
    for cost, sources in zip(costs, after, strict=True):
        length.append(cost + max((length[source] for source in sources), default=0))
    path: set[int] = set()
    candidates: Sequence[int] = range(len(costs))
    while candidates:
        number = max(candidates, key=length.__getitem__)
        path.add(number)
        candidates = after[number]
    return path


def _launch(
    nests: tuple[Nest, ...],
    stream: int,
    previous: int,
    sources: Sequence[int],
    launches: Sequence[Launch],
    count: int,
) -> Launch:
    clock, waits = [-1] * count, []
    # Latest first, since waiting for a later launch often implies an earlier one.
    latest_first = sorted(sources, reverse=True)
    for source in [previous, *latest_first] if previous >= 0 else latest_first:
        earlier = launches[source]
        if clock[earlier.stream] < source:
            clock = list(map(max, clock, earlier.clock))
            clock[earlier.stream] = source
            if earlier.stream != stream:
                waits.append(source)
    return Launch(nests, stream, tuple(waits), tuple(clock))
