"""Loops and branches as part of a compiled step."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import headrace as hr
from bench import loop_models
from headrace._src.engine.compiler.jobs import Template
from tests import gpusim
from tests.support import floats, initialized

Invalid = hr.errors.InvalidArgumentError
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def agree(device, fetches, *feed_dicts, tier="compiled"):
    """Run op by op and compiled. Returns the last explanation."""
    with (
        hr.Session(compile="never", device="cpu") as plain,
        hr.Session(compile="always", device=device) as fast,
    ):
        for session in (plain, fast):
            session.run(hr.global_variables_initializer())
        for feeds in feed_dicts:
            for got, expected in zip(
                fast.run(fetches, feeds), plain.run(fetches, feeds), strict=True
            ):
                assert np.shape(got) == np.shape(expected)
                if expected is not None:
                    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=2e-5)
        explanation = fast.explain(fetches, feeds)
    assert explanation.tier == tier, explanation
    return explanation


def recurrent(width=8):
    x = floats([None, 3, 5])
    w, b = hr.Variable(normal(5 + width, width) / 3), hr.Variable(normal(width))
    states = hr.scan(
        lambda h, row: hr.tanh(hr.matmul(hr.concat([row, h], 1), w) + b), x, hr.zeros([3, width])
    )
    loss = hr.reduce_mean(hr.square(states))
    return x, [loss, hr.train.GradientDescentOptimizer(0.1).minimize(loss)]


def test_a_recurrent_step_is_one_segment_with_one_product_in_each_turn(device, unchained):
    x, step = recurrent()
    explanation = agree(device, step, {x: normal(6, 3, 5)}, {x: normal(6, 3, 5)})
    assert explanation.segments == 1
    products = [k.inside for k in explanation.kernels for part in k.parts if part == "gemm"]
    assert [len(inside) for inside in products if inside] == [1, 1]
    if (
        device == "cpu"
    ):  # by their depths: the input's, the state's twice, and the weights' gradient
        assert [k.extents[-1] for k in explanation.kernels if k.template == "gemm"] == [5, 8, 8, 18]
    assert " in " in str(explanation)


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_a_new_trip_count_compiles_nothing(device, mode, loaded):
    x, step = recurrent()
    with hr.Session(device=device, compile=mode) as session:
        session.run(hr.global_variables_initializer())
        for _ in range(4):
            session.run(step, {x: normal(6, 3, 5)})
        before = len(loaded)
        for length in (7, 2, 3, 5, 8, 40, 7, 7, 7, 7):
            session.run(step, {x: normal(length, 3, 5)})
        assert len(loaded) == before and any(x.nested for x in loaded[-1].launches)
    agree(device, step, *[{x: normal(length, 3, 5)} for length in (6, 9, 1, 3, 2)])


def counted():
    n, x = hr.placeholder(hr.int32, []), floats([3])
    _, y = hr.while_loop(lambda i, _: i < n, lambda i, v: (i + 1, hr.sin(v) + x / 4), [0, x])
    return n, x, y


def test_a_fed_count_with_gradients_of_two_orders(device, loaded):
    n, x, y = counted()
    (slope,) = hr.gradients(y, x)
    fetches = [y, slope, *hr.gradients(slope, x)]
    agree(device, fetches, *[{n: count, x: normal(3)} for count in (5, 9, 2, 70)])
    assert len(loaded) == 1
    agree(device, fetches, *[{n: count, x: normal(3)} for count in (0, -2, 1)])


def test_a_tape_outgrows_its_room(device):
    x, limit = floats([]), floats([])
    y = hr.while_loop(lambda v: v < limit, lambda v: v + 1 + hr.sin(v) / 100, [x])
    agree(device, [y, *hr.gradients(y, x)], *[{x: 0.5, limit: top} for top in (3, 0, 300, 64, 10)])


def test_branches_on_data_nest_with_loops_and_write(device):
    x, v = floats([4]), hr.Variable(np.zeros(4, np.float32))

    def turn(i, total):
        def bumped():
            with hr.control_dependencies([v.assign_add(total)]):
                return total * x

        return i + 1, hr.cond(x[i] > 0, bumped, lambda: hr.cos(total + v))

    y = hr.while_loop(lambda i, _: i < 4, turn, [0, x])[1]
    agree(device, [y, v, *hr.gradients(y, x)], *[{x: normal(4)} for _ in range(4)])


def test_a_fed_flag_costs_no_kernel(device):
    flag, x = hr.placeholder(hr.bool, []), floats([4])
    y = hr.cond(flag, lambda: x * 2, lambda: hr.cond(~flag, lambda: hr.exp(x), lambda: x)) + 1
    explanation = agree(
        device, [y], *[{flag: value, x: normal(4)} for value in (True, False, True)]
    )
    assert [kernel.inside for kernel in explanation.kernels] == [()]


def test_many_fed_flags_stay_in_the_step(loaded):
    flags, y = [hr.placeholder(hr.bool, []) for _ in range(5)], floats([])
    x = y
    for flag in flags:
        y = hr.cond(flag, lambda y=y: y * 2 + 1, lambda y=y: y * 2)
    with hr.Session(device="cpu", compile="always") as session:
        for number in range(32):
            assert (
                session.run(
                    y, {x: 0, **{flag: number >> 4 - n & 1 for n, flag in enumerate(flags)}}
                )
                == number
            )
    assert len(loaded) == 9


def test_a_failed_check_keeps_an_endless_loop_from_starting(session):
    n = hr.placeholder(hr.int32, [1])
    stop = hr.gather([4, -1], n)[0]
    y = hr.while_loop(lambda i: hr.not_equal(i, stop), lambda i: (i + 1) % 100, [0])
    assert session.run(y, {n: [0]}) == 4
    with pytest.raises(Invalid, match="7 is not in"):
        session.run(y, {n: [7]})


def test_a_variable_with_no_value_matters_only_in_the_branch_that_runs(session):
    v, x = hr.Variable(1.0), floats([])
    y = hr.cond(x > hr.reduce_sum([x, -x]), lambda: v.assign_add(1), lambda: x)
    assert session.run(y, {x: -1}) == -1
    pytest.raises(hr.errors.FailedPreconditionError, session.run, y, {x: 1})
    session.run(v.initializer)
    assert [session.run(y, {x: 1}) for _ in range(2)] == [2, 3]


def test_a_carried_cache_is_updated_in_place(device, loaded):
    x = floats([16])

    def turn(i, cache, v):
        cache = hr.tensor_scatter_nd_update(cache, [[i]], [v])
        return i + 1, cache, hr.tanh(hr.reduce_sum(cache, 0) + x)

    agree(
        device,
        hr.while_loop(lambda i, *_: i < 9, turn, [0, hr.zeros([40, 16]), x]),
        {x: normal(16)},
    )
    nests = [nest for launch, inside in loaded[-1].walk() for nest in launch.nests if inside]
    whole = [nest for nest in nests if any(array.size == 640 for array in nest.written)]
    assert [nest.template for nest in whole] == [
        Template.MAP,
        Template.SCATTER,
    ]  # before and in the loop


def test_a_loop_whose_shapes_change_is_stepped_and_the_rest_compiled(device):
    x = floats([2])
    _, y = hr.while_loop(
        lambda i, _: i < 3,
        lambda i, v: (i + 1, hr.concat([v, v * 2], 0)),
        [0, hr.exp(x)],
        [hr.TensorShape([]), hr.TensorShape([None])],
    )
    explanation = agree(
        device, [y, *hr.gradients(y, x)], {x: normal(2)}, {x: normal(2)}, tier="partly compiled"
    )
    assert "the host steps through it" in str(explanation)


def test_rows_that_are_not_aligned(device):
    x, w = floats([5, 1, 7]), hr.constant(normal(4, 4))
    y = hr.map_fn(lambda row: hr.matmul(row[:, :4], w) + hr.sin(row[:, :4]), x)
    agree(device, [y, *hr.gradients(y, x)], {x: normal(5, 1, 7)})


def test_profile_shows_bodies_and_changes_nothing(session):
    v = initialized(session, 0.0)
    y = hr.while_loop(
        lambda i, _: i < 3,
        lambda i, a: (i + 1, a + hr.random_uniform([], seed=1) + v.assign_add(1)),
        [0, 0.0],
    )[1]
    assert any(
        "random" in op.lower() for row in session.profile(y, runs=2).kernels for op in row.ops
    )
    with hr.Session() as fresh:
        fresh.run(v.initializer)
        assert session.run(y) == fresh.run(y)


def test_gradients_inside_control_flow_are_loss_scaled(device):
    x, w = floats([3, 2, 4]), hr.Variable(np.eye(4, dtype=np.float32))
    states = hr.scan(
        lambda h, row: hr.cond(row[0, 0] > 0, lambda: hr.matmul(h + row, w), lambda: h),
        x,
        hr.zeros([2, 4]),
    )
    train = hr.train.GradientDescentOptimizer(1e6).minimize(hr.reduce_sum(states) * 1e-8)
    results = []
    for precision in ("float32", "mixed_float16"):
        with hr.Session(device=device, precision=precision, compile="always") as session:
            session.run(w.initializer)
            session.run(train, {x: np.ones((3, 2, 4))})
            results.append(session.run(w) - np.eye(4))
            scale = session.loss_scale
    assert scale == 2**15 and results[0].all()
    np.testing.assert_allclose(*results, rtol=1e-2)


@pytest.fixture
def waits(simulator, monkeypatch):
    """Counts the host's waits in a hot run."""
    calls, wait = [], gpusim.streams.Stream.synchronize
    monkeypatch.setattr(
        gpusim.streams.Stream, "synchronize", lambda stream: calls.append(wait(stream))
    )

    def count(fetches, feeds):
        with hr.Session(device="cuda", compile="always") as session:
            session.run(hr.global_variables_initializer())
            session.run(fetches, feeds)
            calls.clear()
            session.run(fetches, feeds)
            return len(calls)

    return count


def test_the_host_waits_only_for_the_results_and_for_decisions_on_data(waits):
    (n, x, y), (rows, step) = counted(), recurrent()
    assert waits(step, {rows: normal(6, 3, 5)}) == waits(y, {n: 6, x: normal(3)}) == 1
    doubled = hr.while_loop(lambda v: v[0] < 100, lambda v: v * 2, [x])
    assert waits(doubled, {x: np.ones(3)}) == 1 + 8


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("lstm", (5, 2, 8)),
        ("rk4", (3,)),
        ("small_scan", (65,)),
        ("flagged_mlp", (True, 0.1, 4, 8)),
        ("decode", (4,)),
    ],
)
def test_the_hosts_waits_in_each_benchmark_step(waits, model, arguments):
    decisions = (
        5 if model == "decode" else 0
    )  # it watches for an end token, before each turn and after
    assert waits(*getattr(loop_models, model)(hr, *arguments)) == 1 + decisions


def test_ctrl_c_ends_an_endless_loop():
    script = """
import headrace as hr
x = hr.placeholder(hr.float32, [2])
y = hr.while_loop(lambda v: v[0] < 5, lambda v: v + x, [x])
session = hr.Session(device="cpu", compile="always")
assert session.explain(y, {x: [1, 1]}).tier == "compiled"
print(session.run(y, {x: [1, 1]})[0], flush=True)
try:
    session.run(y, {x: [0, 0]})
except KeyboardInterrupt:
    print(session.run(y, {x: [2, 2]})[0])
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "5.0\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "6.0\n"
        finally:
            child.kill()


def test_a_loop_with_a_count_from_data_inside_one_that_cannot_fail(device):
    x = floats([3])

    def turn(i, v):
        return i + 1, hr.while_loop(lambda u: u[0] < 10, lambda u: u * 2, [v]) / 7

    agree(device, hr.while_loop(lambda i, _: i < 3, turn, [0, x]), {x: [1, 2, 3]})


def test_checking_a_compiled_loop_makes_its_writes_once(device, monkeypatch):
    monkeypatch.setenv("HEADRACE_CHECK", "compiled")
    v, x = hr.Variable(0.0), floats([])
    y = hr.while_loop(lambda u: u < 20, lambda u: u * 2 + v.assign_add(1), [x])
    with hr.Session(device=device, compile="always") as session:
        session.run(v.initializer)
        assert session.run([y, *hr.gradients(y, x)], {x: 1}) == [42, 16]
        assert session.run(v) == 4


@pytest.mark.parametrize("dtype", [hr.float32, hr.int32])
def test_an_array_that_one_branch_leaves_alone_holds_zeros(device, dtype):
    x, empty = floats([2]), hr.TensorArray(dtype, 2)
    p, full = hr.reduce_sum(x) > 0, hr.TensorArray(hr.float32, 2).unstack(x)
    value = hr.cond(p, lambda: empty.write(0, hr.constant(5, dtype)), lambda: empty).stack()
    slopes = hr.gradients(hr.cond(p, lambda: full.read(0) * 3, lambda: hr.constant(1.0)), x)
    agree(device, [value, *slopes], {x: [-1, -1]}, {x: [1, 1]})


def test_a_folded_branch_whose_gradient_is_in_another_segment(device):
    x = floats([None])
    y = hr.cond(hr.size(x) > 3, lambda: hr.sin(x * x), lambda: hr.cos(x * 2))
    slopes = hr.gradients(hr.reduce_sum(hr.boolean_mask(y, y > 0)), x)
    agree(device, slopes, *[{x: normal(n)} for n in (4, 2, 5, 4)], tier="partly compiled")


def test_elements_of_two_shapes_outside_any_loop(session):
    x, y = floats([2]), floats([3])
    array = hr.TensorArray(hr.float32, 2, infer_shape=False).write(0, x * 2).write(1, y * 2)
    for _ in range(3):
        found = session.run([array.read(0) + 1, array.read(1)], {x: [1, 2], y: [1, 2, 3]})
        assert [part.tolist() for part in found] == [[3, 5], [2, 4, 6]]


def test_an_array_after_no_turns_has_the_shape_of_its_elements(session):
    x, empty = floats([None, 3]), hr.TensorArray(hr.float32, 0, dynamic_size=True)
    *_, array = hr.while_loop(
        lambda i, h, _: hr.reduce_max(h) < 0,
        lambda i, h, a: (i + 1, h + 1, a.write(i, h)),
        (0, x, empty),
    )
    assert session.run(array.stack(), {x: np.ones((2, 3))}).shape == (0, 2, 3)


@pytest.mark.parametrize(
    ("start", "stop", "turns"), [(-1, 2**63 - 1, 4), (0, 2**63 - 1, 4), (2, -(2**63), 0)]
)
def test_a_count_does_not_wrap_around(session, start, stop, turns):
    n, first = hr.placeholder(hr.int64, []), hr.constant(start, hr.int64)
    for relation in (hr.less, hr.less_equal):
        _, y = hr.while_loop(
            lambda i, j, holds=relation: holds(i, n) & (j < 4),
            lambda i, j: (i + 1, j + 1),
            [first, 0],
        )
        assert session.run(y, {n: stop}) == turns
