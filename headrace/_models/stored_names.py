"""Which variables each name in a checkpoint stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._src.graph.variables import Variable
from .._src.shape.errors import InvalidArgumentError
from .._src.shape.spec import Array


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


def joined(parts: Parts, values: Mapping[Variable, Array]) -> dict[str, Array]:
    named = {}
    for name, (first, *others) in parts.items():
        named[name] = values[first.variable]
        if first.whole:
            named[name] = np.zeros(first.whole, first.variable.dtype.numpy)
            for part in (first, *others):
                named[name][part.key] = values[part.variable]
    return named
