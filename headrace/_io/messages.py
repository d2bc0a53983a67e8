"""Stand-ins for protocol buffers, so that protobuf is imported only when one is used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._src.graph.graph import Graph


class LazyMessage:
    """Stands for a message class."""

    def __init__(self, load: Callable[[], Any], doc: str) -> None:
        self._load, self.__doc__ = load, doc

    def __call__(self, **fields: Any) -> Any:
        return self._load()(**fields)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value.message if type(value) is LazyGraphDef else value, self._load())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._load(), name)


def lazy_class(name: str, doc: str) -> LazyMessage:
    """One of the messages of TensorFlow's graphs."""

    def load() -> Any:
        from .._tensorflow.messages import message

        return message(name)

    return LazyMessage(load, doc)


class LazyGraphDef:
    """Stands for the `GraphDef` of a graph's ops so far. Most scripts only hand it to a `FileWriter`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.ops = graph, graph.get_operations()

    @functools.cached_property
    def message(self) -> Any:
        from .._tensorflow.writing import graph_def_of

        return graph_def_of(self.ops)

    @property
    def is_made(self) -> bool:
        return "message" in vars(self)

    def __getattr__(self, name: str) -> Any:
        """Earlier releases gave the graph itself, so its attributes stay."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.graph if hasattr(self.graph, name) else self.message, name)

    def __str__(self) -> str:
        return str(self.message)


Graph._describe = LazyGraphDef
