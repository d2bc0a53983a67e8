"""Control edges, and the order of reads and writes. tests/conformance has more."""

import threading

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized

Invalid = hr.errors.InvalidArgumentError


def test_both_directions_keep_insertion_order_without_repeats():
    a, b, c, d = (hr.no_op(name=name) for name in "abcd")
    d.add_control_inputs([c, a, c])
    b.add_control_input(a)
    d.add_control_input(a)
    assert (d.control_inputs, a.control_outputs, a._control_outputs) == ([c, a], [d, b], [d, b])
    d.remove_all_control_inputs()
    assert (d.control_inputs, a.control_outputs, c.control_outputs) == ([], [b], [])
    assert list(a.graph.digraph.edges) == [("a", "b")]


def test_an_explicit_edge_may_repeat_a_data_edge_and_be_removed_alone():
    x = floats()
    y = -x
    y.op.add_control_input(x.op)
    assert y.op.control_inputs == [x.op]
    y.op.remove_all_control_inputs()
    assert x.consumers() == [y.op]


def test_what_a_scope_and_an_edit_accept():
    v, c = hr.Variable(0), hr.constant(1, name="c")
    written = v.assign(1)
    with hr.Graph().as_default():
        foreign = hr.no_op()
    with hr.control_dependencies([written, "c", "c:0"]):
        assert hr.no_op().control_inputs == [written.op, c.op]
    for item, error in [
        (3, TypeError),
        (None, TypeError),
        ("absent", KeyError),
        (foreign, ValueError),
    ]:
        pytest.raises(error, hr.control_dependencies, [item])
    pytest.raises(TypeError, c.op.add_control_input, c)
    pytest.raises(ValueError, c.op.add_control_inputs, [written.op, foreign])
    assert c.op.control_inputs == []


def test_scopes_add_up_and_none_hides_them():
    a, b = hr.no_op(), hr.no_op()
    with hr.control_dependencies([a]), hr.control_dependencies([]):
        with hr.control_dependencies([b]):
            assert hr.no_op().control_inputs == [a, b]
        with hr.control_dependencies(None), hr.control_dependencies([b]):
            assert hr.no_op().control_inputs == [b]
        assert hr.no_op().control_inputs == [a]


def test_a_scope_gates_neither_other_threads_nor_new_variables():
    x, made = floats(), []
    with hr.control_dependencies([hr.no_op()]):
        thread = threading.Thread(target=lambda: made.append(-x))
        thread.start()
        thread.join()
        v = hr.Variable(1.0)
    assert made[0].op.control_inputs == v.op.control_inputs == v.initializer.control_inputs == []


@pytest.mark.parametrize("is_self_edge", [False, True])
def test_a_cycle_is_reported_with_its_ops_until_it_is_removed(session, is_self_edge):
    other, a = hr.constant(5), hr.constant(1, name="a")
    b = hr.negative(a, name="b")
    a.op.add_control_input(a.op if is_self_edge else b.op)
    with pytest.raises(Invalid, match="'a' -> 'a'" if is_self_edge else "'a' -> 'b' -> 'a'"):
        session.run(other)
    a.op.remove_all_control_inputs()
    assert session.run(b) == -1


def test_a_control_edge_from_a_placeholder_is_met_by_feeding_it(session):
    x = floats([])
    with hr.control_dependencies([x]):
        y = hr.constant(1)
    assert session.run(y, {x: 0}) == 1
    pytest.raises(Invalid, session.run, y)


def test_an_op_that_only_a_control_edge_needs_still_fails(session):
    i = hr.placeholder(hr.int32, [])
    with hr.control_dependencies([hr.gather([1, 2], i)]):
        y = hr.constant(1) + 1
    assert session.run(y, {i: 1}) == 2
    pytest.raises(Invalid, session.run, y, {i: 2})


def test_tuple_waits_for_all_its_elements(session):
    v = initialized(session, 0)
    first, nothing, _ = hr.tuple([hr.constant(5), None, v.assign_add(1)])
    assert (nothing, session.run(first), session.run(v)) == (None, 5, 1)
    for bad in (None, 3):
        pytest.raises(TypeError, hr.group, bad)


def test_state_belongs_to_the_session_and_starts_unset(session):
    v = hr.Variable(1, name="v")
    hr.Session().run(v.initializer)
    for fetch in (v, v.assign_add(1).op):
        with pytest.raises(hr.errors.FailedPreconditionError, match="'v'"):
            session.run(fetch)


def test_a_read_sees_the_last_write_among_its_ancestors(session):
    v = initialized(session, 1)
    double, add = v.assign(v * 2, read_value=False), v.assign_add(10, read_value=False)
    with hr.control_dependencies([double]):
        after_double = v.read_value()
    with hr.control_dependencies([add]):
        after_add = v.read_value()
    assert session.run([add, v.read_value(), after_add, after_double, double]) == [
        None,
        1,
        12,
        2,
        None,
    ]
    assert session.run(v) == 12


def test_writes_follow_edges_before_creation_order(backend):
    v = hr.Variable(0)
    first, second = v.assign(1).op, v.assign(2).op
    for expected in (2, 1):
        with hr.Session() as session:
            session.run([second, first])
            assert session.run(v) == expected
        first.add_control_input(second)


def test_each_use_of_an_assignment_is_a_new_read(session):
    v = initialized(session, 0)
    written = v.assign(1)
    pinned = hr.identity(written)
    with hr.control_dependencies([v.assign(2)]):
        later = written + 0
    assert session.run([pinned, later]) == [1, 2]
    assert isinstance(v.assign(1, read_value=False), hr.Operation)


def test_only_a_variable_of_unknown_shape_may_change_it(session):
    x = floats()
    free, fixed = (
        initialized(session, [1.0], shape=hr.TensorShape(None)),
        initialized(session, [1.0]),
    )
    total = hr.reduce_sum(free * 2)
    for size in (1, 3, 3, 2):
        session.run(free.assign(x).op, {x: np.ones(size)})
        assert session.run([total, hr.reduce_sum(free.assign_add(free))]) == [2 * size, 2 * size]
    pytest.raises(ValueError, fixed.assign, hr.constant([1]))
    pytest.raises(Invalid, session.run, fixed.assign(x), {x: [1, 2]})


def test_an_initial_value_runs_an_earlier_initializer_only_if_that_has_not_run(session):
    first = hr.Variable(hr.random_uniform([3]))
    second = hr.Variable(first * 2)
    session.run(second.initializer)
    np.testing.assert_array_equal(*session.run([second, first * 2]))
    session.run([second.initializer, first.initializer])
    np.testing.assert_array_equal(*session.run([second, first * 2]))
    session.run(first.assign([1.0, 2.0, 3.0]))
    session.run(second.initializer)
    assert session.run(second).tolist() == [2, 4, 6]


def test_gradients_are_none_where_nothing_flows(session):
    x, unrelated = floats([2]), floats([3])
    for y in (unrelated, hr.stop_gradient(x), hr.cast(hr.cast(x, hr.int32), hr.float32)):
        assert hr.gradients(y, x) == [None]
    assert session.run(hr.gradients(unrelated, x, unconnected_gradients="zero"))[0].tolist() == [
        0,
        0,
    ]
    with pytest.raises(LookupError, match="PyFunc"):
        hr.gradients(hr.py_func(np.sin, [x], hr.float32), x)


def test_gradients_at_ties_and_kinks(session):
    x, y = floats([2]), floats([2])
    slopes = [
        hr.gradients(z, x)[0]
        for z in (hr.reduce_max(x), hr.maximum(x, y), hr.maximum(y, x), hr.nn.relu(x), abs(x))
    ]
    assert np.array(session.run(slopes, {x: [0, 0], y: [0, 0]}))[:, 0].tolist() == [0.5, 1, 0, 0, 0]
