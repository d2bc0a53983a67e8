"""`Region`, the compiler's input."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...graph import evaluation
from ...graph.operation import Operation
from ...graph.primitive import Primitive
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Spec
from ...shape.symbolic import Scope
from ..plan.program import Instruction


@dataclasses.dataclass(frozen=True)
class Region:
    """Instructions on numbered values, with the real shapes of its inputs."""

    instructions: Sequence[Instruction]
    specs: Mapping[int, Spec]
    inputs: Sequence[int]
    outputs: Sequence[int]
    resident: Collection[int]  # inputs that are the same device array in every step
    on_host: Collection[int]  # inputs that come from the host, and outputs that go there
    scope: Scope | None = None  # of the symbolic sizes in its specs

    def uses(self) -> Counter[int]:
        return Counter(
            [*self.outputs, *[x for instruction in self.instructions for x in instruction.inputs]]
        )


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


def shape_sources(instructions: Sequence[Instruction]) -> set[int]:
    """The values that some shape depends on."""
    sources: set[int] = set()
    for instruction in reversed(instructions):
        sources.update(instruction.inputs[instruction.primitive.static_operands])
        if not instruction.primitive.reads_shape_only and not sources.isdisjoint(
            instruction.outputs
        ):
            sources.update(instruction.inputs)
    return sources


def infer_at_run_time(
    primitive: Primitive, op: Operation, specs: Sequence[Spec], limit: float = evaluation.SMALL
) -> tuple[Spec, ...]:
    try:
        return evaluation.infer(primitive, specs, limit)
    except (ValueError, TypeError) as error:
        raise op.error(InvalidArgumentError, str(error), *specs) from None
