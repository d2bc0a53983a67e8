"""An op that keeps the compiler from merging a repeated computation with the first."""

from __future__ import annotations

from typing import Any

from ...shape.spec import Array, Spec
from ..batching import Batch
from ..ir import expr
from ..ir.expr import ScalarFunction
from ..ir.index import Index
from ..ir.operand import Operand, from_body
from ..primitive import Case, Gradients, Primitive, Vjp, primitive
from ..tensor import Tensor

_FIRST = ScalarFunction("After", "((void){1}, {0})", None, 1)


@primitive(Case((3, 4), (2,)), Case((2,), (0,)))
class After(Primitive):
    """Its first operand, as a new value that cannot be had before the second."""

    def infer(self, x: Spec, gate: Spec) -> Spec:
        return x.with_shape(x.shape)

    def reference(self, xp: Any, x: Array, gate: Array) -> Array:
        return x.copy()

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(vjp.dy)

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.apply(*batch.inputs)

    def lower(self, x: Operand, gate: Operand) -> Operand:
        if not (gate.size and x.size):
            return x
        signal = expr.convert(expr.load(gate.in_memory(), Index()), x.dtype)
        return from_body(x.shape, expr.apply(_FIRST, x.dtype, x.body, signal))
