"""What the step of a scan leaves in the graph's collections, restated for use outside the loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..graph import ops
from ..graph.graph import GraphKeys
from ..graph.operation import Operation
from ..graph.ops.state import AssignVariableOp
from ..graph.scopes import graph_of
from ..graph.tensor import Tensor
from ..graph.variables import Variable
from .body import Body, ancestors

_SUMMED = (GraphKeys.LOSSES, GraphKeys.REGULARIZATION_LOSSES)


class Collected:
    """A loss becomes its sum over the steps, and another tensor its value at each step.

    A write becomes an op that makes every step's write, so it still runs only if it is waited for.
    """

    def __init__(self, body: Body) -> None:
        self._body = body
        self._counts = {key: len(items) for key, items in body._collections.items()}
        self._entries: list[tuple[Any, Any, Sequence[Tensor]]] = []

    def gather(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The tensors of the traced step whose stacks `publish` needs."""
        running = ancestors([y.op for y in outputs] + self._body._last_effect)
        for key, items in self._body._collections.items():
            for item in items[self._counts.get(key, 0) :]:
                op = item.op if isinstance(item, Tensor | Variable) else item
                if not isinstance(op, Operation) or op.graph is not self._body:
                    continue
                if isinstance(item, Tensor):
                    self._entries.append((key, item, [item]))
                elif op in running:
                    self._entries.append((key, item, []))
                elif isinstance(op.primitive, AssignVariableOp):
                    self._entries.append((key, item, op.inputs[1:]))
        return [x for _, _, wanted in self._entries for x in wanted]

    def publish(
        self, loop: Operation, stacks: Sequence[Tensor], for_each: Callable[..., Operation]
    ) -> None:
        """Replace the entries. `for_each(effect, stacks)` adds a loop of effects."""
        remaining = iter(stacks)
        for key, item, wanted in self._entries:
            mine = list(itertools.islice(remaining, len(wanted)))
            outside: Sequence[Any]
            if isinstance(item, Tensor):
                outside = _restated(key, *mine)
            elif mine:
                write = item if isinstance(item, Operation) else item.op
                outside = [for_each(partial(_write_again, write), mine)]
            else:
                outside = [loop]
            items = loop.graph.get_collection_ref(key)
            position = next(n for n, other in enumerate(items) if other is item)
            items[position : position + 1] = outside


def _restated(key: Any, stack: Tensor) -> Sequence[Tensor]:
    if key in _SUMMED:
        return [ops.reduce_sum(stack, 0)]
    return ops.unstack(stack) if stack.dims and stack.dims[0] is not None else [stack]


def _write_again(write: Operation, values: Sequence[Tensor]) -> Operation:
    body = write.graph
    assert isinstance(body, Body)
    handle = next(outer for outer, inner in body.captures.items() if inner is write.inputs[0])
    return graph_of([]).add_op(write.primitive, [handle, *values])
