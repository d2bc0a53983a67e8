"""Finding the branches and loops that TensorFlow 1 wrote as `Switch` and `Merge` nodes.

A value exists only in a *context*: the loops that it is in, and the outcomes of the conditions that
it needs. `Switch` and `Enter` add to a context, and `Merge` and `Exit` take away.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._importing.refusals import check_depth, invalid
from .nodes import Node, Nodes, Output, unaliased

_EFFECTS = re.compile(
    "Assign|(Resource)?(Sparse)?Apply|(Resource)?Scatter(?!Nd$)|Random|Truncated|Multinomial"
)


class Outcome(NamedTuple):
    condition: Output
    is_true: bool


@dataclass(eq=False)
class Frame:
    """A loop. Each of its variables has an `Enter`, a `Merge`, a `Switch` and a `NextIteration`."""

    name: str
    enters: list[Node] = field(default_factory=list)
    merges: list[Node] = field(default_factory=list)
    switches: dict[Node, Node] = field(default_factory=dict)  # each with its `Merge`
    exits: list[Node] = field(default_factory=list)
    members: list[Node] = field(default_factory=list)  # those of inner loops too
    condition: Node | None = None

    @property
    def sources(self) -> list[Node]:
        return [x for enter in self.enters for x in enter.sources]

    @property
    def has_effects(self) -> bool:
        return any(_EFFECTS.match(x.op) for x in self.members)


@dataclass(eq=False)
class Branches:
    """The `Merge` nodes that one `cond` can stand for, each with its true and its false input."""

    condition: Output
    context: Context
    merges: dict[Node, tuple[Output, Output]] = field(default_factory=dict)
    sources: list[Node] = field(default_factory=list)  # what it reads from outside
    predicate: Output | None = None  # as a `Switch` of its own reads the condition
    bits: int = 0


Context = frozenset[Outcome | Frame]
Unit = Node | Frame | Branches  # what is converted in one go
_NOWHERE: Context = frozenset()


class Structure:
    def __init__(self, nodes: Nodes) -> None:
        self.units: dict[
            Node, Frame | Branches
        ] = {}  # of each `Exit`, and each `Merge` of branches
        self.indexed = {x.node for node in nodes.values() for x in node.inputs if x.number}
        self._contexts: dict[Node, Context] = {}
        self._frames: dict[str, Frame] = {}
        self._conditions: dict[Node, Output] = {}  # of each `Switch` of branches
        self._owners: dict[tuple[Node, Output], Branches] = {}
        self._upstream: dict[Node, int] = {}  # a bit for each `Merge` of branches that it follows
        self._joins: dict[Node, tuple[Output, tuple[Output, Output]]] = {}
        self._bits: dict[Node, int] = {}
        if any(node.op in ("Enter", "Switch") for node in nodes.values()):
            for node in nodes.values():
                try:
                    self._place(node)
                except (LookupError, ValueError) as error:
                    raise invalid(f"the {node.op} node '{node.name}'", error) from None
            for node, (condition, sides) in self._joins.items():  # now that every loop is whole
                self._group(node, condition, sides)

    def is_outermost(self, node: Node) -> bool:
        return not self._contexts.get(node) and node not in self._conditions

    def unit(self, node: Node) -> Unit:
        return self.units.get(node, node)

    def _context(self, value: Output) -> Context:
        context = self._contexts[value.node]
        if value.node in self._conditions:
            return context | {Outcome(self._conditions[value.node], bool(value.number))}
        return context

    def _place(self, node: Node) -> None:
        inputs = [x for x in node.inputs if (node.op, x.node.op) != ("Merge", "NextIteration")]
        context = _NOWHERE.union(
            *map(self._context, inputs), *[self._contexts[x] for x in node.controls]
        )
        self._upstream[node] = 0
        for source in (*[x.node for x in inputs], *node.controls):
            self._upstream[node] |= self._upstream[source]
        if node.op == "Enter":
            frame = self._frames.setdefault(name := str(node.attr("frame_name")), Frame(name))
            frame.enters.append(node)
            context |= {frame}
        elif node.op == "Merge" and len(inputs) < len(node.inputs):
            ((enter, _),) = inputs
            self._frame_of(enter).merges.append(node)
        elif node.op == "Merge":
            context = self._merge(node, context)
        elif node.op == "Switch":
            self._switch(node)
        elif node.op == "Exit":
            ((switch, _),) = map(unaliased, inputs)
            frame = self.units[node] = self._frame_of(switch)
            frame.exits.append(node)
            context -= {frame}
        check_depth(len(context))
        self._contexts[node] = context
        for frame in [x for x in context if isinstance(x, Frame)]:
            frame.members.append(node)

    def _frame_of(self, node: Node) -> Frame:
        """The loop of a variable's `Enter`, `Merge` or `Switch`."""
        for kind in ("Switch", "Merge"):
            if node.op == kind:
                node = next((x.node for x in node.inputs if x.node.op != "NextIteration"), node)
        if node.op != "Enter":
            raise ValueError("it is no part of a loop as while_loop makes one")
        return self._frames[str(node.attr("frame_name"))]

    def _switch(self, node: Node) -> None:
        data, predicate = node.inputs
        if predicate.node.op == "LoopCond":
            frame = self._frame_of(node)
            frame.switches[node], frame.condition = data.node, predicate.node
        else:
            self._conditions[node] = unaliased(predicate)

    def _merge(self, node: Node, context: Context) -> Context:
        split = [x for x in context if isinstance(x, Outcome) and x.is_true]
        split = [x for x in split if x._replace(is_true=False) in context]
        if len(node.inputs) != 2 or len(split) != 1:
            raise ValueError("it does not join the two sides of one condition, as cond does")
        (condition, _), (first, second) = split[0], node.inputs
        sides = (first, second) if split[0] in self._context(first) else (second, first)
        self._joins[node], self._bits[node] = (condition, sides), 1 << len(self._bits)
        self._upstream[node] |= self._bits[node]
        return context - {Outcome(condition, True), Outcome(condition, False)}

    def _group(self, node: Node, condition: Output, sides: tuple[Output, Output]) -> None:
        context = self._contexts[node]
        inside, outside = self._cone([x.node for x in sides], condition)
        # Those that share nodes go together, but a gradient comes after the branches that it reads.
        shared = [self._owners[x, condition] for x in inside if (x, condition) in self._owners]
        fitting = [x for x in shared if x.context == context and not x.bits & self._upstream[node]]
        group = self.units[node] = fitting[0] if fitting else Branches(condition, context)
        group.merges[node] = sides
        group.sources += [*outside, *[x for x in node.controls if self._contexts[x] <= context]]
        group.bits |= self._bits[node]
        for member in inside:
            self._owners.setdefault((member, condition), group)
            if self._conditions.get(member) == condition:
                group.predicate = member.inputs[1]

    def _cone(self, ends: Iterable[Node], condition: Output) -> tuple[list[Node], list[Node]]:
        """The nodes that lead to these within the condition's branches, and those just outside."""
        outcomes = {Outcome(condition, True), Outcome(condition, False)}
        inside, outside, pending = [], [], list(dict.fromkeys(ends))
        seen = set(pending)
        for node in pending:
            context = self._contexts[node]
            if self._conditions.get(node) != condition and outcomes.isdisjoint(context):
                outside.append(node)
                continue
            inside.append(node)
            sources = node.sources if node in self._joins else self.unit(node).sources
            fresh = [x for x in sources if x not in seen]
            seen.update(fresh)
            pending += dict.fromkeys(fresh)
        return inside, outside
