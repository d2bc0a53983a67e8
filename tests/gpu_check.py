"""`make gpu-check`: the tests on a real GPU, and a sample of them under compute-sanitizer.

Each group has its own process, because one illegal access breaks CUDA for the rest of a process.
A failure does not stop the run, which ends in time with a list of them all. This module is also
the pytest plug-in that notes each test as it ends, so a group that is stopped loses nothing.
"""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

BUDGET_SECONDS = 450
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
PYTEST += ["-p", "tests.gpu_check"]
PROBE = [sys.executable, "-c", "import headrace as hr; hr.Session(device='cuda').run(hr.ones(1))"]
_JOURNAL = "GPU_CHECK_JOURNAL"
_is_controller = True  # with xdist, its workers' reports come to the controller too


class Group(NamedTuple):
    name: str
    command: list
    share: int  # of the time
    probe: list | None = None  # a command that must succeed for the group to be worth running


def groups():
    yield Group(
        "the example", [sys.executable, "-W", "error::RuntimeWarning", "examples/digits.py"], 1
    )
    tests = [*PYTEST, "--gpu", "-m", "gpu"]
    if importlib.util.find_spec("xdist"):
        tests += ["-n", str(min(12, os.cpu_count() or 1)), "--max-worker-restart", "200"]
    yield Group("the tests", tests, 6)
    sample = ["--gpu", "tests/session/test_training.py", "-k", "nothing_left and cuda and not ops"]
    for tool in ("memcheck", "racecheck"):
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        yield Group(
            f"compute-sanitizer {tool}", [*sanitizer, *PYTEST, *sample], 1, sanitizer + PROBE
        )


def pytest_configure(config):
    global _is_controller
    _is_controller = not hasattr(config, "workerinput")


def pytest_runtest_logreport(report):
    if _is_controller and (report.when == "call" or not report.passed):
        crash = getattr(report.longrepr, "reprcrash", None)
        reason = (
            report.longrepr[2] if report.skipped else crash.message if crash else report.longrepr
        )
        with open(os.environ[_JOURNAL], "a") as journal:
            entry = [report.outcome, report.nodeid, str(reason).partition("\n")[0][:200]]
            print(json.dumps(entry), file=journal)


def _run(command, deadline, **options):
    """Its status, or None if it had to be stopped."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            return process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def _refusal(probe, deadline):
    """Why a tool cannot run here. An error that it finds in the probe is left to the group."""
    if not shutil.which(probe[0]):
        return f"{probe[0]} is not on the PATH"
    with tempfile.TemporaryFile("w+") as output:
        _run(probe, deadline, stdout=output, stderr=output)
        output.seek(0)
        return next((line.strip("= \n") for line in output if "not supported" in line), None)


def _check(group, deadline):
    """A line about the group, and its failures."""
    if refusal := group.probe and _refusal(group.probe, deadline):
        return f"not run: {refusal}", []
    with tempfile.NamedTemporaryFile() as journal:
        status = _run(group.command, deadline, env=os.environ | {_JOURNAL: journal.name})
        entries = [json.loads(line) for line in Path(journal.name).read_text().splitlines()]
    failures = [f"{test}: {reason}" for outcome, test, reason in entries if outcome == "failed"]
    if status is None:
        failures.append(f"{group.name}: stopped when its time ran out")
    elif status and not failures:
        failures.append(f"{group.name}: ended with status {status}")
    counts = Counter(f"skipped ({why})" if x == "skipped" else x for x, _, why in entries)
    details = "".join(f", {count} {outcome}" for outcome, count in counts.items())
    return ("FAILED" if failures else "passed") + details, failures


def check_all(waiting, deadline):
    """Print what happened, and return whether nothing failed. A group leaves unused time to the rest."""
    lines, failures = [], []
    for number, group in enumerate(waiting):
        print(f"== {group.name}", flush=True)
        share = group.share / sum(later.share for later in waiting[number:])
        line, failed = _check(group, time.monotonic() + (deadline - time.monotonic()) * share)
        lines.append(f"{group.name}: {line}")
        failures += failed
    print(f"== {len(failures)} failures", *failures, "== summary", *lines, sep="\n")
    return not failures


def main():
    os.environ["PYTHONUNBUFFERED"] = "1"
    deadline = time.monotonic() + BUDGET_SECONDS
    probe = subprocess.run(PROBE, capture_output=True, text=True, timeout=120, check=False)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
        raise SystemExit(f"gpu-check needs a real GPU. {cause}")
    raise SystemExit(not check_all(list(groups()), deadline))


if __name__ == "__main__":
    main()
