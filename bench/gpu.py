"""`make gpu-bench`: as many GPU benchmarks as fit in the given time. Another call does the rest."""

import argparse
import json
import math
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from . import plan, processes, report
from .bandwidth import KERNELS
from .models import GPU_CASES
from .results import Results
from .shared.child import Child

ROUNDS = 12
WAVE_SHARE = 0.4  # the most of the whole time that one wave may take
BUILD_SHARE = 0.85  # of a wave's time; the rest is kept for timing


def describe_machine(deadline):
    with Child(*processes.command("bench.machine")) as child:
        try:
            line = child.receive(deadline)
        except TimeoutError:
            raise SystemExit("gpu-bench: the time ran out before the GPU answered") from None
        if not line:
            raise SystemExit(
                f"gpu-bench needs a GPU, and looking for one failed: {child.cause_of_death()}"
            )
    return json.loads(line)


def is_left(facts, allowance):
    """What ran out of time is tried again only when it can have more."""
    return not facts or facts.get("allowance", math.inf) < allowance


def reference(results, case):
    """Whose losses a case's must agree with."""
    return next((x for x in ("op by op", "headrace") if "losses" in results.of(case, x)), None)


def built(stack, wave, cache, deadline):
    workers = {
        case: stack.enter_context(
            processes.start_worker(wave.framework, case, "cuda", cache / case)
        )
        for case in wave.cases
    }
    for worker in workers.values():
        worker.listen(deadline)
    return workers


def run_wave(wave, results, allowance, deadline):
    start = time.monotonic()
    end = min(start + allowance, deadline)
    builds_end = start + (end - start) * BUILD_SHARE
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, ExitStack() as stack:
        if wave.framework == "warm cache":
            built(stack, wave, Path(cache), builds_end)
            stack.close()
        workers = built(stack, wave, Path(cache), builds_end)
        for number, (case, worker) in enumerate(workers.items()):
            if worker.is_well and (whose := reference(results, case)):
                tolerance = 2e-2 if case in GPU_CASES else 2e-4
                worker.check(results.of(case, whose)["losses"], whose, tolerance)
            if case not in KERNELS and wave.framework != "warm cache":
                now = time.monotonic()
                time_rounds(worker, now + (end - now) / (len(workers) - number))
            worker.stop()
            if worker.facts.get("timed_out"):
                if end == deadline:  # it did not have its whole allowance, so it is still to do
                    continue
                worker.facts["allowance"] = allowance
            results.add(case, wave.framework, worker.facts)


def time_rounds(worker, deadline):
    """A slow step gets fewer rounds, rather than no time at all."""
    for _ in range(ROUNDS):
        start = time.monotonic()
        worker.time_round(deadline)
        if time.monotonic() + 2 * (time.monotonic() - start) > deadline:
            return


def run(pairs, results, allowance, deadline):
    waiting = plan.waves(pair for pair in pairs if is_left(results.of(*pair), allowance))
    while waiting and time.monotonic() < deadline:
        framework, cases = waiting.pop(0)
        if framework not in ("op by op", "headrace"):
            cases = [case for case in cases if reference(results, case)]
        if not cases:
            continue
        print(
            f"{deadline - time.monotonic():4.0f} s left: {framework} on {', '.join(cases)}",
            flush=True,
        )
        run_wave(plan.Wave(framework, cases), results, allowance, deadline)
        if framework in report.GPU_PEERS and any(
            "allowance" in results.of(x, framework) for x in cases
        ):
            waiting.sort(key=lambda wave: wave.framework == framework)  # it may well hang again
        if any(not results.of(case, framework) for case in cases):
            return  # the deadline cut it short


def main(arguments=None):
    start = time.monotonic()
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9, help="when to stop (9)")
    parser.add_argument("--results", type=Path, default="build/gpu-bench", help="a folder")
    parser.add_argument("--only", default="", help="the cases, as in `lstm and not large`")
    parser.add_argument("--without", default="", help="peers to leave out, separated by commas")
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < math.inf:
        parser.error("the minutes must be a positive number")
    pairs, seconds = plan.chosen(options.only, options.without), 60 * options.minutes
    results = Results(options.results, describe_machine(start + seconds))
    results.write()
    try:
        run(pairs, results, seconds * WAVE_SHARE, start + seconds)
    finally:
        print(f"\n{results.text()}")
    left = [case for case, framework in pairs if not results.of(case, framework)]
    blocked = [
        x for x in left if "failed" in results.of(x, "headrace") and not reference(results, x)
    ]
    print(
        f"{len(pairs) - len(left)} of {len(pairs)} have run. The results are in {options.results}."
    )
    if blocked:
        print(f"{len(blocked)} cannot run, because headrace gave no losses to hold them against.")
    if len(left) > len(blocked):
        print(f"{len(left) - len(blocked)} are left for another call.")
    raise SystemExit(1 if any(report.problems(results.cases)) else 0)


if __name__ == "__main__":
    main()
