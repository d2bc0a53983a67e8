"""Loops that stack their steps' outputs. Each step costs only its own slice, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..graph import nest, ops
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.ops.constants import NotStatic, Placeholder, emit
from ..graph.ops.tapes import TAPE, TapePack, TapeRead, TapeStack, TapeUnstack
from ..graph.scopes import graph_of
from ..graph.tensor import Symbolic, Tensor
from ..graph.variable_scopes import repeatable
from ..shape import algebra
from ..shape.algebra import Dims
from ..shape.errors import ShapeError
from ..shape.spec import Spec
from .body import Body, add_caller
from .call import Call
from .carrying import converted, entering, leaving, tensor_of
from .collected import Collected, Effect
from .loop import While, leaves_of, next_state

Step = Callable[[Any, Any], tuple[Any, Any]]
_MOST_WRITTEN_OUT = 64


def sweep(step: Step, state: Any, elements: Any) -> tuple[Any, Any]:
    """Do `state, output = step(state, slices)` along `elements`. Returns the state and stacked outputs.

    The step is traced once. If the length is known, the first step may change the state's shape or
    dtype, as a sum that starts from 0.0 does; the later steps then have a trace of their own.
    """
    state, length = converted(state), _length(nest.flatten(elements))
    with repeatable() as again:
        try:
            first = _Trace(step, state, elements, may_change=bool(length))
        except NotStatic:
            is_constant = any(x.spec.constant is not None for x in nest.flatten(elements))
            if not (is_constant and length and length <= _MOST_WRITTEN_OUT):
                raise
            return _written_out(step, state, elements, again)
    if first.keeps_state:
        return first.looped(elements, length)
    assert length
    state, head = first.called(elements)
    if length == 1:
        return state, head

    def steady(before: Any, slices: Any) -> tuple[Any, Any]:
        after, output = step(before, slices)
        pairs = zip(nest.flatten(before), leaves_of([before], [after]), strict=True)
        return nest.rebuild(before, (_held_to(x, y) for x, y in pairs)), output

    rest = nest.map_leaves(lambda x: x[1:], elements)
    with again():
        later = _Trace(steady, state, rest, may_change=False)
    state, tail = later.looped(rest, length - 1)
    pairs = zip(nest.flatten(head), nest.flatten(tail), strict=True)
    return state, nest.rebuild(tail, (ops.concat(pair, 0) for pair in pairs))


def _written_out(
    step: Step, state: Any, elements: Any, again: Callable[[], Any]
) -> tuple[Any, Any]:
    """A step that uses its element as an attribute, such as an axis, is another function for each."""
    outputs = []
    for slices in zip(*map(ops.unstack, nest.flatten(elements)), strict=True):
        with again():
            state, output = step(state, nest.rebuild(elements, iter(slices)))
        outputs.append(nest.flatten(output))
    return state, nest.rebuild(output, map(ops.stack, zip(*outputs, strict=True)))


def _next_value(before: Tensor, after: Any) -> Tensor:
    """A plain value takes the state's dtype, if that can hold it."""
    try:
        return tensor_of(after, before.dtype)
    except TypeError:
        return tensor_of(after)


def _held_to(before: Tensor, after: Any) -> Any:
    is_vaguer = isinstance(after, Symbolic) and not algebra.is_defined(after.dims)
    if is_vaguer and algebra.compatible(before.dims, after.dims):
        return ops.ensure_shape(after, before.dims)
    return after


def _length(stacks: Sequence[Tensor]) -> int | None:
    lengths = {x.dims[0] for x in stacks if x.dims} - {None}
    if not stacks or len(lengths) > 1 or any(x.dims == () for x in stacks):
        raise ShapeError(f"needs first axes of one length, but got {[x.spec for x in stacks]}")
    return next(iter(lengths), None)


def _slots(values: Sequence[Tensor], dropped_axes: int = 0) -> tuple[Tensor, ...]:
    labels = Graph()  # a slot is only a name and a spec
    kinds = [Placeholder(x.dtype, x.dims and x.dims[dropped_axes:]) for x in values]
    return tuple(labels.add_op(kind).results[0] for kind in kinds)


class _Trace:
    """One step as a function, from the state and a tape of slices to the state and tapes of outputs."""

    def __init__(self, step: Step, state: Any, elements: Any, may_change: bool) -> None:
        self._graph, self._starts = graph_of([]), [tensor_of(x) for x in nest.flatten(state)]
        self._sources = _slots(nest.flatten(elements), 1)
        with Body(self._graph).as_default() as body:
            self._collected = Collected(body, _for_each)
            carried = [body.argument(x.spec) for x in self._starts]
            entry = body.argument(TAPE)
            self._slices = [emit(TapeRead(source), entry) for source in self._sources]
            before = entering(state, carried)
            after, self._output = step(before, nest.rebuild(elements, iter(self._slices)))
            self._state, self._after = state, leaves_of([state], [after])
            leaves = [_next_value(x, y) for x, y in zip(carried, self._after, strict=True)]
            self.keeps_state = all(
                x.dtype is y.dtype and algebra.common(x.dims, y.dims) == x.dims
                for x, y in zip(carried, leaves, strict=True)
            )
            if not may_change:
                _check_kept(carried, leaves)
            self._values = [
                body.adopt(ops.convert_to_tensor(y)) for y in nest.flatten(self._output)
            ]
            # What only collections want has a tape of its own, which most runs never read.
            wanted = self._collected.gather([*leaves, *self._values])
            groups = [self._values, wanted] if wanted else [self._values]
            self._slots = [_slots(group) for group in groups]
            tapes = [
                emit(TapePack(slots), *group)
                for slots, group in zip(self._slots, groups, strict=True)
            ]
        self._function = body.finish("scan_body", [*leaves, *tapes])

    def looped(self, elements: Any, length: int | None) -> tuple[Any, Any]:
        """The last state and the outputs, from a step for each element."""
        source = emit(TapeUnstack(self._sources), *nest.flatten(elements))
        loop = While(self._function, len(self._starts), None, 1)
        state, stacks = self._add(loop, source, lambda x, tape: emit(TapeStack(x, length), tape))
        if length:
            self._sharpen(stacks, nest.flatten(elements), length)
        return state, nest.rebuild(self._output, iter(stacks))

    def called(self, elements: Any) -> tuple[Any, Any]:
        """The same from a step for the first element alone."""
        entry = emit(TapePack(self._sources), *[x[0] for x in nest.flatten(elements)])
        state, stacks = self._add(
            Call(self._function), entry, lambda x, tape: ops.expand_dims(emit(TapeRead(x), tape), 0)
        )
        return state, nest.rebuild(self._output, iter(stacks))

    def _add(
        self, caller: While | Call, source: Tensor, stack: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Any, list[Tensor]]:
        op = add_caller(self._graph, caller, [*self._starts, source], [self._function], None)
        stacks, *wanted = (
            [stack(slot, tape) for slot in slots]
            for slots, tape in zip(self._slots, op.results[len(self._starts) :], strict=False)
        )
        self._collected.publish(op, nest.flatten(wanted))
        return leaving(self._state, self._after, op.results), stacks

    def _sharpen(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], length: int) -> None:
        """Every step's output has the shape of the first's, which constant operands may decide."""
        if all(algebra.is_defined(y.dims) for y in outputs):
            return
        specs = {x: x.spec for x in self._function.inputs}
        specs |= {x: y.spec for x, y in zip(self._function.inputs, self._starts, strict=False)}
        firsts = {
            x: Spec.of(stack.spec.constant[0, ...])
            for x, stack in zip(self._slices, inputs, strict=True)
            if stack.spec.constant is not None
        }
        for op in self._function.operations:
            for y, spec in zip(op.results, op.infer([specs[x] for x in op.inputs]), strict=True):
                specs[y] = firsts.get(y, spec).refined(y.dims)
        for y, value in zip(outputs, self._values, strict=True):
            dims: Dims = specs[value].shape
            if dims is not None and dims != value.dims:
                y.set_shape((length, *dims))


def _check_kept(state: Sequence[Tensor], after: Sequence[Tensor]) -> None:
    for position, (x, y) in enumerate(zip(state, after, strict=True)):
        change = f"value {position} of the state enters a step as {x.spec} and leaves as {y.spec}"
        if x.dtype is not y.dtype:
            raise TypeError(change)
        if algebra.common(x.dims, y.dims) != x.dims:
            raise ShapeError(f"{change}, but must keep its shape")


def _for_each(effect: Effect, stacks: Sequence[Tensor]) -> Operation:
    """An op that runs the effect on each slice of `stacks` in turn."""
    graph, sources = graph_of([]), _slots(stacks, 1)
    with Body(graph).as_default() as body:
        entry = body.argument(TAPE)
        done = effect([emit(TapeRead(source), entry) for source in sources])
    function = body.finish("updates", [], [done])
    source = emit(TapeUnstack(sources), *stacks)
    return add_caller(graph, While(function, 0, None, 1), [source], [function], "updates")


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
                outputs = [*next_state(after, carried), emit(TapePack(slots), *values)]
                break
        shapes = looser
    function = body.finish("while_body", outputs)
    with Body(graph).as_default() as body:
        goes_on = cond([body.argument(spec) for spec in specs])
    test = body.finish("while_cond", [goes_on])
    op = add_caller(graph, While(function, len(starts), test), starts, [function, test], None)
    return op.results[: len(starts)], [emit(TapeStack(x), op.results[len(starts)]) for x in slots]
