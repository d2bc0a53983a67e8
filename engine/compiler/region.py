"""`Region`, the compiler's input."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph import evaluation
from ...graph.operation import Operation
from ...graph.primitive import Primitive
from ...shape import dtypes
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Spec
from ...shape.symbolic import Scope, size_array
from ..plan.control_flow import ControlFlow
from ..plan.program import Instruction
from ..plan.stacks import PutRows


class NotLowerable(Exception):
    """A branch, a loop or a tensor array has no one set of shapes to be compiled for."""

    def __init__(self, reason: str, position: int = -1) -> None:
        super().__init__(reason)
        self.position = position  # of the instruction, in the outermost region


class Repeats(NamedTuple):
    """How a loop runs its body, if that is known before the step."""

    times: int
    reverse: bool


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
    # A step that fails writes nothing, and is then run op by op. Any with control flow is like that.
    is_atomic: bool = False
    capacity: int = 0  # rows, for stacks whose length depends on data
    is_body: bool = False
    # In a loop's body: how many of the first outputs overwrite the first inputs, and which inputs
    # are rows of stacks, as the other outputs are.
    carried: int = 0
    rows: range | None = None
    repeats: Repeats | None = None

    def spec(self, value: int) -> Spec:
        return self.specs[value]

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [self.specs[y] for y in self.outputs]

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

    def constant(self, value: Sequence[int] | int) -> int:
        array = size_array(value, np.int64)
        return self.value(Spec(dtypes.int64, array.shape, array))

    def emit(self, like: Instruction, primitive: Primitive, inputs: Sequence[int]) -> int:
        """Add an instruction with one result, on behalf of the op of `like`."""
        value = self.value(primitive.infer(*[self.specs[x] for x in inputs]))
        self.instructions.append(
            like._replace(primitive=primitive, inputs=tuple(inputs), outputs=(value,))
        )
        return value

    def value(self, spec: Spec) -> int:
        number = next(self._numbers)
        self.specs[number] = spec
        return number

    def finish(self) -> Region:
        return dataclasses.replace(self._region, instructions=self.instructions, specs=self.specs)


def is_atomic(instructions: Iterable[Instruction]) -> bool:
    """Whether a region of these must be."""
    return any(isinstance(x, ControlFlow | PutRows) for x, *_ in instructions)


def infer_at_run_time(
    primitive: Primitive, op: Operation, specs: Sequence[Spec], limit: float = evaluation.SMALL
) -> tuple[Spec, ...]:
    try:
        return evaluation.infer(primitive, specs, limit)
    except (ValueError, TypeError) as error:
        raise op.error(InvalidArgumentError, str(error), *specs) from None
