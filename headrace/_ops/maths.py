"""Inverse trigonometric, special and running functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._src.graph import ops
from .._src.graph.ops import bits, scans, special
from .._src.graph.ops.arithmetic import _unary
from .._src.graph.ops.constants import emit, static_int
from .._src.graph.ops.sequences import along
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import scoped

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "bessel_i0", "bessel_i0e", "bessel_i1", "bessel_i1e",
    "cumprod", "cumulative_logsumexp", "digamma", "erfc", "erfcinv", "erfinv", "is_non_decreasing",
    "is_strictly_increasing", "lbeta", "lgamma", "multiply_no_nan", "ndtri", "nextafter",
    "polygamma", "polyval", "reciprocal_no_nan", "reduce_euclidean_norm", "saturate_cast",
    "truncatediv", "truncatemod", "xdivy", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

asin = _unary(special.ASIN, "The inverse of `sin`.")
acos = _unary(special.ACOS, "The inverse of `cos`.")
asinh = _unary(special.ASINH, "The inverse of `sinh`.")
acosh = _unary(special.ACOSH, "The inverse of `cosh`.")
lgamma = _unary(special.LGAMMA, "The logarithm of the magnitude of the gamma function.")
digamma = _unary(special.DIGAMMA, "The derivative of `lgamma`.")
erfc = _unary(special.ERFC, "1 - erf(x), accurate for large x.")
erfinv = _unary(special.ERFINV, "The inverse of `erf`.")
ndtri = _unary(special.NDTRI, "The quantile function of the standard normal distribution.")
bessel_i0e = _unary(special.BESSEL_I0E, "exp(-abs(x)) * bessel_i0(x), without overflow.")
bessel_i1e = _unary(special.BESSEL_I1E, "exp(-abs(x)) * bessel_i1(x), without overflow.")


def atan(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `tan`."""
    return ops.atan2(x, 1, name or "Atan")


@scoped
def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    return ndtri(ops.multiply(x, 0.5)) * -math.sqrt(0.5)


def _unscaled(function: Callable[[Tensor], Tensor], x: Any) -> Tensor:
    x = ops.convert_to_tensor(x)
    half = ops.exp(abs(x) * 0.5)  # the whole would overflow before the result does
    return ops.where_v2(ops.is_inf(x), x, function(x) * half * half)


@scoped
def bessel_i0(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return abs(_unscaled(bessel_i0e, x))


@scoped
def bessel_i1(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _unscaled(bessel_i1e, x)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """Hurwitz's sum of (q + n) ** -x over n from 0. It has a gradient only by q."""
    return special.ZETA(x, q, name=name)


@scoped
def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The `a`-th derivative of `digamma`, or NaN unless `a` is a whole number of 0 or more."""
    a, x = ops.tensors(a, x)
    if not x.dtype.is_floating or a.dtype is not x.dtype:
        raise TypeError(f"polygamma needs floats of one dtype, but got {a.dtype} and {x.dtype}")
    n, z = ops.cast(ops.stop_gradient(a), dtypes.float64), ops.cast(x, dtypes.float64)
    higher = (n % 2 * 2 - 1) * ops.exp(lgamma(n + 1)) * zeta(n + 1, z)
    y = ops.where_v2(ops.equal(n, 0), digamma(z), higher)
    return ops.cast(ops.where_v2((n < 0) | (n > ops.floor(n)), math.nan, y), x.dtype)


@scoped
def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate beta function of the last axis."""
    return ops.reduce_sum(lgamma(x), -1) - lgamma(ops.reduce_sum(x, -1))


def _times_unless_zero(x: Tensor, y: Tensor) -> Tensor:
    """Only a y that would spoil the zero is hidden, so that x keeps its gradient at 0."""
    return x * ops.where_v2(ops.equal(x, 0) & ~ops.is_finite(y), 0, y)


@scoped
def xlogy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x * log(y), or 0 where x is 0."""
    x, y = ops.tensors(x, y)
    return _times_unless_zero(x, ops.log(y))


@scoped
def xlog1py(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x * log1p(y), or 0 where x is 0."""
    x, y = ops.tensors(x, y)
    return _times_unless_zero(x, ops.log1p(y))


@scoped
def xdivy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y, or 0 where x is 0."""
    x, y = ops.tensors(x, y)
    return ops.where_v2(ops.equal(x, 0), 0, x / y)


@scoped
def multiply_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x * y, or 0 where y is 0, even if x is infinite or NaN."""
    x, y = ops.tensors(x, y)
    return _times_unless_zero(y, x)


def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """1 / x, or 0 where x is 0."""
    return ops.divide_no_nan(1, ops.convert_to_tensor(x), name or "reciprocal_no_nan")


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Tensor:
    """The float32 or float64 next to x1 in the direction of x2."""
    return bits.NEXT_AFTER(x1, x2, name=name)


@scoped
def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of `truncatediv`, with the sign of x."""
    x, y = ops.tensors(x, y)
    if x.dtype.is_floating:
        return ops.sign(x) * ops.floormod(abs(x), abs(y))
    rest = x % y
    return ops.where_v2(ops.not_equal(rest, 0) & ((x < 0) ^ (y < 0)), rest - y, rest)


@scoped
def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y, rounded towards zero."""
    x, y = ops.tensors(x, y)
    if x.dtype.is_floating:
        return ops.where_v2(x / y < 0, ops.ceil(x / y), x // y)
    return ops.floordiv(x - truncatemod(x, y), y)


@scoped
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`cast`, with what is out of the new dtype's range taken to its nearest end."""
    x, to = ops.convert_to_tensor(value), dtypes.as_dtype(dtype)
    if x.dtype.is_integer or to.is_floating:  # a cast of floats to integers saturates by itself
        number = int if x.dtype.is_integer else float
        x = ops.maximum(x, number(to.min)) if number(to.min) > number(x.dtype.min) else x
        x = ops.minimum(x, number(to.max)) if number(to.max) < number(x.dtype.max) else x
    return ops.cast(x, to)


@scoped
def polyval(coeffs: Sequence[Any], x: Any, name: str | None = None) -> Tensor:
    """The polynomial in x with a list of coefficients, highest power first."""
    if not isinstance(coeffs, list | tuple):
        raise ValueError(f"polyval needs a list of coefficients, but got {coeffs!r}")
    x, *terms = ops.tensors(x, *coeffs)
    total = terms[0] if terms else ops.zeros_like(x)
    for term in terms[1:]:
        total = total * x + term
    return total


@scoped
def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The root of the sum of squares over `axis`, or over all axes."""
    x = ops.convert_to_tensor(input_tensor)
    wide = ops.cast(x, dtypes.accumulator(x.dtype) if x.dtype.is_floating else dtypes.float64)
    return ops.cast(ops.sqrt(ops.reduce_sum(ops.square(wide), axis, keepdims)), x.dtype)


@scoped
def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    """Whether no element, in row-major order, is below the one before."""
    flat = ops.reshape(x, [-1])
    return ops.reduce_all(flat[:-1] <= flat[1:])


@scoped
def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    """Whether each element, in row-major order, is above the one before."""
    flat = ops.reshape(x, [-1])
    return ops.reduce_all(flat[:-1] < flat[1:])


def _running(kind: Any, x: Any, axis: Any, exclusive: bool, reverse: bool, empty: float) -> Tensor:
    axis = static_int(axis, "axis")
    direction = along(axis, slice(None, None, -1 if reverse else 1))
    y = emit(kind(axis), ops.convert_to_tensor(x)[direction])
    return (scans.shifted(y, axis, empty) if exclusive else y)[direction]


@scoped
def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running products along an axis. With `exclusive`, each leaves out its own element."""
    return _running(scans.Cumprod, x, axis, exclusive, reverse, 1)


@scoped
def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """log(cumsum(exp(x))), without overflow. With `exclusive`, the first is -inf."""
    x = ops.convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise TypeError(f"cumulative_logsumexp needs floats, but got {x.dtype}")
    return _running(scans.CumulativeLogsumexp, x, axis, exclusive, reverse, -math.inf)
