"""Decoders, the loop that runs them, and the loss of what they give."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import headrace as hr

from ...._src.graph import nest
from ....nn._rnn import held
from .._legacy import map_structure
from .wrappers import transpose_batch_time

__all__ = ["BasicDecoder", "BasicDecoderOutput", "Decoder", "dynamic_decode", "sequence_loss"]


class Decoder:
    """`initialize` gives (finished, inputs, state), and `step` gives (outputs, state, inputs, finished)."""

    tracks_own_finished = False

    def initialize(self, name: str | None = None) -> Any:
        raise NotImplementedError

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        raise NotImplementedError

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> Any:
        return outputs, final_state


class BasicDecoderOutput(NamedTuple):
    rnn_output: Any
    sample_id: Any


class BasicDecoder(Decoder):
    def __init__(
        self, cell: Any, helper: Any, initial_state: Any, output_layer: Any = None
    ) -> None:
        self._cell, self._helper, self._initial_state, self._output_layer = (
            cell,
            helper,
            initial_state,
            output_layer,
        )

    @property
    def batch_size(self) -> Any:
        return self._helper.batch_size

    @property
    def output_size(self) -> Any:
        layer = self._output_layer
        return BasicDecoderOutput(
            hr.TensorShape([layer.units]) if layer else self._cell.output_size,
            self._helper.sample_ids_shape,
        )

    @property
    def output_dtype(self) -> Any:
        dtype = hr.convert_to_tensor(nest.flatten(self._initial_state)[0]).dtype
        return BasicDecoderOutput(
            nest.map_leaves(lambda _: dtype, self._cell.output_size), self._helper.sample_ids_dtype
        )

    def initialize(self, name: str | None = None) -> Any:
        return *self._helper.initialize(), self._initial_state

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        outputs, state = self._cell(inputs, state)
        outputs = self._output_layer(outputs) if self._output_layer else outputs
        ids = self._helper.sample(time=time, outputs=outputs, state=state)
        finished, inputs, state = self._helper.next_inputs(
            time=time, outputs=outputs, state=state, sample_ids=ids
        )
        return BasicDecoderOutput(outputs, ids), state, inputs, finished


def _shaped_like(old: Any, new: Any) -> Any:
    """A loop keeps its state's static shapes, of which the start may know more than the step."""
    if isinstance(old, hr.Tensor):
        new = hr.convert_to_tensor(new)
        new.set_shape(old.shape)
    return new


def dynamic_decode(
    decoder: Any,
    output_time_major: bool = False,
    impute_finished: bool = False,
    maximum_iterations: Any = None,
    parallel_iterations: int = 32,
    swap_memory: bool = False,
    scope: Any = None,
) -> tuple[Any, Any, hr.Tensor]:
    """Step until every sequence has finished. Returns the outputs, the last state and the lengths."""

    def step(time: Any, arrays: Any, state: Any, inputs: Any, finished: Any, lengths: Any) -> Any:
        outputs, after, following, ended = decoder.step(time, inputs, state)
        if impute_finished:
            outputs = nest.map_leaves(lambda x: hr.where(finished, hr.zeros_like(x), x), outputs)
            after = map_structure(functools.partial(held, ~finished), after, state)
        ended = ended if decoder.tracks_own_finished else hr.logical_or(ended, finished)
        carried = after, following, ended, hr.where_v2(finished, lengths, time + 1)
        arrays = map_structure(lambda array, x: array.write(time, x), arrays, outputs)
        return (
            time + 1,
            arrays,
            *map_structure(_shaped_like, (state, inputs, finished, lengths), carried),
        )

    with hr.variable_scope(scope, "decoder"):
        finished, inputs, state = decoder.initialize()
        arrays = nest.map_leaves(
            lambda dtype: hr.TensorArray(dtype, 0, dynamic_size=True), decoder.output_dtype
        )
        start = hr.constant(0), arrays, state, inputs, finished, hr.zeros_like(finished, hr.int32)
        _, arrays, state, _, _, lengths = hr.while_loop(
            lambda *values: ~hr.reduce_all(values[4]),
            step,
            start,
            maximum_iterations=maximum_iterations,
        )
        outputs = nest.map_leaves(lambda array: array.stack(), arrays)
        outputs, state = decoder.finalize(outputs, state, lengths)
        return (
            outputs if output_time_major else nest.map_leaves(transpose_batch_time, outputs),
            state,
            lengths,
        )


def sequence_loss(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: Callable[..., Any] | None = None,
    name: str | None = None,
    *,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
) -> hr.Tensor:
    """The weighted cross-entropy of [batch, time, classes] logits."""
    averaged = [
        axis for axis, on in enumerate((average_across_batch, average_across_timesteps)) if on
    ]
    summed = [axis for axis, on in enumerate((sum_over_batch, sum_over_timesteps)) if on]
    if averaged and summed:
        raise ValueError("sequence_loss can average or sum, but not both")
    function = softmax_loss_function or hr.nn.sparse_softmax_cross_entropy_with_logits
    rows = hr.reshape(logits, [-1, hr.shape(logits)[2]])
    total = (
        hr.reshape(function(labels=hr.reshape(targets, [-1]), logits=rows), hr.shape(logits)[:2])
        * weights
    )
    if averaged:
        total = hr.divide_no_nan(hr.reduce_sum(total, averaged), hr.reduce_sum(weights, averaged))
    elif summed:  # over the number of weights that count, where an average is over their sum
        total = hr.divide_no_nan(
            hr.reduce_sum(total, summed), hr.cast(hr.count_nonzero(weights, summed), total.dtype)
        )
    return hr.identity(total, name or "sequence_loss")
