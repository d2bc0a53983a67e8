"""Training steps against the peers. A time is reported only once the losses agree."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from . import report
from .frameworks import OURS, PEERS
from .models import CASES, TINY
from .processes import start_worker

ROUNDS = 12
PAUSE_SECONDS = 0.1  # for the last framework's threads to stop spinning


def measure(record, config, case, frameworks, cache):
    """The frameworks take turns, so that a slow spell of the machine falls on all of them alike."""
    with ExitStack() as stack:
        workers = []
        for name in frameworks:
            if name != "headrace" and name in config.getoption("--without").split(","):
                continue
            python = sys.executable if name in OURS else config.getoption("--peers-python")
            if not Path(python).exists():
                record[name] = {"missing": f"{python} does not exist"}
                continue
            workers.append(stack.enter_context(start_worker(name, case, "cpu", cache, python)))
            workers[-1].listen()
            record[name] = workers[-1].facts
        assert "losses" in record["headrace"], record["headrace"]
        reference = "op by op" if "losses" in record.get("op by op", {}) else "headrace"
        running = [worker for worker in workers if worker.is_well]
        for worker in running:
            worker.check(record[reference]["losses"], reference)
        for _ in range(ROUNDS):
            for worker in running:
                time.sleep(PAUSE_SECONDS)
                worker.time_round()


@pytest.mark.parametrize("case", CASES)
def test_training_step(record, pytestconfig, tmp_path, case):
    measure(record, pytestconfig, case, OURS | PEERS, tmp_path)
    with start_worker("headrace", case, "cpu", tmp_path) as warm:
        warm.listen()
        record["warm cache"] = warm.facts
    assert not list(report.problems({case: record}))
    assert warm.facts["losses"] == record["headrace"]["losses"]


@pytest.mark.parametrize("case", TINY)
def test_session_run_overhead(record, pytestconfig, tmp_path, case):
    measure(record, pytestconfig, case, ["headrace", "TensorFlow"], tmp_path)
    assert not list(report.problems({case: record}))
    assert record["headrace"]["losses"] == [2] * 10
