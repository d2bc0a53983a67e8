"""Putting ops in an order that respects their edges."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .operation import Operation


def in_order(sources: Mapping[Operation, Sequence[Operation]]) -> list[Operation]:
    """Each op after its sources, with ties broken by creation order."""
    if all(source.id < op.id for op, earlier in sources.items() for source in earlier):
        return sorted(sources, key=lambda op: op.id)
    followers = defaultdict(list)
    for op, earlier in sources.items():
        for source in earlier:
            followers[source].append(op)
    waiting = {op: len(earlier) for op, earlier in sources.items()}
    ready = sorted((op.id, op) for op, count in waiting.items() if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for op in followers[order[-1]]:
            waiting[op] -= 1
            if not waiting[op]:
                heapq.heappush(ready, (op.id, op))
    return order
