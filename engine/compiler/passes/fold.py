"""Working out shapes and constants, and dropping what is dead."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from ....graph import evaluation
from ....graph.primitive import CheckFailed
from ....shape import algebra
from ....shape.errors import InvalidArgumentError
from ....shape.spec import Spec
from ...plan.program import Instruction
from ..region import Region, infer_at_run_time, shape_sources
from ..symbolic_values import infer_symbolically, is_concrete

_LARGEST_FOLDED = 1 << 16  # elements


def fold_constants(region: Region) -> Region:
    """Infer every shape, and drop the instructions whose results that finds.

    Values come from the ops' references, so folding cannot change a result. An op that makes a
    large array out of small ones is left to be fused.
    """
    specs, kept = dict(region.specs), []
    needed = shape_sources(region.instructions)
    for position, instruction in enumerate(region.instructions):
        operands = [specs[value] for value in instruction.inputs]
        is_needed = not needed.isdisjoint(instruction.outputs)
        if all(map(is_concrete, operands)):
            largest = max([algebra.count(spec.shape) or 0 for spec in operands], default=0)
            limit = (
                float("inf") if is_needed else max(evaluation.SMALL, min(largest, _LARGEST_FOLDED))
            )
            results = infer_at_run_time(instruction.primitive, instruction.op, operands, limit)
        else:
            results = infer_symbolically(instruction.primitive, instruction.op, operands, is_needed)
        specs.update(zip(instruction.outputs, results, strict=True))
        if not results or any(result.constant is None for result in results):
            if not needed.isdisjoint(instruction.outputs):
                _raise_failure(instruction, operands)
            kept.append(instruction._replace(position=position))
    return dataclasses.replace(region, instructions=kept, specs=specs)


def _raise_failure(instruction: Instruction, operands: Sequence[Spec]) -> None:
    """A value that a shape depends on can only be unknown here if computing it fails."""
    try:
        instruction.primitive.reference(np, *[spec.value for spec in operands])
    except CheckFailed as failure:
        raise instruction.op.error(InvalidArgumentError, str(failure), *operands) from None


def prune(region: Region) -> Region:
    """Drop the instructions that lead to no output, write or check."""
    live, kept = set(region.outputs), []
    for instruction in reversed(region.instructions):
        can_fail = instruction.primitive.can_fail(
            [region.specs[value].dtype for value in instruction.inputs]
        )
        if (
            can_fail
            or instruction.primitive.is_stateful
            or not live.isdisjoint(instruction.outputs)
        ):
            live.update(instruction.inputs)
            kept.append(instruction)
    return dataclasses.replace(region, instructions=kept[::-1])
