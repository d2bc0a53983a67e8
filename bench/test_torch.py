"""Training steps of imported PyTorch models, against PyTorch itself, in alternating rounds."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

from .processes import ROOT, command

ROUNDS = 11


def reply(worker):
    line = worker.stdout.readline()
    assert line, "a worker failed"
    return json.loads(line)


def seconds(worker):
    time.sleep(0.2)  # until the others' threads have stopped spinning
    print(file=worker.stdin, flush=True)
    return reply(worker)


@pytest.mark.parametrize("model", ["resnet", "bert", "llama"])
def test_a_training_step_is_faster_than_pytorchs(model, pytestconfig, tmp_path, capsys):
    peers = os.path.abspath(pytestconfig.getoption("--peers-python"))
    with contextlib.ExitStack() as stack:

        def start(framework, python):
            line, settings = command(
                "bench.torch_worker", framework, model, tmp_path, python=python
            )
            settings = os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return stack.enter_context(subprocess.Popen(line, cwd=ROOT, env=settings, **pipes))

        workers = {name: start(name, peers) for name in ("eager", "torch.compile")}
        expected = reply(workers["eager"])  # by which time the program is written
        workers["headrace"] = start("headrace", sys.executable)
        for name in ("headrace", "torch.compile"):
            np.testing.assert_allclose(reply(workers[name]), expected, 1e-3, err_msg=name)
        rounds = [
            {name: seconds(worker) for name, worker in workers.items()} for _ in range(ROUNDS)
        ]

    times = [
        f"{name} {statistics.median(x[name] for x in rounds) * 1e3:.1f} ms" for name in workers
    ]
    ratios = {
        name: statistics.median(x[name] / x["headrace"] for x in rounds)
        for name in ("eager", "torch.compile")
    }
    with capsys.disabled():
        gains = " and ".join(
            f"{ratio:.2f} times as fast as {name}" for name, ratio in ratios.items()
        )
        print(f"\n{model}: {', '.join(times)}: {gains}")
    assert min(ratios.values()) > 1
