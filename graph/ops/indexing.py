"""Reading and adding at positions that are known only at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims, resolve_axis
from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from ...shape.symbolic import is_symbolic
from .. import ops
from ..batching import Batch
from ..ir import expr
from ..ir.index import Index, flatten
from ..ir.operand import Operand, Requirement, compute, full, scatter
from ..primitive import Case, CheckFailed, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import name_scope
from ..tensor import Symbolic, Tensor
from .constants import convert_to_tensor, emit, integers
from .elementwise import converted, widened
from .pointwise import AND, GREATER_EQUAL, LESS, MAXIMUM, MINIMUM, MUL
from .views import ExpandDims, Transpose, as_matrix

__all__ = ["one_hot"]


def check_range(indices: Array, size: int, what: str) -> None:
    """NumPy wraps negative indices and CuPy wraps all, so references check for themselves."""
    if indices.size:
        for extreme in (int(indices.min()), int(indices.max())):
            if not 0 <= extreme < size:
                raise CheckFailed(f"{what} is out of range: {extreme} is not in [0, {size})")


def require_range(indices: Operand, size: int, what: str) -> list[Requirement]:
    wide = converted(indices, dtypes.int64)
    low, high = (full((), bound, dtypes.int64) for bound in (0, size))
    inside = AND.lower(GREATER_EQUAL.lower(wide, low), LESS.lower(wide, high))
    detail = "" if is_symbolic(size) else f": it is not in [0, {size})"
    return [Requirement(inside, f"{what} is out of range{detail}")]


def clamped(indices: Operand, size: int) -> Operand:
    """Bad indices are reported by a requirement. Until then they must do no harm."""
    low, high = (full((), bound, dtypes.int64) for bound in (0, size - 1))
    return MINIMUM.lower(MAXIMUM.lower(converted(indices, dtypes.int64), low), high)


def _gathered_dims(params: Dims, indices: Spec, axis: int) -> Dims:
    same_dtype([indices], dtypes.INTEGERS)
    if params is None:
        return None
    axis = resolve_axis(axis, len(params))
    return None if indices.shape is None else params[:axis] + indices.shape + params[axis + 1 :]


def _around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The sizes before, at and after an axis."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _axis_first(axis: int, rank: int) -> tuple[int, ...]:
    return axis, *range(axis), *range(axis + 1, rank)


_MOST_SERIAL_TERMS = 2**15  # that a float32 sum takes, one by one, to within 3e-4
_REPEATS = [[4, 0, 4], [1, 4, 4]]


@primitive(
    Case((5, 3), _REPEATS, dtypes=dtypes.ALL),
    Case((2, 5, 3), np.array([3, 3, 0], np.int64), axis=-2),
    Case((5,), np.uint8(2)),
    Case((0, 3), []),
)
class GatherV2(Primitive):
    axis: int = 0
    is_lookup: bool = False  # whether a variable's gradient through it is to be slices
    moved_operands = 1

    def infer(self, params: Spec, indices: Spec) -> Spec:
        return params.with_shape(_gathered_dims(params.shape, indices, self.axis))

    def reference(self, xp: Any, params: Array, indices: Array) -> Array:
        check_range(indices, params.shape[self.axis], "an index")
        return xp.take(params, indices.astype(np.int64, copy=False), axis=self.axis)

    def gradient(self, vjp: Vjp) -> Gradients:
        params, indices = vjp.inputs
        return vjp.only_first(
            emit(GatherGrad(self.axis, self.is_lookup), vjp.dy, indices, ops.shape(params))
        )

    def batch(self, batch: Batch) -> list[Tensor]:
        (params, indices), axis = batch.inputs, resolve_axis(self.axis, batch.rank())
        if not batch.varies[1]:
            return batch.apply(params, indices, axis=axis + 1)
        if batch.varies[0]:
            return [ops.gather(params, indices, axis=axis + 1, batch_dims=1)]
        (picked,) = batch.apply(params, indices)
        return [ops.transpose(picked, _axis_first(axis, batch.rank(0) + batch.rank(1)))]

    def lower(self, params: Operand, indices: Operand) -> Operand:
        axis = self.axis % len(params.shape)
        shape = params.shape[:axis] + indices.shape + params.shape[axis + 1 :]
        if not params.size:
            return full(shape, 0, params.dtype)
        before, size, after = _around(params.shape, axis)
        shifts = MUL.lower(clamped(indices, size), full((), after, dtypes.int64))

        def picked(index: list[Index]) -> expr.Expr:
            offset = flatten([index[0], Index(), index[2]], (before, size, after))
            return expr.load(params.in_memory(), offset, shifts.flat(index[1]))

        return compute((before, indices.size, after), params.dtype, picked).reshape(shape)

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, params: Operand, indices: Operand) -> list[Requirement]:
        return require_range(indices, params.shape[self.axis], "an index")


@primitive(
    Case((2, 3, 4), _REPEATS, [5, 4], dtypes=dtypes.NUMBERS),
    Case((2, 3, 3), np.array([3, 3, 0], np.int64), [2, 5, 3], axis=-2),
    Case((0, 3), [], [2, 3]),
    Case((150, 2), np.arange(150) ** 2 % 70, [70, 2]),
)
class GatherGrad(Primitive):
    """Zeros of a given shape, plus each slice of the operand at its index. The order is fixed."""

    axis: int = 0
    is_lookup: bool = False
    static_operands = slice(2, 3)

    def infer(self, updates: Spec, indices: Spec, shape: Spec) -> Spec:
        same_dtype([updates], dtypes.NUMBERS)
        algebra.merge(updates.shape, _gathered_dims(shape.as_shape(), indices, self.axis))
        return updates.with_shape(shape.as_shape())

    def reference(self, xp: Any, updates: Array, indices: Array, shape: Array) -> Array:
        before, size, after = _around(shape.tolist(), self.axis)
        check_range(indices, size, "an index")
        result = xp.zeros((before, size, after), updates.dtype)
        if updates.size:
            # CuPy scatters with atomics, in no fixed order. So sort, and scan each run of equals.
            order = xp.argsort(indices.reshape(-1), kind="stable")
            rows = xp.take(indices.reshape(-1), order).astype(np.int64)
            sums = xp.take(widened(updates).reshape((before, -1, after)), order, axis=1)
            span = 1
            while span < rows.size and (same := rows[span:] == rows[:-span]).any():
                sums[:, :-span] += xp.where(same[:, None], sums[:, span:], 0)
                span *= 2
            starts = xp.flatnonzero(xp.concatenate([xp.ones(1, bool), rows[1:] != rows[:-1]]))
            result[:, xp.take(rows, starts)] = xp.take(sums, starts, axis=1).astype(result.dtype)
        return result.reshape(tuple(shape.tolist()))

    def gradient(self, vjp: Vjp) -> Gradients:
        _, indices, _ = vjp.inputs
        return vjp.only_first(emit(GatherV2(self.axis), vjp.dy, indices))

    def batch(self, batch: Batch) -> list[Tensor]:
        (updates, indices, shape), count = batch.inputs, batch.size
        rank = batch.rank(0) - batch.rank(1) + 1
        axis = resolve_axis(self.axis, rank)
        if not batch.varies[1]:
            return batch.apply(updates, indices, batch.leading(shape), axis=axis + 1)
        # The examples' arrays lie end to end along the axis. An index must not stray into the next.
        sizes = ops.cast(shape, count.dtype)
        size, before, after = sizes[axis], sizes[:axis], sizes[axis + 1 :]
        starts = ops.range(count)[(slice(None), *[None] * batch.rank(1))] * size
        places = ops.cast(emit(GatherV2(), ops.range(size), indices), count.dtype) + starts
        order = algebra.inverse_permutation(_axis_first(axis, batch.rank(0) + 1))
        joined = ops.concat([before, [count * size], after], 0)
        (total,) = batch.apply(ops.transpose(batch.full(0), order), places, joined, axis=axis)
        apart = ops.reshape(total, ops.concat([before, [count, size], after], 0))
        return [ops.transpose(apart, _axis_first(axis, rank + 1))]

    def lower(self, updates: Operand, indices: Operand, shape: Operand) -> Operand:
        before, size, after = _around(shape.value.tolist(), self.axis)
        swap = Transpose((1, 0, 2))
        is_long = updates.dtype.is_floating and indices.size > _MOST_SERIAL_TERMS
        wide = converted(updates, dtypes.float64 if is_long else dtypes.accumulator(updates.dtype))
        rows = as_matrix(swap.lower(wide.reshape((before, indices.size, after))), 1)
        sums = scatter(clamped(indices, size), rows, size).reshape((size, before, after))
        return converted(swap.lower(sums), updates.dtype).reshape(shape.value.tolist())

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, updates: Operand, indices: Operand, shape: Operand) -> list[Requirement]:
        return require_range(indices, shape.value.tolist()[self.axis], "an index")


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """A new axis of size `depth` that is on at each index. An index out of range is all off."""
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as name:
        given = [value for value in (on_value, off_value) if value is not None]
        dtype = dtypes.as_dtype(dtype or (ops.tensors(*given)[0].dtype if given else "float32"))
        on, off = (
            convert_to_tensor(dtype.numpy.type(default) if value is None else value, dtype)
            for value, default in ((on_value, 1), (off_value, 0))
        )
        indices, axis = integers(indices), -1 if axis is None else axis
        same_dtype([indices.spec], dtypes.INTEGERS)
        wide = dtypes.int32 if indices.dtype is dtypes.int32 else dtypes.int64
        column = ops.expand_dims(ops.cast(indices, wide), axis)
        classes = ops.range(depth if isinstance(depth, Symbolic) else int(depth), dtype=wide)
        if axis >= 0 and column.dims is None:
            ones = ops.ones_like(ops.shape(indices)[axis:])
            classes = ops.reshape(classes, ops.concat([ops.shape(classes), ones], 0))
        elif trailing := -axis - 1 if axis < 0 else len(column.shape) - axis - 1:
            classes = emit(ExpandDims(tuple(range(1, trailing + 1))), classes)
        return ops.where_v2(ops.equal(column, classes), on, off, name=name)
