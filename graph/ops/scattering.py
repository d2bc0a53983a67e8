"""Changing some rows of a tensor, at positions that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import as_size
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, Requirement, full, scatter
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit
from .indexing import GatherGrad, GatherV2, check_range, clamped, require_range
from .pointwise import ADD, EQUAL, GREATER, SELECT, SUB
from .reductions import Max
from .shapes import iota
from .views import Flatten, as_matrix

_REPEATS = [4, 0, 4, 1, 4]


@primitive(Case(_REPEATS, np.int32(5)))
class InRange(Primitive):
    """Its first operand, once that is known to hold only indices below the second."""

    static_operands = slice(1, 2)
    is_view = True

    def infer(self, indices: Spec, size: Spec) -> Spec:
        return Spec(same_dtype([indices], dtypes.INTEGERS), indices.shape)

    def reference(self, xp: Any, indices: Array, size: Array) -> Array:
        check_range(indices, int(size), "an index")
        return indices

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def lower(self, indices: Operand, size: Operand) -> Operand:
        return indices

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, indices: Operand, size: Operand) -> list[Requirement]:
        return require_range(indices, as_size(size.value), "an index")


def _last_writers(indices: Operand, size: int) -> Operand:
    """For each row, one more than the last position that names it, or else 0."""
    numbers = ADD.lower(iota(indices.size), full((), 1, dtypes.int64))
    return scatter(clamped(indices, size), numbers.reshape((indices.size, 1)), size, replaces=True)


def last_occurrences(indices: Operand, rows: int) -> Operand:
    count = indices.size
    if count * count <= 4 * rows:  # comparing all pairs costs less than clearing a table
        is_same = EQUAL.lower(indices.reshape((count, 1)), indices)
        return Max((1,)).lower(SELECT.lower(is_same, iota(count), full((), 0, dtypes.int64)))
    found = GatherV2().lower(_last_writers(indices, rows).reshape((rows,)), indices)
    return SUB.lower(found, full((), 1, dtypes.int64))


@primitive(Case(_REPEATS, np.int32(5)), Case(_REPEATS, np.int32(500)), Case([], np.int32(0)))
class LastOccurrence(Primitive):
    """For each of a vector of indices below the second operand, the last position with its value."""

    static_operands = slice(1, 2)

    def infer(self, indices: Spec, size: Spec) -> Spec:
        return Spec(dtypes.int64, algebra.merge(indices.shape, (None,)))

    def reference(self, xp: Any, indices: Array, size: Array) -> Array:
        order = xp.argsort(indices, kind="stable").astype(np.int64)
        return xp.take(order, xp.searchsorted(xp.take(indices, order), indices, side="right") - 1)

    def lower(self, indices: Operand, size: Operand) -> Operand:
        return last_occurrences(indices, as_size(size.value))


@primitive(
    Case((5, 3), _REPEATS, (5, 3), dtypes=dtypes.ALL),
    Case((5, 2, 2), _REPEATS, (5, 2, 2), adds=True, dtypes=dtypes.NUMBERS),
    Case((3,), [], (0,)),
)
class ScatterRows(Primitive):
    """A tensor with updates put in, or added to, the rows that a vector of valid indices names.

    Of several updates that are put in one row, the last stays.
    """

    adds: bool = False

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Spec:
        same_dtype([x, updates], dtypes.NUMBERS + dtypes.COMPLEX if self.adds else None)
        wanted = GatherV2().infer(x, indices.refined((None,))).shape
        if not algebra.compatible(updates.shape, wanted):
            raise ShapeError(f"needs updates of shape {algebra.show(wanted)}")
        return x.with_shape(x.shape)

    def reference(self, xp: Any, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        self.apply(xp, result, indices, updates)
        return result

    def apply(self, xp: Any, x: Array, indices: Array, updates: Array) -> None:
        """Change `x` itself, in time that depends only on the updates."""
        if not updates.size:
            return
        # Repeats are given equal values, since CuPy writes them in no fixed order.
        rows = indices.astype(np.int64)
        last = LastOccurrence().reference(xp, rows, None)
        if self.adds:
            totals = GatherGrad().reference(xp, updates, last, np.array(updates.shape))
            updates = ADD.reference(xp, xp.take(x, rows, axis=0), totals)
        x[rows] = xp.take(updates, last, axis=0)

    def gradient(self, vjp: Vjp) -> Gradients:
        dy = vjp.dy
        x, indices, _ = vjp.inputs
        picked = emit(GatherV2(), dy, indices)
        if self.adds:
            return [dy, None, picked]
        last = emit(LastOccurrence(), indices, ops.shape(x)[0])
        stays = ops.equal(last, ops.range(ops.size(last, out_type=dtypes.int64)))
        return [emit(self, dy, indices, ops.zeros_like(picked)), None, ops.where(stays, picked, 0)]

    def lower(self, x: Operand, indices: Operand, updates: Operand) -> Operand:
        if not updates.size or not x.size:
            return x
        if self.adds:
            shape = Operand((len(x.shape),), x.body, np.array(x.shape))
            return ADD.lower(x, GatherGrad().lower(updates, indices, shape))
        writers, one = _last_writers(indices, x.shape[0]), full((), 1, dtypes.int64)
        new = GatherV2().lower(as_matrix(updates, 1), SUB.lower(writers, one).reshape(x.shape[:1]))
        is_written = GREATER.lower(writers, full((), 0, dtypes.int64))
        return SELECT.lower(is_written, new, as_matrix(x, 1)).reshape(x.shape)


def checked_rows(indices: Tensor, updates: Tensor, like: Any) -> tuple[Tensor, Tensor]:
    """Indices of any shape into the rows of `like` as a checked vector, with their updates to match."""
    sizes, count = ops.shape(like), ops.size(indices)
    wanted = ops.concat([ops.shape(indices), sizes[1:]], 0)
    updates = (
        ops.broadcast_to(updates, wanted)
        if updates.dims == ()
        else emit(Flatten(), updates, wanted)
    )
    vector = emit(InRange(), ops.reshape(indices, [count]), sizes[0])
    return vector, ops.reshape(updates, ops.concat([[count], sizes[1:]], 0))
