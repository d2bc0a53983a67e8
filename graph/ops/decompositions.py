"""The primitives of linear algebra, on stacks of matrices. Compiled steps have them from LAPACK."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..primitive import (
    Case,
    CheckFailed,
    Gradients,
    NoGradient,
    Primitive,
    Vjp,
    as_tuple,
    from_host,
    primitive,
    same_dtype,
)
from ..scopes import graph_of
from ..tensor import Tensor
from .constants import emit
from .control import IdentityN
from .views import ExpandDims, known_rank

TYPES = (dtypes.float32, dtypes.float64)


def _example(*shape: int, is_definite: bool = False) -> Array:
    x = np.sin(np.arange(math.prod(shape)) ** 2).reshape(shape) + 3 * np.eye(shape[-2], shape[-1])
    return x @ x.swapaxes(-1, -2) if is_definite else x


def _sides(x: Spec) -> tuple[Dims, int | None, int | None]:
    """The batch, the rows and the columns."""
    same_dtype([x], TYPES)
    if x.rank in (0, 1):
        raise ShapeError(f"needs matrices, but got {x}")
    return (None, None, None) if x.shape is None else (x.shape[:-2], x.shape[-2], x.shape[-1])


def _square(x: Spec) -> tuple[Dims, int | None]:
    batch, rows, columns = _sides(x)
    if not algebra.compatible((rows,), (columns,)):
        raise ShapeError(f"needs square matrices, but got {x}")
    return batch, columns if rows is None else rows


def _stack(x: Spec, batch: Dims, *sizes: int | None) -> Spec:
    return x.with_shape(None if batch is None else (*batch, *sizes))


def _least(rows: int | None, columns: int | None) -> int | None:
    return None if rows is None or columns is None else min(rows, columns)


def turned(x: Tensor) -> Tensor:
    """The transposes, whatever the rank."""
    if x.dims is not None:
        return ops.matrix_transpose(x)
    sizes = ops.shape(x)
    stack = ops.reshape(x, [ops.reduce_prod(sizes[:-2]), sizes[-2], sizes[-1]])
    return ops.reshape(ops.matrix_transpose(stack), ops.concat([sizes[:-2], sizes[:-3:-1]], 0))


def identity_like(x: Tensor) -> Tensor:
    return ops.eye(ops.shape(x)[-1], batch_shape=ops.shape(x)[:-2], dtype=x.dtype)


def _lower_half(x: Tensor) -> Tensor:
    return ops.matrix_band_part(x, -1, 0)


def _inverse_gaps(values: Tensor) -> Tensor:
    """1 / (values[j] - values[i]), and 0 between equals, whose vectors have no one gradient."""
    return ops.divide_no_nan(ops.ones([], values.dtype), values[..., None, :] - values[..., None])


class Factoring(Primitive):
    """It has no lowering. A back end that has LAPACK calls that, and otherwise it runs op by op."""

    failure = "there is no memory for its workspace"
    why_not_lowered = "it is linear algebra, which this device runs between compiled pieces"

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def reference(self, xp: Any, *arrays: Array) -> Any:
        if xp is not np and not arrays[-1].size:  # CuPy refuses some empty shapes
            results = as_tuple(self.reference(np, *[np.empty(x.shape, x.dtype) for x in arrays]))
            return tuple(from_host(xp, y) for y in results)
        # Unless it is asked to, CuPy does not look at cuSOLVER's verdict.
        checked = nullcontext() if xp is np else import_module("cupyx").errstate(linalg="raise")
        try:
            with checked:
                return self.factor(xp, *arrays)
        except np.linalg.LinAlgError:
            raise CheckFailed(self.failure) from None

    def factor(self, *args: Any) -> Any:
        """`(xp, *arrays)` to the results."""
        raise NotImplementedError

    def check(self, holds: Array) -> None:
        if not holds.all():
            raise CheckFailed(self.failure)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return math.prod(operands[-1].sizes) * operands[0].sizes[-2]


def _diagonal(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


@primitive(Case(_example(2, 4, 4, is_definite=True)), Case(np.zeros((0, 2, 2), "f")))
class Cholesky(Factoring):
    """Only the lower triangle is read. The gradient is that for a symmetric operand."""

    failure = "a matrix is not positive definite"

    def infer(self, x: Spec) -> Spec:
        batch, size = _square(x)
        return _stack(x, batch, size, size)

    def factor(self, xp: Any, x: Array) -> Array:
        root = xp.linalg.cholesky(x)
        self.check(_diagonal(root) > 0)
        return root

    def gradient(self, vjp: Vjp) -> Gradients:
        inner = ops.matmul(vjp.y, _lower_half(vjp.dy), transpose_a=True)
        inner = _lower_half(inner) * (1 - identity_like(inner) / 2)
        back = TriangularSolve(adjoint=True)
        whole = emit(back, vjp.y, turned(emit(back, vjp.y, inner)))
        return [(whole + turned(whole)) / 2]


class _Solving(Factoring):
    failure = "a matrix is singular"

    def reference(self, xp: Any, *arrays: Array) -> Any:
        return super().reference(xp, *arrays) if arrays[1].size else arrays[1].copy()

    def infer(self, a: Spec, b: Spec) -> Spec:
        same_dtype([a, b])
        (batch, size), (other, rows, columns) = _square(a), _sides(b)
        if not (algebra.compatible((size,), (rows,)) and algebra.compatible(batch, other)):
            raise ShapeError(f"needs as many equations as right-hand sides, but got {a} and {b}")
        return _stack(a, algebra.merge(batch, other), rows if size is None else size, columns)


@primitive(
    *[
        Case(_example(2, 3, 3), _example(2, 3, 4), is_lower=x, adjoint=y)
        for x in (True, False)
        for y in (True, False)
    ],
    Case(np.float32(_example(5, 5)), np.float32(_example(5, 1))),
)
class TriangularSolve(_Solving):
    is_lower: bool = True
    adjoint: bool = False

    def factor(self, xp: Any, a: Array, b: Array) -> Array:
        self.check(_diagonal(a) != 0)
        half = xp.tril(a) if self.is_lower else xp.triu(a)
        half = half.swapaxes(-1, -2) if self.adjoint else half
        if self.is_lower == self.adjoint:
            return xp.linalg.solve(half, b)
        # In reverse order it is an upper triangle, which elimination leaves as it is.
        return xp.linalg.solve(half[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :].copy()

    def gradient(self, vjp: Vjp) -> Gradients:
        by_b = emit(TriangularSolve(self.is_lower, not self.adjoint), vjp.inputs[0], vjp.dy)
        if not vjp.wanted[0]:
            return [None, by_b]
        left, right = (vjp.y, by_b) if self.adjoint else (by_b, vjp.y)
        by_a = -ops.matmul(left, right, transpose_b=True)
        return [_lower_half(by_a) if self.is_lower else ops.matrix_band_part(by_a, 0, -1), by_b]


@primitive(
    Case(_example(2, 4, 4), _example(2, 4, 3)),
    Case(np.float32(_example(3, 3)), np.ones((3, 0), "f")),
)
class MatrixSolve(_Solving):
    def factor(self, xp: Any, a: Array, b: Array) -> Array:
        if xp is not np:  # for small matrices, CuPy looks at no verdict even when asked
            self.check(xp.linalg.slogdet(a)[0] != 0)
        return xp.linalg.solve(a, b)

    def gradient(self, vjp: Vjp) -> Gradients:
        by_b = emit(self, turned(vjp.inputs[0]), vjp.dy)
        return [-ops.matmul(by_b, vjp.y, transpose_b=True) if vjp.wanted[0] else None, by_b]


@primitive(
    Case(_example(3, 4, 4) * [1, -1, 1, 1], differentiable=slice(1, 2)),
    Case(np.float32(_example(2, 2))),
)
class LogMatrixDeterminant(Factoring):
    """The sign, and the logarithm of the magnitude."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return (_stack(x, _square(x)[0]),) * 2

    def factor(self, xp: Any, x: Array) -> tuple[Array, ...]:
        sign, logarithm = map(xp.asarray, xp.linalg.slogdet(x))
        return xp.where(xp.isnan(logarithm), logarithm, sign), logarithm

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,), dy = vjp.inputs, vjp.dys[1]
        return [
            None
            if dy is None
            else dy[..., None, None] * emit(MatrixSolve(), turned(x), identity_like(x))
        ]


class _Iterating(Factoring):
    failure = "a matrix holds a NaN or an infinity, or its decomposition does not converge"

    def reference(self, xp: Any, *arrays: Array) -> Any:
        self.check(xp.isfinite(arrays[0]))
        return super().reference(xp, *arrays)


@primitive(
    Case(_example(2, 4, 4)), Case(np.float32(_example(3, 3))), Case(np.zeros((2, 0, 0), "f"))
)
class SelfAdjointEig(_Iterating):
    """Rising values, and their vectors as columns, of either sign. Only the lower triangle counts."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        batch, size = _square(x)
        return _stack(x, batch, size), _stack(x, batch, size, size)

    def factor(self, xp: Any, x: Array) -> tuple[Array, ...]:
        return tuple(xp.linalg.eigh(x))

    def gradient(self, vjp: Vjp) -> Gradients:
        (values, vectors), by_vectors = vjp.outputs, vjp.dys[1]
        inner = ops.matrix_diag(vjp.filled()[0])
        if by_vectors is not None:
            inner += _inverse_gaps(values) * ops.matmul(vectors, by_vectors, transpose_a=True)
        whole = ops.matmul(ops.matmul(vectors, inner), vectors, transpose_b=True)
        return [_lower_half(whole + turned(whole)) * (1 - identity_like(whole) / 2)]


@primitive(
    Case(_example(2, 5, 3)),
    Case(_example(3, 3)),
    Case(_example(2, 4)),
    Case(np.float32(_example(5, 2)), full_matrices=True),
)
class Qr(Factoring):
    full_matrices: bool = False

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        batch, rows, columns = _sides(x)
        inner = rows if self.full_matrices else _least(rows, columns)
        return _stack(x, batch, rows, inner), _stack(x, batch, inner, columns)

    def factor(self, xp: Any, x: Array) -> tuple[Array, ...]:
        return tuple(xp.linalg.qr(x, "complete" if self.full_matrices else "reduced"))

    def gradient(self, vjp: Vjp) -> Gradients:
        """Columns past the square part are q times r's, and so add to the gradient of q."""
        (x,), (q, r), (by_q, by_r) = vjp.inputs, vjp.outputs, vjp.filled()
        _, rows, columns = _sides(x.spec)
        if self.full_matrices and (rows is None or columns is None or rows > columns):
            raise NoGradient("the full QR of a tall matrix has no gradient")
        size = ops.shape(q)[-1]
        by_q += ops.matmul(x[..., size:], by_r[..., size:], transpose_b=True)
        square, by_square = r[..., :size], ops.matrix_band_part(by_r[..., :size], 0, -1)
        inner = _lower_half(
            ops.matmul(square, by_square, transpose_b=True) - ops.matmul(by_q, q, True)
        )
        inner += turned(inner) * (1 - identity_like(inner))
        first = turned(emit(TriangularSolve(False), square, turned(by_q + ops.matmul(q, inner))))
        return [ops.concat([first, ops.matmul(q, by_r[..., size:])], -1)]


@primitive(
    Case(_example(2, 5, 3)),
    Case(_example(2, 4)),
    Case(np.float32(_example(4, 2)), full_matrices=True),
    Case(np.zeros((2, 0), "f"), full_matrices=True),
)
class Svd(_Iterating):
    """Falling values, and the left and right vectors as columns."""

    full_matrices: bool = False

    def infer(self, x: Spec) -> tuple[Spec, ...]:
        batch, *sides = _sides(x)
        count = _least(*sides)
        vectors = [_stack(x, batch, n, n if self.full_matrices else count) for n in sides]
        return _stack(x, batch, count), *vectors

    def factor(self, xp: Any, x: Array) -> tuple[Array, ...]:
        left, values, right = xp.linalg.svd(x, self.full_matrices)
        return values, left, right.swapaxes(-1, -2).copy()

    def gradient(self, vjp: Vjp) -> Gradients:
        (s, u, v), (by_s, by_u, by_v) = vjp.outputs, vjp.filled()
        count = ops.shape(s)[-1]
        if vjp.dys[1] is None and vjp.dys[2] is None:
            return [
                ops.matmul(u[..., :count] * by_s[..., None, :], v[..., :count], transpose_b=True)
            ]
        _, rows, columns = _sides(vjp.inputs[0].spec)
        if self.full_matrices and (rows is None or rows != columns):
            raise NoGradient("the full vectors of a matrix that is not square have no gradient")
        across = s[..., None, :]
        seen_u, seen_v = ops.matmul(u, by_u, True), ops.matmul(v, by_v, True)
        # Between equal values, u and v are free to turn together, but not against each other.
        spin_u, spin_v = (seen_u - turned(seen_u)) / 2, (seen_v - turned(seen_v)) / 2
        inner = _inverse_gaps(s) * (spin_u + spin_v)
        inner += ops.divide_no_nan(spin_u - spin_v, across + s[..., None])
        # What lies outside the vectors' own span turns them too.
        rest_u = ops.divide_no_nan(by_u - ops.matmul(u, seen_u), across)
        rest_v = ops.divide_no_nan(by_v - ops.matmul(v, seen_v), across)
        left = ops.matmul(u, inner + ops.matrix_diag(by_s)) + rest_u
        return [ops.matmul(left, v, transpose_b=True) + ops.matmul(u, rest_v, transpose_b=True)]


@primitive()
class PseudoInverse(IdentityN):
    """Passes on a pseudo-inverse and its matrix, with Golub and Pereyra's gradient of the first.

    Unlike that of the singular vectors, it holds where singular values are equal.
    """

    def gradient(self, vjp: Vjp) -> Gradients:
        (p, a), (dy, by_a) = vjp.outputs, vjp.filled()
        left = ops.matmul(dy, ops.matmul(p, p, transpose_b=True), True)
        right = ops.matmul(p, ops.matmul(p, dy, transpose_b=True), True)
        by_a -= ops.matmul(p, ops.matmul(dy, p, transpose_b=True), True)
        return [None, by_a + (left - a @ (p @ left)) + (right - right @ (p @ a))]


def spectral_norm(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """The largest singular value of the matrices along two axes."""
    rank = known_rank(x, "a matrix norm")
    pair = algebra.resolve_axes(axes, rank)
    stack = ops.transpose(x, [*[axis for axis in range(rank) if axis not in pair], *pair])
    if x.dtype.is_complex:  # this real matrix has each of its singular values twice
        re, im = ops.real(stack), ops.imag(stack)
        stack = ops.concat([ops.concat([re, -im], -1), ops.concat([im, re], -1)], -2)
    largest = ops.cast(
        ops.reduce_sum(graph_of([x]).add_op(Svd(), [stack]).outputs[0][..., :1], -1), x.dtype
    )
    return emit(ExpandDims(tuple(pair)), largest) if keep else largest
