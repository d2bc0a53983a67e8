"""The incomplete gamma and beta functions, as loops whose length grows with the parameters.

Each series or continued fraction is summed from its far end. That is stable, and it has the right
gradients by every operand even where the fraction itself breaks off early.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._src.function.loop import while_loop
from .._src.graph import ops
from .._src.graph.primitive import same_dtype
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import checked, scoped
from .maths import lgamma

__all__ = ["betainc", "igamma", "igammac"]

_LARGEST = 1e10  # of a parameter, which takes a million turns


def _wide(*values: Any) -> tuple[dtypes.DType, list[Tensor]]:
    given = ops.tensors(*values)
    dtype = same_dtype([x.spec for x in given], dtypes.FLOATS)
    shape = ops.shape(sum(given[1:], given[0]))
    return dtype, [ops.broadcast_to(ops.cast(x, dtypes.float64), shape) for x in given]


def _from_far_end(step: Callable[[Tensor, Tensor], Tensor], start: Tensor, size: Tensor) -> Tensor:
    """`step(n, value)` for n down to 1. Terms die out over a few times the root of `size`."""
    size = checked(size, size <= _LARGEST, f"a parameter is over {_LARGEST:g}")
    count = ops.cast(ops.sqrt(ops.maximum(ops.reduce_max(size), 0)) * 9, dtypes.int32) + 90

    def turn(done: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        after = step(ops.cast(count - done, dtypes.float64), value)
        after.set_shape(value.dims)
        return done + 1, after

    result: Tensor = while_loop(lambda done, _: done < count, turn, [0, start])[1]
    return result


def _gamma(a: Any, x: Any, is_upper: bool) -> Tensor:
    dtype, (given_a, given_x) = _wide(a, x)
    is_valid = (given_a > 0) & (given_x >= 0)
    is_inside = is_valid & (given_x > 0) & ops.is_finite(given_a + given_x)
    a, x = (ops.where_v2(is_inside, value, 1) for value in (given_a, given_x))
    is_near = x < a + 1

    def step(n: Tensor, value: Tensor) -> Tensor:
        series, fraction = 1 + value * x / (a + n), x - a + (2 * n - 1) - n * (n - a) / value
        return ops.where_v2(is_near, series, fraction)

    total = _from_far_end(step, ops.where_v2(is_near, 1, x + 200), a)
    side = ops.exp(a * ops.log(x) - x - lgamma(a)) * ops.where_v2(is_near, total / a, 1 / total)
    y = ops.where_v2(ops.equal(is_near, is_upper), 1 - side, side)
    edge = ops.cast(ops.not_equal(given_x > given_a, is_upper), dtypes.float64)
    return ops.cast(ops.where_v2(is_inside, y, ops.where_v2(is_valid, edge, math.nan)), dtype)


@scoped
def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function."""
    return _gamma(a, x, False)


@scoped
def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """1 - igamma(a, x), accurate for large x."""
    return _gamma(a, x, True)


@scoped
def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized incomplete beta function."""
    dtype, (a, b, given) = _wide(a, b, x)
    is_valid = (a > 0) & (b > 0) & (given >= 0) & (given <= 1) & ops.is_finite(a + b)
    is_inside = is_valid & (given > 0) & (given < 1)
    a, b, x = (ops.where_v2(is_inside, value, 0.5) for value in (a, b, given))
    front = ops.exp(a * ops.log(x) + b * ops.log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b))
    is_turned = x > (a + 1) / (a + b + 2)  # the fraction converges fast only below this
    p, q, z = (ops.where_v2(is_turned, *pair) for pair in ((b, a), (a, b), (1 - x, x)))

    def step(n: Tensor, value: Tensor) -> Tensor:
        even = n * (q - n) * z / ((p + 2 * n - 1) * (p + 2 * n))
        odd = (p + (n - 1)) * (p + q + (n - 1)) * z / ((p + (2 * n - 2)) * (p + 2 * n - 1))
        return 1 - odd / (1 + even / value)

    side = front / (p * _from_far_end(step, ops.ones_like(z), ops.maximum(a, b)))
    edge = ops.where_v2(is_valid, ops.round(given), math.nan)
    return ops.cast(ops.where_v2(is_inside, ops.where_v2(is_turned, 1 - side, side), edge), dtype)
