"""The worker of `shared.worker`, for every framework and case: `python -m bench.worker FRAMEWORK DEVICE`."""

import functools
import re
import resource
import sys
from pathlib import Path

import numpy as np

from . import bandwidth, frameworks
from .models import CASES, GPU_CASES, TINY
from .shared.worker import begin, serve


def tiny_run(framework, device, is_callable):
    """One feed, one addition and one fetch."""
    if framework == "TensorFlow":
        tf, options = frameworks.import_tensorflow(), {}
    else:
        import headrace as tf

        options = {"device": device}
    x = tf.placeholder(tf.float32, [4])
    y, session = x + 1, tf.Session(**options)
    value = np.ones(4, np.float32)

    advance = functools.partial(session.run, y, {x: value})
    if is_callable:
        advance = functools.partial(session.make_callable(y, [x]), value)
    return advance, {"losses": [float(advance()[0]) for _ in range(10)]}


def fma_peak():
    import headrace as hr

    with hr.Graph().as_default(), hr.Session(device="cpu") as session:
        x = hr.placeholder(hr.float32, [4])
        return session.profile(x + 1, {x: np.ones(4)}).peak_operations


def peak_mib():
    """Linux's `ru_maxrss` starts from the parent's size, so it is only the fallback."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return (int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1024


def main(framework, device):
    def prepare(build, case):
        if case in TINY:
            return tiny_run(framework, device, case == "tiny-call")
        if case in bandwidth.KERNELS:
            return None, bandwidth.measure(case)
        advance, facts = begin(build, (CASES | GPU_CASES)[case](), framework == "headrace")
        if (framework, device) == ("headrace", "cpu"):
            facts["fma_peak"] = fma_peak()
        return advance, facts

    load = functools.partial(frameworks.ALL[framework], device)
    serve(load, prepare, lambda: {"peak_mib": peak_mib()})


if __name__ == "__main__":
    main(*sys.argv[1:])
