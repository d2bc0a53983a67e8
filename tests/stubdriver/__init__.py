"""The real CuPy and NVRTC over a stub driver, which runs their PTX on the CPU.

It shares nothing with `tests.gpusim`, and shows what that cannot: what CuPy really computes, and what
NVRTC makes of our kernels. It sees no races, since its streams run at once, and says nothing about speed.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import importlib.util
import mmap
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .ptx import translate

_HERE = Path(__file__).parent
CACHE = _HERE.parents[1] / "build" / "stubdriver"
_FLAGS = ["-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", f"-I{_HERE}"]
_JUMP = b"\x48\xb8%b\xff\xe0"  # mov rax, ADDRESS; jmp rax
_UNSUPPORTED = 801
driver = None  # the stub's library, once it is installed


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _extension(name):
    """The file of one of CuPy's compiled modules."""
    site = Path(importlib.util.find_spec("cupy").origin).parents[1]
    return next(site.glob(f"cupy_backends/cuda/{name}.*.so"))


@functools.cache
def _runtime_symbols():
    found = re.findall(r"(\w+) [tT] (\w+)\n", _output("nm", _extension("api/runtime")))
    return {name: int(offset, 16) for offset, name in found}


@functools.cache
def why_not():
    """Why this machine cannot host the stub driver, or None."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the stub driver needs Linux on x86-64"
    if missing := [tool for tool in ("gcc", "g++", "nm") if not shutil.which(tool)]:
        return f"the stub driver needs {missing[0]}"
    if int(_output("gcc", "-dumpversion").partition(".")[0]) < 12:
        return "the stub driver needs gcc 12 or later, for _Float16"
    if not importlib.util.find_spec("cupy"):
        return "the stub driver needs CuPy"
    if not {"cudaMalloc", "cudaGetDeviceProperties"} <= _runtime_symbols().keys():
        return "the stub driver needs a CUDA 13 wheel of CuPy that keeps its runtime's symbols"
    return None


def _build(source, *command, depends_on=("ptx.h",)):
    texts = [source, *map(str, command), *[(_HERE / name).read_text() for name in depends_on]]
    path = CACHE / f"{hashlib.sha256(repr(texts).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        partial = f"{path}.{os.getpid()}.{id(texts)}"
        subprocess.run([*command, *_FLAGS, "-o", partial, "-lm"], input=source.encode(), check=True)
        os.replace(partial, path)
    return str(path)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _build_module(ptx):
    source = translate(ptx.decode())
    path = _build(source, "gcc", "-O1" if len(source) < 60_000 else "-Og", "-xc", "-")
    return ctypes.addressof(_kept_string(path))


@functools.cache
def _kept_string(text):
    return ctypes.create_string_buffer(text.encode())


def _library(soname, wanted_by=None, *more):
    """The stub under another name. What else CuPy's module `wanted_by` links to is unsupported."""
    wanted = _output("nm", "-D", _extension(wanted_by)) if wanted_by else ""
    missing = [x for x in re.findall(r"U ((?:cublas|nccl)\w+)", wanted) if not hasattr(driver, x)]
    source = "".join(f"int {name}() {{ return {_UNSUPPORTED}; }}\n" for name in missing)
    linking = f"-Wl,-soname,{soname},--default-symver,--no-as-needed"
    return ctypes.CDLL(_build(source, "gcc", "-xc", "-", "-xnone", linking, driver._name, *more))


def _redirect_runtime():
    """CuPy links the CUDA runtime statically, so each function gets a jump, in this process's memory."""
    symbols, module = _runtime_symbols(), ctypes.CDLL(_extension("api/runtime"))
    base = ctypes.cast(module.PyInit_runtime, ctypes.c_void_p).value - symbols["PyInit_runtime"]
    for name in [name for name in symbols if name.startswith("cuda") and hasattr(driver, name)]:
        start, target = base + symbols[name], ctypes.cast(driver[name], ctypes.c_void_p).value
        pages = ctypes.c_void_p(start & -mmap.PAGESIZE), ctypes.c_size_t(2 * mmap.PAGESIZE)
        if ctypes.CDLL(None).mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
            raise PermissionError("the stub driver may not write to CuPy's code")
        jump = _JUMP % target.to_bytes(8, "little")
        ctypes.memmove(start, jump, len(jump))


def _replace_libraries():
    pathfinder = importlib.import_module("cuda.pathfinder")
    load_real = pathfinder.load_nvidia_dynamic_lib
    _library("libcuda.so.1")
    stubs = {"cublas": _library("libcublas.so.13", "libs/cublas")}
    stubs["nccl"] = _library("libnccl.so.2", "libs/nccl")

    def load(name):
        if name == "cublasLt":
            stubs[name] = _library("libstublt.so", None, load_real(name).abs_path)
        return SimpleNamespace(abs_path=stubs[name]._name) if name in stubs else load_real(name)

    pathfinder.load_nvidia_dynamic_lib = load


def _argsort(dtype, indices, data, keys, shape):
    """Thrust has no bfloat16, and sorts a vector by its bits, so that a negative NaN comes first."""
    if np.dtype(dtype).kind == "V":
        raise NotImplementedError(f"Sorting arrays with dtype '{dtype}' is not supported")
    nbytes = np.dtype(dtype).itemsize * int(np.prod(shape))
    x = np.frombuffer(ctypes.string_at(data, nbytes), dtype).reshape(shape)
    if x.ndim == 1 and x.dtype.kind == "f":
        x = np.where(np.isnan(x) & np.signbit(x), -np.inf, x)
    order = np.argsort(x, kind="stable").astype(np.int64)
    ctypes.memmove(indices, order.tobytes(), order.nbytes)


def _through_host(cupy, function):
    def call(*args, **kwargs):
        found = function(*[x.get() if isinstance(x, cupy.ndarray) else x for x in args], **kwargs)
        return tuple(map(cupy.asarray, found)) if isinstance(found, tuple) else cupy.asarray(found)

    return call


def _replace_solvers(cupy):
    """cuSOLVER's and cuFFT's kernels are precompiled."""
    for module, names in (
        ("linalg", "cholesky eigh qr slogdet solve svd"),
        ("fft", "fft ifft rfft"),
    ):
        for name in names.split():
            function = getattr(getattr(np, module), name)
            setattr(getattr(cupy, module), name, _through_host(cupy, function))


def install():
    """Call this before CuPy is imported. It lasts for the process."""
    global driver
    if driver:
        return
    if problem := why_not() or ("cupy" in sys.modules and "CuPy has been imported already"):
        raise RuntimeError(problem)
    CACHE.mkdir(parents=True, exist_ok=True)
    # Our "cubins" are PTX, so they get caches of their own. CUB's reductions are precompiled.
    os.environ.update(CUPY_CACHE_DIR=str(CACHE / "cupy"), HEADRACE_CACHE_DIR=str(CACHE / "kernels"))
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    sources = ["-xc", _HERE / "grid.c", "-xc++", _HERE / "driver.cpp"]
    files = ("ptx.h", "grid.c", "driver.cpp", "libraries.h")
    path = _build("", "g++", "-O2", "-frounding-math", *sources, depends_on=files)
    driver = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    hook = ctypes.c_void_p.in_dll(driver, "build_module")
    hook.value = ctypes.cast(_build_module, ctypes.c_void_p).value
    _replace_libraries()
    _redirect_runtime()
    cuda = importlib.import_module("cupy").cuda
    cuda.nvrtc.getCUBIN, cuda.thrust.argsort = cuda.nvrtc.getPTX, _argsort
    _replace_solvers(sys.modules["cupy"])


def calls(function):
    """How often a function of the driver or of a library has been called."""
    return driver.count_calls(function.encode())


@contextlib.contextmanager
def failing(function, status):
    driver.plant(function.encode(), status)
    try:
        yield
    finally:
        driver.plant(function.encode(), 0)
