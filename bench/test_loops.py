"""Loops and branches against the peers. A time is reported only once the results agree.

`pytest bench/test_loops.py --peers-python .venv-peers/bin/python`
"""

import json
import os
import subprocess
import sys
import time
import timeit
from contextlib import ExitStack

import numpy as np
import pytest

import headrace as hr

from . import loop_models
from .processes import command

ROUNDS = 5
PAUSE_SECONDS = 0.1  # for the last framework's threads to stop spinning
OURS, PEERS = "headrace", ("TensorFlow", "JAX")


@pytest.fixture(scope="module")
def ask(pytestconfig):
    """Puts a case to a framework's worker, which starts when it is first wanted."""
    with ExitStack() as stack:
        workers = {}

        def reply(framework, case):
            if framework not in workers:
                python = sys.executable if framework == OURS else pytestconfig.option.peers_python
                arguments, settings = command("bench.loop_worker", framework, python=python)
                settings = os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""}
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                worker = subprocess.Popen(arguments, env=settings, text=True, **pipes)
                workers[framework] = stack.enter_context(worker)
            print(case, file=workers[framework].stdin, flush=True)
            line = workers[framework].stdout.readline()
            assert line, f"{framework} stopped on {case}"
            return json.loads(line)

        yield reply


@pytest.fixture
def say(capsys):
    def printed(line):
        with capsys.disabled():
            print(f"\n  {line}", end="")

    return printed


@pytest.fixture
def agreeing(ask, pytestconfig):
    """Starts each entrant, a framework and a case, and holds it to the first. Gives those that ran."""

    def entrants(first, *others, tolerance=2e-4):
        expected = ask(*first)
        others = [x for x in others if x[0] not in pytestconfig.option.without.split(",")]
        for entrant in others:
            np.testing.assert_allclose(ask(*entrant), expected, tolerance, err_msg=str(entrant))
        return [first, *others]

    return entrants


@pytest.fixture
def race(ask, agreeing, say):
    """The best time of each entrant. Those of one group must agree."""

    def times(*groups, **options):
        best = {entrant: np.inf for group in groups for entrant in agreeing(*group, **options)}
        for _ in range(ROUNDS):
            for entrant in best:
                time.sleep(PAUSE_SECONDS)
                best[entrant] = min(best[entrant], ask(*entrant))
        for (framework, case), seconds in best.items():
            say(f"{case:16}{framework:12}{seconds * 1e3:9.3f} ms")
        return best

    return times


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
