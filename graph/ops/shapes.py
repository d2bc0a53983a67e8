"""Ops that read a shape, or that build a tensor from one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import NotSymbolic, as_size, size_array
from .. import ops
from ..batching import Batch
from ..ir import expr
from ..ir.operand import Operand, from_body
from ..ir.stage import element
from ..primitive import Case, Gradients, Primitive, Vjp, from_host, primitive, same_dtype
from ..scopes import graph_of, name_scope
from ..tensor import Symbolic, Tensor
from .constants import constant, convert_to_tensor, emit, integers, tensors, zero_of
from .elementwise import Cast, cast, converted
from .pointwise import ADD, MUL

__all__ = ["fill", "ones", "ones_like", "range", "rank", "shape", "size", "zeros", "zeros_like"]


@primitive(Case((2, 0, 3)), Case((), out_type=dtypes.int64))
class Shape(Primitive):
    """Inference always finds its value from the real shapes, so nothing is left to compile."""

    out_type: DType = dtypes.int32
    reads_shape_only = True

    def infer(self, x: Spec) -> Spec:
        same_dtype([Spec(self.out_type, ())], [dtypes.int32, dtypes.int64])
        if x.shape is None:
            return Spec(self.out_type, (None,))
        if any(size and size > self.out_type.max for size in x.shape):
            raise ShapeError(f"a size of {algebra.show(x.shape)} does not fit in {self.out_type}")
        sizes = size_array([1 if size is None else size for size in x.shape], self.out_type.numpy)
        known = np.array([size is not None for size in x.shape], bool)
        return Spec(self.out_type, sizes.shape, sizes, known)

    def reference(self, xp: Any, x: Array) -> Array:
        return np.array(x.shape, self.out_type.numpy)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None]

    @property
    def can_lower(self) -> bool:
        return True

    def batch(self, batch: Batch) -> list[Tensor]:
        return [batch.apply(*batch.inputs)[0][1:]]  # which is the same for all


@primitive(
    Case(*map(np.int32, [3, 200, 2])),
    Case(*map(np.float32, [1, -9, -0.125])),
    Case(*map(np.int64, [4, 4, 1])),
)
class Range(Primitive):
    static_operands = slice(0, 3)

    def infer(self, *bounds: Spec) -> Spec:
        dtype = same_dtype(bounds, dtypes.FLOATS + dtypes.SIGNED)
        if any(bound.rank for bound in bounds):
            raise ShapeError("needs a scalar start, limit and delta")
        values = [bound.constant for bound in bounds]
        return Spec(dtype, (None if any(v is None for v in values) else self._length(*values),))

    @staticmethod
    def _length(start: Array, limit: Array, delta: Array) -> int:
        if "O" in (start.dtype.kind, limit.dtype.kind) and delta:
            floats = [x for x in (start, limit, delta) if x.dtype.kind == "f"]
            if not all(abs(x) <= 1 << 22 and x % 1 == 0 for x in floats):
                raise NotSymbolic("the length of a range depends on how floats round")
            span, step = as_size(limit) - as_size(start), int(delta)
            span = span if step > 0 else -span
            if span < 0:
                raise ShapeError(f"cannot step from {start} to {limit} by {delta}")
            return (span + abs(step) - 1) // abs(step)
        if start.dtype.kind == "i":
            steps = -((int(start) - int(limit)) // int(delta)) if delta else math.nan
        else:
            with np.errstate(all="ignore"):
                steps = float((limit - start) / delta)
        if not math.isfinite(steps) or (start != limit and (limit > start) != (delta > 0)):
            raise ShapeError(f"cannot step from {start} to {limit} by {delta}")
        return math.ceil(steps)

    def reference(self, xp: Any, start: Array, limit: Array, delta: Array) -> Array:
        steps = xp.arange(self._length(start, limit, delta), dtype=np.int64)
        steps = Cast(as_dtype(start.dtype)).reference(xp, steps)
        offsets = MUL.reference(xp, steps, from_host(xp, delta))
        return ADD.reference(xp, offsets, from_host(xp, start))

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None] * len(vjp.inputs)

    def lower(self, start: Operand, limit: Operand, delta: Operand) -> Operand:
        steps = converted(iota(self._length(start.value, limit.value, delta.value)), start.dtype)
        return ADD.lower(MUL.lower(steps, delta), start)


def iota(length: int) -> Operand:
    return from_body((length,), expr.position(element(length)))


def _symbolic(value: Any) -> Symbolic:
    """A variable's static shape can be had without reading it."""
    return value if isinstance(value, Symbolic) else convert_to_tensor(value)


def _known(value: Any, dtype: Any, beside: Symbolic, name: str) -> Tensor:
    with graph_of([beside]).as_default():
        return constant(value, dtype, name=name)


def shape(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    """The shape as a vector. It is a constant if the static shape is fully known."""
    x = _symbolic(input)
    if algebra.is_defined(x.dims):
        return _known(x.dims, out_type, x, name or "Shape")
    return emit(Shape(as_dtype(out_type)), x.as_tensor(), name=name)


def size(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    """The number of elements."""
    x = _symbolic(input)
    if algebra.is_defined(x.dims):
        return _known(algebra.count(x.dims), out_type, x, name or "Size")
    return ops.reduce_prod(shape(x, out_type=out_type), name=name or "Size")


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    x = _symbolic(input)
    if x.dims is not None:
        return _known(len(x.dims), dtypes.int32, x, name or "Rank")
    return size(shape(x), name=name or "Rank")


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor of shape `dims` whose every element is the scalar `value`."""
    with graph_of([dims, value]).as_default():
        value = convert_to_tensor(value)
        if value.spec.rank:
            raise ShapeError(f"fill needs a scalar value, but got {value.spec}")
        return ops.broadcast_to(value, integers(dims), name=name or "Fill")


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return fill(shape, zero_of(as_dtype(dtype)), name or "zeros")


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return fill(shape, np.ones((), as_dtype(dtype).numpy), name or "ones")


def zeros_like(tensor: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of `tensor`."""
    x = _symbolic(tensor)
    return zeros(shape(x), dtype or x.dtype, name or "zeros_like")


def ones_like(tensor: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones in the shape of `tensor`."""
    x = _symbolic(tensor)
    return ones(shape(x), dtype or x.dtype, name or "ones_like")


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """The numbers from `start` up to but not including `limit`. Alone, `start` is the limit."""
    bounds: list[Any] = [0, start, delta] if limit is None else [start, limit, delta]
    with name_scope(name, "range", bounds) as name:
        if dtype is None:
            widening = [*dtypes.INTEGERS, dtypes.bfloat16, *dtypes.FLOATS]
            dtype = max((tensors(bound)[0].dtype for bound in bounds), key=widening.index)
        bounds = [cast(b, dtype) if isinstance(b, Symbolic) else constant(b, dtype) for b in bounds]
        return emit(Range(), *bounds, name=name)
