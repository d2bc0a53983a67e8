"""Cells made from other cells, and stacks of RNNs."""

from __future__ import annotations

import math
from typing import Any

import headrace as hr

from ...._src.graph import nest
from ....nn._rnn import _backwards, _swapped
from ....nn.rnn_cell import RNNCell, _Wrapper
from .cells import LSTMBlockCell, linear

__all__ = [
    "AttentionCellWrapper",
    "CompiledWrapper",
    "DeviceWrapper",
    "EmbeddingWrapper",
    "FusedRNNCell",
    "FusedRNNCellAdaptor",
    "HighwayWrapper",
    "InputProjectionWrapper",
    "LSTMBlockFusedCell",
    "OutputProjectionWrapper",
    "TimeReversedFusedRNN",
    "stack_bidirectional_dynamic_rnn",
    "stack_bidirectional_rnn",
    "static_bidirectional_rnn",
    "static_rnn",
    "transpose_batch_time",
]

static_rnn, static_bidirectional_rnn = hr.nn.static_rnn, hr.nn.static_bidirectional_rnn


def transpose_batch_time(x: Any) -> hr.Tensor:
    x = hr.convert_to_tensor(x)
    if x.shape.rank is None:
        return _swapped(x)
    return x if x.shape.rank < 2 else hr.transpose(x, [1, 0, *range(2, x.shape.rank)])


class CompiledWrapper(_Wrapper):
    """The cell itself, as every cell is compiled."""

    def __init__(self, cell: RNNCell, compile_stateful: bool = False) -> None:
        super().__init__(cell)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        return self.wrapped_cell(inputs, state, scope)


class DeviceWrapper(CompiledWrapper):
    """The cell itself, as a device is only a hint."""

    def __init__(self, cell: RNNCell, device: Any) -> None:
        super().__init__(cell)


class HighwayWrapper(_Wrapper):
    """Gates between a cell's inputs and its outputs (Srivastava et al., 2015)."""

    def __init__(
        self, cell: RNNCell, couple_carry_transform_gates: bool = True, carry_bias_init: float = 1.0
    ) -> None:
        super().__init__(cell)
        self._is_coupled, self._start = couple_carry_transform_gates, carry_bias_init

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        def gate(name: str, start: float) -> Any:
            size = inputs.shape[1]
            kernel = hr.get_variable(f"{name}_w", [size, size])
            bias = hr.get_variable(f"{name}_b", [size], initializer=hr.constant_initializer(start))
            return hr.sigmoid(hr.matmul(inputs, kernel) + bias)

        output, state = self.wrapped_cell(inputs, state, scope)
        carried = gate("carry", self._start)
        return inputs * carried + output * (
            1 - carried if self._is_coupled else gate("transform", -self._start)
        ), state


class _Projecting(_Wrapper):
    def __init__(self, cell: RNNCell, size: int, activation: Any, reuse: Any) -> None:
        super().__init__(cell)
        self._size, self._activation, self._reuse = size, activation, reuse

    def _projected(self, x: Any) -> Any:
        y = linear(x, self._size, True)
        return self._activation(y) if self._activation else y


class OutputProjectionWrapper(_Projecting):
    def __init__(
        self, cell: RNNCell, output_size: int, activation: Any = None, reuse: Any = None
    ) -> None:
        super().__init__(cell, output_size, activation, reuse)
        self.output_size = output_size

    def call(self, inputs: Any, state: Any) -> Any:
        output, state = self.wrapped_cell(inputs, state)
        return self._projected(output), state


class InputProjectionWrapper(_Projecting):
    def __init__(
        self,
        cell: RNNCell,
        num_proj: int,
        activation: Any = None,
        input_size: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, num_proj, activation, reuse)

    def call(self, inputs: Any, state: Any) -> Any:
        return self.wrapped_cell(self._projected(inputs), state)


class EmbeddingWrapper(_Wrapper):
    def __init__(
        self,
        cell: RNNCell,
        embedding_classes: int,
        embedding_size: int,
        initializer: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell)
        self._shape, self._initializer, self._reuse = (
            [embedding_classes, embedding_size],
            initializer,
            reuse,
        )

    def call(self, inputs: Any, state: Any) -> Any:
        start = (
            self._initializer
            or hr.get_variable_scope().initializer
            or hr.random_uniform_initializer(-math.sqrt(3), math.sqrt(3))
        )
        table = self.add_weight("embedding", self._shape, nest.flatten(state)[0].dtype, start)
        return self.wrapped_cell(hr.nn.embedding_lookup(table, hr.reshape(inputs, [-1])), state)


class AttentionCellWrapper(RNNCell):
    """Attention over the cell's own last `attn_length` outputs (Cheng et al., 2016)."""

    def __init__(
        self,
        cell: RNNCell,
        attn_length: int,
        attn_size: int | None = None,
        attn_vec_size: int | None = None,
        input_size: int | None = None,
        state_is_tuple: bool = True,
        reuse: Any = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        self._cell, self._length, self._input_size, self._is_tuple = (
            cell,
            attn_length,
            input_size,
            state_is_tuple,
        )
        self.output_size = attn_size or cell.output_size
        self._width = attn_vec_size or self.output_size
        self._sizes = cell.state_size, self.output_size, self.output_size * attn_length
        self.state_size = self._sizes if state_is_tuple else sum(self._sizes)

    def call(self, inputs: Any, state: Any) -> Any:
        state, read, past = state if self._is_tuple else hr.split(state, self._sizes, 1)
        size = self.output_size
        past = hr.reshape(past, [-1, self._length, size])
        output, state = self._cell(
            linear([inputs, read], self._input_size or inputs.shape[1], True), state
        )
        with hr.variable_scope("attention"):
            keys = hr.matmul(past, self.add_weight("attn_w", [1, 1, size, self._width])[0, 0])
            v = self.add_weight("attn_v", [self._width])
            query = linear(nest.flatten(state), self._width, True)
            weights = hr.nn.softmax(hr.reduce_sum(v * hr.tanh(keys + query[:, None]), 2))
            read = hr.reduce_sum(weights[:, :, None] * past, 1)
        with hr.variable_scope("attn_output_projection"):
            output = linear([output, read], size, True)
        past = hr.reshape(hr.concat([past[:, 1:], output[:, None]], 1), [-1, self._length * size])
        return output, (state, read, past) if self._is_tuple else hr.concat([state, read, past], 1)


class FusedRNNCell:
    """Called on a whole sequence, time first, it gives the outputs and the last state."""


class FusedRNNCellAdaptor(FusedRNNCell):
    def __init__(self, cell: RNNCell, use_dynamic_rnn: bool = False) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> Any:
        is_list = isinstance(inputs, list)
        x = hr.stack(inputs) if is_list else inputs
        y, state = hr.nn.dynamic_rnn(
            self._cell, x, sequence_length, initial_state, dtype, time_major=True, scope=scope
        )
        return hr.unstack(y) if is_list else y, state


class LSTMBlockFusedCell(FusedRNNCellAdaptor):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: Any = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        super().__init__(
            LSTMBlockCell(num_units, forget_bias, cell_clip, use_peephole, dtype, reuse, name)
        )
        self.num_units = num_units

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> Any:
        # The variables go directly under the cell's name or `scope`, with no "rnn" before it.
        self._cell._scope = self._cell._scope or scope
        return super().__call__(
            inputs, initial_state, dtype, sequence_length, hr.get_variable_scope()
        )


class TimeReversedFusedRNN(FusedRNNCell):
    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> Any:
        def turned(x: Any) -> Any:
            return (
                hr.unstack(turned(hr.stack(x)))
                if isinstance(x, list)
                else _backwards(x, sequence_length, 0)
            )

        outputs, state = self._cell(turned(inputs), initial_state, dtype, sequence_length, scope)
        return turned(outputs), state


def _stacked(
    run: Any, inputs: Any, scope: Any, cells_fw: Any, cells_bw: Any, starts_fw: Any, starts_bw: Any
) -> Any:
    none = [None] * len(cells_fw)
    states = []
    with hr.variable_scope(scope or "stack_bidirectional_rnn"):
        for number, layer in enumerate(
            zip(cells_fw, cells_bw, starts_fw or none, starts_bw or none, strict=True)
        ):
            with hr.variable_scope(f"cell_{number}"):
                inputs, *pair = run(inputs, *layer)
            states.append(pair)
    return inputs, *zip(*states, strict=True)


def stack_bidirectional_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> Any:
    """Each layer sees both directions of the one below. Returns as `static_bidirectional_rnn`."""

    def run(x: Any, ahead: Any, back: Any, first: Any, second: Any) -> Any:
        here = hr.get_variable_scope()
        return static_bidirectional_rnn(ahead, back, x, first, second, dtype, sequence_length, here)

    return _stacked(run, inputs, scope, cells_fw, cells_bw, initial_states_fw, initial_states_bw)


def stack_bidirectional_dynamic_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: Any = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> Any:
    def run(x: Any, ahead: Any, back: Any, first: Any, second: Any) -> Any:
        outputs, states = hr.nn.bidirectional_dynamic_rnn(
            ahead, back, x, sequence_length, first, second, dtype, time_major=time_major
        )
        return hr.concat(outputs, 2), *states

    return _stacked(run, inputs, scope, cells_fw, cells_bw, initial_states_fw, initial_states_bw)
