"""Running a cell along sequences. Past a sequence's length, outputs are zero and the state stays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._src.function.sweeping import sweep
from .._src.function.tensor_array import TensorArray
from .._src.graph import nest, ops
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import variable_scope
from .._src.shape import dtypes
from .rnn_cell import RNNCell


def _first_state(cell: RNNCell, given: Any, dtype: Any, batch: Tensor) -> Any:
    if given is None and dtype is None:
        raise ValueError("an RNN needs `initial_state`, or a `dtype` for one of zeros")
    return cell.zero_state(batch, dtype) if given is None else given


def held(is_running: Tensor, new: Any, old: Any) -> Any:
    """`old` for the sequences that have ended. What has no batch axis always moves on."""
    if isinstance(new, TensorArray) or ops.convert_to_tensor(new).dims == ():
        return new
    return ops.where(is_running, new, old)


def _step(cell: RNNCell, state: Any, inputs: Any, is_running: Tensor | None) -> tuple[Any, Any]:
    output, after = cell(inputs, state)
    if is_running is None:
        return after, output
    pairs = zip(nest.flatten(after), nest.flatten(state), strict=True)
    after = nest.rebuild(after, (held(is_running, new, old) for new, old in pairs))
    return after, nest.map_leaves(lambda y: ops.where(is_running, y, ops.zeros_like(y)), output)


def _lengths(sequence_length: Any) -> Tensor:
    return ops.ensure_shape(ops.cast(sequence_length, dtypes.int32), [None])


def static_rnn(
    cell: RNNCell,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """Run a cell on a list of [batch, features] inputs. Returns the outputs and the last state."""
    if not isinstance(inputs, list | tuple) or not inputs:
        raise TypeError(f"static_rnn needs a list of one or more inputs, but got {inputs!r}")
    with variable_scope(scope or "rnn", values=inputs) as inside:
        state = _first_state(cell, initial_state, dtype, ops.shape(nest.flatten(inputs)[0])[0])
        outputs, lengths = [], None if sequence_length is None else _lengths(sequence_length)
        for time, x in enumerate(inputs):
            state, output = _step(cell, state, x, None if lengths is None else time < lengths)
            outputs.append(output)
            inside.reuse_variables()
        return outputs, state


def _swapped(x: Any) -> Tensor:
    x = ops.convert_to_tensor(x)
    if x.dims is not None:
        return ops.transpose(x, [1, 0, *range(2, len(x.dims))])
    sizes = ops.shape(x)
    rows = ops.reshape(x, [sizes[0], sizes[1], ops.reduce_prod(sizes[2:])])
    return ops.reshape(_swapped(rows), ops.concat([sizes[1::-1], sizes[2:]], 0))


def dynamic_rnn(
    cell: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """Run a cell on [batch, time, features], or with `time_major`, time first. Returns as `static_rnn`."""
    with variable_scope(scope or "rnn", values=[inputs]):
        steps = nest.map_leaves(ops.convert_to_tensor if time_major else _swapped, inputs)
        length, batch = ops.unstack(ops.shape(nest.flatten(steps)[0])[:2], 2)
        masks = (
            []
            if sequence_length is None
            else [ops.range(length)[:, None] < _lengths(sequence_length)]
        )

        def step(state: Any, slices: Any) -> tuple[Any, Any]:
            after, output = _step(cell, state, slices[0], slices[1] if masks else None)
            for new, old in zip(nest.flatten(after), nest.flatten(state), strict=True):
                if isinstance(new, Tensor):
                    new.set_shape(old.dims)
            forms.append(after if isinstance(state, list | tuple) else state)
            return after, output

        forms: list[
            Any
        ] = []  # the cell's own containers, such as an LSTMStateTuple for a plain pair
        state, outputs = sweep(
            step, _first_state(cell, initial_state, dtype, batch), [steps, *masks]
        )
        state = nest.rebuild(forms[0], iter(nest.flatten_like(forms[0], state)))
        return outputs if time_major else nest.map_leaves(_swapped, outputs), state


def _backwards(x: Any, lengths: Any, time_axis: int) -> Tensor:
    if lengths is None:
        return ops.reverse(x, [time_axis])
    return ops.reverse_sequence(x, lengths, time_axis, 1 - time_axis)


def bidirectional_dynamic_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """`dynamic_rnn` forwards and backwards. Returns both outputs, and both last states."""

    def turned(value: Any) -> Any:
        return nest.map_leaves(lambda x: _backwards(x, sequence_length, int(not time_major)), value)

    with variable_scope(scope or "bidirectional_rnn", values=[inputs]):
        (ahead, first), (back, second) = (
            dynamic_rnn(cell, x, sequence_length, state, dtype, time_major=time_major, scope=name)
            for name, cell, x, state in (
                ("fw", cell_fw, inputs, initial_state_fw),
                ("bw", cell_bw, turned(inputs), initial_state_bw),
            )
        )
        return (ahead, turned(back)), (first, second)


def static_bidirectional_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """`static_rnn` forwards and backwards. Returns the outputs joined, and each last state."""

    def turned(steps: Sequence[Any]) -> Sequence[Any]:
        if sequence_length is None:
            return steps[::-1]
        return ops.unstack(_backwards(ops.stack(steps), sequence_length, 0))

    with variable_scope(scope or "bidirectional_rnn", values=inputs):
        ahead, first = static_rnn(cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw")
        back, second = static_rnn(
            cell_bw, turned(inputs), initial_state_bw, dtype, sequence_length, "bw"
        )
        return (
            [ops.concat(pair, -1) for pair in zip(ahead, turned(back), strict=True)],
            first,
            second,
        )
