"""Modules that are put together from others, and that say what they lack."""

from __future__ import annotations

import difflib
import functools
import sys
from types import ModuleType
from typing import Any, NoReturn

ROOT = "headrace.compat.v1"


def public_names(module: ModuleType) -> dict[str, Any]:
    present = dir(module)  # which loads the names that are deferred
    names = getattr(module, "__all__", None) or [name for name in present if name[0] != "_"]
    return {name: getattr(module, name) for name in names}


def known_paths() -> list[str]:
    """Every name, as it is written after `tf.`."""
    modules = [
        (name, module) for name, module in list(sys.modules.items()) if name.startswith(ROOT)
    ]
    return [
        f"{name}.{member}".removeprefix(ROOT + ".")
        for name, module in modules
        for member in vars(module)
        if "._" not in f"{name}.{member}"
    ]


def lacks(path: str) -> str:
    """The message for a missing name, with the nearest one that exists."""
    paths, last = sorted(known_paths(), key=len), path.rpartition(".")[2]
    near = [known for known in paths if known.rpartition(".")[2] == last]
    near = near or difflib.get_close_matches(path, paths, 1)
    hint = f"; the nearest that it has is tf.{near[0]}" if near else ""
    return f"headrace does not have tf.{path}{hint}"


def refuse(module: str, name: str) -> NoReturn:
    path = f"{module}.{name}".removeprefix(ROOT + ".")
    raise AttributeError(name if name.startswith("_") else lacks(path))


def namespace(path: str, /, *bases: ModuleType, **members: Any) -> Any:
    """A module with the public names of `bases`, and `members`."""
    module = sys.modules[f"{ROOT}.{path}"] = ModuleType(f"{ROOT}.{path}")
    vars(module).update(__getattr__=functools.partial(refuse, module.__name__), __path__=[])
    for base in bases:
        vars(module).update(public_names(base))
    vars(module).update(members)
    return module
