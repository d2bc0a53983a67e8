"""contrib's recurrent cells."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import headrace as hr

from ...._src.graph.ops.random import mix
from .norms import layer_norm as _layer_norm

__all__ = [
    "Conv1DLSTMCell",
    "Conv2DLSTMCell",
    "Conv3DLSTMCell",
    "ConvLSTMCell",
    "CoupledInputForgetGateLSTMCell",
    "GLSTMCell",
    "GRUBlockCell",
    "GRUBlockCellV2",
    "IndRNNCell",
    "IndyGRUCell",
    "IndyLSTMCell",
    "IntersectionRNNCell",
    "LSTMBlockCell",
    "LayerNormBasicLSTMCell",
    "LayerRNNCell",
    "NASCell",
    "PhasedLSTMCell",
    "SRUCell",
    "UGRNNCell",
]

_cells = hr.nn.rnn_cell
LSTMStateTuple, LayerRNNCell = _cells.LSTMStateTuple, _cells.RNNCell


def linear(
    args: Any,
    output_size: int,
    bias: bool,
    bias_initializer: Any = None,
    kernel_initializer: Any = None,
) -> Any:
    """An affine function of one or more matrices side by side, with variables in the current scope."""
    x = hr.concat(args, 1) if isinstance(args, list | tuple) else args
    y = hr.matmul(
        x, hr.get_variable("kernel", [x.shape[1], output_size], x.dtype, kernel_initializer)
    )
    if not bias:
        return y
    return y + hr.get_variable(
        "bias", [output_size], x.dtype, bias_initializer or hr.zeros_initializer
    )


class _Cell(_cells.RNNCell):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse)
        self._units, self._activation = num_units, activation or hr.tanh
        self.state_size = self.output_size = num_units


class LayerNormBasicLSTMCell(_Cell):
    """An LSTM with layer normalisation (Ba et al., 2016), and dropout on what it adds to its memory."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: Any = None,
        activation: Any = None,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: Any = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse)
        self.state_size = LSTMStateTuple(num_units, num_units)
        self._forget_bias, self._is_normalized = forget_bias, layer_norm
        self._starts = {"gamma": norm_gain, "beta": norm_shift}
        self._keep, self._seed, self._uses = dropout_keep_prob, dropout_prob_seed, 0

    def _norm(self, x: Any, scope: str) -> Any:
        if not self._is_normalized:
            return x
        with hr.variable_scope(scope):
            for name, start in self._starts.items():
                self.add_weight(name, [self._units], initializer=hr.constant_initializer(start))
        return _layer_norm(x, reuse=True, scope=scope)

    def call(self, inputs: Any, state: Any) -> Any:
        c, h = state
        parts = hr.split(linear([inputs, h], 4 * self._units, not self._is_normalized), 4, 1)
        i, new, f, o = map(self._norm, parts, ("input", "transform", "forget", "output"))
        new = self._activation(new)
        if not isinstance(self._keep, int | float) or self._keep < 1:
            self._uses += 1  # ops with one seed would drop the same elements
            new = hr.nn.dropout(
                new, self._keep, seed=None if self._seed is None else mix(self._seed, self._uses)
            )
        c = self._norm(c * hr.sigmoid(f + self._forget_bias) + hr.sigmoid(i) * new, "state")
        h = self._activation(c) * hr.sigmoid(o)
        return h, LSTMStateTuple(c, h)


class NASCell(_Cell):
    """The cell that Zoph and Le (2017) found by search."""

    def __init__(
        self,
        num_units: int,
        num_proj: int | None = None,
        use_bias: bool = False,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, None, reuse, name, dtype)
        self._is_projected, self._has_bias = num_proj is not None, use_bias
        self.output_size = num_proj or num_units
        self.state_size = LSTMStateTuple(num_units, self.output_size)

    def call(self, inputs: Any, state: Any) -> Any:
        (c, h), width = state, 8 * self._units
        past = hr.matmul(h, self.add_weight("recurrent_kernel", [self.output_size, width]))
        present = hr.matmul(inputs, self.add_weight("kernel", [inputs.shape[1], width]))
        if self._has_bias:
            past += self.add_weight("bias", [width], initializer=hr.zeros_initializer)
        sigmoid, relu, tanh = hr.sigmoid, hr.nn.relu, hr.tanh
        functions: list[Any] = [sigmoid, relu, sigmoid, relu, tanh, sigmoid, tanh, sigmoid]
        pairs = zip(functions, hr.split(present, 8, 1), hr.split(past, 8, 1), strict=True)
        leaves = [f(x * y if n == 3 else x + y) for n, (f, x, y) in enumerate(pairs)]
        c = tanh(tanh(leaves[0] * leaves[1]) + c) * tanh(leaves[2] + leaves[3])
        h = tanh(c * tanh(tanh(leaves[4] * leaves[5]) + sigmoid(leaves[6] + leaves[7])))
        if self._is_projected:
            h = hr.matmul(h, self.add_weight("projection_weights", [self._units, self.output_size]))
        return h, LSTMStateTuple(c, h)


class CoupledInputForgetGateLSTMCell(_Cell):
    """An LSTM that writes as much as it forgets (Greff et al., 2015)."""

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        *,
        forget_bias: float = 1.0,
        activation: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse)
        self._has_peepholes, self._initializer, self._forget_bias = (
            use_peepholes,
            initializer,
            forget_bias,
        )
        self._is_projected, self._clip = bool(num_proj), proj_clip
        self.output_size = num_proj or num_units
        self.state_size = LSTMStateTuple(num_units, self.output_size)

    def call(self, inputs: Any, state: Any) -> Any:
        (c, h), units = state, self._units
        weight = functools.partial(self.add_weight, initializer=self._initializer)
        x = hr.concat([inputs, h], 1)
        x = hr.matmul(x, weight("W_0", [x.shape[1], 3 * units]))
        new, f, o = hr.split(x + weight("B", [3 * units], initializer=hr.zeros_initializer), 3, 1)
        if self._has_peepholes:
            f += weight("W_F_diag", [units]) * c
        kept = hr.sigmoid(f + self._forget_bias)
        c = kept * c + (1 - kept) * self._activation(new)
        if self._has_peepholes:
            o += weight("W_O_diag", [units]) * c
        h = hr.sigmoid(o) * self._activation(c)
        if self._is_projected:
            h = hr.matmul(h, weight("W_P_0", [units, self.output_size]))
            h = h if self._clip is None else hr.clip_by_value(h, -self._clip, self._clip)
        return h, LSTMStateTuple(c, h)


class UGRNNCell(_Cell):
    """A plain RNN with an update gate (Collins et al., 2017)."""

    def __init__(
        self,
        num_units: int,
        initializer: Any = None,
        forget_bias: float = 1.0,
        activation: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse)
        self._initializer, self._forget_bias = initializer, forget_bias

    def call(self, inputs: Any, state: Any) -> Any:
        gate, new = hr.split(
            linear([inputs, state], 2 * self._units, True, None, self._initializer), 2, 1
        )
        kept = hr.sigmoid(gate + self._forget_bias)
        return (kept * state + (1 - kept) * self._activation(new),) * 2


class SRUCell(_Cell):
    """The simple recurrent unit (Lei et al., 2017)."""

    def call(self, inputs: Any, state: Any) -> Any:
        units = self._units
        mixed = hr.matmul(inputs, self.add_weight("kernel", [inputs.shape[1], 4 * units]))
        new, gates, skipped = hr.split(mixed, [units, 2 * units, units], 1)
        gates += self.add_weight("bias", [2 * units], initializer=hr.zeros_initializer)
        kept, shown = hr.split(hr.sigmoid(gates), 2, 1)
        c = kept * state + (1 - kept) * new
        return shown * self._activation(c) + (1 - shown) * skipped, c


class IndRNNCell(_Cell):
    """Each unit sees only its own past (Li et al., 2018)."""

    _kernel_start: Any = None
    _bias_start: Any = None

    def _mix(
        self, prefix: str, x: Any, h: Any, copies: int, bias: Any = hr.zeros_initializer
    ) -> Any:
        width = copies * self._units
        name = "candidate/kernel" if prefix == "candidate/" else f"{prefix}kernel_w"
        y = hr.matmul(
            x,
            self.add_weight(name, [x.shape[1], width], initializer=self._kernel_start),
        )
        y += hr.tile(h, [1, copies]) * self.add_weight(
            f"{prefix}kernel_u", [1, width], initializer=hr.random_uniform_initializer(-1, 1)
        )
        return y + self.add_weight(f"{prefix}bias", [width], initializer=self._bias_start or bias)

    def call(self, inputs: Any, state: Any) -> Any:
        return (self._activation(self._mix("", inputs, state, 1)),) * 2


class IndyGRUCell(IndRNNCell):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype)
        self._kernel_start, self._bias_start = kernel_initializer, bias_initializer

    def call(self, inputs: Any, state: Any) -> Any:
        reset, kept = hr.split(
            hr.sigmoid(self._mix("gates/", inputs, state, 2, hr.ones_initializer)), 2, 1
        )
        new = self._activation(self._mix("candidate/", inputs, reset * state, 1))
        return (kept * state + (1 - kept) * new,) * 2


class IndyLSTMCell(IndyGRUCell):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            num_units, activation, reuse, kernel_initializer, bias_initializer, name, dtype
        )
        self._forget_bias, self.state_size = forget_bias, LSTMStateTuple(num_units, num_units)

    def call(self, inputs: Any, state: Any) -> Any:
        i, new, f, o = hr.split(self._mix("", inputs, state[1], 4), 4, 1)
        c = state[0] * hr.sigmoid(f + self._forget_bias) + hr.sigmoid(i) * self._activation(new)
        h = self._activation(c) * hr.sigmoid(o)
        return h, LSTMStateTuple(c, h)


class LSTMBlockCell(_cells.LSTMCell):
    """TensorFlow's one-op LSTM. The compiler fuses any cell, so this is `LSTMCell` with other arguments."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: str = "lstm_cell",
    ) -> None:
        clip = cell_clip if cell_clip and cell_clip > 0 else None
        super().__init__(
            num_units,
            use_peephole,
            clip,
            forget_bias=forget_bias,
            reuse=reuse,
            name=name,
            dtype=dtype,
        )

    def build(self, input_shape: Any) -> None:
        self._gates = self._affine("", input_shape, 4 * self._units)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [self._units])
            for gate in ("ifo" if self._has_peepholes else "")
        }


class GRUBlockCellV2(_cells.GRUCell):
    def __init__(
        self,
        num_units: Any = None,
        cell_size: Any = None,
        reuse: Any = None,
        name: str = "gru_cell",
    ) -> None:
        super().__init__(num_units or cell_size, reuse=reuse, name=name)


class GRUBlockCell(GRUBlockCellV2):
    """`GRUCell` with other names for its variables."""

    def add_weight(self, name: str, *args: Any, **kwargs: Any) -> Any:
        names = {
            "gates/kernel": "w_ru",
            "gates/bias": "b_ru",
            "candidate/kernel": "w_c",
            "candidate/bias": "b_c",
        }
        return super().add_weight(names[name], *args, **kwargs)


class ConvLSTMCell(_Cell):
    """An LSTM whose products are convolutions. As in TensorFlow, `initializers` has no effect."""

    def __init__(
        self,
        conv_ndims: int,
        input_shape: Sequence[int],
        output_channels: int,
        kernel_shape: Sequence[int],
        use_bias: bool = True,
        skip_connection: bool = False,
        forget_bias: float = 1.0,
        initializers: Any = None,
        name: str = "conv_lstm_cell",
    ) -> None:
        super().__init__(output_channels, name=name)
        *sizes, depth = input_shape
        if len(sizes) != conv_ndims:
            raise ValueError(
                f"input_shape {input_shape} is not {conv_ndims} sizes and the channels"
            )
        self._window, self._has_bias, self._skips, self._forget_bias = (
            list(kernel_shape),
            use_bias,
            skip_connection,
            forget_bias,
        )
        self.state_size = LSTMStateTuple(*[hr.TensorShape([*sizes, output_channels])] * 2)
        self.output_size = hr.TensorShape(
            [*sizes, output_channels + (depth if skip_connection else 0)]
        )

    def call(self, inputs: Any, state: Any) -> Any:
        x, width = hr.concat([inputs, state[1]], -1), 4 * self._units
        x = hr.nn.convolution(
            x, self.add_weight("kernel", [*self._window, x.shape[-1], width]), "SAME"
        )
        if self._has_bias:
            x += self.add_weight("biases", [width], initializer=hr.zeros_initializer)
        i, new, f, o = hr.split(x, 4, -1)
        c = hr.sigmoid(f + self._forget_bias) * state[0] + hr.sigmoid(i) * hr.tanh(new)
        h = hr.tanh(c) * hr.sigmoid(o)
        h = hr.concat([h, inputs], -1) if self._skips else h
        return h, LSTMStateTuple(c, h)


def _of_rank(rank: int) -> type:
    start = functools.partialmethod(ConvLSTMCell.__init__, rank, name=f"conv_{rank}d_lstm_cell")
    return type(f"Conv{rank}DLSTMCell", (ConvLSTMCell,), {"__init__": start})


Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = map(_of_rank, (1, 2, 3))


class IntersectionRNNCell(UGRNNCell):
    """Gates along the depth as well as along time (Collins et al., 2017)."""

    def __init__(
        self,
        num_units: int,
        num_in_proj: int | None = None,
        initializer: Any = None,
        forget_bias: float = 1.0,
        y_activation: Any = hr.nn.relu,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, initializer, forget_bias, y_activation, reuse)
        self._may_project = bool(num_in_proj)

    def call(self, inputs: Any, state: Any) -> Any:
        if inputs.shape[1] != self._units:
            if not self._may_project:
                raise ValueError(f"{self._units} units need as many inputs, or else num_in_proj")
            with hr.variable_scope("in_projection"):
                inputs = linear(inputs, self._units, True, None, self._initializer)
        mixed = linear([inputs, state], 4 * self._units, True, None, self._initializer)
        kept, h, passed, y = hr.split(mixed, 4, 1)
        kept, passed = (hr.sigmoid(gate + self._forget_bias) for gate in (kept, passed))
        return passed * inputs + (1 - passed) * self._activation(y), kept * state + (
            1 - kept
        ) * hr.tanh(h)


class GLSTMCell(_Cell):
    """An LSTM whose matrix is block diagonal (Kuchaiev and Ginsburg, 2017)."""

    def __init__(
        self,
        num_units: int,
        initializer: Any = None,
        num_proj: int | None = None,
        number_of_groups: int = 1,
        forget_bias: float = 1.0,
        activation: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse)
        self._initializer, self._groups, self._forget_bias = (
            initializer,
            number_of_groups,
            forget_bias,
        )
        self._is_projected, self.output_size = bool(num_proj), num_proj or num_units
        self.state_size = LSTMStateTuple(num_units, self.output_size)
        if num_units % number_of_groups or self.output_size % number_of_groups:
            raise ValueError(
                f"num_units and num_proj must be multiples of {number_of_groups} groups"
            )

    def call(self, inputs: Any, state: Any) -> Any:
        groups, blocks = self._groups, []
        for number, pair in enumerate(
            zip(hr.split(inputs, groups, 1), hr.split(state[1], groups, 1), strict=True)
        ):
            with hr.variable_scope(f"group{number}"):
                blocks.append(
                    hr.split(
                        linear(pair, 4 * self._units // groups, False, None, self._initializer),
                        4,
                        1,
                    )
                )
        i, new, f, o = (
            hr.concat(parts, 1)
            + self.add_weight(f"bias_{gate}", [self._units], initializer=hr.zeros_initializer)
            for gate, *parts in zip("ijfo", *blocks, strict=True)
        )
        c = hr.sigmoid(f + self._forget_bias) * state[0] + hr.sigmoid(i) * hr.tanh(new)
        h = hr.sigmoid(o) * self._activation(c)
        if self._is_projected:
            with hr.variable_scope("projection"):
                h = linear(h, self.output_size, False)
        return h, LSTMStateTuple(c, h)


class PhasedLSTMCell(_Cell):
    """Each unit moves only for a part of its own period (Neil et al., 2016). Inputs are (times, features)."""

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        leak: float = 0.001,
        ratio_on: float = 0.1,
        trainable_ratio_on: bool = True,
        period_init_min: float = 1.0,
        period_init_max: float = 1000.0,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse=reuse, dtype=hr.float32)
        self.state_size = LSTMStateTuple(num_units, num_units)
        self._has_peepholes, self._leak, self._ratio, self._trains_ratio = (
            use_peepholes,
            leak,
            ratio_on,
            trainable_ratio_on,
        )
        self._log_periods = math.log(period_init_min), math.log(period_init_max)

    def _openness(self, times: Any) -> Any:
        size = [self._units]
        period = self.add_weight(
            "period",
            size,
            None,
            lambda shape, dtype: hr.exp(hr.random_uniform(shape, *self._log_periods)),
        )
        phase = self.add_weight(
            "phase",
            size,
            None,
            lambda shape, dtype: hr.random_uniform(shape) * period.initial_value,
        )
        ratio = self.add_weight(
            "ratio_on",
            size,
            None,
            hr.constant_initializer(self._ratio),
            trainable=self._trains_ratio,
        )
        shifted, length = times - hr.cast(phase, times.dtype), hr.cast(period, times.dtype)
        place = hr.cast(
            (shifted + hr.stop_gradient(shifted % length - shifted)) / length, hr.float32
        )
        rising = 2 * place / ratio
        return hr.where_v2(
            place < ratio / 2, rising, hr.where_v2(place < ratio, 2 - rising, self._leak * place)
        )

    def call(self, inputs: Any, state: Any) -> Any:
        def mixed(scope: str, width: int, memory: Any = None) -> Any:
            sees_memory = self._has_peepholes and memory is not None
            with hr.variable_scope(scope):
                return linear(
                    [inputs[1], state[1], *([memory] if sees_memory else [])],
                    width * self._units,
                    True,
                )

        i, f = hr.split(hr.sigmoid(mixed("mask_gates", 2, state[0])), 2, 1)
        c = f * state[0] + i * hr.tanh(mixed("new_input", 1))
        h = hr.tanh(c) * hr.sigmoid(mixed("output_gate", 1, c))
        share = self._openness(inputs[0])
        after = LSTMStateTuple(
            share * c + (1 - share) * state[0], share * h + (1 - share) * state[1]
        )
        return after.h, after
