"""Calls, branches and loops as ONNX nodes.

A tape exists only while exporting, as a dict by slot. In a loop's tape, each value is a stack.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._src.graph import nest
from .._src.graph.graph import Graph
from .._src.graph.operation import Operation
from .._src.graph.ops.constants import Placeholder
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Spec
from ._translations import zero_of

if TYPE_CHECKING:
    from ._export import Value, Writer


def _kind(op: Operation) -> Any:
    return op.primitive


def _pack(w: Writer, op: Operation, *values: Value) -> Value:
    return dict(zip(_kind(op).slots, values, strict=True))


def _read(w: Writer, op: Operation, tape: Value, *default: Value) -> Value:
    return tape.get(_kind(op).slot, *default)


def _stack(w: Writer, op: Operation, tape: Value, *like: str) -> Value:
    if (slot := _kind(op).slot) in tape:
        return tape[slot]
    return w("Expand", zero_of(op.results[0]), w("Shape", *like))


def _add(w: Writer, op: Operation, a: Value, b: Value) -> Value:
    if isinstance(a, str):
        return w("Add", a, b)
    return a | b | {slot: _add(w, op, a[slot], b[slot]) for slot in a if slot in b}


def _taped(w: Writer, op: Operation) -> list[Tensor]:
    """The body's tensors that an exported gradient reads."""
    return list(_kind(op).taped) if op.results[-1] in w.used else []


def _call(w: Writer, op: Operation, *inputs: Value) -> list[Value]:
    function, taped = _kind(op).f, _taped(w, op)
    results, count = w.inline(function, inputs, [*function.outputs, *taped]), len(function.outputs)
    return [*results[:count], dict(zip(taped, results[count:], strict=True))]


def _loose(x: Tensor) -> Spec:
    if x.dtype is dtypes.tape:
        raise NotImplementedError("a TensorArray, or a tape that a branch or a loop passes on")
    return x.spec.with_shape(None)


def _if(w: Writer, op: Operation, condition: str, *inputs: Value) -> list[str]:
    def branch(function: Any, arguments: Sequence[Value]) -> Any:
        return w.subgraph(
            [],
            lambda: list(
                zip(w.inline(function, arguments), map(_loose, function.outputs), strict=True)
            ),
        )

    if op.results[-1] in w.used:
        raise NotImplementedError("the gradient of a branch")
    first, second = (branch(*pair) for pair in _kind(op).bindings([condition, *inputs]))
    return w.node("If", [condition], len(first.output), then_branch=first, else_branch=second)


def _typed(tape: Value) -> list[tuple[str, Spec]]:
    """The names in a tape and in those within it."""
    return [
        pair
        for slot, y in tape.items()
        for pair in (_typed(y) if isinstance(y, dict) else [(y, _loose(slot))])
    ]


def _while(w: Writer, op: Operation, *inputs: Value) -> list[Value]:
    loop: Any = op.primitive
    carried, end, taped = loop.carried, len(loop.body.inputs), _taped(w, op)
    if taped and loop.cond:  # what it keeps may change shape, so it cannot be stacked
        raise NotImplementedError("the gradient of a while_loop")
    used = [n for n in range(carried, len(loop.body.outputs)) if op.results[n] in w.used]
    wanted = [*[loop.body.outputs[n] for n in (*range(carried), *used)], *taped]
    gathered: list[Value] = []

    def turned(stack: str) -> str:
        return w("Slice", stack, [-1], [-(2**62)], [0], [-1]) if loop.reverse else stack

    tapes = nest.map_leaves(turned, list(inputs[carried : carried + loop.scanned]))

    def goes_on(state: Sequence[Value]) -> Any:
        if not loop.cond:
            return np.True_
        flag = w.inline(loop.cond, [*state, *inputs[end:]])[0]
        return w("Reshape", flag, np.zeros(0, np.int64))

    def body(number: str, flag: str, *state: str) -> list[tuple[str, Spec]]:
        entries = nest.map_leaves(lambda x: w("Gather", x, number), tapes)
        steady = inputs[carried + loop.scanned : end]
        results = w.inline(loop.body, [*state, *entries, *steady], wanted)
        kept = dict(zip(taped, results[carried + len(used) :], strict=True))
        gathered.extend([*results[carried : carried + len(used)], kept])
        return [
            (goes_on(results[:carried]), Spec(dtypes.bool_, ())),
            *zip(results, specs, strict=False),
            *[pair for tape in gathered for pair in _typed(tape)],
            (number, Spec(dtypes.int64, None)),  # so a tape with no slots still has a length
        ]

    specs = [_loose(x) for x in loop.body.inputs[:carried]]
    graph = w.subgraph([Spec(dtypes.int64, ()), Spec(dtypes.bool_, ()), *specs], body)
    limit = "" if loop.cond else w("Gather", w("Shape", nest.flatten(tapes)[0]), 0)
    starts = [limit, goes_on(inputs[:carried]), *inputs[:carried]]
    *results, numbers = w.node("Loop", starts, len(graph.output) - 1, body=graph)
    *stacks, tape = nest.rebuild(gathered, map(turned, results[carried:]))
    found = dict(zip(used, stacks, strict=True))
    outputs = [found.get(n) for n in range(carried, len(loop.body.outputs))]
    return [*results[:carried], *outputs, tape | {_NUMBERS: numbers}]


_NUMBERS = Graph().add_op(Placeholder(dtypes.int64)).results[0]

CONTROL_FLOW: dict[str, Callable[..., Any]] = {
    "Call": _call,
    "If": _if,
    "TapeAdd": _add,
    "TapePack": _pack,
    "TapeRead": _read,
    "TapeStack": _stack,
    "TapeUnstack": _pack,
    "While": _while,
}
