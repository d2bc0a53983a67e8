"""What the calls of NVIDIA's libraries have in common."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from ..compiler.calls import Routine


class LibraryCall(Routine):
    """An algorithm that a library has chosen for one problem. Its operands are first elements."""

    workspace_bytes: int

    def enqueue(self, stream: int, addresses: Sequence[int], workspace: int) -> None:
        """`addresses` are those of the operands and then the results."""
        raise NotImplementedError


class LibraryError(RuntimeError):
    """A library is missing, or a call of it has failed."""


def load_library(name: str) -> str:
    """Load it from a wheel or from the system, as CuPy does, and return its path."""
    try:
        path: str = (
            importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path
        )
    except (ImportError, RuntimeError, OSError) as error:
        raise LibraryError(f"lib{name} cannot be loaded: {str(error).splitlines()[0]}") from error
    return path
