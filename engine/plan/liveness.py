"""Dropping what leads to no output, write or check, down to single results of branches and loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from .control_flow import ControlFlow, Loop
from .program import Instruction

_Body = TypeVar("_Body")  # a `Program` or a `Region`


def _kept(items: Sequence[int], positions: Collection[int]) -> list[int]:
    return [items[n] for n in sorted(positions)]


def _sweep(body: Any, outputs: Sequence[int]) -> tuple[list[Instruction], set[int]]:
    live, kept = set(outputs), []
    for instruction in reversed(body.instructions):
        primitive = instruction.primitive
        can_fail = primitive.can_fail([body.spec(value).dtype for value in instruction.inputs])
        if can_fail or primitive.is_stateful or not live.isdisjoint(instruction.outputs):
            if isinstance(primitive, ControlFlow):
                instruction = _narrowed(primitive, instruction, live)
            live.update(instruction.inputs)
            kept.append(instruction)
    return kept[::-1], live


def _narrowed(record: ControlFlow, instruction: Instruction, live: Collection[int]) -> Instruction:
    results = {n for n, y in enumerate(instruction.outputs) if y in live}
    carried = set(range(record.carried if isinstance(record, Loop) else 0))
    if isinstance(record, Loop) and not record.is_counted and len(record.bodies) == 1:
        results.add(0)  # its condition
    while True:
        outputs = [_kept(body.outputs, results) for body in record.bodies[:1]]
        outputs += [
            x.outputs if isinstance(record, Loop) else _kept(x.outputs, results)
            for x in record.bodies[1:]
        ]
        swept = list(map(_sweep, record.bodies, outputs))
        pairs = zip(record.bodies, swept, strict=True)
        used = {n for body, (_, seen) in pairs for n, x in enumerate(body.inputs) if x in seen}
        if results.issuperset(used & carried):
            break
        results |= used & carried
    used |= results & carried
    bodies = [
        dataclasses.replace(
            body, instructions=kept, inputs=_kept(body.inputs, used), outputs=wanted
        )
        for body, (kept, _), wanted in zip(record.bodies, swept, outputs, strict=True)
    ]
    counts = {}
    if isinstance(record, Loop):
        rows = range(record.carried, record.carried + record.scanned)
        counts = {"carried": len(used & carried), "scanned": len(used.intersection(rows))}
    first, *rest = instruction.inputs
    return instruction._replace(
        primitive=record.with_bodies(*bodies, **counts),
        inputs=(first, *_kept(rest, used), *rest[len(record.bodies[0].inputs) :]),
        outputs=tuple(_kept(instruction.outputs, results)),
    )


def prune(body: _Body) -> _Body:
    """Drop the instructions that lead to no output, write or check."""
    whole: Any = body
    pruned: _Body = dataclasses.replace(whole, instructions=_sweep(whole, whole.outputs)[0])
    return pruned
