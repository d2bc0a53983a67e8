"""Ops on complex tensors as real ops on their parts, so no gradient rule or back end meets one."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..operation import Operation
from ..primitive import Primitive, same_dtype
from ..scopes import graph_of
from ..site import user_site
from ..tensor import Tensor
from . import pointwise as table
from .collectives import Collective
from .complex_numbers import Complex, parts
from .constants import emit
from .control import IdentityN
from .elementwise import Cast
from .indexing import GatherGrad
from .matrices import root
from .products import MatMul
from .reductions import Prod, Sum, SumTo
from .scattering import ScatterRows
from .sequences import Cumsum
from .shapes import Shape
from .slicing import Pad, StridedSliceGrad
from .state import Accumulate

# With the ops that only move elements, these treat each part by itself.
_SEPARATE = (
    Accumulate,
    Collective,
    Cumsum,
    GatherGrad,
    Pad,
    ScatterRows,
    StridedSliceGrad,
    Sum,
    SumTo,
)
_MOST_MULTIPLIED = 16  # the whole powers that are multiplied out, and so are exact at 0


def _pair(re: Tensor, im: Tensor) -> Tensor:
    return emit(Complex(), re, im)


def _polar(radius: Tensor, angle: Tensor) -> Tensor:
    return _pair(radius * ops.cos(angle), radius * ops.sin(angle))


def _product(times: Primitive, z: Tensor, w: Tensor) -> Tensor:
    (a, b), (c, d), do = parts(z), parts(w), functools.partial(emit, times)
    return _pair(do(a, c) - do(b, d), do(a, d) + do(b, c))


def _scale(a: Tensor, b: Tensor) -> Tensor:
    """Dividing by it keeps the sum of their squares in range."""
    largest = ops.stop_gradient(ops.maximum(abs(a), abs(b)))
    return ops.where_v2((largest > 0) & ops.is_finite(largest), largest, 1)


def _quotient(z: Tensor, w: Tensor) -> Tensor:
    (a, b), (c, d) = parts(z), parts(w)
    scale = _scale(c, d)
    x, y = c / scale, d / scale
    below = c * x + d * y
    return _pair((a * x + b * y) / below, (b * x - a * y) / below)


def _magnitude(z: Tensor) -> Tensor:
    scale = _scale(*(both := parts(z)))
    return scale * root(ops.add_n([ops.square(x / scale) for x in both]), 2)


def _sqrt(z: Tensor) -> Tensor:
    a, b = parts(z)
    larger = ops.sqrt(abs(z) / 2 + ops.where_v2(a < 0, -a, a) / 2)
    smaller = ops.divide_no_nan(b / 2, larger)
    side = 1 - 2 * ops.cast((b < 0) | (1 / b < 0), b.dtype)  # of the cut, where -0 is below
    return ops.where_v2(a < 0, _pair(side * smaller, side * larger), _pair(larger, smaller))


def _power(z: Tensor, w: Tensor) -> Tensor:
    known = w.spec.constant
    if known is not None and w.dims == () and known in range(1, _MOST_MULTIPLIED + 1):
        return functools.reduce(ops.multiply, [z] * int(ops.get_static_value(w).real))
    is_zero = ops.equal(z, 0)
    elsewhere = ops.exp(w * ops.log(ops.where_v2(is_zero, 1, z)))
    at_zero = ops.where_v2(ops.real(w) > 0, ops.zeros_like(w), complex(np.nan, np.nan))
    for n, power in enumerate([ops.ones_like(z), z, z * z]):  # which have derivatives there
        at_zero = ops.where_v2(ops.equal(w, n), power, at_zero)
    return ops.where_v2(is_zero, at_zero, elsewhere)


def _reduced_product(kind: Prod, z: Tensor) -> Tensor:
    """A zero has no angle, so up to two stay in as factors, for the first two derivatives."""
    total, is_zero = functools.partial(emit, Sum(**kind.attrs())), ops.equal(z, 0)
    others, zeros = ops.where_v2(is_zero, 1, z), ops.where_v2(is_zero, z, 0)
    count, one = total(ops.cast(is_zero, "int32")), total(zeros)
    factor = ops.zeros_like(one)
    for n, product in enumerate([ops.ones_like(one), one, (one * one - total(zeros * zeros)) / 2]):
        factor = ops.where_v2(ops.equal(count, n), product, factor)
    return factor * _polar(emit(kind, abs(others)), total(ops.angle(others)))


def _sigmoid(z: Tensor) -> Tensor:
    is_left = ops.real(z) < 0
    small = ops.exp(ops.where_v2(is_left, z, -z))
    return ops.where_v2(is_left, small, 1) / (1 + small)


def _expm1(z: Tensor) -> Tensor:
    a, b = parts(z)
    re = ops.expm1(a) * ops.cos(b) - 2 * ops.square(ops.sin(b / 2))
    return _pair(re, ops.exp(a) * ops.sin(b))


def _log1p(z: Tensor) -> Tensor:
    a, b = parts(z)
    near = ops.log1p(a * (a + 2) + b * b) / 2
    return _pair(ops.where_v2(abs(z) < 0.5, near, ops.log(abs(z + 1))), ops.atan2(b, a + 1))


def _tanh(z: Tensor) -> Tensor:
    a, b = parts(z)
    slope, cos, sin = ops.tanh(a), ops.cos(b), ops.sin(b)
    return _pair(slope * cos, sin) / _pair(cos, slope * sin)


def _sin(z: Tensor) -> Tensor:
    a, b = parts(z)
    return _pair(ops.sin(a) * ops.cosh(b), ops.cos(a) * ops.sinh(b))


def _cos(z: Tensor) -> Tensor:
    a, b = parts(z)
    return _pair(ops.cos(a) * ops.cosh(b), -ops.sin(a) * ops.sinh(b))


def _sign(z: Tensor) -> Tensor:
    size = abs(z)
    return _pair(*[ops.divide_no_nan(x, size) for x in parts(z)])


def _equal(z: Tensor, w: Tensor) -> Tensor:
    (a, b), (c, d) = parts(z), parts(w)
    return ops.equal(a, c) & ops.equal(b, d)


def _cast(kind: Cast, z: Tensor) -> Tensor:
    if kind.dtype.is_complex:
        return _pair(*[ops.cast(x, kind.dtype.real_dtype) for x in parts(z)])
    if kind.dtype.is_bool:
        return ops.not_equal(z, 0)
    problem = (
        f"a cast of '{z.name}' to {kind.dtype} drops its imaginary part; `real` is meant for that"
    )
    warnings.warn_explicit(problem, np.exceptions.ComplexWarning, *user_site())
    return ops.cast(ops.real(z), kind.dtype)


_POINTWISE: dict[Primitive, Callable[..., Tensor]] = {
    table.MUL: functools.partial(_product, table.MUL),
    table.DIV: _quotient,
    table.POW: _power,
    table.EQUAL: _equal,
    table.NOT_EQUAL: lambda z, w: ~_equal(z, w),
    table.ABS: _magnitude,
    table.SIGN: _sign,
    table.SQUARE: lambda z: z * z,
    table.SQRT: _sqrt,
    table.RSQRT: lambda z: 1 / _sqrt(z),
    table.EXP: lambda z: _polar(ops.exp(ops.real(z)), ops.imag(z)),
    table.EXPM1: _expm1,
    table.LOG: lambda z: _pair(ops.log(abs(z)), ops.angle(z)),
    table.LOG1P: _log1p,
    table.TANH: _tanh,
    table.SIGMOID: _sigmoid,
    table.SIN: _sin,
    table.COS: _cos,
}
_BY_CLASS: dict[type, Callable[..., Tensor]] = {
    Cast: _cast,
    MatMul: _product,
    Prod: _reduced_product,
    Shape: lambda kind, z: emit(kind, parts(z)[0]),
}


def _is_separate(kind: Primitive) -> bool:
    is_linear = kind in (table.ADD, table.SUB, table.NEG, table.SELECT)
    return is_linear or isinstance(kind, _SEPARATE) or kind.moved_operands != 0


def _separately(kind: Primitive, *inputs: Tensor) -> list[Tensor]:
    sides = zip(*[parts(x) if x.dtype.is_complex else [x, x] for x in inputs], strict=True)
    return list(map(_pair, *[graph_of([]).add_op(kind, side).outputs for side in sides]))


def expanded(kind: Primitive, inputs: Sequence[Tensor], name: str | None) -> Operation | None:
    """The op that ends a primitive's formula, or None if it takes complex tensors whole or not at all."""
    formula: Any = _POINTWISE.get(kind)
    if type(kind) in _BY_CLASS:
        formula = functools.partial(_BY_CLASS[type(kind)], kind)
    elif _is_separate(kind) and not kind.forwards:
        formula = functools.partial(_separately, kind)
    if formula is None:
        return None
    is_data = kind.is_elementwise or isinstance(kind, MatMul)
    same_dtype(
        [x.spec for x in inputs if x.dtype.is_differentiable or (is_data and x.dtype.is_integer)]
    )
    with graph_of([]).name_scope(name or kind.type) as scope:
        results = formula(*inputs)
        return graph_of([]).add_op(
            IdentityN(), [results] if isinstance(results, Tensor) else results, scope
        )
