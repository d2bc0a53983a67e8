"""Loops and branches against the peers. A time is reported only once the results agree.

`pytest bench/test_loops.py --peers-python .venv-peers/bin/python`
"""

import timeit

import pytest

import headrace as hr

from . import loop_models
from .racing import OURS

WORKER, PEERS = "bench.loop_worker", ("TensorFlow", "JAX")


def everyone(case):
    return [(framework, case) for framework in (OURS, *PEERS)]


@pytest.mark.parametrize(("case", "target", "tolerance"), [("lstm", 2, 2e-4), ("rk4", 1.5, 1e-9)])
def test_against_the_faster_peer(case, target, tolerance, race, say):
    ours, *theirs = race(everyone(case), tolerance=tolerance).values()
    if theirs:
        say(f"{min(theirs) / ours:.2f} times as fast as the faster peer; target at least {target}")


def test_one_more_step(race, say):
    times = race(everyone("scan of 64"), everyone("scan of 65"))
    ratio = times[OURS, "scan of 65"] / times[OURS, "scan of 64"]
    say(f"65 steps take {ratio:.2f} times as long as 64; target at most 1.15")


def test_a_fed_flag(agreeing, race, say):
    """Each form draws its own masks, so they are compared with nothing dropped."""
    fed = "fed flag, rate 0"
    agreeing((OURS, "Python flag, rate 0"), (OURS, fed), ("TensorFlow", fed))
    times = race([(OURS, "Python flag")], [(OURS, "fed flag")], [("TensorFlow", "fed flag")])
    ratio = times[OURS, "fed flag"] / times[OURS, "Python flag"]
    say(f"a fed flag takes {ratio:.2f} times as long as a Python one; target at most 1.1")


def test_greedy_decoding(race, say):
    loop, runs, torch = (OURS, "decode"), (OURS, "decode by runs"), ("PyTorch", "decode")
    times = race([loop, runs, torch, ("TensorFlow", "decode")], tolerance=0)
    say(f"{times[runs] / times[loop]:.2f} times as fast as a run for each token; target at least 1")
    if torch in times:
        say(f"{times[torch] / times[loop]:.2f} times as fast as PyTorch; target at least 2")


@pytest.mark.parametrize("model", [loop_models.lstm, loop_models.rk4, loop_models.small_scan])
def test_compile_time_and_code_size(model, say, tmp_path, monkeypatch):
    def two_runs(steps):
        with hr.Graph().as_default():
            fetches, feeds = model(hr, steps)
            with hr.Session(device="cpu", compile="always") as session:
                session.run(hr.global_variables_initializer())
                return [timeit.timeit(lambda: session.run(fetches, feeds), number=1) for _ in "ab"]

    two_runs(10)  # warms Python and the toolchain
    for steps in (20, 2000):
        monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / f"cache{steps}"))
        first, second = two_runs(steps)
        with monkeypatch.context() as patch:  # apart, since dumping takes time
            patch.setenv("HEADRACE_DUMP", str(dump := tmp_path / f"dump{steps}"))
            two_runs(steps)
        size = sum(path.stat().st_size for path in dump.rglob("*.c"))
        assert size
        say(f"{model.__name__:12}{steps:5} steps: {first - second:.2f} s, {size:,} bytes of C")
    say("target: neither grows with the steps")
