"""The default graph's scopes and collections, as plain functions."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from .graph import Graph, get_default_graph
from .operation import Operation
from .tensor import Symbolic


def graph_of(values: Iterable[Any]) -> Graph:
    """The graph that an op on `values` joins: a body that is being traced, theirs, or the default."""
    default = get_default_graph()
    return default if default.outer else _first_graph(values) or default


def _first_graph(values: Iterable[Any]) -> Graph | None:
    for value in values:
        if isinstance(value, Symbolic | Operation):
            return value.graph
        if isinstance(value, list | tuple) and (graph := _first_graph(value)):
            return graph
    return None


@contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Iterable[Any] | None = None
) -> Iterator[str]:
    """Enter a name scope in the graph of `values`. An op given the yielded name takes it whole."""
    graph = graph_of(values or ())
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as scope:
        yield scope


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
    """Make ops created in the block wait for `control_inputs`. None hides the enclosing scopes."""
    return get_default_graph().control_dependencies(control_inputs)


def device(device_name: str | None) -> AbstractContextManager[Any]:
    """Record a device hint on ops created in the block. The session's device runs them all."""
    return get_default_graph().device(device_name)


def add_to_collections(names: Any, value: Any) -> None:
    """Append `value` to each of the named collections."""
    get_default_graph().add_to_collections(names, value)


def add_to_collection(name: Any, value: Any) -> None:
    """Append `value` to a named list that the default graph keeps."""
    get_default_graph().add_to_collection(name, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """A copy of a collection; with `scope`, the items whose names start with that pattern."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """The collection itself."""
    return get_default_graph().get_collection_ref(key)
