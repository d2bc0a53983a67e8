"""Loops over the first axis of tensors. Each step costs only its own slice, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..graph import nest, ops
from ..graph.graph import Graph
from ..graph.ops.constants import Placeholder, emit
from ..graph.ops.tapes import TAPE, TapePack, TapeRead, TapeStack, TapeUnstack
from ..graph.scopes import graph_of, name_scope
from ..graph.tensor import Tensor
from ..shape import algebra
from ..shape.errors import ShapeError
from .body import Body, add_caller
from .loop import While, next_state

# So few steps, known when the graph is built, are written out, and then compile with all else.
UNROLLED_STEPS = 64


def sweep(
    step: Callable[[Any, Any], tuple[Any, Any]], state: Any, elements: Any
) -> tuple[Any, Any]:
    """Do `state, output = step(state, slices)` along `elements`. Returns the state and stacked outputs."""
    state, stacks = nest.map_leaves(ops.convert_to_tensor, state), nest.flatten(elements)
    lengths = {x.dims[0] if x.dims else None for x in stacks}
    if len(lengths - {None}) > 1 or any(x.dims == () for x in stacks):
        raise ShapeError(f"needs first axes of one length, but got {[x.spec for x in stacks]}")
    length = next(filter(None, lengths), None)
    if length is None or length > UNROLLED_STEPS:
        return _loop(step, state, elements, length)
    outputs = []
    for slices in zip(*[ops.unstack(x, length) for x in stacks], strict=True):
        state, output = step(state, nest.rebuild(elements, iter(slices)))
        outputs.append(nest.flatten(output))
    return state, nest.rebuild(output, map(ops.stack, zip(*outputs, strict=True)))


def _slots(values: Sequence[Tensor], dropped_axes: int = 0) -> tuple[Tensor, ...]:
    labels = Graph()  # a slot is only a name and a spec
    kinds = [Placeholder(x.dtype, x.dims and x.dims[dropped_axes:]) for x in values]
    return tuple(labels.add_op(kind).results[0] for kind in kinds)


def _loop(
    step: Callable[[Any, Any], tuple[Any, Any]], state: Any, elements: Any, length: int | None
) -> tuple[Any, Any]:
    graph, starts, stacks = graph_of([]), nest.flatten(state), nest.flatten(elements)
    sources = _slots(stacks, 1)
    with Body(graph).as_default() as body:
        carried = [body.argument(x.spec) for x in starts]
        entry = body.argument(TAPE)
        slices = [emit(TapeRead(source), entry) for source in sources]
        after, output = step(
            nest.rebuild(state, iter(carried)), nest.rebuild(elements, iter(slices))
        )
        values = [ops.convert_to_tensor(y) for y in nest.flatten(output)]
        results = _slots(values)
        outputs = [*next_state([state], [after], carried), emit(TapePack(results), *values)]
    function = body.finish("scan_body", outputs)
    loop = While(function, len(starts), None, 1)
    op = add_caller(graph, loop, [*starts, emit(TapeUnstack(sources), *stacks)], [function], None)
    stacked = [emit(TapeStack(result, length), op.results[len(starts)]) for result in results]
    return nest.rebuild(state, iter(op.results)), nest.rebuild(output, iter(stacked))


def gather_while(
    cond: Callable[[list[Tensor]], Tensor],
    step: Callable[[list[Tensor]], tuple[list[Tensor], list[Tensor]]],
    starts: Sequence[Tensor],
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Do `state, outputs = step(state)` while `cond(state)`. Returns the state and the stacked outputs.

    The step is traced again, with looser shapes, until it keeps those of the state.
    """
    graph, shapes = graph_of([]), [x.dims for x in starts]
    while True:
        specs = [x.spec.with_shape(dims) for x, dims in zip(starts, shapes, strict=True)]
        with Body(graph).as_default() as body:
            after, values = step(carried := [body.argument(spec) for spec in specs])
            looser = [algebra.common(dims, y.dims) for dims, y in zip(shapes, after, strict=True)]
            if looser == shapes:
                slots = _slots(values)
                outputs = [*next_state(carried, after, carried), emit(TapePack(slots), *values)]
                break
        shapes = looser
    function = body.finish("while_body", outputs)
    with Body(graph).as_default() as body:
        goes_on = cond([body.argument(spec) for spec in specs])
    test = body.finish("while_cond", [goes_on])
    op = add_caller(graph, While(function, len(starts), test), starts, [function, test], None)
    return op.results[: len(starts)], [emit(TapeStack(x), op.results[len(starts)]) for x in slots]


def _tensors(elems: Any) -> Any:
    return nest.map_leaves(ops.convert_to_tensor, elems)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Every value of `total = fn(total, element)`. Without `initializer`, the first element starts it."""
    with name_scope(name, "scan", [elems]):
        order = slice(None, None, -1 if reverse else 1)
        elems = nest.map_leaves(lambda x: x[order], _tensors(elems))
        start, rest = initializer, elems
        if initializer is None:
            start, rest = (
                nest.map_leaves(lambda x: x[0], elems),
                nest.map_leaves(lambda x: x[1:], elems),
            )
        totals = nest.flatten(sweep(lambda total, x: (fn(total, x),) * 2, start, rest)[1])
        if initializer is None:
            totals = [
                ops.concat([x[:1], y], 0) for x, y in zip(nest.flatten(elems), totals, strict=True)
            ]
        return nest.rebuild(
            start, (y[order] if back_prop else ops.stop_gradient(y[order]) for y in totals)
        )


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """`fn` of each element along the first axis, stacked. `dtype`, if given, is checked."""
    with name_scope(name, "map", [elems]):
        results = sweep(lambda nothing, x: (nothing, fn(x)), (), _tensors(elems))[1]
        if dtype is not None and [y.dtype for y in nest.flatten(results)] != nest.flatten(dtype):
            raise TypeError(f"map_fn was to give {dtype}, but gave {results}")
        return results if back_prop else nest.map_leaves(ops.stop_gradient, results)
