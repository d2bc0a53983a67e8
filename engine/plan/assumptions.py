"""Predicates that the host can work out from fed scalars. A program is planned for one outcome of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...graph.ops.views import EnsureShape
from ...graph.primitive import CheckFailed, Primitive
from ...shape.spec import Array, Spec
from .program import Program


class Applied(NamedTuple):
    primitive: Primitive
    operands: tuple[Formula, ...]


class Fed(NamedTuple):
    position: int


Formula: TypeAlias = "Applied | Fed | Array"  # or a constant
_DEEPEST = 6


def _value(formula: Formula, feeds: Sequence[Array]) -> Array:
    if isinstance(formula, Applied):
        with np.errstate(all="ignore"):
            values = [np.asarray(_value(x, feeds)) for x in formula.operands]
            formula.primitive.infer(*map(Spec.of, values))
            return formula.primitive.reference(np, *values)
    value = feeds[formula.position] if isinstance(formula, Fed) else formula
    if not isinstance(value, np.ndarray | np.generic) or value.size != 1:
        raise CheckFailed
    return value


def outcome(formula: Formula, feeds: Sequence[Array]) -> bool | None:
    """None unless all that it rests on are scalars on the host, and no check fails."""
    try:
        return bool(_value(formula, feeds))
    except (CheckFailed, ValueError):
        return None


def _is_constant(formula: Formula) -> bool:
    if isinstance(formula, Applied):
        return all(map(_is_constant, formula.operands))
    return not isinstance(formula, Fed)


def hold(assumptions: Sequence[tuple[Formula, bool]], feeds: Sequence[Array]) -> bool:
    return all(outcome(formula, feeds) is expected for formula, expected in assumptions)


class Assumptions:
    """Those that one plan makes. Without `feeds`, it decides only what is constant."""

    def __init__(self, feeds: Sequence[Array] | None, trusts_constants: bool) -> None:
        self._feeds, self._trusts_constants = feeds, trusts_constants
        self.made: list[tuple[Formula, bool]] = []

    def formula(
        self, program: Program, value: int, found: dict[int, Formula], depth: int = _DEEPEST
    ) -> Formula:
        """How the host could work out a value, or None. `found` has those of the program's inputs."""
        if value in found or value in program.inputs:
            return found.get(value)
        if (known := program.spec(value).constant) is not None:
            return known if self._trusts_constants and known.size == 1 else None
        maker = next((x for x in reversed(program.instructions) if value in x.outputs), None)
        if not (depth and maker and len(maker.outputs) == 1) or maker.primitive.is_stateful:
            return None
        if not (maker.primitive.is_elementwise or isinstance(maker.primitive, EnsureShape)):
            return None
        operands = []
        for x in maker.inputs:
            operands.append(self.formula(program, x, found, depth - 1))
            if operands[-1] is None:
                return None
        found[value] = Applied(maker.primitive, tuple(operands))
        return found[value]

    def decide(self, formula: Formula) -> bool | None:
        if formula is None or _is_constant(formula):
            return None if formula is None else outcome(formula, ())
        result = None if self._feeds is None else outcome(formula, self._feeds)
        if result is not None and all(formula is not earlier for earlier, _ in self.made):
            self.made.append((formula, result))
        return result
