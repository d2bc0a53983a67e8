"""What the calls of NVIDIA's libraries have in common."""

from __future__ import annotations

import importlib
import math
import traceback
from collections.abc import Sequence

from ...compiler.calls import Routine

_PACKAGES = {"cupy", "cupyx", "cupy_backends", "cuda", "cudnn"}
# The statuses by which the runtime, the driver and cuBLAS say that memory has run out.
_OUT_OF_MEMORY = {("CUDARuntimeError", 2), ("CUDADriverError", 2), ("CUBLASError", 3)}


class LibraryCall(Routine):
    """An algorithm that a library has chosen for one problem. Its operands are first elements."""

    workspace_bytes: int

    @property
    def multiplications(self) -> int:
        return 0 if self.is_collective else math.prod(self.extents)

    def at(self, sizes: Sequence[int]) -> LibraryCall:
        """The call to make at these values of the step's symbols."""
        return self

    def enqueue(self, stream: int, addresses: Sequence[int], workspace: int) -> None:
        """`addresses` are those of the operands and then the results."""
        raise NotImplementedError


class LibraryError(RuntimeError):
    """A library is missing, or a call of it has failed."""


def is_library_error(error: Exception) -> bool:
    """CuPy's errors have no common base and some are built-in ones, so this goes by their origin."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [type(error).__module__, *[x.f_globals.get("__name__", "") for x in frames[-1:]]]
    return isinstance(error, LibraryError) or any(x.partition(".")[0] in _PACKAGES for x in modules)


def is_out_of_memory(error: Exception) -> bool:
    status = type(error).__name__, getattr(error, "status", None)
    return isinstance(error, MemoryError) or status in _OUT_OF_MEMORY


def load_library(name: str) -> str:
    """Load it from a wheel or from the system, as CuPy does, and return its path."""
    try:
        path: str = (
            importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path
        )
    except (ImportError, RuntimeError, OSError) as error:
        raise LibraryError(f"lib{name} cannot be loaded: {str(error).splitlines()[0]}") from error
    return path
