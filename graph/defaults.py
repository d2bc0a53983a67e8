"""Each thread's default graph and default session."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from .graph import Graph

_T = TypeVar("_T")


class Runner(Protocol):
    """What the graph layer needs of a session."""

    @property
    def graph(self) -> Graph: ...
    def run(self, fetches: Any, feed_dict: Any = None) -> Any: ...


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self.sessions: list[Runner] = []


stacks = _Stacks()


@contextmanager
def pushed(stack: list[Any], item: _T) -> Iterator[_T]:
    stack.append(item)
    try:
        yield item
    finally:
        # Something that is never popped, such as an interactive session, may lie above it.
        del stack[next(n for n in range(len(stack) - 1, -1, -1) if stack[n] is item)]


def get_default_session() -> Any:
    """The innermost session that this thread has made the default, or None."""
    return stacks.sessions[-1] if stacks.sessions else None


def run_in_session(fetch: Any, feed_dict: Any, session: Runner | None) -> Any:
    element = fetch[0] if isinstance(fetch, list) else fetch
    session = session or get_default_session()
    if session is None:
        raise ValueError(
            f"there is no default session to run '{element.name}' in; "
            "use `with session.as_default():` or pass `session=`"
        )
    if session.graph is not element.graph:
        raise ValueError(f"'{element.name}' does not belong to the session's graph")
    return session.run(fetch, feed_dict)
