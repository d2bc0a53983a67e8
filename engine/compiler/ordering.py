"""A topological order of numbered things."""

import heapq
from collections.abc import Sequence


def dependency_order(after: Sequence[Sequence[int]]) -> list[int]:
    """Each number follows those in its entry of `after`. Among the ready, the lowest goes first."""
    followers: list[list[int]] = [[] for _ in after]
    for number, sources in enumerate(after):
        for source in sources:
            followers[source].append(number)
    waiting = [len(sources) for sources in after]
    ready = [number for number, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for number in followers[order[-1]]:
            waiting[number] -= 1
            if not waiting[number]:
                heapq.heappush(ready, number)
    assert len(order) == len(after), "the dependencies form a cycle"
    return order
