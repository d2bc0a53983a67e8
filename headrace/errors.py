"""The errors that building and running can raise, and the warning for a fallback."""

from ._src.shape.errors import (
    AlreadyExistsError,
    CancelledError,
    CompileError,
    DataLossError,
    FailedPreconditionError,
    FallbackWarning,
    GraphMutatedError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    ShapeError,
    UnimplementedError,
    UnknownError,
)
