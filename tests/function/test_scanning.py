"""Loops along an axis, which are written out when they are short and known."""

import numpy as np
import pytest

import headrace as hr
from tests.support import assert_same, floats, open_session


@pytest.mark.slow
def test_a_loop_and_its_unrolled_form_agree_to_the_second_derivative(session):
    random, results, feeds = np.random.default_rng(0), [], {}
    inputs = random.normal(size=(2, 5, 3))
    for steps in (5, None):
        x = floats([None, steps, 3])
        feeds[x] = inputs
        with hr.variable_scope("model", reuse=hr.AUTO_REUSE):
            cell = hr.nn.rnn_cell.MultiRNNCell(
                [hr.nn.rnn_cell.LSTMCell(4), hr.nn.rnn_cell.GRUCell(2)]
            )
            outputs, state = hr.nn.dynamic_rnn(cell, x, [5, 3], dtype=hr.float32)
        first = hr.gradients([hr.sin(outputs), state[0].c], [x, *cell.variables])
        results.append(
            [outputs, *first, *hr.gradients(hr.square(first[0]), [x, cell.variables[0]])]
        )
    assert len(hr.global_variables()) == 6
    session.run(hr.global_variables_initializer())
    for looped, unrolled in zip(*session.run(results, feeds), strict=True):
        assert_same(looped, unrolled)


def test_no_steps_and_misfits(session):
    x, y = floats([None, 2]), floats([None])
    mapped = hr.map_fn(lambda pair: pair[0] * pair[1], (x, y), hr.float32)
    found = session.run([mapped, *hr.gradients(mapped, x)], {x: np.ones((0, 2)), y: []})
    assert [array.shape for array in found] == [(0, 2), (0, 2)]
    with pytest.raises(hr.errors.InvalidArgumentError, match="one length"):
        session.run(mapped, {x: np.ones((3, 2)), y: [1]})
    pytest.raises(TypeError, hr.map_fn, hr.tanh, x, hr.int32)


def test_dropout_in_a_cell_draws_afresh_at_each_step():
    for steps in (2, None):
        x = floats([1, steps, 50])
        inner = hr.nn.rnn_cell.BasicRNNCell(50, hr.ones_like)
        cell = hr.nn.rnn_cell.DropoutWrapper(inner, output_keep_prob=0.5, seed=1)
        outputs, _ = hr.nn.dynamic_rnn(cell, x, dtype=hr.float32, scope=f"steps{steps}")
        session = open_session("numpy")
        session.run(hr.global_variables_initializer())
        first, second = session.run(outputs, {x: np.ones((1, 2, 50))})[0]
        assert set(first) == {0, 2} and (first != second).any()
