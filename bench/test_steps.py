"""Training steps against the peers. A time is reported only once the losses agree."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from .frameworks import lineup
from .models import CASES, GPU_CASES

ROUNDS, ROUND_SECONDS = 12, 0.1
PAUSE_SECONDS = 0.1  # for the last framework's threads to stop spinning


class Worker:
    """One framework's process. `facts` says why it is missing, or holds what it has reported."""

    def __init__(self, config, framework, case, cache):
        self.facts, self.steps, self.times, self._process = {}, 1, [], None
        device = config.getoption("--device")
        python = (
            sys.executable if framework in lineup(device)[0] else config.getoption("--peers-python")
        )
        if not Path(python).exists():
            self.facts["missing"] = f"{python} does not exist"
            return
        caches = dict.fromkeys(("HEADRACE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(cache))
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        self._process = subprocess.Popen(
            [python, "-m", "bench.worker", framework, case, device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env={**os.environ, **caches, **hidden, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        )
        self._listen()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._process:
            self._process.communicate()

    def _listen(self):
        line = self._process.stdout.readline()
        self.facts |= json.loads(line) if line else {"failed": "it died; see the captured output"}

    def run_round(self):
        start = time.perf_counter()
        print(self.steps, file=self._process.stdin)
        self._listen()
        self.times.append((time.perf_counter() - start) / self.steps)

    def calibrate(self):
        """Warm up, and find a round that is long enough to hide the pipe."""
        self.run_round()
        while self.times[-1] * self.steps < ROUND_SECONDS:
            self.steps *= 2
            self.run_round()
        self.times.clear()


def compare(benchmark, workers):
    """The frameworks take turns, so that a slow spell of the machine falls on all of them alike."""
    ours, *others = workers

    def give_the_others_a_turn():
        for worker in others:
            time.sleep(PAUSE_SECONDS)
            worker.run_round()
        time.sleep(PAUSE_SECONDS)

    for worker in workers:
        worker.calibrate()
    benchmark.pedantic(ours.run_round, setup=give_the_others_a_turn, rounds=ROUNDS)
    benchmark.extra_info["steps_per_round"] = ours.steps
    for worker in workers:
        worker.facts["seconds"] = min(worker.times)


def measure(benchmark, record, config, case, frameworks, cache, tolerance=2e-4):
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(config, name, case, cache))
            for name in frameworks
            if name == "headrace" or name not in config.getoption("--without").split(",")
        }
        record.update({name: worker.facts for name, worker in workers.items()})
        assert "losses" in record["headrace"], record["headrace"]
        running = [worker for worker in workers.values() if "losses" in worker.facts]
        expected = record.get("op by op", record["headrace"])["losses"][:3]
        for worker in running:
            if not np.allclose(worker.facts["losses"][:3], expected, rtol=tolerance, atol=0):
                worker.facts["failed"] = f"its losses differ from {expected}"
        assert "failed" not in record["headrace"], record["headrace"]
        compare(benchmark, [worker for worker in running if "failed" not in worker.facts])


@pytest.mark.parametrize("case", CASES)
def test_training_step(benchmark, record, pytestconfig, tmp_path, case):
    ours, peers = lineup(pytestconfig.getoption("--device"))
    measure(benchmark, record, pytestconfig, case, ours + peers, tmp_path)
    with Worker(pytestconfig, "headrace", case, tmp_path) as warm:
        assert warm.facts["losses"] == record["headrace"]["losses"]
        record["headrace"]["warm_first_ten_s"] = warm.facts["first_ten_s"]
    assert not {name: facts for name, facts in record.items() if "failed" in facts}


@pytest.mark.cuda
@pytest.mark.parametrize("case", GPU_CASES)
def test_large_model_in_bfloat16(benchmark, record, pytestconfig, tmp_path, case):
    ours, peers = lineup("cuda")
    ours.remove("op by op")
    measure(benchmark, record, pytestconfig, case, ours + peers, tmp_path, tolerance=2e-2)
    assert not {name: facts for name, facts in record.items() if "failed" in facts}


@pytest.mark.cpu
@pytest.mark.parametrize("case", ["tiny-run"])
def test_session_run_overhead(benchmark, record, pytestconfig, tmp_path, case):
    measure(benchmark, record, pytestconfig, case, ["headrace", "TensorFlow"], tmp_path)
    assert record["headrace"]["losses"] == [2] * 10
