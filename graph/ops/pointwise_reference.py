"""References for the pointwise ops that NumPy and CuPy do not both have as one ufunc."""

import functools
import math
from typing import Any

import numpy as np

from ...shape.spec import Array
from .elementwise import widened

_ERF_STEP, _ERF_END, _ERF_DEGREE = 1 / 128, 6.0, 6


@functools.cache
def _erf_table() -> Array:
    """Taylor coefficients about evenly spaced points. Its derivatives are Hermite functions."""
    points = np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)
    bell = np.exp(-(points**2)) * 2 / math.sqrt(math.pi)
    rows = [np.array([math.erf(point) for point in points])]
    for n in range(_ERF_DEGREE):
        hermite = np.polynomial.Hermite.basis(n)(points)
        rows.append((-1) ** n * hermite * bell / math.factorial(n + 1))
    return np.stack(rows)


def erf(xp: Any, x: Array) -> Array:
    table = xp.asarray(_erf_table())
    magnitude = xp.minimum(xp.abs(x).astype(np.float64), _ERF_END)
    nearest = xp.rint(xp.where(xp.isnan(x), 0.0, magnitude) / _ERF_STEP)
    offset, row = magnitude - nearest * _ERF_STEP, nearest.astype(np.int64)
    total = xp.take(table[_ERF_DEGREE], row)
    for n in reversed(range(_ERF_DEGREE)):
        total = total * offset + xp.take(table[n], row)
    return xp.copysign(total.astype(x.dtype), x)


def sigmoid(xp: Any, x: Array) -> Array:
    return (1 / (1 + xp.exp(-widened(x)))).astype(x.dtype, copy=False)


def rsqrt(xp: Any, x: Array) -> Array:
    return (1 / xp.sqrt(widened(x))).astype(x.dtype, copy=False)


def softplus(xp: Any, x: Array) -> Array:
    wide = widened(x)
    return (xp.maximum(wide, 0) + xp.log1p(xp.exp(-xp.abs(wide)))).astype(x.dtype, copy=False)


def power(xp: Any, x: Array, y: Array) -> Array:
    # NumPy takes a square root, which differs at -inf and -0.
    if xp is np and y.size == 1 and y == 0.5:
        return np.where(x == -np.inf, -x, np.power(x + 0, y))
    return xp.power(x, y)


def floor_divide(xp: Any, x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return xp.floor_divide(x, y)
    return xp.floor(widened(x) / widened(y)).astype(x.dtype, copy=False)


def floor_mod(xp: Any, x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return xp.remainder(x, y)
    rest = xp.fmod(x, y)
    return xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def philox(xp: Any, key: Array, count: Array, element: Array) -> Array:
    """The first 64 bits of Philox4x32-10 (Salmon et al., 2011) on the counter (element, count)."""
    low = 0xFFFFFFFF
    a, b, c, d = element & low, element >> 32, count & low, count >> 32
    key0, key1 = key & low, key >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ key0, second & low, (first >> 32) ^ d ^ key1, first & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    return a | (b << 32)


def guard(xp: Any, gate: Array, x: Array) -> Array:
    is_finite = xp.isfinite(x)
    if xp is np and x.shape == gate.shape and is_finite.all():
        return x.copy()
    return xp.where(is_finite | (gate != 0), x, x.dtype.type(0))
