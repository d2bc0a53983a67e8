"""Beam search, with the length and coverage penalties of Wu et al. (2016)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import headrace as hr

from ...._src.function.sweeping import sweep
from ...._src.graph import nest
from .attention import AttentionWrapperState
from .decoding import Decoder
from .helpers import embedder

__all__ = [
    "BeamSearchDecoder",
    "BeamSearchDecoderOutput",
    "BeamSearchDecoderState",
    "FinalBeamSearchDecoderOutput",
    "gather_tree",
    "tile_batch",
]


class BeamSearchDecoderState(NamedTuple):
    cell_state: Any
    log_probs: Any
    finished: Any
    lengths: Any
    accumulated_attention_probs: Any


class BeamSearchDecoderOutput(NamedTuple):
    scores: Any
    predicted_ids: Any
    parent_ids: Any


class FinalBeamSearchDecoderOutput(NamedTuple):
    predicted_ids: Any
    beam_search_decoder_output: Any


def _sizes(x: Any) -> list[Any]:
    return list(hr.unstack(hr.shape(x)))


def _picked(x: Any, beams: Any) -> hr.Tensor:
    return hr.gather(x, beams, axis=1, batch_dims=1)


def tile_batch(t: Any, multiplier: Any, name: str | None = None) -> Any:
    """Each row `multiplier` times over, for each tensor of a nesting."""

    def tiled(x: Any) -> hr.Tensor:
        x = hr.convert_to_tensor(x)
        rows, *rest = _sizes(x)
        return hr.reshape(
            hr.tile(x[:, None], [1, multiplier] + [1] * len(rest)), [rows * multiplier, *rest]
        )

    with hr.name_scope(name, "tile_batch"):
        return nest.map_leaves(tiled, t)


def gather_tree(
    step_ids: Any,
    parent_ids: Any,
    max_sequence_lengths: Any,
    end_token: Any,
    name: str | None = None,
) -> hr.Tensor:
    """Whole [time, batch, beam] sequences, by following parents back. After an end token, all are."""
    ids, parents = hr.convert_to_tensor(step_ids), hr.convert_to_tensor(parent_ids)
    length, batch, width = _sizes(ids)
    is_inside = (hr.range(length)[:, None] < max_sequence_lengths)[:, :, None]

    def back(beams: Any, step: Any) -> Any:
        return hr.where_v2(step[2], _picked(step[1], beams), beams), hr.where_v2(
            step[2], _picked(step[0], beams), end_token
        )

    _, found = sweep(
        back,
        hr.tile(hr.range(width)[None], [batch, 1]),
        [x[::-1] for x in (ids, parents, is_inside)],
    )
    found = found[::-1]
    ends = hr.cumsum(hr.cast(hr.equal(found, end_token), hr.int32), 0)
    return hr.where_v2(ends > 0, end_token, found, name)


def _has_beams(x: Any) -> bool:
    return not isinstance(x, hr.TensorArray) and hr.convert_to_tensor(x).shape.rank != 0


def _attention_of(cell_state: Any) -> Any:
    """The mean of the alignments in a cell's state."""
    states = (
        [cell_state]
        if isinstance(cell_state, AttentionWrapperState) or not isinstance(cell_state, tuple)
        else cell_state
    )
    found = [
        x
        for state in states
        if isinstance(state, AttentionWrapperState)
        for x in nest.flatten(state.alignments)
    ]
    if not found:
        raise ValueError("a coverage penalty needs a cell with attention")
    return hr.add_n(found) / len(found)


class BeamSearchDecoder(Decoder):
    """The cell's state and any memory must have been through `tile_batch`."""

    tracks_own_finished = True

    def __init__(
        self,
        cell: Any,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        initial_state: Any,
        beam_width: int,
        output_layer: Any = None,
        length_penalty_weight: Any = 0.0,
        coverage_penalty_weight: Any = 0.0,
        reorder_tensor_arrays: bool = True,
    ) -> None:
        self._cell, self._embedding_fn, self._output_layer = cell, embedder(embedding), output_layer
        self._start_tokens = hr.ensure_shape(hr.convert_to_tensor(start_tokens, hr.int32), [None])
        self._end_token = hr.ensure_shape(hr.convert_to_tensor(end_token, hr.int32), [])
        self._batch_size, self._beam_width = hr.size(self._start_tokens), beam_width
        self._length_weight, self._coverage_weight = length_penalty_weight, coverage_penalty_weight
        self._has_coverage = hr.get_static_value(hr.convert_to_tensor(coverage_penalty_weight)) != 0
        self._reorders = reorder_tensor_arrays
        self._initial_cell_state = self._split(initial_state)

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def output_size(self) -> Any:
        return BeamSearchDecoderOutput(*[hr.TensorShape([self._beam_width])] * 3)

    @property
    def output_dtype(self) -> Any:
        return BeamSearchDecoderOutput(
            nest.flatten(self._initial_cell_state)[0].dtype, hr.int32, hr.int32
        )

    def _reshaped(self, tree: Any, leading: list[Any], replaced: int) -> Any:
        return nest.map_leaves(
            lambda x: hr.reshape(x, leading + _sizes(x)[replaced:]) if _has_beams(x) else x, tree
        )

    def _split(self, tree: Any) -> Any:
        return self._reshaped(tree, [self._batch_size, self._beam_width], 1)

    def _merged(self, tree: Any) -> Any:
        return self._reshaped(tree, [self._batch_size * self._beam_width], 2)

    def initialize(self, name: str | None = None) -> Any:
        cell_state = self._initial_cell_state
        # All beams start alike, so only the first counts.
        finished = hr.tile(hr.range(self._beam_width)[None] > 0, [self._batch_size, 1])
        log_probs = hr.where_v2(finished, -math.inf, hr.zeros([], self.output_dtype.scores))
        covered = _attention_of(cell_state) if self._has_coverage else ()
        state = BeamSearchDecoderState(
            cell_state, log_probs, finished, hr.zeros_like(finished, hr.int64), covered
        )
        return (
            finished,
            self._embedding_fn(hr.tile(self._start_tokens[:, None], [1, self._beam_width])),
            state,
        )

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        outputs, cell_state = self._split(
            self._cell(self._merged(inputs), self._merged(state.cell_state))
        )
        logits = self._output_layer(outputs) if self._output_layer else outputs
        dtype, count = logits.dtype, hr.shape(logits)[2]
        is_over, is_end = state.finished[:, :, None], hr.equal(hr.range(count), self._end_token)
        # A finished beam can only repeat the end token, and that is free.
        only_end = hr.where_v2(is_end, hr.zeros([], dtype), dtype.min)
        totals = state.log_probs[:, :, None] + hr.where_v2(
            is_over, only_end, hr.nn.log_softmax(logits)
        )
        lengths = hr.cast(state.lengths[:, :, None], dtype) + hr.cast(~is_over & ~is_end, dtype)
        scores = totals / ((5 + lengths) / 6) ** hr.cast(self._length_weight, dtype)
        covered = state.accumulated_attention_probs
        if self._has_coverage:
            covered += _attention_of(cell_state) * hr.cast(~is_over, dtype)
            shortfall = hr.log(
                hr.where_v2(hr.equal(covered, 0), hr.ones([], dtype), hr.minimum(covered, 1))
            )
            scores += (
                self._coverage_weight
                * hr.cast(is_over, dtype)
                * hr.reduce_sum(shortfall, 2, keepdims=True)
            )

        flat = [self._batch_size, self._beam_width * count]
        best, places = hr.nn.top_k(hr.reshape(scores, flat), self._beam_width)
        ids, parents = places % count, places // count
        cell_state, was_over, lengths, covered = nest.map_leaves(
            lambda x: _picked(x, parents) if _has_beams(x) else x,
            (cell_state, state.finished, state.lengths, covered),
        )
        finished = was_over | hr.equal(ids, self._end_token)
        after = BeamSearchDecoderState(
            cell_state,
            _picked(hr.reshape(totals, flat), places),
            finished,
            lengths + hr.cast(~was_over, hr.int64),
            covered,
        )
        following = self._embedding_fn(
            hr.where_v2(hr.reduce_all(finished), self._start_tokens[:, None], ids)
        )
        return BeamSearchDecoderOutput(best, ids, parents), after, following, finished

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> Any:
        longest = hr.cast(hr.reduce_max(final_state.lengths, 1), hr.int32)

        def reordered(array: Any) -> Any:
            if not isinstance(array, hr.TensorArray):
                return array
            x, own = array.stack(), hr.zeros_like(outputs.parent_ids) + hr.range(self._beam_width)
            is_inside = hr.range(hr.shape(own)[0])[:, None, None] < hr.cast(
                final_state.lengths, hr.int32
            )
            beams = hr.where_v2(is_inside, gather_tree(own, outputs.parent_ids, longest, -1), own)
            return hr.reshape(
                hr.gather(hr.reshape(x, [*_sizes(own), -1]), beams, axis=2, batch_dims=2),
                hr.shape(x),
            )

        if self._reorders:
            final_state = final_state._replace(
                cell_state=nest.map_leaves(reordered, final_state.cell_state)
            )
        ids = gather_tree(outputs.predicted_ids, outputs.parent_ids, longest, self._end_token)
        return FinalBeamSearchDecoderOutput(ids, outputs), final_state
