"""An NVIDIA GPU through CuPy: its streams, its memory and its errors."""

from __future__ import annotations

import dataclasses
import importlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph.ops.collectives import Collective
from ...graph.primitive import from_host
from ...shape.dtypes import as_dtype
from ...shape.errors import InternalError, ResourceExhaustedError
from ...shape.spec import Array, Spec
from ..fallback import warn_once
from ..options import Options
from ..runtime.device import Device, Peak
from .libraries import nccl
from .libraries.base import is_library_error, is_out_of_memory
from .subnormals import keep_subnormals
from .target import FAST_DOUBLES, TARGET

_T = TypeVar("_T")
_INSTALL = 'install it with `pip install "headrace[cuda13]"`, or `cuda12` for a CUDA 12 driver'
_DRIVER_FILES = ("/proc/driver/nvidia/version", "/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
_FORKED = "CUDA does not survive a fork; start workers with multiprocessing's 'spawn' to give them the GPU"
_process_with_cuda: int | None = None
_COPY_KINDS = {"to device": 1, "to host": 2, "on device": 3}
_LEAST_STAGED_BYTES = (
    64 << 10
)  # a step takes less from the host as fast, and may want it for shapes
_LONG_PARAMETER_LISTS = 12010  # the driver version from which a kernel may take 32 KiB, not 4


@dataclasses.dataclass
class _StreamPool:
    """A session's streams and library handles. A later one reuses them, as CuPy keeps memory by stream."""

    streams: list[Any] = dataclasses.field(default_factory=list)
    libraries: dict[Any, Any] = dataclasses.field(default_factory=dict)


_spare_pools: dict[tuple[Any, int], list[_StreamPool]] = {}


def has_driver() -> bool:
    return any(map(os.path.exists, _DRIVER_FILES))


def _driver_may_exist() -> bool:
    """Importing CuPy takes over a second, which a machine with no driver need not spend."""
    return sys.modules.get("cupy") is not None or sys.platform == "win32" or has_driver()


def count_gpus(required: bool) -> int:
    """How many GPUs CuPy can use. If none and one is `required`, the error says why."""
    global _process_with_cuda
    if not required and not _driver_may_exist():
        return 0
    if _process_with_cuda not in (None, os.getpid()):
        if required:
            raise RuntimeError(_FORKED)
        warn_once("fork", f"this process runs on the CPU, because {_FORKED}")
        return 0
    try:
        count = int(importlib.import_module("cupy").cuda.runtime.getDeviceCount())
        _process_with_cuda = os.getpid()
        return count
    except ImportError as error:
        problem = f"CuPy cannot be imported ({error}); {_INSTALL}"
    except RuntimeError as error:
        problem = f"CUDA found no usable GPU ({error})"
    if required:
        raise RuntimeError(f"a GPU was asked for, but {problem}")
    if has_driver() and os.environ.get("CUDA_VISIBLE_DEVICES") not in (
        "",
        "-1",
    ):
        warn_once(
            "gpu", f"this machine has an NVIDIA driver, but runs on the CPU because {problem}"
        )
    return 0


class Gpu(Device):
    """All op-by-op work goes to the first stream, where every compiled step also starts and ends."""

    def __init__(self, number: int, streams: int) -> None:
        super().__init__()
        count = count_gpus(required=True)
        if number >= count:
            raise RuntimeError(f"cuda:{number} was asked for, but this machine has {count} GPUs")
        self.name, self.number = f"cuda:{number}", number
        self.xp = cupy = importlib.import_module("cupy")
        try:
            keep_subnormals(cupy)
            with cupy.cuda.Device(number) as gpu:
                self.arch = f"sm_{gpu.compute_capability}"
                spare = _spare_pools.setdefault((cupy, number), [])
                try:
                    pool = spare.pop()
                except IndexError:
                    pool = _StreamPool()
                while len(pool.streams) < streams + 2:
                    pool.streams.append(cupy.cuda.Stream(non_blocking=True))
                has_long_lists = cupy.cuda.runtime.driverGetVersion() >= _LONG_PARAMETER_LISTS
        except Exception as error:
            self._reraise(error)
        weakref.finalize(self, spare.append, pool)
        # The last of `streams` is for collectives.
        *self.streams, self.upload_stream = pool.streams[: streams + 2]
        self._libraries = pool.libraries
        self._shares_memory = False  # with work on the caller's own stream
        self.target = dataclasses.replace(
            TARGET,
            streams=streams,
            max_arguments=4000 if has_long_lists else TARGET.max_arguments,
            has_fast_doubles=self.arch in FAST_DOUBLES,
        )

    def call(self, function: Callable[..., _T], *args: Any) -> _T:
        cuda, main = self.xp.cuda, self.streams[0]
        if os.getpid() != _process_with_cuda:
            raise RuntimeError(f"this session was opened before a fork, and {_FORKED}")
        try:
            with cuda.Device(self.number):
                if self._shares_memory and (theirs := cuda.get_current_stream()).ptr != main.ptr:
                    main.wait_event(theirs.record())
                with main:
                    return function(*args)
        except Exception as error:
            self._reraise(error)

    def _reraise(self, error: Exception) -> NoReturn:
        """Raise a library's error as one of ours, and any other as it is."""
        if not is_library_error(error):
            raise error
        if is_out_of_memory(error):
            raise ResourceExhaustedError(None, None, f"{self.name} is full: {error}") from error
        problem = f"{self.name} failed with {type(error).__name__}: {error}"
        raise InternalError(None, None, problem) from error

    def borrow(self, value: Any) -> Array:
        """Call this on the caller's stream, which the array's producer is told to be ready for."""
        number = value.__dlpack_device__()[1]
        if number != self.number:
            raise ValueError(f"it is on cuda:{number}, but the session runs on {self.name}")
        self._shares_memory = True
        try:
            with self.xp.cuda.Device(self.number):
                return value if isinstance(value, self.xp.ndarray) else self.xp.from_dlpack(value)
        except RuntimeError as error:  # any other is about the value, and is reported with its feed
            self._reraise(error)

    def return_borrowed(self) -> None:
        if self._shares_memory:
            self.synchronize()

    def hand_over(self, values: Sequence[Array]) -> list[Array]:
        # When the caller drops one, its memory comes back to our stream while theirs may still read it.
        self._shares_memory = True
        arrays = [
            self.xp.ascontiguousarray(x) if x.ndim and not x.dtype.hasobject else x
            for x in map(self.upload, values)
        ]
        self.synchronize()
        return arrays

    def copy(self, to: int, source: int, nbytes: int, way: str, stream: Any) -> None:
        if nbytes:  # CuPy's own copies refuse to be captured
            self.xp.cuda.runtime.memcpyAsync(to, source, nbytes, _COPY_KINDS[way], stream.ptr)

    def synchronize(self) -> None:
        nccl.watch(self.streams[0])
        self.streams[0].synchronize()

    def upload(self, value: Array) -> Array:
        if isinstance(value, self.xp.ndarray) or value.dtype.hasobject:
            return value
        nccl.watch(self.streams[0])
        return from_host(self.xp, value)

    def stage(self, value: Array) -> Array:
        if value.nbytes < _LEAST_STAGED_BYTES or value.dtype.hasobject:
            return value
        self._shares_memory = (
            True  # it goes back to another stream's pool, so a run must finish first
        )
        try:
            with self.xp.cuda.Device(self.number), self.upload_stream:
                return from_host(self.xp, value)
        except Exception as error:
            self._reraise(error)

    def download(self, value: Array) -> Array:
        if not isinstance(value, self.xp.ndarray):
            return value
        nccl.watch(self.streams[0])
        return value.get()

    def pinned(self, nbytes: int) -> Array:
        """Host bytes that the GPU can copy without the CPU's help."""
        if not nbytes:
            return np.empty(0, np.uint8)
        cuda = self.xp.cuda  # its pool would round up to a power of two, and never give that back
        return np.frombuffer(cuda.PinnedMemoryPointer(cuda.PinnedMemory(nbytes), 0), np.uint8)

    def connect(self) -> None:
        nccl.connect(self.xp, self.number)

    def exchange(self, collective: Collective, x: Array, y: Array) -> None:
        call = nccl.NcclCall(collective, Spec(as_dtype(x.dtype), x.shape))
        call.enqueue(self.streams[0].ptr, [x.data.ptr, y.data.ptr], 0)

    def check_compiler(self) -> None:
        nvrtc.toolchain(self.arch)

    def peak(self, options: Options) -> Peak:
        """From the card's clocks, which are in kHz. Tensor cores go beyond it."""
        card = self.xp.cuda.Device(self.number).attributes
        lanes = card["MultiProcessorCount"] * (64 if int(self.arch[3:]) <= 80 else 128)
        bus_bytes = card["GlobalMemoryBusWidth"] / 8
        return Peak(2e3 * card["ClockRate"] * lanes, 2e3 * card["MemoryClockRate"] * bus_bytes)
