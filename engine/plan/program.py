"""`Program`: one run as a straight line of instructions on numbered values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ...graph.operation import Operation
from ...graph.primitive import Primitive
from ...shape.spec import Spec
from ..runtime.interpreter import TensorInfo
from ..runtime.kernel import Kernel
from ..runtime.variables import Cell

if TYPE_CHECKING:
    from ..runtime.executor import Runtime


class HostAction(NamedTuple):
    """An instruction that is no primitive, and always runs between compiled segments."""

    make_kernel: Callable[[Runtime], Kernel]
    writes_any_variable: bool = False  # or lets other threads do so
    writes: Sequence[Cell] = ()  # the variables that it is known to write


class Instruction(NamedTuple):
    action: Primitive | HostAction
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    op: Operation


@dataclass
class Program:
    """Each value is written once. Control edges are gone: their effect is the order."""

    faces_host: bool = False  # its inputs come from the caller, and its outputs go there
    repeats: bool = False  # it is inside a loop
    tensors: list[TensorInfo] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    cells: dict[int, Cell] = field(default_factory=dict)  # the values that are variables
    needs_initialized: list[Cell] = field(default_factory=list)
    intent: list[str] = field(default_factory=list)  # its collectives, which all ranks must share
    state_root: int | None = None  # the rank whose variables it broadcasts

    def add_value(self, name: str, spec: Spec, is_variable: bool = False) -> int:
        self.tensors.append(TensorInfo(name, spec, is_variable))
        return len(self.tensors) - 1

    def emit(
        self, action: Primitive | HostAction, op: Operation, inputs: list[int], *results: Spec
    ) -> tuple[int, ...]:
        # A value that the graph has worked out may rest on a constant that this run feeds.
        outputs = tuple(
            self.add_value(f"{op.name}:{index}", spec.with_shape(spec.shape))
            for index, spec in enumerate(results)
        )
        self.instructions.append(Instruction(action, tuple(inputs), outputs, op))
        return outputs


class Subprogram(NamedTuple):
    """A branch, or a loop's step or condition."""

    program: Program
    operands: Sequence[int]  # which of the instruction's operands are its inputs
    is_taped: bool
