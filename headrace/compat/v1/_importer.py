"""Making `import tensorflow` give `headrace.compat.v1`."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ._legacy import disable_resource_variables
from ._namespaces import ROOT, lacks


def _resolve(name: str) -> ModuleType:
    path = name.split(".")[1:]
    try:
        module = functools.reduce(getattr, path, sys.modules[ROOT])
    except AttributeError:
        module = None
    if not isinstance(module, ModuleType):
        raise ModuleNotFoundError(lacks(".".join(path)), name=name)
    return module


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.startswith(ROOT + ".") and "._" not in name:  # what `from ... import` tries last
            raise ImportError(lacks(name.removeprefix(ROOT + ".")))
        if name.partition(".")[0] != "tensorflow":
            return None
        _resolve(name)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _resolve(module.__name__)


def install() -> None:
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())
        disable_resource_variables()
        # A process that multiprocessing spawns is given our path, and nothing else.
        sys.path.insert(1, str(Path(__file__).with_name("_spawned")))
