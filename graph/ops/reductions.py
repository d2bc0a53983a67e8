"""Reductions over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import resolve_axes, resolve_axis, show
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch, later
from ..ir.expr import literal
from ..ir.operand import Operand, full, reduce
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, either, emit, static_int, static_ints
from .elementwise import Pointwise, cast, converted, widened
from .pointwise import (
    ABS,
    ADD,
    AND,
    DIV,
    EQUAL,
    FLOOR_DIV,
    MAXIMUM,
    MINIMUM,
    MUL,
    NOT_EQUAL,
    OR,
    SELECT,
    SIGN,
)
from .shapes import iota
from .views import ExpandDims

__all__ = [
    "argmax", "argmin", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum",
]  # fmt: skip

# NumPy adds down a column one element at a time, which loses too much past this length.
_LONG = 4096


def _cases(types: Sequence[DType] = dtypes.NUMBERS, **more: Any) -> list[Case]:
    return [
        Case((3, 4, 5), axes=(0, -1), dtypes=types, **more),
        Case((2, 37, 3), axes=(1,), keep_dims=True, dtypes=types[:3], **more),
        Case((5, 70), dtypes=types[:3], **more),
        Case((3, 0), axes=(1,), dtypes=types[:3], **more),
    ]


@dataclass(frozen=True, eq=False)
class _Reduction(Primitive):
    axes: tuple[int, ...] | None = None  # None is all
    keep_dims: bool = False

    method: ClassVar[str]
    combine: ClassVar[Pointwise]
    accepts: ClassVar[Sequence[DType]] = dtypes.NUMBERS

    def identity(self, dtype: DType) -> Any:
        raise NotImplementedError

    def _reduced(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        axes = resolve_axes(self.axes, len(dims))
        if self.keep_dims:
            return tuple(1 if axis in axes else size for axis, size in enumerate(dims))
        return tuple(size for axis, size in enumerate(dims) if axis not in axes)

    def infer(self, x: Spec) -> Spec:
        same_dtype([x], self.accepts)
        if x.shape is None:
            return x.with_shape(() if self.axes is None and not self.keep_dims else None)
        return x.with_shape(self._reduced(x.shape))

    def reference(self, xp: Any, x: Array) -> Array:
        if not x.size:
            wide = dtypes.accumulator(as_dtype(x.dtype))
            return xp.full(self._reduced(x.shape), self.identity(wide), wide.numpy).astype(x.dtype)
        return (
            x.copy() if self.axes == () else self._nonempty(widened(x)).astype(x.dtype, copy=False)
        )

    def _nonempty(self, x: Array) -> Array:
        return getattr(x, self.method)(axis=self.axes, keepdims=self.keep_dims)

    def _lower_wide(self, x: Operand) -> Operand:
        wide = converted(x, dtypes.accumulator(x.dtype))
        identity = literal(self.identity(wide.dtype), wide.dtype)
        total = reduce(wide, resolve_axes(self.axes, len(x.shape)), self.combine.function, identity)
        return total.reshape(self._reduced(x.shape))

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked(axes=tuple(map(later, resolve_axes(self.axes, batch.rank()))))

    def lower(self, x: Operand) -> Operand:
        return converted(self._lower_wide(x), x.dtype)

    def aligned(self, y: Tensor) -> Tensor:
        """A result with the reduced axes put back, so that it broadcasts against the input."""
        return y if self.keep_dims or not self.axes else emit(ExpandDims(self.axes), y)

    def _total(self, x: Tensor) -> Tensor:
        return emit(Sum(self.axes, True), x)


@primitive(*_cases(), Case((3, 4), axes=()), Case((2, 9001), axes=(1,)), Case((5003, 2), axes=(0,)))
class Sum(_Reduction):
    combine = ADD

    def identity(self, dtype: DType) -> Any:
        return 0

    def _nonempty(self, x: Array) -> Array:
        wide = x.dtype
        if x.size > _LONG and x.dtype.kind == "f" and self._extent(x.shape) > _LONG:
            wide = np.float64
        return x.sum(axis=self.axes, keepdims=self.keep_dims, dtype=wide)

    def _extent(self, shape: Sequence[int]) -> int:
        return math.prod(shape if self.axes is None else [shape[axis] for axis in self.axes])

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [ops.broadcast_to(self.aligned(vjp.dy), ops.shape(x))]


@primitive(*_cases(), Case((70001,), domain=(1, 3)))
class Mean(Sum):
    """The mean of integers is summed in 64 bits, and truncates towards zero."""

    def reference(self, xp: Any, x: Array) -> Array:
        extent = self._extent(x.shape)
        if x.dtype.kind in "iu":
            total = super().reference(xp, x.astype(x.dtype.kind + "8"))
            return (xp.sign(total) * (xp.abs(total) // max(extent, 1))).astype(x.dtype)
        total = self._nonempty(widened(x)) if x.size else super().reference(xp, widened(x))
        return (total / extent).astype(x.dtype, copy=False)

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        wide = dtypes.accumulator(x.dtype)
        extent = cast(
            ops.size(x, out_type=dtypes.int64) / ops.size(vjp.y, out_type=dtypes.int64), wide
        )
        return super().gradient(replace(vjp, dys=[cast(cast(vjp.dy, wide) / extent, x.dtype)]))

    def lower(self, x: Operand) -> Operand:
        extent = self._extent(x.shape)
        if x.dtype.is_floating:
            total = self._lower_wide(x)
            return converted(DIV.lower(total, full((), extent, total.dtype)), x.dtype)
        total = self._lower_wide(converted(x, as_dtype(np.dtype(x.dtype.kind + "8"))))
        count = full((), max(extent, 1), total.dtype)
        mean = MUL.lower(SIGN.lower(total), FLOOR_DIV.lower(ABS.lower(total), count))
        return converted(mean, x.dtype)


@primitive(
    *_cases(domain=(0.8, 1.2)), Case(np.array([[2, 0, 3], [0, 0, 5]], np.float64), axes=(1,))
)
class Prod(_Reduction):
    combine = MUL

    def identity(self, dtype: DType) -> Any:
        return 1

    def _nonempty(self, x: Array) -> Array:
        return x.prod(axis=self.axes, keepdims=self.keep_dims, dtype=x.dtype)

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        # The product of the others, with zeros and infinities kept out of the division. A lone other
        # zero stays in as a factor, which keeps the second derivative right.
        if x.dtype is not dtypes.float64:  # whose range the whole product is less likely to leave
            wide_dy, wide_x = cast(vjp.dy, dtypes.float64), cast(x, dtypes.float64)
            (dx,) = self.gradient(replace(vjp, inputs=[wide_x], dys=[wide_dy]))
            return [cast(dx, x.dtype)]
        is_zero, is_finite = ops.equal(x, 0), ops.is_finite(x)

        def others(flags: Tensor) -> Tensor:
            counted = cast(flags, dtypes.int32)
            return self._total(counted) - counted

        zeros, count = ops.where_v2(is_zero, x, 0), others(is_zero)
        factor = ops.where_v2(ops.equal(count, 1), self._total(zeros) - zeros, 0)
        factor = ops.where_v2(ops.equal(count, 0), 1, factor)
        factor *= ops.where_v2(others(~is_finite) > 0, np.inf, ops.ones([], x.dtype))
        factor = ops.where_v2(others(ops.is_nan(x)) > 0, np.nan, factor)
        signs = 1 - 2 * cast(x < 0, x.dtype)
        plain = ops.where_v2(is_finite & ~is_zero, x, signs)
        whole, logarithms = emit(Prod(self.axes, True), plain), ops.log(abs(plain))
        by_logarithms = ops.exp(self._total(logarithms) - logarithms) * signs
        by_logarithms *= emit(Prod(self.axes, True), signs)
        is_in_range = (abs(whole) > 1e-290) & ops.is_finite(whole)
        return [
            self.aligned(vjp.dy) * factor * ops.where_v2(is_in_range, whole / plain, by_logarithms)
        ]


@primitive(*_cases(), Case([[1, np.nan, 3], [-np.inf, -np.inf, -np.inf]], axes=(1,)))
class Max(_Reduction):
    method, combine = "max", MAXIMUM

    def identity(self, dtype: DType) -> Any:
        return -np.inf if dtype.is_floating else dtype.min

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        winners = cast(ops.equal(x, self.aligned(vjp.y)), x.dtype)
        return [winners * (self.aligned(vjp.dy) / self._total(winners))]


@primitive(*_cases())
class Min(Max):
    method, combine = "min", MINIMUM

    def identity(self, dtype: DType) -> Any:
        return np.inf if dtype.is_floating else dtype.max


@primitive(*_cases([dtypes.bool_]))
class All(_Reduction):
    method, combine, accepts = "all", AND, [dtypes.bool_]

    def identity(self, dtype: DType) -> Any:
        return True


@primitive(*_cases([dtypes.bool_]))
class AnyTrue(All):
    method, combine = "any", OR

    def identity(self, dtype: DType) -> Any:
        return False


@primitive(Case((4, 3, 5), [3, 1]), Case((2, 3), [2, 3]), Case((0,), []))
class SumTo(Primitive):
    """Undo a broadcast, by shapes that may be known only at run time."""

    static_operands = slice(1, 2)
    is_view = True

    def infer(self, x: Spec, shape: Spec) -> Spec:
        wanted = shape.as_shape()
        if not algebra.compatible(algebra.broadcast(x.shape, wanted), x.shape):
            raise ShapeError(f"shape {show(x.shape)} is no broadcast of {show(wanted)}")
        return x.with_shape(wanted)

    @staticmethod
    def _sum(shape: Sequence[int], wanted: Sequence[int]) -> Sum:
        padded = [1] * (len(shape) - len(wanted)) + list(wanted)
        return Sum(tuple(axis for axis, size in enumerate(shape) if size != padded[axis]))

    def reference(self, xp: Any, x: Array, shape: Array) -> Array:
        wanted = tuple(shape.tolist())
        return (
            x if wanted == x.shape else self._sum(x.shape, wanted).reference(xp, x).reshape(wanted)
        )

    def gradient(self, vjp: Vjp) -> Gradients:
        x, _ = vjp.inputs
        return vjp.only_first(ops.broadcast_to(vjp.dy, ops.shape(x)))

    def batch(self, batch: Batch) -> list[Tensor]:
        x, shape = batch.inputs
        ones = ops.ones([batch.rank() - ops.size(shape)], shape.dtype)
        (total,) = batch.apply(x, batch.leading(ops.concat([ones, shape], 0)))
        return [ops.reshape(total, batch.leading(shape))]

    def lower(self, x: Operand, shape: Operand) -> Operand:
        wanted = tuple(shape.value.tolist())
        return x if wanted == x.shape else self._sum(x.shape, wanted).lower(x).reshape(wanted)


def sum_like(x: Tensor, like: Tensor) -> Tensor:
    """Sum `x`, whose shape is a broadcast of the shape of `like`, down to that shape."""
    if x.dims == like.dims and algebra.is_defined(x.dims):
        return x
    return emit(SumTo(), x, ops.shape(like))


@primitive(
    Case((3, 40, 2), axis=1, dtypes=dtypes.NUMBERS),
    Case([[2, 5, 5], [1, np.nan, np.nan]], axis=-1, output_type=dtypes.int32),
)
class ArgMax(Primitive):
    """The first of equal extremes wins, and a NaN beats any number."""

    axis: int = 0
    output_type: DType = dtypes.int64
    extreme: ClassVar[type[Max]] = Max

    def infer(self, x: Spec) -> Spec:
        same_dtype([x], dtypes.NUMBERS)
        result = Spec(self.output_type, self.extreme((self.axis,)).infer(x).shape)
        same_dtype([result], dtypes.INTEGERS)
        if x.shape is not None and x.shape[self.axis] == 0:
            raise ShapeError(f"axis {self.axis} of {show(x.shape)} is empty")
        return result

    def reference(self, xp: Any, x: Array) -> Array:
        x = widened(x)
        found = getattr(x, "arg" + self.extreme.method)(axis=self.axis)
        if xp is not np and x.dtype.kind == "f":  # CuPy takes any one of several NaNs
            is_nan = xp.isnan(x)
            found = xp.where(is_nan.any(axis=self.axis), is_nan.argmax(axis=self.axis), found)
        return found.astype(self.output_type.numpy)

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, x: Operand) -> Operand:
        axis = resolve_axis(self.axis, len(x.shape))
        size, best = x.shape[axis], self.extreme((axis,), True).lower(x)
        wins = OR.lower(EQUAL.lower(x, best), NOT_EQUAL.lower(x, x))
        dtype = dtypes.int32 if size <= dtypes.int32.max else dtypes.int64
        places = converted(iota(size), dtype).reshape((size,) + (1,) * (len(x.shape) - axis - 1))
        first = Min((axis,)).lower(SELECT.lower(wins, places, full((), size, dtype)))
        return converted(first, self.output_type)


@primitive(Case((3, 40), axis=0), Case([0, -0.0, 1]))
class ArgMin(ArgMax):
    extreme = Min


class Reducer(Protocol):
    def __call__(
        self,
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor: ...


def _reducer(build: Callable[..., Tensor], doc: str) -> Reducer:
    def function(
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = either("axis", axis, "reduction_indices", reduction_indices)
        keep = bool(either("keepdims", keepdims, "keep_dims", keep_dims))
        axes = None if axis is None else static_ints(axis, "axis")
        return build(convert_to_tensor(input_tensor), axes, keep, name)

    function.__doc__ = f"{doc} over `axis`, or over all axes."
    return function


def _plain(kind: type[_Reduction]) -> Callable[..., Tensor]:
    return lambda x, axes, keep, name: emit(kind(axes, keep), x, name=name)


def _logsumexp(x: Tensor, axes: tuple[int, ...] | None, keep: bool, name: str | None) -> Tensor:
    with name_scope(name, "ReduceLogSumExp", [x]) as name:
        top = ops.stop_gradient(emit(Max(axes, keep), x))
        shift = ops.where_v2(ops.is_finite(top), top, 0)
        total = Sum(axes, keep)
        return ops.add(ops.log(emit(total, ops.exp(x - total.aligned(shift)))), shift, name=name)


reduce_sum = _reducer(_plain(Sum), "The sum")
reduce_mean = _reducer(_plain(Mean), "The mean")
reduce_prod = _reducer(_plain(Prod), "The product")
reduce_max = _reducer(_plain(Max), "The maximum")
reduce_min = _reducer(_plain(Min), "The minimum")
reduce_all = _reducer(_plain(All), "Whether all are true")
reduce_any = _reducer(_plain(AnyTrue), "Whether any is true")
reduce_logsumexp = _reducer(_logsumexp, "log(sum(exp(x))), without overflow,")


def _position(kind: type[ArgMax], x: Any, axis: Any, output_type: Any, name: str | None) -> Tensor:
    along = kind(0 if axis is None else static_int(axis, "axis"), as_dtype(output_type))
    return emit(along, convert_to_tensor(x), name=name)


def argmax(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """The position of the first maximum along an axis, by default the first axis."""
    return _position(ArgMax, input, either("axis", axis, "dimension", dimension), output_type, name)


def argmin(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """The position of the first minimum along an axis, by default the first axis."""
    return _position(ArgMin, input, either("axis", axis, "dimension", dimension), output_type, name)
