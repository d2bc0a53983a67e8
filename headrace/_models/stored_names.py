"""Which variables each name in a checkpoint stands for."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from .._src.graph.graph import Graph, GraphKeys
from .._src.graph.variables import Variable
from .._src.shape.errors import InvalidArgumentError
from .._src.shape.spec import Array

# A note on a variable that earlier releases named otherwise: that part of its name, and what it was.
FORMER_NAME = "_former_name"


class Part(NamedTuple):
    """A variable. One that TensorFlow partitioned is only the block at `corner` of a `whole` shape."""

    variable: Variable
    whole: tuple[int, ...] = ()
    corner: tuple[int, ...] = ()

    @property
    def key(self) -> tuple[slice, ...]:
        pairs = zip(self.corner, self.variable.spec.sizes, strict=True)
        return tuple(slice(start, start + size) for start, size in pairs)

    def of(self, stored: Array) -> Array:
        if self.whole and stored.shape != self.whole:
            problem = f"is a part of shape {list(self.whole)}, not of {list(stored.shape)}"
            raise InvalidArgumentError(None, None, f"'{self.variable.name}' {problem}")
        return stored[self.key] if self.whole else stored


Parts = dict[str, list[Part]]


def with_namesake(part: Part, earlier: Variable | None) -> list[Part]:
    """An import renames a variable whose name is taken. As in TensorFlow, its saver serves the first."""
    return [part] if earlier is None else [part._replace(variable=earlier), part]


def namesakes(graph: Graph, scope: str | None) -> dict[str, Variable]:
    """The variables whose names an import under this scope could meet."""
    found = [] if scope else graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
    return {x.handle.name: x for x in found}


def as_stored(parts: Parts, stored: Container[str]) -> Parts:
    """With former names, for a renamed variable and its slots, if a checkpoint has only those."""
    notes = [x.variable.op._extra_attrs.get(FORMER_NAME) for found in parts.values() for x in found]
    renames = list(filter(None, notes))

    def known(name: str) -> str:
        names = itertools.chain([name], (name.replace(*pair) for pair in renames))
        return next((x for x in names if x in stored), name)

    return {known(name): found for name, found in parts.items()}


def joined(parts: Parts, values: Mapping[Variable, Array]) -> dict[str, Array]:
    named = {}
    for name, (first, *others) in parts.items():
        named[name] = values[first.variable]
        if first.whole:
            named[name] = np.zeros(first.whole, first.variable.dtype.numpy)
            for part in (*others[::-1], first):
                named[name][part.key] = values[part.variable]
    return named
