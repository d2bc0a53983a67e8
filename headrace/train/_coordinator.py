"""Stopping a group of threads together."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .._src.shape.errors import CancelledError, OutOfRangeError


class Coordinator:
    """Threads poll `should_stop`. The first exception that one reports is raised again by `join`."""

    def __init__(self, clean_stop_exception_types: tuple[type, ...] = (OutOfRangeError,)) -> None:
        self._clean, self._stop = tuple(clean_stop_exception_types), threading.Event()
        self._errors: list[BaseException] = []
        self._threads: list[threading.Thread] = []

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def request_stop(self, ex: Any = None) -> None:
        """`ex` is an exception, or what `sys.exc_info()` gives."""
        error = ex[1] if isinstance(ex, tuple) else ex
        # What fails once a stop has been asked for mostly fails because of that.
        is_expected = self.should_stop() and isinstance(error, CancelledError)
        if error is not None and not isinstance(error, self._clean) and not is_expected:
            self._errors.append(error)
        self._stop.set()

    def clear_stop(self) -> None:
        self._errors.clear()
        self._stop.clear()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    @contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def raise_requested_exception(self) -> None:
        if self._errors:
            raise self._errors[0]

    def register_thread(self, thread: threading.Thread) -> None:
        self._threads.append(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Wait for the threads to end. After a request to stop, each has the grace period to do so."""
        waiting, self._threads = [*self._threads, *(threads or ())], []
        for thread in waiting:
            while thread.is_alive() and not self.should_stop():
                thread.join(0.1)
            thread.join(stop_grace_period_secs)
        self.raise_requested_exception()
        if (late := [x.name for x in waiting if x.is_alive()]) and not ignore_live_threads:
            raise RuntimeError(
                f"these threads were asked to stop, but still run: {', '.join(late)}"
            )
