"""Finding a Keras object from its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def find(kind: str, members: Mapping[str, Any], names: Sequence[str], identifier: Any) -> Any:
    """What a string names among a module's members. A function or None stands for itself."""
    if identifier is None or callable(identifier):
        return identifier
    if identifier not in names or identifier == "get":
        raise ValueError(f"headrace has no Keras {kind} {identifier!r}")
    return members[identifier]
