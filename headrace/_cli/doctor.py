"""`headrace doctor`."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import platform
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from .. import __version__
from .._src.engine import cache
from .._src.engine.cuda.device import FEATURES, LIBRARIES, CudaDevice
from .._src.engine.cuda.gpu import count_gpus, has_driver
from .._src.engine.native.executable import thread_count
from .._src.engine.native.toolchain import get_toolchain
from .._src.engine.session.session import Session
from .._src.graph import ops
from .._src.graph.graph import Graph
from .._src.shape.errors import FallbackWarning

_EXTRAS = {
    "onnx": ("onnx", "ONNX files"),
    "pygraphviz": ("draw", "drawing"),
    "tensorboard": ("tensorboard", "summaries"),
    "absl-py": ("tf1", "the flags of TensorFlow scripts"),
    "scipy": ("tf1", "ScipyOptimizerInterface"),
    "mpi4py": ("mpi", "training on several ranks"),
}
Finding = tuple[str, str]  # "ok", "note" or "FAIL", and the text


def _tried(what: str, attempt: Callable[[], str], failure: str = "FAIL") -> Finding:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)
            return "ok", f"{what}: {attempt()}"
    except Exception as error:
        return failure, f"{what}: {str(error).removeprefix('headrace: ')}"


def _self_check(device: str, mode: str) -> str:
    value = np.linspace(-1, 1, 19 * 19, dtype=np.float32).reshape(19, 19)
    with Graph().as_default(), Session(device=device, compile=mode, precision="float32") as session:
        x = ops.placeholder(value.dtype, value.shape)
        found = session.run(ops.reduce_sum(ops.tanh(x @ x), 1), {x: value})
    if not np.allclose(found, np.tanh(value @ value).sum(1), 1e-4, 1e-4):
        raise ArithmeticError("its results differ from NumPy's")
    return "agrees with NumPy"


def _cache() -> str:
    if not cache.is_private(cache.directory()):
        raise PermissionError(
            f"other users can write to {cache.directory()}; set HEADRACE_CACHE_DIR"
        )
    return str(cache.directory())


def _route(device: CudaDevice, route: str) -> str:
    library = device.call(device.passes if route in FEATURES else device.library, route)
    if not library:
        raise LookupError("not in use")
    version = getattr(library, "version", None)
    return f"version {version}, passes its self-check" if version else "passes its self-check"


def _cuda_versions() -> str:
    cupy = importlib.import_module("cupy")
    cuda = cupy.cuda.runtime.driverGetVersion()
    driver = f"driver for CUDA {cuda // 1000}.{cuda % 1000 // 10}"
    with contextlib.suppress(OSError):
        driver += f" ({Path('/sys/module/nvidia/version').read_text().strip()})"
    compiler = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    return f"CuPy {getattr(cupy, '__version__', 'of no known version')}, {driver}, NVRTC {compiler}"


def _gpus() -> Iterator[Finding]:
    found = _tried("GPUs", lambda: str(count_gpus(required=True)))
    if found[0] != "ok":
        yield (
            found
            if has_driver()
            else ("note", "GPUs: there is no NVIDIA driver, so sessions run on the CPU")
        )
        return
    yield _tried("CUDA", _cuda_versions)
    for number in range(count_gpus(required=True)):
        device = CudaDevice(number)
        name = device.xp.cuda.runtime.getDeviceProperties(number)["name"].decode()
        yield "ok", f"{device.name}: {name}, {device.arch}"
        yield _tried(
            f"{device.name} self-check", functools.partial(_self_check, device.name, "always")
        )
        for route in (*FEATURES, *LIBRARIES):
            yield _tried(f"{device.name} {route}", functools.partial(_route, device, route), "note")


def _findings() -> Iterator[Finding]:
    yield (
        "ok",
        f"headrace {__version__}, Python {platform.python_version()}, NumPy {np.__version__}",
    )
    yield "ok", f"CPU: {platform.machine()}, {thread_count()} threads"
    yield _tried("settings", lambda: f"sessions run on {Session(graph=Graph()).device}")
    compiler = _tried(
        "C compiler",
        lambda: f"{get_toolchain().command[0]}, {8 * get_toolchain().vector_bytes}-bit vectors",
        "note",
    )
    yield compiler
    yield _tried("kernel cache", _cache)
    yield _tried(
        "CPU self-check", lambda: _self_check("cpu", "always" if compiler[0] == "ok" else "never")
    )
    yield from _gpus()
    for package, (extra, purpose) in _EXTRAS.items():
        try:
            yield "ok", f"{package} {importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            yield (
                "note",
                f'{package} is missing; for {purpose}, run `pip install "headrace[{extra}]"`',
            )


def doctor(options: Namespace) -> None:
    findings = _findings()
    if options.bench:
        from .._bench.survey import survey

        findings = survey()
    verdicts = []
    for verdict, text in findings:
        verdicts.append(verdict)
        print(f"{verdict:5}{text}", flush=True)
    if "FAIL" in verdicts:
        raise SystemExit(1)
