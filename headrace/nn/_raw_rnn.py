"""Running a cell on inputs that a function chooses step by step, as a decoder does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._src.function.carrying import converted
from .._src.function.loop import while_loop
from .._src.function.tensor_array import TensorArray
from .._src.graph import nest, ops
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import variable_scope
from .._src.shape import algebra
from .._src.shape.tensor_shape import as_dims
from ._rnn import held
from .rnn_cell import RNNCell


def raw_rnn(
    cell: RNNCell,
    loop_fn: Callable[[Tensor, Any, Any, Any], tuple[Any, Any, Any, Any, Any]],
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """Run a cell until every sequence has finished. Returns the emitted `TensorArray`s and both states.

    `loop_fn(time, cell_output, cell_state, loop_state)` returns `(finished, next_input,
    next_cell_state, emit_output, next_loop_state)`. It is first called with time 0 and three Nones,
    when `emit_output` is None, or shows the form of one sequence's output, with no batch axis.
    A sequence that has finished emits zeros and keeps its state.
    """
    if not callable(loop_fn):
        raise TypeError(f"loop_fn must be a function, but got {loop_fn!r}")
    with variable_scope(scope or "rnn"):
        start = ops.constant(0)
        finished, inputs, state, example, extra = loop_fn(start, None, None, None)
        if state is None:
            raise ValueError("at time 0, loop_fn must return the cell's initial state")
        finished, inputs, state = (
            ops.convert_to_tensor(finished),
            converted(inputs),
            converted(state),
        )
        batch = None
        for x in nest.flatten(inputs):
            (batch,) = algebra.merge((batch,), x.dims and x.dims[:1]) or (None,)
        if example is None:
            form, dtype = cell.output_size, nest.flatten(state)[0].dtype
            kinds = [(dtype, _dims_of(size)) for size in nest.flatten(form)]
        else:
            form = converted(example)
            kinds = [(x.dtype, x.dims) for x in nest.flatten(form)]
        arrays = [
            TensorArray(dtype, 0, True, element_shape=None if dims is None else (batch, *dims))
            for dtype, dims in kinds
        ]

        def step(time: Tensor, finished: Tensor, inputs: Any, *rest: Any) -> Any:
            arrays, state, kept = rest
            output, after = cell(inputs, state)
            ends, inputs, after, emitted, more = loop_fn(
                time + 1, output, after, kept[0] if kept else None
            )
            is_running = ~finished
            arrays = [
                array.write(time, held(is_running, y, ops.zeros_like(y)))
                for array, y in zip(arrays, nest.flatten_like(form, emitted), strict=True)
            ]
            pairs = zip(nest.flatten_like(state, after), nest.flatten(state), strict=True)
            after = nest.rebuild(state, (held(is_running, new, old) for new, old in pairs))
            if more is not None and not kept:
                raise ValueError("loop_fn must give a loop state at time 0 too, if it does later")
            kept = kept if more is None else [more]
            return time + 1, finished | ends, inputs, arrays, after, kept

        *_, arrays, state, kept = while_loop(
            lambda _, finished, *rest: ~ops.reduce_all(finished),
            step,
            (start, finished, inputs, arrays, state, [] if extra is None else [extra]),
        )
        return nest.rebuild(form, iter(arrays)), state, kept[0] if kept else None


def _dims_of(size: Any) -> algebra.Dims:
    return as_dims(size if hasattr(size, "__iter__") else [size])
