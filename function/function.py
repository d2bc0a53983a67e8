"""`Function`, a graph as a value, and what the ops that run functions have in common."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from ..graph.graph import Graph
from ..graph.operation import NodeDef, Operation, freeze
from ..graph.ops.effects import PyFunc
from ..graph.ops.state import AssignVariableOp, ReadVariableOp, VarHandleOp
from ..graph.primitive import Primitive
from ..graph.tensor import Tensor
from ..shape.errors import InvalidArgumentError
from . import hashing

_FUNCTION_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Caller(Primitive):
    """A primitive that runs functions. Its last result is a tape; see `graph.ops.tapes`."""

    def bindings(self, inputs: Sequence[Any]) -> list[tuple[Function, Sequence[Any]]]:
        """Each function, with the op's inputs that its arguments start from."""
        raise NotImplementedError

    @property
    def functions(self) -> list[Function]:
        return [function for function, _ in self.bindings(())]

    @property
    def is_stateful(self) -> bool:
        return any(function.is_stateful for function in self.functions)

    @cached_property
    def taped(self) -> dict[Tensor, None]:
        """The body's tensors that gradients of this op read. They are kept if the tape is used."""
        return {}


class Function:
    """A self-contained graph with arguments and results. Call it on tensors to add a call op."""

    def __init__(
        self,
        name: str,
        body: Graph,
        inputs: Sequence[Tensor],
        outputs: Mapping[str, Tensor],
        control_outputs: Mapping[str, Operation],
        description: str | None = None,
        append_hash: bool = False,
    ) -> None:
        if not isinstance(name, str) or not _FUNCTION_NAME.fullmatch(name):
            problem = (
                f"{name!r} is not a valid function name: use a letter, then letters, digits and _"
            )
            raise InvalidArgumentError(None, None, problem)
        body.finalize()
        self._body = body
        self._inputs = tuple(inputs)
        self._outputs = dict(outputs)
        self._control_outputs = dict(control_outputs)
        self._description = description or ""
        self._attrs: dict[str, Any] = {}
        self._gradient: Function | Callable[..., Any] | None = None
        arguments = {x.op for x in inputs}
        self._ops = tuple(op for op in body.get_operations() if op not in arguments)
        self._name = f"{name}_{hashing.suffix(self.content_hash)}" if append_hash else name

    @property
    def name(self) -> str:
        return self._name

    @property
    def description(self) -> str:
        return self._description

    @property
    def body(self) -> Graph:
        """The function's own graph, which is finalized."""
        return self._body

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The body's placeholders for the arguments, with their declared shapes."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(self._outputs.values())

    @property
    def control_outputs(self) -> tuple[Operation, ...]:
        return tuple(self._control_outputs.values())

    @property
    def input_names(self) -> list[str]:
        return [x.op.name for x in self._inputs]

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs)

    @property
    def operations(self) -> tuple[Operation, ...]:
        """The body's ops other than the arguments, producers first."""
        return self._ops

    @property
    def nodes(self) -> list[NodeDef]:
        """The body as text. An argument goes by its name, and another value by `node:output:index`."""
        return [
            op.node_def._replace(
                input=(
                    *map(self._reference, op.inputs),
                    *sorted(f"^{x.name}" for x in op.control_inputs),
                )
            )
            for op in self._ops
        ]

    @property
    def returns(self) -> dict[str, str]:
        """Each output's name, with the value that it returns, written as in `nodes`."""
        return {name: self._reference(y) for name, y in self._outputs.items()}

    def _reference(self, tensor: Tensor) -> str:
        return (
            tensor.op.name
            if tensor in self._inputs
            else f"{tensor.op.name}:output:{tensor.value_index}"
        )

    def get_attr(self, name: str) -> Any:
        if name not in self._attrs:
            raise InvalidArgumentError(
                None, None, f"function '{self._name}' has no attribute '{name}'"
            )
        return freeze(self._attrs[name])

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute. The name stays, and so does any graph's copy of the function."""
        self._attrs[name] = freeze(value)

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._attrs = dict(self._attrs)
        return duplicate

    def __call__(self, *args: Any, name: str | None = None) -> Any:
        """Add a call. Returns a tensor, a tuple of several, or the op if there are no outputs."""
        from .call import call

        op = call(self, args, name)
        return op if not op.outputs else op.outputs[0] if len(op.outputs) == 1 else op.values()

    def __repr__(self) -> str:
        arguments = ", ".join(f"{x.op.name}: {x.spec}" for x in self._inputs)
        return f"<Function {self._name}({arguments}) -> {', '.join(self._outputs) or 'nothing'}>"

    # What follows is worked out from the body, which cannot change.

    @cached_property
    def content_hash(self) -> bytes:
        """It covers all that decides what the function does, and not its name."""
        nodes = {
            node.name: node._replace(
                attr={k: v for k, v in node.attr.items() if not k.startswith("_")}
            )
            for node in self.nodes
        }
        arguments = [(x.op.name, x.dtype, x.dims) for x in self._inputs]
        effects = {name: op.name for name, op in self._control_outputs.items()}
        returns = list(self.returns.items())
        return hashing.digest(
            [arguments, returns, effects, self._description, nodes, self.is_stateful]
        )

    @cached_property
    def _private_attrs_hash(self) -> bytes:
        ops = self._body.get_operations()
        return hashing.digest({op.name: op._extra_attrs for op in ops if op._extra_attrs})

    @property
    def definition(self) -> Hashable:
        """Equal for two functions that a library takes to be the same."""
        return self.content_hash, self._private_attrs_hash, hashing.digest(self._attrs)

    @cached_property
    def _called(self) -> list[Function]:
        callers = [op.primitive for op in self._ops if isinstance(op.primitive, Caller)]
        return [function for caller in callers for function in caller.functions]

    @property
    def callees(self) -> list[tuple[Function, Function | None]]:
        """The functions that the body runs, each with the gradient function that it comes with."""
        return [(callee, callee.gradient_function) for callee in self._called]

    @property
    def gradient_function(self) -> Function | None:
        return self._gradient if isinstance(self._gradient, Function) else None

    @cached_property
    def is_stateful(self) -> bool:
        return any(
            op.primitive.is_stateful or isinstance(op.primitive, ReadVariableOp) for op in self._ops
        )

    @cached_property
    def writes(self) -> tuple[Tensor, ...]:
        """The handles of the variables that it may write: its arguments, or variables' own ops."""
        handles = []
        for op in self._ops:
            if isinstance(op.primitive, AssignVariableOp):
                handles.append(op.inputs[0])
            elif isinstance(op.primitive, Caller):
                handles += written_by(op.primitive, op.inputs)
        return tuple(dict.fromkeys(handles))

    @cached_property
    def shares_variables(self) -> bool:
        """Whether it, or a callback in it, may touch a variable that was not passed by value."""
        direct = any(isinstance(op.primitive, PyFunc | VarHandleOp) for op in self._ops)
        return (
            direct or bool(self.writes) or any(callee.shares_variables for callee in self._called)
        )


def written_by(caller: Caller, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The handles of the variables that an op with these inputs may write."""
    handles = []
    for function, arguments in caller.bindings(inputs):
        passed = dict(zip(function.inputs, arguments, strict=True))
        handles += [passed.get(handle, handle) for handle in function.writes]
    return handles
