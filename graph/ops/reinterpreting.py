"""Reading a float's bits as an integer, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...shape.dtypes import DType, float32, float64, uint32, uint64
from ...shape.spec import Array, Spec
from ..ir import expr
from ..ir.expr import ScalarFunction
from ..ir.operand import Operand, from_body
from ..primitive import Case, Primitive, primitive

_FUNCTIONS = {
    (float32, uint32): ScalarFunction("BitsOfFloat32", "bits_of_f32({0})"),
    (float64, uint64): ScalarFunction("BitsOfFloat64", "bits_of_f64({0})"),
    (uint32, float32): ScalarFunction("Float32FromBits", "f32_from_bits({0})"),
    (uint64, float64): ScalarFunction("Float64FromBits", "f64_from_bits({0})"),
}


@primitive(
    *[
        Case(np.array([1.5, -0.0, np.inf], x.numpy), dtype=y)
        for x, y in _FUNCTIONS
        if x.is_floating
    ],
    Case(np.array([0x3FC00000, 1 << 31, 0x7F800000], np.uint32), dtype=float32),
    Case(np.array([0x3FF8 << 48, 1 << 63, 0x7FF0 << 48], np.uint64), dtype=float64),
)
class Bitcast(Primitive):
    """Between a float of 32 or 64 bits and the unsigned integer with the same bits."""

    dtype: DType
    is_elementwise = True

    def infer(self, x: Spec) -> Spec:
        if (x.dtype, self.dtype) not in _FUNCTIONS:
            raise TypeError(f"cannot read the bits of {x.dtype} as {self.dtype}")
        return Spec(self.dtype, x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        return x.copy().view(self.dtype.numpy)

    def lower(self, x: Operand) -> Operand:
        return from_body(x.shape, expr.apply(_FUNCTIONS[x.dtype, self.dtype], self.dtype, x.body))
