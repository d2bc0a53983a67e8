"""CUDA source to a cubin.

`cupy.RawKernel` would compile for us, but only with a driver present and always with denormals
flushed to zero. Cubins rather than PTX, because the driver may be older than NVRTC.
"""

import importlib
import re
from collections.abc import Sequence
from typing import Any

from ..shape.errors import CompileError
from . import header

HEADERS = (
    "ptx.cuh",
    "scalar.h",
    "math.cuh",
    "vector.cuh",
    "reduce.cuh",
    "gemm.cuh",
    "mma.cuh",
    "attention.cuh",
)
# Without contraction, a value has the same bits wherever it is recomputed.
OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


def _nvrtc() -> Any:
    from cupy.cuda import nvrtc

    return nvrtc


def toolchain(arch: str) -> str:
    """All but the source that decides what a cubin holds."""
    try:
        version = _nvrtc().getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC cannot be loaded: {error}") from error
    return "\n".join([f"NVRTC {version}", arch, *OPTIONS, *map(header, HEADERS)])


def _include_options(source: str) -> list[str]:
    """CUDA's own headers, for users' kernels that ask for them."""
    if not re.search(r"#\s*include\s*<", source):
        return []
    folder = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart")
    return [f"-I{folder}"] if folder else []


def translation_unit(kernels: Sequence[str], headers: Sequence[str] = HEADERS) -> str:
    return "\n".join([*[f'#include "{name}"' for name in headers], "", *kernels])


def compile_cubin(source: str, arch: str) -> bytes:
    return _compile(source, arch)[0]


def compile_ptx(source: str, arch: str) -> str:
    """The same program as text, for looking at."""
    return _compile(source, arch)[1].decode()


def resource_report(source: str, arch: str) -> str:
    """What the assembler says of each kernel's registers and spills."""
    return _compile(source, arch, "--ptxas-options=-v")[2]


def _compile(source: str, arch: str, *options: str) -> tuple[bytes, bytes, str]:
    nvrtc = _nvrtc()
    texts, names = [header(name).encode() for name in HEADERS], [name.encode() for name in HEADERS]
    program = nvrtc.createProgram(source, "kernels.cu", texts, names)
    try:
        nvrtc.compileProgram(
            program, (f"-arch={arch}", *OPTIONS, *options, *_include_options(source))
        )
        # CuPy takes the ELF's last byte for a string's terminator, and drops it.
        return nvrtc.getCUBIN(program) + b"\0", nvrtc.getPTX(program), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        raise CompileError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)
