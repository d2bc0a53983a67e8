"""An NVIDIA GPU, through CuPy."""

from __future__ import annotations

import importlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...cuda_kernels import nvrtc
from ...shape.errors import CompileError, InternalError
from ...shape.spec import Array
from ..compiler.schedule import Schedule
from ..device import Device, Executable
from ..fallback import warn_once
from . import selfcheck
from .emit import TARGET
from .executable import CudaExecutable

_T = TypeVar("_T")
_INSTALL = 'install it with `pip install "headrace[cuda13]"`, or `cuda12` for a CUDA 12 driver'
_DRIVER_FILES = ("/proc/driver/nvidia/version", "/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
# CuPy's pool keeps freed memory by stream, so a new session takes over a closed one's streams.
_spare_streams: dict[tuple[Any, int], list[list[Any]]] = {}


def _driver_may_exist() -> bool:
    """Importing CuPy takes over a second, which a machine with no driver need not spend."""
    return (
        sys.modules.get("cupy") is not None
        or sys.platform == "win32"
        or any(map(os.path.exists, _DRIVER_FILES))
    )


def count_gpus(required: bool) -> int:
    """How many GPUs CuPy can use. If none and one is `required`, the error says why."""
    if not required and not _driver_may_exist():
        return 0
    try:
        return int(importlib.import_module("cupy").cuda.runtime.getDeviceCount())
    except ImportError as error:
        problem = f"CuPy cannot be imported ({error}); {_INSTALL}"
    except RuntimeError as error:
        problem = f"CUDA found no usable GPU ({error})"
    if required:
        raise RuntimeError(f"a GPU was asked for, but {problem}")
    if any(map(os.path.exists, _DRIVER_FILES)) and os.environ.get("CUDA_VISIBLE_DEVICES") not in (
        "",
        "-1",
    ):
        warn_once(
            "gpu", f"this machine has an NVIDIA driver, but runs on the CPU because {problem}"
        )
    return 0


class CudaDevice(Device):
    """All op-by-op work goes to the first stream, where every compiled step also starts and ends."""

    target = TARGET

    def __init__(self, number: int) -> None:
        super().__init__()
        count = count_gpus(required=True)
        if number >= count:
            raise RuntimeError(f"cuda:{number} was asked for, but this machine has {count} GPUs")
        self.name, self.number = f"cuda:{number}", number
        self.xp = cupy = importlib.import_module("cupy")
        self._faults = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError
        with cupy.cuda.Device(number) as gpu:
            self.arch = f"sm_{gpu.compute_capability}"
            spare = _spare_streams.setdefault((cupy, number), [])
            try:
                self.streams = spare.pop()
            except IndexError:
                self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(TARGET.streams)]
        weakref.finalize(self, spare.append, self.streams)

    def call(self, function: Callable[..., _T], *args: Any) -> _T:
        try:
            with self.xp.cuda.Device(self.number), self.streams[0]:
                return function(*args)
        except self._faults as error:
            raise InternalError(None, None, f"{self.name} failed: {error}") from error

    def synchronize(self) -> None:
        self.streams[0].synchronize()

    def upload(self, value: Array) -> Array:
        if isinstance(value, self.xp.ndarray):
            return value
        return self.xp.asarray(np.asarray(value, order="C"), blocking=True)

    def download(self, value: Array) -> Array:
        return value.get() if isinstance(value, self.xp.ndarray) else value

    def pinned(self, nbytes: int) -> Array:
        """Host bytes that the GPU can copy without the CPU's help."""
        if not nbytes:
            return np.empty(0, np.uint8)
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def check_compiler(self) -> None:
        nvrtc.toolchain(self.arch)

    def load(self, schedule: Schedule, inputs: Sequence[Array]) -> Executable:
        captures = selfcheck.capture_works(self)
        try:
            return CudaExecutable(schedule, inputs, self, captures)
        except self._faults as error:
            raise CompileError(f"{self.name} could not load a compiled step: {error}") from error
