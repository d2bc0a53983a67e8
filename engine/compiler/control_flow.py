"""Lowering a branch or a loop to one routine, whose bodies are schedules of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from ...graph.ir.expr import Expr, Source
from ...graph.ir.operand import Operand
from ...shape import dtypes
from ...shape.spec import Spec
from ...shape.symbolic import is_symbolic, is_zero
from ..plan.control_flow import ControlFlow, Loop
from .calls import call, first_element
from .jobs import Buffer, Role
from .passes.arena import round_up
from .region import Region, Repeats
from .schedule import Chain, Nested, Part, Place, Schedule

Compile = Callable[[Region], Schedule]
_WORD = Spec(dtypes.uint32, ())


class _Builder:
    """The routine's arguments are its results, and then those operands that turn out to be read."""

    def __init__(
        self, results: int, status: int | None, compile_body: Compile, alignment: int
    ) -> None:
        self._arena, self._status = results, status
        self._compile, self._alignment = compile_body, alignment
        self.arena_bytes = 0
        self.operands: dict[Expr, int] = {}

    def argument(self, x: Operand) -> int:
        return self.operands.setdefault(first_element(x), self._arena + 1 + len(self.operands))

    def part(self, body: Region, inputs: Sequence[Operand | int], outputs: Sequence[int]) -> Part:
        """An int is the number of a result."""
        schedule = self._compile(body)
        places = {x: Place(self._arena, at) for x, at in self._offsets(schedule).items()}
        for x in [
            x for launch in schedule.launches for x in launch.arrays if isinstance(x, Buffer)
        ]:
            source: Operand | int | None = self._status
            if x.role is Role.FOLDED:
                source = Operand.stored(x, x.shape)
            elif x.role is not Role.STATUS:
                source = outputs[x.number] if x.role is Role.OUTPUT else inputs[x.number]
            assert source is not None
            argument = source if isinstance(source, int) else self.argument(source)
            places[x] = Place(argument, 0, x.nbytes if x.is_row else 0)
        return Part(schedule, places)

    def _offsets(self, schedule: Schedule) -> Mapping[Source, int]:
        """The parts follow one another in the arena, and so do arrays whose sizes are symbolic."""
        offsets = {x: self.arena_bytes + at for x, at in schedule.offsets.items()}
        if not any(is_symbolic(x.size) for x in offsets):
            self.arena_bytes += schedule.arena_bytes
            return offsets
        for x in offsets:
            offsets[x] = self.arena_bytes
            self.arena_bytes += round_up(x.nbytes, self._alignment)
        return offsets


def lower_control_flow(
    record: ControlFlow,
    operands: Sequence[Operand],
    specs: Sequence[Spec],
    results: Sequence[Spec],
    status: Callable[[], Operand],
    compile_body: Compile,
    alignment: int,
) -> tuple[Sequence[Operand], Operand | None]:
    """Its results, and the status word that it ends with if it can fail. It starts from `status()`."""
    (first, *inputs), body = operands, record.bodies[0]
    loop = record if isinstance(record, Loop) else Loop(())
    count = (
        specs[0].constant.item()
        if record is loop and loop.is_counted and specs[0].constant is not None
        else None
    )
    # A loop whose turns depend on data must not start from data that has failed a check.
    can_fail = record.can_fail([]) or (record is loop and count is None)
    can_fail |= any(isinstance(x.primitive, ControlFlow) for _, x in record.instructions())
    word = len(results) if can_fail else None
    builder = _Builder(len(results) + can_fail, word, compile_body, alignment)
    starts = [
        *zip(inputs[: loop.carried], specs[1:], strict=False),
        *([(status(), _WORD)] if can_fail else []),
    ]
    values = range(len(starts))
    copies = dataclasses.replace(
        body,
        instructions=(),
        specs={n: starts[n][1] for n in values},
        inputs=values,
        outputs=values,
    )
    enter = builder.part(copies, [x for x, _ in starts], [*range(loop.carried), len(results)])
    rows = range(loop.carried, loop.carried + loop.scanned)
    repeats = None if count is None else Repeats(count, loop.reverse)
    bodies = [
        builder.part(
            dataclasses.replace(x, carried=loop.carried, rows=rows, repeats=repeats)
            if record is loop
            else x,
            [*range(loop.carried), *inputs[loop.carried :]],
            range(len(results)),
        )
        for x in (() if is_zero(loop.most_turns) and loop.most_turns is not None else record.bodies)
    ]
    chains = [x.nests[0].routine for part in bodies for x in part.schedule.launches]
    if any(isinstance(x, Chain) and x.repeats for x in chains):
        count = 1  # the chain takes all the turns
    control = None if count is not None else builder.argument(first) if loop.is_counted else 0
    routine = Nested(
        record.type.lower(),
        [
            *[(y.sizes, y.dtype) for y in [*results, *[_WORD] * can_fail]],
            ((builder.arena_bytes,), dtypes.uint8),
        ],
        enter,
        bodies,
        record is loop,
        loop.is_counted,
        count,
        control,
        word,
        loop.most_turns,
        loop.reverse,
    )
    lowered = call(routine, *builder.operands)
    return lowered[: len(results)], None if word is None else lowered[word]
