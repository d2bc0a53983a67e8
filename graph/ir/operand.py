"""`Operand`, a tensor as a lowering sees it, and the ways to make one from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...shape.dtypes import DType, bool_
from ...shape.spec import Array
from ...shape.symbolic import is_symbolic, is_zero
from .expr import (
    Apply,
    Expr,
    Literal,
    Load,
    Position,
    ScalarFunction,
    Source,
    apply,
    literal,
    load,
    rewrite,
)
from .index import MAX_LENGTH, Index, flatten, unflatten
from .stage import (
    ELEMENT,
    REDUCED,
    Assembly,
    Contract,
    Map,
    Reduce,
    Scatter,
    Write,
    element,
    reduced,
    shared,
)

Shape = tuple[int, ...]
_MAX_REWRITTEN = 4
_UNROLLED = 4  # a reduction this short is written out, and then fuses like any pointwise op
_BUNDLE = ScalarFunction("", "", cost=0)


@dataclass(frozen=True, eq=False)
class Operand:
    """A shape, and how to get element `i`: a load, a literal or a position, so views are free."""

    shape: Shape
    body: Expr
    value: Array = None  # if known when compiling

    @staticmethod
    def stored(source: Source, shape: Shape) -> Operand:
        if not source.size:
            return full(shape, 0, source.dtype)
        return Operand(shape, load(source, element(source.size)))

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self, offset: Index) -> Expr:
        """The element at a row-major offset."""
        body = self.body
        if offset != element(self.size):
            body = rewrite(body, {ELEMENT: offset})
        return body

    def __getitem__(self, index: Sequence[Index]) -> Expr:
        return self.flat(flatten(index, self.shape))

    def reshape(self, shape: Sequence[int]) -> Operand:
        return Operand(tuple(shape), self.body)

    def broadcast(self, shape: Shape) -> Operand:
        if self.size == math.prod(shape) or self.size == 1:
            return self.reshape(shape)

        def source(index: list[Index]) -> Expr:
            tail = index[len(shape) - len(self.shape) :]
            return self[[i if n > 1 else Index() for i, n in zip(tail, self.shape, strict=True)]]

        return compute(shape, self.dtype, source)

    def in_memory(self) -> Source:
        """A source that holds exactly these elements, for loads at run-time positions."""
        body = self.body
        if isinstance(body, Load) and (body.source.size, body.index) == (
            self.size,
            element(self.size),
        ):
            return body.source
        return shared(Map, self.size, self.dtype, body)


class Requirement(NamedTuple):
    """A run-time check: the op fails with `message` unless all of `holds` is true."""

    holds: Operand
    message: str


def bundle(*parts: Expr) -> Expr:
    """Several expressions as the arguments of one, which is itself never printed."""
    return apply(_BUNDLE, bool_, *parts)


def full(shape: Shape, value: object, dtype: DType) -> Operand:
    return Operand(shape, literal(value, dtype))


def from_body(shape: Shape, body: Expr) -> Operand:
    """The operand whose element `i` is `body`."""
    size = math.prod(shape)
    if not size:
        return full(shape, 0, body.dtype)
    is_view = (
        isinstance(body, Position | Load) and not body.args and body.index.length <= MAX_LENGTH
    )
    if is_view or isinstance(body, Literal):
        return Operand(shape, body)
    return Operand.stored(shared(Map, size, body.dtype, body), shape)


def compute(shape: Sequence[int], dtype: DType, value: Callable[[list[Index]], Expr]) -> Operand:
    """The operand whose element at each position is `value(position)`."""
    shape, size = tuple(shape), math.prod(shape)
    if not size:
        return full(shape, 0, dtype)
    return from_body(shape, value(unflatten(element(size), shape)))


def reduce(x: Operand, axes: Sequence[int], combine: ScalarFunction, identity: Expr) -> Operand:
    """Combine `x` over `axes`, which stay in the result with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    sizes = [x.shape[axis] for axis in axes]
    size, extent = math.prod(shape), math.prod(sizes)
    if not x.size:
        return Operand(shape, identity)
    if extent == 1:
        return x
    index = unflatten(element(size), shape)
    for axis, position in zip(axes, unflatten(reduced(extent), sizes), strict=True):
        index[axis] = position
    if not is_symbolic(extent) and extent <= _UNROLLED:
        terms = [rewrite(x[index], {REDUCED: Index(k)}) for k in range(extent)]
        return from_body(
            shape, functools.reduce(functools.partial(apply, combine, x.dtype), terms, identity)
        )
    return Operand.stored(shared(Reduce, size, x.dtype, x[index], extent, combine, identity), shape)


def contract(
    shape: Shape, body: Expr, extent: int, add: ScalarFunction, rows: int, columns: int
) -> Operand:
    """Sum `body`, a product of two factors, over `k`. See `Contract`."""
    assert isinstance(body, Apply)
    zero = literal(0, body.dtype)
    stage = shared(Contract, math.prod(shape), body.dtype, body, extent, add, zero, rows, columns)
    return Operand.stored(stage, shape)


def scatter_stage(rows: Operand, updates: Operand, height: int, *options: object) -> Scatter:
    extent, width = updates.shape
    body = bundle(rows.flat(reduced(extent)), updates[reduced(extent), element(width)])
    return shared(Scatter, height * width, updates.dtype, body, extent, width, *options)


def scatter(rows: Operand, updates: Operand, height: int, replaces: bool = False) -> Operand:
    """Add each row of `updates` to the row of a zero matrix that `rows` names, or put it there."""
    shape = height, updates.shape[1]
    if not updates.size or not height:
        return full(shape, 0, updates.dtype)
    return Operand.stored(scatter_stage(rows, updates, height, replaces), shape)


def scatter_reduce(
    rows: Operand, updates: Operand, height: int, combine: ScalarFunction, identity: Expr
) -> Operand:
    """`scatter`, with another operation than addition."""
    shape = height, updates.shape[1]
    if not updates.size or not height:
        return Operand(shape, identity)
    stage = scatter_stage(rows, updates, height, False, False, combine, identity)
    return Operand.stored(stage, shape)


def assemble(shape: Shape, dtype: DType, blocks: Sequence[tuple[Operand, Shape]]) -> Operand:
    """Fill an array from blocks, each given with its corner. They write straight into it."""
    blocks = [(block, corner) for block, corner in blocks if block.size]
    if len(blocks) <= 1:
        return blocks[0][0].reshape(shape) if blocks else full(shape, 0, dtype)
    pieces = []
    for block, corner in blocks:
        inside = unflatten(element(block.size), block.shape)
        index = flatten([i + start for i, start in zip(inside, corner, strict=True)], shape)
        inner = block.in_memory()
        parts = [Write(block.size, dtype, block.body, element(block.size))]
        if isinstance(inner, Assembly) and len(inner.pieces) <= _MAX_REWRITTEN:
            parts = list(inner.pieces)  # writing them here as well saves a kernel that only copies
        pieces += [
            shared(Write, x.size, dtype, x.body, index.substitute({ELEMENT: x.index}))
            for x in parts
        ]
    # The parts of one array, each put back where it was, are that array.
    whole = pieces[0].body.source if isinstance(pieces[0].body, Load) else None
    if (
        whole
        and is_zero(whole.size - math.prod(shape))
        and all(x.body is load(whole, x.index) for x in pieces)
    ):
        return Operand.stored(whole, shape)
    return Operand.stored(shared(Assembly, math.prod(shape), dtype, tuple(pieces)), shape)
