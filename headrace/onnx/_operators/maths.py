"""Pointwise ops and products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import linalg, nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import rank, scalar, value_of, wide
from ..._src.graph import ops
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.pointwise import BITWISE_AND
from ..._src.graph.ops.reinterpreting import Bitcast
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .._files import dtype_of
from .common import CONVERTERS, Node, converts


def _magnitude(x: Tensor) -> Tensor:
    return x if x.dtype.is_unsigned else ops.abs(x)


def _truncated_mod(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_floating:
        rest = ops.abs(a) % ops.abs(b)
        return ops.where_v2(ops.equal(a, 0), a * rest, ops.where_v2(a < 0, -rest, rest))
    rest = a % b
    return ops.where_v2(ops.not_equal(rest, 0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_floating else (a - _truncated_mod(a, b)) // b


def _power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return ops.cast(wide(x) ** ops.cast(y, wide(x).dtype), x.dtype)
    if y.dtype.is_floating:
        return ops.cast(ops.cast(x, dtypes.float64) ** ops.cast(y, dtypes.float64), x.dtype)
    exact = x ** ops.cast(_magnitude(y), x.dtype)
    return ops.where_v2((y < 0) & ops.not_equal(ops.abs(x), 1), 0, exact)


def _other_leg(x: Tensor) -> Tensor:
    """sqrt(1 - x * x), without the cancellation near 1."""
    return ops.sqrt((1 - x) * (1 + x))


def _acosh(x: Tensor) -> Tensor:
    finite = ops.minimum(x, 1e10)
    return ops.log(x) + ops.log1p(ops.sqrt((finite - 1) / finite * ((finite + 1) / finite)))


def _asinh(x: Tensor) -> Tensor:
    size = ops.where_v2(x < 0, -x, x)
    near = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    result = ops.where_v2(size > 1e9, ops.log(size) + float(np.log(2)), near)
    return ops.where_v2(x < 0, -result, result)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_unsigned:
        return ops.cast(_matmul(ops.cast(a, dtypes.int64), ops.cast(b, dtypes.int64)), a.dtype)
    y = ops.matmul(a[None] if a.spec.rank == 1 else a, b[:, None] if b.spec.rank == 1 else b)
    dropped = ([-2] if a.spec.rank == 1 else []) + ([-1] if b.spec.rank == 1 else [])
    return ops.squeeze(y, dropped) if dropped else y


def _in_float(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A formula of several steps rounds halves only once."""
    return lambda x: ops.cast(
        formula(wide(x) if x.dtype.is_floating else ops.cast(x, "float64")), x.dtype
    )


def _all(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *xs: functools.reduce(combine, xs)


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": _magnitude,
    "Acos": _in_float(lambda x: ops.atan2(_other_leg(x), x)),
    "Acosh": _in_float(_acosh),
    "Add": ops.add,
    "And": ops.logical_and,
    "Asin": _in_float(lambda x: ops.atan2(x, _other_leg(x))),
    "Asinh": _in_float(_asinh),
    "Atan": _in_float(lambda x: ops.atan2(x, 1)),
    "Atanh": _in_float(ops.atanh),
    "BitwiseAnd": BITWISE_AND,
    "BitwiseNot": lambda x: (x.dtype.max if x.dtype.is_unsigned else -1) - x,
    "BitwiseOr": lambda a, b: a + b - BITWISE_AND(a, b),
    "BitwiseXor": lambda a, b: a + b - 2 * BITWISE_AND(a, b),
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": _in_float(ops.cosh),
    "Div": _divide,
    "Equal": ops.equal,
    "Erf": _in_float(ops.erf),
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Identity": ops.identity,
    "IsNaN": ops.is_nan,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log1p": ops.log1p,
    "MatMul": _matmul,
    "Max": _all(ops.maximum),
    "Mean": lambda *xs: ops.cast(_all(ops.add)(*map(wide, xs)) / len(xs), xs[0].dtype),
    "Min": _all(ops.minimum),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "PRelu": lambda x, slope: ops.where_v2(x < 0, x * slope, x),
    "Pow": _power,
    "Reciprocal": ops.reciprocal,
    "Relu": nn.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sign": lambda x: ops.minimum(x, 1) if x.dtype.is_unsigned else ops.sign(x),
    "Sin": ops.sin,
    "Sinh": _in_float(ops.sinh),
    "Softplus": nn.softplus,
    "Softsign": _in_float(nn.softsign),
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Sum": _all(ops.add),
    "Tan": _in_float(ops.tan),
    "Tanh": ops.tanh,
    "Where": ops.where_v2,
    "Xor": ops.logical_xor,
}
CONVERTERS.update({name: lambda node, *xs, f=f: f(*xs) for name, f in _PLAIN.items()})


def _converted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if x.dtype is not dtype and dtypes.string in (x.dtype, dtype):
        unsupported("strings")
    return ops.cast(x, dtype)


@converts("Cast")
def _cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(x, dtype_of(to))  # the other attributes are for 8-bit floats


@converts("CastLike")
def _cast_like(
    node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return _converted(x, like.dtype)


@converts("BitCast")
def _bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if x.dtype.size != dtype.size or dtypes.string in (x.dtype, dtype):
        raise ValueError(f"{x.dtype} and {dtype} are not numbers of one width")
    if x.dtype is dtype or not (x.dtype.is_floating or dtype.is_floating):
        return ops.cast(x, dtype)  # which wraps around
    if dtype.size == 2:
        unsupported("16-bit floats")  # kernels hold them widened, and lose a NaN's bits
    bits = dtypes.uint32 if dtype.size == 4 else dtypes.uint64
    if x.dtype.is_floating:
        return ops.cast(emit(Bitcast(bits), x), dtype)
    return emit(Bitcast(dtype), ops.cast(x, bits))


@converts("Clip")
def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else ops.maximum(x, scalar(low))
    return x if high is None else ops.minimum(x, scalar(high))


@converts("Mod")
def _mod(node: Node, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return _truncated_mod(a, b) if fmod else a % b


@converts("BitShift")
def _shift(node: Node, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    """By two factors, since the largest power of two does not fit a signed type."""
    bits = 8 * x.dtype.size
    count = ops.where_v2((count < 0) | (count > bits), bits, count)
    factors = [2 ** (count // 2), 2 ** (count - count // 2)]
    return functools.reduce({"LEFT": ops.multiply, "RIGHT": ops.floordiv}[direction], factors, x)


@converts("IsInf")
def _is_inf(node: Node, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ops.is_inf(x) & ops.where_v2(x < 0, bool(detect_negative), bool(detect_positive))


@converts("Elu")
def _elu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return ops.where_v2(x < 0, alpha * ops.expm1(x), x)


@converts("Selu")
def _selu(node: Node, x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * _elu(node, x, alpha=alpha)


@converts("LeakyRelu")
def _leaky_relu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return ops.where_v2(x < 0, alpha * x, x)


@converts("HardSigmoid")
def _hard_sigmoid(node: Node, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ops.clip_by_value(alpha * x + beta, 0, 1)


@converts("Gemm")
def _gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    if not a.dtype.is_floating and not (alpha.is_integer() and beta.is_integer()):
        unsupported("integer operands and fractional factors")
    a = ops.matrix_transpose(a) if transA and rank(a) > 1 else a
    y = _matmul(a, ops.transpose(b, [1, 0]) if transB else b)
    y = y if alpha == 1 else y * ops.cast(alpha, y.dtype)
    return y if c is None or not beta else y + (c if beta == 1 else c * ops.cast(beta, c.dtype))


@converts("Einsum")
def _einsum(node: Node, *xs: Tensor, equation: str) -> Tensor:
    for x in xs:
        rank(x)
    return ops.einsum(equation, *xs)


@converts("Dropout")
def _dropout(
    node: Node,
    x: Tensor,
    ratio: Any = 0.5,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
) -> Any:
    mode = False if training is None else training.spec.constant
    if seed is not None and mode is None:
        mode = value_of(training, "a training mode")
    ratio = 0.5 if ratio is None else ratio
    if (mode is not None and not mode) or (seed is not None and not value_of(ratio, "a ratio")):
        return x, lambda: ops.ones_like(x, dtypes.bool_)
    if seed is not None:
        unsupported("a seed in training mode, whose draws would not be ONNX's")
    rate = ops.where_v2(training, ops.cast(ratio, dtypes.float32), 0)
    mask = ops.random_uniform(ops.shape(x)) >= rate
    return ops.where_v2(mask, x / ops.cast(1 - rate, x.dtype), 0), mask


@converts("Det")
def _determinant(node: Node, x: Tensor) -> Tensor:
    return ops.cast(linalg.det(wide(x)), x.dtype)
