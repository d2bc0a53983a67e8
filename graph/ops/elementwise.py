"""The machinery behind the table of pointwise ops, and casts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType, as_dtype, is_bfloat16
from ...shape.spec import Array, Spec
from .. import ops
from ..ir import expr
from ..ir.expr import Convert, Expr, Literal, Load, ScalarFunction
from ..ir.operand import Operand, Requirement, from_body, full
from ..ir.stage import ELEMENT, Map
from ..primitive import (
    Case,
    CheckFailed,
    Gradients,
    Primitive,
    Vjp,
    primitive,
    register,
    same_dtype,
)
from ..tensor import Tensor
from .constants import convert_to_tensor, emit, tensors

__all__ = ["cast"]


class Pointwise(Primitive):
    """An op on broadcast elements, defined by one row of a table.

    `numpy` is the name of a ufunc, or a function of `(xp, *arrays)`. `code` is the same in C (see
    `ScalarFunction`). `gradients` has one function of `(dy, y, *inputs)` for each input. `shortcut`
    may return a simpler expression with the same value. `rhs_check` is a requirement on the second
    operand if it is an integer: a comparison with 0, and the message for when it fails. `has_pole` says
    that its derivative is infinite at some finite operand.
    """

    is_elementwise = True

    def __init__(
        self,
        name: str,
        numpy: str | Callable[..., Array],
        code: str,
        *gradients: Callable[..., Tensor] | None,
        integer_code: str | None = None,
        accepts: Sequence[DType] = dtypes.NUMBERS,
        result: DType | None = None,
        conditions: int = 0,
        cost: int = 1,
        shortcut: Callable[..., Expr | None] | None = None,
        rhs_check: tuple[Pointwise, str] | None = None,
        domain: tuple[float, float] = (-3, 3),
        cases: Sequence[Case] = (),
        takes_strings: bool = False,
        has_pole: bool = False,
    ) -> None:
        self.has_pole = has_pole
        self.function = ScalarFunction(name, code, integer_code, cost)
        self.numpy = numpy
        self._gradients = gradients
        self._accepts = (*accepts, dtypes.string) if takes_strings else accepts
        self._result = result
        self._conditions = conditions
        self._shortcut = shortcut
        self._rhs_check = rhs_check
        shapes = [(3, 1, 5), (4, 5), (1, 5)][: sum(f"{{{n}}}" in code for n in range(3))]
        usual = [] if conditions else [Case(*shapes, dtypes=accepts, domain=domain)]
        register(name, self, [*usual, *cases])

    def __call__(self, *operands: Any, name: str | None = None) -> Tensor:
        """Add this op to the graph."""
        return emit(self, *tensors(*operands), name=name)

    def infer(self, *operands: Spec) -> Spec:
        if self._conditions:
            same_dtype(operands[: self._conditions], [dtypes.bool_])
        dtype = same_dtype(operands[self._conditions :], self._accepts)
        shape = operands[0].shape
        for operand in operands[1:]:
            shape = algebra.broadcast(shape, operand.shape)
        return Spec(self._result or dtype, shape)

    def reference(self, xp: Any, *arrays: Array) -> Array:
        if self._rhs_check and arrays[1].dtype.kind in "iu":
            comparison, message = self._rhs_check
            if (
                not comparison.reference(xp, arrays[1], arrays[1].dtype.type(0)).all()
                and arrays[0].size
            ):
                raise CheckFailed(message)
        if arrays[-1].dtype.kind == "V":  # bfloat16, which few ufuncs know
            wide = self.reference(xp, *map(widened, arrays))
            return wide if self._result else wide.astype(arrays[-1].dtype)
        if isinstance(self.numpy, str):
            return getattr(xp, self.numpy)(*arrays)
        return self.numpy(xp, *arrays)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [
            rule(vjp.dy, vjp.y, *vjp.inputs) if rule and is_wanted else None
            for rule, is_wanted in itertools.zip_longest(self._gradients, vjp.wanted)
        ]

    def scalar(self, *args: Expr) -> Expr:
        """This op on scalar expressions."""
        dtype = self._result or args[-1].dtype
        values = [arg.value for arg in args if isinstance(arg, Literal)]
        if len(values) == len(args):
            try:
                with np.errstate(all="ignore"):
                    return expr.literal(self.reference(np, *values), dtype)
            except CheckFailed:
                return expr.literal(0, dtype)  # its requirement reports the failure
        simpler = self._shortcut(*args) if self._shortcut else None
        return simpler or expr.apply(self.function, dtype, *args)

    def lower(self, *operands: Operand) -> Operand:
        shapes: list[Any] = [operand.shape for operand in operands]
        shape = functools.reduce(algebra.broadcast, shapes)
        return from_body(shape, self.scalar(*[x.broadcast(shape).body for x in operands]))

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return self._rhs_check is not None and operands[1].is_integer

    def requirements(self, x: Operand, y: Operand) -> list[Requirement]:
        assert self._rhs_check
        comparison, message = self._rhs_check
        return [Requirement(comparison.lower(y, full((), 0, y.dtype)), message)] if x.size else []


def is_literal(value: Expr, number: float) -> bool:
    """Whether `value` is exactly `number`, down to the sign of zero."""
    return value is expr.literal(number, value.dtype)


_EDGES = np.array([np.nan, np.inf, -np.inf, -0.0, -1.9, 1.9, 300, 2**31, -(2**31), 1e19], "float32")


@primitive(
    *[Case((2, 9), dtypes=dtypes.ALL, dtype=to) for to in (*dtypes.HALVES, dtypes.int16)],
    *[Case(_EDGES, dtype=to) for to in dtypes.ALL],
    Case((7,), dtype=dtypes.float64),
    Case(np.array([1 + 2**-11 + 2**-40, 65519.99, 2**-25 * 1.0001]), dtype=dtypes.float16),
)
class Cast(Primitive):
    """Floats truncate towards zero and saturate on their way to integers, and NaN becomes 0."""

    dtype: DType
    is_elementwise = True

    def infer(self, x: Spec) -> Spec:
        if x.dtype.is_host_only or as_dtype(self.dtype).is_host_only:
            raise TypeError(
                "takes only numbers; strings.to_number and strings.as_string convert text"
            )
        return Spec(same_dtype([Spec(as_dtype(self.dtype), ())], dtypes.ALL), x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        to = self.dtype
        if is_bfloat16(x) or to is dtypes.bfloat16:
            x = x.astype(np.float32)
        if x.dtype.kind != "f" or not to.is_integer:
            return x.astype(to.numpy)
        x = x.astype(np.float64)
        too_high = x >= float(to.max)
        inside = xp.where(too_high | xp.isnan(x), 0.0, xp.maximum(x, float(to.min)))
        return xp.where(too_high, to.numpy.type(to.max), inside.astype(to.numpy))

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [cast(vjp.dy, x.dtype)]

    def lower(self, x: Operand) -> Operand:
        if isinstance(x.body, Literal):
            with np.errstate(all="ignore"):
                return full(x.shape, self.reference(np, x.body.value), self.dtype)
        if (half := unwidened(x)) and half.dtype is self.dtype:
            return half
        return from_body(x.shape, expr.convert(x.body, self.dtype))


def unwidened(x: Operand) -> Operand | None:
    """The halves that `x` shows, if it is only a view of their cast to float32."""
    view = x.body
    if not (isinstance(view, Load) and isinstance(view.source, Map) and x.dtype is dtypes.float32):
        return None
    body = view.source.body
    if not isinstance(body, Convert) or body.args[0].dtype not in dtypes.HALVES:
        return None
    return from_body(x.shape, expr.rewrite(body.args[0], {ELEMENT: view.index}))


def converted(x: Operand, dtype: DType) -> Operand:
    return x if x.dtype is dtype else Cast(dtype).lower(x)


def widened(x: Array) -> Array:
    """An array in the type that its sums are carried in."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind in "fV" else x


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Convert to another dtype. Floats truncate and saturate on their way to integers."""
    x, dtype = convert_to_tensor(x), as_dtype(dtype)
    if dtype.is_complex and not x.dtype.is_complex:
        return ops.complex(part := cast(x, dtype.real_dtype), ops.zeros_like(part), name)
    return x if x.dtype is dtype else emit(Cast(dtype), x, name=name)
