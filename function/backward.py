"""`Backward`: the body in which the gradient of another function's body is built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph.gradients import backpropagate
from ..graph.operation import Operation
from ..graph.ops.constants import Const, emit
from ..graph.ops.state import ReadVariableOp, is_read_for_caller
from ..graph.ops.tapes import TapeRead, read_gradient
from ..graph.ops.views import Identity
from ..graph.scopes import graph_of
from ..graph.tensor import Symbolic, Tensor
from .body import Body, is_handle
from .function import Caller, Function


class Backward(Body):
    """A forward tensor that is used here comes from the forward op's tape, or from its inputs."""

    def __init__(self, caller: Caller, forward: Function, steady: Mapping[Tensor, Tensor]) -> None:
        """`steady` gives the op's input for each argument whose value is always that input."""
        super().__init__(graph_of([]))
        self._is_sequential = False
        self._caller = caller
        self._forward = forward
        self._steady = {
            argument: x
            for argument, x in steady.items()
            if not is_handle(x) and argument not in forward.writes
        }
        self._recalled: dict[Tensor, Tensor] = {}
        self._tape: Tensor

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is not self._forward.body:
            return super().adopt(tensor)
        if tensor not in self._recalled:
            with self.as_default(), self.control_dependencies(None), self.name_scope(None):
                self._recalled[tensor] = self._recall(tensor)
        return self._recalled[tensor]

    def _recall(self, tensor: Tensor) -> Tensor:
        origin = tensor
        while isinstance(origin.op.primitive, Identity | ReadVariableOp):
            origin = origin.op.inputs[0]
        if origin in self._steady:
            if is_read_for_caller(self._steady[origin]):
                self.adopt(self._tape)  # the read has its value only once the forward op has run
            return self.adopt(self._steady[origin])
        if isinstance(origin.op.primitive, Const):
            return emit(origin.op.primitive)
        self._caller.taped[tensor] = None
        return emit(TapeRead(tensor), self._tape)

    def _control_sources(self, item: Any) -> list[Operation]:
        op = item.op if isinstance(item, Symbolic) else item
        if isinstance(op, Operation) and op.graph is self._forward.body:
            return [self.adopt(y).op for y in op.results]
        return super()._control_sources(item)

    def differentiate(
        self,
        tape: Tensor,
        dtape: Tensor | None,
        dys: Sequence[Tensor | None],
        arguments: Sequence[Tensor],
    ) -> list[Tensor | None]:
        """The gradients of forward `arguments`, from those of its outputs and of what it taped."""
        self._tape = tape
        seeds = [
            (y, self.adopt(dy))
            for y, dy in zip(self._forward.outputs, dys, strict=True)
            if dy is not None
        ]
        with self.as_default():
            if dtape is not None:
                seeds += [
                    (slot, read_gradient(dtape, slot, slot))
                    for slot in slots_of(self._caller, self._forward)
                ]
            return backpropagate(seeds, arguments)


def slots_of(caller: Caller, function: Function) -> list[Tensor]:
    """The taped tensors of one function that a gradient can flow to."""
    return [
        slot
        for slot in caller.taped
        if slot.graph is function.body and slot.dtype.is_differentiable
    ]


def dependencies(function: Function) -> dict[Tensor, int]:
    """For each tensor of the body, a bit for each argument that a gradient could reach from it."""
    bits = {
        x: 1 << position if x.dtype.is_differentiable else 0
        for position, x in enumerate(function.inputs)
    }
    for op in function.operations:
        reached = 0
        for x in op.inputs:
            reached |= bits[x]
        bits.update({y: reached if y.dtype.is_differentiable else 0 for y in op.results})
    return bits
