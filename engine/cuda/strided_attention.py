"""Describing attention's operands to cuDNN where they lie, and choosing where its results go.

Heads are usually views of a projection. Results take the operands' layout, so that the views which
undo those cancel, and nothing is copied on either side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ir.expr import Convert, Expr, Load, Source, load, rewrite
from ...graph.ir.index import Axis, Index
from ...graph.ir.operand import Operand, Shape, compute
from ...graph.ir.stage import ELEMENT, Map
from ...graph.ops.elementwise import converted
from ...shape.symbolic import divides, is_one, is_zero, surely_less, typical
from .libraries.cudnn import Placed

_ALIGNED = 8  # halves in 16 bytes


class Heads(NamedTuple):
    """An operand as [batch, heads, positions, features]. Its features are contiguous."""

    source: Source
    offset: int
    shape: Shape
    strides: Shape

    @property
    def first(self) -> Expr:
        return load(self.source, Index(self.offset))


def in_place(operands: Sequence[Operand]) -> list[Heads]:
    """An operand is copied only if no strides describe it."""
    uncast = {x.body: view for x in operands if (view := _before_cast(x))}

    def find(x: Operand) -> Heads:
        *batch, positions, features = x.shape
        outer = (math.prod(batch[:-1]), batch[-1]) if len(batch) > 1 else (math.prod(batch), 1)
        shape, body = (*outer, positions, features), x.body
        if view := uncast.get(body):
            # One cast of the whole array keeps its layout, and is no more work if all of it is used.
            sizes = {y.body: y.size for y in operands}
            used = sum(sizes[key] for key, other in uncast.items() if other.source is view.source)
            if typical(used) >= typical(view.source.size):
                whole = converted(Operand.stored(view.source, (view.source.size,)), x.dtype)
                body = whole.flat(view.index)
        found = _strided(Operand(shape, body))
        return found or Heads(x.in_memory(), 0, shape, _dense(shape, range(4)))

    return [find(x) for x in operands]


def _before_cast(x: Operand) -> Load | None:
    view = x.body
    if isinstance(view, Load) and isinstance(view.source, Map):
        cast = view.source.body
        if isinstance(cast, Convert):
            inner = rewrite(cast.args[0], {ELEMENT: view.index})
            return inner if isinstance(inner, Load) and not inner.args else None
    return None


def _strided(x: Operand) -> Heads | None:
    first = x[[Index.of(Axis(name, size)) for name, size in zip("bhsd", x.shape, strict=True)]]
    if not isinstance(first, Load) or first.args or any(first.index.digits()):
        return None
    strides = [first.index.stride(name) for name in "bhsd"]
    for axis in (1, 0):  # one that is never stepped along gets what a dense array would have
        if is_one(x.shape[axis]):
            spans = [x.shape[inner] * strides[inner] for inner in range(axis + 1, 4)]
            strides[axis] = max(spans, key=typical)
    *outer, inner = strides
    steps = (*outer, first.index.constant, first.source.alignment // x.dtype.size)
    if (
        is_one(inner)
        and all(surely_less(0, stride) for stride in outer)
        and all(divides(_ALIGNED, step) for step in steps)
    ):
        return Heads(first.source, first.index.constant, x.shape, tuple(strides))
    return None


def _dense(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of an array without gaps, whose axes are in `order` from the outermost."""
    return tuple(
        math.prod(shape[inner] for inner in order[order.index(axis) + 1 :])
        for axis in range(len(shape))
    )


def _order(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -typical(strides[axis]))


def laid_out_like(operands: Sequence[Heads]) -> tuple[Placed, ...]:
    """A place for a result like each. Those that fill one array between them share one too."""
    if _fill_one_array(operands):
        return tuple(Placed(0, x.offset, x.strides) for x in operands)
    return tuple(Placed(n, 0, _dense(x.shape, _order(x.strides))) for n, x in enumerate(operands))


def _fill_one_array(operands: Sequence[Heads]) -> bool:
    first, *others = operands
    alike = (first.source, first.shape, first.strides)
    if not others or any((x.source, x.shape, x.strides) != alike for x in others):
        return False
    offsets = sorted([x.offset for x in operands], key=typical)
    shape, strides = (len(operands), *first.shape), (offsets[1], *first.strides)
    dense = _dense(shape, _order(strides))
    return all(is_zero(offset - n * offsets[1]) for n, offset in enumerate(offsets)) and all(
        is_one(size) or is_zero(a - b) for size, a, b in zip(shape, strides, dense, strict=True)
    )


def result_at(results: Sequence[Operand], place: Placed, shape: Shape) -> Operand:
    def element(index: list[Index]) -> Expr:
        steps = [at * stride for at, stride in zip(index, place.strides, strict=True)]
        return results[place.result].flat(sum(steps, Index(place.offset)))

    return compute(shape, results[place.result].dtype, element)
