"""`make gpu-check`: the tests on a real GPU, and a sample of them under compute-sanitizer.

Each group has its own process, because one illegal access breaks CUDA for the rest of a process.
A failure does not stop the run, so that one run shows them all.
"""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time

BUDGET_SECONDS = 450
PYTEST = [sys.executable, "-m", "pytest", "-q", "--gpu", "--tb=short", "-p", "no:cacheprovider"]
PROBE = "import headrace as hr; print(hr.Session(device='cuda').device)"


def groups():
    """Each group's name, its command, and its share of the time."""
    parallel = ["-n", str(min(12, os.cpu_count() or 1))] * bool(importlib.util.find_spec("xdist"))
    yield "the example", [sys.executable, "-W", "error::RuntimeWarning", "examples/digits.py"], 1
    yield "the tests", [*PYTEST, *parallel, "-m", "gpu"], 6
    sanitizer = shutil.which("compute-sanitizer")
    sample = ["tests/test_training.py", "-k", "nothing_left and cuda and not ops"]
    for tool in ("memcheck", "racecheck"):
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *PYTEST, *sample]
        yield f"compute-sanitizer {tool}", command if sanitizer else None, 1


def run(command, seconds):
    if command is None:
        return "FAILED: it is not on the PATH"
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            return f"FAILED with status {process.returncode}" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return f"FAILED: stopped after {seconds:.0f} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def main():
    os.environ["PYTHONUNBUFFERED"] = "1"
    probe = subprocess.run(
        [sys.executable, "-c", PROBE], capture_output=True, text=True, check=False
    )
    if probe.returncode:
        raise SystemExit(f"gpu-check needs a real GPU. {probe.stderr.splitlines()[-1]}")
    deadline, waiting, outcomes = time.monotonic() + BUDGET_SECONDS, list(groups()), {}
    while waiting:
        shares = sum(share for _, _, share in waiting)
        name, command, share = waiting.pop(0)
        print(f"== {name}", flush=True)
        outcomes[name] = run(command, (deadline - time.monotonic()) * share / shares)
    print(*[f"{name}: {outcome}" for name, outcome in outcomes.items()], sep="\n")
    raise SystemExit(any(outcome != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
