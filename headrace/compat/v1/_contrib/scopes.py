"""`arg_scope`: default arguments for layer functions."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

__all__ = [
    "add_arg_scope",
    "arg_scope",
    "arg_scoped_arguments",
    "current_arg_scope",
    "has_arg_scope",
]

_scoped = threading.local()


def current_arg_scope() -> dict[Any, Any]:
    return getattr(_scoped, "defaults", {})


def has_arg_scope(func: Any) -> bool:
    return hasattr(func, "_key_op")


def arg_scoped_arguments(func: Any) -> list[str]:
    parameters = inspect.signature(func).parameters.values()
    return [x.name for x in parameters if x.default is not x.empty]


@contextmanager
def arg_scope(list_ops_or_scope: Any, **kwargs: Any) -> Iterator[dict[Any, Any]]:
    """Give default arguments to a list of layer functions. What it yields can be entered again."""
    outer = current_arg_scope()
    if isinstance(list_ops_or_scope, dict):
        if kwargs:
            raise ValueError("a scope that is entered again takes no more arguments")
        inner = dict(list_ops_or_scope)
    else:
        inner = dict(outer)
        for function in list_ops_or_scope:
            if not has_arg_scope(function):
                problem = f"{function!r} is not decorated with add_arg_scope, and takes no defaults"
                warnings.warn(problem, stacklevel=3)
                continue
            inner[function._key_op] = outer.get(function._key_op, {}) | kwargs
    _scoped.defaults = inner
    try:
        yield inner
    finally:
        _scoped.defaults = outer


def add_arg_scope(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function take defaults from `arg_scope`."""

    @functools.wraps(func)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **(current_arg_scope().get(func, {}) | kwargs))

    vars(scoped)["_key_op"] = func
    return scoped
