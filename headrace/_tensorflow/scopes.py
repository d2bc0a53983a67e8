"""Converting nodes on demand, in the graph, a function, a branch or a loop's body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._importing.refusals import MALFORMED, REFUSED, check_depth, invalid, unsupported
from .._src.graph import ops
from .._src.graph.operation import Operation
from .._src.graph.scopes import graph_of
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape.errors import UnimplementedError
from .looping import branch, loop
from .nodes import Node, Output, stack_of, unaliased
from .structure import Branches, Frame, Structure, Unit
from .values import Items, waiting

if TYPE_CHECKING:
    from .importer import Importer


class Done(NamedTuple):
    """A node's results. Waiting for `op` is waiting for the node."""

    values: Sequence[Any]
    op: Operation | None = None
    is_gate: bool = False  # whether users of the values must wait for it, since they are no tensors


FAILED = Done(REFUSED)


def done_with(values: Sequence[Any]) -> Done:
    first = values[0].flow if values and isinstance(values[0], Items) else values and values[0]
    return Done(values, first.op if isinstance(first, Tensor | Variable) else None)


class Scope:
    def __init__(
        self, importer: Importer, structure: Structure, outer: Scope | None, is_branch: bool = False
    ) -> None:
        """`outer` is the scope that this one is in, or that calls it."""
        self.importer, self.structure, self.graph = importer, structure, graph_of([])
        self.depth: int = outer.depth + 1 if outer else 0
        check_depth(self.depth)
        self._outer = outer if outer and outer.structure is structure else None
        self.done: dict[Node, Done] = {}
        self.stacks: dict[Node, Items] = dict(self._outer.stacks) if self._outer else {}
        # A gradient's branches convert the forward ones' nodes again, but must not repeat their
        # effects. The scope around them all remembers those.
        self.home: Scope = outer.home if outer and is_branch else self
        self.effects: dict[Node | Frame, Any] = {}
        self.is_turn = False  # of a loop

    def find(self, node: Node) -> Done | None:
        return self.done.get(node) or (self._outer.find(node) if self._outer else None)

    def value(self, output: Output) -> Any:
        if output in self.importer.replaced:
            return self.importer.replaced[output]
        done = self.find(output.node)
        assert done
        if done is FAILED:
            return REFUSED
        if output.number >= len(done.values):
            unsupported(f"the result '{output.node.name}:{output.number}'")
        return done.values[output.number]

    def gated(self, output: Output) -> Any:
        """For a value that leaves a branch or a turn of a loop."""
        done = self.find(output.node)
        if not (done and done.is_gate):
            return self.value(output)
        with self.graph.control_dependencies([done.op]):
            return waiting(self.value(output))

    def values(self, outputs: Sequence[Output]) -> list[Any]:
        self.convert(x.node for x in outputs)
        return list(map(self.gated, outputs))

    def convert(self, wanted: Iterable[Node]) -> None:
        """Each after all that it needs. A graph is too deep for recursion."""
        pending, entered = list(wanted)[::-1], set()
        while pending:
            if self.find(node := pending[-1]):
                pending.pop()
                continue
            unit = self.structure.unit(node)
            missing = [x for x in self.importer.sources(unit) if not self.find(x)]
            if missing and unit in entered:
                raise invalid("the graph", f"'{node.name}' depends on itself")
            entered.add(unit)
            pending += missing[::-1]
            if not missing:
                self._convert(unit, node)

    def _convert(self, unit: Unit, node: Node) -> None:
        made = (
            [node]
            if isinstance(unit, Node)
            else unit.exits
            if isinstance(unit, Frame)
            else unit.merges
        )
        first = len(self.graph._ops)
        try:
            with self.importer.naming(self, node):
                if isinstance(unit, Node):
                    found = [self.importer.node(self, unit)]
                else:
                    found = self._loop(unit) if isinstance(unit, Frame) else self._branches(unit)
                for each, done in zip(made, found, strict=True):
                    self.done[each] = done if self.depth else self.importer.named(each, done, first)
        except UnimplementedError as error:
            for each in made:
                self.done[each] = self.importer.refused(self, each, error)
        except MALFORMED as error:
            raise invalid(f"the {node.op} node '{node.name}'", error) from None

    def _branches(self, group: Branches) -> list[Done]:
        def side(number: int) -> Callable[[], list[Any]]:
            def convert() -> list[Any]:
                inner = Scope(self.importer, self.structure, self, True)
                return inner.values([sides[number] for sides in group.merges.values()])

            return convert

        assert group.predicate
        if (guarded := _guarded_variable(group)) is not None:
            return [done_with([ops.identity(self.value(guarded))])]
        predicate = self.value(group.predicate)
        results = branch(predicate, [side(0), side(1)])
        places = [[merge.inputs.index(x) for x in sides] for merge, sides in group.merges.items()]
        return [
            done_with(
                [y, ops.where_v2(predicate, place[0], place[1])]
                if merge in self.structure.indexed
                else [y]
            )
            for merge, y, place in zip(group.merges, results, places, strict=True)
        ]

    def _loop(self, frame: Frame) -> list[Done]:
        if frame.condition is None:
            raise ValueError(f"the loop '{frame.name}' has no condition")
        ends = [sorted(x.inputs, key=lambda x: x.node.op == "NextIteration") for x in frame.merges]
        stacks = [stack_of(x) for x in frame.members if x.op.startswith(("StackPush", "StackPop"))]
        stacks, count = list(dict.fromkeys(stacks)), len(frame.merges)
        if self.home is not self:
            # The gradient's branch runs the forward loop again, to fill stacks of its own.
            if stacks and self.home.is_turn:
                unsupported("the gradient of a loop, within a cond, within another loop")
            if self.home.effects.setdefault(frame, self) is not self and frame.has_effects:
                unsupported("the gradient of a loop that draws or writes, within a cond")

        def turn(wanted: list[Output], keeps_stacks: bool) -> Callable[[list[Any]], list[Any]]:
            def convert(state: list[Any]) -> list[Any]:
                inner, now = (
                    Scope(self.importer, self.structure, self),
                    dict(zip(frame.merges, state, strict=False)),
                )
                inner.is_turn = True
                inner.done |= {merge: Done([x]) for merge, x in now.items()}
                inner.done |= {x: Done([now[merge]] * 2) for x, merge in frame.switches.items()}
                inner.stacks |= dict(zip(stacks, state[count:], strict=True))
                results = inner.values(wanted)
                return results + [inner.stacks[x] for x in stacks if keeps_stacks]

            return convert

        starts = [self.gated(enter.inputs[0]) for (enter, _), _ in ends]
        starts += [self.stacks.get(x, REFUSED) for x in stacks]
        gates = [self.find(x) for enter in frame.enters for x in enter.controls]
        with self.graph.control_dependencies([x.op for x in gates if x and x.op]):
            test, step = turn(frame.condition.inputs, False), turn([x for _, x in ends], True)
            finals = loop(test, step, starts)
        self.stacks |= dict(zip(stacks, finals[count:], strict=True))
        last = dict(zip(frame.merges, finals, strict=False))
        return [done_with([last[frame.switches[unaliased(x.inputs[0]).node]]]) for x in frame.exits]


def _guarded_variable(group: Branches) -> Output | None:
    """TensorFlow's `initialized_value` is a branch. Here an initializer waits for those that it reads."""
    asking, ((read, _), *others) = group.condition.node, group.merges.values()
    if asking.op not in ("IsVariableInitialized", "VarIsInitializedOp") or others:
        return None
    source = unaliased(read, ("Identity", "ReadVariableOp", "Switch"))
    return source if [source] == asking.inputs else None
