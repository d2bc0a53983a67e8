"""Recognising a loop whose condition only counts, so that its turns are known when it starts."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...graph.operation import Operation
from ...graph.ops import pointwise
from ...graph.ops.elementwise import Cast
from ...graph.ops.views import Reshape
from ...graph.primitive import Primitive
from ...shape import dtypes
from .program import Program

# The step that makes `counter RELATION bound` end, and whether it holds at the bound too.
_RELATIONS = {
    pointwise.LESS: (1, False),
    pointwise.LESS_EQUAL: (1, True),
    pointwise.GREATER: (-1, False),
    pointwise.GREATER_EQUAL: (-1, True),
}


def _change(step: Program, position: int) -> int | None:
    """What each turn adds to a carried integer."""
    x, y = step.inputs[position], step.outputs[position]
    maker = next((found for found in step.instructions if y in found.outputs), None)
    if not maker or step.spec(x).dtype not in (dtypes.int32, dtypes.int64):
        return None
    sign = {pointwise.ADD: 1, pointwise.SUB: -1}.get(maker.primitive)  # type: ignore[call-overload]
    if not sign or x not in (maker.inputs if sign > 0 else maker.inputs[:1]):
        return None
    amount = step.spec(maker.inputs[maker.inputs[0] == x]).constant
    return None if amount is None or amount.ndim else sign * int(amount)


def emit_count(
    program: Program,
    op: Operation,
    step: Program,
    test: Program,
    carried: int,
    inputs: Sequence[int],
) -> int | None:
    """The number of turns as a value of `program`, in which the bodies start from `inputs`."""
    if test.cells or not all(
        x.primitive.can_lower and not x.primitive.is_stateful for x in test.instructions
    ):
        return None
    counters = {test.inputs[n]: n for n in range(carried) if step.inputs[n] != step.outputs[n]}
    moving, makers = set(counters), {y: x for x in test.instructions for y in x.outputs}
    for instruction in test.instructions:
        if not moving.isdisjoint(instruction.inputs):
            if instruction.primitive.can_fail([test.spec(x).dtype for x in instruction.inputs]):
                return None
            moving.update(instruction.outputs)
    spans, pending = [], [test.outputs[0]]  # of each comparison: from, to, and whether `to` counts
    while pending:
        maker, known = makers.get(pending[-1]), test.spec(pending.pop()).constant
        if maker and maker.primitive is pointwise.AND:
            pending += maker.inputs
        elif maker and maker.primitive in _RELATIONS:
            (a, b), (sign, is_closed) = maker.inputs, _RELATIONS[maker.primitive]
            counter, bound, wanted = (a, b, sign) if a in moving else (b, a, -sign)
            if (
                counter not in counters
                or bound in moving
                or _change(step, counters[counter]) != wanted
            ):
                return None
            spans.append((a, b, is_closed) if sign > 0 else (b, a, is_closed))
        elif known is None or known.size != 1 or not known.all():
            return None
    if not spans:
        return None
    values = program.inline(
        test, inputs, [x for x in test.instructions if moving.isdisjoint(x.inputs)]
    )

    def do(primitive: Primitive, *operands: int) -> int:
        return program.apply(primitive, op, operands)[0]

    zero, one, most = (program.constant(op, np.array(x, np.int64)) for x in (0, 1, 2**63 - 1))
    scalar = program.constant(op, np.zeros(0, np.int64))
    counts = []
    for *ends, is_closed in spans:
        start, stop = (do(Reshape(), do(Cast(dtypes.int64), values[x]), scalar) for x in ends)
        span = do(pointwise.SUB, stop, start)
        span = do(pointwise.ADD, span, one) if is_closed else span
        span = do(pointwise.SELECT, do(pointwise.GREATER, span, zero), span, most)  # it may wrap
        starts = do(pointwise.LESS_EQUAL if is_closed else pointwise.LESS, start, stop)
        counts.append(do(pointwise.SELECT, starts, span, zero))
    return functools.reduce(functools.partial(do, pointwise.MINIMUM), counts)
