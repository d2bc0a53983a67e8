"""Streams that other threads work on. All stop when their reader lets go, or the session closes."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from .._src.engine.cores import cpu_quota
from .._src.engine.runtime.resources import Resources, closed_error
from .._src.graph.forking import give_lock
from .._src.graph.ops.host import Resource
from .._src.shape.errors import FailedPreconditionError
from ._streams import Apply, Opener, Stream, attempt, until_the_end

_GRACE_SECONDS = 2  # for threads to end, since a user's generator may never return
_END = object()


class _Channel:
    """A bounded queue. Once it is closed, those who wait at either end give up."""

    _changed: threading.Condition

    def __init__(self, size: int) -> None:
        self._size, self._items = size, deque[Any]()
        give_lock(self, "_changed", threading.Condition)
        self._is_closed = False
        self.writer = threading.current_thread()

    def has_room(self) -> bool:
        """Waits for it."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or len(self._items) < self._size)
            return not self._is_closed

    def put(self, item: Any) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify_all()

    def get(self) -> Any:
        with self._changed:
            while not self._changed.wait_for(lambda: self._is_closed or self._items, 1):
                if not self.writer.is_alive():
                    problem = (
                        "a pipeline's thread is gone, as after a fork; initialize its iterator"
                    )
                    raise FailedPreconditionError(None, None, problem)
            if self._is_closed:
                raise closed_error()
            self._changed.notify_all()
            return self._items.popleft()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._items.clear()
            self._changed.notify_all()


class _Channels(weakref.WeakSet[_Channel]):
    def close(self) -> None:
        channels, deadline = list(self), time.monotonic() + _GRACE_SECONDS
        for channel in channels:
            channel.close()
        for thread in {x.writer for x in channels} - {threading.current_thread()}:
            if thread.name == "headrace input":
                thread.join(max(deadline - time.monotonic(), 0))


_CHANNELS = Resource(lambda resources: _Channels())


def _channel(resources: Resources, size: int) -> _Channel:
    channel = _Channel(size)
    resources[_CHANNELS].add(channel)
    return channel


def _started(resources: Resources, size: int, stream: Stream) -> _Channel:
    """A channel that a new thread fills from `stream`."""
    channel = _channel(resources, size)

    def fill() -> None:
        item = None
        while item is not _END and channel.has_room():
            try:
                item = next(stream, _END)
            except BaseException as error:  # its reader raises it
                item = error if isinstance(error, Exception) else RuntimeError(repr(error))
            channel.put(item)

    channel.writer = threading.Thread(target=fill, name="headrace input", daemon=True)
    channel.writer.start()
    return channel


def _reader(channel: _Channel) -> Stream:
    while (item := channel.get()) is not _END:
        yield item


def prefetched(
    resources: Resources, source: Opener, size: int, finish: Callable[[Any], Any]
) -> Stream:
    channel = _started(resources, size, (attempt(finish, x) for x in source()))
    try:
        yield from _reader(channel)
    finally:
        channel.close()


def threads_within_quota(lanes: int) -> int:
    """It divides `lanes`, so that each lane stays with one thread."""
    most = quota.cores if (quota := cpu_quota()) else lanes
    return max(count for count in range(1, most + 1) if lanes % count == 0)


def mapped_in_parallel(
    resources: Resources, source: Opener, lanes: Sequence[Apply], threads: int
) -> Stream:
    """The lanes take the elements in turn, so neither their order nor random values depend on timing."""
    inboxes = [_channel(resources, 1) for _ in range(threads)]
    for inbox in inboxes:
        inbox.writer = threading.main_thread()  # any thread may be the one that reads this stream

    def work(number: int) -> Stream:
        return map(attempt, itertools.cycle(lanes[number::threads]), _reader(inboxes[number]))

    outboxes = [_started(resources, 2, work(number)) for number in range(threads)]

    def results() -> Stream:
        due = deque[_Channel]()
        for number, element in enumerate(source()):
            inboxes[number % threads].put(element)
            due.append(outboxes[number % threads])
            if len(due) == 2 * threads:
                yield due.popleft().get()
        while due:
            yield due.popleft().get()

    try:
        yield from until_the_end(results())
    finally:
        for channel in (*outboxes, *inboxes):
            channel.close()
