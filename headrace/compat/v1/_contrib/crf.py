"""A linear-chain conditional random field over [batch, time, tags] scores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import headrace as hr

from ...._src.function.sweeping import sweep

__all__ = [
    "CrfForwardRnnCell",
    "crf_binary_score",
    "crf_decode",
    "crf_log_likelihood",
    "crf_log_norm",
    "crf_multitag_sequence_score",
    "crf_sequence_score",
    "crf_unary_score",
    "viterbi_decode",
]


def _total(scores: hr.Tensor, lengths: Any) -> hr.Tensor:
    return hr.reduce_sum(scores * hr.sequence_mask(lengths, hr.shape(scores)[1], scores.dtype), 1)


def crf_unary_score(tag_indices: Any, sequence_lengths: Any, inputs: Any) -> hr.Tensor:
    return _total(hr.gather(inputs, tag_indices, axis=2, batch_dims=2), sequence_lengths)


def crf_binary_score(tag_indices: Any, sequence_lengths: Any, transition_params: Any) -> hr.Tensor:
    tags = hr.convert_to_tensor(tag_indices)
    moves = hr.gather_nd(transition_params, hr.stack([tags[:, :-1], tags[:, 1:]], 2))
    return _total(moves, hr.convert_to_tensor(sequence_lengths) - 1)


def crf_sequence_score(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any
) -> hr.Tensor:
    return crf_unary_score(tag_indices, sequence_lengths, inputs) + crf_binary_score(
        tag_indices, sequence_lengths, transition_params
    )


class CrfForwardRnnCell(hr.nn.rnn_cell.RNNCell):
    """One step of the forward algorithm."""

    def __init__(self, transition_params: Any) -> None:
        super().__init__()
        self._transitions = hr.convert_to_tensor(transition_params)
        self.state_size = self.output_size = self._transitions.shape[0]

    def call(self, inputs: Any, state: Any) -> Any:
        return (inputs + hr.reduce_logsumexp(state[:, :, None] + self._transitions, 1),) * 2


def crf_log_norm(inputs: Any, sequence_lengths: Any, transition_params: Any) -> hr.Tensor:
    x, lengths = hr.convert_to_tensor(inputs), hr.convert_to_tensor(sequence_lengths)
    _, last = hr.nn.dynamic_rnn(
        CrfForwardRnnCell(transition_params), x[:, 1:], lengths - 1, x[:, 0]
    )
    return hr.where_v2(lengths > 0, hr.reduce_logsumexp(last, 1), 0)


def crf_multitag_sequence_score(
    inputs: Any, tag_bitmap: Any, sequence_lengths: Any, transition_params: Any
) -> hr.Tensor:
    """The log of the summed exponentials of the scores of all the sequences that the bitmap allows."""
    return crf_log_norm(
        hr.where_v2(tag_bitmap, inputs, -math.inf), sequence_lengths, transition_params
    )


def crf_log_likelihood(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any = None
) -> tuple[hr.Tensor, Any]:
    """Each sequence's log-likelihood, and the transitions, which are a new variable unless given."""
    x = hr.convert_to_tensor(inputs)
    if transition_params is None:
        transition_params = hr.get_variable("transitions", [x.shape[2], x.shape[2]])
    score = crf_sequence_score(x, tag_indices, sequence_lengths, transition_params)
    return score - crf_log_norm(x, sequence_lengths, transition_params), transition_params


def crf_decode(
    potentials: Any, transition_params: Any, sequence_length: Any
) -> tuple[hr.Tensor, hr.Tensor]:
    """The best tags, which are zero past each length, and their scores."""
    x = hr.transpose(potentials, [1, 0, 2])
    lengths = hr.maximum(hr.cast(sequence_length, hr.int32), 1)
    times = hr.range(hr.shape(x)[0])[:, None]

    def ahead(best: Any, step: Any) -> Any:
        scores = best[:, :, None] + transition_params
        # Past the end each tag points to itself, which carries the last tag back to its place.
        origins = hr.where_v2(
            step[1][:, None],
            hr.argmax(scores, 1, output_type=hr.int32),
            hr.range(hr.shape(best)[1]),
        )
        return hr.where_v2(step[1][:, None], step[0] + hr.reduce_max(scores, 1), best), origins

    def back(tags: Any, origins: Any) -> Any:
        return (hr.gather(origins, tags, axis=1, batch_dims=1),) * 2

    best, pointers = sweep(ahead, x[0], [x[1:], times[1:] < lengths])
    last = hr.argmax(best, 1, output_type=hr.int32)
    _, earlier = sweep(back, last, pointers[::-1])
    tags = hr.where_v2(times < lengths, hr.concat([earlier[::-1], last[None]], 0), 0)
    return hr.transpose(tags), hr.reduce_max(best, 1)


def viterbi_decode(score: Any, transition_params: Any) -> tuple[list[int], Any]:
    """`crf_decode` of one sequence, in NumPy."""
    best, pointers = score[0], []
    for row in score[1:]:
        scores = best[:, None] + transition_params
        best = row + scores.max(0)
        pointers.append(scores.argmax(0))
    tags = [int(np.argmax(best))]
    for origins in reversed(pointers):
        tags.append(int(origins[tags[-1]]))
    return tags[::-1], np.max(best)
