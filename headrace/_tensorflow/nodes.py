"""The nodes of a `GraphDef` or of a function, linked to one another and put in order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._importing.refusals import check_depth, invalid, unsupported
from .._src.graph.ordering import topological_order
from .messages import RESOURCE, VARIANT, dims_of, dtype_of


class Output(NamedTuple):
    node: Node
    number: int


class Node:
    def __init__(self, name: str, op: str, attrs: Mapping[str, Any]) -> None:
        self.name, self.attrs = name, attrs
        # These only pass a variable on, as their plain twins can here.
        self.op = op.removeprefix("Ref") if op in _REFERENCE_TWINS else op
        self.inputs: list[Output] = []
        self.controls: list[Node] = []
        self.is_left_out = False
        self.bit = 0  # of a reference variable
        self.written = 0  # the bits of those that it writes, or follows a write to

    @property
    def sources(self) -> list[Node]:
        return [*[x.node for x in self.inputs], *self.controls]

    def attr(self, name: str, default: Any = None) -> Any:
        return _value(self.attrs[name]) if name in self.attrs else default


_REFERENCE_TWINS = {f"Ref{x}" for x in ("Enter", "Exit", "Merge", "NextIteration", "Switch")}
_WRITES = re.compile("Assign|(Sparse)?Apply|Scatter")
_LISTS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


def _plain(kind: str, value: Any) -> Any:
    match kind:
        case "s":
            return value.decode(errors="surrogateescape")
        case "type":
            return None if value in (RESOURCE, VARIANT) else dtype_of(value)
        case "shape":
            return dims_of(value)
        case "func":
            return value.name
    return value


def _value(attr: Any) -> Any:
    """An attribute as a Python value. A function is its name, and a handle's type is None."""
    kind = attr.WhichOneof("value") or "list"
    if kind == "placeholder":
        unsupported("an attribute that its function's caller supplies")
    if kind == "list":
        return [_plain(field, x) for field in _LISTS for x in getattr(attr.list, field)]
    return _plain(kind, getattr(attr, kind))


def unaliased(value: Output, passing: Sequence[str] = ("Identity",)) -> Output:
    seen = set()  # the nodes may not have been checked for cycles yet
    while value.node.op in passing and value.node.inputs and value.node not in seen:
        seen.add(value.node)
        value = value.node.inputs[0]
    return value


def stack_of(node: Node) -> Node:
    return unaliased(node.inputs[0], ("Enter", "Identity", "Switch")).node


def _measure_always(node: Node, sides: Sequence[Output]) -> None:
    """For a gradient's zeros, a shape is pushed from outside its branch. Here that is in every turn."""
    if node.op == "Shape" and node.inputs and (switch := node.inputs[0].node).op == "Switch":
        own = [unaliased(x.node.inputs[-1]) for x in sides]
        for predicate in map(unaliased, switch.inputs[1:]):
            if predicate.node.op != "LoopCond" and predicate not in own:
                node.inputs[0] = switch.inputs[0]


class Nodes(dict[str, Node]):
    """By name. Each follows its sources, except that a loop's `Merge` precedes its `NextIteration`."""

    def __init__(
        self, defs: Sequence[Any], arguments: Iterable[str], results: Mapping[str, Sequence[str]]
    ) -> None:
        """`results` names the results of the ops that have several, as functions refer to them."""
        self._results = results
        self.arguments = [Node(name, "_Arg", {}) for name in arguments]
        nodes = [Node(x.name, x.op, x.attr) for x in defs]
        for node in (*self.arguments, *nodes):
            if not (isinstance(node.name, str) and isinstance(node.op, str)):
                raise invalid("the graph", "a name is not UTF-8")
            if self.setdefault(node.name, node) is not node:
                raise invalid("the graph", f"two nodes are named '{node.name}'")
        for node, definition in zip(nodes, defs, strict=True):
            try:
                for text in definition.input:
                    if text.startswith("^"):
                        node.controls.append(self.output(text[1:]).node)
                    else:
                        node.inputs.append(self.output(text))
            except (ValueError, TypeError) as error:
                raise invalid(f"the {node.op} node '{node.name}'", error) from None
        self._hoist_stacks(nodes)
        self._sort()
        self._trace_writes()

    def output(self, text: str) -> Output:
        """From `node`, `node:index`, or in a function `node:result:index`."""
        name, *rest = text.split(":")
        if name not in self or len(rest) > 2 or (rest and not rest[-1].isdecimal()):
            raise ValueError(f"the graph has no '{text}'")
        node, number = self[name], int(rest[-1]) if rest else 0
        if len(rest) == 2 and node.op in self._results:
            number += self._results[node.op].index(rest[0])
        return Output(node, number)

    def _add(self, op: str, inputs: Sequence[Output], side: Output | None = None) -> Output:
        """A node of our own, which is on that `side` of a branch."""
        controls = [self._add("Identity", [side]).node] if side else []
        made = self[f"{op}:{len(self)}"] = Node(f"{op}:{len(self)}", op, {})
        made.inputs, made.controls = list(inputs), controls
        return Output(made, 0)

    def _hoist_stacks(self, nodes: Sequence[Node]) -> None:
        """A push or a pop within a branch is made in every turn of its loop, of an optional."""
        optional, contents = set(), {}
        for node in (
            x for kind in ("StackPush", "StackPop") for x in nodes if x.op.startswith(kind)
        ):
            sides: list[Output] = []
            while node.inputs and (side := node.inputs[0]).node.op == "Switch" and side.node.inputs:
                check_depth(len(sides))
                sides.append(side)
                node.inputs[0] = side.node.inputs[0]
            if "Push" in node.op and len(node.inputs) == 2:
                _measure_always(node.inputs[1].node, sides)
            if sides and "Push" in node.op:
                value = self._add("OptionalFromValue", node.inputs[1:], sides[0])
                for side in sides:
                    nothing = self._add("OptionalNone", [], side._replace(number=1 - side.number))
                    value = self._add("Merge", [value, nothing])
                node.inputs[1:] = [value]
                optional.add(stack_of(node))
            elif sides:
                opening = "OptionalGetValue" if stack_of(node) in optional else "Identity"
                contents[Output(node, 0)] = self._add(opening, [Output(node, 0)], sides[0])
        for node in nodes if contents else ():
            node.inputs = [contents.get(x, x) for x in node.inputs]

    def _trace_writes(self) -> None:
        for number, node in enumerate(x for x in self.values() if x.op.startswith("Variable")):
            node.bit = 1 << number
        for node in self.values():
            for source in node.sources:
                node.written |= source.written
            for target in node.inputs if _WRITES.match(node.op) else ():
                node.written |= unaliased(target, ("Enter", "Switch")).node.bit

    def _sort(self) -> None:
        nodes = list(self.values())
        numbers = {node: number for number, node in enumerate(nodes)}
        after = [
            [numbers[x] for x in node.sources if (node.op, x.op) != ("Merge", "NextIteration")]
            for node in nodes
        ]
        order = topological_order(after)
        if len(order) < len(nodes):
            stuck = nodes[min(set(range(len(nodes))).difference(order))]
            raise invalid("the graph", f"'{stuck.name}' is part of a cycle, or comes after one")
        self.clear()
        self.update({nodes[n].name: nodes[n] for n in order})
