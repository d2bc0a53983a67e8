"""Which ops a run executes, and in what order."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterable

from ...graph.operation import Operation
from ...graph.ops.constants import Placeholder
from ...graph.ops.state import AssignVariableOp, VarHandleOp, is_initializer
from ...graph.ordering import in_order
from ...graph.tensor import Tensor
from ...shape import algebra

Sources = dict[Operation, list[Operation]]


def is_variable(tensor: Tensor) -> bool:
    return isinstance(tensor.op.primitive, VarHandleOp)


def is_reference(tensor: Tensor) -> bool:
    return isinstance(tensor.op.primitive, VarHandleOp) and tensor.op.primitive.is_reference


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
    _keep_updates(sources)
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


def missing_initializer(
    fetches: Iterable[Tensor | Operation], fed: Container[Tensor], variable: Operation | None
) -> Operation | None:
    """That of a variable which these read for an initial value, or through `initialized_value`."""
    kind = variable and variable.primitive
    if not (variable and isinstance(kind, VarHandleOp) and algebra.is_defined(kind.shape)):
        return None  # only those are checked before a run has done anything
    sources, graph = order_ops(fetches, fed), variable.graph
    roots = [op for op in sources if is_initializer(op) or op in graph._initializing_reads]
    readers = {x for root in roots for x in _ancestors(root, sources, -1)}
    writers = [op for op in variable.results[0].consumers() if is_initializer(op)]
    writers = [op for op in writers if op.inputs[0].op is variable and op not in sources]
    return max(writers, key=lambda op: op.id, default=None) if variable in readers else None


def _ancestors(op: Operation, sources: Sources, after: int) -> set[Operation]:
    """Those that were made later than the op numbered `after`, and their own sources."""
    found, stack = {op}, [op]
    while stack:
        fresh = [source for source in sources[stack.pop()] if source not in found]
        found.update(fresh)
        stack += [source for source in fresh if source.id > after]
    return found


def _keep_updates(sources: Sources) -> None:
    """`run([train, clip])` would put the clipped old weights over the trained ones.

    The reads of a reference variable are made to follow the earlier write. A resource gets a warning.
    """
    last: dict[Tensor, Operation] = {}
    writes = [op for op in sources if isinstance(op.primitive, AssignVariableOp)]
    for write in sorted(writes, key=lambda op: op.id):
        handle = write.inputs[0]
        earlier, last[handle] = last.get(handle), write
        if earlier is None or write.get_attr("update") or is_initializer(write):
            continue
        before = _ancestors(write, sources, earlier.id)
        reads = [op for op in before - {write} if op.id > earlier.id and handle in op.inputs]
        if earlier in before or not reads:
            continue
        if is_reference(handle):
            for read in reads:
                sources[read].append(earlier)
        else:
            problem = f"discards what {earlier} writes to '{handle.op.name}' in the same run"
            advice = "; to keep it, build this under control_dependencies on that"
            warnings.warn(write.describe(problem + advice), RuntimeWarning, stacklevel=1)
