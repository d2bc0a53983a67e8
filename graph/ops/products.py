"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...shape import algebra, dtypes
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import is_symbolic
from .. import ops
from ..batching import Batch
from ..ir import expr
from ..ir.index import unflatten
from ..ir.operand import Operand, contract, full
from ..ir.stage import element, reduced
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit, tensors
from .elementwise import converted, widened
from .pointwise import ADD, MUL
from .reductions import Sum
from .views import Transpose, as_matrix

__all__ = ["matmul"]

_TYPES = (*dtypes.FLOATS, dtypes.int32, dtypes.int64)


@primitive(
    Case((7, 5), (5, 3), dtypes=_TYPES),
    Case((19, 70), (67, 19), transpose_a=True, transpose_b=True),
    Case((2, 1, 4, 3), (3, 5, 3), transpose_b=True),
    Case((2, 3, 4), (4, 5)),
    Case((4, 3), (2, 4, 5), transpose_a=True),
    Case((1, 9), (9, 1)),
    Case((3, 2100), (2100, 2)),
    Case((2053, 2), (2053, 3), transpose_a=True),
    Case((4, 1), (1, 6)),
    Case((3, 0), (0, 2)),
)
class MatMul(Primitive):
    """Leading axes are a batch, and broadcast. Products of halves are summed in float32."""

    transpose_a: bool = False
    transpose_b: bool = False
    grad_a: bool = False  # whether the operand is a gradient
    grad_b: bool = False

    narrowed_operands = (0, 1)

    @property
    def scaled_operands(self) -> Sequence[int]:
        return (0,) if self.grad_a else (1,) if self.grad_b else ()

    def infer(self, a: Spec, b: Spec) -> Spec:
        dtype = same_dtype([a, b], _TYPES)
        if a.rank in (0, 1) or b.rank in (0, 1):
            raise ShapeError("needs operands of rank 2 or more")
        left, right = a.shape or (None, None), b.shape or (None, None)
        rows, inner = (left[-1], left[-2]) if self.transpose_a else left[-2:]
        other, columns = (right[-1], right[-2]) if self.transpose_b else right[-2:]
        if None not in (inner, other) and inner != other:
            hint = "; it would fit with the second transposed" if inner == columns else ""
            raise ShapeError(f"needs equal inner sizes, but got {inner} and {other}{hint}")
        batch = algebra.broadcast(left[:-2], right[:-2]) or ()
        return Spec(dtype, None if None in (a.shape, b.shape) else (*batch, rows, columns))

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        left = widened(a.swapaxes(-1, -2) if self.transpose_a else a)
        right = widened(b.swapaxes(-1, -2) if self.transpose_b else b)
        if right.ndim == 2 < left.ndim:  # one large product is faster than a batch of them
            product = xp.matmul(as_matrix(left, -1), right).reshape(
                left.shape[:-1] + right.shape[1:]
            )
        else:
            product = xp.matmul(left, right)
        return product.astype(a.dtype, copy=False)

    def gradient(self, vjp: Vjp) -> Gradients:
        dy = vjp.dy
        a, b = vjp.inputs
        ta, tb = self.transpose_a, self.transpose_b

        def unbatched(gradient: Tensor, x: Tensor) -> Tensor:
            return gradient if a.spec.rank == b.spec.rank == 2 else ops.sum_like(gradient, x)

        def by_a() -> Tensor:
            if ta:
                return unbatched(emit(MatMul(tb, True, grad_b=True), b, dy), a)
            return unbatched(emit(MatMul(False, not tb, grad_a=True), dy, b), a)

        def by_b() -> Tensor:
            x, dz = a, dy
            if b.spec.rank == 2 < (a.spec.rank or 0) and not ta:
                x, dz = _rows(a), _rows(dy)  # the product then sums over the batch
            if tb:
                return unbatched(emit(MatMul(True, ta, grad_a=True), dz, x), b)
            return unbatched(emit(MatMul(not ta, False, grad_b=True), x, dz), b)

        return [by_a() if vjp.wanted[0] else None, by_b() if vjp.wanted[1] else None]

    def batch(self, batch: Batch) -> list[Tensor]:
        (a, b), ranks = batch.inputs, [batch.rank(0), batch.rank(1)]
        if all(batch.varies) or ranks != [2, 2]:
            return batch.broadcast()
        if batch.is_turned(0) and not self.transpose_a:
            turned = MatMul(not self.transpose_b, True, self.grad_b, self.grad_a)
            return [ops.matrix_transpose(emit(turned, b, a))]
        # The examples' rows or columns make one large product with the matrix that they share.
        if batch.varies[0]:
            a = ops.matrix_transpose(a) if self.transpose_a else a
            return batch.apply(a, b, transpose_a=False)
        b = b if self.transpose_b else ops.matrix_transpose(b)
        turned = MatMul(False, not self.transpose_a, self.grad_b, self.grad_a)
        return [ops.matrix_transpose(emit(turned, b, a))]

    def lower(self, a: Operand, b: Operand) -> Operand:
        a, b = swapped(a) if self.transpose_a else a, swapped(b) if self.transpose_b else b
        batch: Any = algebra.broadcast(a.shape[:-2], b.shape[:-2])
        shape, dtype = (*batch, a.shape[-2], b.shape[-1]), a.dtype
        if not a.size or not b.size:
            return full(shape, 0, a.dtype)
        if math.prod(b.shape[:-2]) == 1:
            a, b, batch = as_matrix(a, -1), as_matrix(b, -1), ()
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        is_shallow = not is_symbolic(inner) and inner <= 2
        if is_shallow or rows == 1 or columns == 1:  # no tile to fill, and this form fuses better
            a, b = (converted(x, dtypes.accumulator(x.dtype)) for x in (a, b))
            terms = MUL.lower(
                a.reshape((*a.shape, 1)), b.reshape((*b.shape[:-2], 1, inner, columns))
            )
            return converted(Sum((-2,)).lower(terms), dtype).reshape(shape)
        *at, row, column = unflatten(element(math.prod(shape)), (*batch, rows, columns))
        left = a.broadcast((*batch, rows, inner))[[*at, row, reduced(inner)]]
        right = b.broadcast((*batch, inner, columns))[[*at, reduced(inner), column]]
        wide = dtypes.accumulator(a.dtype)
        body = expr.apply(MUL.function, wide, expr.convert(left, wide), expr.convert(right, wide))
        return converted(contract(shape, body, inner, ADD.function, rows, columns), a.dtype)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * math.prod(results[0].sizes) * operands[0].sizes[-2 if self.transpose_a else -1]


def swapped(x: Operand) -> Operand:
    return Transpose((*range(len(x.shape) - 2), -1, -2)).lower(x)


def _rows(x: Tensor) -> Tensor:
    sizes = ops.shape(x)
    return ops.reshape(x, [ops.reduce_prod(sizes[:-1]), sizes[-1]])


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes. Leading axes broadcast."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("an operand cannot be both transposed and adjoint")
    product = MatMul(bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b))
    a, b = tensors(a, b)
    return emit(
        product, ops.conj(a) if adjoint_a else a, ops.conj(b) if adjoint_b else b, name=name
    )
