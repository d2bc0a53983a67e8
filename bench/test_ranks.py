"""Two ranks of one core each against one, on the transformer step, beside PyTorch's DistributedDataParallel.

Each rank has the whole batch. Run as a module under mpiexec, this file is the job.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

from . import frameworks
from .launcher import LAUNCHER
from .models import CASES

ROUNDS, STEPS = 30, 2
TARGET = 1.7  # times the throughput of one rank


def headrace_steps(model, folder):
    import headrace as hr

    warnings.simplefilter("error", hr.errors.FallbackWarning)
    hr.distribute.init()
    build = (
        frameworks.headrace("cpu"),
        frameworks.headrace("cpu", wrap=hr.distribute.DistributedOptimizer),
    )
    return [builder(model) for builder in build], hr.distribute.barrier


def pytorch_steps(model, folder):
    import torch

    rank = int(os.environ["PMI_RANK"])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    return [
        frameworks.pytorch("cpu", is_distributed=x)(model) for x in (False, True)
    ], torch.distributed.barrier


def job(framework, folder):
    """Rounds alternate between rank 0 alone, both ranks with no exchange, and both together."""
    rank, model = int(os.environ["PMI_RANK"]), CASES["transformer"]()
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    (alone, together), barrier = {"headrace": headrace_steps, "PyTorch": pytorch_steps}[framework](
        model, folder
    )

    def seconds(step, count):
        barrier()
        start = time.perf_counter()
        for _ in range(count):
            step(*model.batches[0])
        barrier()
        return (time.perf_counter() - start) / STEPS

    seconds(alone, 4), seconds(together, 4)
    rounds = [
        [seconds(alone, STEPS if not rank else 0), seconds(alone, STEPS), seconds(together, STEPS)]
        for _ in range(ROUNDS)
    ]
    if not rank:
        print(json.dumps(rounds))


def test_two_ranks(pytestconfig, capsys):
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for framework, python in (
        ("headrace", sys.executable),
        ("PyTorch", pytestconfig.getoption("--peers-python")),
    ):
        with tempfile.TemporaryDirectory() as folder:
            command = [*LAUNCHER, "-n", "2", python, "-m", "bench.test_ranks", framework, folder]
            rounds = json.loads(subprocess.check_output(command, env=os.environ | settings))
        for which in (min, statistics.median):
            one, apart, two = (which(x) * 1e3 for x in zip(*rounds, strict=True))
            times = f"{one:.0f} ms on one rank and {two:.0f} ms on two"
            gains = (
                f"{2 * one / two:.2f} times the throughput ({2 * one / apart:.2f} with no exchange)"
            )
            target = f"; the target is {TARGET}" if framework == "headrace" else ""
            with capsys.disabled():
                print(f"\n{framework}, {which.__name__} of the rounds: {times}: {gains}{target}")


if __name__ == "__main__":
    job(*sys.argv[1:])
