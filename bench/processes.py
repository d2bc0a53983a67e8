"""Starting the benchmark's processes."""

import os
import sys
from pathlib import Path

from .shared.timing import Worker

ROOT = Path(__file__).parents[1]


def command(module, *arguments, python=sys.executable):
    """With its settings, so that it finds this checkout even if that is not installed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return [python, "-m", module, *arguments], {"PYTHONPATH": path}


def start_worker(framework, case, device, cache, python=sys.executable):
    arguments, settings = command("bench.worker", framework, device, python=python)
    caches = ("HEADRACE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")
    settings |= dict.fromkeys(caches, str(cache)) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if device == "cpu":
        settings["CUDA_VISIBLE_DEVICES"] = ""
    worker = Worker(arguments, settings)
    worker.start(case)
    return worker
