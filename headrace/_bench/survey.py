"""`headrace doctor --bench`. All work is done by other processes, which can be stopped on time."""

import contextlib
import importlib.metadata
import os
import re
import sys
import time
from collections.abc import Generator, Iterator

from .child import Child
from .models import SIX
from .timing import Worker
from .worker import Facts

SECONDS = 110
ROUNDS = 5
Finding = tuple[str, str]  # a verdict or "", and the text


def _python(*arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and settings of a Python that imports what this one does."""
    return [sys.executable, "-P", "-m", *arguments], {"PYTHONPATH": os.pathsep.join(sys.path)}


def _share(deadline: float, fraction: float) -> float:
    """An earlier deadline, so that what hangs leaves time for the rest."""
    return time.monotonic() + (deadline - time.monotonic()) * fraction


def _checks(deadline: float) -> Generator[Finding, None, str | None]:
    """Relays `headrace doctor`, and returns the device that sessions run on."""
    device, has_failed = None, False
    with Child(*_python("headrace", "doctor")) as child:
        try:
            while line := child.receive(deadline):
                if found := re.search(r"settings: sessions run on (\S+)", line):
                    device = found[1]
                has_failed = has_failed or line.startswith("FAIL")
                yield line[:5].rstrip(), line[5:].rstrip()
            if child.status and (child.status != 1 or not has_failed):
                yield "FAIL", f"the remaining checks: {child.cause_of_death()}"
        except TimeoutError:
            yield "FAIL", "the remaining checks ran out of time"
    return device


def _measure(
    framework: str, device: str, expected: dict[str, Facts], deadline: float
) -> dict[str, Facts]:
    """Each step's facts. It is timed only if `expected` has its losses, and they agree."""
    results: dict[str, Facts] = {}
    with contextlib.ExitStack() as stack:
        worker = None
        for case in SIX:
            if time.monotonic() >= deadline:
                results[case] = {"failed": "there was no time left"}
                continue
            worker = worker or stack.enter_context(
                Worker(*_python("headrace._bench.worker", framework, device))
            )
            worker.start(case)
            worker.listen(limit := _share(deadline, 1 / 3))
            if "missing" in worker.facts:
                return dict.fromkeys(SIX, worker.facts)
            if worker.is_well and "losses" in expected.get(case, {}):
                worker.check(expected[case]["losses"], "NumPy")
                for _ in range(ROUNDS):
                    worker.time_round(limit)
            results[case] = worker.facts
            # A process tells of each kind of fallback only once, and a fault can break its CUDA.
            if not worker.is_well or "fallbacks" in worker.facts:
                worker.stop()
                worker = None
    return results


def _milliseconds(facts: Facts) -> str:
    if "seconds" not in facts:
        return "failed" if "failed" in facts else "not timed"
    return f"{facts['seconds'] * 1e3:.3f}" + ("*" if "fallbacks" in facts else "")


def _pytorch_mode(device: str) -> str:
    version = ""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = f" {importlib.metadata.version('torch')}"
    replay = "" if device == "cpu" else ", the whole step replayed as one CUDA graph"
    return f"PyTorch{version} is eager (no torch.compile), with fused Adam{replay}"


def survey() -> Iterator[Finding]:
    deadline = time.monotonic() + SECONDS
    device = yield from _checks(_share(deadline, 1 / 2))
    if not device:
        yield "FAIL", "nothing is timed, because no session could be opened"
        return
    where = "the CPU, not on a GPU" if device == "cpu" else device
    yield "note", f"timing six float32 training steps on {where}"
    expected = _measure("NumPy", device, {}, _share(deadline, 1 / 3))
    columns = {x: _measure(x, device, expected, deadline) for x in ("headrace", "PyTorch")}
    for name, results in list(columns.items()):
        if reasons := [facts["missing"] for facts in results.values() if "missing" in facts]:
            yield "FAIL" if name == "headrace" else "note", f"{name} is not timed: {reasons[0]}"
            del columns[name]
    if "PyTorch" in columns:
        yield "note", _pytorch_mode(device)
    yield "", f"{f'ms for a step on {device}':24}" + "".join(f"{name:>11}" for name in columns)
    for case in SIX:
        yield "", f"{case:24}" + "".join(f"{_milliseconds(x[case]):>11}" for x in columns.values())
    for name, results in {"NumPy": expected, **columns}.items():
        for case, facts in results.items():
            if "failed" in facts:
                yield "note" if name == "PyTorch" else "FAIL", f"{case}, {name}: {facts['failed']}"
            for fallback in facts.get("fallbacks", ()):
                yield "note", f"* {case}, {name}: {fallback}"
