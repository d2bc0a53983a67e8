import math

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.ops.pointwise_reference import philox
from tests.support import BACKENDS, floats, open_session


def test_philox_gives_the_published_values():
    """The known-answer tests of Random123's philox4x32-10, first two words."""
    zero, ones = np.zeros(1, np.uint64), np.full(1, 2**64 - 1, np.uint64)
    assert philox(np, zero, zero, zero) == 0xE169C58D_6627E8D5
    assert philox(np, ones, ones, ones) == 0x41C83B0E_408F276D


def test_a_seed_gives_the_same_draws_on_every_back_end_and_new_ones_in_each_run(gpu):
    hr.set_random_seed(7)
    twins = [hr.random_uniform([50]), hr.random_uniform([50])]
    runs = []
    for name in BACKENDS:
        with open_session(name) as session:
            runs.append([session.run(twins), session.run(twins)])
    assert len(np.unique(runs[0])) == 200
    np.testing.assert_array_equal(runs, [runs[0]] * len(runs))


def test_an_ops_stream_does_not_depend_on_what_else_runs():
    a, b = hr.random_normal([4], seed=1), hr.random_normal([4], seed=2)
    with open_session("numpy") as first, open_session("numpy") as second:
        second.run(b)
        np.testing.assert_array_equal(
            [first.run(a), first.run(a)], [second.run(a), second.run([a, b])[0]]
        )


def test_without_a_seed_sessions_differ():
    x = hr.random_uniform([8])
    assert (open_session("numpy").run(x) != open_session("numpy").run(x)).any()


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


@pytest.mark.parametrize("dtype", [hr.float16, hr.float32, hr.float64])
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (hr.random_uniform, lambda x: (x - 1) / 2),
        (hr.random_normal, lambda x: normal_cdf((x - 1) / 3)),
        (
            hr.truncated_normal,
            lambda x: (normal_cdf((x - 1) / 3) - normal_cdf(-2)) / math.erf(2**0.5),
        ),
    ],
)
def test_distributions(draw, cdf, dtype):
    values = open_session("native").run(draw([100, 200], 1, 3, dtype, seed=0))
    assert values.dtype == dtype
    quantiles = cdf(np.sort(values.ravel().astype(np.float64)))
    assert quantiles[0] >= -1e-3 and quantiles[-1] <= 1 + 1e-3
    assert np.abs(quantiles - np.linspace(0, 1, values.size)).max() < 0.012  # Kolmogorov, p = 0.005


def test_uniform_integers_cover_their_range(session):
    assert set(session.run(hr.random_uniform([200], -2, 3, hr.int32, seed=0))) == {-2, -1, 0, 1, 2}
    with pytest.raises(ValueError, match="minval < maxval"):
        hr.random_uniform([2], 3, 3, hr.int32)


def test_dropout_and_its_gradient_use_one_mask(session):
    x = floats([None])
    y = hr.nn.dropout(x, rate=0.75, seed=3)
    value, slope = session.run([y, hr.gradients(y, x)[0]], {x: np.full(2000, 2)})
    assert set(value) == {0, 8} and abs(value.mean() - 2) < 0.3
    np.testing.assert_array_equal(slope, value / 2)
    with pytest.raises(ValueError, match="rate"):
        hr.nn.dropout(x, rate=1.0)
