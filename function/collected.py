"""What the step of a scan leaves in the graph's collections, restated for use outside the loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..graph import ops
from ..graph.graph import GraphKeys
from ..graph.operation import Operation
from ..graph.ops.control import NoOp
from ..graph.ops.state import AssignVariableOp
from ..graph.scopes import graph_of
from ..graph.tensor import Compound, Tensor
from ..graph.variables import Variable
from .body import Body, ancestors
from .function import Caller

_SUMMED = (GraphKeys.LOSSES, GraphKeys.REGULARIZATION_LOSSES)
Effect = Callable[[Sequence[Tensor]], Operation]
ForEach = Callable[[Effect, Sequence[Tensor]], Operation]  # adds a loop of effects on slices


class _Entry(NamedTuple):
    item: Any
    wanted: Sequence[Tensor]
    restate: Callable[[Sequence[Tensor]], Sequence[Any]]  # from the stacks of what is wanted


class Collected:
    """A loss becomes its sum over the steps, a summary the last step's, and a tensor each step's.

    A write becomes an op that makes every step's write, so it still runs only if it is waited for.
    """

    def __init__(self, body: Body, for_each: ForEach) -> None:
        self._body, self._for_each = body, for_each
        self._counts = {key: len(items) for key, items in body._collections.items()}
        self._entries: list[tuple[Any, _Entry]] = []
        self._running: set[Operation] = set()
        self._loop: Operation

    def gather(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The tensors of the traced step whose stacks `publish` needs."""
        self._running = ancestors([y.op for y in outputs] + self._body._last_effect)
        for key, items in self._body._collections.items():
            found = (self._entry(key, item) for item in items[self._counts.get(key, 0) :])
            self._entries += [(key, entry) for entry in found if entry]
        return [x for _, entry in self._entries for x in entry.wanted]

    def publish(self, loop: Operation, stacks: Sequence[Tensor]) -> None:
        self._loop, remaining = loop, iter(stacks)
        for key, (item, wanted, restate) in self._entries:
            outside = restate(list(itertools.islice(remaining, len(wanted))))
            for items in (loop.graph.get_collection_ref(key), *self._body.tracked):
                items[:] = [y for x in items for y in (outside if x is item else [x])]
        for items in self._body.tracked:
            loop.graph._track(items)

    def _entry(self, key: Any, item: Any) -> _Entry | None:
        op = getattr(item, "op", None) if isinstance(item, Tensor | Variable | Compound) else item
        if not isinstance(op, Operation) or op.graph is not self._body:
            return None
        if isinstance(item, Compound):
            remade = getattr(item, "_with_components", None)
            return remade and _Entry(
                item, item.components, lambda xs: [remade([x[-1] for x in xs])]
            )
        if isinstance(item, Tensor):
            # As an output of the step, it would make the writes that it waits for run every time.
            waits = any(map(_writes, ancestors([op]) - self._running))
            return None if waits else _Entry(item, [item], lambda xs: _restated(key, *xs))
        found = self._replay(op)
        return found and _Entry(item, found[1], lambda xs: [self._updates(found[0], xs)])

    def _replay(self, op: Operation) -> tuple[Effect, Sequence[Tensor]] | None:
        """How to have an op's effect elsewhere, and the values that this takes."""
        if op in self._running:
            return lambda _: ops.no_op(), []
        if isinstance(op.primitive, AssignVariableOp):
            (handle,) = [x for x, inner in self._body.captures.items() if inner is op.inputs[0]]
            return lambda xs: graph_of([]).add_op(op.primitive, [handle, *xs]), op.inputs[1:]
        if not isinstance(op.primitive, NoOp):
            return self._body.replays.get(op)
        parts = [part for source in op.control_inputs if (part := self._replay(source))]
        if len(parts) < len(op.control_inputs):
            return None

        def all_of(values: Sequence[Tensor]) -> Operation:
            left = iter(values)
            return ops.group([effect([next(left) for _ in xs]) for effect, xs in parts])

        return all_of, [x for _, xs in parts for x in xs]

    def _updates(self, effect: Effect, stacks: Sequence[Tensor]) -> Operation:
        if not stacks:
            return self._loop
        op = self._for_each(effect, stacks)
        if isinstance(op.graph, Body):
            op.graph.replays[op] = partial(self._for_each, effect), stacks
        return op


def _writes(op: Operation) -> bool:
    if isinstance(op.primitive, Caller):
        return any(function.writes for function in op.primitive.functions)
    return isinstance(op.primitive, AssignVariableOp)


def _restated(key: Any, stack: Tensor) -> Sequence[Tensor]:
    if key in _SUMMED:
        return [ops.reduce_sum(stack, 0)]
    return ops.unstack(stack) if stack.dims and stack.dims[0] is not None else [stack]
