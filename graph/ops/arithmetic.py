"""The public pointwise functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from ...shape import algebra, dtypes
from .. import ops
from ..primitive import same_dtype
from ..scopes import name_scope
from ..tensor import Tensor
from . import pointwise as table
from .constants import convert_to_tensor, emit, tensors
from .dynamic import Where
from .elementwise import Pointwise, cast
from .state import Accumulate

__all__ = [
    "abs", "add", "add_n", "atan2", "ceil", "cos", "equal", "erf", "exp", "expm1", "floor",
    "floordiv", "floormod", "greater", "greater_equal", "is_finite", "is_inf", "is_nan", "less",
    "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor",
    "maximum", "minimum", "multiply", "negative", "not_equal", "pow", "reciprocal", "round",
    "rsqrt", "sigmoid", "sign", "sin", "sqrt", "square", "squared_difference", "subtract", "tanh",
    "truediv", "where", "where_v2",
]  # fmt: skip


class Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


def _unary(op: Pointwise, doc: str) -> Unary:
    def function(x: Any, name: str | None = None) -> Tensor:
        return op(x, name=name)

    function.__doc__ = doc
    return function


def _binary(op: Pointwise, doc: str, default_name: str | None = None) -> Binary:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return op(x, y, name=name or default_name)

    function.__doc__ = doc
    return function


add = _binary(table.ADD, "x + y.", "Add")
subtract = _binary(table.SUB, "x - y.")
multiply = _binary(table.MUL, "x * y.")
floordiv = _binary(table.FLOOR_DIV, "x / y, rounded down.")
floormod = _binary(table.FLOOR_MOD, "The remainder of `floordiv`, with the sign of y.")
pow = _binary(table.POW, "x to the power y.")
maximum = _binary(table.MAXIMUM, "The greater of x and y, or NaN if either is.")
minimum = _binary(table.MINIMUM, "The lesser of x and y, or NaN if either is.")
equal = _binary(table.EQUAL, "x == y.")
not_equal = _binary(table.NOT_EQUAL, "x != y.")
less = _binary(table.LESS, "x < y.")
less_equal = _binary(table.LESS_EQUAL, "x <= y.")
greater = _binary(table.GREATER, "x > y.")
greater_equal = _binary(table.GREATER_EQUAL, "x >= y.")
logical_and = _binary(table.AND, "x and y.")
logical_or = _binary(table.OR, "x or y.")
logical_not = _unary(table.NOT, "not x.")
negative = _unary(table.NEG, "-x.")
abs = _unary(table.ABS, "The magnitude of x.")
sign = _unary(table.SIGN, "-1, 0 or 1, as x is negative, zero or positive.")
square = _unary(table.SQUARE, "x * x.")
floor = _unary(table.FLOOR, "x rounded down.")
ceil = _unary(table.CEIL, "x rounded up.")
sqrt = _unary(table.SQRT, "The square root of x.")
rsqrt = _unary(table.RSQRT, "1 / sqrt(x).")
exp = _unary(table.EXP, "e to the power x.")
expm1 = _unary(table.EXPM1, "exp(x) - 1, accurate near 0.")
log = _unary(table.LOG, "The natural logarithm of x.")
log1p = _unary(table.LOG1P, "log(1 + x), accurate near 0.")
tanh = _unary(table.TANH, "The hyperbolic tangent of x.")
sigmoid = _unary(table.SIGMOID, "1 / (1 + exp(-x)).")
erf = _unary(table.ERF, "The error function of x.")
sin = _unary(table.SIN, "The sine of x.")
cos = _unary(table.COS, "The cosine of x.")


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y. Integers of up to 16 bits give float32, and wider ones float64."""
    x, y = tensors(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return table.DIV(x, y, name=name or "truediv")


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return table.ATAN2(y, x, name=name)


def round(x: Any, name: str | None = None) -> Tensor:
    """x rounded to the nearest integer, with ties to even."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else table.ROUND(x, name=name)


def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """1 / x."""
    return table.DIV(1, convert_to_tensor(x), name=name or "Reciprocal")


def logical_xor(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x or y, but not both."""
    x, y = tensors(x, y)
    return logical_and(x | y, ~(x & y), name=name or "LogicalXor")


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """(x - y) squared."""
    gap, name = subtract(x, y), name or "SquaredDifference"
    return multiply(gap, ops.conj(gap), name) if gap.dtype.is_complex else square(gap, name)


def is_nan(x: Any, name: str | None = None) -> Tensor:
    """Which elements are NaN."""
    x = convert_to_tensor(x)
    return not_equal(x, x, name=name or "IsNan")


def is_inf(x: Any, name: str | None = None) -> Tensor:
    """Which elements are infinite."""
    return equal(abs(x), float("inf"), name=name or "IsInf")


def is_finite(x: Any, name: str | None = None) -> Tensor:
    """Which elements are neither NaN nor infinite."""
    return less(abs(x), float("inf"), name=name or "IsFinite")


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    if not isinstance(inputs, list | tuple) or not inputs:
        raise ValueError(f"add_n needs a list of one or more tensors, but got {inputs!r}")
    terms = tensors(*inputs)
    dtype = same_dtype([term.spec for term in terms])
    terms = [cast(term, dtypes.accumulator(dtype)) for term in terms]
    total = functools.reduce(lambda a, b: emit(Accumulate(), a, b), terms)  # it never broadcasts
    return ops.identity(cast(total, dtype), name or "AddN")


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    """Limit `t` to a range."""
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as name:
        return maximum(minimum(t, clip_value_max), clip_value_min, name=name)


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Like `where`, except that all three operands simply broadcast."""
    if x is None and y is None:
        return emit(Where(), convert_to_tensor(condition), name=name)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    with ops.graph_of([condition, x, y]).as_default():
        return emit(table.SELECT, convert_to_tensor(condition), *tensors(x, y), name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """x where `condition` holds and y elsewhere. A vector condition selects whole rows.

    With no x and y, it gives the coordinates of the true elements, one row for each.
    """
    if x is None or y is None:
        return where_v2(condition, x, y, name)
    with name_scope(name, "Select", [condition, x, y]) as name:
        condition, (x, y) = convert_to_tensor(condition), tensors(x, y)
        ranks = condition.spec.rank, x.spec.rank, y.spec.rank
        if ranks[0] in (1, None) and not ranks[0] == ranks[1] == ranks[2] == 1:
            extra = maximum(ops.rank(x), ops.rank(y)) - 1
            extra = where_v2(equal(ops.rank(condition), 1), maximum(extra, 0), 0)
            column = ops.concat([ops.shape(condition), ops.ones([extra], dtypes.int32)], 0)
            condition = ops.reshape(condition, column)
        result = where_v2(condition, x, y, name=name)
        if result.dims is None and x.dims and algebra.is_defined(x.dims) and x.dims == y.dims:
            result.set_shape(x.dims)
        return result
