"""The compiler works in the background, and each kernel is built once."""

import os
import signal
import sys
import threading

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine import building
from headrace._src.engine.runtime import families, segment, tiering
from tests.support import floats, open_session, python
from tests.support.launching import compiler_that
from tests.support.models import losses, mlp, training


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def slow_compiler(tmp_path):
    """One that takes a minute over any library, once it has written down its process's number."""
    return compiler_that(tmp_path, "exec sleep 60")


def test_a_light_step_changes_over_at_a_fixed_count_whatever_the_cache(patient, empty_cache):
    step, found = training(mlp), []
    for _ in range(2):
        with hr.Session(device="cpu", compile="auto") as session:
            found.append(losses(session, *step, 40))
            entry = max(session.stats(), key=lambda x: sum(x.runs.values()))
            assert (entry.runs["op by op"], entry.runs["compiled"]) == (31, 9)
    np.testing.assert_array_equal(*found)


def test_a_hot_size_gets_its_own_code_without_leaving_its_familys(patient, monkeypatch, loaded):
    monkeypatch.setattr(families, "EXACT_RUNS", 5)
    x, session = floats([None]), hr.Session(device="cpu", compile="auto")
    y = hr.reduce_sum(x * x)
    for size in range(2, 60):
        session.run(y, {x: np.ones(size)})
    before = session.stats()[0].runs["op by op"]
    assert all(session.run(y, {x: np.ones(7)}) == 7 for _ in range(tiering.WAITING_RUNS + 10))
    assert session.stats()[0].runs["op by op"] == before
    assert [bool(schedule.scope) for schedule in loaded] == [True, False]


def test_heavy_work_of_an_open_length_waits_to_see_whether_that_changes(monkeypatch, loaded):
    monkeypatch.setattr(tiering, "HEAVY_WORK", 1e3)
    monkeypatch.setattr(segment, "LIGHT_BYTES", 0)
    x, session = floats([4, None]), hr.Session(device="cpu", compile="auto")
    y = hr.matmul(x, x, transpose_a=True)
    for length in (30, 40, 50, 30):
        assert (session.run(y, {x: np.ones((4, length))}) == 4).all()
    assert [bool(schedule.scope) for schedule in loaded] == [True]


def test_steps_share_the_kernels_that_they_have_in_common(empty_cache, monkeypatch):
    commands, run = [], building.run
    x, z, session = floats([5]), floats([3, 7]), open_session("native")
    a, b, feeds = hr.exp(x), hr.reduce_max(z, 1), {x: np.ones(5), z: np.ones((3, 7))}
    session.run([a, b], feeds)
    monkeypatch.setattr(building, "run", lambda *args: commands.append(args) or run(*args))
    assert session.run(b, feeds).tolist() == [1] * 3 and session.run(a, feeds).shape == (5,)
    assert commands == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_shows_on_a_terminal(monkeypatch, capsys, empty_cache, is_terminal):
    asked = threading.Event()
    monkeypatch.setattr(building, "_PROGRESS_SECONDS", 0.01)
    monkeypatch.setattr(building, "_QUIET_SECONDS", 0.02)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: asked.set() or is_terminal)
    compiler = building.Compiler("", (".c", ".so"), "", lambda _: bytes([asked.wait(30)]))
    assert building.Build(compiler, ["a"]).wait()["a"].read_bytes() == b"\1"
    said = capsys.readouterr().err
    assert ("0 of 1 files" in said and said.endswith(" \r")) if is_terminal else not said


STEPS = """
import os, signal, sys, time, headrace as hr
x = hr.placeholder(hr.float32, [])
y, session = hr.exp(x), hr.Session(device="cpu")
def run(count):
    return all(session.run(y, {x: 0}) == 1 for _ in range(count))
assert run(5)
"""


def test_a_short_script_ends_without_its_compiler(slow_compiler, tmp_path):
    wait = "while not os.path.exists(sys.argv[1]): time.sleep(0.01)"
    done = python("-c", STEPS + wait, tmp_path / "started", **slow_compiler)
    assert done.stderr == ""
    for number in (tmp_path / "started").read_text().split():
        pytest.raises(ProcessLookupError, os.kill, int(number), 0)


def test_ctrl_c_ends_a_wait_for_the_compiler(slow_compiler):
    script = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try: run(100)
except KeyboardInterrupt: print("interrupted", session.run(x + 1, {x: 1}))
"""
    assert python("-c", STEPS + script, **slow_compiler).stdout == "interrupted 2.0\n"


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs fork")
def test_both_sides_of_a_fork_finish_a_build_that_had_started(tmp_path):
    script = """
child = os.fork()
assert run(40) and session.stats()[0].runs["compiled"]
sys.exit(child and os.waitpid(child, 0)[1])
"""
    python("-W", "ignore", "-c", STEPS + script, HEADRACE_CACHE_DIR=str(tmp_path))


def test_a_size_that_is_not_light_does_not_wait_for_the_runs_that_light_ones_would(patient):
    x, session = floats([None]), hr.Session(device="cpu", compile="auto")
    y = x * x
    for size in (2, 3, 4, 5, 6, tiering.LIGHT_BYTES, 7):
        assert session.run(y, {x: np.ones(size)}).sum() == size
    assert session.stats()[0].runs == {"op by op": 5, "partly compiled": 0, "compiled": 2}


def test_a_worker_of_multiprocessing_leaves_no_folder_behind(slow_compiler, tmp_path):
    script = f"""
import multiprocessing, os, time, headrace as hr
def work():
    x, session = hr.placeholder(hr.float32, []), hr.Session(device="cpu", compile="auto")
    y = hr.tanh(x)
    for _ in range(4):
        session.run(y, {{x: 1}})
    while not os.path.exists("{tmp_path}/started"):
        time.sleep(0.01)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
"""
    (folder := tmp_path / "temporary").mkdir()
    python("-c", script, TMPDIR=str(folder), **slow_compiler)
    assert not list(folder.iterdir())
