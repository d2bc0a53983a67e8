"""Branches and loops as instructions, which carry their bodies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...graph.primitive import Primitive
from .cells import Cell
from .program import Program


class Subprogram(NamedTuple):
    """A branch, or a loop's step or condition. Its last output is its tape."""

    program: Program
    operands: Sequence[int]  # which of the instruction's operands are its inputs
    is_taped: bool


@dataclass(frozen=True, eq=False)
class ControlFlow(Primitive):
    bodies: Sequence[Subprogram]
    writes: Sequence[Cell]
    shares_variables: bool  # it may touch any, or let other threads do so


@dataclass(frozen=True, eq=False)
class Branch(ControlFlow):
    """Runs its first body if its first operand is true, and otherwise its second."""


@dataclass(frozen=True, eq=False)
class Loop(ControlFlow):
    """Its bodies are the step and any condition. The fields are those of `While`."""

    carried: int
    scanned: int
    reverse: bool
