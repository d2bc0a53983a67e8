"""Stages: flat arrays, each defined by an expression of its element number.

A stage's body is written over the axis `i` (the element) and, if it reduces, the axis `k`. Stages
say what is computed; the compiler decides which of them ever reach memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ...shape.dtypes import DType
from .expr import Expr, ScalarFunction, Source
from .index import Axis, Index

ELEMENT, REDUCED = "i", "k"


def element(size: int) -> Index:
    return Index.of(Axis(ELEMENT, size))


def reduced(extent: int) -> Index:
    return Index.of(Axis(REDUCED, extent))


@dataclass(frozen=True, eq=False)
class Stage(Source):
    size: int
    dtype: DType
    body: Expr


@dataclass(frozen=True, eq=False)
class Map(Stage):
    """Element `i` is the body."""


@dataclass(frozen=True, eq=False)
class Reduce(Stage):
    """Element `i` combines the body over `k`, in any order, starting from `identity`."""

    extent: int
    combine: ScalarFunction
    identity: Expr


@dataclass(frozen=True, eq=False)
class Contract(Reduce):
    """A batch of matrix products, each `rows` by `columns`.

    The body multiplies two factors. The first ignores the column, and the second the row.
    """

    rows: int
    columns: int


@dataclass(frozen=True, eq=False)
class Scatter(Stage):
    """Zeros in rows of `width`, to which `extent` rows are added in order, or which they replace.

    The body bundles the row that update `k` goes to, or -1 for none, and its value at column `i`.
    """

    extent: int
    width: int
    replaces: bool = False
    is_in_place: bool = False  # it starts from what its target holds
    combine: ScalarFunction | None = None  # in place of adding
    identity: Expr | None = None  # in place of the zeros


@dataclass(frozen=True, eq=False)
class Write(Stage):
    """Element `i` goes to `index` in an array that is not its own."""

    index: Index


@dataclass(frozen=True, eq=False)
class Assembly(Source):
    """An array that its pieces fill between them, without overlap."""

    size: int
    dtype: DType
    pieces: tuple[Write, ...]


_StageT = TypeVar("_StageT", bound=Source)
_INTERNED: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def shared(kind: type[_StageT], *fields: Any) -> _StageT:
    """The one stage with these fields, so that equal stages are computed once."""
    stage: _StageT = _INTERNED.setdefault((kind, *fields), kind(*fields))
    return stage
