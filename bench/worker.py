"""One framework on one case, in a process of its own: `python -m bench.worker FRAMEWORK CASE DEVICE`.

It builds the step, takes ten steps and reports them. Then it takes as many steps as each line of its
input asks for, and answers when they are done.
"""

import itertools
import json
import os
import re
import resource
import sys
import time
from pathlib import Path

import numpy as np

from . import frameworks
from .models import CASES, GPU_CASES


def tiny_run(framework, device):
    """One feed, one addition and one fetch."""
    if framework == "TensorFlow":
        tf, options = frameworks.import_tensorflow(), {}
    else:
        import headrace as tf

        options = {"device": device}
    x = tf.placeholder(tf.float32, [4])
    y, session = x + 1, tf.Session(**options)
    return lambda value: float(session.run(y, {x: value})[0]), [(np.ones(4, np.float32),)]


def peak_mib():
    """Linux's `ru_maxrss` starts from the parent's size, so it is only the fallback."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return (int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1024


def main(framework, case, device):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the framework prints must not pass for a reply

    def reply(**fields):
        print(json.dumps({**fields, "peak_mib": peak_mib()}), file=replies)

    try:
        build = frameworks.ALL[framework](device)
    except ImportError as error:
        return reply(missing=str(error))
    model = None if case == "tiny-run" else (CASES | GPU_CASES)[case]()
    start = time.perf_counter()
    step, batches = (build(model), model.batches) if model else tiny_run(framework, device)
    batches = itertools.cycle(batches)
    losses = [step(*next(batches)) for _ in range(10)]
    facts = {"losses": losses, "first_ten_s": time.perf_counter() - start}
    if framework == "headrace" and model:
        plan = step.session.explain(*step.arguments)
        assert not plan.op_by_op, plan
        facts |= {"kernels": len(plan.kernels), "arena_ratio": plan.arena_bytes / plan.live_bytes}
    reply(**facts)
    for line in sys.stdin:
        for _ in range(int(line)):
            step(*next(batches))
        reply()


if __name__ == "__main__":
    main(*sys.argv[1:])
