"""Linear algebra on matrices, or on stacks of them, in float32 or float64.

A matrix that is singular, or not positive definite, is an error when the op runs.
"""

from __future__ import annotations

import math
from typing import Any

from ._building import scoped
from ._src.function.branch import cond
from ._src.function.loop import while_loop
from ._src.graph import ops
from ._src.graph.ops import decompositions as kinds
from ._src.graph.ops import einsum, eye, matmul, matrix_transpose, norm, tensordot, trace
from ._src.graph.ops import matrix_band_part as band_part
from ._src.graph.ops import matrix_diag as diag
from ._src.graph.ops import matrix_diag_part as diag_part
from ._src.graph.ops.constants import emit
from ._src.graph.ops.decompositions import identity_like, turned
from ._src.graph.primitive import Primitive
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Tensor
from ._src.shape import dtypes

__all__ = [
    "adjoint", "band_part", "cholesky", "cholesky_solve", "det", "diag", "diag_part", "eigh",
    "eigvalsh", "einsum", "expm", "eye", "inv", "logdet", "lstsq", "matmul", "matrix_transpose",
    "matvec", "norm", "pinv", "qr", "set_diag", "slogdet", "solve", "svd", "tensordot", "trace",
    "triangular_solve",
]  # fmt: skip

_PADE_DEGREE, _PADE_REACH = 13, 5.37  # the 1-norm up to which it is exact in float64 (Higham, 2005)


def _factored(kind: Primitive, x: Any) -> list[Tensor]:
    x = ops.convert_to_tensor(x)
    return ops.graph_of([x]).add_op(kind, [x]).outputs


def _solved(kind: Primitive, matrix: Any, rhs: Any) -> Tensor:
    """The two batches broadcast."""
    a, b = ops.tensors(matrix, rhs)
    if min(a.spec.rank or 2, b.spec.rank or 2) >= 2 and not a.spec.rank == b.spec.rank == 2:
        batch = ops.shape(ops.zeros(ops.shape(a)[:-2]) + ops.zeros(ops.shape(b)[:-2]))
        a, b = (ops.broadcast_to(x, ops.concat([batch, ops.shape(x)[-2:]], 0)) for x in (a, b))
    return emit(kind, a, b)


def _signs(vectors: Tensor) -> Tensor:
    """They make each column lean one fixed way, so that every library and tier gives the same."""
    direction = (
        ops.sin(ops.sqrt(ops.cast(ops.range(ops.shape(vectors)[-2]) + 2, vectors.dtype)) * 7) + 1.5
    )
    lean = ops.reduce_sum(ops.stop_gradient(vectors) * direction[:, None], -2, True)
    return 1 - 2 * ops.cast(lean < 0, vectors.dtype)


@scoped
def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangle L with `input` = L Lᵀ. Only the lower triangle of `input` is read."""
    return _factored(kinds.Cholesky(), input)[0]


@scoped
def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """X with `matrix` X = `rhs`, or with its transpose if `adjoint`. Only one triangle is read."""
    return _solved(kinds.TriangularSolve(bool(lower), bool(adjoint)), matrix, rhs)


@scoped
def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """X with A X = `rhs`, given `cholesky(A)`."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@scoped
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """X with `matrix` X = `rhs`, or with its transpose if `adjoint`."""
    a, b = ops.tensors(matrix, rhs)
    return _solved(kinds.MatrixSolve(), turned(a) if adjoint else a, b)


@scoped
def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse, or its transpose if `adjoint`."""
    x = ops.convert_to_tensor(input)
    return emit(kinds.MatrixSolve(), turned(x) if adjoint else x, identity_like(x))


def slogdet(input: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The determinant's sign and the logarithm of its magnitude: 0 and -inf if it is singular."""
    x = ops.convert_to_tensor(input)
    sign, logarithm = ops.graph_of([x]).add_op(kinds.LogMatrixDeterminant(), [x], name).outputs
    return sign, logarithm


@scoped
def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant. Its gradient needs the inverse."""
    sign, logarithm = slogdet(input)
    return sign * ops.exp(logarithm)


@scoped
def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of a positive definite matrix's determinant."""
    return 2 * ops.reduce_sum(ops.log(diag_part(cholesky(matrix))), -1)


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's rising eigenvalues, and their vectors as columns. The lower triangle is read."""
    with name_scope(name, "eigh", [tensor]):
        values, vectors = _factored(kinds.SelfAdjointEig(), tensor)
        return values, vectors * _signs(vectors)


@scoped
def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The values of `eigh`."""
    return _factored(kinds.SelfAdjointEig(), tensor)[0]


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns, and an upper triangle R. With `full_matrices`, Q is square."""
    x = ops.convert_to_tensor(input)
    q, r = ops.graph_of([x]).add_op(kinds.Qr(bool(full_matrices)), [x], name).outputs
    return q, r


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """The falling singular values s, and with `compute_uv` also u and v, for `tensor` = u diag(s) vᵀ."""
    with name_scope(name, "svd", [tensor]):
        s, u, v = _factored(kinds.Svd(bool(full_matrices and compute_uv)), tensor)
        if not compute_uv:
            return s
        count, of_u, of_v = ops.shape(s)[-1], _signs(u), _signs(v)
        return s, u * of_u, v * ops.concat([of_u[..., :count], of_v[..., count:]], -1)


@scoped
def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    s, u, v = _factored(kinds.Svd(), a := ops.convert_to_tensor(a))
    if rcond is None:
        rcond = 10 * ops.cast(ops.reduce_max(ops.shape(a)[-2:]), s.dtype) * _epsilon(s)
    least = ops.convert_to_tensor(rcond, s.dtype)[..., None] * s[..., :1]
    counts = ops.cast(s > least, s.dtype)
    inverse = matmul(v * ops.divide_no_nan(counts, s)[..., None, :], u, transpose_b=True)
    kept = a - matmul(u * (s * (1 - counts))[..., None, :], v, transpose_b=True)
    return ops.graph_of([]).add_op(kinds.PseudoInverse(), [inverse, kept]).outputs[0]


def _epsilon(x: Tensor) -> float:
    return 2.0 ** (-23 if x.dtype.size == 4 else -52)


@scoped
def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The least X that brings `matrix` X nearest to `rhs`.

    If `fast`, it is by Cholesky, which needs full rank or `l2_regularizer`. Otherwise it is by `pinv`.
    """
    a, b = ops.tensors(matrix, rhs)
    if not fast:
        if ops.get_static_value(l2_regularizer) != 0:
            raise ValueError("l2_regularizer needs fast=True")
        return matmul(
            pinv(a, ops.cast(ops.reduce_min(ops.shape(a)[-2:]), a.dtype) * _epsilon(a)), b
        )

    def root(gram: Tensor) -> Tensor:
        return cholesky(gram + ops.convert_to_tensor(l2_regularizer, a.dtype) * identity_like(gram))

    def tall() -> Tensor:
        return cholesky_solve(root(matmul(a, a, True)), matmul(a, b, True))

    def wide() -> Tensor:
        return matmul(a, cholesky_solve(root(matmul(a, a, False, True)), b), True)

    is_tall = ops.shape(a)[-2] >= ops.shape(a)[-1]
    known = ops.get_static_value(is_tall)
    result: Tensor = cond(is_tall, tall, wide) if known is None else tall() if known else wide()
    return result


@scoped
def expm(input: Any, name: str | None = None) -> Tensor:
    """The matrix exponential, by scaling, Padé's approximant and squaring."""
    x = ops.convert_to_tensor(input)
    reach = ops.stop_gradient(ops.reduce_max(ops.reduce_sum(abs(x), -2, True), -1, True))
    halvings = ops.maximum(ops.ceil(ops.log(reach / _PADE_REACH) / math.log(2)), 0)
    halvings = ops.where_v2(ops.is_finite(halvings), halvings, 0)
    scaled, n = x * 2.0**-halvings, _PADE_DEGREE
    weights = [math.comb(n, k) / math.perm(2 * n, k) for k in range(n + 1)]
    powers = [identity_like(x), matmul(scaled, scaled)]
    while len(powers) <= n // 2:
        powers.append(matmul(powers[-1], powers[1]))
    even, odd = (
        ops.add_n([w * p for w, p in zip(weights[k::2], powers, strict=True)]) for k in range(2)
    )
    odd = matmul(scaled, odd)
    start = ops.ensure_shape(emit(kinds.MatrixSolve(), even - odd, even + odd), x.dims)

    def square(turn: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        is_left = ops.cast(turn, x.dtype) < halvings
        kept = ops.where_v2(is_left, y, 0)  # one that is finished must not overflow
        return turn + 1, ops.ensure_shape(ops.where_v2(is_left, matmul(kept, kept), y), start.dims)

    most = ops.cast(ops.reduce_max(halvings), dtypes.int32)
    result: Tensor = while_loop(lambda turn, y: turn < most, square, (0, start))[1]
    return result


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transposes."""
    return matrix_transpose(matrix, name or "adjoint", conjugate=True)


@scoped
def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Matrices times vectors."""
    a, b = ops.tensors(a, b)
    return matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a)[..., 0]


@scoped
def set_diag(input: Any, diagonal: Any, name: str | None = None) -> Tensor:
    """The matrices with another main diagonal."""
    x, diagonal = ops.tensors(input, diagonal)
    rows, columns = ops.shape(x)[-2], ops.shape(x)[-1]
    diagonal = ops.reshape(diagonal, ops.shape(diag_part(x)))
    rest = ops.zeros(ops.concat([ops.shape(x)[:-2], [ops.maximum(columns - rows, 0)]], 0), x.dtype)
    return ops.where_v2(
        eye(rows, columns, dtype=dtypes.bool_),
        ops.concat([diagonal, rest], -1)[..., None, :],
        x,
    )
