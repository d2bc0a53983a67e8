"""Recurrent cells. Calling one on `(inputs, state)` gives `(output, next_state)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._src.graph import nest, ops
from .._src.graph.initializers import ones_initializer, zeros_initializer
from .._src.graph.layer import Layer
from .._src.graph.ops.random import mix
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import variable_scope
from .._src.shape.errors import ShapeError
from ._functions import bias_add, dropout

__all__ = [
    "BasicLSTMCell",
    "BasicRNNCell",
    "DropoutWrapper",
    "GRUCell",
    "LSTMCell",
    "LSTMStateTuple",
    "MultiRNNCell",
    "RNNCell",
    "ResidualWrapper",
]


class LSTMStateTuple(NamedTuple):
    """An LSTM's memory, and its last output."""

    c: Any
    h: Any


class RNNCell(Layer):
    """A subclass gives `state_size` and `output_size`, and writes `call(inputs, state)`."""

    state_size: Any
    output_size: Any

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        return super().__call__(inputs, state, scope=scope)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """Zeros in the form of the state."""
        with name_scope(f"{type(self).__name__}ZeroState", values=[batch_size]):
            return nest.map_leaves(
                lambda size: ops.zeros(
                    [batch_size, *(size if hasattr(size, "__iter__") else [size])], dtype
                ),
                self.state_size,
            )


class _Recurrence(RNNCell):
    def __init__(
        self, num_units: int, activation: Any, reuse: Any, name: str | None, dtype: Any
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse)
        self._units, self._activation = num_units, activation or ops.tanh
        self.state_size = self.output_size = num_units

    def _affine(
        self, prefix: str, input_shape: Any, width: int, kernel: Any = None, bias: Any = None
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Make the variables of a function of the inputs and the last output."""
        if input_shape.rank != 2 or not input_shape[1:].is_fully_defined():
            raise ShapeError(
                f"a cell takes [batch, features] with known features, not {input_shape}"
            )
        shape = [input_shape[1] + self.output_size, width]
        weights = self.add_weight(f"{prefix}kernel", shape, initializer=kernel)
        offsets = self.add_weight(f"{prefix}bias", [width], initializer=bias or zeros_initializer)
        return lambda x, h: bias_add(ops.matmul(ops.concat([x, h], 1), weights), offsets)


class BasicRNNCell(_Recurrence):
    """output = state = activation(W [inputs, state] + b)."""

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype)

    def build(self, input_shape: Any) -> None:
        self._mix = self._affine("", input_shape, self._units)

    def call(self, inputs: Any, state: Any) -> Any:
        return (self._activation(self._mix(inputs, state)),) * 2


class GRUCell(_Recurrence):
    """The gated recurrent unit (Cho et al., 2014)."""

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
        self._initializers = kernel_initializer, bias_initializer

    def build(self, input_shape: Any) -> None:
        kernel, bias = self._initializers
        self._gates = self._affine(
            "gates/", input_shape, 2 * self._units, kernel, bias or ones_initializer
        )
        self._candidate = self._affine("candidate/", input_shape, self._units, kernel, bias)

    def call(self, inputs: Any, state: Any) -> Any:
        reset, keep = ops.split(ops.sigmoid(self._gates(inputs, state)), 2, 1)
        candidate = self._activation(self._candidate(inputs, reset * state))
        return (keep * state + (1 - keep) * candidate,) * 2


class LSTMCell(_Recurrence):
    """Long short-term memory, with optional peepholes, clipping and a projection (Sak et al., 2014)."""

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        *,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype)
        self._has_peepholes, self._is_projected = use_peepholes, bool(num_proj)
        self._clips, self._initializer = (cell_clip, proj_clip), initializer
        self._forget_bias, self._state_is_tuple = forget_bias, state_is_tuple
        self.output_size = num_proj or num_units
        sizes = LSTMStateTuple(num_units, self.output_size)
        self.state_size = sizes if state_is_tuple else sum(sizes)

    def build(self, input_shape: Any) -> None:
        units, initializer = self._units, self._initializer
        self._gates = self._affine("", input_shape, 4 * units, initializer)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=initializer)
            for gate in ("fio" if self._has_peepholes else "")
        }
        if self._is_projected:
            self._projection = self.add_weight(
                "projection/kernel", [units, self.output_size], initializer=initializer
            )

    def call(self, inputs: Any, state: Any) -> Any:
        def gate(name: str, x: Tensor, memory: Tensor) -> Tensor:
            return ops.sigmoid(x + self._peepholes[name] * memory if self._peepholes else x)

        def clipped(x: Tensor, limit: float | None) -> Tensor:
            return x if limit is None else ops.clip_by_value(x, -limit, limit)

        c, h = (
            state if self._state_is_tuple else ops.split(state, [self._units, self.output_size], 1)
        )
        i, new, f, o = ops.split(self._gates(inputs, h), 4, 1)
        c = gate("f", f + self._forget_bias, c) * c + gate("i", i, c) * self._activation(new)
        c = clipped(c, self._clips[0])
        h = gate("o", o, c) * self._activation(c)
        if self._is_projected:
            h = clipped(ops.matmul(h, self._projection), self._clips[1])
        return h, LSTMStateTuple(c, h) if self._state_is_tuple else ops.concat([c, h], 1)


class BasicLSTMCell(LSTMCell):
    """An `LSTMCell` without the options."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            num_units,
            forget_bias=forget_bias,
            state_is_tuple=state_is_tuple,
            activation=activation,
            reuse=reuse,
            name=name,
            dtype=dtype,
        )


class MultiRNNCell(RNNCell):
    """Cells one above another."""

    def __init__(self, cells: Sequence[RNNCell], state_is_tuple: bool = True) -> None:
        super().__init__()
        if not isinstance(cells, list | tuple) or not cells:
            raise ValueError(f"MultiRNNCell needs a list of one or more cells, but got {cells!r}")
        self._cells, self._state_is_tuple = list(cells), state_is_tuple
        self._sizes = tuple(cell.state_size for cell in cells)
        self.state_size = self._sizes if state_is_tuple else sum(self._sizes)
        self.output_size = cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self._joined([cell.zero_state(batch_size, dtype) for cell in self._cells])

    def _joined(self, states: Sequence[Any]) -> Any:
        return tuple(states) if self._state_is_tuple else ops.concat(states, 1)

    def call(self, inputs: Any, state: Any) -> Any:
        states = list(state) if self._state_is_tuple else ops.split(state, self._sizes, 1)
        for number, cell in enumerate(self._cells):
            with variable_scope(f"cell_{number}"):
                inputs, states[number] = cell(inputs, states[number])
        return inputs, self._joined(states)


class _Wrapper(RNNCell):
    """It opens no scope, so the variables' names are as without it."""

    def __init__(self, cell: RNNCell) -> None:
        super().__init__()
        self.wrapped_cell, self.state_size, self.output_size = (
            cell,
            cell.state_size,
            cell.output_size,
        )

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.wrapped_cell.zero_state(batch_size, dtype)


class ResidualWrapper(_Wrapper):
    """Adds a cell's inputs to its outputs."""

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        output, state = self.wrapped_cell(inputs, state, scope)
        return inputs + output, state


class DropoutWrapper(_Wrapper):
    """Dropout on a cell's inputs, outputs and state, though never on an LSTM's memory."""

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        *,
        dtype: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(cell)
        self._keep = {
            "input": input_keep_prob,
            "output": output_keep_prob,
            "state": state_keep_prob,
        }
        self._seed, self._uses = seed, 0

    def _dropped(self, where: str, value: Any) -> Any:
        keep = self._keep[where]
        if isinstance(keep, int | float) and keep == 1:
            return value
        if isinstance(value, LSTMStateTuple):
            return value._replace(h=self._dropped(where, value.h))
        if isinstance(value, list | tuple):
            return type(value)(self._dropped(where, part) for part in value)
        self._uses += 1  # ops with one seed would drop the same elements
        return dropout(
            value, keep, seed=None if self._seed is None else mix(self._seed, self._uses)
        )

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        output, state = self.wrapped_cell(self._dropped("input", inputs), state, scope)
        return self._dropped("output", output), self._dropped("state", state)
