"""Public bug reports against graph engines and compilers, on every back end.

Expected values come from mathematics or float64 NumPy.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as tf

INF, NAN = np.inf, np.nan


def test_random_op_is_neither_folded_nor_merged(session):
    # https://github.com/tensorflow/tensorflow/issues/6854 [random]
    a = tf.random_uniform([4096]) * 2.0 + 1.0
    b = tf.random_uniform([4096]) * 2.0 + 1.0
    draws = []
    for _ in range(5):
        first, second, gap = session.run([a, b, a - b])
        assert_allclose(gap, first - second, atol=1e-6)  # one draw per op and run
        draws += [first, second]
    assert_allclose(np.mean(draws, axis=1), 2.0, atol=0.06)
    assert_allclose(np.corrcoef(draws), np.eye(10), atol=0.1)


def test_times_zero_keeps_nan_and_inf(session):
    # https://github.com/pytorch/pytorch/pull/186281 [algebraic rewrite]
    x = tf.placeholder(tf.float32, [4])
    feed = {x: [5.0, INF, NAN, -INF]}
    for y in (x * 0.0, tf.zeros([4]) * x, x - x):
        assert_array_equal(session.run(y + 3.0, feed), [3.0, NAN, NAN, NAN])


def test_fetched_arrays_belong_to_the_caller(session):
    # https://github.com/pytorch/pytorch/issues/104435 [aliasing]
    x = tf.placeholder(tf.float32, [256])
    total = tf.Variable(np.zeros(256, np.float32))
    square, add = x * x, tf.assign_add(total, x)
    session.run(tf.global_variables_initializer())
    squares, totals = [], []
    for k in range(1, 9):
        squares.append(session.run([square, add], {x: np.full(256, k)})[0])
        totals.append(session.run(total))
    k = np.arange(1.0, 9.0)[:, None] * np.ones(256)
    assert_array_equal(squares, k**2)
    assert_array_equal(totals, np.cumsum(k, axis=0))


def test_read_ordered_before_assign_keeps_old_value(session):
    # https://github.com/tensorflow/tensorflow/issues/4663 [in-place update]
    v = tf.Variable(np.ones(64, np.float32))
    before = tf.identity(v)
    with tf.control_dependencies([before]):
        triple = tf.assign(v, v * 3.0)
    with tf.control_dependencies([triple]):
        after = tf.identity(v)
    session.run(tf.global_variables_initializer())
    for k in range(6):
        old, new = session.run([before, after])
        assert_array_equal(old, np.full(64, 3.0**k))
        assert_array_equal(new, np.full(64, 3.0 ** (k + 1)))


def test_unselected_where_branch_adds_no_gradient(session):
    # https://github.com/tensorflow/tensorflow/issues/2540 [NaN gradient]
    x = tf.placeholder(tf.float32, [3])
    y = tf.where(x > 0.0, 2.0 * x, tf.exp(x) - 1.0)
    got = session.run(tf.gradients(y, x)[0], {x: [-1.0, 3.0, 200.0]})
    assert_allclose(got, [np.exp(-1.0), 2.0, 2.0], rtol=1e-6)


def test_polynomial_slope_at_zero(session):
    # https://github.com/jax-ml/jax/issues/14397 [gradient rule]
    x = tf.placeholder(tf.float32, [])
    y = tf.reduce_sum([7.0, -3.0, 5.0, 2.0] * tf.pow(x, [0.0, 1.0, 2.0, 3.0]))
    slope = tf.gradients(y, x)[0]
    for at in (-2.0, 1.5, 0.0):
        assert_allclose(session.run(slope, {x: at}), -3 + 10 * at + 6 * at**2, rtol=1e-5)


def test_logsumexp_of_masked_rows(session):
    # https://github.com/tensorflow/tensorflow/issues/11692 [-inf logits]
    x = tf.placeholder(tf.float32, [None, 3])
    rows = np.array([[-INF, -INF, -INF], [-INF, 2, -INF], [900, 900, -INF]])
    got = session.run(tf.reduce_logsumexp(x, axis=1), {x: rows})
    assert_allclose(got, np.logaddexp.reduce(rows, axis=1), rtol=1e-6)


def test_cross_entropy_of_an_empty_batch(session):
    # https://github.com/tensorflow/tensorflow/issues/6766 [empty tensor]
    x = tf.placeholder(tf.float32, [None, 3])
    labels = tf.placeholder(tf.int32, [None])
    w = tf.Variable(np.ones((3, 4), np.float32))
    losses = tf.nn.softmax_cross_entropy_with_logits_v2(
        labels=tf.one_hot(labels, 4), logits=tf.matmul(x, w)
    )
    total = tf.reduce_sum(losses)
    fetches = [losses, total, tf.gradients(total, w)[0]]
    session.run(tf.global_variables_initializer())
    session.run(fetches, {x: np.ones((2, 3)), labels: [0, 3]})  # leaves buffers dirty
    unreduced, summed, grad = session.run(fetches, {x: np.ones((0, 3)), labels: []})
    assert unreduced.shape == (0,) and summed == 0.0
    assert_array_equal(grad, np.zeros((3, 4)))


def test_integer_division_rounds_down(session):
    # https://github.com/pytorch/pytorch/issues/44858 [integer division]
    top = np.array([7, -7, 7, -7, -8, 0, 2**24 + 1])
    bottom = np.array([3, 3, -3, -3, 4, -5, 1])
    a, b = tf.placeholder(tf.int32, [7]), tf.placeholder(tf.int32, [7])
    got = session.run([a // b, a % b, a // 4, a % 4], {a: top, b: bottom})
    assert_array_equal(got, [top // bottom, top % bottom, top // 4, top % 4])


def test_gather_out_of_range_raises(session):
    # https://github.com/tensorflow/tensorflow/issues/3638 [out of range]
    table = np.arange(1.0, 11.0).reshape(5, 2)
    ids = tf.placeholder(tf.int32, [2])
    rows = tf.gather(tf.constant(table, tf.float32), ids) + 1.0
    for bad in (5, -1):
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(rows, {ids: [0, bad]})
        assert_array_equal(session.run(rows, {ids: [4, 0]}), table[[4, 0]] + 1)


def test_float16_mean_of_many_values(session):
    # https://github.com/tensorflow/tensorflow/issues/115732 [accumulation]
    data = np.random.default_rng(0).uniform(1, 3, 70_000).astype(np.float16)
    x = tf.placeholder(tf.float16, [None])
    got = session.run(tf.reduce_mean(x), {x: data})
    assert got.dtype == np.float16
    assert_allclose(got, data.astype(np.float64).mean(), rtol=2e-3)


def test_same_padding_with_stride_or_dilation(session):
    # https://github.com/microsoft/onnxscript/pull/3037 [padding]
    rng = np.random.default_rng(0)
    image = rng.integers(-4, 5, (2, 8, 7, 2)).astype(np.float64)
    kernel = rng.integers(-4, 5, (3, 2, 2, 3)).astype(np.float64)
    x = tf.placeholder(tf.float32, [None, 8, 7, 2])
    for s, d in ((1, 2), (1, 3), (2, 1), (3, 1)):
        out = [-(-n // s) for n in (8, 7)]
        need = [
            max((o - 1) * s + (k - 1) * d + 1 - n, 0)
            for o, k, n in zip(out, (3, 2), (8, 7), strict=True)
        ]
        padded = np.pad(image, [(0, 0), *[(p // 2, p - p // 2) for p in need], (0, 0)])
        want = sum(
            padded[:, i * d :: s, j * d :: s][:, : out[0], : out[1]] @ kernel[i, j]
            for i, j in np.ndindex(3, 2)
        )
        w = tf.constant(kernel, tf.float32)
        y = tf.nn.conv2d(x, w, [1, s, s, 1], "SAME", dilations=[1, d, d, 1])
        assert_allclose(session.run(y, {x: image}), want, atol=1e-3)


def test_argmin_after_relu_takes_the_first_tie(session):
    # https://github.com/tensorflow/tensorflow/issues/118374 [ties]
    data = np.array([[2.0, -1.0, 6.0, -9.0], [-0.5, -4.0, 1.0, 0.0]])
    x = tf.placeholder(tf.float32, [2, 4])
    got = session.run(tf.argmin(tf.nn.relu(x), axis=1), {x: data})
    assert_array_equal(got, np.maximum(data, 0).argmin(axis=1))


def test_repeated_embedding_rows_add_their_gradients(session):
    # https://github.com/pytorch/pytorch/issues/33798 [duplicate indices]
    rng = np.random.default_rng(0)
    index, weight = rng.integers(0, 5, 3000), rng.integers(-3, 4, (3000, 2))
    table = tf.Variable(np.zeros((7, 2), np.float32))
    ids = tf.placeholder(tf.int32, [None])
    loss = tf.reduce_sum(tf.nn.embedding_lookup(table, ids) * weight.astype(np.float32))
    step = tf.train.GradientDescentOptimizer(0.5).minimize(loss)
    session.run(tf.global_variables_initializer())
    session.run(step, {ids: index})
    want = np.zeros((7, 2))
    np.add.at(want, index, -0.5 * weight)
    assert_array_equal(session.run(table), want)


def test_every_new_batch_size_is_right(session):
    # https://github.com/jax-ml/jax/issues/803 [recompilation]
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(204, 4)), rng.normal(size=(4, 3))
    x, w = tf.placeholder(tf.float32, [None, 4]), tf.Variable(weights.astype(np.float32))
    grad = tf.gradients(tf.reduce_mean(tf.tanh(tf.matmul(x, w))), w)[0]
    session.run(tf.global_variables_initializer())
    got = {n: session.run(grad, {x: data[:n]}) for n in (1, 2, 3, 31, 204, 2)}
    for n, value in got.items():
        want = data[:n].T @ (1 - np.tanh(data[:n] @ weights) ** 2) / (3 * n)
        assert_allclose(value, want, atol=1e-5)
