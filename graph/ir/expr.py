"""Scalar expressions. Equal expressions are one object, so repeated work merges as it is built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.spec import Array
from ...shape.symbolic import is_symbolic
from .index import Index


@dataclass(frozen=True, eq=False)
class ScalarFunction:
    """An operation on scalars, spelled in the C that both back ends share.

    In the code, {0}, {1}... are the operands, {t} is the short name of the last one's type (f32,
    i8) and {u} is an unsigned type as wide, in which overflow is defined.
    """

    name: str
    code: str
    integer_code: str | None = None
    cost: int = 1


class Source:
    """Something that an expression can load from: `size` elements of one type."""

    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def alignment(self) -> int:
        """Of its address on a GPU, in bytes."""
        return 256


class Expr:
    """A node of an expression graph. Build them with the functions below, never directly."""

    __slots__ = ("__weakref__", "args", "dtype")
    args: tuple[Expr, ...]
    dtype: DType

    def __repr__(self) -> str:
        return "; ".join(show(self, lambda source: f"{source.dtype}[{source.size}]"))


class Literal(Expr):
    __slots__ = ("bits",)
    bits: bytes  # not the number, which would confuse 0 with -0 and never equal its own NaN

    @property
    def value(self) -> Array:
        return np.frombuffer(self.bits, self.dtype.numpy)[0]


class Position(Expr):
    """An index used as an int64 value."""

    __slots__ = ("index",)
    index: Index


class Load(Expr):
    """An element of a source. An argument, if there is one, is a run-time addition to the index."""

    __slots__ = ("index", "source")
    index: Index
    source: Source


class Convert(Expr):
    """A cast. Floats saturate on their way to integers, and NaN becomes 0."""

    __slots__ = ()


class Apply(Expr):
    __slots__ = ("function",)
    function: ScalarFunction


_INTERNED: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def _intern(kind: type[Expr], dtype: DType, args: tuple[Expr, ...], **fields: Any) -> Expr:
    key = (kind, dtype, args, *fields.values())
    expr = _INTERNED.get(key)
    if expr is None:
        expr = kind()
        expr.dtype, expr.args = dtype, args
        for name, value in fields.items():
            setattr(expr, name, value)
        expr = _INTERNED.setdefault(key, expr)
    return expr


def literal(value: Any, dtype: DType) -> Expr:
    if is_symbolic(value):
        return convert(position(Index(value)), dtype)
    return _intern(Literal, dtype, (), bits=np.asarray(value, dtype.numpy).tobytes())


def position(index: Index) -> Expr:
    if not index.terms and not is_symbolic(index.constant):
        return literal(index.constant, dtypes.int64)
    return _intern(Position, dtypes.int64, (), index=index)


def load(source: Source, index: Index, *shift: Expr) -> Expr:
    return _intern(Load, source.dtype, shift, source=source, index=index)


def apply(function: ScalarFunction, dtype: DType, *args: Expr) -> Expr:
    return _intern(Apply, dtype, args, function=function)


def convert(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else _intern(Convert, dtype, (value,))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, once, with operands before their users."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def loads(*roots: Expr) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


def cost(*roots: Expr) -> int:
    """The arithmetic under `roots`, where an addition counts 1."""
    return sum(
        expr.function.cost if isinstance(expr, Apply) else isinstance(expr, Convert)
        for expr in walk(roots)
    )


def rewrite(
    root: Expr,
    axes: Mapping[str, Index],
    reload: Callable[..., Expr] = load,
    reposition: Callable[[Index], Expr] = position,
) -> Expr:
    """Substitute `axes` in every index, and build each load and position anew by those functions."""
    new: dict[Expr, Expr] = {}
    for expr in walk([root]):
        args = [new[arg] for arg in expr.args]
        if isinstance(expr, Apply):
            new[expr] = apply(expr.function, expr.dtype, *args)
        elif isinstance(expr, Load):
            index = expr.index.substitute(axes) if axes else expr.index
            new[expr] = reload(expr.source, index, *args)
        elif isinstance(expr, Position):
            new[expr] = reposition(expr.index.substitute(axes))
        elif isinstance(expr, Convert):
            new[expr] = convert(args[0], expr.dtype)
        else:
            new[expr] = expr
    return new[root]


def show(root: Expr, name_of: Callable[[Source], str]) -> list[str]:
    """A line for each part that is used twice or is long, and then one for the whole."""
    order = walk([root])
    lines: list[str] = []
    uses = Counter(arg for expr in order for arg in expr.args)
    texts: dict[Expr, str] = {}
    for expr in order:
        args = [texts[arg] for arg in expr.args]
        if isinstance(expr, Literal):
            text = str(expr.value)
        elif isinstance(expr, Position):
            text = f"position({expr.index})"
        elif isinstance(expr, Load):
            text = f"{name_of(expr.source)}[{' + '.join([str(expr.index), *args])}]"
        else:
            function = expr.function.name if isinstance(expr, Apply) else expr.dtype
            text = f"{function}({', '.join(args)})"
        if args and expr is not root and (uses[expr] > 1 or len(text) > 60):
            lines.append(f"v{len(lines)} = {text}")
            text = f"v{len(lines) - 1}"
        texts[expr] = text
    return [*lines, texts[root]]
