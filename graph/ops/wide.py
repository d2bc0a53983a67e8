"""Pointwise primitives that are written once, as arithmetic on `Real`s, for arrays and for kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...shape import dtypes
from ...shape.spec import Array
from ..ir import expr
from ..ir.expr import Expr, Literal
from ..primitive import Case, register
from ..tensor import Tensor
from . import pointwise as table
from .elementwise import Cast, Pointwise


def _operator(op: Pointwise, is_reflected: bool = False) -> Callable[[Real, Any], Real]:
    return lambda x, y: apply(op, y, x) if is_reflected else apply(op, x, y)


class Real:
    """Float64 values or truths: an array of `xp`, or if that is None, a scalar expression."""

    def __init__(self, xp: Any, value: Any) -> None:
        self.xp, self.value = xp, value

    __add__ = __radd__ = _operator(table.ADD)
    __mul__ = __rmul__ = _operator(table.MUL)
    __sub__, __rsub__ = _operator(table.SUB), _operator(table.SUB, True)
    __truediv__, __rtruediv__ = _operator(table.DIV), _operator(table.DIV, True)
    __lt__, __le__ = _operator(table.LESS), _operator(table.LESS_EQUAL)
    __gt__, __ge__ = _operator(table.GREATER), _operator(table.GREATER_EQUAL)
    __and__, __or__, __pow__ = _operator(table.AND), _operator(table.OR), _operator(table.POW)
    equals = _operator(table.EQUAL)

    def __neg__(self) -> Real:
        return apply(table.NEG, self)

    def __abs__(self) -> Real:
        return apply(table.ABS, self)


def apply(op: Pointwise, *operands: Real | float) -> Real:
    xp = next(x.xp for x in operands if isinstance(x, Real))
    values: list[Any] = [
        x.value if isinstance(x, Real) else np.float64(x) if xp else expr.literal(x, dtypes.float64)
        for x in operands
    ]
    if xp is None:
        return Real(xp, op.scalar(*values))
    return Real(xp, op.reference(xp, *values))


def where(condition: Real, x: Real | float, y: Real | float) -> Real:
    return apply(table.SELECT, condition, x, y)


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Of two or more coefficients, lowest power first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


class Formula(Pointwise):
    """It is worked out in float64 and rounded once, so every dtype and back end has the same value."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., Real],
        *gradients: Callable[..., Tensor] | None,
        domain: tuple[float, float] = (-3, 3),
        case: Case | None = None,
    ) -> None:
        self._formula, self._gradients = formula, gradients
        self.numpy = self._on_arrays
        self._accepts, self._result, self._conditions = dtypes.FLOATS, None, 0
        self._shortcut = self._rhs_check = None
        self.has_pole = True  # most have, and a guard costs little beside them
        self.function = expr.ScalarFunction(name, "")  # never printed
        register(name, self, [case or Case((3, 5), domain=domain)])

    def _on_arrays(self, xp: Any, *arrays: Array) -> Array:
        with np.errstate(all="ignore"):  # both sides of each `where` are worked out
            result = self._formula(*[Real(xp, x.astype(np.float64)) for x in arrays])
            return result.value.astype(arrays[0].dtype)

    def scalar(self, *args: Expr) -> Expr:
        def cast(x: Expr, dtype: dtypes.DType) -> Expr:
            if isinstance(x, Literal):
                with np.errstate(all="ignore"):
                    return expr.literal(Cast(dtype).reference(np, x.value), dtype)
            return expr.convert(x, dtype)

        result = self._formula(*[Real(None, cast(x, dtypes.float64)) for x in args])
        return cast(result.value, args[0].dtype)
