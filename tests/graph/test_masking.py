"""Where a value is masked out, a pole or a NaN there does not reach the gradient."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session

NAN = np.nan
KEEP = np.array([False, True])
# Each keeps only the second of two rows.
MASKS = [
    lambda y: y[1:],
    lambda y: hr.split(y, 2)[1],
    lambda y: hr.gather(y, [1]),
    lambda y: hr.boolean_mask(y, KEEP),
    lambda y: hr.where(KEEP, y, hr.zeros_like(y)),
    lambda y: hr.where(hr.is_finite(y) & KEEP[:, None], y, hr.zeros_like(y)),
    lambda y: hr.nn.relu(hr.where_v2(KEEP, hr.reduce_sum(y, 1) + 99, -1.0)),
    lambda y: hr.cond(hr.size(y) > 0, lambda: y[1], lambda: y[0]),
    hr.function(lambda y: y[1]),
    lambda y: hr.transpose(y)[:, 1],
    lambda y: hr.where_v2(KEEP, hr.transpose(y), 0.0),
    lambda y: hr.reshape(y[None], [1, 4])[:, 2:],
    lambda y: hr.where(hr.constant([[False] * 2, [True] * 2]), y, hr.zeros_like(y)),
]
CHAINS = [
    hr.sqrt,
    hr.rsqrt,
    hr.reciprocal,
    lambda x: hr.log(x) * x**0.5 + hr.lgamma(x),
    lambda x: hr.reshape(hr.sin(hr.reshape(hr.log(x), [-1])), [2, 2]),
    lambda x: hr.nn.softmax(hr.log(x)) * hr.reduce_max(1 / x, 1, True),
    hr.function(lambda x: hr.square(hr.log(x))),
    lambda x: hr.cond(hr.size(x) > 0, lambda: hr.square(hr.log(x)), lambda: x),
    lambda x: hr.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, y * y), (0, 1 / x))[1],
    lambda x: hr.map_fn(lambda row: row * hr.log(row), x),
    lambda x: hr.cumprod(1 / x, 1),
    lambda x: hr.cumulative_logsumexp(1 / x, 1),
    lambda x: hr.unsorted_segment_prod(1 / x, [0, 1], 2),
]


def check(session, pairs):
    x = floats([None, 2])
    slopes = [hr.gradients(mask(chain(x)), x)[0] for mask, chain in pairs]
    wanted = session.run(slopes, {x: [[1, 1], [2, 3]]})
    for bad in (0, NAN):
        np.testing.assert_array_equal(session.run(slopes, {x: [[bad, bad], [2, 3]]}), wanted)
    assert not np.any(np.array(wanted)[:, 0]) and np.all(np.any(wanted, (1, 2)))


def test_every_mask_with_every_chain():
    with open_session("numpy") as session:
        check(session, [(mask, chain) for mask in MASKS for chain in CHAINS])


def test_on_every_back_end(session):
    check(session, list(zip(MASKS, CHAINS[::-1], strict=False)))


def test_distances_of_identical_points(session):
    x = floats([3, 2])
    distances = hr.sqrt(hr.reduce_sum(hr.square(x[:, None] - x), -1))
    losses = (
        distances * (1 - hr.eye(3)),
        hr.nn.relu(distances - 1),
        hr.matrix_band_part(distances, 0, -1)[0, 1:],
    )
    for slope in session.run(
        [hr.gradients(y, x)[0] for y in losses], {x: [[0, 0], [3, 4], [0, 2]]}
    ):
        assert np.isfinite(slope).all() and slope.any()


def _recurrent(x, lengths):
    return hr.nn.dynamic_rnn(hr.nn.rnn_cell.LSTMCell(3), x, lengths, dtype=hr.float32)[0]


def _dense(x, lengths):
    logits = hr.layers.dense(hr.layers.dense(x, 3, hr.tanh), 4)
    labels = hr.zeros(hr.shape(x)[:2], hr.int32)
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return hr.where(hr.sequence_mask(lengths, 4), losses, hr.zeros_like(losses))


def _convolution(x, lengths):
    return hr.boolean_mask(
        hr.layers.conv1d(x, 3, 2, activation=hr.tanh), hr.sequence_mask(lengths - 1, 3)
    )


def _transposed(x, lengths):
    wide = hr.layers.conv2d_transpose(x[:, :, None], 3, (1, 2), (1, 2))
    return hr.boolean_mask(wide, hr.sequence_mask(lengths, 4))


def _scores(x, lengths):
    scores = hr.squeeze(hr.layers.dense(x, 1, hr.tanh), -1)
    return hr.where_v2(hr.sequence_mask(lengths, 4, hr.float32) > 0, hr.cumprod(scores, 1), 0.0)


@pytest.mark.parametrize("model", [_recurrent, _dense, _convolution, _transposed, _scores])
def test_padded_steps_do_not_reach_the_weights(session, model):
    x, lengths = floats([2, 4, 2]), hr.placeholder(hr.int32, [2])
    slopes = hr.gradients(model(x, lengths), hr.trainable_variables())
    session.run(hr.global_variables_initializer())
    clean = np.random.default_rng(0).normal(size=(2, 4, 2))
    padded = np.where(np.arange(4)[:, None] < [[[3]], [[2]]], clean, NAN)
    found, wanted = (session.run(slopes, {x: value, lengths: [3, 2]}) for value in (padded, clean))
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(a, b)
        assert b.any()


@pytest.mark.parametrize(
    "running",
    [
        hr.cumprod,
        hr.cumulative_logsumexp,
        lambda x: hr.gradients(hr.cumprod(x)[:2], x)[0],
        lambda x: hr.scan(lambda h, y: hr.sin(h * y), x),
        lambda x: hr.foldl(lambda h, y: hr.where_v2(y < 9, hr.sin(h * y), h), x, x[:2]),
        lambda x: hr.foldl(lambda h, y: hr.cond(y < 9, lambda: h * y, lambda: h), x, x[:2]),
    ],
)
def test_the_masked_end_of_a_running_total_does_not_reach_its_start(running):
    x = floats([None])
    (slope,), session = hr.gradients(running(x)[:2], x), open_session("numpy")
    found, wanted = (session.run(slope, {x: [0.5, 2, end, end]}) for end in (NAN, 10))
    np.testing.assert_array_equal(found, wanted)
    assert wanted[:2].all() and not wanted[2:].any()


def test_a_zero_in_grad_ys_is_a_mask():
    x = floats([2])
    (slope,) = hr.gradients(x * hr.log(x), x, hr.constant([0.0, 2]))
    assert open_session("numpy").run(slope, {x: [0, 1]}).tolist() == [0, 2]


def test_a_pole_that_counts_still_shows_and_a_zero_gradient_has_its_derivative(session):
    x = floats([2])
    flat = hr.square(hr.sqrt(x) - 2)[1:]  # whose gradient is exactly zero at 4
    fetches = [
        hr.gradients(hr.sqrt(x), x)[0],
        hr.hessians(flat, x)[0],
        hr.jvp(hr.sqrt(x), x, x + 1),
    ]
    found = session.run(fetches, {x: [0, 4]})
    assert [y.tolist() for y in found] == [[np.inf, 0.25], [[0, 0], [0, 0.125]], [np.inf, 1.25]]
