"""Lowering a branch or a loop to one routine, whose bodies are schedules of their own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from ...graph.ir.expr import Expr
from ...graph.ir.operand import Operand
from ...shape import dtypes
from ...shape.spec import Spec
from ...shape.symbolic import is_zero
from ..plan.control_flow import ControlFlow, Loop
from .calls import call, first_element
from .jobs import Buffer, Role
from .region import Region
from .schedule import Nested, Part, Place, Schedule

Compile = Callable[[Region], Schedule]
_WORD = Spec(dtypes.uint32, ())


class _Builder:
    """The routine's arguments are its results, and then those operands that turn out to be read."""

    def __init__(self, results: Sequence[Spec], compile_body: Compile) -> None:
        self.results, self._compile = list(results), compile_body
        self.status: int | None = None
        self.operands: dict[Expr, int] = {}

    def argument(self, x: Operand) -> int:
        return self.operands.setdefault(first_element(x), len(self.results) + len(self.operands))

    def part(
        self, body: Region, inputs: Sequence[Operand | int], outputs: Sequence[int]
    ) -> Part:
        """An int is the number of a result."""
        schedule = self._compile(body)

        def place(buffer: Buffer) -> Place:
            if buffer.role is Role.STATUS:
                assert self.status is not None
                return Place(self.status)
            x = outputs[buffer.number] if buffer.role is Role.OUTPUT else inputs[buffer.number]
            return Place(x if isinstance(x, int) else self.argument(x), buffer.nbytes if buffer.is_row else 0)

        used = [x for launch in schedule.launches for x in launch.arrays if isinstance(x, Buffer)]
        return Part(schedule, {x: place(x) for x in used if x.role is not Role.FOLDED})


def lower_control_flow(
    record: ControlFlow,
    operands: Sequence[Operand],
    specs: Sequence[Spec],
    results: Sequence[Spec],
    status: Callable[[], Operand],
    compile_body: Compile,
) -> tuple[Sequence[Operand], Operand | None]:
    """Its results, and the status word that it ends with if it can fail. It starts from `status()`."""
    (first, *inputs), body = operands, record.bodies[0]
    loop = record if isinstance(record, Loop) else Loop(())
    count = specs[0].constant.item() if record is loop and loop.is_counted and specs[0].constant is not None else None
    # A loop whose turns depend on data must not start from data that has failed a check.
    can_fail = record.can_fail([]) or (record is loop and count is None)
    builder = _Builder([*results, _WORD] if can_fail else results, compile_body)
    starts = [*zip(inputs[: loop.carried], specs[1:], strict=False), *([(status(), _WORD)] if can_fail else [])]
    builder.status = len(results) if can_fail else None
    values = range(len(starts))
    copies = dataclasses.replace(
        body, instructions=(), specs={n: starts[n][1] for n in values}, inputs=values, outputs=values
    )
    enter = builder.part(copies, [x for x, _ in starts], [*range(loop.carried), len(results)])
    rows = range(loop.carried, loop.carried + loop.scanned)
    bodies = [
        builder.part(
            dataclasses.replace(x, carried=loop.carried, rows=rows) if record is loop else x,
            [*range(loop.carried), *inputs[loop.carried :]],
            range(len(results)),
        )
        for x in (() if is_zero(loop.most_turns) and loop.most_turns is not None else record.bodies)
    ]
    control = None if count is not None else builder.argument(first) if loop.is_counted else 0
    routine = Nested(
        record.type.lower(),
        [(y.sizes, y.dtype) for y in builder.results],
        enter,
        bodies,
        record is loop,
        loop.is_counted,
        count,
        control,
        builder.status,
        loop.most_turns,
        loop.reverse,
    )
    lowered = call(routine, *builder.operands)
    return lowered[: len(results)], lowered[-1] if can_fail else None
