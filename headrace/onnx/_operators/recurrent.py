"""`RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import positions, sizes, vector
from ..._src.function.sweeping import sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Activation] = {
    "relu": nn.relu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "softplus": nn.softplus,
    "softsign": nn.softsign,
}


def _activation(name: str, clip: float | None) -> Activation:
    if name.lower() not in _ACTIVATIONS:
        unsupported(f"the activation {name}")
    function = _ACTIVATIONS[name.lower()]
    return function if clip is None else lambda x: function(ops.clip_by_value(x, -clip, clip))


def _one_way(
    cell: Callable[..., list[Tensor]], x: Tensor, state: list[Tensor], lengths: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    def step(old: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        new = [
            ops.ensure_shape(y, like.dims)
            for y, like in zip(cell(slices[0], *old), old, strict=True)
        ]
        if lengths is None:
            return new, new[0]
        is_live = slices[1][:, None]
        return [ops.where_v2(is_live, *pair) for pair in zip(new, old, strict=True)], ops.where_v2(
            is_live, new[0], 0
        )

    live = (
        []
        if lengths is None
        else [positions(sizes(x)[0])[:, None] < ops.cast(lengths, dtypes.int64)]
    )
    return sweep(step, state, [x, *live])


def _layer(
    cell: Callable[..., list[Tensor]],
    usual: Sequence[str],
    inputs: Sequence[Any],
    starts: Sequence[Tensor | None],
    *,
    direction: str,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
    **others: Any,
) -> list[Tensor]:
    """`cell` takes the way's number, activations, recurrent weights and bias, its input and the state."""
    if others:
        unsupported(f"the attribute {next(iter(others))}")
    x, w, r, bias, lengths = inputs
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    functions = [_activation(name, clip) for name in activations or list(usual) * len(ways)]

    def turned(y: Tensor) -> Tensor:
        return ops.transpose(y, [1, 0, 2]) if layout else y

    def backwards(y: Tensor) -> Tensor:
        return y[::-1] if lengths is None else ops.reverse_sequence(y, lengths, 0, 1)

    x, outputs, finals = turned(x), [], []
    for way, is_reversed in enumerate(ways):
        zeros = ops.zeros(vector([sizes(x)[1], sizes(r)[2]]), x.dtype)
        biases = (
            [ops.zeros(vector(sizes(r)[1:2]), x.dtype)] * 2
            if bias is None
            else ops.split(bias[way], 2)
        )
        projected = (
            ops.matmul(backwards(x) if is_reversed else x, w[way], transpose_b=True) + biases[0]
        )
        own = functools.partial(cell, way, functions[way * len(usual) :], r[way], biases[1])
        state, y = _one_way(
            own,
            projected,
            [zeros if start is None else turned(start)[way] for start in starts],
            lengths,
        )
        outputs.append(backwards(y) if is_reversed else y)
        finals.append(state)
    y = ops.stack(outputs, 1)
    return [
        ops.transpose(y, [2, 0, 1, 3]) if layout else y,
        *[turned(ops.stack(states)) for states in zip(*finals, strict=True)],
    ]


def _affine(h: Tensor, r: Tensor, bias: Tensor) -> Tensor:
    return ops.matmul(h, r, transpose_b=True) + bias


@converts("RNN")
def _rnn(node: Node, *inputs: Any, **attributes: Any) -> list[Tensor]:
    def cell(
        way: int, f: Sequence[Activation], r: Tensor, bias: Tensor, x: Tensor, h: Tensor
    ) -> list[Tensor]:
        return [f[0](x + _affine(h, r, bias))]

    given = [*inputs, *[None] * 3]
    return _layer(cell, ["Tanh"], given[:5], given[5:6], **attributes)


@converts("GRU")
def _gru(node: Node, *inputs: Any, linear_before_reset: int, **attributes: Any) -> list[Tensor]:
    def cell(
        way: int, f: Sequence[Activation], r: Tensor, bias: Tensor, x: Tensor, h: Tensor
    ) -> list[Tensor]:
        fed, recurring = ops.split(x, 3, 1), ops.split(_affine(h, r, bias), 3, 1)
        update, reset = f[0](fed[0] + recurring[0]), f[0](fed[1] + recurring[1])
        past = (
            reset * recurring[2]
            if linear_before_reset
            else _affine(reset * h, ops.split(r, 3)[2], ops.split(bias, 3)[2])
        )
        return [(1 - update) * f[1](fed[2] + past) + update * h]

    given = [*inputs, *[None] * 3]
    return _layer(cell, ["Sigmoid", "Tanh"], given[:5], given[5:6], **attributes)


@converts("LSTM")
def _lstm(node: Node, *inputs: Any, input_forget: int, **attributes: Any) -> list[Tensor]:
    given = [*inputs, *[None] * 5]
    if input_forget or "clip" in attributes:
        unsupported("input_forget or clip, on which runtimes disagree")

    def cell(
        way: int, f: Sequence[Activation], r: Tensor, bias: Tensor, x: Tensor, h: Tensor, c: Tensor
    ) -> list[Tensor]:
        def gate(total: Tensor, number: int, c: Tensor) -> Tensor:
            return f[0](
                total if given[7] is None else total + ops.split(given[7][way], 3)[number] * c
            )

        entering, leaving, forgetting, new = ops.split(x + _affine(h, r, bias), 4, 1)
        c = gate(forgetting, 2, c) * c + gate(entering, 0, c) * f[1](new)
        return [gate(leaving, 1, c) * f[2](c), c]

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], given[:5], given[5:7], **attributes)
