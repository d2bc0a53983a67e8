"""Stand-ins for NVRTC and CuPy's modules. A "cubin" here is a host library that g++ made of the source."""

import ctypes
import functools
import itertools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from headrace._src.engine import cache

from .arrays import ndarray
from .machine import Access, Fault, machine
from .streams import CUDARuntimeError, current_stream

_HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-fPIC", "-shared", "-w", "-ffp-contract=off", "-fno-exceptions"]
SANITIZERS = [
    "-fsanitize=address,undefined",
    "-fsanitize-undefined-trap-on-error",
    "-fno-sanitize=null,pointer-overflow",
]
# Instrumented, but not linked to the sanitizer: runtime.cpp has the hooks.
_KERNEL_FLAGS = [
    "-O1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fno-gnu-unique",
    "-fno-tree-sra", "-fno-tree-loop-distribute-patterns",
    "-nostdlib", "-Wl,-Bsymbolic", "-include", str(_HERE / "cuda.h"),
]  # fmt: skip
# AddressSanitizer cannot be combined with that, so it runs in place of the check for races.
if os.environ.get("GPUSIM_SANITIZE"):
    _KERNEL_FLAGS[1:3] = [*SANITIZERS, "--param=asan-stack=0", "--param=asan-globals=0"]
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s*)?(\w+)")
_SHADOW_BYTES = 16


class NVRTCError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


def gxx(source, flags, headers=()):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in [*headers, ("source.cpp", source)]:
            Path(folder, name).write_text(text)
        command = ["g++", *_FLAGS, *flags, "source.cpp", "-o", "out.so", "-lm", "-lc"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        except FileNotFoundError:
            raise Fault("the simulated GPU needs g++") from None
        if done.returncode:
            raise NVRTCError(done.stderr)
        return Path(folder, "out.so").read_bytes()


@functools.cache
def getVersion():
    """It keeps the simulator's binaries apart from real ones in the cache."""
    compiler = subprocess.run(["g++", "--version"], capture_output=True, check=True).stdout
    files = [(_HERE / name).read_bytes() for name in ("cuda.h", "ptx.cuh", "modules.py")]
    return "simulated", cache.digest(compiler, *files, *_KERNEL_FLAGS[:-1])


@functools.cache
def _runtime():
    source, build = (_HERE / "runtime.cpp").read_text(), functools.partial(gxx, flags=["-O2"])
    path = cache.build(source, getVersion()[1], (".cpp", ".so"), build)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    library.sim_launch.restype = ctypes.c_char_p
    library.sim_spans.restype = ctypes.c_void_p
    return library


class _Program:
    binary, log = None, ""

    def __init__(self, source, headers):
        self.source, self.headers = source, headers


def createProgram(src, name, headers, include_names):
    twin = {"ptx.cuh": (_HERE / "ptx.cuh").read_text()}
    return _Program(
        src, {n.decode(): h.decode() for n, h in zip(include_names, headers, strict=True)} | twin
    )


def compileProgram(prog, options):
    entries = "".join(
        f'\nSIM_KERNEL({name}) extern "C" const int {name}_bound = {bound or 1024};'
        for bound, name in _KERNEL.findall(prog.source)
    )
    try:
        prog.binary = gxx(prog.source + entries, _KERNEL_FLAGS, prog.headers.items())
    except NVRTCError as error:
        prog.log = str(error)
        raise NVRTCError("NVRTC_ERROR_COMPILATION (6)") from None


def getCUBIN(prog):
    return prog.binary


def getPTX(prog):
    return b""


def getProgramLog(prog):
    return prog.log


def destroyProgram(prog):
    prog.binary = None


NVRTC = {
    member.__name__: member
    for member in (
        NVRTCError,
        getVersion,
        createProgram,
        compileProgram,
        getCUBIN,
        getPTX,
        getProgramLog,
        destroyProgram,
    )
}


class Module:
    def load_file(self, filename):
        _runtime()
        self.library = ctypes.CDLL(filename)
        self.image = (ctypes.c_void_p * 3)()
        self.library.sim_image(self.image)

    def get_function(self, name):
        try:
            return Function(self, name)
        except AttributeError:
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: {name}") from None


def _argument_bytes(value):
    """What CuPy passes for a value."""
    if isinstance(value, ndarray):
        value = np.uint64(value.data.ptr)
    if not isinstance(value, np.generic | bool | int | float):
        raise TypeError(f"Unsupported type {type(value)}")
    return np.asarray(value).tobytes()


class Function:
    def __init__(self, module, name):
        self._module, self.name = module, name
        self._entry = module.library[f"{name}_enter"]
        self._bound = ctypes.c_int.in_dll(module.library, f"{name}_bound").value
        widths = module.library[f"{name}_widths"]
        widths.restype = ctypes.POINTER(ctypes.c_int)
        self._widths = list(itertools.takewhile(bool, widths()))

    def __call__(self, grid, block, args, *, stream=None):
        if not all(type(group) is tuple for group in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        (blocks,), (threads,) = grid, block
        if not 0 < threads <= self._bound or not 0 <= blocks < 2**31:
            raise CUDARuntimeError(9)
        passed = [_argument_bytes(value) for value in args]
        if [len(argument) for argument in passed] != [abs(width) for width in self._widths]:
            raise Fault(f"the arguments of {self.name} do not have the widths of its parameters")
        machine.counts["kernel launches"] += 1
        (stream or current_stream()).submit(
            self.name, functools.partial(self._run, max(blocks, 1), threads, passed)
        )

    def _run(self, blocks, threads, passed):
        pointers = [
            int.from_bytes(x, "little")
            for x, width in zip(passed, self._widths, strict=True)
            if width < 0
        ]
        allocations = list(dict.fromkeys(machine.find(address) for address in pointers if address))
        for allocation in allocations:
            if allocation.shadow is None:
                allocation.shadow = np.zeros(
                    (allocation.end - allocation.start) * _SHADOW_BYTES, np.uint8
                )
        regions = np.array([(x.start, x.end, x.shadow.ctypes.data) for x in allocations], np.uint64)
        slots = b"".join(argument.ljust(8, b"\0") for argument in passed)
        fault = _runtime().sim_launch(
            self._entry,
            slots,
            self._module.image,
            blocks,
            threads,
            regions.tobytes(),
            len(allocations),
            machine.random.getrandbits(1),
        )
        if fault:
            raise Fault(f"{self.name}: {fault.decode()}")
        count = ctypes.c_int64()
        address = _runtime().sim_spans(ctypes.byref(count))
        spans = np.frombuffer(ctypes.string_at(address, 32 * count.value), np.int64).reshape(-1, 4)
        groups = np.split(spans, 1 + np.flatnonzero(np.diff(spans[:, :2], axis=0).any(axis=1)))
        return [
            Access(allocations[rows[0, 0]], rows[0, 1], rows[:, 2:]) for rows in groups if len(rows)
        ]
