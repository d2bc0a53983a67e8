"""Making `import tensorflow` give `headrace.compat.v1`."""

from __future__ import annotations

import ast
import functools
import importlib.abc
import importlib.machinery
import linecache
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ._legacy import disable_resource_variables
from ._namespaces import ROOT, Lacking, lacks


def _resolve(path: str) -> Any:
    """What stands at a path such as "contrib.layers", or None."""
    try:
        return functools.reduce(getattr, filter(None, path.split(".")), sys.modules[ROOT])
    except AttributeError:
        return None


def _has_fallback() -> bool:
    """Whether the import that is running stands in a `try` that expects it to fail."""
    frame = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_lineno in _guarded(frame.f_code.co_filename)


@functools.cache
def _guarded(filename: str) -> set[int]:
    try:
        return guarded_lines(ast.parse("".join(linecache.getlines(filename))), "ImportError")
    except (SyntaxError, ValueError):
        return set()


def guarded_lines(tree: ast.AST, error: str) -> set[int]:
    """The lines in the body of a `try` that catches `error`."""
    catching = {error, "Exception", "BaseException"}
    catching |= {"ModuleNotFoundError"} if error == "ImportError" else set()
    return {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Try)
        and any(
            handler.type is None
            or catching & {getattr(x, "id", "") for x in ast.walk(handler.type)}
            for handler in node.handlers
        )
        for statement in node.body
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }


def _path(name: str) -> str:
    return name.removeprefix("tensorflow" if name.startswith("tensorflow") else ROOT)[1:]


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # `from ... import` tries last a module under the parent's real name.
        is_member = name.startswith(ROOT + ".") and not name.startswith(ROOT + "._")
        if not is_member and name.partition(".")[0] != "tensorflow":
            return None
        if _resolve(_path(name)) is None:
            if sys._getframe(2).f_code.co_name == "find_spec":  # importlib.util's, which only asks
                return None
            if _has_fallback():
                raise (ImportError if is_member else ModuleNotFoundError)(lacks(_path(name)))
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        path = _path(module.__name__)
        found = _resolve(path)
        if found is None:
            found = Lacking(path)
            # `import a.b as c` looks here for what the parent does not have.
            parent, _, last = module.__name__.rpartition(".")
            sys.modules[f"{sys.modules[parent].__name__}.{last}"] = found
        sys.modules[module.__name__] = found


def install(version: str | None = None) -> None:
    """`version` is what `tf.__version__` says, here and in the processes that multiprocessing spawns."""
    if version:
        os.environ["HEADRACE_TF_VERSION"] = version
    if version := os.environ.get("HEADRACE_TF_VERSION"):
        root = sys.modules[ROOT]
        vars(root).update(__version__=version, VERSION=version)
        root.version.VERSION = version
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())
        disable_resource_variables()
        # A process that multiprocessing spawns is given our path, and nothing else.
        sys.path.insert(1, str(Path(__file__).with_name("_spawned")))
