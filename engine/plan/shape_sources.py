"""Which values decide shapes, and which of those are known before anything runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .control_flow import ControlFlow, Loop
from .program import Instruction


class Sources(NamedTuple):
    needed: set[int]  # the values that some shape or count of turns depends on
    computed: set[int]  # those of them that come from data, so that a step must be cut there
    varying: set[int]  # the positions of the branches and loops in which a shape comes from data


def _inner_known(record: ControlFlow, body: Any, flags: Sequence[bool]) -> set[int]:
    """`flags` say which of the body's inputs start out known. A carried one must also stay as it is."""
    changes = list(map(int.__ne__, record.bodies[0].inputs, record.bodies[0].outputs))
    carried = record.carried if isinstance(record, Loop) else 0
    given = [x for n, x in enumerate(body.inputs) if flags[n] and not (n < carried and changes[n])]
    return known_values(body.instructions, [*given, *body.constants])


def known_values(instructions: Sequence[Instruction], given: Iterable[int]) -> set[int]:
    """The values that follow from `given` and from shapes. A stack counts if all its rows are one such."""
    known = set(given)
    for primitive, inputs, outputs, *_ in instructions:
        if isinstance(primitive, ControlFlow):
            flags = [x in known for x in inputs[1:]]
            step = primitive.bodies[0]
            if isinstance(primitive, Loop):
                inner = _inner_known(primitive, step, flags)
                results = [*step.inputs[: primitive.carried], *step.outputs[primitive.carried :]]
                known.update(y for y, x in zip(outputs, results, strict=True) if x in inner)
            elif inputs[0] in known:
                sides = [(body, _inner_known(primitive, body, flags)) for body in primitive.bodies]
                known.update(
                    y
                    for n, y in enumerate(outputs)
                    if all(body.outputs[n] in inner for body, inner in sides)
                )
        elif primitive.reads_shape_only or (
            known.issuperset(inputs) and primitive.can_lower and not primitive.is_stateful
        ):
            known.update(outputs)
    return known


def shape_sources(
    instructions: Sequence[Instruction],
    known: set[int],
    wanted: Iterable[int] = (),
    all_counts: bool = True,
) -> Sources:
    """Without `all_counts`, a count of turns matters only where it is the height of a stack."""
    sources = Sources(set(wanted), set(), set())
    for position in reversed(range(len(instructions))):
        primitive, inputs, outputs, *_ = instructions[position]
        sources.needed.update(inputs[primitive.static_operands])
        asked = [n for n, y in enumerate(outputs) if y in sources.needed]
        sources.computed.update(outputs[n] for n in asked if outputs[n] not in known)
        asked = [n for n in asked if outputs[n] in known]
        if isinstance(primitive, ControlFlow):
            needed = _needed_operands(primitive, [x in known for x in inputs], asked, all_counts)
            if needed is None:
                sources.varying.add(position)
            sources.needed.update(inputs[n] for n in needed or ())
        elif asked and not primitive.reads_shape_only:
            sources.needed.update(inputs)
    return sources


def _needed_operands(
    record: ControlFlow, known: list[bool], asked: Sequence[int], all_counts: bool
) -> set[int] | None:
    """An operand that is the same in every turn can be had by cutting the step before the loop."""
    moving = record.carried + record.scanned if isinstance(record, Loop) else 0
    flags = [is_known or n >= moving for n, is_known in enumerate(known[1:])]
    has_count = isinstance(record, Loop) and (
        all_counts or len(record.bodies[0].outputs) + record.scanned > record.carried
    )
    needed = {0} if known[0] and (asked or has_count) else set()
    for body in record.bodies:
        is_test = isinstance(record, Loop) and body is not record.bodies[0]
        inner_known = _inner_known(record, body, flags)
        inner = shape_sources(
            body.instructions,
            inner_known,
            [] if is_test else [body.outputs[n] for n in asked],
            all_counts,
        )
        if inner.varying or not inner_known.issuperset(inner.needed):
            return None
        needed.update(1 + n for n, x in enumerate(body.inputs) if x in inner.needed)
    return needed
