"""Cutting a nest into equal turns, each of which has a part of the arrays to itself.

An array with a `stride` is dealt out to the turns in runs of that many elements, round after round.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ...graph.ir.expr import Expr, Load, Position, Source, walk
from ...graph.ir.index import Axis, Digit, Index
from ...shape.symbolic import is_symbolic
from .jobs import Buffer, Role, Template
from .loop_ir import Nest

_TURN = "turn"


class Cut(NamedTuple):
    """Deals out an outer axis in runs of `length`."""

    axis: Axis
    length: int
    turns: int

    @property
    def rest(self) -> Axis:
        return Axis(self.axis.name, self.axis.extent // self.turns)


class Access(NamedTuple):
    stride: int  # from one turn to the next
    rest: Index
    is_own: bool  # it stays within the turn's part


def can_cut(nest: Nest) -> bool:
    """An updated array is another name for one that a loop carries."""
    return (
        nest.template not in (Template.CALL, Template.SCATTER)
        and not is_symbolic(nest.work)
        and not any(is_symbolic(x.size) for x in nest.arrays)
        and not any(is_symbolic(x.high - x.low) or is_symbolic(x.low) for x in nest.indices())
        and not any(isinstance(x, Buffer) and x.role is Role.UPDATED for x in nest.arrays)
    )


@functools.lru_cache(4096)
def access(index: Index, cut: Cut) -> Access | None:
    """None if the turns' indices are not evenly spaced."""
    turn, within = Axis(_TURN, cut.turns), Index.of(cut.rest)
    rounds, run = within // cut.length, within % cut.length
    whole = index.substitute(
        {cut.axis.name: (rounds * cut.turns + Index.of(turn)) * cut.length + run}
    )
    rest = Index(whole.constant, [pair for pair in whole.terms if pair[0] != turn])
    if _TURN in rest.axes():
        return None
    stride = dict(whole.terms).get(turn, 0)
    is_own = stride > 0 and rest.low >= 0 and rest // stride % cut.turns == Index()
    return Access(stride, rest, is_own)


def cuts_for(nest: Nest, index: Index, stride: int, turns: int) -> Iterator[Cut]:
    """Those under which an access might follow an array that is dealt out by `stride`."""
    for term, _ in (index // stride % turns).terms:
        for axis, weight in term.base.terms if isinstance(term, Digit) else [(term, 1)]:
            if axis in nest.outer and isinstance(axis, Axis):
                length = term.divisor // weight if isinstance(term, Digit) else 1
                if length > 0 and axis.extent % (length * turns) == 0:
                    yield Cut(axis, length, turns)
    for axis in nest.outer:
        if axis.extent % turns == 0:
            yield Cut(axis, axis.extent // turns, turns)


def accesses(nest: Nest, cut: Cut) -> list[tuple[Source, Access]] | None:
    """How the turns reach each array, or None if they cannot be told apart by addresses alone."""
    if nest.template is Template.GEMM and cut.axis == nest.outer[2]:  # they may be in panels
        return None
    order = walk([statement.value for statement in nest.statements])
    if not all(access(x.index, cut) for x in order if isinstance(x, Position)):
        return None
    gathered = {x.source for x in order if isinstance(x, Load) and x.args}
    found = []
    for array, index in nest.accesses():
        if not (one := access(index, cut)):
            return None
        found.append((array, one._replace(is_own=False) if array in gathered else one))
    return found


def one_turn(
    nest: Nest,
    cut: Cut,
    place: Callable[[Source, Access], tuple[Source, Index]],
    position: Callable[[Access], Expr],
) -> Nest:
    """What each turn does. The functions say where its elements are, and what its positions."""

    def reached(index: Index) -> Access:
        found = access(index, cut)
        assert found
        return found

    nest = nest.moved(lambda x, at: place(x, reached(at)), lambda at: position(reached(at)))
    return replace(nest, outer=tuple(cut.rest if x == cut.axis else x for x in nest.outer))
