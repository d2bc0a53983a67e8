"""From a graph, its feeds and its fetches to a `Program`."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..graph.operation import Operation
from ..graph.ops.constants import Const, Placeholder
from ..graph.ops.control import NoOp
from ..graph.ops.random import RandomState
from ..graph.ops.state import Accumulate, AssignVariableOp, VarHandleOp
from ..graph.tensor import Tensor
from ..shape.errors import InvalidArgumentError
from ..shape.spec import Spec
from .cells import Cell, Cells
from .ordering import is_variable, order_ops
from .program import Program
from .versions import Versions


@dataclass
class Frame:
    """The values of one graph's tensors. A variable's handle stands for its cell."""

    values: dict[Tensor, int | Cell] = field(default_factory=dict)
    callers: tuple[Operation, ...] = ()
    inherited: int = 0  # the writes that come before every op of the frame
    ancestors: dict[Operation, int] = field(default_factory=dict)  # writes, its own included


def plan_run(
    cells: Cells,
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor | Operation],
    done: Container[Operation] = (),
) -> Program:
    """The program whose inputs are `feeds` and whose outputs are the tensors among `fetches`."""
    planner = Planner(cells)
    fed = {tensor: planner.add_input(tensor) for tensor in feeds}
    # Feeding a variable changes only a direct fetch of it.
    frame = Frame({tensor: value for tensor, value in fed.items() if not is_variable(tensor)})
    planner.plan_ops(
        frame,
        [fetch for fetch in fetches if not (isinstance(fetch, Tensor) and fetch in fed)],
        done,
    )
    tensors = [fetch for fetch in fetches if isinstance(fetch, Tensor)]
    return planner.finish([fed[x] if x in fed else planner.read(frame, x, 0) for x in tensors])


class Planner:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.program = Program()
        self.versions = Versions(self.program)

    def add_input(self, tensor: Tensor) -> int:
        # With no shape, the first run counts as a resize, and nothing is trusted from the graph.
        self.program.inputs.append(
            self.program.add_value(tensor.name, tensor.spec.with_shape(None))
        )
        return self.program.inputs[-1]

    def finish(self, outputs: list[int]) -> Program:
        self.program.outputs = outputs
        self.versions.finish()
        return self.program

    def read(self, frame: Frame, tensor: Tensor, ancestors: int) -> int:
        value = frame.values[tensor]
        return self.versions.read(value, ancestors) if isinstance(value, Cell) else value

    def plan_ops(
        self, frame: Frame, fetches: Sequence[Tensor | Operation], done: Container[Operation] = ()
    ) -> None:
        given = set(frame.values)
        for op, sources in order_ops(fetches, given, done).items():
            ancestors = frame.inherited
            for source in sources:
                ancestors |= frame.ancestors[source]
            results, writes = self._plan_op(frame, op, ancestors)
            frame.ancestors[op] = ancestors | writes
            for tensor, value in zip(op.values(), results, strict=True):
                if tensor not in given:
                    frame.values[tensor] = value

    def _plan_op(
        self, frame: Frame, op: Operation, ancestors: int
    ) -> tuple[Sequence[int | Cell], int]:
        """Returns the op's results, and the writes that it makes."""
        primitive = op.primitive
        if isinstance(primitive, Const):
            return [self.constant(op, primitive.value)], 0
        if isinstance(primitive, Placeholder):
            raise op.error(
                InvalidArgumentError, f"needs a value of {op.values()[0].spec} to be fed"
            )
        if isinstance(primitive, NoOp):
            return [], 0
        if isinstance(primitive, VarHandleOp):
            return [self.cells.variable(op)], 0
        if isinstance(primitive, RandomState):
            key, count = self.cells.random_state(op, primitive.seed, frame.callers)
            state = [self.versions.read(key, 0), self.versions.latest(count)]
            self.versions.write(count, op, self.constant(op, np.ones((), np.uint64)), Accumulate())
            return state, 0
        if isinstance(primitive, AssignVariableOp):
            cell, value = frame.values[op.inputs[0]], self.read(frame, op.inputs[1], ancestors)
            if not isinstance(cell, Cell):
                raise op.error(InvalidArgumentError, "needs a variable to write to, not a value")
            return [], self.versions.write(cell, op, value, primitive.update)
        operands = [self.read(frame, tensor, ancestors) for tensor in op.inputs]
        if primitive.forwards:
            return operands, 0
        if primitive.can_fail([tensor.dtype for tensor in op.inputs]):
            self.versions.store(ancestors)  # what it waited for has happened, even if it fails
        return self.program.emit(primitive, op, operands, *[y.spec for y in op.values()]), 0

    def constant(self, op: Operation, value: np.ndarray) -> int:
        return self.program.add_value(f"{op.name}:0", Spec.of(value))
