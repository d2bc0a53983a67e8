"""Functions that are a line or two over other ops."""

from __future__ import annotations

from typing import Any

from ...shape import dtypes
from .. import ops
from ..operation import Operation
from ..scopes import name_scope
from ..tensor import Tensor
from .complex_numbers import squared_magnitude
from .constants import convert_to_tensor, tensors
from .pointwise import SOFTPLUS

__all__ = [
    "assert_equal", "atanh", "check_numerics", "cosh", "count_nonzero", "div", "divide_no_nan",
    "log_sigmoid", "reduce_std", "reduce_variance", "sinh", "tan",
]  # fmt: skip


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Python 2's division: true for floats, and rounded down for integers."""
    x, y = tensors(x, y)
    return (ops.floordiv if x.dtype.is_integer else ops.truediv)(x, y, name or "div")


def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y, or 0 where y is 0."""
    x, y = tensors(x, y)
    is_zero = ops.equal(y, 0)
    return ops.where_v2(is_zero, 0, x / ops.where_v2(is_zero, 1, y), name or "div_no_nan")


def tan(x: Any, name: str | None = None) -> Tensor:
    """The tangent of x."""
    return ops.truediv(ops.sin(x), ops.cos(x), name or "Tan")


def _halfway(x: Tensor) -> tuple[Tensor, Tensor]:
    """expm1 of x / 2 and of -x / 2, which neither cancel near 0 nor overflow before sinh does."""
    half = ops.cast(x, dtypes.accumulator(x.dtype)) * 0.5
    return ops.expm1(half), ops.expm1(-half)


def sinh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic sine of x."""
    rise, fall = _halfway(x := convert_to_tensor(x))
    return ops.cast((rise - fall) / 2 * (rise + fall + 2), x.dtype, name or "Sinh")


def cosh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic cosine of x."""
    rise, fall = _halfway(x := convert_to_tensor(x))
    return ops.cast(1 + (rise - fall) / 2 * (rise - fall), x.dtype, name or "Cosh")


def atanh(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `tanh`."""
    x = convert_to_tensor(x)
    return ops.multiply(ops.log1p(x) - ops.log1p(-x), 0.5, name or "Atanh")


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return ops.negative(SOFTPLUS(-convert_to_tensor(x)), name or "LogSigmoid")


def count_nonzero(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """How many elements are not zero, over `axis` or over all axes."""
    flags = ops.cast(ops.cast(input_tensor, dtypes.bool_), dtypes.int64)
    return ops.cast(
        ops.reduce_sum(flags, axis, keepdims, name, reduction_indices, keep_dims), dtype
    )


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean, over `axis` or over all axes."""
    x = convert_to_tensor(input_tensor)
    return ops.reduce_mean(
        squared_magnitude(x - ops.reduce_mean(x, axis, True)), axis, keepdims, name
    )


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of `reduce_variance`."""
    return ops.sqrt(reduce_variance(input_tensor, axis, keepdims), name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """The same value, or an InvalidArgumentError if it holds a NaN or an infinity."""
    with name_scope(name, "CheckNumerics", [tensor]) as name:
        x = convert_to_tensor(tensor)
        check = ops.Assert(ops.reduce_all(ops.is_finite(x)), [f"{message}: it has a NaN or an inf"])
        with ops.graph_of([x]).control_dependencies([check]):
            return ops.identity(x, name)


def assert_equal(
    x: Any,
    y: Any,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that raises InvalidArgumentError unless x == y everywhere."""
    x, y = tensors(x, y)
    shown = [message or "x and y differ", x, y] if data is None else data
    return ops.Assert(ops.reduce_all(ops.equal(x, y)), shown, summarize, name or "assert_equal")
