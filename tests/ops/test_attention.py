import numpy as np
import pytest

import headrace as hr
from tests.support import assert_same, floats

attention = hr.nn.scaled_dot_product_attention
SHAPES = [2, 3, 5, 4], [2, 3, 6, 4], [2, 3, 6, 7]
PADDING = np.arange(6) < np.array([6, 2])[:, None, None, None]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("mask", [None, PADDING, np.linspace(-2, 2, 30, dtype="f").reshape(5, 6)])
def test_it_is_its_formula_in_plain_ops(session, mask, is_causal):
    q, k, v = inputs = [floats([None, *shape[1:]]) for shape in SHAPES]
    bias = 0 if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    bias = bias + np.where(np.tri(5, 6) + (not is_causal), 0, -np.inf)
    plain = hr.nn.softmax(hr.matmul(q, k, transpose_b=True) / 2 + bias) @ v
    random = np.random.default_rng(0)
    feeds = {x: random.normal(size=shape) for x, shape in zip(inputs, SHAPES, strict=True)}
    ours, theirs = session.run(
        [
            [y, *hr.gradients(hr.sin(y), inputs)]
            for y in (attention(q, k, v, mask, is_causal), plain)
        ],
        feeds,
    )
    for actual, wanted in zip(ours, theirs, strict=True):
        assert_same(actual, wanted)


def test_a_query_that_sees_nothing_gives_zeros_and_one_under_a_huge_mask_a_mean(session):
    x = floats([2, 3])
    y = attention(x, x, x, np.float32([[-np.inf] * 2, [-1e30] * 2]))
    values = hr.identity(x)
    (slope,) = hr.gradients(attention(x, x, values, np.float32([[-np.inf], [-1e30]])), values)
    found, slope = session.run([y, slope], {x: [[1, 2, 3], [3, 4, 5]]})
    assert found.tolist() == [[0, 0, 0], [2, 3, 4]]
    assert (slope == 0.5).all()


@pytest.mark.parametrize(
    ("shapes", "mask", "message"),
    [
        (([5, 4], [6, 3], [6, 4]), None, r"keys \[..., S, D\]"),
        (([2, 5, 4], [3, 6, 4], [3, 6, 4]), None, "keys"),
        (([4], [4], [4]), None, "rank 2"),
        (([5, None], [6, None], [6, 4]), None, "scale"),
        (([5, 4], [6, 4], [6, 4]), np.ones((2, 5, 6), bool), "mask that broadcasts"),
        (([5, 4], [6, 4], [6, 4]), np.ones((5, 6), int), "bool or a float"),
    ],
)
def test_bad_operands_are_refused(shapes, mask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attention(*map(floats, shapes), mask)
