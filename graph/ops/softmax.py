"""Softmax and its relatives, kept whole for their stable gradients.

They lower to the same maximum and sum, so a loss and its gradient share them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.symbolic import typical
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, Requirement, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit
from .elementwise import converted, widened
from .indexing import check_range, require_range
from .pointwise import DIV, EQUAL, EXP, LOG, SELECT, SUB
from .reductions import Max, Sum
from .shapes import iota

_LONG_ROW = 4096  # past which a kernel reads a row from memory in each of its sweeps


def _shifted_array(xp: Any, x: Array, axis: int) -> tuple[Array, Array, Array]:
    """The logits less their maximum, the exponentials of those, and their sum."""
    shifted = widened(x) - Max((axis,), True).reference(xp, widened(x))
    powers = xp.exp(shifted)
    return shifted, powers, Sum((axis,), True).reference(xp, powers)


def _shifted_operand(x: Operand, axis: int) -> tuple[Operand, Operand, Operand]:
    wide = converted(x, dtypes.accumulator(x.dtype))
    shifted = SUB.lower(wide, Max((axis,), True).lower(wide))
    powers = EXP.lower(shifted)
    return shifted, powers, Sum((axis,), True).lower(powers)


_CASES = [
    Case((5, 7)),
    Case((2, 3, 4), axis=1),
    Case((2, 1100)),
    Case((0, 3)),
    Case([[1000, 0, -np.inf], [-1000, -1000, -1000]]),
]


@primitive(*_CASES)
class Softmax(Primitive):
    axis: int = -1

    def infer(self, x: Spec) -> Spec:
        same_dtype([x], dtypes.FLOATS)
        if x.shape is not None:
            algebra.resolve_axis(self.axis, len(x.shape))
        return x.with_shape(x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        _, powers, total = _shifted_array(xp, x, self.axis)
        return (powers / total).astype(x.dtype, copy=False)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [(vjp.dy - ops.reduce_sum(vjp.dy * vjp.y, self.axis, True)) * vjp.y]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, x: Operand) -> Operand:
        _, powers, total = _shifted_operand(x, self.axis)
        return converted(DIV.lower(powers, total), x.dtype)


@primitive(*_CASES)
class LogSoftmax(Softmax):
    def reference(self, xp: Any, x: Array) -> Array:
        shifted, _, total = _shifted_array(xp, x, self.axis)
        return (shifted - xp.log(total)).astype(x.dtype, copy=False)

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [vjp.dy - ops.reduce_sum(vjp.dy, self.axis, True) * emit(Softmax(self.axis), x)]

    def lower(self, x: Operand) -> Operand:
        shifted, _, total = _shifted_operand(x, self.axis)
        return converted(SUB.lower(shifted, LOG.lower(total)), x.dtype)


@primitive(
    Case((4, 5), [4, 0, 2, 2]),
    Case((2, 1, 3), np.array([[0], [2]], np.int64)),
    Case((0, 3), []),
    Case([[900, -np.inf, 0]], [2]),
)
class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    def infer(self, logits: Spec, labels: Spec) -> Spec:
        same_dtype([logits], dtypes.FLOATS)
        same_dtype([labels], dtypes.INTEGERS)
        rows = None if logits.shape is None else logits.shape[:-1]
        if logits.rank == 0 or not algebra.compatible(rows, labels.shape):
            raise ShapeError("needs labels with the shape of the logits, less their last axis")
        return logits.with_shape(algebra.merge(rows, labels.shape))

    def reference(self, xp: Any, logits: Array, labels: Array) -> Array:
        check_range(labels, logits.shape[-1], "a label")
        shifted, _, total = _shifted_array(xp, logits, -1)
        starts = xp.arange(labels.size).reshape(labels.shape) * logits.shape[-1]
        picked = xp.take(shifted.reshape(-1), starts + labels.astype(np.int64))
        return (xp.log(total).reshape(labels.shape) - picked).astype(logits.dtype, copy=False)

    def gradient(self, vjp: Vjp) -> Gradients:
        logits, labels = vjp.inputs
        # A bad label must stop the update too.
        with ops.graph_of([vjp.y]).control_dependencies([vjp.y]):
            wanted = ops.one_hot(labels, ops.shape(logits)[-1], dtype=logits.dtype)
        return vjp.only_first((emit(Softmax(), logits) - wanted) * ops.expand_dims(vjp.dy, -1))

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def lower(self, logits: Operand, labels: Operand) -> Operand:
        shifted, _, total = _shifted_operand(logits, -1)
        column = converted(labels, dtypes.int64).reshape((*labels.shape, 1))
        is_label = EQUAL.lower(column, iota(logits.shape[-1]))

        def pick(x: Operand) -> Operand:
            return Sum((-1,), True).lower(SELECT.lower(is_label, x, full((), 0, x.dtype)))

        picked = pick(shifted)
        if (
            typical(logits.shape[-1]) > _LONG_ROW
        ):  # the same bits, with no sweep after the maximum's
            wide = converted(logits, shifted.dtype)
            picked = SUB.lower(pick(wide), Max((-1,), True).lower(wide))
        return converted(SUB.lower(LOG.lower(total), picked), logits.dtype).reshape(labels.shape)

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, logits: Operand, labels: Operand) -> list[Requirement]:
        return require_range(labels, logits.shape[-1], "a label")
