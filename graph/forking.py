"""Surviving a fork beside other threads: the child gets new locks, and no thread is inside BLAS."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_POLL_SECONDS = 2e-4

_owners: weakref.WeakKeyDictionary[Any, tuple[str, Callable[[], Any]]] = weakref.WeakKeyDictionary()
# Threads, by number. Each side enters its list and then looks at the other, so neither needs a lock.
_calling: list[int] = []
_forking: list[int] = []


def give_lock(owner: Any, attribute: str, make: Callable[[], Any]) -> None:
    setattr(owner, attribute, make())
    _owners[owner] = attribute, make


def between_forks(function: Callable[..., _T]) -> Callable[..., _T]:
    """`function`, which no other thread's fork overlaps. It must not wait for another thread.

    OpenBLAS stops its threads before a fork, and hangs if they are at work.
    """

    def call(*args: Any) -> _T:
        me = threading.get_ident()
        if me in _calling:  # a signal handler has come in
            return function(*args)
        while True:
            try:
                _calling.append(me)
                if not _forking or me in _forking:
                    return function(*args)
            finally:
                _calling.remove(me)
            time.sleep(_POLL_SECONDS)

    return call


def _wait_for_calls() -> None:
    _forking.append(threading.get_ident())
    while set(_calling).difference(_forking):
        time.sleep(_POLL_SECONDS)


def _renew() -> None:
    _forking.clear()
    _calling[:] = {threading.get_ident()}.intersection(_calling)
    for owner, (attribute, make) in list(_owners.items()):
        setattr(owner, attribute, make())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_calls,
        after_in_parent=lambda: _forking.remove(threading.get_ident()),
        after_in_child=_renew,
    )
