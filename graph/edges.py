"""How data and control edges are kept in the DiGraph, which has one edge per pair of ops."""

from __future__ import annotations

import itertools
from typing import Any

import networkx as nx

from .operation import Operation
from .tensor import Tensor


class EdgeStore:
    """The only code that changes edges, so the ops' indexes of them cannot drift."""

    def __init__(self) -> None:
        self._store: nx.DiGraph[str] = nx.DiGraph()
        self._control_numbers = itertools.count()

    def _edge(self, source: Operation, target: Operation) -> dict[str, Any]:
        if not self._store.has_edge(source.name, target.name):
            self._store.add_edge(source.name, target.name, data=(), control=False)
        return self._store.get_edge_data(source.name, target.name)

    def _drop_if_empty(self, source: Operation, target: Operation) -> None:
        edge = self._edge(source, target)
        if not edge["data"] and not edge["control"]:
            self._store.remove_edge(source.name, target.name)

    def _link_data(self, tensor: Tensor, target: Operation, position: int) -> None:
        self._edge(tensor.op, target)["data"] += ((tensor.value_index, position),)

    def _unlink_data(self, tensor: Tensor, target: Operation, position: int) -> None:
        edge = self._edge(tensor.op, target)
        edge["data"] = tuple(pair for pair in edge["data"] if pair[1] != position)
        self._drop_if_empty(tensor.op, target)

    def _link_control(self, source: Operation, target: Operation) -> None:
        edge = self._edge(source, target)
        if not edge["control"]:
            edge.update(control=True, control_number=next(self._control_numbers))
            target._waits_for[source] = source._awaited_by[target] = None

    def _unlink_control(self, source: Operation, target: Operation) -> None:
        edge = self._edge(source, target)
        edge["control"] = False
        del edge["control_number"], target._waits_for[source], source._awaited_by[target]
        self._drop_if_empty(source, target)

    def _consumers(self, tensor: Tensor) -> list[Operation]:
        return [
            self._store.nodes[name]["op"]
            for name, edge in list(self._store.succ[tensor.op.name].items())
            for output, _ in edge["data"]
            if output == tensor.value_index
        ]
