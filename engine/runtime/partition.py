"""Cutting an execution plan into the runs of nodes that a delegate claims, and the rest."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...graph.ordering import topological_order
from .kernel import Node


class Partition(NamedTuple):
    """Nodes that become one, with the tensors that they read from outside and hand to it."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def partition(
    nodes: Sequence[Node],
    plan: Sequence[int],
    outputs: Collection[int],
    claimed: Collection[int],
    one_each: bool = False,
) -> list[Partition | int]:
    """The new plan: a partition for each round of claimed nodes, between unclaimed nodes."""
    rounds = [[index] for index in plan] if one_each else _rounds(nodes, plan, claimed)
    made_in = {t: n for n, members in enumerate(rounds) for i in members for t in nodes[i].outputs}
    leaving = set(outputs)
    for number, members in enumerate(rounds):
        leaving.update(t for i in members for t in nodes[i].inputs if made_in.get(t) != number)
    result: list[Partition | int] = []
    for number, members in enumerate(rounds):
        if members[0] not in claimed:
            result += members
            continue
        reads = {t for i in members for t in nodes[i].inputs if made_in.get(t) != number} - {-1}
        writes = {t for i in members for t in nodes[i].outputs if t in leaving}
        result.append(Partition(tuple(members), tuple(sorted(reads)), tuple(sorted(writes))))
    return result


def _rounds(
    nodes: Sequence[Node], plan: Sequence[int], claimed: Collection[int]
) -> list[list[int]]:
    """Each round takes all nodes of one kind that are or become ready, so no cycle can form."""
    after = []
    producer: dict[int, int] = {}
    barrier = None
    for position, index in enumerate(plan):
        node = nodes[index]
        sources = {producer[tensor] for tensor in node.inputs if tensor in producer}
        if barrier is not None:
            sources.add(barrier)
        if node.kernel.has_effects:
            sources.update(range(barrier or 0, position))
            barrier = position
        after.append(sources)
        producer.update(dict.fromkeys(node.outputs, position))
    order = [plan[n] for n in topological_order(after, [index in claimed for index in plan])]
    return [list(members) for _, members in itertools.groupby(order, claimed.__contains__)]
