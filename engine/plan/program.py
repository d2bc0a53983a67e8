"""`Program`: one run as a straight line of instructions on numbered values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...graph import evaluation
from ...graph.operation import Operation
from ...graph.primitive import Primitive, as_tuple
from ...shape.algebra import Dims
from ...shape.spec import Array, Spec
from .cells import Cell


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it was declared. A constant's spec holds its value."""

    name: str
    spec: Spec
    is_variable: bool = False
    declared: Dims = None  # a feed's static shape, which nothing may rely on but choices of speed

    @property
    def is_constant(self) -> bool:
        return self.spec.value is not None


class Instruction(NamedTuple):
    primitive: Primitive
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    op: Operation
    position: int = -1  # in a region, as that came to the compiler


@dataclass
class Program:
    """Each value is written once. Control edges are gone: their effect is the order."""

    tensors: list[TensorInfo] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    cells: dict[int, Cell] = field(default_factory=dict)  # the values that are variables
    needs_initialized: list[Cell] = field(default_factory=list)
    collectives: list[str] = field(default_factory=list)  # what all ranks must agree on
    state_root: int | None = None  # the rank whose variables it broadcasts

    output_paths: list[list[Any]] = field(default_factory=list)  # of each fetch's parts
    assumptions: list[Any] = field(default_factory=list)  # what must hold of the feeds

    def spec(self, value: int) -> Spec:
        return self.tensors[value].spec

    @property
    def constants(self) -> list[int]:
        return [x for x, info in enumerate(self.tensors) if info.is_constant]

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        specs = [info.spec for info in self.tensors]
        for index, spec in zip(self.inputs, inputs, strict=True):
            specs[index] = spec
        for primitive, operands, results, *_ in self.instructions:
            inferred = evaluation.infer(primitive, [specs[x] for x in operands])
            for index, spec in zip(results, inferred, strict=True):
                specs[index] = spec
        return [specs[y] for y in self.outputs]

    def add_value(self, name: str, spec: Spec, is_variable: bool = False) -> int:
        self.tensors.append(TensorInfo(name, spec, is_variable))
        return len(self.tensors) - 1

    def constant(self, op: Operation, value: Array) -> int:
        return self.add_value(f"{op.name}:0", Spec.of(value))

    def emit(
        self, primitive: Primitive, op: Operation, inputs: Sequence[int], *results: Spec
    ) -> tuple[int, ...]:
        # A value that the graph has worked out may rest on a constant that this run feeds.
        outputs = tuple(
            self.add_value(f"{op.name}:{index}", spec.with_shape(spec.shape))
            for index, spec in enumerate(results)
        )
        self.instructions.append(Instruction(primitive, tuple(inputs), outputs, op))
        return outputs

    def apply(self, primitive: Primitive, op: Operation, inputs: Sequence[int]) -> tuple[int, ...]:
        """Like `emit`. No shape is trusted until the run, so only the dtypes are inferred."""
        results = as_tuple(primitive.infer(*[self.spec(x).with_shape(None) for x in inputs]))
        return self.emit(primitive, op, inputs, *results)

    def inline(
        self, other: Program, inputs: Sequence[int], instructions: Sequence[Instruction]
    ) -> dict[int, int]:
        """Copy some of another program's instructions. Returns its values' numbers here."""
        values = dict(zip(other.inputs, inputs, strict=True))
        values |= {x: self.add_value(other.tensors[x].name, other.spec(x)) for x in other.constants}
        for primitive, operands, results, op, _ in instructions:
            copies = self.emit(
                primitive, op, [values[x] for x in operands], *map(other.spec, results)
            )
            values.update(zip(results, copies, strict=True))
        return values
