"""`Program`: one run as a straight line of instructions on numbered values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...graph.operation import Operation
from ...graph.primitive import Primitive
from ...shape.spec import Array, Spec
from .cells import Cell


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it was declared. A constant's spec holds its value."""

    name: str
    spec: Spec
    is_variable: bool = False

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
