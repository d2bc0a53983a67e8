"""Candidate sampling, CTC and statistics."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import batch, case, cases, fails, fed, feeds, positive, rng, run_cases, started, x

tf.disable_v2_behavior()
nn = tf.nn


def true():
    return fed([[1, 4], [0, 2], [3, 3]], tf.int64)


for name in ("nce_loss", "sampled_softmax_loss"):

    def sampled(name=name):
        drawn = fed([4, 5, 0], tf.int64), fed(rng.uniform(0.1, 1, (3, 2))), fed([0.5, 0.2, 0.9])
        return [
            getattr(nn, name)(x(6, 2), x(6), true(), batch(3, 2), 3, 6, 2, drawn, removes)
            for removes in (False, True)
        ]

    cases(**{name: sampled})


def labels(*rows):
    indices = [[n, place] for n, row in enumerate(rows) for place in range(len(row))]
    shape = [len(rows), max(map(len, rows))]
    return tf.SparseTensor(fed(indices, tf.int64), fed([v for row in rows for v in row]), shape)


def decoded(result):
    paths, scores = result
    return [(path.indices, path.values, path.dense_shape) for path in paths], scores


def logits():
    return fed(rng.normal(size=(7, 3, 4)) * 2)


@case
def expected_counts():
    weights = {"unigrams": [3.0, 1.0, 4.0, 2.0], "distortion": 0.75, "num_reserved_ids": 1}
    return (
        nn.uniform_candidate_sampler(true(), 2, 3, False, 5)[1],
        nn.log_uniform_candidate_sampler(true(), 2, 3, False, 5)[1],
        nn.fixed_unigram_candidate_sampler(true(), 2, 3, False, 5, **weights)[1],
        nn.all_candidate_sampler(true(), 2, 5, True),
        tf.sort(nn.log_uniform_candidate_sampler(true(), 2, 5, True, 5)[0]),
    )


@case
def learned_counts():
    with (
        tf.Graph().as_default()
    ):  # headrace keeps the counts in a variable, and TensorFlow does not
        counts, sess = nn.learned_unigram_candidate_sampler(true(), 2, 3, False, 6)[1], started()
        return [sess.run(counts, feeds) for _ in range(3)]


@case
def ctc_dense():
    dense, counts, lengths = fed([[1, 2, 2], [2, 0, 0]]), fed([3, 1]), fed([5, 3])
    return (
        nn.ctc_loss_v2(dense, x(5, 2, 4), counts, lengths),
        nn.ctc_loss_v2(dense, x(2, 5, 4), counts, lengths, False, blank_index=-1),
        nn.ctc_loss_v2(labels([0, 3], [2]), x(5, 2, 4), None, lengths, blank_index=1),
    )


@case
def statistics():
    parts = nn.sufficient_statistics(batch(3, 2), [0], fed(0.5))
    return (
        parts[:3],
        nn.normalize_moments(*parts),
        nn.weighted_moments(x(3, 2), [0], positive(3, 1)),
    )


for name, options in {
    "ctc_loss": {},
    "ctc_collapsed": {"preprocess_collapse_repeated": True},
    "ctc_unmerged": {"ctc_merge_repeated": False},
}.items():
    cases(
        **{
            name: lambda o=options: nn.ctc_loss(
                labels([0, 1, 1], [2], [2, 0]), x(6, 3, 4), fed([6, 2, 4]), **o
            )
        }
    )

cases(
    accidental_hits=lambda: nn.compute_accidental_hits(true(), fed([4, 5, 0], tf.int64), 2),
    ctc_skipped=lambda: nn.ctc_loss(
        labels([0, 1, 2], [1], [1]), x(3, 3, 4), fed([2, 3, 0]), False, True, True, False
    ),
    ctc_no_path=lambda: nn.ctc_loss(labels([1, 1]), fed(np.zeros((2, 1, 3))), fed([2])),
    ctc_refusals=lambda: (
        fails(lambda: nn.ctc_loss(labels([0, 1, 0]), x(2, 1, 3), fed([2]))),
        fails(lambda: nn.ctc_loss(labels([0]), x(2, 1, 3), fed([3]))),
        fails(lambda: nn.ctc_loss(labels([2, 0]), x(4, 1, 3), fed([4]))),
        fails(lambda: nn.ctc_beam_search_decoder(logits(), fed([7, 4, 6]), 2, 3)),
    ),
    greedy=lambda: [
        decoded(nn.ctc_greedy_decoder(logits(), fed([7, 0, 5]), *more))
        for more in ([], [False], [True, 0])
    ],
    beam=lambda: decoded(nn.ctc_beam_search_decoder(logits(), fed([7, 4, 6]), top_paths=2)),
    narrow_beam=lambda: decoded(nn.ctc_beam_search_decoder_v2(logits(), fed([7, 4, 6]), 3, 2)),
    label_helpers=lambda: (
        nn.collapse_repeated(fed([[1, 1, 2, 2, 1], [0, 0, 3, 4, 5]]), fed([5, 3])),
        nn.ctc_unique_labels(fed([[3, 4, 4, 3], [1, 2, 0, 0]])),
    ),
    activations=lambda: (
        nn.crelu(x(2, 2)),
        nn.relu_layer(x(2, 2), x(2, 3), x(3)),
        nn.log_poisson_loss(fed([0.0, 1.0, 4.0]), x(3), True),
    ),
)

run_cases()
