"""`contrib.rnn`, `crf`, `seq2seq` and `legacy_seq2seq`."""

import numpy as np
import tensorflow as tf
from common import rng
from table import batch, case, cases, fed, positive, run_cases, x
from tensorflow.contrib import crf, legacy_seq2seq, rnn, seq2seq


def lengths():
    return fed([3, 2], static=[None])


def ran(cell, inputs=None):
    return tf.nn.dynamic_rnn(
        cell, batch(2, 3, 2) if inputs is None else inputs, lengths(), dtype=tf.float32
    )


def gru(units=2):
    return rnn.GRUCell(units)


cases(
    layer_norm_lstm=lambda: ran(rnn.LayerNormBasicLSTMCell(3)),
    layer_norm_lstm_off=lambda: ran(rnn.LayerNormBasicLSTMCell(2, layer_norm=False)),
    nas=lambda: ran(rnn.NASCell(3, 2, True)),
    coupled=lambda: ran(rnn.CoupledInputForgetGateLSTMCell(3, True, num_proj=2, proj_clip=0.1)),
    ugrnn=lambda: ran(rnn.UGRNNCell(2)),
    intersection=lambda: ran(rnn.IntersectionRNNCell(3, 3)),
    grouped=lambda: ran(rnn.GLSTMCell(4, num_proj=2, number_of_groups=2)),
    phased=lambda: rnn.PhasedLSTMCell(4, True)((positive(3, 1), x(3, 2)), (x(3, 4), x(3, 4))),
    sru=lambda: ran(rnn.SRUCell(3)),
    independent=lambda: ran(
        rnn.MultiRNNCell([rnn.IndRNNCell(2), rnn.IndyGRUCell(2), rnn.IndyLSTMCell(2)])
    ),
    block_lstm=lambda: ran(rnn.LSTMBlockCell(2, use_peephole=True)),
    block_gru=lambda: ran(rnn.MultiRNNCell([rnn.GRUBlockCell(2), rnn.GRUBlockCellV2(2)])),
    conv_lstm=lambda: ran(
        rnn.Conv2DLSTMCell(input_shape=[3, 2, 1], output_channels=2, kernel_shape=[2, 2]),
        x(2, 3, 3, 2, 1),
    ),
    highway=lambda: ran(rnn.HighwayWrapper(gru(), False)),
    projections=lambda: ran(
        rnn.OutputProjectionWrapper(rnn.InputProjectionWrapper(gru(), 3, tf.tanh), 4)
    ),
    residual=lambda: ran(
        rnn.DeviceWrapper(rnn.ResidualWrapper(gru(), lambda a, b: a * b), "/cpu:0")
    ),
    attention_cell=lambda: ran(rnn.AttentionCellWrapper(rnn.BasicLSTMCell(2), 2)),
    fused=lambda: rnn.LSTMBlockFusedCell(2)(
        x(3, 2, 2), dtype=tf.float32, sequence_length=lengths()
    ),
    fused_reversed=lambda: rnn.TimeReversedFusedRNN(rnn.FusedRNNCellAdaptor(gru(), True))(
        x(3, 2, 2), dtype=tf.float32, sequence_length=lengths()
    ),
    stacked=lambda: rnn.stack_bidirectional_dynamic_rnn(
        [gru(), gru()], [gru(), gru()], batch(2, 3, 2), dtype=tf.float32, sequence_length=lengths()
    ),
    stacked_static=lambda: rnn.stack_bidirectional_rnn(
        [gru()], [gru()], [x(2, 2), x(2, 2)], dtype=tf.float32
    ),
    crf_likelihood=lambda: crf.crf_log_likelihood(
        x(4, 4, 3, static=[None, None, 3]),
        fed(rng.randint(3, size=(4, 4)), static=[None, None]),
        fed([4, 2, 1, 0]),
    ),
    crf_one_step=lambda: crf.crf_log_likelihood(
        x(2, 1, 3), fed([[0], [2]]), fed([1, 1]), fed(np.eye(3))
    ),
    crf_multitag=lambda: crf.crf_multitag_sequence_score(
        x(2, 3, 2), fed([[[True, False], [True, True], [False, True]]] * 2), lengths(), x(2, 2)
    ),
    crf_decode=lambda: crf.crf_decode(x(3, 5, 4, static=[None, None, 4]), x(4, 4), fed([5, 3, 1])),
    viterbi=lambda: [
        np.array(part)
        for part in crf.viterbi_decode(rng.normal(size=(5, 3)), rng.normal(size=(3, 3)))
    ],
    tile_batch=lambda: seq2seq.tile_batch((x(2, 2), batch(2)), 2),
    hardmax=lambda: seq2seq.hardmax(fed([[1.0, 3.0, 2.0]])),
    gather_tree=lambda: seq2seq.gather_tree(
        fed(rng.randint(6, size=(5, 2, 3))), fed(rng.randint(3, size=(5, 2, 3))), fed([5, 3]), 0
    ),
    monotonic=lambda: [
        seq2seq.monotonic_attention(positive(2, 3), positive(2, 3), mode)
        for mode in ("parallel", "recursive", "hard")
    ],
)


@case
def sequence_losses():
    given = x(2, 3, 4), fed(rng.randint(4, size=(2, 3))), fed([[1.0, 2, 0], [0.5, 0, 0]])
    pairs = [(a, b) for a in (False, True) for b in (False, True)]
    averages = [seq2seq.sequence_loss(*given, *pair) for pair in pairs]
    return averages, [
        seq2seq.sequence_loss(*given, False, False, sum_over_timesteps=a, sum_over_batch=b)
        for a, b in pairs
    ]


def table():
    return tf.get_variable("table", [5, 2])


def teacher():
    return seq2seq.TrainingHelper(batch(2, 3, 2), lengths())


def decoded(helper, cell=None, **options):
    cell = cell or rnn.LSTMCell(3)
    decoder = seq2seq.BasicDecoder(
        cell, helper, cell.zero_state(tf.size(lengths()), tf.float32), tf.layers.Dense(5)
    )
    return seq2seq.dynamic_decode(decoder, **options)


def attending(*kinds, size=2, cell_options=None, **options):
    mechanisms = [kind(3, batch(2, 4, 2), fed([4, 2], static=[None]), **options) for kind in kinds]
    cell = seq2seq.AttentionWrapper(
        gru(3), mechanisms if kinds[1:] else mechanisms[0], size, **(cell_options or {})
    )
    outputs, state, _ = decoded(teacher(), cell, impute_finished=True)
    return outputs, stacked(state)


def stacked(state):
    return tf.contrib.framework.nest.map_structure(
        lambda v: v.stack() if isinstance(v, tf.TensorArray) else v, state
    )


def searched(attends=False, **options):
    cell, size = rnn.LSTMCell(3), tf.size(lengths()) * 3
    if attends:
        memory, sizes = seq2seq.tile_batch((fed(rng.normal(size=(2, 4, 2))), fed([4, 2])), 3)
        cell = seq2seq.AttentionWrapper(
            cell, seq2seq.LuongAttention(3, memory, sizes), alignment_history=True
        )
    decoder = seq2seq.BeamSearchDecoder(
        cell,
        table() * 8,
        fed([1, 2], static=[None]),
        3,
        cell.zero_state(size, tf.float32),
        3,
        tf.layers.Dense(5),
        **options,
    )
    found = seq2seq.dynamic_decode(decoder, maximum_iterations=5)
    return tf.contrib.framework.nest.map_structure(tf.stop_gradient, stacked(found))


cases(
    training_helper=lambda: decoded(teacher()),
    imputed=lambda: decoded(
        seq2seq.TrainingHelper(x(3, 2, 2), lengths(), True),
        impute_finished=True,
        output_time_major=True,
        scope="d",
    ),
    greedy=lambda: decoded(
        seq2seq.GreedyEmbeddingHelper(table() * 8, fed([1, 2]), 3), maximum_iterations=4
    ),
    sampled_cold=lambda: decoded(
        seq2seq.SampleEmbeddingHelper(table(), fed([1, 2]), 3, 1e-6), maximum_iterations=3
    ),
    never_scheduled=lambda: decoded(
        seq2seq.ScheduledEmbeddingTrainingHelper(
            batch(2, 3, 2), lengths(), lambda ids: tf.one_hot(ids, 2), 0.0
        )
    ),
    always_scheduled=lambda: decoded(
        seq2seq.ScheduledOutputTrainingHelper(
            batch(2, 3, 5), lengths(), 1.0, auxiliary_inputs=batch(2, 3, 1)
        )
    ),
    inference_helper=lambda: decoded(
        seq2seq.InferenceHelper(tf.tanh, [5], tf.float32, x(2, 5), lambda y: y[:, 0] > 0),
        maximum_iterations=3,
    ),
    luong=lambda: attending(
        seq2seq.LuongAttention, scale=True, cell_options={"alignment_history": True}
    ),
    bahdanau=lambda: attending(
        seq2seq.BahdanauAttention, size=None, cell_options={"output_attention": False}
    ),
    bahdanau_normalized=lambda: attending(seq2seq.BahdanauAttention, normalize=True),
    two_mechanisms=lambda: attending(
        seq2seq.BahdanauAttention, seq2seq.LuongAttention, size=[1, 2]
    ),
    bahdanau_monotonic=lambda: attending(seq2seq.BahdanauMonotonicAttention),
    luong_monotonic=lambda: attending(seq2seq.LuongMonotonicAttention, mode="recursive"),
    beam_search=searched,
    beam_search_length_penalty=lambda: searched(length_penalty_weight=2.0),
    beam_search_coverage=lambda: searched(True, coverage_penalty_weight=0.3),
)


def steps():
    return [batch(2, 2) for _ in range(2)]


def ids():
    return [fed(rng.randint(4, size=2)) for _ in range(2)]


old = legacy_seq2seq
cases(
    basic_seq2seq=lambda: old.basic_rnn_seq2seq(steps(), steps(), gru()),
    tied_seq2seq=lambda: old.tied_rnn_seq2seq(steps(), steps(), gru(), lambda y, n: y * n),
    embedding_seq2seq=lambda: old.embedding_rnn_seq2seq(
        ids(), ids(), rnn.MultiRNNCell([gru(), gru()]), 4, 5, 3
    ),
    embedding_seq2seq_told=lambda: old.embedding_rnn_seq2seq(
        ids(), ids(), rnn.BasicLSTMCell(2), 4, 5, 3, feed_previous=fed(True)
    ),
    embedding_tied=lambda: old.embedding_tied_rnn_seq2seq(
        ids(), ids(), gru(), 4, 3, feed_previous=True
    ),
    one2many=lambda: old.one2many_rnn_seq2seq(
        ids(), {"a": ids()}, gru(), {"a": gru()}, 4, {"a": 5}, 2, True
    ),
    attention_decoder=lambda: old.attention_decoder(steps(), x(2, 2), x(2, 3, 2), gru(), 3, 2),
    attention_seq2seq=lambda: old.embedding_attention_seq2seq(
        ids(),
        ids(),
        rnn.BasicLSTMCell(2),
        4,
        5,
        3,
        1,
        (fed(rng.normal(size=(2, 5))), fed(np.zeros(5))),
        True,
        initial_state_attention=True,
    ),
)


@case
def buckets():
    def model(read, written):
        return old.embedding_attention_seq2seq(read, written, gru(), 4, 4, 2)

    return old.model_with_buckets(
        ids(), ids(), ids(), [fed([1.0, 0.5])] * 2, [(1, 1), (2, 2)], model
    )


run_cases()
