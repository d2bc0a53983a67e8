"""A live view of a DiGraph that cannot be changed, down to its node and edge attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import networkx as nx


class _ReadOnly(Mapping[str, Any]):
    """A mapping whose values are wrapped as they are read."""

    __slots__ = ("_items", "_wrap")

    def __init__(self, items: Mapping[str, Any], wrap: Callable[[Any], Any]) -> None:
        self._items = items
        self._wrap = wrap

    def __getitem__(self, key: str) -> Any:
        return self._wrap(self._items[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def _neighbours(edges: Mapping[str, Any]) -> _ReadOnly:
    return _ReadOnly(edges, MappingProxyType)


def read_only_view(digraph: Any) -> nx.DiGraph[str]:
    # networkx's own views share writable attribute dicts, so the three stores are wrapped instead.
    view: Any = nx.freeze(nx.DiGraph())
    view.graph = MappingProxyType(digraph.graph)
    view._node = _ReadOnly(digraph._node, MappingProxyType)
    view._adj = _ReadOnly(digraph._succ, _neighbours)
    view._pred = _ReadOnly(digraph._pred, _neighbours)
    view.__networkx_cache__ = None  # the store changes without telling the view
    return view  # type: ignore[no-any-return]
