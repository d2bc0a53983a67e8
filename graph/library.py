"""A graph's functions, and the links to their gradients."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol, Self, runtime_checkable

from ..shape.errors import InvalidArgumentError, NotFoundError
from .primitive import OPS

# TensorFlow's names for ops that go by another name here, or are built from several.
_ALSO_BUILT_IN = {
    "Add",
    "Any",
    "Assert",
    "Concat",
    "Div",
    "Fill",
    "Gather",
    "Pack",
    "Select",
    "Unpack",
    "While",
}


@runtime_checkable
class Definition(Protocol):
    """What a library needs of a function."""

    @property
    def name(self) -> str: ...
    @property
    def definition(self) -> Hashable: ...
    @property
    def callees(self) -> Sequence[tuple[Definition, Definition | None]]: ...
    def copy(self) -> Self: ...


class Library:
    def __init__(self) -> None:
        self._functions: dict[str, Definition] = {}
        self._gradients: dict[str, str] = {}

    @property
    def functions(self) -> Mapping[str, Any]:
        return MappingProxyType(
            {name: function.copy() for name, function in self._functions.items()}
        )

    def copy(self) -> Library:
        duplicate = Library()
        duplicate._functions, duplicate._gradients = dict(self._functions), dict(self._gradients)
        return duplicate

    def gradient_of(self, name: str) -> Any:
        return self._functions.get(self._gradients.get(name, ""))

    def add(self, function: Definition, gradient: Definition | None) -> None:
        functions: dict[str, Definition] = {}
        links: dict[str, str] = {}
        pending = [(function, gradient)]
        while pending:
            function, gradient = pending.pop()
            if not isinstance(function, Definition):
                raise InvalidArgumentError(
                    None, None, f"only a Function can be added, not {function!r}"
                )
            name = function.name
            known = functions.get(name) or self._functions.get(name)
            if known is None and (name in OPS or name in _ALSO_BUILT_IN):
                raise InvalidArgumentError(
                    None, None, f"a function cannot be named '{name}': a built-in op is"
                )
            if known is None:
                functions[name] = function.copy()
                pending += function.callees
            elif known.definition != function.definition:
                raise InvalidArgumentError(
                    None, None, f"the graph has a different function named '{name}'"
                )
            if gradient is not None:
                pending.append((gradient, None))
                wanted = getattr(gradient, "name", "")
                if links.setdefault(name, self._gradients.get(name, wanted)) != wanted:
                    problem = f"function '{name}' has the gradient '{links[name]}', not '{wanted}'"
                    raise InvalidArgumentError(None, None, problem)
        self._functions |= functions
        self._gradients |= links

    def remove(self, name: str) -> None:
        if name not in self._functions:
            raise NotFoundError(None, None, f"the graph has no function named '{name}'")
        if name in self._gradients.values():
            raise InvalidArgumentError(None, None, f"function '{name}' is the gradient of another")
        del self._functions[name]
        self._gradients.pop(name, None)
