"""Public names that are imported when the first of them is used, so that start-up stays short."""

import importlib
from collections.abc import Callable
from typing import Any


def defer(
    names: dict[str, Any], source: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` that give the module of `names` the public ones of `source`."""

    def load() -> None:
        found = vars(importlib.import_module(source))
        for name in found.get("__all__") or [name for name in found if name[0] != "_"]:
            names.setdefault(name, found[name])
            if "__all__" in names and name not in names["__all__"]:
                names["__all__"].append(name)

    def get(name: str) -> Any:
        if name == "__all__":  # as `import *` asks
            return [name for name in listing() if name[0] != "_"]
        if name[0] != "_":
            load()
        if name not in names:
            raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
        return names[name]

    def listing() -> list[str]:
        load()
        return list(names)

    return get, listing
