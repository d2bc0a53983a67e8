"""`nn.RNN`, `nn.GRU` and `nn.LSTM`, and their cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import nn
from ..._src.function.sweeping import sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from .common import Call, converts
from .creation import dropped
from .layers import affine

# Takes the products of the input and of the hidden state, and the state.
Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


def _lstm(x: Tensor, h: Tensor, state: list[Tensor]) -> list[Tensor]:
    admit, keep, candidate, show = ops.split(x + h, 4, -1)
    memory = ops.sigmoid(keep) * state[1] + ops.sigmoid(admit) * ops.tanh(candidate)
    return [ops.sigmoid(show) * ops.tanh(memory), memory]


def _gru(x: Tensor, h: Tensor, state: list[Tensor]) -> list[Tensor]:
    xs, hs = ops.split(x, 3, -1), ops.split(h, 3, -1)
    reset, keep = ops.sigmoid(xs[0] + hs[0]), ops.sigmoid(xs[1] + hs[1])
    candidate = ops.tanh(xs[2] + reset * hs[2])
    return [candidate + keep * (state[0] - candidate)]


def _one_way(
    cell: Cell, x: Tensor, state: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[list[Tensor], Tensor]:
    w_input, w_hidden, *rest = weights
    b_input, b_hidden, *projection = rest if has_biases else (None, None, *rest)

    def step(old: list[Tensor], row: Tensor) -> tuple[list[Tensor], Tensor]:
        new = cell(row, affine(old[0], w_hidden, b_hidden), old)
        new[0] = affine(new[0], *projection) if projection else new[0]
        return [ops.ensure_shape(y, like.dims) for y, like in zip(new, old, strict=True)], new[0]

    return sweep(step, state, affine(x, w_input, b_input))


def _layers(
    cell: Cell,
    call: Call,
    x: Tensor,
    start: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    starts, ways = start if isinstance(start, list) else [start], 2 if bidirectional else 1
    each, finals = len(weights) // (num_layers * ways), list[list[Tensor]]()
    x = ops.transpose(x, [1, 0, 2]) if batch_first else x
    for layer in range(num_layers):
        x, outputs = dropped(x, dropout, train and layer > 0), []
        for way in range(ways):
            n = len(finals)
            own, first = weights[n * each : (n + 1) * each], [state[n] for state in starts]
            last, y = _one_way(cell, x[::-1] if way else x, first, own, has_biases)
            outputs.append(y[::-1] if way else y)
            finals.append(last)
        x = ops.concat(outputs, -1)
    x = ops.transpose(x, [1, 0, 2]) if batch_first else x
    return [x, *[ops.stack(states) for states in zip(*finals, strict=True)]]


def _step(
    cell: Cell,
    call: Call,
    x: Tensor,
    start: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> list[Tensor]:
    state = start if isinstance(start, list) else [start]
    return cell(affine(x, w_ih, b_ih), affine(state[0], w_hh, b_hh), state)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda x, h, state: [ops.tanh(x + h)],
    "rnn_relu": lambda x, h, state: [nn.relu(x + h)],
}
for _name, _cell in _CELLS.items():
    converts(f"{_name}.input")(functools.partial(_layers, _cell))
    converts(f"{_name}_cell")(functools.partial(_step, _cell))
