"""`cond` and `while_loop`. tests/conformance has more."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session

Invalid = hr.errors.InvalidArgumentError


def repeat(count, step, *state):
    return hr.while_loop(
        lambda i, *_: i < count, lambda i, *rest: (i + 1, *step(i, *rest)), [0, *state]
    )[1:]


def test_captured_feeds_are_always_required_and_shapes_keep_what_is_agreed(session):
    p, a, b = hr.placeholder(hr.bool), floats([2, 3]), floats([2, 4])
    y = hr.cond(p, lambda: a, lambda: b)
    assert y.shape == [2, None]
    pytest.raises(Invalid, session.run, y, {p: True, a: np.ones((2, 3))})
    feeds = {a: np.ones((2, 3)), b: np.ones((2, 4))}
    assert [session.run(hr.reduce_sum(y), {p: flag, **feeds}) for flag in (True, False, True)] == [
        6,
        8,
        6,
    ]
    pytest.raises(Invalid, session.run, y, {p: [True, False], **feeds})


def test_bad_branches_are_refused():
    p, x, inner = hr.placeholder(hr.bool, []), floats([]), []
    pytest.raises(TypeError, hr.cond, p, x, lambda: x)
    pytest.raises(TypeError, hr.cond, p, lambda: x, lambda: hr.constant(1))
    pytest.raises(TypeError, hr.cond, x, lambda: x, lambda: x)
    pytest.raises(ValueError, hr.cond, p, lambda: (x, x), lambda: x)
    hr.cond(p, lambda: inner.append(x + 1) or x, lambda: x)
    for use in (
        lambda: -inner[0],
        lambda: x + inner[0],
        lambda: hr.cond(p, lambda: inner[0], lambda: x),
    ):
        pytest.raises(ValueError, use)


def test_a_write_that_no_result_needs_does_not_run_but_a_returned_op_does(session):
    v, p = initialized(session, 0), hr.placeholder(hr.bool, [])
    session.run(hr.cond(p, lambda: [v.assign_add(1), 0][1], lambda: 0), {p: True})
    session.run(repeat(3, lambda i, x: [v.assign_add(1), x][1:], 0))
    assert session.run(v) == 0
    step = hr.cond(p, lambda: v.assign_add(1).op, hr.no_op)
    assert [session.run([step, v], {p: flag})[1] for flag in (True, False, True, True)] == [
        0,
        1,
        1,
        2,
    ]


def test_a_loop_is_one_write_whose_iterations_see_each_other(session):
    v = initialized(session, 1)
    earlier = v.assign_add(1)

    def body(total):
        seen = v + 0
        with hr.control_dependencies([v.assign(v * 2)]):
            return total + seen

    total = hr.while_loop(lambda _: v < 16, body, [0])
    with hr.control_dependencies([total]):
        after = v + 0
    assert session.run([earlier, total, after, v]) == [2, 2 + 4 + 8, 16, 1]


def test_an_outer_control_input_in_a_branch_gates_the_whole_cond(session):
    v, p = initialized(session, 0), hr.placeholder(hr.bool, [])
    bump = v.assign_add(1)

    def gated():
        with hr.control_dependencies([bump]):
            return v + 0

    assert session.run(hr.cond(p, gated, lambda: -1), {p: True}) == 1


def test_writes_before_a_failing_iteration_remain(session):
    v = initialized(session, 0)
    loop = repeat(5, lambda i, x: [x + hr.gather([1, 2, 3], v.assign_add(1))], 0)
    pytest.raises(Invalid, session.run, loop)
    assert session.run(v) == 3


def test_loop_variables_nest_and_the_trip_count_can_be_capped(session):
    limit = hr.placeholder(hr.int32, [])
    result = hr.while_loop(
        lambda d: True,
        lambda d: {"b": d["b"] * 2, "a": d["a"] + 1},
        [{"a": 0, "b": 1.0}],
        maximum_iterations=limit,
    )
    assert [session.run(result, {limit: n}) for n in (3, 0)] == [{"a": 3, "b": 8}, {"a": 0, "b": 1}]
    assert session.run(
        hr.while_loop(lambda i: i < 2, lambda i: i + 1, [0], return_same_structure=True)
    ) == [2]
    with pytest.raises(ValueError, match="invariant"):
        hr.while_loop(lambda x: True, lambda x: x, [floats([None])], [hr.TensorShape([2])])


def test_bodies_are_compiled_when_hot_and_not_for_a_short_one_off(loaded):
    n, x = hr.placeholder(hr.int32, []), floats([4, 3])
    (y,) = repeat(n, lambda i, v: [hr.tanh(v + x[i % 4])], hr.zeros([3]))
    with hr.Session(device="cpu", compile="auto") as session:
        session.run(y, {n: 10, x: np.ones((4, 3))})
        assert loaded == []
        session.run(y, {n: 3000, x: np.ones((4, 3))})
        assert len(loaded) == 1 and not loaded[0].launches[0].nested  # the body, for every index


def looped(x, w):
    def step(i, a, b):
        a, b = hr.sin(a * w + b), b * x
        return hr.cond(
            hr.equal(i % 2, 0),
            lambda: (a * b, b),
            lambda: tuple(repeat(2, lambda _, c, d: (c * hr.cos(d * w), d + x), a, b)),
        )

    return hr.function(lambda: repeat(3, step, x, hr.ones_like(x))[0])()


def unrolled(x, w):
    a, b = x, hr.ones_like(x)
    for i in range(3):
        a, b = hr.sin(a * w + b), b * x
        if i % 2 == 0:
            a = a * b
        else:
            for _ in range(2):
                a, b = a * hr.cos(b * w), b + x
    return a


def derivatives(y, sources, orders):
    found = []
    for _ in range(orders):
        found += hr.gradients(y, sources)
        y = hr.reduce_sum(found[-1] * found[-2])
    return found


@pytest.mark.parametrize(
    ("name", "orders"),
    [
        ("numpy", 3),
        ("native", 1),
        ("cuda-ops", 2),
        ("cuda", 1),
        pytest.param("cuda", 2, marks=pytest.mark.slow),
    ],
)
def test_nested_control_flow_has_the_derivatives_of_its_unrolled_form(name, orders, gpu):
    x, w = hr.placeholder(hr.float64, [None]), hr.Variable(np.float64(0.7))
    actual, expected = (derivatives(form(x, w), [x, w], orders) for form in (looped, unrolled))
    with open_session(name) as session, open_session("numpy") as reference:
        for runner in (session, reference):
            runner.run(w.initializer)
        pairs = zip(
            session.run(actual, {x: [0.3, -0.8]}),
            reference.run(expected, {x: [0.3, -0.8]}),
            strict=True,
        )
        for got, wanted in pairs:
            np.testing.assert_allclose(got, wanted, 1e-9)


def test_the_gradient_of_a_loop_whose_values_grow(session):
    x = floats([1])
    y = hr.while_loop(
        lambda v: hr.size(v) < 4, lambda v: hr.concat([v, v * x], 0), [x], [hr.TensorShape([None])]
    )
    assert session.run(hr.gradients(y, x)[0], {x: [2]}) == 1 + 2 * 4 + 12


def test_dropout_in_a_differentiated_loop_uses_each_iterations_own_mask(session):
    x = floats([400])
    (y,) = repeat(2, lambda i, v: [hr.nn.dropout(v, rate=0.5, seed=1)], x)
    value, slope = session.run([y, *hr.gradients(y, x)], {x: np.ones(400)})
    np.testing.assert_array_equal(slope, value)
    assert set(value) == {0, 4} and 0.15 < (value > 0).mean() < 0.35


def test_a_gradient_never_runs_an_effect_again_and_sees_the_old_variable(session):
    x, v, calls = floats([]), initialized(session, 2.0), []

    def step(i, y):
        scale = hr.py_func(lambda: calls.append(0) or np.float32(len(calls)), [], hr.float32)
        with hr.control_dependencies([v.assign_add(1.0)]):
            return [y * hr.reshape(scale, []) * v]

    (y,) = repeat(2, step, x)
    assert session.run([y, *hr.gradients(y, x)], {x: 1}) == [24, 24]
    assert (len(calls), session.run(v)) == (2, 4)


def test_a_loop_trains_the_variables_that_it_reads(session):
    w = hr.Variable(0.5)
    (y,) = repeat(3, lambda i, v: [v * w], 1.0)
    step = hr.train.GradientDescentOptimizer(0.1).minimize(y)
    session.run(w.initializer)
    assert session.run([y, step])[0] == 0.125
    np.testing.assert_allclose(session.run(w), 0.5 - 0.1 * 3 * 0.25)
    assert hr.gradients(
        hr.while_loop(lambda v: v < 2, lambda v: v + w, [0.0], back_prop=False), w
    ) == [None]


def test_a_body_that_only_reads_sees_the_writes_that_its_op_waits_for(session):
    v = initialized(session, 3.0)
    written = hr.identity(v.assign(5.0))
    product = hr.function(lambda a: a * v)(written)
    assert session.run(hr.cond(written > 0, lambda: v + 0, lambda: 0.0)) == 5
    for fetch, expected in [(product, 25), (hr.gradients(product, written)[0], 5)]:
        session.run(v.initializer)
        assert session.run(fetch) == expected


def test_a_function_that_captures_a_variable_can_be_called_from_any_body(session):
    v, p = initialized(session, 3.0), hr.placeholder(hr.bool, [])
    scale, x = hr.function(lambda a: a * v), hr.constant(1.0)
    y = scale(hr.cond(p, lambda: scale(x), lambda: hr.while_loop(lambda a: a < 9, scale, [x])))
    assert [session.run([y, *hr.gradients(y, v)], {p: flag}) for flag in (True, False)] == [
        [9, 6],
        [27, 27],
    ]


def test_a_gradient_taken_inside_a_branch_goes_through_outer_tensors(session):
    v, p = initialized(session, 3.0), hr.placeholder(hr.bool, [])
    loss = v * v
    step = hr.cond(p, lambda: hr.train.GradientDescentOptimizer(0.25).minimize(loss + v), hr.no_op)
    assert [session.run(step, {p: flag}) and session.run(v) for flag in (False, True)] == [3, 1.25]


def test_a_constant_element_may_be_an_axis(session):
    x = floats([2, 3])
    y = hr.map_fn(lambda k: hr.reduce_sum(hr.reduce_sum(x, k) ** 2), hr.range(2), dtype=hr.float32)
    assert session.run(y, {x: np.ones((2, 3))}).tolist() == [12, 18]
    with pytest.raises(ValueError, match="must be known"):
        hr.map_fn(lambda k: hr.reduce_sum(x, k), hr.placeholder(hr.int32, [2]))


def test_a_branch_that_a_constant_rules_out_may_hold_an_array(session):
    x = floats([None])

    def unused(h):
        array = hr.TensorArray(hr.float32, 1).write(0, hr.scan(hr.multiply, h))
        return array.read(0) * array.stack()[0]

    def step(h, n):
        return hr.cond(hr.constant(0) > 1, lambda: unused(h), lambda: 2 * h)

    (slope,) = hr.gradients(hr.foldl(step, hr.range(hr.size(x)), x), x)
    assert session.run(slope, {x: [1, 2]}).tolist() == [4, 4]


@pytest.mark.parametrize("is_loop", [False, True])
@pytest.mark.parametrize("mode", ["always", "auto"])
def test_what_the_host_steps_through_drops_the_spare_rows_of_a_compiled_body(is_loop, mode):
    x, counted = floats([2]), floats([None])
    count = hr.size(counted)  # which the step knows, and a body does not

    def stepped(h, *_):
        h = hr.while_loop(lambda i, h: i < count, lambda i, h: (i + 1, hr.sin(h)), (0, h))[1]
        with hr.control_dependencies([hr.py_func(lambda: None, [], [])]):
            return h * 1.1

    y = (
        hr.foldl(stepped, hr.range(200), x)  # whose body turns hot on the way
        if is_loop
        else hr.cond(x[0] > 0, lambda: stepped(x), lambda: x)
    )
    fetches, feeds = [y, *hr.gradients(y, x)], {x: [0, 2] if is_loop else [1, 2], counted: [0, 0]}
    found, wanted = (hr.Session(compile=how).run(fetches, feeds) for how in (mode, "never"))
    np.testing.assert_allclose(found, wanted, 1e-4)


def test_a_stepped_loop_keeps_a_row_for_each_turn_of_a_branch_that_is_never_taken(session):
    x = hr.placeholder(hr.float32, [None, None])

    def step(n, h):
        h = hr.cond(hr.shape(h)[0] > 5, lambda: hr.sin(hr.sin(h)), lambda: h * 2)
        return n + 1, h + hr.reshape(hr.py_func(lambda: np.float32(0), [], hr.float32), [])

    _, y = hr.while_loop(lambda n, h: n < hr.shape(x)[0], step, (0, x))
    assert session.run(hr.gradients(y, x)[0], {x: np.ones((2, 1))}).tolist() == [[4], [4]]


def test_the_gradient_of_nested_loops_whose_counts_change_from_turn_to_turn(session):
    x, count = hr.placeholder(hr.float32, [2]), hr.placeholder(hr.int32, [])

    def squared_often(h):
        return hr.while_loop(lambda i, h: i < count, lambda i, h: (i + 1, h * h), (0, h))[1]

    def step(k, h):
        return k - 1, hr.reduce_sum(hr.map_fn(squared_often, h * hr.ones([k % 3, 1])), 0)

    _, y = hr.while_loop(lambda k, h: k > 0, step, (count, x))  # (2 * x**4) ** 4
    assert session.run(hr.gradients(y, x)[0], {x: [1, -1], count: 2}).tolist() == [256, -256]


def test_only_the_ops_in_loops_make_a_step_heavy(monkeypatch):
    monkeypatch.setattr("headrace._src.engine.runtime.tiering.HEAVY_STEPS", 50)
    straight = x = floats([2])
    for _ in range(60):
        straight = hr.tanh(straight)
    looped = hr.foldl(lambda h, _: hr.tanh(h), hr.range(60), x)
    for y, compilations in ((straight, 0), (looped, 1)):
        session = hr.Session(device="cpu", compile="auto")
        session.run(y, {x: [1, 2]})
        assert session.stats()[0].compilations == compilations
