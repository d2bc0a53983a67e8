"""Reading and checking the operands of image ops."""

from __future__ import annotations

from typing import Any

from .._src.graph import ops
from .._src.graph.tensor import Symbolic, Tensor
from .._src.shape import dtypes
from .._src.shape.errors import ShapeError


def images_of(value: Any) -> Tensor:
    """One image or a batch. An unknown rank, such as `decode_image` leaves, must turn out to be 3."""
    x = ops.convert_to_tensor(value)
    if x.dims is None:
        return ops.ensure_shape(x, [None] * 3)
    if len(x.dims) not in (3, 4):
        raise ShapeError(f"needs [height, width, channels] or a batch of those, not {x.shape}")
    return x


def batch_of(value: Any) -> Tensor:
    return ops.ensure_shape(value, [None] * 4)


def rank(x: Tensor) -> int:
    return len(x.dims or ())


def sizes(x: Tensor) -> list[Any]:
    """Each size as an int where it is known, and else as a tensor."""
    return [ops.shape(x)[n] if size is None else size for n, size in enumerate(x.dims or ())]


def int32(value: Any) -> Any:
    x = ops.convert_to_tensor(value)
    if not x.dtype.is_integer:
        raise TypeError(f"sizes and offsets are integers, but got {value!r}")
    return ops.cast(x, dtypes.int32)


def floats(value: Any) -> Tensor:
    return ops.cast(value, dtypes.float32)


def clamp(x: Any, low: Any, high: Any) -> Tensor:
    return ops.minimum(ops.maximum(x, low), high)


def checked(x: Tensor, condition: Any, problem: str) -> Tensor:
    """`x`, if all of `condition` holds. That is settled now if it can be, and else in each run."""
    holds = ops.reduce_all(condition)
    known = ops.get_static_value(holds) if isinstance(holds, Symbolic) else holds
    if known is None:
        with x.graph.control_dependencies([ops.Assert(holds, [problem])]):
            return ops.identity(x)
    if not known:
        raise ValueError(problem)
    return x
