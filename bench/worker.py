"""The worker of `shared.worker`, for every framework and case: `python -m bench.worker FRAMEWORK DEVICE`."""

import functools
import re
import resource
import sys
from pathlib import Path

import numpy as np

from . import bandwidth, frameworks
from .models import CASES, GPU_CASES
from .shared.worker import begin, serve


def tiny_run(framework, device):
    """One feed, one addition and one fetch."""
    if framework == "TensorFlow":
        tf, options = frameworks.import_tensorflow(), {}
    else:
        import headrace as tf

        options = {"device": device}
    x = tf.placeholder(tf.float32, [4])
    y, session = x + 1, tf.Session(**options)
    value = np.ones(4, np.float32)

    def advance():
        return float(session.run(y, {x: value})[0])

    return advance, {"losses": [advance() for _ in range(10)]}


def peak_mib():
    """Linux's `ru_maxrss` starts from the parent's size, so it is only the fallback."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return (int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1024


def main(framework, device):
    def prepare(build, case):
        if case == "tiny-run":
            return tiny_run(framework, device)
        if case in bandwidth.KERNELS:
            return None, bandwidth.measure(case)
        return begin(build, (CASES | GPU_CASES)[case](), framework == "headrace")

    load = functools.partial(frameworks.ALL[framework], device)
    serve(load, prepare, lambda: {"peak_mib": peak_mib()})


if __name__ == "__main__":
    main(*sys.argv[1:])
