"""The ops that are imported when first used: how they load, compile and save, and what the oracle lacks."""

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from tests.support import assert_same, floats, initialized, open_session, python


def test_importing_headrace_leaves_them_until_a_saved_model_needs_one(tmp_path):
    x = floats([3], "x")
    y = hr.unsorted_segment_max(hr.cumprod(hr.lgamma(x)), [0, 0, 1], 2)
    with open_session("numpy") as session:
        hr.save(tmp_path / "model", {"x": x}, {"y": y}, session)
    script = f"""
import sys, headrace as hr
assert not [x for x in sys.modules if x.endswith(("headrace._ops", "deferred", "ops.special"))]
print(*hr.load({str(tmp_path / "model")!r}).run({{"x": [3, 4, 5]}})["y"])
from headrace import *
from headrace.sparse import *
assert roll is hr.roll and reorder is hr.sparse.reorder and not hasattr(hr.nn, "nothing")
"""
    found = np.float64(python("-c", script).stdout.split())
    np.testing.assert_allclose(found, np.cumprod(np.log([2, 6, 24]))[1:], 1e-6)


@pytest.mark.parametrize("backend", ["native", "cuda"])
def test_a_step_of_them_is_compiled_whole(backend, gpu):
    x, ids = floats([4, 3]), hr.placeholder(hr.int32, [4])
    volume = hr.reshape(x, [1, 2, 2, 3, 1])
    ys = [
        hr.unsorted_segment_max(hr.lgamma(x), ids, 3),
        hr.cumprod(hr.roll(x, ids[0], 0)),
        hr.nn.max_pool3d(hr.nn.conv3d(volume, hr.ones([2, 1, 2, 1, 2]), 1, "SAME"), 2, 2, "SAME"),
    ]
    ys += [*hr.gradients(ys, x), hr.searchsorted(hr.cumsum(x, 1), x * 2)]
    feeds = {x: np.random.default_rng(0).uniform(0.5, 2, (4, 3)), ids: [2, 0, 2, -1]}
    with open_session(backend) as session, open_session("numpy") as plain:
        assert session.explain(ys, feeds).tier == "compiled"
        for actual, expected in zip(session.run(ys, feeds), plain.run(ys, feeds), strict=True):
            assert_same(actual, expected)


def test_a_variable_says_whether_it_has_a_value(session):
    v = hr.Variable([1.0])
    flag = v.is_initialized()
    pytest.raises(ValueError, hr.function(v.is_initialized)).match("ask outside")
    chosen = hr.cond(flag, lambda: 1, lambda: 2)
    assert session.run([flag, chosen]) == [False, 2]
    pytest.raises(hr.errors.FailedPreconditionError, session.run, tf.assert_variables_initialized())
    session.run(v.initializer)
    for _ in range(3):
        assert session.run([flag, chosen]) == [True, 1]


def test_two_scatters_in_one_run_both_count_and_a_bad_index_writes_nothing(session):
    v, at = initialized(session, [1.0, 2.0, 3.0]), hr.placeholder(hr.int32, [2])
    both = [v.scatter_mul(hr.IndexedSlices([2.0, 5.0], at)), v.scatter_nd_add([[1]], [10.0])]
    session.run(both, {at: [2, 2]})
    pytest.raises(hr.errors.InvalidArgumentError, session.run, both[0], {at: [0, 3]})
    assert session.run(v).tolist() == [1, 12, 30]


def test_names_that_only_tensorflow_2_has():
    x = hr.sparse.from_dense([[0, 2.0], [3, 0]])
    ys = [
        hr.bincount([[1, 1], [2, 0]], axis=-1),
        hr.bincount([1, 1, 3], binary_output=True),
        hr.sparse.to_dense(hr.sparse.map_values(hr.multiply, x, x)),
        *hr.approx_min_k([[3, 1], [2, 5], [0, 4]], 2, 0),
    ]
    with open_session("numpy") as session:
        assert [y.tolist() for y in session.run(ys)] == [
            [[0, 2, 0], [1, 0, 1]], [0, 1, 0, 1], [[0, 4], [9, 0]], [[0, 1], [2, 4]], [[2, 0], [1, 2]],
        ]  # fmt: skip


def test_sparse_ops_never_make_the_dense_tensor():
    x = hr.SparseTensor([[2**30, 5], [7, 2**30], [7, 1]], [1.0, 2.0, 2.0], [2**31, 2**31])
    ys = hr.sparse.reduce_sum(x), hr.sparse.softmax(x).values, hr.sparse.add(x, x).values
    with open_session("numpy") as session:
        assert [y.tolist() for y in session.run(ys)] == [5, [0.5, 0.5, 1], [4, 4, 2]]


def test_dynamic_rnn_does_without_the_rank_if_its_cell_does():
    class Adding(hr.nn.rnn_cell.RNNCell):
        def call(self, inputs, state):
            total = state + hr.reshape(inputs, [2, 1])
            return total, total

    x, values = floats(), np.arange(6).reshape(2, 3, 1)
    outputs, _ = hr.nn.dynamic_rnn(Adding(), x, initial_state=hr.zeros([2, 1]))
    with open_session("numpy") as session:
        assert session.run(outputs, {x: values}).tolist() == values.cumsum(1).tolist()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: hr.debugging.assert_less(x, 2.0, message="mine"), r"mine.*x < y.*\[1.0 2.0\]"),
        (lambda x: hr.repeat(x, [1, -1]), "cannot be negative"),
        (lambda x: hr.segment_mean(x, [1, 0]), "must be sorted"),
        (lambda x: hr.histogram_fixed_width(x, [1.0, 1.0]), "rising range"),
        (lambda x: hr.sparse.reorder(hr.SparseTensor([[0], [2]], x, [2])), "out of range"),
        (lambda x: hr.nn.ctc_loss_v2([[0]], x[None, None], [1], [1]), "is the blank"),
        (
            lambda x: hr.nn.conv1d_transpose(x[None, None], hr.ones([1, 1, 2]), [1, 6, 1], 2),
            "needs shape",
        ),
    ],
)
def test_bad_values_are_errors(build, message):
    x = floats()
    with (
        open_session("numpy") as session,
        pytest.raises(hr.errors.InvalidArgumentError, match=message),
    ):
        session.run(build(x), {x: [1, 2]})
