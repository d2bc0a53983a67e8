"""When a session compiles, what it keeps, and what it does when it cannot."""

import gc
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine import cache
from headrace._src.engine.runtime import tiering
from headrace._src.engine.session import session as sessions
from tests.support import floats, open_session, python
from tests.support.models import losses, mlp, training


@pytest.fixture
def auto():
    with hr.Session(device="cpu", compile="auto") as session:
        yield session


def test_a_steady_run_compiles_on_its_third_step(auto, loaded):
    x = floats([None])
    y = hr.exp(x) + 1
    counts = [auto.run(y, {x: [0.0]}) and len(loaded) for _ in range(5)]
    assert counts == [0, 0, 1, 1, 1]


def test_new_ops_never_wait_for_the_compiler(auto, loaded):
    for size in [*range(1, 30), 5, 7, 5, 7, 5]:
        assert auto.run(hr.argmax(np.arange(size))) == size - 1
    assert loaded == []


@pytest.mark.parametrize("sizes", [[2, 3] * 10, range(2, 30)])
def test_changing_shapes_share_one_compilation(auto, loaded, sizes):
    x = floats([None])
    total = hr.reduce_sum(x)
    for size in sizes:
        assert auto.run(total, {x: np.ones(size)}) == size
    assert len(loaded) == 1


def test_heavy_work_compiles_on_its_first_run(auto, loaded, monkeypatch):
    monkeypatch.setattr(tiering, "HEAVY_WORK", 1e8)
    x = floats([None, 600])
    assert auto.run(x @ x, {x: np.ones((600, 600))})[0, 0] == 600
    assert len(loaded) == 1


def test_a_fed_shape_is_part_of_what_is_compiled_for(session):
    sizes = hr.placeholder(hr.int32, [2])
    y = hr.reduce_sum(hr.reshape(hr.range(6.0), sizes * 1), 0)
    assert [session.run(y, {sizes: s}).tolist() for s in ([2, 3], [3, 2], [2, 3])] == [
        [3, 5, 7],
        [6, 9],
        [3, 5, 7],
    ]
    with pytest.raises(hr.errors.InvalidArgumentError, match="cannot reshape 6"):
        session.run(y, {sizes: [4, 2]})


def mapped_libraries():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[-1] for line in lines if str(cache.directory()) in line}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
@pytest.mark.parametrize("limit", [(sessions, "MAX_PLANS", 2), (tiering, "MAX_BYTES", 1)])
def test_caches_are_bounded_and_evicting_unloads_code(monkeypatch, limit):
    monkeypatch.setattr(*limit)
    x = floats([])
    with open_session("native") as session:
        session.run(x + 1, {x: 0})
        before = mapped_libraries()
        plans = [x * float(n) for n in range(3, 8)]
        assert [session.run(y, {x: 1}) for y in plans * 2] == [3, 4, 5, 6, 7] * 2
        assert len(mapped_libraries() - before) <= 2
    assert mapped_libraries() < before


def test_explain_runs_nothing_and_says_what_stays_op_by_op(loaded):
    count, x = hr.Variable(0), floats([None])
    length = hr.cast(hr.reduce_max(x), hr.int32, name="longest")
    fetches = [count.assign_add(1), hr.range(length) * 2]
    with open_session("native") as session:
        text = str(session.explain(fetches, {x: [3.0]}))
        assert loaded == []
    assert "because it computes a shape from data: longest" in text
    assert "turned off" in str(open_session("numpy").explain(fetches, {x: [3.0]}))


@pytest.mark.parametrize("compiler", ["/nonexistent/cc", "false"])
def test_a_missing_or_broken_compiler_warns_once_or_is_an_error_if_required(
    monkeypatch, auto, compiler
):
    monkeypatch.setenv("CC", compiler)
    x = floats([])
    outputs = [x + 1, x + 2]
    with pytest.warns(hr.errors.FallbackWarning, match="op by op") as caught:
        assert [auto.run(y, {x: 1}) for y in outputs for _ in range(5)] == [2] * 5 + [3] * 5
    assert len(caught) == 1
    assert auto.explain(outputs[0], {x: 1}).tier == "op by op"
    with pytest.raises(hr.errors.CompileError):
        open_session("native").run(outputs, {x: 1})


def test_bad_settings_are_refused(gpu):
    for options in ({"device": "tpu"}, {"compile": "sometimes"}):
        with pytest.raises(ValueError, match=next(iter(options.values()))):
            hr.Session(**options)
    with pytest.raises(RuntimeError, match="cuda:30"):
        hr.Session(device="cuda:30")


def test_asking_for_a_missing_gpu_is_an_error():
    script = (
        "import headrace as hr\ntry: hr.Session(device='cuda')\nexcept RuntimeError as e: print(e)"
    )
    assert "a GPU was asked for" in python("-c", script, CUDA_VISIBLE_DEVICES="").stdout


TRAIN = """
import headrace as hr
from tests.support.models import losses, mlp, training
step = training(mlp, batch=200, width=300)
print([float(x).hex() for x in losses(hr.Session(device="cpu"), *step, 40)])
"""


@pytest.mark.slow
def test_results_are_bit_identical_whatever_the_cache_and_thread_count(tmp_path):
    folder = tmp_path / "a cáche"
    cold = python("-c", TRAIN, HEADRACE_CACHE_DIR=str(folder)).stdout
    built = {path: path.stat().st_ino for path in folder.iterdir()}
    assert {path.suffix for path in built} == {".c", ".so", ".ref"}
    assert folder.stat().st_mode & 0o077 == 0
    assert python("-c", TRAIN, HEADRACE_CACHE_DIR=str(folder)).stdout == cold
    assert {path: path.stat().st_ino for path in folder.iterdir()} == built
    for path in folder.glob("*.so"):
        os.truncate(path, 5000)
    assert python("-c", TRAIN, HEADRACE_CACHE_DIR=str(folder)).stdout == cold
    compiled = [
        python("-c", TRAIN, HEADRACE_COMPILE="always", OMP_NUM_THREADS=n).stdout for n in "12"
    ]
    assert compiled[0] == compiled[1]


def test_an_unwritable_cache_warns_and_works(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    x = floats([])
    with pytest.warns(hr.errors.FallbackWarning, match="cannot cache"):
        assert open_session("native").run(x * 3, {x: 2}) == 6


def test_the_disk_cache_evicts_only_its_own_oldest_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    (tmp_path / "notes.txt").write_text("mine" * 5000)
    paths = [cache.build(str(n), "", (".c", ".so"), lambda _: bytes(1000)) for n in range(20)]
    assert paths[-1].exists() and (tmp_path / "notes.txt").exists()
    assert sum(path.exists() for path in paths) <= 6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_keeps_training_on_its_own_threads():
    fetches, feeds = training(mlp, batch=200, width=300)
    with open_session("native") as session:
        losses(session, fetches, feeds, 1)
        batch = feeds(np.random.default_rng(5))
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                session.run(fetches, batch)
                os.write(writer, session.run(fetches, batch)[0].tobytes())
            finally:
                os._exit(0)
        os.close(writer)
        session.run(fetches, batch)
        assert os.read(reader, 4) == session.run(fetches, batch)[0].tobytes()
        os.wait()


def test_threads_that_share_a_session_lose_no_update(session):
    total, amount = hr.Variable(0), hr.placeholder(hr.int32, [])
    add = total.assign_add(amount, read_value=False)
    session.run(total.initializer)
    threads = [
        threading.Thread(target=lambda n=n: [session.run(add, {amount: n}) for _ in range(50)])
        for n in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert session.run(total) == 50 * sum(range(8))
