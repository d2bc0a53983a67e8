"""Modules that are put together from others, and that say what they lack."""

from __future__ import annotations

import difflib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

ROOT = "headrace.compat.v1"

_OUT_OF_SCOPE = {
    "eager execution": "GradientTape eager enable_eager_execution",
    "Keras models": "Model Sequential Input InputLayer models applications callbacks optimizers",
    "Estimators": "estimator feature_column learn tpu",
}


class Lacking(ModuleType):
    """What an import of something that headrace lacks gives. Any use of it is an error."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{ROOT}.{path}")
        self.__path__, self._path = [], path

    def __getattr__(self, name: str) -> NoReturn:
        refuse(self.__name__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(lacks(self._path))

    __bool__ = __iter__ = __getitem__ = __enter__ = __exit__ = __instancecheck__ = __call__
    __float__ = __index__ = __array__ = __lt__ = __le__ = __gt__ = __ge__ = __call__

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        """A subclass may be defined, since many are never used, but it has no instances."""
        return (type(self._path.rpartition(".")[2], (), {"__new__": lambda *_, **__: self()}),)


class Namespace(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds an imported module to its parent, which would make `hasattr` true.
        if not isinstance(value, Lacking):
            super().__setattr__(name, value)


def public_names(module: ModuleType) -> dict[str, Any]:
    present = dir(module)  # which loads the names that are deferred
    names = getattr(module, "__all__", None) or [name for name in present if name[0] != "_"]
    return {name: getattr(module, name) for name in names}


def known_paths() -> list[str]:
    """Every name, as it is written after `tf.`."""
    modules = [
        (name, module)
        for name, module in list(sys.modules.items())
        if name.startswith(ROOT) and not isinstance(module, Lacking)
    ]
    return [
        f"{name}.{member}".removeprefix(ROOT + ".")
        for name, module in modules
        for member in dir(module)
        if "._" not in f"{name}.{member}"
    ]


def lacks(path: str) -> str:
    """The message for a missing name, with the nearest one that exists."""
    for what, parts in _OUT_OF_SCOPE.items():
        if set(parts.split()) & set(path.split(".")) and ("keras" in path or "Keras" not in what):
            return f"headrace does not have tf.{path}: it runs graphs only, without {what}"
    paths, last = sorted(known_paths(), key=len), path.rpartition(".")[2]
    near = [known for known in paths if known.rpartition(".")[2] == last]
    near = near or difflib.get_close_matches(path, paths, 1, cutoff=0.8)
    hint = f"; the nearest that it has is tf.{near[0]}" if near else ""
    return f"headrace does not have tf.{path}{hint}"


def refuse(module: str, name: str) -> NoReturn:
    path = f"{module}.{name}".removeprefix(ROOT + ".")
    raise AttributeError(name if name.startswith("__") else _Message(path))


class _Message(str):
    """Finds the nearest name only if it is shown, as `hasattr` and imports never show it."""

    def __str__(self) -> str:
        return lacks(self[:])


def namespace(path: str, /, *bases: ModuleType, **members: Any) -> Any:
    """A module with the public names of `bases`, and `members`."""
    module = sys.modules[f"{ROOT}.{path}"] = Namespace(f"{ROOT}.{path}")
    vars(module).update(__getattr__=functools.partial(refuse, module.__name__), __path__=[])
    for base in bases:
        vars(module).update(public_names(base))
    vars(module).update(members)
    return module


def extend(module: ModuleType, load: Callable[[], dict[str, Any]]) -> None:
    """Give a namespace the names that `load` returns, when one that it lacks is first asked for."""
    members = vars(module)
    otherwise, earlier = members["__getattr__"], members.get("__dir__", members.keys)

    @functools.cache
    def fill() -> None:
        members.update(load() | members)

    def get(name: str) -> Any:
        if not name.startswith("__") or name == "__all__":
            fill()
        return members[name] if name in members else otherwise(name)

    def listing() -> list[str]:
        fill()
        return list(earlier())

    members.update(__getattr__=get, __dir__=listing)
