"""Calls, branches, loops and tensor arrays as TensorFlow 2's.

A scan's tapes exist only while writing, as dicts. The tape that an op keeps for a gradient is not written.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._src.function.function import Caller, Function
from .._src.graph import nest
from .._src.graph.operation import Operation
from .._src.graph.ops.state import is_initializer
from .._src.graph.ops.tapes import TapePack
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.algebra import Dims
from .._src.shape.dtypes import DType
from .translations import Shape, kind_of, translates, type_of

if TYPE_CHECKING:
    from .exporter import Ref, Value, Writer

GRADIENT = "the gradient of a function, a branch or a loop"

translates("TapePack TapeUnstack")(lambda w, op, *xs: dict(zip(kind_of(op).slots, xs, strict=True)))


@translates("TapeRead TapeStack")
def _slot(w: Writer, op: Operation, tape: Value, *like: Ref) -> Value:
    if like:
        raise NotImplementedError(GRADIENT)
    return tape[kind_of(op).slot]


@translates("Call")
def _call(w: Writer, op: Operation, *inputs: Value) -> Any:
    function, earlier = kind_of(op).f, len(w.effects)
    effects = [x for x in function.operations if x.primitive.is_stateful and not is_initializer(x)]
    results = w.inline(function, inputs, effects)
    w._waits = [*w._waits, *w.effects[earlier:]]
    del w.effects[earlier:]
    return nest.map_leaves(lambda y: w("Identity", y), results) or w.node("NoOp")


def _picking(function: Function, positions: Sequence[int]) -> Any:
    return lambda inner, arguments: inner.inline(function, [arguments[n] for n in positions])


@translates("If")
def _if(w: Writer, op: Operation, predicate: Ref, *inputs: Ref) -> Any:
    sides = kind_of(op).bindings(range(-1, len(inputs)))
    first, second = (w.function(f.name, inputs, _picking(f, bound)) for f, bound in sides)
    is_true = w("Reshape", w.read(predicate), [])
    node = w.node(
        "If",
        is_true,
        *inputs,
        Tcond=is_true,
        Tin=list(inputs),
        Tout=w.results(None, op)[:-1],
        then_branch=first,
        else_branch=second,
        output_shapes=[Shape(y.dims) for y in op.results[:-1]],
    )
    return w.results(node, op)[:-1] or node


def _loop(w: Writer, inputs: list[Ref], dims: Sequence[Dims], test: Any, step: Any) -> list[Ref]:
    """TensorFlow's loops carry everything that they read. `step` returns only what changes, which leads."""

    def body(inner: Writer, arguments: list[Ref]) -> list[Ref]:
        results = list(step(inner, arguments))
        return results + arguments[len(results) :]

    callees = {
        "cond": w.function("while_cond", inputs, test),
        "body": w.function("while_body", inputs, body),
    }
    shapes = [Shape(dims[n] if n < len(dims) else None) for n in range(len(inputs))]
    node = w.node("While", *inputs, T=inputs, output_shapes=shapes, **callees)
    return [x.at(node, n) for n, x in enumerate(inputs)]


@translates("While")
def _while(w: Writer, op: Operation, *given: Value) -> list[Value]:
    loop = kind_of(op)
    inputs = [w.read(x) if n < loop.carried else x for n, x in enumerate(given)]
    dims = [y.dims for y in op.results[: loop.carried]]
    if not loop.cond:
        return _scan(w, loop, inputs, dims)
    if len(loop.body.outputs) > loop.carried:
        raise NotImplementedError("ONNX's Loop with outputs to gather")
    step, test = (_picking(*pair) for pair in loop.bindings(range(len(inputs))))
    return _loop(w, inputs, dims, test, step)[: loop.carried]


def _scan(w: Writer, loop: Any, inputs: list[Value], dims: list[Dims]) -> list[Value]:
    """It carries a counter, the state and a list for each output, and then reads the rest."""
    carried, tapes = loop.carried, [y.op.primitive for y in loop.body.outputs[loop.carried :]]
    if loop.reverse or loop.scanned != 1 or not all(isinstance(x, TapePack) for x in tapes):
        raise NotImplementedError(GRADIENT)
    slots, source = [slot for tape in tapes for slot in tape.slots], inputs[carried]
    count = w("GatherV2", w("Shape", next(iter(source.values())), to=dtypes.int32), 0, 0)
    lists = [
        w("TensorListReserve", -1, count, to=dtypes.tape, element_dtype=x.dtype) for x in slots
    ]
    moving = [w.constant(0), *inputs[:carried], *lists]

    def step(inner: Writer, arguments: list[Ref]) -> list[Ref]:
        turn, (_, *rest) = arguments[0], arguments[len(moving) :]
        entry = {slot: inner("GatherV2", x, turn, 0) for slot, x in zip(source, rest, strict=False)}
        results = inner.inline(
            loop.body, [*arguments[1 : 1 + carried], entry, *rest[len(source) :]]
        )
        pairs = zip(arguments[1 + carried :], nest.flatten(results[carried:]), strict=False)
        longer = [inner("TensorListSetItem", items, turn, y) for items, y in pairs]
        return [inner("AddV2", turn, 1), *results[:carried], *longer]

    def test(inner: Writer, arguments: list[Ref]) -> list[Ref]:
        return [inner("Less", arguments[0], arguments[len(moving)], to=dtypes.bool_)]

    everything = [*moving, count, *source.values(), *inputs[carried + 1 :]]
    _, *finals = _loop(w, everything, [(), *dims, *[()] * len(lists)], test, step)
    stacks = {
        x: w("TensorListStack", items, _element_shape(x.dims), to=x.dtype, element_dtype=x.dtype)
        for x, items in zip(slots, finals[carried:], strict=False)
    }
    return [*finals[:carried], *[{x: stacks[x] for x in tape.slots} for tape in tapes]]


# Tensor arrays are TensorFlow 2's lists.


def _element_type(flow: Tensor) -> DType:
    """A list needs its type from the start, so this looks ahead to what is put in or taken out."""
    pending = [flow]
    for x in pending:
        for op in x.consumers():
            kind = kind_of(op)
            if op.type in ("ArrayRead", "ArrayStack", "ArrayWrite"):
                return op.inputs[2].dtype if op.type == "ArrayWrite" else type_of(op)
            bindings = kind.bindings(op.inputs) if isinstance(kind, Caller) else ()
            pending += [
                a for f, given in bindings for a, y in zip(f.inputs, given, strict=True) if y is x
            ]
            pending += [y for y in op.results if y.dtype is dtypes.tape and y not in pending]
    return dtypes.float32


def _element_shape(dims: Dims) -> Any:
    return -1 if dims is None else [-1 if size is None else size for size in dims]


@translates("ArrayNew")
def _reserve(w: Writer, op: Operation, size: Ref) -> Ref:
    size, dtype = w.cast(size, dtypes.int32), _element_type(op.results[0])
    return w("TensorListReserve", -1, size, to=dtypes.tape, element_dtype=dtype)


translates("ArrayOf")(lambda w, op, x: w("TensorListFromTensor", x, -1, to=dtypes.tape))
translates("ArraySize")(
    lambda w, op, x: w.cast(w("TensorListLength", x, to=dtypes.int32), type_of(op))
)


@translates("ArrayWrite")
def _write(w: Writer, op: Operation, items: Ref, at: Ref, value: Ref) -> Ref:
    at = w.cast(at, dtypes.int32)
    if kind_of(op).is_one and not kind_of(op).grows:
        return w("TensorListSetItem", items, at, value)
    if kind_of(op).is_one:
        at, value = w("ExpandDims", at, 0), w("ExpandDims", value, 0)
    return w("TensorListScatterIntoExistingList", items, value, at)


@translates("ArrayRead ArrayStack")
def _read(w: Writer, op: Operation, items: Ref, *rest: Ref) -> Ref:
    is_stack = op.type == "ArrayStack"
    if len(rest) > (not is_stack):
        raise NotImplementedError("the gradient of a TensorArray")
    kind = "Stack" if is_stack else "GetItem" if kind_of(op).is_one else "Gather"
    operands = [items, *[w.cast(at, dtypes.int32) for at in rest], _element_shape(kind_of(op).dims)]
    return w(f"TensorList{kind}", *operands, to=type_of(op), element_dtype=type_of(op))
