"""Locks that a forked child gets afresh, since the threads that may hold them are gone there."""

import os
import weakref
from collections.abc import Callable
from typing import Any

_owners: weakref.WeakKeyDictionary[Any, tuple[str, Callable[[], Any]]] = weakref.WeakKeyDictionary()


def give_lock(owner: Any, attribute: str, make: Callable[[], Any]) -> None:
    setattr(owner, attribute, make())
    _owners[owner] = attribute, make


def _renew() -> None:
    for owner, (attribute, make) in list(_owners.items()):
        setattr(owner, attribute, make())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
