"""`If`, `Loop` and `Scan`, and the tests of optionals that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._importing.refusals import unsupported
from ..._importing.sizes import axis_of, rank, scalar
from ..._src.function.branch import cond
from ..._src.function.sweeping import gather_while, sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, Subgraph, converts


@converts("If")
def _if(node: Node, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    if (
        known := condition.spec.constant
    ) is not None:  # the other branch may not even fit the shapes
        return (then_branch if known.item() else else_branch)()
    return cond(scalar(condition), then_branch, else_branch, strict=True)


@converts("Loop")
def _loop(
    node: Node, limit: Tensor | None, condition: Tensor | None, *starts: Tensor, body: Subgraph
) -> Any:
    def goes_on(state: Sequence[Tensor]) -> Tensor:
        is_wanted = ops.constant(True) if condition is None else state[1]
        return is_wanted if limit is None else is_wanted & (state[0] < scalar(limit))

    def step(state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        flag, *results = body(*state)
        return [state[0] + 1, scalar(flag), *results[: len(starts)]], results[len(starts) :]

    first = [
        ops.constant(0, dtypes.int64),
        ops.constant(True) if condition is None else scalar(condition),
        *starts,
    ]
    finals, stacks = gather_while(goes_on, step, first)
    return [*finals[2:], *stacks]


@converts("Scan", since=8)
def _scan(node: Node, *inputs: Any, **attributes: Any) -> Any:
    return (_scan_batch if node.version == 8 else _scan_sequence)(*inputs, **attributes)


def _scan_batch(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Any:
    """In opset 8, every operand has a batch axis, which the body does not see."""
    if lengths is not None:
        unsupported("sequence_lens")

    def step(state: list[Tensor], example: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return state, _scan_sequence(
            *example, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return sweep(step, [], list(inputs))[1]


def _scan_sequence(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    carried = len(inputs) - num_scan_inputs
    stacks = list(inputs[carried:])
    for n, axis in enumerate(scan_input_axes):
        axis = axis_of(axis, stacks[n])
        stacks[n] = ops.transpose(
            stacks[n], [axis, *[a for a in range(rank(stacks[n])) if a != axis]]
        )
    for n, is_reversed in enumerate(scan_input_directions):
        if is_reversed:
            stacks[n] = stacks[n][::-1]

    def step(state: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *slices)
        return [ops.ensure_shape(y, x.dims) for y, x in zip(results, state, strict=False)], results[
            carried:
        ]

    finals, stacks = sweep(step, list(inputs[:carried]), stacks)
    for n, is_reversed in enumerate(scan_output_directions):
        if is_reversed:
            stacks[n] = stacks[n][::-1]
    for n, axis in enumerate(scan_output_axes):
        order = list(range(1, rank(stacks[n])))
        order.insert(axis_of(axis, stacks[n]), 0)
        stacks[n] = ops.transpose(stacks[n], order)
    return [*finals, *stacks]


@converts("OptionalHasElement")
def _has_element(node: Node, x: Tensor | None = None) -> Tensor:
    """Whatever makes a true optional is refused, so the operand is a tensor or is left out."""
    return ops.constant(x is not None)


@converts("OptionalGetElement")
def _element(node: Node, x: Tensor) -> Tensor:
    return ops.identity(x)
