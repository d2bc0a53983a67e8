"""The table of pointwise primitives. See `Pointwise` for the columns."""

from __future__ import annotations

import math

import numpy as np

from ...shape.dtypes import ALL, FLOATS, SIGNED, UNSIGNED, bool_, float32, uint64
from .. import ops
from ..ir.expr import Expr, Literal, literal
from ..primitive import Case
from ..tensor import Tensor
from . import pointwise_reference as reference
from .elementwise import Pointwise, is_literal

# Shortcuts give the same result for every input, NaN, inf and -0 included. So x + 0 and x * 0 stay.


def _shorter_product(x: Expr, y: Expr) -> Expr | None:
    return x if is_literal(y, 1) else y if is_literal(x, 1) else None


def _shorter_quotient(x: Expr, y: Expr) -> Expr | None:
    if isinstance(y, Literal) and math.frexp(y.value)[0] == 0.5 and 2**-14 <= y.value <= 2**14:
        return MUL.scalar(x, literal(1 / y.value, y.dtype))
    return None


def _shorter_power(x: Expr, y: Expr) -> Expr | None:
    """Small whole powers multiply out, which stays within the rounding error of `pow` itself."""
    if not isinstance(y, Literal) or y.value not in (0, 1, 2, 3):
        return None
    product = literal(1, x.dtype)
    for _ in range(int(y.value)):
        product = MUL.scalar(product, x)
    return product


def _shorter_choice(condition: Expr, x: Expr, y: Expr) -> Expr | None:
    return (x if condition.value else y) if isinstance(condition, Literal) else None


def _only(condition: Tensor, dy: Tensor) -> Tensor:
    return ops.where_v2(condition, dy, 0)


def _power_by_base(dy: Tensor, _: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * y * x ** ops.where_v2(EQUAL(y, 0), 0, y - 1)  # x**0 is flat even at 0


def _power_by_exponent(dy: Tensor, power: Tensor, x: Tensor, _: Tensor) -> Tensor:
    return dy * power * LOG(ops.where_v2(x > 0, x, 1))


def _through_guard(dy: Tensor, _: Tensor, gate: Tensor, x: Tensor) -> Tensor:
    """It is not masked wherever the gate is zero, or a zero gradient would have no derivative."""
    return GUARD(gate, _only(NOT_EQUAL(gate, 0) | ops.is_finite(x), dy))


def _wrapping(operator: str) -> str:
    return f"({{u}}){{0}} {operator} ({{u}}){{1}}"


_POSITIVE = (0.2, 4)
_SIGNED = FLOATS + SIGNED
_BOOL = [bool_]
_LOWEST = np.iinfo(np.int32).min
_DIVISIONS = [Case([7, -7, 7, -7, _LOWEST, 0], [3, 3, -3, -3, -1, -5])]

# fmt: off
EQUAL = Pointwise("Equal", "equal", "{0} == {1}", accepts=ALL, result=bool_, takes_strings=True)
NOT_EQUAL = Pointwise("NotEqual", "not_equal", "{0} != {1}", accepts=ALL, result=bool_, takes_strings=True)
LESS = Pointwise("Less", "less", "{0} < {1}", result=bool_)
LESS_EQUAL = Pointwise("LessEqual", "less_equal", "{0} <= {1}", result=bool_)
GREATER = Pointwise("Greater", "greater", "{0} > {1}", result=bool_)
GREATER_EQUAL = Pointwise("GreaterEqual", "greater_equal", "{0} >= {1}", result=bool_)
AND = Pointwise("LogicalAnd", "logical_and", "{0} & {1}", accepts=_BOOL)
OR = Pointwise("LogicalOr", "logical_or", "{0} | {1}", accepts=_BOOL)
NOT = Pointwise("LogicalNot", "logical_not", "!{0}", accepts=_BOOL)
SELECT = Pointwise(
    "SelectV2", "where", "{0} ? {1} : {2}",
    None, lambda dy, _, c, x, y: _only(c, dy), lambda dy, _, c, x, y: ops.where_v2(c, 0, dy),
    accepts=ALL, conditions=1, shortcut=_shorter_choice, takes_strings=True,
    cases=[Case(np.array([[True], [False], [True]]), (3, 4), (4,), dtypes=ALL)])

ADD = Pointwise(
    "AddV2", "add", "{0} + {1}", lambda dy, *_: dy, lambda dy, *_: dy,
    integer_code=_wrapping("+"), takes_strings=True, cases=[Case((0, 3), (3,)), Case((), (130,))])
SUB = Pointwise(
    "Sub", "subtract", "{0} - {1}", lambda dy, *_: dy, lambda dy, *_: -dy,
    integer_code=_wrapping("-"), shortcut=lambda x, y: x if is_literal(y, 0) else None)
MUL = Pointwise(
    "Mul", "multiply", "{0} * {1}", lambda dy, _, x, y: dy * y, lambda dy, _, x, y: dy * x,
    integer_code=_wrapping("*"), shortcut=_shorter_product)
DIV = Pointwise(
    "RealDiv", "divide", "{0} / {1}", lambda dy, _, x, y: dy / y, lambda dy, q, x, y: -dy * (q / y),
    accepts=FLOATS, cost=4, shortcut=_shorter_quotient, domain=_POSITIVE, has_pole=True)
FLOOR_DIV = Pointwise(
    "FloorDiv", reference.floor_divide, "floor_{t}({0} / {1})", integer_code="floordiv_{t}({0}, {1})",
    cost=8, rhs_check=(NOT_EQUAL, "integer division by zero"), domain=(1, 9), cases=_DIVISIONS)
FLOOR_MOD = Pointwise(
    "FloorMod", reference.floor_mod, "floormod_{t}({0}, {1})",
    lambda dy, *_: dy, lambda dy, _, x, y: -dy * (x // y),
    cost=8, rhs_check=(NOT_EQUAL, "integer division by zero"), domain=(1, 9), cases=_DIVISIONS)
POW = Pointwise(
    "Pow", reference.power, "pow_{t}({0}, {1})", _power_by_base, _power_by_exponent,
    cost=40, shortcut=_shorter_power, domain=_POSITIVE, has_pole=True,
    rhs_check=(GREATER_EQUAL, "an integer cannot be raised to a negative power"))
MAXIMUM = Pointwise(
    "Maximum", lambda xp, x, y: xp.where((x >= y) | (x != x), x, y),
    "({0} >= {1}) | ({0} != {0}) ? {0} : {1}",
    lambda dy, _, x, y: _only(x >= y, dy), lambda dy, _, x, y: _only(~(x >= y), dy))
MINIMUM = Pointwise(
    "Minimum", lambda xp, x, y: xp.where((x <= y) | (x != x), x, y),
    "({0} <= {1}) | ({0} != {0}) ? {0} : {1}",
    lambda dy, _, x, y: _only(x <= y, dy), lambda dy, _, x, y: _only(~(x <= y), dy))

NEG = Pointwise(
    "Neg", "negative", "-{0}", lambda dy, *_: -dy, integer_code="0 - ({u}){0}", accepts=_SIGNED)
ABS = Pointwise(
    "Abs", "abs", "fabs_{t}({0})", lambda dy, y, x: dy * SIGN(x),
    integer_code="{0} < 0 ? 0 - ({u}){0} : ({u}){0}", accepts=_SIGNED)
SIGN: Pointwise = Pointwise(
    "Sign", lambda xp, x: xp.where(x != x, x, xp.sign(x)),
    "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    lambda dy, *_: ops.zeros_like(dy), accepts=_SIGNED)
SQUARE = Pointwise(
    "Square", "square", "{0} * {0}", lambda dy, y, x: dy * (x * 2),
    integer_code="({u}){0} * ({u}){0}")
RELU = Pointwise(
    "Relu", lambda xp, x: xp.abs(xp.maximum(x, 0)), "{0} <= 0 ? 0 : {0}",
    lambda dy, y, x: _only(y > 0, dy))
FLUSH = Pointwise(
    "FlushTiny", lambda xp, x: x * (xp.abs(x) >= 2.0**-100), "{0} * (fabs_{t}({0}) >= 0x1p-100f)",
    lambda dy, *_: dy, accepts=[float32], cost=2)
# The second operand, unless that is not finite where the first is zero. See masking.py.
GUARD: Pointwise = Pointwise(
    "GuardZero", reference.guard, "({0} == 0) & ({1} - {1} != 0) ? 0 : {1}",
    None, _through_guard, accepts=FLOATS, cost=2,
    shortcut=lambda gate, x: x if isinstance(gate, Literal) and gate.value != 0 else None,
    cases=[Case([0.0, -0.0, 0, 1, np.nan], [np.nan, -np.inf, 3, np.inf, np.inf])])
FLOOR = Pointwise("Floor", "floor", "floor_{t}({0})", accepts=FLOATS)
CEIL = Pointwise("Ceil", "ceil", "ceil_{t}({0})", accepts=FLOATS)
ROUND = Pointwise("Round", "rint", "rint_{t}({0})", accepts=FLOATS)

SQRT = Pointwise(
    "Sqrt", "sqrt", "sqrt_{t}({0})", lambda dy, y, x: dy * 0.5 / y,
    accepts=FLOATS, cost=8, domain=_POSITIVE, has_pole=True)
RSQRT = Pointwise(
    "Rsqrt", reference.rsqrt, "1 / sqrt_{t}({0})", lambda dy, y, x: dy * -0.5 * (y * y * y),
    accepts=FLOATS, cost=12, domain=_POSITIVE, has_pole=True)
EXP = Pointwise("Exp", "exp", "exp_{t}({0})", lambda dy, y, x: dy * y, accepts=FLOATS, cost=16)
EXPM1 = Pointwise(
    "Expm1", "expm1", "expm1_{t}({0})", lambda dy, y, x: dy * EXP(x), accepts=FLOATS, cost=20)
LOG = Pointwise(
    "Log", "log", "log_{t}({0})", lambda dy, y, x: dy / x,
    accepts=FLOATS, cost=20, domain=_POSITIVE, has_pole=True)
LOG1P = Pointwise(
    "Log1p", "log1p", "log1p_{t}({0})", lambda dy, y, x: dy / (1 + x),
    accepts=FLOATS, cost=24, domain=_POSITIVE, has_pole=True)
TANH = Pointwise(
    "Tanh", "tanh", "tanh_{t}({0})", lambda dy, y, x: dy * (1 - y * y), accepts=FLOATS, cost=24)
SIGMOID = Pointwise(
    "Sigmoid", reference.sigmoid, "sigmoid_{t}({0})", lambda dy, y, x: dy * (y * (1 - y)),
    accepts=FLOATS, cost=20)
SOFTPLUS = Pointwise(
    "Softplus", reference.softplus, "({0} < 0 ? 0 : {0}) + log1p_{t}(exp_{t}(-fabs_{t}({0})))",
    lambda dy, y, x: dy * SIGMOID(x), accepts=FLOATS, cost=40)
ERF = Pointwise(
    "Erf", reference.erf, "erf_{t}({0})", lambda dy, y, x: dy * (2 / math.pi**0.5) * EXP(-SQUARE(x)),
    accepts=FLOATS, cost=30)
SIN = Pointwise("Sin", "sin", "sin_{t}({0})", lambda dy, y, x: dy * COS(x), accepts=FLOATS, cost=30)
COS: Pointwise = Pointwise(
    "Cos", "cos", "cos_{t}({0})", lambda dy, y, x: -dy * SIN(x), accepts=FLOATS, cost=30)
ATAN2 = Pointwise(
    "Atan2", "arctan2", "atan2_{t}({0}, {1})",
    lambda dz, _, y, x: x * (dz / (x * x + y * y)), lambda dz, _, y, x: -y * (dz / (x * x + y * y)),
    accepts=FLOATS, cost=40, has_pole=True)

BITWISE_AND = Pointwise("BitwiseAnd", "bitwise_and", "{0} & {1}", accepts=SIGNED + UNSIGNED)
RIGHT_SHIFT = Pointwise(
    "RightShift", "right_shift", "{1} < 8 * sizeof({0}) ? {0} >> {1} : 0",
    accepts=UNSIGNED, domain=(0, 7))
PHILOX = Pointwise(
    "Philox", reference.philox, "philox({0}, {1}, {2})", accepts=[uint64], cost=80, domain=(0, 2**62))
# fmt: on
