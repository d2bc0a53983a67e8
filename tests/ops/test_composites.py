"""The public functions that are built from several primitives."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
P = np.exp(X) / np.exp(X).sum(1, keepdims=True)

CASES = {
    "stack": (lambda x: hr.stack([x, -x], -1), np.stack([X, -X], -1)),
    "unstack": (lambda x: hr.unstack(x, 4, 1)[2], X[:, 2]),
    "tile": (lambda x: hr.tile(x, [2, 3]), np.tile(X, [2, 3])),
    "tensor index": (lambda x: x[hr.constant(-1), None, hr.constant(1) :], X[-1, None, 1:]),
    "index after ellipsis": (lambda x: x[..., hr.constant(2), None], X[..., 2, None]),
    "where by rows": (lambda x: hr.where([True, False, True], x, -x), X * [[1], [-1], [1]]),
    "where": (lambda x: hr.where(x > 0, x, -x), abs(X)),
    "clip": (lambda x: hr.clip_by_value(x, -0.5, 0.25), X.clip(-0.5, 0.25)),
    "add_n": (lambda x: hr.add_n([x, x, X]), 3 * X),
    "logsumexp": (lambda x: hr.reduce_logsumexp(x + 500, 1) - 500, np.log(np.exp(X).sum(1))),
    "variance": (lambda x: hr.nn.moments(x, [0])[1], X.var(0)),
    "l2_loss": (hr.nn.l2_loss, (X * X).sum() / 2),
    "xor": (lambda x: (x > 0) ^ (x > 1), (X > 0) ^ (X > 1)),
    "size and rank": (lambda x: hr.stack([hr.size(x), hr.rank(x)]), [12, 2]),
    "one_hot": (lambda x: hr.one_hot([[2, -1]], 3, 5, 1, axis=1), [[[1, 1], [1, 1], [5, 1]]]),
    "range": (lambda x: hr.range(1, hr.size(x), 2.5), [1, 3.5, 6, 8.5, 11]),
    "constant filled": (lambda x: hr.constant([1, 2], shape=[2, 2]), [[1, 2], [2, 2]]),
    "softmax entropy": (
        lambda x: hr.nn.softmax_cross_entropy_with_logits(labels=P, logits=x),
        -(P * np.log(P)).sum(1),
    ),
    "masked entropy": (
        lambda x: hr.nn.softmax_cross_entropy_with_logits_v2([0.0, 1.0], [-np.inf, 2.0]),
        0,
    ),
    "sigmoid entropy": (
        lambda x: hr.nn.sigmoid_cross_entropy_with_logits(labels=P, logits=x * 99),
        np.logaddexp(0, X * 99) - X * 99 * P,
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("shape", "tier"), [([3, 4], "numpy"), (None, "numpy"), ([None, 4], "native")]
)
def test_composite_matches_numpy(name, shape, tier):
    build, expected = CASES[name]
    x = floats(shape)
    y = build(x)
    actual = open_session(tier).run(y, {x: X})
    assert y.shape.is_compatible_with(np.shape(expected)) and actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def test_a_shape_error_names_the_op_the_shapes_and_the_users_line():
    hidden, weights = floats([None, 256], "hidden"), floats([10, 256], "weights")
    with pytest.raises(ValueError) as caught, hr.name_scope("head"):
        hr.matmul(hidden, weights, name="logits")
    for part in (
        "'head/logits'",
        "256 and 10",
        "float32[?, 256]",
        "'weights:0'",
        __file__,
        "hr.matmul(hidden",
    ):
        assert part in str(caught.value)


def test_lists_that_hold_numpy_scalars_keep_their_dtype_and_lose_nothing():
    assert hr.constant([np.float32(1), 2.5]).dtype == hr.float32
    assert hr.constant([1, np.int16(2)]).dtype == hr.int16
    with pytest.raises(TypeError):
        hr.constant([1, 2]) * [np.float32(1.5), 2.5]


@pytest.mark.parametrize("combine", [lambda a, b: hr.add_n([a, b]), hr.nn.bias_add])
def test_ops_that_must_not_broadcast_check_in_each_run(combine):
    a, b = floats([None]), floats([None])
    with pytest.raises(hr.errors.InvalidArgumentError):
        open_session("numpy").run(combine(a, b), {a: [1, 2, 3], b: [1]})


def test_embedding_lookup_takes_one_table():
    assert open_session("numpy").run(hr.nn.embedding_lookup([X], [1])).tolist() == [X[1].tolist()]
    with pytest.raises(ValueError, match="shards"):
        hr.nn.embedding_lookup([X, X], [1])
