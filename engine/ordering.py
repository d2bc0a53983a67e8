"""Which ops a run executes, and in what order."""

from __future__ import annotations

from collections.abc import Container, Iterable

from ..graph.operation import Operation
from ..graph.ops.constants import Placeholder
from ..graph.ops.state import VarHandleOp, is_initializer
from ..graph.ordering import in_order
from ..graph.tensor import Tensor

Sources = dict[Operation, list[Operation]]


def is_variable(tensor: Tensor) -> bool:
    return isinstance(tensor.op.primitive, VarHandleOp)


def order_ops(
    fetches: Iterable[Tensor | Operation], fed: Container[Tensor], done: Container[Operation] = ()
) -> Sources:
    """The ops that `fetches` need, each with those that it must follow.

    They come in an order that respects the edges, with ties broken by creation order.
    """

    def needed(elements: Iterable[Tensor | Operation]) -> list[Operation]:
        found = []
        for element in elements:
            if isinstance(element, Tensor):
                if element not in fed:
                    found.append(element.op)
            elif not (isinstance(element.primitive, Placeholder) and element.results[0] in fed):
                found.append(element)
        return [op for op in dict.fromkeys(found) if op not in done]

    sources: Sources = {}
    stack = needed(fetches)
    while stack:
        op = stack.pop()
        if op not in sources:
            sources[op] = needed([*op.inputs, *op.control_inputs])
            stack += sources[op]
    _chain_initializers(sources)
    return {op: sources[op] for op in in_order(sources)}


def _chain_initializers(sources: Sources) -> None:
    """A read inside an initial value follows that variable's initializer, if it is in this run."""
    initializers = {op.inputs[0]: op for op in sources if is_initializer(op)}
    stack, seen = list(initializers.values()), set(initializers.values())
    while stack:
        op = stack.pop()
        fresh = [source for source in sources[op] if source not in seen]
        seen.update(fresh)
        stack += fresh
        earlier = [initializers[x] for x in op.inputs if x in initializers]
        sources[op] += [initializer for initializer in earlier if initializer.id < op.id]
