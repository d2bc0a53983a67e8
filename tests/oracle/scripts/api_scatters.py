"""Scatters, assertions, and ops that rearrange arrays."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import batch, case, cases, fails, fed, feeds, run_cases, source, started, x

tf.disable_v2_behavior()


def written(function, indices, updates):
    variable = tf.Variable(np.arange(1, 13, dtype=np.float32).reshape(3, 2, 2), trainable=False)
    return started().run(function(variable, fed(indices), fed(updates)), feeds)


ROWS = np.arange(-5.5, 6.5).reshape(3, 2, 2)
for name in ("scatter_mul", "scatter_div", "scatter_min", "scatter_max"):
    cases(**{name: lambda f=name: [written(getattr(tf, f), [2, 0, 2], u) for u in (ROWS, 6.0)]})
for name in ("scatter_nd_update", "scatter_nd_add", "scatter_nd_sub"):
    cases(**{name: lambda f=name: written(getattr(tf, f), [[2, 1], [0, 0], [2, 1]], ROWS[:, 0])})
for kind in ("sub", "max", "min"):

    def into_tensor(name=f"tensor_scatter_nd_{kind}"):
        function = getattr(tf, name)
        return function(x(3, 2), fed([[2], [0], [2]]), x(3, 2)), function(
            x(2, 2), fed([[1, 0]]), x(1)
        )

    cases(**{f"tensor_scatter_nd_{kind}": into_tensor})
for name in ("equal", "none_equal", "less", "less_equal", "greater", "greater_equal", "near"):

    def compared(name=f"assert_{name}"):
        values = [1.0, 0.0], [2.0, 3.0], [1.0, 1.0], [1.0, 2.0], [-1.0, 0.0], np.zeros(0)
        return [fails(lambda v=v: getattr(tf, name)(fed(v), 1.0, message="no")) for v in values]

    cases(**{f"assert_{name}": compared})
for name in ("negative", "non_negative", "positive", "non_positive"):

    def signed(name=f"assert_{name}"):
        return [fails(lambda v=v: getattr(tf, name)(fed(v))) for v in ([-1], [0], [1], [-1, 1])]

    cases(**{f"assert_{name}": signed})


@case
def assert_ranks():
    checks = [(tf.assert_rank, 1), (tf.assert_rank_at_least, 1), (tf.assert_rank_in, [0, 2])]
    return [
        fails(lambda f=f, rank=rank, value=value, static=static: f(fed(value, static=static), rank))
        for f, rank in checks
        for value in (1.0, [1.0], [[1.0]])
        for static in ("known", None)
    ]


@case
def assert_shapes():
    def check(first, second, static):
        a, b = (fed(np.ones(shape), static=static) for shape in ((2, 3), (3,)))
        return tf.debugging.assert_shapes([(a, first), (b, second)])

    pairs = [
        ("NM", "M"),
        ("NM", "N"),
        ((2, None), (3,)),
        ((..., "M"), "M"),
        ("N", "M"),
        ("NM", (4,)),
    ]
    return [fails(lambda p=p, s=s: check(*p, s)) for p in pairs for s in ("known", None)]


@case
def initialized():
    v = tf.Variable([1.0], trainable=False)
    flag, sess = tf.is_variable_initialized(v), tf.Session()
    before = sess.run(flag)
    with tf.control_dependencies([v.initializer]):
        after = tf.is_variable_initialized(v)
    return before, sess.run(after), sess.run(flag), tf.Session().run(flag)


@case
def rank_free():
    values, indices = tf.nn.top_k(x(2, 2, 3, static=None), 2)
    inputs = tf.reshape(x(2, 3, 2, static=None), fed([2, 3, 2], static=None))
    inputs.set_shape([None, None, 2])
    outputs, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.BasicRNNCell(2), inputs, dtype=tf.float32)
    return values, indices, outputs, state


def sequences(indices, values, shape):
    return tf.SparseTensor(fed(indices, tf.int64), fed(values), shape)


@case
def edit_distance():
    guess = sequences([[0, 0], [0, 1], [0, 3], [1, 0], [3, 0]], [1, 2, 3, 7, 4], [5, 4])
    truth = sequences([[0, 0], [0, 1], [0, 2], [2, 0], [3, 0], [3, 1]], [2, 3, 5, 1, 9, 4], [5, 3])
    return tf.edit_distance(guess, truth), tf.edit_distance(guess, truth, normalize=False)


cases(
    batch_scatter_update=lambda: written(tf.batch_scatter_update, [[1], [0], [1]], ROWS[:, :1]),
    scatter_refusals=lambda: (
        fails(lambda: written(tf.scatter_mul, [3], ROWS[:1])),
        fails(lambda: written(tf.scatter_max, [0], ROWS)),
        fails(lambda: written(tf.scatter_nd_add, [[0, 2]], ROWS[0, :1])),
    ),
    assert_types=lambda: (
        fails(lambda: tf.assert_integer(fed([1.0]))),
        fails(lambda: tf.assert_integer(fed([1]))),
        fails(lambda: tf.assert_type(fed([1]), tf.float32)),
        fails(lambda: tf.assert_scalar(fed([1]))),
        fails(lambda: tf.assert_proper_iterable(fed([1]))),
        fails(lambda: tf.assert_same_float_dtype([fed(1.0)], tf.float64)),
        fails(lambda: tf.verify_tensor_all_finite(fed([np.inf]), "no")),
        fails(lambda: tf.assert_near(fed([1.05]), 1.0, rtol=0.1)),
        tf.assert_same_float_dtype([fed(1.0)]).name,
        [tf.is_numeric_tensor(v) for v in (fed(1), fed(True), 1)],
        [tf.is_tensor(v) for v in (fed(1), np.ones(1), sequences([[0]], [1], [1]))],
    ),
    roll=lambda: (tf.roll(batch(2, 3), fed(-4), 1), tf.roll(x(2, 3), [1, 1, 3], [0, -1, 1])),
    repeat=lambda: (
        tf.repeat(x(2, 2), 2),
        tf.repeat(x(2, 3), fed([2, 0, 1]), axis=-1),
        tf.repeat(batch(2, 2), [3], axis=0),
        tf.repeat(fed(7), 2),
        fails(lambda: tf.repeat(fed([1, 2, 3]), fed([1, 2]), 0)),
    ),
    searchsorted=lambda: [
        tf.searchsorted(fed([[1.0, 3, 3, 9], [0, 2, 4, 6]]), fed([[0.0, 3, 10], [4, 5, 6]]), *more)
        for more in (["left"], ["right", tf.int64])
    ],
    dynamic_partition=lambda: (
        tf.dynamic_partition(x(2, 2, 2), fed([[2, 0], [2, 2]]), 3),
        tf.dynamic_partition(x(2), fed(1), 2),
        fails(lambda: tf.dynamic_partition(fed([1]), fed([2]), 2)),
    ),
    dynamic_stitch=lambda: (
        tf.dynamic_stitch([fed(3), fed([[0, 2], [4, 1]])], [x(2), x(2, 2, 2)]),
        tf.dynamic_stitch([[0, 1], [1]], [fed([5, 6]), fed([7])]),
    ),
    unique_with_counts=lambda: tf.unique_with_counts(fed([4, 1, 4, 4, 2]), tf.int64),
    setdiff1d=lambda: tf.setdiff1d(fed([5, 1, 3, 5, 2]), fed([3, 9, 3, 1])),
    invert_permutation=lambda: (
        tf.invert_permutation(fed([2, 0, 3, 1])),
        fails(lambda: tf.invert_permutation(fed([0, 0]))),
    ),
    unravel_index=lambda: (tf.unravel_index(fed([5, 7]), [3, 4]), tf.unravel_index(fed(5), [3, 4])),
    batch_gather=lambda: tf.batch_gather(x(2, 3, 2), fed([[2, 0], [1, 1]])),
    strided_slice=lambda: (
        tf.strided_slice(x(4, 3), [0, 0], fed([3, -1])),
        tf.strided_slice(x(4, 3), [1, 0, 2], [0, 0, 0], [1, 1, -1], 0, 4, 0, 2, 1),
    ),
    shapes=lambda: (
        tf.broadcast_dynamic_shape(fed([3, 1]), fed([2, 1, 4])),
        tf.broadcast_static_shape(tf.TensorShape([3, 1]), tf.TensorShape([2, 1, 4])).as_list(),
        tf.shape_n([batch(2, 3), fed(1.0)]),
        tf.identity_n([x(2), fed(1)]),
        tf.parallel_stack([fed([1]), fed([2])]),
    ),
    space_to_depth=lambda: tf.space_to_depth(batch(1, 4, 2, 2), 2),
    space_to_batch=lambda: (
        tf.space_to_batch(batch(2, 3, 2, 1), [[1, 0], [0, 2]], 2),
        tf.space_to_batch_nd(x(2, 5, 2), [3], [[0, 1]]),
        tf.required_space_to_batch_paddings(fed([5, 4]), [3, 2], [[1, 1], [0, 0]]),
    ),
    batch_to_space=lambda: (
        tf.batch_to_space(x(8, 2, 1, 2), [[1, 0], [0, 0]], 2),
        tf.batch_to_space_nd(batch(6, 2, 2), [3], [[0, 1]]),
    ),
    patches=lambda: tf.extract_image_patches(
        x(1, 4, 3, 2), [1, 2, 2, 1], [1, 2, 1, 1], [1] * 4, "SAME"
    ),
    triangle=lambda: tf.linalg.LinearOperatorLowerTriangular(source(np.ones((2, 3, 3)))).to_dense(),
)

run_cases()
