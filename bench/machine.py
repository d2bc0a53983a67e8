"""`python -m bench.machine` prints, as JSON, what two GPU results must share to be compared."""

import hashlib
import importlib.metadata
import json
import platform
import re

from .processes import ROOT

_FOLDERS = ("bench", "cuda_kernels", "engine", "function", "graph", "headrace", "shape")
_PACKAGES = re.compile(
    r"cupy.*|jax|numpy|torch|triton|nvidia.(cublas|cudnn|cuda.nvrtc).*", re.IGNORECASE
)


def code_digest():
    """Of the files themselves, since a copy of the checkout may have no git, or have changes."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in _FOLDERS for path in (ROOT / folder).rglob("*")):
        if path.suffix in (".py", ".h", ".cuh"):
            digest.update(f"{path.relative_to(ROOT)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def describe():
    from headrace._src.engine.cuda.device import CudaDevice

    runtime = CudaDevice(0).xp.cuda.runtime
    names = {package.name or "" for package in importlib.metadata.distributions()}
    return {
        "card": runtime.getDeviceProperties(0)["name"].decode(),
        "driver": runtime.driverGetVersion(),
        "code": code_digest(),
        "Python": platform.python_version(),
        **{x: importlib.metadata.version(x) for x in sorted(names) if _PACKAGES.fullmatch(x)},
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
