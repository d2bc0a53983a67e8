"""Feeds and fetches that stay on the device, many steps in one call, and running out of memory."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session
from tests.support.models import mlp, training


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array, number=0):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (2, number)


@pytest.mark.parametrize("name", ["numpy", "native", "cuda-ops", "cuda"])
@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_gpu_arrays_are_fed_beside_host_ones(cupy, name, wrap):
    x, y, session = floats([None, 2]), floats([2]), open_session(name)
    for n in range(3):
        with cupy.cuda.Stream(non_blocking=True):  # still at work when the run starts
            value = (cupy.arange(6).reshape(2, 3) * n).astype(np.float32 if n else np.int32)
            result = session.run(x * y, {x: wrap(value.transpose()), y: [1, 2]})
            value[...] = 0
        np.testing.assert_array_equal(result, np.arange(6).reshape(2, 3).T * n * [1, 2])


def test_bad_gpu_feeds_are_refused(cupy):
    x, session = floats([2], "x"), open_session("cuda")
    with pytest.raises(ValueError, match=r"shape \[3\]"):
        session.run(x + 1, {x: cupy.zeros(3)})
    with pytest.raises(ValueError, match=r"'x:0'.*cuda:1"):
        session.run(x + 1, {x: Foreign(cupy.zeros(2), 1)})


@pytest.mark.parametrize("name", ["cuda-ops", "cuda"])
def test_results_stay_on_the_device_and_belong_to_the_caller(cupy, name):
    x, session = floats([3]), open_session(name)
    fetches = {"y": x * 2, "total": hr.reduce_sum(x), "shape": hr.shape(x), "op": hr.no_op()}
    first = session.run(fetches, {x: [1, 2, 3]}, on_device=True)
    second = session.run(fetches, {x: first["y"]}, on_device=True)
    assert first.pop("op") is second.pop("op") is None
    assert all(isinstance(value, cupy.ndarray) for value in first.values())
    assert [value.tolist() for value in first.values()] == [[2, 4, 6], 6, [3]]
    assert second["y"].tolist() == session.run(fetches, {x: first["y"]})["y"].tolist() == [4, 8, 12]


def test_a_step_between_device_arrays_copies_nothing_to_or_from_the_host(simulator, monkeypatch):
    import cupy

    x, session = floats([1000]), open_session("cuda")
    y, value = x + 1, cupy.zeros(1000, np.float32)
    session.run(y, {x: value}, on_device=True)
    monkeypatch.setattr(cupy.ndarray, "get", None)
    before = simulator.counts.copy()
    session.run(y, {x: value}, on_device=True)
    assert "copies" not in simulator.counts - before


def test_on_the_cpu_results_on_the_device_are_numpy_arrays():
    assert open_session("numpy").run(hr.ones([2]), on_device=True).tolist() == [1, 1]


def stacked(feeds, count):
    random = np.random.default_rng(0)
    batches = [feeds(random) for _ in range(count)]
    return batches, {x: np.stack([batch[x] for batch in batches]) for x in batches[0]}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("mode", ["never", "auto", "always"])
def test_run_steps_is_a_loop_of_runs(gpu, device, mode):
    fetches, feeds = training(mlp)
    batches, stacks = stacked(feeds, 9)
    one, other = (hr.Session(device=device, compile=mode) for _ in range(2))
    for session in (one, other):
        session.run(hr.global_variables_initializer())
    for _ in range(2):
        found, nothing = one.run_steps(fetches, stacks)
        assert nothing is None
        assert found.tolist() == [other.run(fetches, batch)[0] for batch in batches]
    np.testing.assert_equal(*[session.run(hr.global_variables()) for session in (one, other)])


def test_the_next_batch_goes_up_on_another_stream_while_the_host_runs_ahead(simulator, monkeypatch):
    import cupy

    fetches, feeds = training(mlp)
    session, streams, waits = open_session("cuda"), set(), []
    session.run(hr.global_variables_initializer())
    copy, synchronize = cupy.cuda.runtime.memcpyAsync, cupy.cuda.Stream.synchronize
    monkeypatch.setattr(cupy.cuda.runtime, "memcpyAsync", lambda *a: streams.add(a[-1]) or copy(*a))
    session.run_steps(fetches, stacked(feeds, 2)[1])
    monkeypatch.setattr(
        cupy.cuda.Stream, "synchronize", lambda s: waits.append(s) or synchronize(s)
    )
    session.run_steps(fetches, stacked(feeds, 20)[1])
    assert len(streams) == 2
    assert len(waits) <= 5


def test_run_steps_between_device_arrays(cupy):
    x, y, session = floats([2]), floats([]), open_session("cuda")
    feeds = {x: cupy.arange(12).reshape(6, 2), y: np.arange(6)}
    result = session.run_steps(x * y, feeds, on_device=True)
    assert result.tolist() == (np.arange(12).reshape(6, 2) * np.arange(6)[:, None]).tolist()


@pytest.mark.parametrize("bad", [0, 1, 5, 7])
@pytest.mark.parametrize("counts_first", [False, True])
def test_a_failed_check_is_sticky_and_says_which_step(session, bad, counts_first):
    total, count, i = (
        initialized(session, 0.0),
        initialized(session, 0),
        hr.placeholder(hr.int32, []),
    )
    counted = count.assign_add(1)
    with hr.control_dependencies([counted] if counts_first else []):
        picked = hr.gather([1.0, 10.0], i, name="pick")
    step, indices = hr.group(total.assign_add(picked), counted), np.ones(8, np.int32)
    indices[bad] = 2
    with pytest.raises(hr.errors.InvalidArgumentError, match=f"in step {bad}: .*'pick'") as caught:
        session.run_steps(step, {i: indices})
    assert (caught.value.step, caught.value.op) == (bad, picked.op)
    assert session.run([total, count]) == [10 * bad, bad + counts_first]
    session.run_steps(step, {i: [0] * 5})
    assert session.run(total) == 10 * bad + 5


def test_run_steps_without_feeds_and_with_callbacks(session):
    count = initialized(session, 0)
    assert session.run_steps(count.assign_add(2), steps=5).tolist() == [2, 4, 6, 8, 10]
    x = floats([])
    doubled = hr.py_func(lambda value: value * 2, [x], hr.float32)
    assert [y.tolist() for y in session.run_steps([doubled, x], {x: [1, 2]})] == [[2, 4], [1, 2]]


def test_run_steps_refuses_what_cannot_be_stacked():
    x, y, session = floats([2]), floats([]), open_session("numpy")
    for feeds, options, message in [
        ({x: np.ones((3, 2)), y: np.ones(4)}, {}, "each step"),
        ({x: np.ones((3, 2)), y: 1}, {}, "each step"),
        ({x: np.ones((0, 2)), y: []}, {}, "each step"),
        ({x: np.ones((3, 5)), y: np.ones(3)}, {}, r"shape \[5\]"),
        ({x: np.ones((3, 2)), y: np.ones(3)}, {"steps": 2}, "length of the feeds, 3"),
        ({}, {}, "1 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            session.run_steps(x * y, feeds, **options)
    with pytest.raises(hr.errors.InvalidArgumentError, match=r"step 1.*stacked"):
        session.run_steps(hr.range(y), {y: [1, 2]})


@pytest.mark.parametrize("name", ["numpy", "native", "cuda"])
def test_out_of_memory_says_how_much_and_for_what(gpu, name):
    session, n = open_session(name), hr.placeholder(hr.int32, [])
    weights = initialized(session, np.ones(1000, np.float32), name="weights")
    wide = hr.exp(hr.broadcast_to(weights, [n, n, 1000]), name="wide")
    with pytest.raises(hr.errors.ResourceExhaustedError) as caught:
        session.run(wide, {n: 10**6})
    for part in (
        "wants 4,000,000,000,00",
        "'wide'",
        "4,000 bytes  the variable 'weights'",
    ):
        assert part in str(caught.value)
    assert session.run(wide, {n: 2}).shape == (2, 2, 1000)


def test_a_step_on_device_feeds_can_be_profiled(cupy):
    x = floats([8])
    assert len(open_session("cuda").profile(x + 1, {x: cupy.zeros(8, np.float32)}, 2).kernels) == 1


def test_a_training_steps_loss_and_status_come_back_without_a_copy(simulator):
    fetches, feeds = training(mlp)
    session, oracle = (
        hr.Session(device="cuda", compile="always", capture=False),
        open_session("numpy"),
    )
    for runner in (session, oracle):
        runner.run(hr.global_variables_initializer())
    for seed in range(3):
        batch, before = feeds(np.random.default_rng(seed)), simulator.counts["copies"]
        found = session.run(fetches, batch)[0]
        np.testing.assert_allclose(found, oracle.run(fetches, batch)[0], 1e-5)
    assert simulator.counts["copies"] - before == 1  # the feeds
    labels = next(x for x in batch if x.dtype.is_integer)
    with pytest.raises(hr.errors.InvalidArgumentError):
        session.run(fetches, batch | {labels: batch[labels] + 1000})


@pytest.mark.parametrize("order", "CF")
def test_a_large_feed_goes_up_in_chunks(simulator, order):
    x, y, session = floats([501, 700]), floats([]), open_session("cuda")
    picked = x[::100, ::99] + y
    for offset in range(2):
        value = np.asarray(np.arange(501 * 700).reshape(501, 700) + offset, np.float32, order)
        before = simulator.counts["copies"]
        found = session.run(picked, {x: value, y: 1})
        np.testing.assert_array_equal(found, value[::100, ::99] + 1)
    assert simulator.counts["copies"] - before >= 5
