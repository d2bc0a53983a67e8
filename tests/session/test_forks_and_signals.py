"""Forks beside work in other threads, and Ctrl-C beside the compiler."""

import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import headrace as hr
from headrace._src.graph import forking
from tests.support import floats, quickly
from tests.support.launching import compiler_that, launch_script, run_script

BESIDE = """
import os, sys, threading, time, numpy as np, headrace as hr
x, feed = hr.placeholder(hr.float32, [256, 256]), np.eye(256, dtype="f") + 1
numbers = hr.data.Dataset.range(10**9).map(lambda n: hr.ones([256, 256]) * hr.cast(n, "float32"))
pipeline = numbers.map(lambda x: x @ x, hr.data.AUTOTUNE).prefetch(2)
y, mode = {
    "product": lambda: (x @ x, "never"),
    "solve": lambda: (hr.linalg.solve(x, x), "never"),
    "compiled product": lambda: (x @ x, "always"),
    "compiled solve": lambda: (hr.linalg.solve(x, x), "always"),
    "pipeline": lambda: (hr.data.make_one_shot_iterator(pipeline).get_next(), "never"),
}[sys.argv[1]]()
session, done = hr.Session(compile=mode), threading.Event()
session.run(y, {x: feed})
def work():
    while not done.is_set():
        session.run(y, {x: feed})
(thread := threading.Thread(target=work)).start()
for _ in range(int(sys.argv[2])):
    time.sleep(0.003)
    if not (child := os.fork()):
        if sys.argv[1] != "pipeline":
            session.run(y, {x: feed})
        session.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
done.set()
thread.join()
"""


@pytest.mark.parametrize(
    "work",
    quickly(["product", "solve", "compiled product", "compiled solve", "pipeline"], "product"),
)
def test_a_fork_beside_a_running_step_does_not_hang(work):
    run_script(BESIDE, work, 15 if work == "product" else 60, OPENBLAS_NUM_THREADS="2")


@pytest.mark.slow
def test_a_child_can_close_a_summary_writer_that_was_in_use(tmp_path):
    script = """
import os, signal, sys, headrace as hr
(writer := hr.summary.FileWriter(sys.argv[1]))._lock.acquire()  # as another thread would
if not (child := os.fork()):
    signal.alarm(5)
    sys.exit()
os._exit(os.waitpid(child, 0)[1] != 0)
"""
    run_script(script, tmp_path)


@pytest.mark.slow
def test_a_py_func_may_fork_while_another_thread_runs():
    run_script("""
import os, threading, time, numpy as np, headrace as hr
def fork():
    time.sleep(0.02)  # for the other thread to take the session
    return np.int64(os.fork())
x, session = hr.placeholder(hr.float32, [400, 400]), hr.Session(compile="never")
y, forked = x @ x @ x, hr.py_func(fork, [], hr.int64)
def work():
    while True:
        session.run(y, {x: np.ones((400, 400), "f")})
        time.sleep(1e-4)
threading.Thread(target=work, daemon=True).start()
for _ in range(10):
    if not (child := session.run(forked)):
        os._exit(int(session.run(x, {x: np.zeros((400, 400))}).sum()))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
""")


def test_starting_a_program_does_not_wait_for_a_step():
    entered, leave = threading.Event(), threading.Event()
    thread = threading.Thread(target=forking.between_forks(lambda: entered.set() or leave.wait(20)))
    thread.start()
    entered.wait()
    subprocess.run(["true"], check=True)
    assert thread.is_alive()
    leave.set()
    thread.join()


SIGNALLED = """
import os, signal, sys, threading, time, headrace as hr
def send():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    os.killpg(0, int(sys.argv[2]))
signal.signal(signal.SIGINT, eval(sys.argv[3]))
threading.Thread(target=send, daemon=True).start()
x = hr.placeholder(hr.float32, [2])
y, session = hr.tanh(x) * 2, hr.Session()
for _ in range(50):
    session.run(y, {x: [1, 2]})
assert session.stats()[0].runs["compiled"]
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["always", "auto"])
def test_a_handled_ctrl_c_does_not_break_a_compile(tmp_path, mode):
    settings = compiler_that(tmp_path, "sleep 0.5") | {"HEADRACE_COMPILE": mode}
    run_script(SIGNALLED, tmp_path / "started", int(signal.SIGINT), "lambda *_: None", **settings)


def is_running(process):
    try:
        return Path("/proc", process, "stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    "case",
    quickly(
        [
            "SIGINT default_int_handler -shared",
            "SIGINT default_int_handler -dM",
            "SIGINT SIG_DFL -shared",
            "SIGKILL SIG_DFL -shared",
        ],
        "SIGINT SIG_DFL -shared",
    ),
)
def test_a_fatal_signal_leaves_no_compiler_behind(tmp_path, case):
    name, handler, when = case.split()
    arguments = tmp_path / "started", int(signal.Signals[name]), f"signal.{handler}"
    status, _ = launch_script(SIGNALLED, *arguments, **compiler_that(tmp_path, "sleep 60", when))
    assert status == -signal.Signals[name]
    deadline = time.monotonic() + 10
    while any(map(is_running, (tmp_path / "started").read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def failing_compiler(tmp_path, monkeypatch):
    for setting in compiler_that(tmp_path, "exit 1").items():
        monkeypatch.setenv(*setting)


def test_explain_stats_and_profile_admit_a_failed_compile(failing_compiler):
    x, session = floats([2]), hr.Session(device="cpu", compile="auto")
    y, feeds = hr.tanh(x) * 2, {x: [1, 2]}
    with pytest.warns(hr.errors.FallbackWarning):
        for _ in range(50):
            session.run(y, feeds)
    assert "op by op, because" in str(session.explain(y, feeds))
    assert session.stats()[0].runs["op by op"] == 50
    assert all("op by op" in row.kernel for row in session.profile(y, feeds).kernels)


def test_explain_admits_a_compile_that_raised(failing_compiler):
    x, session = floats([2]), hr.Session(device="cpu", compile="always")
    y, feeds = hr.tanh(x) * 2, {x: [1, 2]}
    pytest.raises(hr.errors.CompileError, session.run, y, feeds)
    assert "exited with status 1" in str(session.explain(y, feeds))


@pytest.mark.parametrize("sizes", [[2] * 5, range(2, 12)])
def test_explain_admits_a_failure_that_no_run_has_met_yet(failing_compiler, patient, sizes):
    x, session = floats([None]), hr.Session(device="cpu", compile="auto")
    y = hr.tanh(x) * 2
    for size in sizes:
        session.run(y, {x: [1] * size})
    deadline = time.monotonic() + 10
    while session.explain(y, {x: [1, 2]}).tier != "op by op":
        assert time.monotonic() < deadline
        time.sleep(0.01)
