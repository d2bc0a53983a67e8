"""From a `GraphDef` to ordinary ops. Outside branches, loops and functions, every node keeps its name."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .._importing.building import valid_name
from .._importing.refusals import REFUSED, Refusals, check_count, check_size, invalid, unsupported
from .._src.function.decorator import function
from .._src.graph import ops
from .._src.graph.graph import get_default_graph
from .._src.graph.names import qualify
from .._src.graph.operation import Operation
from .._src.graph.ops.control import IdentityN
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import algebra
from .._src.shape.errors import UnimplementedError
from .._src.shape.spec import Array
from .converters import CONVERTERS, RESULTS, Site
from .converters.host import LEFT_OUT, as_tensors, stand_in
from .nodes import Node, Nodes, Output, unaliased
from .scopes import FAILED, Done, Scope, done_with
from .structure import Structure, Unit
from .values import waiting


class Definition(NamedTuple):
    """A function of the file's library."""

    nodes: Nodes
    structure: Structure
    results: list[Output]
    effects: list[Node]


def callees(attrs: Mapping[str, Any], op: str) -> list[str]:
    named = [x.name for attr in attrs.values() for x in (attr.func, *attr.list.func)]
    return [op, *filter(None, named)]


class Importer:
    def __init__(self, graph_def: Any) -> None:
        self.graph = get_default_graph()
        self.prefix = self.graph._scopes.names[-1]
        self.producer = graph_def.versions.producer
        self._library = {x.signature.name: x for x in graph_def.library.function}
        self._gradients = {x.function_name: x.gradient_func for x in graph_def.library.gradient}
        self._definitions: dict[str, Definition] = {}
        self._results = {**RESULTS} | {
            name: [y.name for y in x.signature.output_arg] for name, x in self._library.items()
        }
        check_count(len(graph_def.node))
        self._savers = {
            name for name, x in self._library.items() if any(n.op in _SAVING for n in x.node_def)
        }
        self.nodes = self._nodes(graph_def.node, ())
        self._structure, self._count = Structure(self.nodes), 0
        self._refusals, self._idle = Refusals(), _idle(self.nodes)
        self._top = Scope(self, self._structure, None)
        self.ops: dict[Node, Operation] = {}  # each with the node's name
        self._taken: set[Operation] = set()
        self.replaced: dict[Output, Tensor] = {}
        self.variables: dict[str, Variable] = {}  # by their shared names
        self.initializers = {f"{name}/Assign": name for name in self.nodes}
        self.stored: dict[Node, Array] = {}  # the values that variables are to start from

    def _nodes(self, defs: Sequence[Any], arguments: Iterable[str]) -> Nodes:
        nodes = Nodes(defs, arguments, self._results)
        gauges: set[Node] = set()  # a queue comes with a summary of how full it is
        for node in nodes.values():
            if node.op.startswith("QueueSize") or any(x.node in gauges for x in node.inputs):
                gauges.update([] if node.op.endswith("Summary") else [node])
                node.is_left_out = node.op == "ScalarSummary"
            saves = not self._savers.isdisjoint(callees(node.attrs, node.op))
            node.is_left_out |= saves or bool(LEFT_OUT.fullmatch(node.op))
        return nodes

    def convert(self, wanted: Iterable[Node] | None, replaced: Mapping[str, Tensor]) -> None:
        """Add what these nodes need, or else every node."""
        for name, tensor in replaced.items():
            self.replaced[self.nodes.output(name)] = tensor
        roots = list(self.nodes.values() if wanted is None else wanted)
        self._survey(self.needed(roots))
        for name in self.nodes:  # so that no op within a converter takes one
            self.graph._names.take(self.prefix + name)
        with self.graph.name_scope(None):
            self._top.convert(filter(self._structure.is_outermost, roots))
        self._refusals.check()
        for variable in self.variables.values():
            if not hasattr(variable, "initializer"):
                with self.graph.name_scope(f"{variable.op.name}/"):
                    variable._start_from(
                        ops.placeholder(variable.dtype, variable.dims, "initial_value")
                    )

    def needed(self, roots: Sequence[Node]) -> list[Node]:
        found, seen = list(dict.fromkeys(roots)), set(roots)
        for node in found:
            fresh = dict.fromkeys(
                x for x in self.sources(self._structure.unit(node)) if x not in seen
            )
            fresh |= dict.fromkeys(x for x in self.sources(node) if x not in seen)
            seen.update(fresh)
            found += fresh
        return found

    def _survey(self, needed: list[Node]) -> None:
        def calls(name: str | None) -> tuple[int, list[str]]:
            nodes = self.definition(name).nodes.values() if name is not None else needed
            nodes = [x for x in nodes if x not in self._idle]
            for node in nodes:
                is_known = node.op in CONVERTERS or node.op in self._library
                if not (is_known or node.is_left_out or node.op in _STRUCTURAL):
                    self._refusals.add(node.op)
            names = [x for node in nodes for x in callees(node.attrs, node.op)]
            return len(nodes), [x for x in names if x in self._library]

        check_size(None, calls)

    def find(self, name: str) -> Any:
        """The op or the value that a name in the file stands for, or None if it lies within a body."""
        node, number = self.nodes.output(name)
        if ":" not in name or node not in self.ops:
            return self.ops.get(node)
        done = self._top.done[node]
        return done.values[number] if done is not FAILED and number < len(done.values) else None

    def element(self, name: str, replaced: Mapping[str, Tensor]) -> Tensor | Operation:
        if ":" in name:
            return replaced[name] if name in replaced else self.tensor(name)
        if (op := self.ops.get(self.nodes.output(name).node)) is None:
            raise ValueError(f"'{name}' lies within a branch or a loop")
        return op

    def tensor(self, name: str) -> Tensor:
        op_name, _, number = name.partition(":")
        op = self.find(op_name)
        if not (op and int(number or 0) < len(op.outputs)):
            raise ValueError(f"'{name}' is no tensor outside the graph's branches and loops")
        tensor: Tensor = op.outputs[int(number or 0)]
        return tensor

    # For scopes

    def sources(self, unit: Unit) -> Sequence[Node]:
        return () if isinstance(unit, Node) and unit.is_left_out else unit.sources

    def naming(self, scope: Scope, node: Node) -> AbstractContextManager[Any]:
        name = valid_name(node.name)
        return scope.graph.name_scope(name if scope.depth else f"{self.prefix}{name}/")

    def node(self, scope: Scope, node: Node) -> Done:
        self._count += 1
        check_count(self._count)
        if node.is_left_out:
            op = stand_in(node)
            return Done(op.results, op)
        if node.op not in CONVERTERS and node.op not in self._library:
            unsupported("")
        sources = [x for x in map(scope.find, node.sources) if x]
        if any(x is FAILED for x in sources):
            unsupported("")
        shared = [self._shared(node, x) for x in node.inputs]
        inputs = [scope.value(x or y) for x, y in zip(shared, node.inputs, strict=True)]
        waits = [
            x.op
            for n, x in enumerate(sources)
            if x.op and (x.is_gate or n >= len(inputs) or any(shared))
        ]
        first = len(scope.graph._ops)
        with scope.graph.control_dependencies(waits):
            if node.op in self._library:
                result = self.call(scope, node.op, inputs)
            else:
                result = CONVERTERS[node.op](Site(node, scope), inputs)
            if isinstance(result, Operation):
                return Done((), result)
            done = done_with(result if type(result) in (list, tuple) else [result])
            is_fresh = done.op and done.op.graph is scope.graph and done.op.id >= first
            if waits and not is_fresh:
                return Done(done.values, ops.no_op(), True)
        self._claim_shapes(node, done, first)
        return done

    def _shared(self, node: Node, output: Output) -> Output | None:
        """TensorFlow 1's `read` of a variable shares its memory, and so shows a write that is waited for."""
        read = unaliased(output, ("Enter", "Switch"))
        if read.node.op != "Identity" or not read.node.inputs or read in self.replaced:
            return None
        variable = read.node.inputs[0]
        is_stale = any(x.written & variable.node.bit for x in node.sources)
        return variable if is_stale and read.node.name.endswith("/read") else None

    @staticmethod
    def _claim_shapes(node: Node, done: Done, first: int) -> None:
        for y, dims in zip(done.values, node.attr("_output_shapes", ()), strict=False):
            is_new = isinstance(y, Tensor) and y.graph is get_default_graph() and y.op.id >= first
            if (
                is_new
                and algebra.compatible(y.dims, dims)
                and algebra.merge(y.dims, dims) != y.dims
            ):
                y.set_shape(dims)

    def named(self, node: Node, done: Done, first: int) -> Done:
        """The node's last op takes its name, or else a new op does."""
        graph = self.graph
        if node in self.ops:  # a variable's own ops have their names from the start
            return done
        with graph.control_dependencies([done.op] if done.is_gate else []):
            tensors, op = as_tensors(done.values), done.op
            is_plain = all(x is y for x, y in zip(tensors, done.values, strict=False))
            op = tensors[0].op if tensors else op
            is_own = op and op.id >= first and op.outputs == tensors and op not in self._taken
            if not (op and is_own and not done.is_gate):
                with graph.control_dependencies([] if tensors or not op else [op]):
                    if len(tensors) > 1:
                        op = graph.add_op(IdentityN(), tensors)
                    else:
                        op = ops.identity(tensors[0]).op if tensors else ops.no_op()
        self.give_name(node, op)
        is_whole = is_plain and len(tensors) == len(done.values)
        return Done(op.outputs, op) if is_whole else done._replace(op=op)

    def give_name(self, node: Node, op: Operation) -> None:
        name, graph = qualify(self.prefix, node.name.rstrip("/")), self.graph
        graph._rename(op, name if name not in graph._store else graph._names.propose(name))
        self.ops[node] = op
        self._taken.add(op)

    def refused(self, scope: Scope, node: Node, error: UnimplementedError) -> Done:
        if node in self._idle:
            if not scope.depth:
                self.give_name(node, stand_in(node))
            return FAILED
        self._refusals.note(error, node.op)
        return FAILED

    # For converters

    def definition(self, name: str) -> Definition:
        if name not in self._library:
            raise ValueError(f"the file lacks the function '{name}'")
        if name not in self._definitions:
            proto = self._library[name]
            check_count(len(proto.node_def))
            nodes = self._nodes(proto.node_def, [x.name for x in proto.signature.input_arg])
            try:
                results = [
                    nodes.output(proto.ret.get(y.name, "")) for y in proto.signature.output_arg
                ]
                effects = [nodes.output(x).node for x in sorted(proto.control_ret.values())]
            except ValueError as error:
                raise invalid(f"the function '{name}'", error) from None
            self._definitions[name] = Definition(nodes, Structure(nodes), results, effects)
        return self._definitions[name]

    def call(self, scope: Scope, name: str, arguments: Sequence[Any]) -> Any:
        """It is written out in place, unless it comes with a gradient of its own."""
        inline = functools.partial(self._inline, scope)
        if name not in self._gradients:
            return inline(name, *arguments)
        gradient = self._gradients[name]
        traced = function(
            lambda *xs: inline(name, *xs), grad_func=lambda *xs: inline(gradient, *xs)
        )
        return traced(*map(ops.convert_to_tensor, arguments))

    def _inline(self, outer: Scope, name: str, *arguments: Any) -> list[Any] | Operation:
        nodes, structure, outputs, effects = self.definition(name)
        if len(arguments) != len(nodes.arguments):
            raise ValueError(f"'{name}' takes {len(nodes.arguments)} arguments")
        scope = Scope(self, structure, outer)
        scope.done |= {node: Done([x]) for node, x in zip(nodes.arguments, arguments, strict=True)}
        scope.convert(effects)
        results, finished = scope.values(outputs), [scope.done[x] for x in effects]
        if any(x is REFUSED for x in results) or any(x is FAILED for x in finished):
            unsupported("")
        with scope.graph.control_dependencies([x.op for x in finished if x.op]):
            return (list(map(waiting, results)) if effects else results) or ops.no_op()


_SAVING = ("SaveV2", "RestoreV2")
_STRUCTURAL = {"_Arg", "Exit", "Merge"}


def _idle(nodes: Nodes) -> set[Node]:
    """The nodes that serve only those that are left out, and so need not be supported."""
    idle: set[Node] = set()
    serves: dict[Node, bool] = {}  # whether all its readers so far are idle
    for node in reversed(nodes.values()):
        if node.is_left_out or serves.get(node):
            idle.add(node)
        for source in node.sources:
            serves[source] = serves.get(source, True) and node in idle
    return idle
