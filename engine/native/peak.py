"""The rate of the CPU's multipliers."""

import ctypes
import functools
import time
from concurrent.futures import ThreadPoolExecutor

from ...shape import dtypes
from ..building import Build
from .core import with_tiles
from .toolchain import Library, Toolchain

_TURNS, _ROUNDS = 1 << 21, 8  # some 5 ms each


@functools.cache
def measure_peak(toolchain: Toolchain, threads: int) -> float:
    """Float32 operations in a second, with all threads at work. The best round counts."""
    source = with_tiles("peak.h", dtypes.float32, toolchain)
    library = Library(Build(toolchain.compiler, (), [source]).wait()[source])
    multiply_add = library.dll["multiply_add"]
    multiply_add.restype, multiply_add.argtypes = ctypes.c_int64, [ctypes.c_int64]

    def rate(pool: ThreadPoolExecutor) -> float:
        start = time.perf_counter()
        return sum(pool.map(multiply_add, [_TURNS] * threads)) / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return max(rate(pool) for _ in range(_ROUNDS))
