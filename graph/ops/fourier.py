"""Discrete Fourier transforms of real and imaginary parts.

Compiled, a short one is a matrix product, and a long one is cut into short ones (Cooley and Tukey).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import graph_of
from ..tensor import Tensor
from .complex_numbers import Complex, ComplexParts
from .constants import emit
from .elementwise import converted
from .indexing import GatherV2
from .joining import ConcatV2, Split
from .pointwise import ABS, ADD, COS, FLOOR_MOD, LESS, MUL, NEG, SELECT, SIN, SUB
from .products import MatMul
from .shapes import iota
from .slicing import StridedSlice, surround
from .views import Transpose, as_matrix

Pair: TypeAlias = tuple[Operand, ...]  # the real and the imaginary parts

_WIDE = [dtypes.float32, dtypes.float64]
_SHORT, _SHORT_REAL, _SHORT_PRIME = 64, 128, 256  # the longest that are one product
_MOST_FACTOR = 32
_WHOLE = (None, None, None)


def _roots(exponents: Operand, n: int, sign: int, dtype: DType) -> Pair:
    """exp(sign * 2 pi i * exponents / n), looked up among the n values that it has."""
    step = full((), sign * 2 * math.pi / n, dtypes.float64)
    angles = MUL.lower(converted(iota(n), step.dtype), step)
    places = FLOOR_MOD.lower(exponents, full((), n, dtypes.int64))

    def picked(x: Operand) -> Operand:
        is_rounding = LESS.lower(ABS.lower(x), full((), 1e-15, x.dtype))
        table = converted(SELECT.lower(is_rounding, full((), 0, x.dtype), x), dtype)
        return GatherV2().lower(table, places)

    return picked(COS.lower(angles)), picked(SIN.lower(angles))


def _grid(rows: int, columns: int) -> Operand:
    return MUL.lower(iota(rows).reshape((rows, 1)), iota(columns))


def _times(z: Pair, w: Pair) -> Pair:
    ac, ad, bc, bd = (MUL.lower(x, y) for x in z for y in w)
    return SUB.lower(ac, bd), ADD.lower(ad, bc)


def _reshaped(z: Pair, *shape: int) -> Pair:
    return tuple(x.reshape(shape) for x in z)


def _stacked(z: Pair, axis: int) -> Operand:
    return ConcatV2(axis).lower(*_reshaped(z, *z[0].shape[:axis], 1, *z[0].shape[axis:]))


def _first(z: Pair, count: int) -> Pair:
    return tuple(StridedSlice((_WHOLE, (None, count, None))).lower(x) for x in z)


def _padded(z: Pair, n: int) -> Pair:
    (outer, _, inner), zero = z[0].shape, full((), 0, z[0].dtype)
    return tuple(surround(x, (0, 0, 0), (outer, n, inner), zero) for x in z)


def _transform(z: Pair, sign: int) -> Pair:
    """Along the middle one of three axes."""
    (outer, n, inner), dtype = z[0].shape, z[0].dtype
    n = operator.index(n)
    factors = [k for k in range(2, math.isqrt(n) + 1) if n % k == 0] if n > _SHORT else []
    if not factors:
        return _by_product(z, sign) if n <= _SHORT_PRIME else _by_convolution(z, sign)
    a = max([k for k in factors if k <= _MOST_FACTOR], default=factors[0])
    b = n // a
    z = _reshaped(_transform(_reshaped(z, outer, a, b * inner), sign), outer, a, b, inner)
    z = _times(z, _reshaped(_roots(_grid(a, b), n, sign, dtype), a, b, 1))
    z = _reshaped(_transform(_reshaped(z, outer * a, b, inner), sign), outer, a, b, inner)
    return _reshaped(tuple(map(Transpose((0, 2, 1, 3)).lower, z)), outer, n, inner)


def _by_product(z: Pair, sign: int) -> Pair:
    """Each place has its two parts side by side, which is how the product before has left them."""
    outer, n, inner = z[0].shape
    cos, sin = _roots(_grid(n, n), n, sign, z[0].dtype)
    rows = _stacked((cos, NEG.lower(sin)), 2), _stacked((sin, cos), 2)
    matrix, x = as_matrix(_stacked(rows, 1), 2), _stacked(z, 2)
    if inner == 1:
        y = MatMul(transpose_b=True).lower(as_matrix(x, 1), matrix)
    else:
        y = MatMul().lower(matrix, x.reshape((outer, 2 * n, inner)))
    return _reshaped(Split(2, 2).lower(y.reshape(x.shape)), outer, n, inner)


def _by_convolution(z: Pair, sign: int) -> Pair:
    """For a long prime length: a convolution with a chirp, by transforms of a power of two (Bluestein)."""
    n, dtype = z[0].shape[1], z[0].dtype
    size = 1 << (2 * n).bit_length()

    def chirp(places: Operand, sign: int) -> Pair:
        return _reshaped(_roots(MUL.lower(places, places), 2 * n, sign, dtype), 1, places.size, 1)

    ahead, length = iota(size), full((), size, dtypes.int64)
    around = SELECT.lower(
        LESS.lower(ahead, full((), n, ahead.dtype)), ahead, SUB.lower(length, ahead)
    )
    signal = _transform(_padded(_times(z, chirp(iota(n), sign)), size), -1)
    product = _times(signal, _transform(chirp(around, -sign), -1))
    found = _times(_first(_transform(product, 1), n), chirp(iota(n), sign))
    return tuple(MUL.lower(x, full((), 1 / size, dtype)) for x in found)


def _real_matrix(n: int, dtype: DType) -> Operand:
    """Its columns give the real parts of the first half, and then the imaginary parts."""
    return ConcatV2(1).lower(*_roots(_grid(n, n // 2 + 1), n, -1, dtype))


def _length(x: Spec, axis: int) -> int | None:
    same_dtype([x], _WIDE)
    return None if x.shape is None else x.shape[algebra.resolve_axis(axis, len(x.shape))]


def _work(x: Spec, length: int) -> int:
    return 8 * math.prod(x.sizes) * min(length, _SHORT)


@primitive(
    *[Case(shape, shape, dtypes=_WIDE) for shape in [(3, 12), (2, 70), (257,)]],
    Case((2, 5, 3), (2, 5, 3), axis=1, inverse=True, is_scaled=True, dtypes=_WIDE),
)
class FFT(Primitive):
    axis: int = -1
    inverse: bool = False
    is_scaled: bool = False  # by 1 / length

    def infer(self, re: Spec, im: Spec) -> tuple[Spec, Spec]:
        z = Spec(same_dtype([re, im]), algebra.merge(re.shape, im.shape))
        _length(z, self.axis)
        return z, z

    def reference(self, xp: Any, re: Array, im: Array) -> tuple[Array, Array]:
        z = Complex().reference(xp, re, im)
        if z.size:
            norm = "backward" if self.is_scaled == self.inverse else "forward"
            z = (xp.fft.ifft if self.inverse else xp.fft.fft)(z, axis=self.axis, norm=norm)
        return ComplexParts().reference(xp, z)

    def gradient(self, vjp: Vjp) -> Gradients:
        return graph_of([]).add_op(replace(self, inverse=not self.inverse), vjp.filled()).outputs

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, re: Operand, im: Operand) -> Pair:
        if not re.size:
            return re, im
        axis = self.axis % len(re.shape)
        sizes = math.prod(re.shape[:axis]), re.shape[axis], math.prod(re.shape[axis + 1 :])
        z = _transform(_reshaped((re, im), *sizes), 2 * self.inverse - 1)
        scale = full((), 1 / sizes[1] if self.is_scaled else 1, re.dtype)
        return tuple(MUL.lower(x, scale).reshape(re.shape) for x in z)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return _work(operands[0], operands[0].sizes[self.axis])


@primitive(*[Case(shape, dtypes=_WIDE) for shape in [(3, 8), (2, 7), (2, 135)]])
class RFFT(Primitive):
    """The first half of the transform of real rows. The rest is its conjugate."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        n = _length(x, -1)
        return (x.with_shape(x.shape and (*x.shape[:-1], None if n is None else n // 2 + 1)),) * 2

    def reference(self, xp: Any, x: Array) -> tuple[Array, Array]:
        if not x.size:
            shape = (*x.shape[:-1], x.shape[-1] // 2 + 1)
            return xp.zeros(shape, x.dtype), xp.zeros(shape, x.dtype)
        return ComplexParts().reference(xp, xp.fft.rfft(x))

    def gradient(self, vjp: Vjp) -> Gradients:
        return [emit(RFFTGrad(), *vjp.filled(), ops.shape(vjp.inputs[0])[-1])]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def lower(self, x: Operand) -> Pair:
        n = operator.index(x.shape[-1])
        shape, rows = (*x.shape[:-1], n // 2 + 1), as_matrix(x, -1)
        if not x.size:
            return (full(shape, 0, x.dtype),) * 2
        if n <= _SHORT_REAL:
            both = MatMul().lower(rows, _real_matrix(n, x.dtype))
            return _reshaped(Split(1, 2).lower(both), *shape)
        z = _reshaped((rows, full(rows.shape, 0, x.dtype)), *rows.shape, 1)
        return _reshaped(_first(_transform(z, -1), shape[-1]), *shape)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return _work(results[0], operands[0].sizes[-1])


@primitive(
    *[Case((2, n // 2 + 1), (2, n // 2 + 1), np.int32(n), dtypes=_WIDE) for n in (8, 7, 130)]
)
class RFFTGrad(Primitive):
    """The real part of the inverse transform of rows that zeros bring to a given length."""

    static_operands = slice(2, 3)

    def infer(self, re: Spec, im: Spec, length: Spec) -> Spec:
        z, (n,) = FFT().infer(re, im)[0], length.as_shape() or (None,)
        if None not in (n, half := _length(z, -1)) and half != (n or 0) // 2 + 1:
            raise ShapeError(f"a length of {n} does not have {half} frequencies")
        return z.with_shape(z.shape and (*z.shape[:-1], n))

    def reference(self, xp: Any, re: Array, im: Array, length: Array) -> Array:
        if not (re.size and (n := int(length))):
            return xp.zeros((*re.shape[:-1], int(length)), re.dtype)
        z = Complex().reference(xp, re, im)
        return xp.fft.ifft(z, n, norm="forward").real.copy()

    def gradient(self, vjp: Vjp) -> Gradients:
        return [*graph_of([]).add_op(RFFT(), [vjp.dy]).outputs, None]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def lower(self, re: Operand, im: Operand, length: Operand) -> Operand:
        n, rows = operator.index(length.value.item()), (as_matrix(re, -1), as_matrix(im, -1))
        shape = (*re.shape[:-1], n)
        if not (re.size and n):
            return full(shape, 0, re.dtype)
        if n <= _SHORT_REAL:
            matrix = _real_matrix(n, re.dtype)
            return MatMul(transpose_b=True).lower(ConcatV2(1).lower(*rows), matrix).reshape(shape)
        return _transform(_padded(_reshaped(rows, *rows[0].shape, 1), n), 1)[0].reshape(shape)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return _work(operands[0], results[0].sizes[-1])
