"""Faults around the process: threads, signals, kills, full disks, shared caches, and leaks."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from tests.support import ROOT, floats, initialized, open_session, python


def test_eight_threads_lose_no_update_while_another_adds_ops(backend, graph):
    session = hr.Session(compile="auto" if backend in ("native", "cuda") else "never")
    total, amount = initialized(session, 0), hr.placeholder(hr.int32, [])
    add = total.assign_add(amount, read_value=False)

    def work(number):
        with graph.as_default():
            for _ in range(40):
                session.run(add if number else total.assign_add(amount * 1), {amount: number + 1})

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(work, range(9)))
    assert session.run(total) == 40 * sum(range(10))


def test_ctrl_c_stops_an_endless_loop_and_the_session_goes_on(session):
    limit = hr.placeholder(hr.int64, [])
    count = hr.while_loop(lambda n: hr.not_equal(n, limit), lambda n: n + 1, [limit * 0])
    assert np.ravel(session.run(count, {limit: 3})) == 3
    main = threading.main_thread().ident
    for delay in (0.05, 0.11, 0.17):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.pthread_kill, [main, signal.SIGINT]).start()
            session.run(count, {limit: -1})
        assert np.ravel(session.run(count, {limit: 5})) == 5


def test_a_worker_that_is_forked_during_a_run_does_not_hang(graph):
    session, x = open_session("native"), floats([])
    y, stop = hr.exp(x), threading.Event()
    slow = hr.while_loop(lambda n: n < x, lambda n: n + 1, [0.0])

    def keep_busy():
        while not stop.is_set():
            session.run(slow, {x: 500})

    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        # Python warns of forking with threads.
        patch.setattr("warnings.showwarning", lambda *_: None)
        session.run(slow, {x: 1})
        busy = pool.submit(keep_busy)
        time.sleep(0.05)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                os._exit(int(session.run(y + 6, {x: 0})))
            finally:
                os._exit(1)
        stop.set()
        busy.result()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


SAVES_FOR_EVER = """
import sys
import headrace as hr

a, b = (hr.Variable(hr.zeros([300_000]), name=name) for name in "ab")
step = hr.group(a.assign_add(hr.ones_like(a)), b.assign_add(hr.ones_like(a)))
session, saver = hr.Session(device="cpu", compile="never"), hr.train.Saver(max_to_keep=1)
session.run(hr.global_variables_initializer())
for number in range(10**6):
    saver.save(session, sys.argv[1], number // 2)
    number or print(flush=True)
    session.run(step)
"""


@pytest.mark.parametrize(
    "delay",
    [pytest.param(n * 0.0073, marks=[pytest.mark.slow] if n > 2 else []) for n in range(16)],
)
def test_a_kill_during_a_save_leaves_a_whole_checkpoint(tmp_path, delay):
    command = [sys.executable, "-c", SAVES_FOR_EVER, tmp_path / "modèle 1"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(delay)
        child.kill()
    a, b = (hr.train.load_variable(tmp_path, name) for name in "ab")
    assert a.shape == (300_000,) and (a == b[0]).all()


FULL_DISK = """
import resource, sys
import headrace as hr

w = hr.Variable(hr.ones([100_000]), name="w")
session, saver = hr.Session(device="cpu", compile="never"), hr.train.Saver()
session.run(w.initializer)
saver.save(session, sys.argv[1])
session.run(w.assign(w * 2))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    saver.save(session, sys.argv[1])
except OSError as error:
    print(error)
"""


def test_a_full_disk_leaves_the_checkpoint_that_was_being_replaced(tmp_path):
    assert "model.safetensors" in python("-c", FULL_DISK, tmp_path / "model").stdout
    assert (hr.train.load_variable(tmp_path, "w") == 1).all()
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "model.meta", "model.safetensors"]


COMPILES = """
import headrace as hr

x = hr.placeholder(hr.float32, [2])
print(hr.Session(device="cpu", compile="always").run(hr.exp(x) + 1, {x: [0, 0]}))
"""


def test_processes_share_a_private_cache_and_rebuild_what_is_truncated(tmp_path):
    folder = tmp_path / "cache"

    def run(_=None):
        return python("-W", "error", "-c", COMPILES, HEADRACE_CACHE_DIR=str(folder)).stdout

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(run, range(3))) == {"[2. 2.]\n"}
    assert folder.stat().st_mode & 0o077 == 0
    sizes = {path: path.stat().st_size for path in folder.glob("*.so")}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    assert run() == "[2. 2.]\n"
    assert sizes and sizes == {path: path.stat().st_size for path in sizes}


def test_a_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    x = floats([])
    with pytest.warns(hr.errors.FallbackWarning, match="other users can write"):
        assert open_session("native").run(x * 3, {x: 2}) == 6
    assert not os.listdir(tmp_path)


GROWTH = """
import gc, sys
import numpy as np
import headrace as hr

x, w = hr.placeholder(hr.float32, [None, None]), hr.Variable(np.ones(1000, "f"))
step, start = w.assign_add(hr.tanh(w) * hr.reduce_mean(x)).op, w.initializer
session = hr.Session(device="cpu", compile="auto")
session.run(start)
compiled = []
load = type(session._executor.device).load
type(session._executor.device).load = lambda *given: compiled.append(None) or load(*given)

def reopen(n):
    with hr.Session(device="cpu", compile="always") as opened:
        opened.run(start)
        opened.run(step, {x: [[1]]})

act, count = {
    "steps": (lambda n: session.run(step, {x: [[1]]}), 100_000),
    "shapes": (lambda n: session.run(step, {x: np.ones((1 + n // 100, 1 + n % 100))}), 10_000),
    "cycle": (lambda n: session.run(step, {x: np.ones((1, 1 + n % 200))}), 200 * 160),
    "sessions": (reopen, 1000),
}[sys.argv[1]]
for n in range(count):
    act(n)
    if n in (count // 4, count - 1):
        gc.collect()
        print(int(open("/proc/self/statm").read().split()[1]) * 4096, len(compiled))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "compiles"), [("steps", 1), ("shapes", 3), ("cycle", 2), ("sessions", 2000)]
)
def test_a_long_life_leaks_nothing_and_compiles_nothing_twice(kind, compiles):
    early, _, late, compiled = map(int, python("-c", GROWTH, kind).stdout.split())
    assert late - early < 4 << 20
    assert compiled == compiles


def test_a_signal_handler_can_save_during_a_run(tmp_path):
    script = """
import signal, sys
import headrace as hr

count = hr.Variable(0)
endless = hr.while_loop(lambda n: n >= 0, lambda n: count.assign_add(1), [0])
saver, session = hr.train.Saver(), hr.Session()
session.run(count.initializer)
signal.signal(signal.SIGALRM, lambda *_: sys.exit(print(saver.save(session, sys.argv[1], count))))
signal.setitimer(signal.ITIMER_REAL, 0.3)
session.run(endless)
"""
    prefix = python("-c", script, tmp_path / "model").stdout.split()[-1]
    count, session = hr.Variable(0), open_session("numpy")
    hr.train.Saver().restore(session, prefix)
    assert session.run(count) == int(prefix.rpartition("-")[2])


@pytest.mark.parametrize(
    "setting",
    ["CC=/o'brien/cc", "HEADRACE_CFLAGS=-I/o'brien", "HEADRACE_CFLAGS=-fvisibility=hidden"],
)
def test_an_unusable_compiler_setting_gives_a_warning_and_a_working_run(setting, monkeypatch):
    monkeypatch.setenv(*setting.split("=", 1))
    x, session = floats([2]), hr.Session(device="cpu", compile="auto")
    y = hr.exp(x) * x
    with pytest.warns(hr.errors.FallbackWarning):
        assert [session.run(y, {x: [0, 0]}).tolist() for _ in range(5)] == [[0, 0]] * 5
