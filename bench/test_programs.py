"""Whole processes with an empty cache, side by side. Each time is the best of a few alternating rounds."""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

from tests.oracle import SCRIPTS, TRAINING

from .models import CASES
from .processes import command

ROUNDS = 2


def timed(arguments, settings):
    """What a process prints last, with its whole time as `process`."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {**os.environ, **settings, "HEADRACE_CACHE_DIR": cache}
        start = time.perf_counter()
        done = subprocess.run(arguments, env=settings, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    assert not done.returncode, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1]) | {"process": seconds}


def race(title, commands, capsys):
    """Prints each one's times. Returns its fastest round, and headrace's speed-ups over the best peer."""
    rounds = [{name: timed(*how) for name, how in commands.items()} for _ in range(ROUNDS)]
    best = {name: min((x[name] for x in rounds), key=lambda x: x["seconds"]) for name in commands}
    ours, *peers = best.values()
    gains = [min(x[key] for x in peers) / ours[key] for key in ("process", "seconds")]
    times = [f"{name} {x['process']:.2f} ({x['seconds']:.2f})" for name, x in best.items()]
    with capsys.disabled():
        print(f"\n{title}, seconds (after imports): {', '.join(times)};", end=" ")
        print(f"speed-up {gains[0]:.2f} ({gains[1]:.2f})", end="")
        print(f"; {ours['compilations']} compilations" if "compilations" in ours else "", end="")
    return best, gains


@pytest.mark.parametrize(
    ("program", "peers"),
    [
        ("lengths", ["PyTorch", "TensorFlow"]),
        ("minilm", ["PyTorch"]),
        *[(case, ["PyTorch", "TensorFlow", "JAX"]) for case in CASES],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_program(program, peers, pytestconfig, capsys):
    pythons = {"headrace": sys.executable} | dict.fromkeys(peers, pytestconfig.option.peers_python)
    commands = {
        name: command("bench.programs", name, program, python=python)
        for name, python in pythons.items()
    }
    best, _ = race(program, commands, capsys)
    for name in peers:
        np.testing.assert_allclose(best["headrace"]["losses"][:10], best[name]["losses"][:10], 2e-3)


@pytest.mark.parametrize("steps", [30, 1000])
def test_scripts(steps, pytestconfig, capsys):
    """`make test-oracle` holds their results against each other."""
    starts = {
        "headrace": [sys.executable, "-m", "headrace", "run"],
        "TensorFlow": [pytestconfig.option.peers_python],
    }
    gains = []
    for script in TRAINING:
        ending = [SCRIPTS / f"{script}.py", str(steps)]
        commands = {x: ([*y, *ending], {"TF_USE_LEGACY_KERAS": "1"}) for x, y in starts.items()}
        gains.append(race(f"{script}, {steps} steps", commands, capsys)[1])
    with capsys.disabled():
        print("\ngeometric mean {:.2f} ({:.2f})".format(*np.exp(np.log(gains).mean(0))))
