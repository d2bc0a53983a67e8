"""The primitives behind variables. The planner gives them their order and their storage."""

from __future__ import annotations

from typing import Any

from ...shape import algebra, dtypes
from ...shape.algebra import Dims
from ...shape.dtypes import DType
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ..batching import Batch
from ..ir.operand import Operand
from ..operation import Operation
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .pointwise import ADD, SUB


@primitive()
class VarHandleOp(Primitive):
    """Stands for a variable. Any op but a write that takes it as an input reads the variable.

    This object is the variable's identity, so a copy of the op in a function means the same one.
    """

    dtype: DType
    shape: Dims = None
    is_reference: bool = False  # as in TensorFlow 1, rather than a resource

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self) -> Spec:
        return Spec(self.dtype, self.shape)


@primitive()
class ReadVariableOp(Primitive):
    """With `for_caller`, it reads on behalf of a call, branch or loop, and sees what that op sees."""

    for_caller: bool = False
    forwards = True

    def infer(self, variable: Spec) -> Spec:
        return variable.with_shape(variable.shape)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [vjp.dy]


@primitive()
class VarIsInitializedOp(Primitive):
    """Whether the variable has a value in this session. It does not read that value."""

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, variable: Spec) -> Spec:
        return Spec(dtypes.bool_, ())


def _check_write(variable: Spec, value: Spec) -> None:
    if value.dtype is not variable.dtype or not algebra.compatible(variable.shape, value.shape):
        raise ShapeError(f"needs a value of {variable}, but got {value}")


@primitive(Case((2, 3), (2, 3), dtypes=dtypes.NUMBERS), Case((4,), (4,), subtract=True))
class Accumulate(Primitive):
    """The next value of a variable that is added to. Unlike `add`, it does not broadcast."""

    subtract: bool = False

    def infer(self, value: Spec, delta: Spec) -> Spec:
        _check_write(value, delta)
        return Spec(
            same_dtype([value], dtypes.NUMBERS + dtypes.COMPLEX),
            algebra.merge(value.shape, delta.shape),
        )

    def reference(self, xp: Any, value: Array, delta: Array) -> Array:
        return (SUB if self.subtract else ADD).reference(xp, value, delta)

    def gradient(self, vjp: Vjp) -> Gradients:
        dy = vjp.dy
        return [dy, -dy if self.subtract else dy]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked()

    def lower(self, value: Operand, delta: Operand) -> Operand:
        return (SUB if self.subtract else ADD).lower(value, delta)


@primitive()
class AssignVariableOp(Primitive):
    """Writes its second input to the variable, or combines all its inputs by `update`."""

    update: Primitive | None = None
    initializes: bool = False

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, variable: Spec, *values: Spec) -> tuple[()]:
        (self.update.infer if self.update else _check_write)(variable, *values)
        return ()


def is_read_for_caller(tensor: Tensor) -> bool:
    return isinstance(tensor.op.primitive, ReadVariableOp) and tensor.op.primitive.for_caller


def is_initializer(op: Operation) -> bool:
    return isinstance(op.primitive, AssignVariableOp) and op.primitive.initializes
