"""Loops along an axis, whose step is traced once."""

import json

import numpy as np
import pytest

import headrace as hr
from tests.support import ROOT, assert_same, floats, open_session
from tests.support.recurrent import recurrent_model


@pytest.mark.slow
def test_known_and_unknown_lengths_agree_to_the_second_derivative(session):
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
    for known, unknown in zip(*session.run(results, feeds), strict=True):
        assert_same(known, unknown)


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


ROWS = np.float32([[1, 2], [3, 4], [5, 7]])


@pytest.mark.parametrize("steps", [3, 70, None])
def test_a_layer_in_a_step_has_one_set_of_weights(steps, graph):
    x, traces = floats([steps, 1, 2]), []
    y = hr.map_fn(lambda row: traces.append(row) or hr.layers.dense(row, 3), x)
    assert [v.op.name for v in hr.global_variables()] == ["dense/kernel", "dense/bias"]
    assert len(traces) == 1 and y.shape.as_list() == [steps, 1, 3]
    session = open_session("numpy")
    session.run(hr.global_variables_initializer())
    found = session.run(y, {x: np.ones((steps or 2, 1, 2))})
    assert (found == found[0]).all()


@pytest.mark.parametrize("start", [0.0, np.zeros(64, np.float32)])
def test_seeded_dropout_differs_from_step_to_step(start, session):
    masks = hr.scan(lambda _, x: hr.nn.dropout(x, 0.5, seed=1), hr.ones([4, 64]), start)
    assert len({mask.tobytes() for mask in session.run(masks)}) == 4


@pytest.mark.parametrize("steps", [3, 70])
def test_an_earlier_release_s_checkpoint_restores(steps):
    folder, session = ROOT / "tests/formats/recurrent-1", open_session("numpy")
    train, y, feeds, with_dropout = recurrent_model(steps)
    hr.train.Saver().restore(session, str(folder / f"steps{steps}"))
    expected = np.float32(json.loads((folder / "expected.json").read_text())[str(steps)])
    assert_same(session.run(y, feeds), expected)
    session.run(train, with_dropout)
    assert (session.run(y, feeds) != expected).all()


def test_the_first_step_may_change_the_state(session):
    x = floats([3, 2])
    sums = hr.scan(lambda a, row: a + row * hr.get_variable("w", initializer=2.0), x, 0.0)
    counts = hr.scan(lambda a, row: hr.cast(a, hr.float32) + row[0], x, 0)
    vague = hr.scan(lambda a, row: hr.py_func(np.add, [a, row], hr.float32), x, hr.zeros([2]))
    lone = hr.foldl(hr.add, x[:1], 1.0)
    assert sums.shape == [3, 2] and len(hr.global_variables()) == 1
    session.run(hr.global_variables_initializer())
    found = session.run([sums, counts, vague, lone, *hr.gradients(sums, x)], {x: ROWS})
    wanted = [2 * ROWS.cumsum(0), [1, 4, 9], ROWS.cumsum(0), [2, 3], [[6, 6], [4, 4], [2, 2]]]
    for actual, expected in zip(found, wanted, strict=True):
        assert_same(actual, np.float32(expected))


def test_refused_steps():
    x = floats([3, 2])
    pytest.raises(ValueError, hr.scan, hr.add, floats([None, 2]), 0.0).match("keep its shape")
    pytest.raises(ValueError, hr.foldl, lambda a, b: hr.concat([a, b], 0), x).match(
        "keep its shape"
    )
    pytest.raises(ValueError, hr.scan, lambda a, b: a + b * hr.Variable(1.0), x, 0.0).match("twice")
    pytest.raises(ValueError, hr.map_fn, hr.Variable, x).match("outlives")
    pytest.raises(ValueError, hr.scan, lambda a, b: (a, b), x).match("structure")
    pytest.raises(ValueError, hr.map_fn, hr.tanh, []).match("first axes")
    pytest.raises(TypeError, hr.foldr, None, x).match("must be a function")


def test_static_shapes_and_plain_outputs(session):
    x = hr.constant(ROWS)
    windows, ones = hr.map_fn(lambda i: (x[i : i + 2], 1), hr.range(2))
    empty = hr.map_fn(hr.tanh, x[:0])
    assert (windows.shape, ones.shape, empty.shape) == ([2, 2, 2], [2], [0, 2])
    found = session.run([windows, ones, empty])
    assert [y.tolist() for y in found] == [[ROWS[:2].tolist(), ROWS[1:].tolist()], [1, 1], []]


def test_a_variable_may_start_from_a_tensor_made_in_the_step(session):
    scale = hr.constant(3.0)

    def step(row):
        start = hr.random_uniform(hr.shape(row), 1, 2) * scale
        return row * hr.get_variable("w", initializer=start)

    y = hr.map_fn(step, ROWS)
    session.run(hr.global_variables_initializer())
    (weights,) = session.run(hr.global_variables())
    assert (weights >= 3).all()
    assert_same(session.run(y), ROWS * weights)


def test_losses_and_updates_that_a_step_collects(session):
    def step(batch):
        hr.losses.add_loss(hr.reduce_sum(batch))
        hr.add_to_collection("firsts", batch[0, 0])
        return hr.layers.batch_normalization(batch, momentum=0.9, training=True)

    x = hr.constant(ROWS[..., None])
    y, loss = hr.map_fn(step, x), hr.losses.get_total_loss()
    (mean,) = hr.global_variables("batch_normalization/moving_mean")
    session.run(hr.global_variables_initializer())
    found = session.run([loss, hr.get_collection("firsts"), hr.gradients(loss, x)[0], y])
    assert found[:2] == [22, [1, 3, 5]] and (found[2] == 1).all()
    assert session.run(mean) == 0
    session.run(hr.get_collection(hr.GraphKeys.UPDATE_OPS))
    assert_same(session.run(mean), np.float32([1.1]))


def test_folds(session):
    x = floats([None])
    left, right = (fold(lambda a, b: 2 * a + b, x) for fold in (hr.foldl, hr.foldr))
    pair = hr.foldr(lambda a, b: (a[0] + b[0], a[1] * b[1]), (x, x + 1), (0.0, 1.0))
    assert session.run([left, right, pair], {x: [1, 2, 3]}) == [11, 17, (6, 24)]
    assert session.run(hr.gradients(right, x)[0], {x: [1, 2, 3]}).tolist() == [1, 2, 4]
    assert session.run(pair, {x: []}) == (0, 1)
    assert hr.gradients(hr.foldl(hr.add, x, back_prop=False), x) == [None]


def test_what_a_nested_step_collects():
    layer, count = hr.layers.BatchNormalization(momentum=0.9), hr.Variable(0)

    def step(batch):
        hr.summary.scalar("first", batch[0, 0])
        hr.add_to_collection("counting", hr.group(count.assign_add(1), count.assign_add(10)))
        return layer(batch, training=True)

    y = hr.map_fn(lambda rows: hr.map_fn(step, rows), np.stack([ROWS, 2 * ROWS])[..., None])
    session = open_session("numpy")
    session.run(hr.global_variables_initializer())
    (entry,) = hr.Summary.FromString(session.run([hr.summary.merge_all(), y])[0]).value
    assert entry.simple_value == 10 and session.run(count) == 0
    session.run([layer.updates, hr.get_collection("counting")])
    assert session.run(count) == 66
    assert_same(session.run(layer.moving_mean), np.float32([3.3]))


def test_the_results_have_the_types_that_the_step_gave():
    pair = (hr.zeros([1, 2]),) * 2
    state = hr.nn.dynamic_rnn(hr.nn.rnn_cell.LSTMCell(2), ROWS[None], initial_state=pair)[1]
    assert isinstance(state, hr.nn.rnn_cell.LSTMStateTuple)
    assert open_session("numpy").run(hr.scan(lambda *_: 1.5, ROWS, 0)).tolist() == [1.5] * 3
