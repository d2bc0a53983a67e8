"""Sparse tensors."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import case, cases, fails, fed, positive, run_cases, x

tf.disable_v2_behavior()

FIRST, SECOND = [[0, 1], [0, 3], [2, 0], [2, 3]], [[0, 1], [1, 1], [2, 2]]


def matrix(indices=FIRST, values=None, shape=(3, 4)):
    values = x(len(indices)) if values is None else values
    return tf.SparseTensor(fed(indices, tf.int64), values, shape)


def constant(indices=FIRST):
    """For the ops that have no gradient in TensorFlow."""
    return matrix(indices, fed(np.linspace(-2, 1, len(indices))))


def ids():
    return matrix(values=fed([4, 0, 2, 4], tf.int64))


def parts(*tensors):
    return [(t.indices, t.values, t.dense_shape) for t in tensors]


for combiner in ("sum", "mean", "sqrtn"):

    def lookup(combiner=combiner):
        table, weights = x(5, 2), matrix(values=positive(4))
        bad = matrix(values=fed([4, -1, 2, 3], tf.int64), shape=(4, 4))
        signed = matrix(values=fed([1.0, 2.0, -1.0, 0.5]), shape=(4, 4))
        return (
            tf.nn.embedding_lookup_sparse(table, ids(), None, combiner=combiner, max_norm=1.0),
            tf.nn.embedding_lookup_sparse(table, ids(), weights, combiner=combiner),
            tf.nn.safe_embedding_lookup_sparse(table, bad, signed, combiner),
            tf.nn.safe_embedding_lookup_sparse(table, bad, None, combiner, default_id=1),
        )

    cases(**{f"lookup_{combiner}": lookup})


@case
def fill_empty_rows():
    filled, which = tf.sparse_fill_empty_rows(matrix(shape=(4, 4)), x())
    return parts(filled), which


@case
def mask():
    kept = tf.sparse_mask(tf.IndexedSlices(x(3, 2), fed([7, 2, 5]), [9, 2]), fed([2, 4]))
    return kept.values, kept.indices


cases(
    add=lambda: (parts(tf.sparse_add(matrix(), matrix(SECOND))), tf.sparse_add(x(3, 4), matrix())),
    add_threshold=lambda: parts(tf.sparse_add(matrix(), matrix(SECOND), 5.0)),
    extremes=lambda: parts(
        *[f(constant(), constant(SECOND)) for f in (tf.sparse_maximum, tf.sparse_minimum)]
    ),
    softmax=lambda: parts(tf.sparse_softmax(matrix())),
    reshape=lambda: parts(
        tf.sparse_reshape(matrix(), [2, -1, 2]), tf.sparse_reshape(matrix(), fed([-1]))
    ),
    reorder=lambda: parts(tf.sparse_reorder(matrix(FIRST[::-1]))),
    transpose=lambda: parts(tf.sparse_transpose(matrix()), tf.sparse_transpose(matrix(), [0, 1])),
    concat=lambda: parts(
        tf.sparse_concat(-1, [constant(), constant(SECOND)]),
        tf.sparse_concat(
            0, [constant(), matrix([[0, 5]], fed([1.0]), (1, 6))], expand_nonconcat_dim=True
        ),
    ),
    split=lambda: parts(*tf.sparse_split(sp_input=constant(), num_split=3, axis=1)),
    slice=lambda: parts(tf.sparse_slice(matrix(), [1, 1], [5, 3])),
    expand_dims=lambda: parts(tf.sparse.expand_dims(matrix()), tf.sparse.expand_dims(matrix(), 1)),
    reset_shape=lambda: parts(
        tf.sparse_reset_shape(matrix(SECOND)), tf.sparse_reset_shape(matrix(), [5, 5])
    ),
    reduce_sum=lambda: [
        tf.sparse_reduce_sum(matrix(), *more) for more in ([], [0], [-1, True], [[0, 1]])
    ],
    reduce_max=lambda: [tf.sparse_reduce_max(constant(), *more) for more in ([], [0], [-1, True])],
    reduce_to_sparse=lambda: parts(
        tf.sparse_reduce_sum_sparse(constant(), 0), tf.sparse_reduce_max_sparse(constant(), 1, True)
    ),
    from_dense=lambda: parts(tf.sparse.from_dense(tf.nn.relu(x(3, 3))), tf.sparse.eye(2, 3)),
    to_dense=lambda: (
        tf.sparse_to_dense(fed([[0, 1], [1, 0]]), [2, 2], x(2), -1.0),
        tf.sparse_to_dense(fed([0, 2]), [4], 7),
        tf.sparse_to_dense(fed(1), [3], True, False),
        tf.sparse_to_indicator(ids(), 5),
    ),
    merge=lambda: parts(tf.sparse_merge(ids(), constant(), 5)),
    refusals=lambda: (
        fails(lambda: tf.sparse_reshape(constant(), fed([5, 2]))),
        fails(lambda: tf.sparse_add(constant(), matrix(shape=(3, 5)))),
        fails(lambda: tf.sparse_concat(0, [constant(), matrix(shape=(3, 5))])),
        fails(lambda: tf.sparse_to_dense(fed([2, 0]), [4], 7)),
        fails(lambda: tf.sparse_reset_shape(constant(), fed([2, 4]))),
        fails(lambda: tf.sparse_split(sp_input=constant(), num_split=5, axis=1)),
    ),
)

run_cases()
