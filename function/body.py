"""`Body`: the graph in which a Python function, a branch or a loop body is traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.ops.constants import Const, Placeholder, emit
from ..graph.ops.random import RandomState
from ..graph.ops.state import ReadVariableOp, VarHandleOp
from ..graph.primitive import Primitive, primitive
from ..graph.tensor import Symbolic, Tensor
from ..shape.spec import Spec
from .conversion import Namespace, argument_name
from .function import Caller, Function


@primitive()
class Capture(Placeholder):
    """An argument that stands for a tensor of the enclosing graph, and knows what that one does."""

    known: Spec | None = None
    is_variable: bool = False

    def infer(self) -> Spec:
        return self.known or super().infer()

    def attrs(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": self.shape}


def is_handle(tensor: Tensor) -> bool:
    source = tensor.op.primitive
    return isinstance(source, VarHandleOp) or (isinstance(source, Capture) and source.is_variable)


def ancestors(roots: Sequence[Operation]) -> set[Operation]:
    """These ops and all that they wait for."""
    found, pending = set(), list(roots)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [*[x.op for x in op.inputs], *op.control_inputs]
    return found


class Body(Graph):
    """Tensors from outside become trailing arguments, and outside control inputs gate the caller.

    With `is_sequential`, all stateful ops run, in the order in which they were made.
    """

    outer: Graph

    def __init__(self, outer: Graph, is_sequential: bool = False) -> None:
        super().__init__()
        self.outer = outer
        self.captures: dict[Tensor, Tensor] = {}
        self.gates: dict[Operation, None] = {}
        self.tracked: list[list[Any]] = []
        self.replays: dict[Operation, Any] = {}  # see `Collected`
        self._arguments: list[Tensor] = []
        self._origins: dict[Tensor, Tensor] = {}
        self._collections = outer._collections
        self._is_sequential: bool = is_sequential or (
            isinstance(outer, Body) and outer._is_sequential
        )
        self._last_effect: list[Operation] = []

    def argument(self, spec: Spec, name: str = "arg") -> Tensor:
        self._arguments.append(self._placeholder(Placeholder(spec.dtype, spec.shape), name))
        return self._arguments[-1]

    def _placeholder(self, kind: Placeholder, name: str) -> Tensor:
        with self.control_dependencies(None), self.name_scope(None):
            return self.add_op(kind, (), argument_name(name)).results[0]

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is self:
            return tensor
        # The op that runs this body adopts the tensor in turn, wherever that op is added.
        tensor = tensor.graph.origin(tensor)
        if tensor not in self.captures:
            kind = Capture(tensor.dtype, tensor.dims, tensor.spec, is_handle(tensor))
            self.captures[tensor] = self._placeholder(kind, tensor.op.name)
            self._origins[self.captures[tensor]] = tensor
        return self.captures[tensor]

    def origin(self, tensor: Tensor) -> Tensor:
        return tensor if self.finalized else self._origins.get(tensor, tensor)

    def _track(self, items: list[Any]) -> None:
        if not any(items is other for other in self.tracked):
            self.tracked.append(items)

    def lifted(self, tensor: Tensor) -> Tensor | None:
        """Its ops are made again in the outermost graph, unless they read an argument or have effects."""
        if self.finalized:
            return None
        copies: dict[Tensor, Tensor | None] = {}

        def copy_of(x: Tensor) -> Tensor | None:
            if x in self._origins:
                return self._origins[x].graph.lifted(self._origins[x])
            if copies.get(x) is None and x.spec.constant is not None:
                return self.outermost.add_op(Const(x.spec.constant)).results[0]
            return copies.get(x)

        for op in sorted(ancestors([tensor.op]), key=lambda op: op.id):
            kind = op.primitive
            if isinstance(kind, Placeholder) or (
                kind.is_stateful and not isinstance(kind, RandomState)
            ):
                continue
            inputs = [copy for x in op.inputs if (copy := copy_of(x)) is not None]
            if len(inputs) == len(op.inputs):
                copies.update(
                    zip(op.results, self.outermost.add_op(kind, inputs).results, strict=True)
                )
        return copy_of(tensor)

    def add_op(
        self, primitive: Primitive, inputs: Sequence[Tensor] = (), name: str | None = None
    ) -> Operation:
        op = super().add_op(primitive, inputs, name)
        is_effect = primitive.is_stateful and not isinstance(primitive, RandomState)
        if self._is_sequential and (is_effect or isinstance(primitive, ReadVariableOp)):
            for earlier in self._last_effect:
                self._link_control(earlier, op)
            if is_effect:
                self._last_effect = [op]
        return op

    def _control_sources(self, item: Any) -> list[Operation]:
        op = item.op if isinstance(item, Symbolic) else item
        if isinstance(op, Operation) and op.graph is not self:
            self.gates[op] = None
            return []
        return super()._control_sources(item)

    def prevent_feeding(self, tensor: Tensor) -> None:
        if tensor in self._origins:
            self._origins[tensor].graph.prevent_feeding(self._origins[tensor])

    def _check_open(self) -> None:
        if self.finalized:
            raise ValueError(
                "a tensor of a branch, a loop body or a function cannot be used outside it"
            )

    def finish(
        self,
        name: str,
        outputs: Sequence[Tensor],
        effects: Sequence[Operation] = (),
        append_hash: bool = True,
        description: str | None = None,
    ) -> Function:
        outputs, names = [self.adopt(y) for y in outputs], Namespace()
        returns = {names.take(argument_name(y.op.name)): y for y in outputs}
        required = {op.name: op for op in (*effects, *self._last_effect)}
        inputs = [*self._arguments, *self.captures.values()]
        return Function(name, self, inputs, returns, required, description, append_hash)


def add_caller(
    graph: Graph,
    caller: Caller,
    inputs: Sequence[Tensor],
    traced: Sequence[Function],
    name: str | None,
) -> Operation:
    """Add an op whose inputs are `inputs` and then the captures of each traced function.

    A variable that none of them writes is read here and passed by value, so a gradient sees the very
    value that the op did.
    """
    bodies = [function.body for function in traced if isinstance(function.body, Body)]
    written = {
        outside
        for function, body in zip(traced, bodies, strict=True)
        for outside, inside in body.captures.items()
        if inside in function.writes
    }
    with (
        graph.as_default(),
        graph.control_dependencies([op for body in bodies for op in body.gates]),
    ):
        written.update(x for x in inputs if is_handle(x))
        captured = [
            emit(ReadVariableOp(for_caller=True), x) if is_handle(x) and x not in written else x
            for body in bodies
            for x in body.captures
        ]
        captured = [graph.adopt(x) for x in captured]
        caller.infer(*[x.spec for x in (*inputs, *captured)])  # so a refused op adds no function
        for function in caller.functions:
            graph.add_function(function, function.gradient_function)
        return graph.add_op(caller, [*inputs, *captured], name)
