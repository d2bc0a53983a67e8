"""Inverse trigonometric and hyperbolic functions, and the special functions."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from .. import ops
from ..primitive import Case
from ..tensor import Tensor
from . import pointwise as table
from .wide import Formula, Real, apply, polynomial, where

atan2, cos, erf, exp, floor, log, log1p, rint, sin, sqrt = (
    functools.partial(apply, getattr(table, name))
    for name in ("ATAN2", "COS", "ERF", "EXP", "FLOOR", "LOG", "LOG1P", "ROUND", "SIN", "SQRT")
)
_ROOT_PI = math.sqrt(math.pi)
_SHIFT = 10  # the asymptotic series below are exact to float64 from here on


def _even_bernoulli(count: int) -> list[float]:
    """B(2), B(4) and so on."""
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(
            -sum(math.comb(n + 1, k) * b for k, b in enumerate(numbers)) / Fraction(n + 1)
        )
    return [float(b) for b in numbers[2::2]]


_BERNOULLI = list(enumerate(_even_bernoulli(9), 1))


def _odd(x: Real, of_magnitude: Real) -> Real:
    return where(x.equals(0), x, where(x < 0, -of_magnitude, of_magnitude))


def _asinh(x: Real) -> Real:
    a = abs(x)
    return _odd(x, where(a > 1e9, log(a) + math.log(2), log1p(a + a * a / (1 + sqrt(1 + a * a)))))


def _acosh(x: Real) -> Real:
    return where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def _lgamma(x: Real) -> Real:
    """Stirling's series, after a shift up, and by reflection for negative numbers."""
    a = abs(x)
    z = where(a < _SHIFT, a + _SHIFT, a)
    rising = math.prod([a + n for n in range(1, _SHIFT)], start=a)
    series = polynomial(1 / (z * z), [b / (2 * k * (2 * k - 1)) for k, b in _BERNOULLI]) / z
    y = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    y = where(a.equals(1) | a.equals(2), 0, y - where(a < _SHIFT, log(rising), 0))
    mirrored = math.log(math.pi) - log(a) - log(abs(sin(math.pi * (a - rint(a))))) - y
    return where(a.equals(math.inf), a, where(x < 0, mirrored, y))


def _digamma(x: Real) -> Real:
    a = where(x < 0, 1 - x, x)
    z = a + _SHIFT
    series = polynomial(1 / (z * z), [0, *[b / (2 * k) for k, b in _BERNOULLI]])
    y = log(z) - 0.5 / z - series - sum([1 / (a + n) for n in range(1, _SHIFT)], 1 / a)
    angle = math.pi * (x - rint(x))
    mirrored = where(angle.equals(0), math.nan, y - math.pi * cos(angle) / sin(angle))
    return where(x < 0, mirrored, y)


def _zeta_of_positive(s: Real, q: Real) -> Real:
    """The first terms, and Euler and Maclaurin's formula for the rest."""
    z, power = q + _SHIFT, -s
    last = z**power
    total = sum([(q + n) ** power for n in range(_SHIFT)], z ** (1 - s) / (s - 1) + last * 0.5)
    term = last * s / z
    for k, b in _BERNOULLI:
        total = total + where(last > 0, term * (b / math.factorial(2 * k)), 0)
        term = term * ((s + (2 * k - 1)) / z) * ((s + 2 * k) / z)
    return total


def _zeta(s: Real, q: Real) -> Real:
    part, is_even = q - floor(q), floor(s * 0.5).equals(s * 0.5)
    y = _zeta_of_positive(s, where(q < 0, part, q))
    negatives = _zeta_of_positive(s, 1 - part) - _zeta_of_positive(s, 1 + abs(q))
    left = where(floor(s).equals(s), y + where(is_even, negatives, -negatives), math.nan)
    left = where(part.equals(0), where(is_even, math.inf, math.nan), left)
    return where(s.equals(1), math.inf, where(s < 1, math.nan, where(q <= 0, left, y)))


def _erfc(x: Real) -> Real:
    """Where 1 - erf would cancel, the even part of Laplace's continued fraction."""
    square = x * x
    fraction = square + 64.5
    for n in range(32, 0, -1):
        fraction = square + (2 * n - 1.5) - n * (n - 0.5) / fraction
    return where(x < 2, 1 - erf(x), where(x > 28, 0, exp(-square) * x / (fraction * _ROOT_PI)))


def _inverse_erf(t: Real, rest: Real) -> Real:
    """For t of 0 or more, given with 1 - t, by Halley's steps from Winitzki's estimate."""
    logarithm = where(t < 0.5, log1p(-t * t), log(rest * (1 + t)))
    middle = 2 / (math.pi * 0.147) + logarithm * 0.5
    y = sqrt(sqrt(middle * middle - logarithm / 0.147) - middle)
    for _ in range(3):
        error = where(t < 0.5, erf(y) - t, rest - _erfc(y))
        y = y - error / (exp(-y * y) * (2 / _ROOT_PI) + y * error)
    return where(rest.equals(0), math.inf, y)


def _ndtri(p: Real) -> Real:
    t = 2 * p - 1
    return _odd(t, _inverse_erf(abs(t), 2 * where(p < 0.5, p, 1 - p)) * math.sqrt(2))


def _scaled_bessel(order: int, x: Real) -> Real:
    """exp(-|x|) I(|x|), by the power series, or far out by the asymptotic one."""
    a = abs(x)
    near = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]
    far = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 24):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    series = polynomial(a * a * 0.25, near) * exp(-a)
    return where(a < 20, series * a * 0.5 if order else series, polynomial(1 / a, far) / sqrt(a))


def _i1e_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    is_zero = ops.equal(x, 0)
    slope = BESSEL_I0E(x) - y * ops.sign(x) - y / ops.where_v2(is_zero, 1, x)
    return dy * ops.where_v2(is_zero, 0.5, slope)


_UNIT = (-0.9, 0.9)

# fmt: off
ASIN = Formula(
    "Asin", lambda x: atan2(x, sqrt((1 - x) * (1 + x))),
    lambda dy, y, x: dy * ops.rsqrt((1 - x) * (1 + x)), domain=_UNIT)
ACOS = Formula(
    "Acos", lambda x: atan2(sqrt((1 - x) * (1 + x)), x),
    lambda dy, y, x: -dy * ops.rsqrt((1 - x) * (1 + x)), domain=_UNIT)
ASINH = Formula("Asinh", _asinh, lambda dy, y, x: dy / ops.cosh(y))
ACOSH = Formula("Acosh", _acosh, lambda dy, y, x: dy / ops.sinh(y), domain=(1.2, 9))
ZETA: Formula = Formula(
    "Zeta", _zeta, None, lambda dy, y, s, q: -dy * s * ZETA(s + 1, q),
    case=Case([[2.0], [3.0], [1.5], [1.0]], [0.3, 7.0, -2.25, -1.0]))
DIGAMMA = Formula("Digamma", _digamma, lambda dy, y, x: dy * ZETA(2, x), domain=(0.2, 15))
LGAMMA = Formula("Lgamma", _lgamma, lambda dy, y, x: dy * DIGAMMA(x), domain=(0.2, 15))
ERFC = Formula("Erfc", _erfc, lambda dy, y, x: dy * (-2 / _ROOT_PI) * ops.exp(-x * x))
ERFINV = Formula(
    "Erfinv", lambda x: _odd(x, _inverse_erf(abs(x), 1 - abs(x))),
    lambda dy, y, x: dy * (_ROOT_PI / 2) * ops.exp(y * y), domain=_UNIT)
NDTRI = Formula(
    "Ndtri", _ndtri, lambda dy, y, p: dy * math.sqrt(2 * math.pi) * ops.exp(y * y * 0.5),
    domain=(0.05, 0.95))
BESSEL_I1E = Formula("BesselI1e", lambda x: _odd(x, _scaled_bessel(1, x)), _i1e_gradient)
BESSEL_I0E: Formula = Formula(
    "BesselI0e", functools.partial(_scaled_bessel, 0),
    lambda dy, y, x: dy * (BESSEL_I1E(x) - ops.sign(x) * y), domain=(-30, 30))
# fmt: on
