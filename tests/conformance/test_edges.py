"""Programs at the edges, on every back end: empty batches, infinite limits, tails, undeclared shapes."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import headrace.compat.v1 as tf

f32, inf, nan = np.float32, np.inf, np.nan


@pytest.fixture
def run(session):
    """Feeds the arrays, so that nothing can be folded."""

    def run(build, *arrays):
        arrays = list(map(np.asarray, arrays))
        holes = [tf.placeholder(x.dtype, x.shape) for x in arrays]
        fetches = build(*holes)
        session.run(tf.global_variables_initializer())
        return session.run(fetches, dict(zip(holes, arrays, strict=True)))

    return run


def slope(y, x):
    return tf.convert_to_tensor(tf.gradients(y, x)[0])


def ones(*shape):
    return np.ones(shape, f32)


@pytest.mark.parametrize("steps", [3, 65])
def test_a_mapped_function_shares_its_variables_and_draws_afresh(run, steps):
    def step(row):
        return tf.layers.dense(row, 1) * tf.get_variable("w", []), tf.random_uniform([], seed=1)

    out, drawn = run(lambda x: tf.map_fn(step, x, (tf.float32, tf.float32)), ones(steps, 1, 2))
    assert len(tf.trainable_variables()) == 3 and np.ptp(out) == 0 and len(set(drawn)) == steps


def test_an_empty_reshape_with_a_zero_and_a_wildcard(run):
    found = run(lambda x: [tf.reshape(x, s) for s in ([0, -1, 3], [-1, 0, 3], [-1, 3])], ones(0, 6))
    assert [y.shape for y in found] == [(0, 2, 3), (2, 0, 3), (0, 3)]


def test_normalising_an_empty_batch_gives_zero_gradients(run):
    def build(x, scale):
        layer = tf.layers.batch_normalization(x * scale, training=True)
        fused = tf.nn.fused_batch_norm(x, scale, tf.zeros([2]))[0]
        return tf.gradients([layer, fused], [scale, *tf.trainable_variables()])

    assert_array_equal(run(build, ones(0, 3, 3, 2), ones(2)), 0)


def test_halves_are_normalised_with_float32_parameters(run):
    def build(x, s):
        plain = tf.nn.batch_normalization(x, s * 2, s, s * 0, s, 1e-3)
        return tf.nn.fused_batch_norm(x, s, s * 0)[0], plain

    for y in run(build, np.float16([1, 3]).reshape(2, 1, 1, 1), ones(1)):
        assert y.dtype == np.float16
        assert_allclose(y.ravel(), [-1, 1], 2e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_plain_numbers_normalise_any_float(run, dtype):
    y = run(lambda x: tf.nn.batch_normalization(x, 2.0, 3.0, 1.0, None, 1.0), dtype([0, 4]))
    assert_array_equal(y, dtype([0, 2]), strict=True)


def test_the_tails_of_a_bernoulli_and_of_a_divergence(run):
    def build(logits, probs, scale):
        d = tf.distributions
        return (
            d.Bernoulli(logits).entropy() / 31,
            d.Bernoulli(logits).variance(),
            slope(d.Bernoulli(probs=probs).log_prob([0, 1]), probs),
            d.Normal(0.0, scale).kl_divergence(d.Normal(0.0, 1.0)),
        )

    found = run(build, f32([30, -30]), f32([0, 1]), f32([1e-30, 1]))
    assert_allclose(found, [np.exp([-30, -30])] * 2 + [[-1, 1], [68.577553, 0]], 1e-5)


def test_a_range_to_infinity_starts_at_its_start(run):
    assert run(lambda stop: tf.linspace(1.0, stop, 2), f32(inf)).tolist() == [1, inf]


def test_the_tails_of_a_normal(run):
    at, normal = np.array([-200, -31, -12, -6, 0, 6, 12]), tf.distributions.Normal(0.0, 1.0)
    names = {"cdf": "cdf", "survival_function": "sf", "log_cdf": "logcdf"}
    found = run(lambda x: [getattr(normal, name)(x) for name in names], f32(at))
    for y, name in zip(found, names.values(), strict=True):
        assert_allclose(y, f32(getattr(scipy.stats.norm, name)(at)), 1e-6)
    hazard = np.exp(scipy.stats.norm.logpdf(at) - scipy.stats.norm.logcdf(at))
    assert_allclose(run(lambda x: slope(normal.log_cdf(x), x), f32(at)), hazard, 1e-5)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda d: d.Normal(0.0, -1.0, validate_args=True).mean(),
        lambda d: d.Categorical(probs=[0.5, 0.2], validate_args=True).mode(),
        lambda d: d.Categorical([0.0, 1.0], validate_args=True).log_prob(0.5),
        lambda d: d.Bernoulli(0.0, validate_args=True).prob(2),
        lambda d: tf.sparse.to_dense(tf.SparseTensor([[1], [1]], [1, 2], [3]), 0, True),
    ],
)
def test_an_argument_that_asks_for_checks_gets_them(wrong):
    pytest.raises(tf.errors.InvalidArgumentError, tf.Session().run, wrong(tf.distributions))


def test_infinite_limits_change_nothing(run):
    def build(x, limit):
        clipped = tf.clip_by_norm(x, limit)
        huber = tf.losses.huber_loss([0, 0], x, delta=limit, reduction="none")
        return (
            clipped,
            tf.clip_by_global_norm([x], limit)[0][0],
            slope(huber, x),
            slope(clipped, x) * x,
        )

    assert_array_equal(run(build, f32([3, -4]), f32(inf)), [[3, -4]] * 4)


def test_a_products_gradient_outlasts_its_range(run):
    rows = np.array(
        [[1e200, 1e200, -1e-200], [1e-200, 1e-200, 2], [inf, -2, 3], [nan, 2, 3], [inf, 0, 1]]
    )
    wanted = [[-1, -1, inf], [2e-200, 2e-200, 0], [-6, inf, -inf], [6, nan, nan], [0, inf, nan]]
    assert_allclose(run(lambda x: slope(tf.reduce_prod(x, 1), x), rows), wanted, 1e-12)


def test_pooling_over_minus_infinity_passes_its_gradient_on(run):
    found = run(lambda x: slope(tf.nn.max_pool(x, 3, 1, "SAME"), x), -inf * ones(1, 2, 2, 1))
    assert found.ravel().tolist() == [4, 0, 0, 0]


@pytest.mark.slow
def test_many_additions_to_one_row_do_not_drift(run):
    def build(rows, values):
        return tf.scatter_add(tf.Variable(ones(3)), rows, values)

    found = run(build, np.arange(100_000) // 90_000, np.full(100_000, 0.1, f32))
    assert_allclose(found, [9001, 1001, 1], 1e-6)


def test_shapes_that_are_not_declared(session):
    lengths, weights = tf.placeholder(tf.int32), tf.placeholder(tf.float32)
    cells = [tf.nn.rnn_cell.GRUCell(2) for _ in "fb"]
    outputs, _ = tf.nn.bidirectional_dynamic_rnn(
        *cells, tf.ones([2, 3, 4]), lengths, dtype=tf.float32
    )
    loss = tf.losses.sparse_softmax_cross_entropy([0, 1], tf.zeros([2, 2]), weights)
    assert tf.reshape(weights, [lengths * 3, 4, 5]).shape.as_list() == [None, 4, 5]
    session.run(tf.global_variables_initializer())
    back, value = session.run([outputs[1], loss], {lengths: [3, 1], weights: [[1], [3]]})
    assert_array_equal(back[1], [back[0, 2], [0, 0], [0, 0]])
    assert_allclose(value, 2 * np.log(2), 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.bias_add(x, [1.0, 2, 3], "NCHW"),
        lambda x: tf.reverse_sequence(x, [3, 2], 1),
        lambda x: tf.tensordot(x, tf.transpose(x), 1),
        lambda x: tf.einsum("abc,abd->cd", x, x),
        tf.matrix_transpose,
        lambda x: tf.sort(-x, 1) + tf.sort(-x),
        lambda x: tf.pad(x, [[0, 0], [2, 1], [0, 1]], "REFLECT"),
        lambda x: tf.gather(x, [[2], [0]], batch_dims=1),
        lambda x: tf.one_hot(tf.cast(x, tf.int32), 5, axis=1) * tf.reduce_sum(x),
    ],
)
def test_a_rank_that_is_not_declared_changes_nothing(build):
    value = np.arange(24, dtype=f32).reshape(2, 3, 4)
    holes = tf.placeholder(f32), tf.placeholder(f32, value.shape)
    fetches = [(y := build(x), slope(y * y, x)) for x in holes]
    found, wanted = tf.Session().run(fetches, dict.fromkeys(holes, value))
    for a, b in zip(found, wanted, strict=True):
        assert_array_equal(a, b, strict=True)


def test_an_rnn_with_a_scalar_state_and_lengths(run):
    class Counter(tf.nn.rnn_cell.RNNCell):
        state_size, output_size = tf.TensorShape([]), 1

        def zero_state(self, batch_size, dtype):
            return tf.constant(0)

        def __call__(self, x, state, scope=None):
            return x, state + 1

    assert (
        run(lambda x: tf.nn.dynamic_rnn(Counter(), x, [3], dtype=tf.float32)[1], ones(1, 3, 1)) == 3
    )


def test_an_average_is_named_inside_its_scope():
    w = tf.Variable(1.0, name="w")
    with tf.variable_scope("train"):
        average = tf.train.ExponentialMovingAverage(0.9)
        names = set(average.variables_to_restore())
        average.apply([w])
    assert names == {average.average(w).op.name} == {"train/w/ExponentialMovingAverage"}


def test_an_initial_value_initializes_only_what_has_no_value(session):
    a, other = tf.Variable(3.0), tf.Variable(1.0)
    b = tf.Variable(tf.Variable(a.initialized_value() * 2) + 1)
    session.run(b.initializer)
    assert session.run(b) == 7
    session.run(a.assign(5.0))
    assert session.run(a.initialized_value()) == 5
    pytest.raises(tf.errors.FailedPreconditionError, session.run, other + a.initialized_value())


def test_a_constant_of_a_numpy_integer_and_a_python_float():
    assert tf.get_static_value(x := tf.constant([np.int32(1), 0.5])).tolist() == [1, 0.5]
    assert x.dtype == tf.constant([np.int32(1), f32(0.5)]).dtype == tf.float32


def test_a_negative_limit_clips_a_norm_to_zero(session):
    assert not session.run(tf.clip_by_norm([3.0, -4.0], -1.0)).any()
