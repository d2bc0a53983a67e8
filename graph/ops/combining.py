"""Scatters that take products, minima or maxima, and scatters at tuples of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import as_size
from .. import ops
from ..ir.expr import literal
from ..ir.operand import Operand, Requirement, scatter_reduce
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Symbolic, Tensor
from .composite import Composite, Evaluator
from .constants import emit
from .elementwise import converted, widened
from .indexing import GatherGrad, GatherV2, check_range, clamped, require_range
from .lookups import _row_numbers
from .pointwise import DIV, GUARD, MAXIMUM, MINIMUM, MUL, SUB
from .scattering import ScatterRows
from .views import Flatten, as_matrix

_COMBINE = {"mul": MUL, "min": MINIMUM, "max": MAXIMUM}
_REPEATS = [4, 0, 4, 1, 4]
_TYPES = (*dtypes.FLOATS, dtypes.int8, dtypes.int64, dtypes.uint32)


@primitive(
    *[Case((5, 2), [2, 0, 2, 1, 2], np.int32(3), how=how, dtypes=_TYPES) for how in _COMBINE],
    Case([np.nan, 1, -np.inf, 2, 3], _REPEATS, np.int32(5), how="max"),
    Case(np.array([0, 2, 3, 0, 5], np.float64), _REPEATS, np.int32(5), how="mul"),
)
class SegmentReduce(Primitive):
    """Row i combines the rows whose id is i. One with none is 1, or the far end of the dtype's range."""

    how: str
    static_operands = slice(2, 3)

    def infer(self, x: Spec, ids: Spec, count: Spec) -> Spec:
        if self.how not in _COMBINE:
            raise TypeError(f"cannot combine rows by {self.how!r}")
        same_dtype([ids], dtypes.INTEGERS)
        algebra.merge(ids.refined((None,)).shape, x.shape and x.shape[:1])
        (height,) = count.as_shape() or (None,)
        return Spec(same_dtype([x], dtypes.NUMBERS), x.shape and (height, *x.shape[1:]))

    def identity(self, dtype: DType) -> Any:
        low, high = (-np.inf, np.inf) if dtype.is_floating else (dtype.min, dtype.max)
        return {"mul": 1, "min": high, "max": low}[self.how]

    def reference(self, xp: Any, x: Array, ids: Array, count: Array) -> Array:
        check_range(ids, int(count), "a segment id")
        wide = widened(as_matrix(x, 1))
        result = xp.full(
            (int(count), wide.shape[1]), self.identity(as_dtype(wide.dtype)), wide.dtype
        )
        if x.size:
            order = xp.argsort(ids, kind="stable")
            rows, runs, span = xp.take(ids, order).astype(np.int64), xp.take(wide, order, axis=0), 1
            while span < rows.size and (same := rows[span:] == rows[:-span]).any():
                joined = _COMBINE[self.how].reference(xp, runs[:-span], runs[span:])
                runs[:-span] = xp.where(same[:, None], joined, runs[:-span])
                span *= 2
            starts = xp.flatnonzero(xp.concatenate([xp.ones(1, bool), rows[1:] != rows[:-1]]))
            result[xp.take(rows, starts)] = xp.take(runs, starts, axis=0)
        return result.astype(x.dtype).reshape((int(count), *x.shape[1:]))

    def gradient(self, vjp: Vjp) -> Gradients:
        x, ids, count = vjp.inputs

        def spread(rows: Tensor) -> Tensor:
            return emit(GatherV2(), rows, ids)

        def total(terms: Tensor) -> Tensor:
            return spread(emit(GatherGrad(), terms, ids, ops.shape(vjp.y)))

        if self.how != "mul":  # equals share it
            wins = ops.cast(ops.equal(x, spread(vjp.y)), x.dtype)
            return vjp.only_first(wins * spread(vjp.dy) / ops.maximum(total(wins), 1))
        # The product of the others, with zeros kept out of the division, as for `Prod`.
        is_zero = ops.equal(x, 0)
        nonzero, zeros = ops.where_v2(is_zero, 1, x), ops.where_v2(is_zero, x, 0)
        flags = ops.cast(is_zero, dtypes.int32)
        others = total(flags) - flags
        factor = ops.where_v2(ops.equal(others, 1), total(zeros) - zeros, 0)
        factor = ops.where_v2(ops.equal(others, 0), 1, factor)
        slope = spread(vjp.dy * emit(self, nonzero, ids, count)) / nonzero * factor
        is_guarded = vjp.is_masked and x.dtype.is_floating
        return vjp.only_first(GUARD(spread(vjp.dy), slope) if is_guarded else slope)

    def lower(self, x: Operand, ids: Operand, count: Operand) -> Operand:
        return self.lowered(x, ids, as_size(count.value))

    def lowered(self, x: Operand, ids: Operand, height: int) -> Operand:
        wide = converted(as_matrix(x, 1), dtypes.accumulator(x.dtype))
        start = literal(self.identity(wide.dtype), wide.dtype)
        rows = scatter_reduce(
            clamped(ids, height), wide, height, _COMBINE[self.how].function, start
        )
        return converted(rows, x.dtype).reshape((height, *x.shape[1:]))

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, x: Operand, ids: Operand, count: Operand) -> list[Requirement]:
        return require_range(ids, as_size(count.value), "a segment id")


_HOWS = ("update", "add", "sub", "div", *_COMBINE)
_UPDATES = np.array([[2, 3], [4, 5], [-1, 2]], np.float32)


@primitive(*[Case(np.ones((2, 2, 2), np.float32), [3, 0, 3], _UPDATES, how=how) for how in _HOWS])
class ScatterInto(Composite):
    """A variable's next value. Valid numbers pick its rows, taken as long as those of the updates."""

    how: str

    def infer(self, x: Spec, numbers: Spec, updates: Spec) -> Spec:
        if self.how not in _HOWS:
            raise TypeError(f"cannot scatter by {self.how!r}")
        accepted = {"update": None, "div": dtypes.FLOATS}.get(self.how, dtypes.NUMBERS)
        algebra.merge(updates.shape, (*(numbers.refined((None,)).shape or ()), None))
        return Spec(same_dtype([x, updates], accepted), x.shape)

    def formula(self, do: Evaluator, x: Any, numbers: Any, updates: Any) -> Any:
        height = x.size // updates.shape[1] if updates.size else 0
        if not height:
            return x if isinstance(x, Operand) else x.copy()
        rows = x.reshape((height, updates.shape[1]))
        if self.how in ("update", "add", "sub"):
            updates = do(SUB, 0, updates) if self.how == "sub" else updates
            return do(ScatterRows(self.how != "update"), rows, numbers, updates).reshape(x.shape)
        reduction = SegmentReduce("mul" if self.how == "div" else self.how)
        if isinstance(x, Operand):
            totals = reduction.lowered(updates, numbers, height)
        else:
            totals = do(reduction, updates, numbers, np.array(height))
        return do(_COMBINE.get(self.how, DIV), rows, totals).reshape(x.shape)

    def gradient(self, vjp: Vjp) -> Gradients:
        return Primitive.gradient(self, vjp)


def numbered(like: Symbolic, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """Tuples of indices into `like` as a checked vector of row numbers, and the updates as such rows."""
    if like.dims is not None and indices.dims and (indices.dims[-1] or 0) > len(like.dims):
        raise ShapeError(f"indices of {indices.spec} are too long for {like.spec}")
    numbers, rows = _row_numbers(indices, ops.shape(like))
    wanted = ops.concat([ops.shape(numbers, out_type=dtypes.int64), rows[1:]], 0)
    flat = (
        ops.broadcast_to(updates, wanted)
        if updates.dims == ()
        else emit(Flatten(), updates, wanted)
    )
    count = ops.size(numbers, out_type=dtypes.int64)
    return ops.reshape(numbers, [count]), ops.reshape(flat, [count, ops.reduce_prod(rows[1:])])
