"""Connectionist temporal classification (Graves et al., 2006): its loss and its decoders."""

from __future__ import annotations

import math
from typing import Any

from .._ops.common import as_integers, checked, extent, scoped
from .._sparse.entries import as_sparse
from .._src.function.scanning import foldl
from .._src.graph import ops
from .._src.graph.ops.beams import CTCBeamSearch
from .._src.graph.ops.constants import either
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.dtypes import int32, int64
from ..sparse import SparseTensor, SparseTensorValue
from ._functions import log_softmax

__all__ = [
    "collapse_repeated", "ctc_beam_search_decoder", "ctc_greedy_decoder", "ctc_loss", "ctc_loss_v2",
    "ctc_unique_labels",
]  # fmt: skip

_NEVER = -1e30  # the logarithm of 0, kept finite so that no gradient is NaN


def _steps(inputs: Any, lengths: Any, time_major: bool = True) -> tuple[Tensor, Tensor]:
    """The logits with time first, and the lengths, checked against them."""
    x = ops.ensure_shape(inputs, [None] * 3)
    x = x if time_major else ops.transpose(x, [1, 0, 2])
    lengths = ops.reshape(as_integers(lengths), ops.shape(x)[1:2])
    fits = (lengths >= 0) & (lengths <= ops.shape(x)[0])
    return x, checked(
        lengths, fits, "a sequence length is negative, or more than the number of steps"
    )


def _later(x: Tensor, places: int, first: Any) -> Tensor:
    return ops.pad(x, [[0, 0], [places, 0]], constant_values=first)[:, :-places]


def _is_change(labels: Tensor) -> Tensor:
    return ops.not_equal(labels, _later(labels, 1, 0)) | ops.equal(
        ops.range(ops.shape(labels)[1]), 0
    )


def _packed(labels: Tensor, keep: Tensor) -> SparseTensor:
    """The kept labels of each row, moved to its front."""
    counts, places = ops.cumsum(ops.cast(keep, int64), 1), ops.where(keep)
    indices = ops.stack([places[:, 0], ops.gather_nd(counts, places) - 1], 1)
    sizes = [ops.shape(labels, out_type=int64)[0], extent(indices[:, 1])]
    return SparseTensor(indices, ops.gather_nd(labels, places), sizes)


def _padded(labels: SparseTensor, batch: Tensor) -> tuple[Tensor, Tensor]:
    """A row of labels for each sequence, in the order of the entries, and their numbers."""
    rows = ops.cast(labels.indices[:, 0], int32)
    rows = checked(rows, rows[:-1] <= rows[1:], "the labels must be in row-major order")
    counts = ops.scatter_nd(rows[:, None], ops.ones_like(rows), [batch])
    columns = ops.range(ops.size(rows)) - ops.gather(ops.cumsum(counts, exclusive=True), rows)
    return ops.scatter_nd(
        ops.stack([rows, columns], 1), labels.values, [batch, extent(columns)]
    ), counts


@scoped
def collapse_repeated(
    labels: Any, seq_length: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Padded rows of labels with each run of equals made one, and their new lengths."""
    labels, lengths = ops.ensure_shape(labels, [None, None]), ops.convert_to_tensor(seq_length)
    keep = _is_change(labels) & ops.sequence_mask(lengths, ops.shape(labels)[1])
    merged, counts = _padded(_packed(labels, keep), ops.shape(labels)[0])
    return merged, ops.cast(counts, lengths.dtype)


@scoped
def ctc_unique_labels(labels: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """`unique` of each row, with the values padded by zeros."""
    x = ops.ensure_shape(as_integers(labels, int64), [None, None])
    firsts = ops.argmax(ops.cast(ops.equal(x[:, :, None], x[:, None]), int32), 2)
    is_first = ops.equal(firsts, ops.range(ops.shape(x)[1], dtype=int64))
    places = ops.gather(ops.cumsum(ops.cast(is_first, int64), 1) - 1, firsts, batch_dims=1)
    rows = ops.range(ops.shape(x)[0], dtype=int64)[:, None] + ops.zeros_like(x)
    values = ops.tensor_scatter_nd_update(ops.zeros_like(x), ops.stack([rows, places], 2), x)
    return values, ops.cast(places, int32)


def _loss(
    x: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, blank: Tensor, merges: bool
) -> Tensor:
    """The forward algorithm, over states that are the labels with blanks around each."""
    time, batch, classes = ops.unstack(ops.shape(x))
    is_label = ops.sequence_mask(counts, ops.shape(labels)[1])
    is_valid = ~is_label | ((labels >= 0) & (labels < classes) & ops.not_equal(labels, blank))
    labels = checked(
        ops.where_v2(is_label, labels, blank), is_valid, "a label is the blank, or no class"
    )
    pairs = ops.stack([labels, blank + ops.zeros_like(labels)], 2)
    states = ops.pad(
        ops.reshape(pairs, [batch, 2 * ops.shape(labels)[1]]),
        [[0, 0], [1, 0]],
        constant_values=blank,
    )
    is_blank = ops.equal(states, blank)
    may_stay = is_blank | merges
    may_skip = ~is_blank & (ops.not_equal(states, _later(states, 2, -1)) | (not merges))
    is_running = ops.range(time)[:, None] < lengths
    logs = log_softmax(
        ops.where_v2(is_running[..., None], ops.cast(x, dtypes.accumulator(x.dtype)), 0)
    )
    columns = ops.range(batch)[:, None] * classes + states
    emitted = ops.maximum(
        ops.gather(ops.reshape(logs, [time, batch * classes]), columns, axis=1), _NEVER
    )

    def step(chances: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
        ways = [
            ops.where_v2(may_stay, chances, _NEVER),
            _later(chances, 1, _NEVER),
            ops.where_v2(may_skip, _later(chances, 2, _NEVER), _NEVER),
        ]
        top = ops.stop_gradient(ops.maximum(ops.maximum(ways[0], ways[1]), ways[2]))
        after = ops.log(ops.add_n([ops.exp(way - top) for way in ways])) + top + turn[0]
        return ops.ensure_shape(ops.where_v2(turn[1][:, None], after, chances), chances.dims)

    places = ops.range(ops.shape(states)[1]) + ops.zeros_like(states)
    last = foldl(step, (emitted, is_running), ops.cast(places > 0, logs.dtype) * _NEVER)
    is_end = ops.equal((places + 1) // 2, counts[:, None])
    total = ops.reduce_logsumexp(ops.where_v2(is_end, last, _NEVER), 1)
    return ops.cast(ops.where_v2(total < _NEVER / 2, math.inf, 0 - total), x.dtype)


def _sparse_loss(
    labels: Any,
    x: Tensor,
    lengths: Tensor,
    blank: Tensor,
    collapses: bool,
    merges: bool,
    ignores: bool,
) -> Tensor:
    dense, counts = _padded(as_sparse(labels), ops.shape(x)[1])
    dense = as_integers(dense)
    if collapses:
        dense, counts = collapse_repeated(dense, counts)
    is_skipped = ops.equal(lengths, 0) | ((counts > lengths) & ignores)
    counts = checked(
        counts, is_skipped | (counts <= lengths), "a sequence has fewer steps than labels"
    )
    return ops.where_v2(is_skipped, 0, _loss(x, lengths, dense, counts, blank, merges))


def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Tensor:
    """The negative log-likelihood of each row of sparse `labels`. The last class is the blank.

    It is infinite, with no gradient, if repeated labels leave no room for the blanks between them.
    """
    with name_scope("CTCLoss", None, [inputs, logits]):
        x, lengths = _steps(either("logits", logits, "inputs", inputs), sequence_length, time_major)
        options = (
            preprocess_collapse_repeated,
            ctc_merge_repeated,
            ignore_longer_outputs_than_inputs,
        )
        return _sparse_loss(labels, x, lengths, ops.shape(x)[2] - 1, *options)


def _blank(index: Any, x: Tensor) -> Tensor:
    index, classes = as_integers(index), ops.shape(x)[2]
    return checked(
        index % classes, (index >= -classes) & (index < classes), "blank_index is no class"
    )


@scoped
def ctc_loss_v2(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: str | None = None,
) -> Tensor:
    """`ctc_loss` for padded labels, with class 0 as the blank by default. `unique` is a hint."""
    x, lengths = _steps(logits, logit_length, logits_time_major)
    if isinstance(labels, SparseTensor | SparseTensorValue):
        if blank_index is None:
            raise ValueError("sparse labels need a blank_index")
        return _sparse_loss(labels, x, lengths, _blank(blank_index, x), False, True, False)
    labels, counts = ops.ensure_shape(as_integers(labels), [None, None]), as_integers(label_length)
    counts = checked(
        counts, (counts >= 0) & (counts <= ops.shape(labels)[1]), "a label_length is out of range"
    )
    return _loss(
        x, lengths, labels, counts, _blank(0 if blank_index is None else blank_index, x), True
    )


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: Any = None
) -> tuple[list[SparseTensor], Tensor]:
    """The best class of each step, less blanks, in a list of one; and minus the sums of their logits."""
    with name_scope("CTCGreedyDecoder", None, [inputs]):
        x, lengths = _steps(inputs, sequence_length)
        best, is_running = (
            ops.transpose(ops.argmax(x, 2)),
            ops.sequence_mask(lengths, ops.shape(x)[0]),
        )
        blank = ops.cast(_blank(-1 if blank_index is None else blank_index, x), int64)
        keep = is_running & ops.not_equal(best, blank) & (_is_change(best) | (not merge_repeated))
        logits = ops.where_v2(is_running, ops.transpose(ops.reduce_max(x, 2)), 0)
        return [_packed(best, keep)], ops.stop_gradient(0 - ops.reduce_sum(logits, 1, True))


def ctc_beam_search_decoder(
    inputs: Any,
    sequence_length: Any,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> tuple[list[SparseTensor], Tensor]:
    """The `top_paths` likeliest labellings that a beam finds, and their log-probabilities.

    `merge_repeated` also merges equal labels that had a blank between them.
    """
    if not 1 <= top_paths <= beam_width:
        raise ValueError(
            f"top_paths must be from 1 to beam_width, {beam_width}, but is {top_paths}"
        )
    with name_scope("CTCBeamSearchDecoder", None, [inputs]):
        x, lengths = _steps(inputs, sequence_length)
        search = CTCBeamSearch(int(beam_width), int(top_paths))
        paths, scores = ops.graph_of([x]).add_op(search, [log_softmax(x), lengths]).outputs
        return [
            _packed(path, (path >= 0) & (_is_change(path) | (not merge_repeated)))
            for path in ops.unstack(paths)
        ], scores
