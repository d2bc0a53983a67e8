"""Topological order."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Mapping, Sequence

from .operation import Operation


def topological_order(after: Sequence[Collection[int]], sides: Sequence[bool] = ()) -> list[int]:
    """Each number follows those in its entry of `after`, and among the ready the lowest goes first.

    With `sides`, it stays on one side for as long as any number there is ready. Whatever is on or
    behind a cycle is left out.
    """
    sides = sides or [False] * len(after)
    followers: list[list[int]] = [[] for _ in after]
    ready: tuple[list[int], list[int]] = [], []
    for number, sources in enumerate(after):
        for source in sources:
            followers[source].append(number)
        if not sources:
            ready[sides[number]].append(number)
    waiting, order = [len(sources) for sources in after], []
    while any(ready):
        heap = min(filter(None, ready), key=lambda heap: heap[0])
        while heap:
            order.append(heapq.heappop(heap))
            for number in followers[order[-1]]:
                waiting[number] -= 1
                if not waiting[number]:
                    heapq.heappush(ready[sides[number]], number)
    return order


def in_order(sources: Mapping[Operation, Sequence[Operation]]) -> list[Operation]:
    """Each op after its sources, with ties broken by creation order."""
    ops = sorted(sources, key=lambda op: op.id)
    if all(source.id < op.id for op, earlier in sources.items() for source in earlier):
        return ops
    numbers = {op: number for number, op in enumerate(ops)}
    return [ops[n] for n in topological_order([[numbers[x] for x in sources[op]] for op in ops])]
