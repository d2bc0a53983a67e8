"""Training steps against the peers. A time is reported only once the losses agree."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from .frameworks import OURS, PEERS
from .models import CASES

ROUNDS, ROUND_SECONDS = 15, 0.1


class Worker:
    def __init__(self, config, framework, case, cache):
        device = config.getoption("--device")
        python = config.getoption("--peers-python") if framework in PEERS else sys.executable
        caches = dict.fromkeys(("HEADRACE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(cache))
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        if not Path(python).exists():
            pytest.skip(f"missing: {python} does not exist")
        self.process = subprocess.Popen(
            [python, "-m", "bench.worker", framework, case, device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env={**os.environ, **caches, **hidden, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        )
        self.facts = {}

    def __enter__(self):
        self._listen()
        if "missing" in self.facts:
            self.process.communicate()
            pytest.skip(f"missing: {self.facts['missing']}")
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def _listen(self):
        line = self.process.stdout.readline()
        assert line, "the worker died; its error is in the captured output"
        self.facts |= json.loads(line)

    def run(self, steps):
        print(steps, file=self.process.stdin)
        self._listen()


@functools.cache
def reference_losses(case):
    """The first three losses from NumPy, op by op."""
    model = CASES[case]()
    step = OURS["op by op"]("cpu")(model)
    return [step(*batch) for batch in model.batches[:3]]


def time_steps(benchmark, worker):
    """Seconds for one step: the median of rounds that are long enough to hide the pipe."""
    steps = 1
    while True:
        start = time.perf_counter()
        worker.run(steps)
        if time.perf_counter() - start > ROUND_SECONDS:
            break
        steps *= 2
    benchmark.pedantic(worker.run, (steps,), rounds=ROUNDS)
    benchmark.extra_info["steps_per_round"] = steps
    return benchmark.stats.stats.median / steps


@pytest.mark.parametrize("framework", [*OURS, *PEERS])
@pytest.mark.parametrize("case", CASES)
def test_training_step(benchmark, record, pytestconfig, tmp_path, case, framework):
    expected = reference_losses(case)
    with Worker(pytestconfig, framework, case, tmp_path) as worker:
        np.testing.assert_allclose(worker.facts["losses"][:3], expected, rtol=2e-4)
        record.update(seconds=time_steps(benchmark, worker), **worker.facts)
    if framework == "headrace":
        with Worker(pytestconfig, framework, case, tmp_path) as warm:
            assert warm.facts["losses"] == worker.facts["losses"]
            record["warm_first_ten_s"] = warm.facts["first_ten_s"]


@pytest.mark.parametrize("framework", ["headrace", "TensorFlow"])
@pytest.mark.parametrize("case", ["tiny-run"])
def test_session_run_overhead(benchmark, record, pytestconfig, tmp_path, case, framework):
    with Worker(pytestconfig, framework, case, tmp_path) as worker:
        assert worker.facts["losses"] == [2] * 10
        record["seconds"] = time_steps(benchmark, worker)
