"""Fixtures that race frameworks, each in a process of the module that a test file names as `WORKER`."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

from .processes import command

ROUNDS = 5
PAUSE_SECONDS = 0.1  # for the last framework's threads to stop spinning
OURS = "headrace"


@pytest.fixture(scope="module")
def ask(request, pytestconfig):
    """Puts a case to a framework's worker, which starts when it is first wanted."""
    with ExitStack() as stack:
        workers = {}

        def reply(framework, case):
            if framework not in workers:
                python = sys.executable if framework == OURS else pytestconfig.option.peers_python
                arguments, settings = command(request.module.WORKER, framework, python=python)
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

    def entrants(first, *others, tolerance=2e-4, floor=0):
        expected = ask(*first)
        others = [x for x in others if x[0] not in pytestconfig.option.without.split(",")]
        for entrant in others:
            np.testing.assert_allclose(
                ask(*entrant), expected, tolerance, floor, err_msg=str(entrant)
            )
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
            say(f"{case:24}{framework:12}{seconds * 1e3:9.3f} ms")
        return best

    return times
