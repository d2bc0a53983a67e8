"""The exceptions and warnings that headrace raises."""

from typing import Any, ClassVar, Self


class ShapeError(ValueError):
    """An op does not accept the shapes of its operands."""


class FallbackWarning(RuntimeWarning):
    """A faster route is unavailable or broken, and a slower one runs in its place."""


class CompileError(RuntimeError):
    """Generated kernels could not be built or loaded."""


class OpError(Exception):
    """A fault found while running. `op` is the operation to blame, if there is one."""

    error_code: ClassVar[int] = 2
    step: int | None = None  # in `Session.run_steps`, the one that failed

    def __init__(self, node_def: Any, op: Any, message: str) -> None:
        super().__init__(node_def, op, message)
        self.node_def = node_def
        self.op = op
        self.message = message

    def __str__(self) -> str:
        return self.message

    def in_step(self, step: int) -> Self:
        self.step, self.message = step, f"in step {step}: {self.message}"
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A graph cannot be pickled, and a worker process must still be able to report the error.
        return type(self), (None, None, self.message), {"step": self.step}


class CancelledError(OpError):
    """The run was cancelled."""

    error_code = 1


class UnknownError(OpError):
    """A fault that fits no other class."""


class InvalidArgumentError(OpError):
    """A missing feed, a shape clash, an index out of range or a failed assertion."""

    error_code = 3


class NotFoundError(OpError):
    """Something that was asked for by name does not exist."""

    error_code = 5


class AlreadyExistsError(OpError):
    """A file is in the way."""

    error_code = 6


class PermissionDeniedError(OpError):
    """The system refuses access to a file."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Memory ran out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """The session is not in a state to run this, as when a variable has no value yet."""

    error_code = 9


class GraphMutatedError(FailedPreconditionError):
    """An op was edited after the session had seen it."""


class OutOfRangeError(OpError):
    """A position past the end, or the end of the input."""

    error_code = 11


class UnimplementedError(OpError):
    """A valid request that headrace does not support."""

    error_code = 12


class DataLossError(OpError):
    """A file is damaged."""

    error_code = 15


class InternalError(OpError):
    """The device or its driver failed."""

    error_code = 13
