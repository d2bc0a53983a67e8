"""LiteRT's branches, loops, variables and recurrent ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import headrace as hr

from .._importing.building import valid_name
from .._importing.refusals import unsupported
from .._importing.sizes import scalar
from .._src.function.sweeping import sweep
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._tensorflow.looping import branch, loop
from .operators import ACTIVATIONS, Site, biased, converts


class Handle(NamedTuple):
    container: str
    name: str


def _ordered(site: Site, results: list[Any]) -> list[Any]:
    """What follows waits for the writes that a branch or a loop may make."""
    if site.importer.resources:
        site.importer.effects[-1][:] = [y.op for y in results if isinstance(y, Tensor)][:1]
    return results


@converts("IF")
def _if(
    condition: Tensor, *xs: Any, site: Site, then_subgraph_index: int, else_subgraph_index: int
) -> Any:
    run = site.importer.subgraph
    sides = [lambda: run(then_subgraph_index, xs), lambda: run(else_subgraph_index, xs)]
    return _ordered(site, branch(scalar(condition), sides))


@converts("WHILE")
def _while(*starts: Any, site: Site, cond_subgraph_index: int, body_subgraph_index: int) -> Any:
    run = site.importer.subgraph
    test, step = (functools.partial(run, n) for n in (cond_subgraph_index, body_subgraph_index))
    return _ordered(site, loop(test, step, starts))


@converts("CALL_ONCE")
def _start(*, site: Site, init_subgraph_index: int) -> list[Any]:
    if init_subgraph_index not in site.importer.started:
        site.importer.started.add(init_subgraph_index)
        site.importer.is_starting = True
        try:
            site.importer.subgraph(init_subgraph_index, [])
        finally:
            site.importer.is_starting = False
    return []


@converts("VAR_HANDLE")
def _handle(*, site: Site, container: str | None, shared_name: str | None) -> list[Handle]:
    handle = Handle(container or "", shared_name or "")
    return [site.importer.resources.get(handle, handle)]  # type: ignore[list-item]


def _variable(site: Site, handle: Any) -> Variable:
    if isinstance(handle, Handle) and handle not in site.importer.resources:
        unsupported("a variable that is given no first value")
    return site.importer.resources[handle] if isinstance(handle, Handle) else handle


@converts("READ_VARIABLE")
def _read(handle: Any, *, site: Site) -> Tensor:
    return _variable(site, handle).read_value()


@converts("ASSIGN_VARIABLE")
def _assign(handle: Any, value: Tensor, *, site: Site) -> list[Any]:
    importer = site.importer
    if importer.is_starting and isinstance(handle, Handle):
        with hr.name_scope(None):
            importer.resources[handle] = Variable(value, False, name=valid_name(handle.name))
    else:
        importer.effects[-1][:] = [_variable(site, handle).assign(value, read_value=False)]
    return []


def _recur(
    site: Site, step: Any, states: Sequence[Variable], x: Tensor, time_major: bool
) -> Tensor:
    """The states are kept for the next invocation."""
    steps = x if time_major else ops.transpose(x, [1, 0, 2])
    finals, (ys,) = sweep(step, [state.read_value() for state in states], [steps])
    site.importer.effects[-1][:] = [
        a.assign(b, read_value=False) for a, b in zip(states, finals, strict=True)
    ]
    return ops.identity(ys) if time_major else ops.transpose(ys, [1, 0, 2])


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(
    x: Tensor,
    by_input: Tensor,
    by_state: Tensor,
    bias: Tensor,
    state: Variable,
    *,
    site: Site,
    time_major: bool = False,
    fused_activation_function: int = 0,
) -> Tensor:
    def step(states: list[Tensor], rows: list[Tensor]) -> Any:
        total = ops.matmul(rows[0], by_input, False, True) + ops.matmul(
            states[0], by_state, False, True
        )
        y = ACTIVATIONS[fused_activation_function](total + bias)
        return [site.importer.rounded(state, y)], [y]

    return _recur(site, step, [state], x, time_major)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(
    x: Tensor,
    *inputs: Any,
    site: Site,
    time_major: bool = False,
    fused_activation_function: int = 0,
    cell_clip: float = 0,
    proj_clip: float = 0,
) -> Tensor:
    """Each group of weights is for the gates: input, forget, cell and output."""
    by_input, by_output, peepholes, biases = inputs[:4], inputs[4:8], inputs[8:11], inputs[11:15]
    projection, shift, *states = inputs[15:19]
    if any(x is not None for x in inputs[19:]):
        unsupported("layer normalisation")
    squash = ACTIVATIONS[fused_activation_function]

    def clipped(y: Tensor, limit: float) -> Tensor:
        return hr.clip_by_value(y, -limit, limit) if limit > 0 else y

    def step(state: list[Tensor], rows: list[Tensor]) -> Any:
        def gate(n: int, peephole: Any, seen: Tensor) -> Tensor:
            total = biased(ops.matmul(rows[0], by_input[n], False, True), biases[n])
            total += ops.matmul(state[0], by_output[n], False, True)
            return total if peephole is None else total + ops.multiply(peephole, seen)

        kept = ops.sigmoid(gate(1, peepholes[1], state[1]))
        taken = 1 - kept if by_input[0] is None else ops.sigmoid(gate(0, peepholes[0], state[1]))
        cell = clipped(kept * state[1] + taken * squash(gate(2, None, kept)), cell_clip)
        y = ops.sigmoid(gate(3, peepholes[2], cell)) * squash(cell)
        if projection is not None:
            y = clipped(biased(ops.matmul(y, projection, False, True), shift), proj_clip)
        return list(map(site.importer.rounded, states, (y, cell))), [y]

    return _recur(site, step, states, x, time_major)


@converts("SVDF")
def _svdf(
    x: Tensor,
    features: Tensor,
    by_time: Tensor,
    bias: Any,
    state: Variable,
    *,
    site: Site,
    rank: int,
) -> Tensor:
    """Each filter keeps its last responses, and `rank` filters add up to a unit."""
    filters, memory = by_time.spec.sizes
    news = ops.matmul(x, features, False, True)[..., None]
    recent = ops.concat([ops.reshape(state, [-1, filters, memory])[..., 1:], news], 2)
    site.importer.effects[-1][:] = [
        state.assign(
            site.importer.rounded(state, ops.reshape(recent, state.dims)), read_value=False
        )
    ]
    return biased(
        ops.reduce_sum(ops.reshape(recent * by_time, [-1, filters // rank, rank * memory]), 2), bias
    )
