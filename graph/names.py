"""Unique op names within nested name scopes."""

import re

_TOP_LEVEL = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_NESTED = re.compile(r"[A-Za-z0-9_.\\/>-]+")


def qualify(scope: str, name: str) -> str:
    """Check `name` and put it in `scope`, which is empty or ends in a slash."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, but got {name!r}")
    if not (_NESTED if scope else _TOP_LEVEL).fullmatch(name):
        raise ValueError(
            f"{name!r} is not a valid name: use letters, digits and _.-/>, "
            "starting with a letter, a digit or a dot"
        )
    return name if name.endswith("/") else scope + name


class NameTable:
    """The names in use, compared without regard to case."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def propose(self, wanted: str) -> str:
        """`wanted`, or the first of `wanted_1`, `wanted_2`... that is free."""
        key = wanted.lower()
        suffix = self._next_suffix.get(key)
        if suffix is None:
            return wanted
        while f"{key}_{suffix}" in self._next_suffix:
            suffix += 1
        self._next_suffix[key] = suffix
        return f"{wanted}_{suffix}"

    def take(self, name: str) -> str:
        self._next_suffix.setdefault(name.lower(), 1)
        return name

    def copy(self) -> "NameTable":
        duplicate = NameTable()
        duplicate._next_suffix = dict(self._next_suffix)
        return duplicate
