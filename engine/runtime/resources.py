"""`Resources`: a session's state on the host, which its input pipelines share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ...graph.forking import give_lock
from ...graph.operation import Operation
from ...graph.ops.host import Resource
from ...shape.errors import CancelledError
from ...shape.spec import Array
from ..options import Options


def closed_error() -> CancelledError:
    return CancelledError(None, None, "the session has been closed")


class Resources:
    """Any thread may use it without the session's lock. It does not keep the session alive."""

    _lock: threading.RLock

    def __init__(
        self,
        options: Options,
        read_variable: Callable[[Operation], Array],
        stage: Callable[[Array], Array],
    ) -> None:
        self.options, self.read_variable, self.stage = options, read_variable, stage
        self._states: dict[Resource, Any] = {}
        self.is_closed = False
        give_lock(self, "_lock", threading.RLock)

    def __getitem__(self, resource: Resource) -> Any:
        if (state := self._states.get(resource)) is None:
            with self._lock:
                if self.is_closed:
                    raise closed_error()
                if resource not in self._states:
                    self._states[resource] = resource.make(self)
                state = self._states[resource]
        return state

    def close(self) -> None:
        with self._lock:
            states, self._states, self.is_closed = self._states, {}, True
        for state in states.values():
            if hasattr(state, "close"):
                state.close()
