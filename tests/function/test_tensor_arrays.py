"""`TensorArray` and `raw_rnn`. tests/oracle/scripts/api_loops.py holds them against TensorFlow too."""

import numpy as np
import pytest

import headrace as hr
from tests.support import assert_same, floats

ROWS = np.float32([[1, 2], [3, 4], [5, 7]])


def check(session, fetches, feeds, expected):
    for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
        assert_same(np.asarray(actual), np.asarray(wanted, actual.dtype))


@pytest.mark.parametrize("shape", [None, [2]])
def test_a_write_leaves_the_older_version_alone(shape, session):
    x = floats([3, 2])
    old = hr.TensorArray(hr.float32, 3, element_shape=shape).write(0, x[0]).write(2, x[1])
    new = old.write(0, x[2])
    assert new.stack().shape == [3, 2] and new.element_shape == [2] and new.dtype is hr.float32
    slope = hr.gradients([new.stack(), 2 * old.read(0)], x)[0]
    fetches = [old.stack(), new.identity().gather([0, 1]), new.concat(), new.size(), slope]
    wanted = [[1, 2], [0, 0], [3, 4]], [[5, 7], [0, 0]], [5, 7, 0, 0, 3, 4], 3
    check(session, fetches, {x: ROWS}, [*wanted, [[2, 2], [1, 1], [1, 1]]])
    assert session.run(new.close()) is None


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("shape", [None, []])
def test_a_loop_that_reads_what_it_wrote_has_gradients_of_any_order(grows, shape, session):
    x, count = floats([]), hr.placeholder(hr.int32, [])
    powers = hr.TensorArray(hr.float32, 0 if grows else count + 1, grows, element_shape=shape)
    _, powers = hr.while_loop(
        lambda n, _: n < count,
        lambda n, powers: (n + 1, powers.write(n + 1, powers.read(n) * x)),
        (0, powers.write(0, 1.0)),
        shape_invariants=(hr.TensorShape([]), hr.TensorShape(None)),
    )
    orders = [hr.reduce_sum(powers.stack())]
    for _ in range(3):
        orders += hr.gradients(orders[-1], x)
    check(session, [powers.size(), *orders], {x: 2, count: 3}, [4, 15, 17, 14, 6])
    check(session, [powers.size(), *orders], {x: 2, count: 0}, [1, 1, 0, 0, 0])


def test_an_array_that_stays_empty(session):
    count = hr.placeholder(hr.int32, [])
    start = 0, hr.TensorArray(hr.int32, 0, dynamic_size=True)
    _, pairs = hr.while_loop(
        lambda n, _: n < count, lambda n, a: (n + 1, a.write(n, [n, n])), start
    )
    assert pairs.stack().shape.as_list() == [None, 2]
    check(session, [pairs.stack(), pairs.concat()], {count: 0}, [np.zeros((0, 2)), []])
    check(session, [pairs.stack(), pairs.concat()], {count: 2}, [[[0, 0], [1, 1]], [0, 0, 1, 1]])


def test_as_the_result_of_a_branch(session):
    x, flag = floats([3, 2]), hr.placeholder(hr.bool, [])
    first = hr.TensorArray(hr.float32, 3).unstack(x)
    second = hr.TensorArray(hr.float32, 2).scatter([1, 0], x[1:] * 2)
    y = hr.cond(flag, lambda: first.write(0, -x[0]), lambda: second).stack()
    assert y.shape.as_list() == [None, 2]
    fetches = [y, hr.gradients(y, x)[0][:, 0]]
    check(session, fetches, {x: ROWS, flag: True}, [ROWS * [[-1], [1], [1]], [-1, 1, 1]])
    check(session, fetches, {x: ROWS, flag: False}, [ROWS[:0:-1] * 2, [0, 2, 2]])


def test_in_the_state_of_a_scan_and_a_fold(session):
    def step(state, row):
        return state[0] + 1, state[1].write(state[0], row * row)

    x, start = floats([None, 2]), (0, hr.TensorArray(hr.float32, 0, dynamic_size=True))
    counts, squares = hr.scan(step, x, start)
    backwards = hr.foldr(step, x, start, back_prop=False)[1].stack()
    assert hr.gradients(backwards, x) == [None]
    fetches = [counts, squares.stack(), backwards, *hr.gradients(squares.stack(), x)]
    check(session, fetches, {x: ROWS}, [[1, 2, 3], ROWS**2, ROWS[::-1] ** 2, 2 * ROWS])


def test_in_the_state_of_a_cell(session):
    class Remembering(hr.nn.rnn_cell.RNNCell):
        def call(self, inputs, state):
            time, total, history = state
            return inputs, (time + 1, total + inputs, history.write(time, total))

    x, start = hr.constant(ROWS.T[..., None]), (0, hr.zeros([2, 1]), hr.TensorArray(hr.float32, 3))
    time, total, history = hr.nn.dynamic_rnn(Remembering(), x, [3, 1], start)[1]
    fetches = [time, total[:, 0], history.stack()[..., 0]]
    check(session, fetches, {}, [3, [9, 2], [[0, 0], [1, 2], [4, 2]]])


def test_elements_of_several_lengths(session):
    x, lengths = floats([3, 2]), hr.placeholder(hr.int32, [None])
    parts = hr.TensorArray(hr.float32, 0, True, infer_shape=False).split(x, lengths)
    fetches = [parts.read(2), parts.concat(), *hr.gradients([parts.concat(), parts.read(0)], x)]
    check(
        session, fetches, {x: ROWS, lengths: [1, 0, 2]}, [ROWS[1:], ROWS, [[2, 2], [1, 1], [1, 1]]]
    )
    for fetch, given, problem in ((parts.stack(), [1, 2], "stack"), (fetches[1], [1, 1], "add up")):
        with pytest.raises(hr.errors.InvalidArgumentError, match=problem):
            session.run(fetch, {x: ROWS, lengths: given})


def test_an_index_out_of_range(session):
    index, array = hr.placeholder(hr.int32, []), hr.TensorArray(hr.float32, 3).unstack(ROWS)
    growing = hr.TensorArray(hr.float32, 0, True).write(index, 1.0).stack()
    read, written = array.read(index), array.write(index, ROWS[0]).stack()
    for fetch, value in ((read, 3), (read, -1), (written, 3), (growing, -1)):
        pytest.raises(hr.errors.InvalidArgumentError, session.run, fetch, {index: value})
    check(session, [read, growing], {index: 2}, [ROWS[2], [0, 0, 1]])


def test_an_array_from_a_flow_and_through_a_saved_model(session, tmp_path):
    x = floats([3, 2], "x")
    flow = hr.TensorArray(hr.float32, 3).unstack(x).write(1, x[0]).flow
    y = hr.TensorArray(hr.float32, flow=flow, element_shape=[2]).gather([1, 2])
    hr.save(tmp_path / "model", {"x": x}, {"y": hr.scan(hr.add, y, 0.0)}, session)
    assert hr.load(tmp_path / "model").run({"x": ROWS})["y"].tolist() == [[1, 2], [6, 9]]


def test_refusals():
    array, flag = hr.TensorArray(hr.float32, 2, element_shape=[2]), hr.placeholder(hr.bool, [])
    pytest.raises(ValueError, hr.TensorArray, hr.float32).match("size")
    pytest.raises(ValueError, hr.TensorArray, hr.float32, -1).match("negative")
    pytest.raises(TypeError, hr.TensorArray, hr.float32, 1.5).match("integer")
    pytest.raises(TypeError, hr.TensorArray, hr.float32, flow=flag).match("flow")
    pytest.raises(ValueError, array.read, [0]).match("scalar")
    pytest.raises(ValueError, array.write, 0, [1.0]).match("cannot take")
    pytest.raises(TypeError, array.write, 0, hr.constant([1, 2])).match("float32")
    pytest.raises(ValueError, array.scatter, [0], ROWS).match("an index for each")
    pytest.raises(ValueError, array.unstack, 1.0).match("no slices")
    pytest.raises(ValueError, hr.cond, flag, lambda: array, lambda: 1.0).match("same structure")
    whole = hr.TensorArray(hr.int32, 2)
    pytest.raises(TypeError, hr.cond, flag, lambda: array, lambda: whole).match("one dtype")
    pytest.raises(TypeError, hr.while_loop, lambda _: flag, lambda _: 1.0, [array]).match("leaves")


def test_raw_rnn_can_be_dynamic_rnn(session):
    x, lengths = floats([3, None, 1]), hr.placeholder(hr.int32, [None])
    cell = hr.nn.rnn_cell.LSTMCell(2)

    def loop_fn(time, output, state, _):
        state = cell.zero_state(hr.shape(x)[1], hr.float32) if output is None else state
        return time >= lengths, x[hr.minimum(time, 2)], state, output, None

    emitted, state, nothing = hr.nn.raw_rnn(cell, loop_fn)
    ours, theirs = (
        [y, *last, *hr.gradients([y, last.c], [x, *cell.variables])]
        for y, last in (
            (emitted.stack(), state),
            hr.nn.dynamic_rnn(cell, x, lengths, dtype=hr.float32, time_major=True),
        )
    )
    assert nothing is None and cell.variables[0].op.name == "rnn/lstm_cell/kernel"
    session.run(hr.global_variables_initializer())
    feeds = {x: ROWS[..., None] / 4, lengths: [3, 1]}
    check(session, ours, feeds, session.run(theirs, feeds))
    pytest.raises(ValueError, hr.nn.raw_rnn, cell, lambda *_: [None] * 5).match("initial state")
