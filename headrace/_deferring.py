"""Public names that are imported when the first of them is used, so that start-up stays short."""

import importlib
from collections.abc import Callable
from typing import Any


def defer(
    names: dict[str, Any], source: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` that give the module of `names` the public ones of `source`."""
    listed = names.pop("__all__", None)  # it would hide the rest from `import *`

    def load() -> None:
        found = vars(importlib.import_module(source))
        more = found.get("__all__") or [name for name in found if name[0] != "_"]
        names.update({name: found[name] for name in more if name not in names})
        if listed is not None:
            names["__all__"] = [*listed, *more]

    def get(name: str) -> Any:
        if name[0] != "_" or name == "__all__":
            load()
        if name not in names:
            raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
        return names[name]

    def listing() -> list[str]:
        load()
        return list(names)

    return get, listing
