"""`graph_to_function`: part of a graph, copied into a function."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.ops.constants import Placeholder
from ..graph.ordering import in_order
from ..graph.tensor import Symbolic, Tensor
from ..shape.errors import InvalidArgumentError, OpError, OutOfRangeError
from .function import Function

_ARGUMENT_NAME = re.compile(r"[a-z][a-z0-9_]*")


def argument_name(op_name: str) -> str:
    return re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", op_name.lower())) or "unknown"


class Namespace:
    """Outputs, inputs and body nodes take their names from one of these, in that order."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str) -> str:
        candidates = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count()))
        name = next(candidate for candidate in candidates if candidate not in self._taken)
        self._taken.add(name)
        return name


def graph_to_function(
    graph: Graph,
    name: str,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    *,
    opers: Iterable[Operation] | None = None,
    output_names: Sequence[str] | None = None,
    control_outputs: Sequence[Operation] = (),
    control_output_names: Sequence[str] | None = None,
    description: str | None = None,
    append_hash_to_fn_name: bool = False,
) -> Function:
    """Copy `opers`, by default every op but the producers of `inputs`, into a function.

    A call runs what its outputs need, every stateful op, and `control_outputs`. The hash suffix
    depends on the definition alone, and is the same in every process. The graph is left untouched.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, but got {graph!r}")
    check = _Checker(graph, name)
    inputs, outputs = check.tensors(inputs, "input"), check.tensors(outputs, "output")
    members = check.body(opers, inputs)
    check.closed(members, inputs, outputs)
    effect_names = check.control_outputs(list(control_outputs), control_output_names, members)

    names = Namespace()
    wanted = check.output_names(output_names, outputs) or [
        argument_name(y.op.name) for y in outputs
    ]
    output_names = [names.take(output_name) for output_name in wanted]
    body = Graph()
    arguments = {}
    for x in inputs:
        op = body.add_op(
            Placeholder(x.dtype, x.dims), (), names.take(argument_name(x.op.name)) + "/"
        )
        op._site = x.op.site
        op._extra_attrs = {
            key: value for key, value in x.op._extra_attrs.items() if key.startswith("_")
        }
        arguments[x] = op.results[0]
    copies = {x.op: argument.op for x, argument in arguments.items()}

    def copied(tensor: Tensor) -> Tensor:
        return (
            arguments[tensor]
            if tensor in arguments
            else copies[tensor.op].results[tensor.value_index]
        )

    def sources(op: Operation) -> list[Operation]:
        data = [x.op for x in op.inputs if x not in arguments]
        return data + [source for source in op.control_inputs if source in members]

    node_names = {op: names.take(op.name) for op in members}
    for op in in_order({op: sources(op) for op in members}):
        with body.control_dependencies(None):
            copies[op] = twin = body.add_op(
                op.primitive, list(map(copied, op.inputs)), node_names[op] + "/"
            )
        twin.add_control_inputs([copies[source] for source in op.control_inputs])
        twin._site, twin._device, twin._extra_attrs = op.site, op.device, dict(op._extra_attrs)
        for index, claim in op._node["claims"]:
            twin.results[index].set_shape(claim)
    function = Function(
        name,
        body,
        list(arguments.values()),
        dict(zip(output_names, map(copied, outputs), strict=True)),
        {key: copies[op] for key, op in zip(effect_names, control_outputs, strict=True)},
        description,
        append_hash_to_fn_name,
    )
    for callee, _ in function.callees:  # the function takes its callees' gradients with it
        callee._gradient = graph.outermost._library.gradient_of(callee.name) or callee._gradient
    return function


class _Checker:
    def __init__(self, graph: Graph, name: str) -> None:
        self._graph = graph
        self._name = name

    def _refuse(
        self, problem: str, op: Any = None, kind: type[OpError] = InvalidArgumentError
    ) -> NoReturn:
        raise kind(op and op.node_def, op, f"cannot make function '{self._name}': {problem}")

    def tensors(self, given: Sequence[Any], role: str) -> list[Tensor]:
        if not isinstance(given, list | tuple):
            raise TypeError(f"a function's {role}s must be a list of tensors, but got {given!r}")
        found = []
        for position, item in enumerate(given):
            if not isinstance(item, Symbolic) or item.element.op is None:
                self._refuse(f"{role} {position} is {item!r}, not a tensor")
            op, index = item.element.op, item.element.value_index
            if not 0 <= index < len(op.results):
                self._refuse(
                    f"{role} {position} is output {index} of {op}, which has none such",
                    op,
                    OutOfRangeError,
                )
            if op.graph is not self._graph:
                self._refuse(f"{role} {position}, '{item.name}', belongs to another graph", op)
            found.append(op.results[index])
        return found

    def body(
        self, opers: Iterable[Operation] | None, inputs: Sequence[Tensor]
    ) -> dict[Operation, None]:
        """The ops to copy, in creation order."""
        for position, x in enumerate(inputs):
            if x in inputs[:position]:
                self._refuse(f"'{x.name}' appears more than once among the inputs", x.op)
            if opers is None and len(x.op.outputs) > 1:
                self._refuse(
                    f"input '{x.name}' is one of several outputs of {x.op}; pass `opers`", x.op
                )
        self._graph._check_acyclic()
        if opers is None:
            producers = {x.op for x in inputs}
            opers = [op for op in self._graph.get_operations() if op not in producers]
        opers = list(opers)
        for op in opers:
            if not isinstance(op, Operation) or op.graph is not self._graph:
                self._refuse(f"{op!r} is among `opers`, but is no op of the graph")
        return dict.fromkeys(sorted(opers, key=lambda op: op.id))

    def closed(
        self, members: dict[Operation, None], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        arguments, producers = set(inputs), {x.op for x in inputs}
        outside = "is neither an input nor made in the body"
        for op in members:
            for position, x in enumerate(op.inputs):
                if x not in arguments and x.op not in members:
                    self._refuse(f"input {position} of {op}, '{x.name}', {outside}", op)
            for source in op.control_inputs:
                if source not in members and source not in producers:
                    self._refuse(
                        f"{op} has a control edge from {source}, which is outside the body", op
                    )
        for position, y in enumerate(outputs):
            if y not in arguments and y.op not in members:
                self._refuse(f"output {position}, '{y.name}', {outside}", y.op)

    def _names(self, names: Sequence[str], count: int, role: str) -> list[str]:
        if isinstance(names, str) or len(names) != count:
            self._refuse(f"it has {count} {role}s, but their names are {names!r}")
        for position, name in enumerate(names):
            if not name or name in names[:position]:
                self._refuse(f"the {role} name {name!r} is empty or repeated")
        return list(names)

    def output_names(self, names: Sequence[str] | None, outputs: Sequence[Tensor]) -> list[str]:
        for name in names or ():
            if not isinstance(name, str) or not _ARGUMENT_NAME.fullmatch(name):
                self._refuse(f"the output name {name!r} is not a lower-case identifier")
        return [] if names is None else self._names(names, len(outputs), "output")

    def control_outputs(
        self, ops: Sequence[Operation], names: Sequence[str] | None, members: dict[Operation, None]
    ) -> list[str]:
        for position, op in enumerate(ops):
            if op not in members or op in ops[:position]:
                self._refuse(f"control output {op} is repeated, or is no op of the body")
        return self._names(
            [op.name for op in ops] if names is None else names, len(ops), "control output"
        )
