"""Saying what memory went to, when there is no more."""

from __future__ import annotations

from collections.abc import Sequence

from ...shape.errors import ResourceExhaustedError
from .variables import Variables

_SHOWN = 5


class OutOfMemory(MemoryError):
    """`arrays` are the bytes and descriptions of those that the memory was wanted for."""

    def __init__(self, problem: str, arrays: Sequence[tuple[int, str]]) -> None:
        super().__init__(problem)
        self.arrays = arrays


def exhausted(
    error: MemoryError | ResourceExhaustedError, variables: Variables
) -> ResourceExhaustedError:
    """The error for a user, with the largest of the step's arrays and the session's variables."""
    arrays = [
        (storage.array.nbytes, f"the variable {storage.cell}")
        for storage in variables.visible()
        if storage.array is not None
    ]
    arrays += error.arrays if isinstance(error, OutOfMemory) else ()
    lines = [f"  {nbytes:>15,} bytes  {what}" for nbytes, what in sorted(arrays, reverse=True)]
    text = "\n".join([str(error), "The largest buffers:", *lines[:_SHOWN]]) if lines else str(error)
    if isinstance(error, ResourceExhaustedError):
        return ResourceExhaustedError(error.node_def, error.op, text)
    return ResourceExhaustedError(None, None, text)
