"""`Region`, the compiler's input, and the passes that simplify it."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph import evaluation
from ...graph.operation import Operation
from ...graph.primitive import CheckFailed, Primitive
from ...shape import algebra
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Spec
from ..runtime.kernel import infer_at_run_time

_LARGEST_FOLDED = 1 << 16  # elements


class Instruction(NamedTuple):
    primitive: Primitive
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    op: Operation
    position: int = -1  # in the region as it came in


@dataclasses.dataclass(frozen=True)
class Region:
    """Instructions on numbered values, with the real shapes of its inputs."""

    instructions: Sequence[Instruction]
    specs: Mapping[int, Spec]
    inputs: Sequence[int]
    outputs: Sequence[int]
    resident: Collection[int]  # inputs that are the same device array in every step
    on_host: Collection[int]  # inputs that come from the host, and outputs that go there

    def uses(self) -> Counter[int]:
        return Counter([*self.outputs, *[x for each in self.instructions for x in each.inputs]])


class Rewriter:
    """Collects the instructions of a region's next version, and numbers the new values."""

    def __init__(self, region: Region) -> None:
        self.specs = dict(region.specs)
        self.instructions: list[Instruction] = []
        self._region = region
        self._numbers = itertools.count(max(self.specs, default=0) + 1)

    def constant(self, value: Sequence[int]) -> int:
        return self._value(Spec.of(np.array(value)))

    def emit(self, like: Instruction, primitive: Primitive, inputs: Sequence[int]) -> int:
        """Add an instruction with one result, on behalf of the op of `like`."""
        value = self._value(primitive.infer(*[self.specs[x] for x in inputs]))
        self.instructions.append(
            like._replace(primitive=primitive, inputs=tuple(inputs), outputs=(value,))
        )
        return value

    def _value(self, spec: Spec) -> int:
        number = next(self._numbers)
        self.specs[number] = spec
        return number

    def finish(self) -> Region:
        return dataclasses.replace(self._region, instructions=self.instructions, specs=self.specs)


def shape_sources_of(instructions: Sequence[Instruction]) -> set[int]:
    """The values that some shape depends on."""
    sources: set[int] = set()
    for each in reversed(instructions):
        sources.update(each.inputs[each.primitive.static_operands])
        if not each.primitive.reads_shape_only and not sources.isdisjoint(each.outputs):
            sources.update(each.inputs)
    return sources


def fold_constants(region: Region) -> Region:
    """Infer every shape, and drop the instructions whose results that finds.

    Values come from the ops' references, so folding cannot change a result. An op that makes a
    large array out of small ones is left to be fused.
    """
    specs, kept = dict(region.specs), []
    needed = shape_sources_of(region.instructions)
    for position, each in enumerate(region.instructions):
        operands = [specs[value] for value in each.inputs]
        largest = max([algebra.count(spec.shape) or 0 for spec in operands], default=0)
        limit: float = max(evaluation.SMALL, min(largest, _LARGEST_FOLDED))
        if not needed.isdisjoint(each.outputs):
            limit = float("inf")
        results = infer_at_run_time(each.primitive, each.op, operands, limit)
        specs.update(zip(each.outputs, results, strict=True))
        if not results or any(result.constant is None for result in results):
            if not needed.isdisjoint(each.outputs):
                _raise_failure(each, operands)
            kept.append(each._replace(position=position))
    return dataclasses.replace(region, instructions=kept, specs=specs)


def _raise_failure(each: Instruction, operands: Sequence[Spec]) -> None:
    """A value that a shape depends on can only be unknown here if computing it fails."""
    try:
        each.primitive.reference(np, *[spec.value for spec in operands])
    except CheckFailed as failure:
        raise each.op.error(InvalidArgumentError, str(failure), *operands) from None


def prune(region: Region) -> Region:
    """Drop the instructions that lead to no output, write or check."""
    live, kept = set(region.outputs), []
    for each in reversed(region.instructions):
        can_fail = each.primitive.can_fail([region.specs[value].dtype for value in each.inputs])
        if can_fail or each.primitive.is_stateful or not live.isdisjoint(each.outputs):
            live.update(each.inputs)
            kept.append(each)
    return dataclasses.replace(region, instructions=kept[::-1])
