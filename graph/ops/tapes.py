"""Tapes: the values that a call, a branch or a loop keeps from its body for a gradient.

A tape maps tensors of the body, its slots, to their values; a loop's maps iterations to such tapes.
The gradient of a tape is a tape of gradients, in which a missing slot is zero. So gradients nest to
any order, and never run a stateful op again.
"""

from __future__ import annotations

from ...shape import dtypes
from ...shape.spec import Spec
from ..primitive import Gradients, Primitive, Vjp, primitive
from ..tensor import Tensor
from .constants import emit
from .pointwise import ADD
from .shapes import zeros_like

TAPE = Spec(dtypes.tape, ())


@primitive()
class TapeRead(Primitive):
    """The value in a slot. A second operand, if there is one, stands in for a missing slot."""

    slot: Tensor

    def infer(self, tape: Spec, *default: Spec) -> Spec:
        return self.slot.spec.with_shape(self.slot.dims)

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(emit(TapePack((self.slot,)), vjp.dy))


@primitive()
class TapePack(Primitive):
    slots: tuple[Tensor, ...] = ()

    def infer(self, *values: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        pairs = zip(self.slots, vjp.inputs, strict=True)
        return [read_gradient(vjp.dy, slot, x) for slot, x in pairs]


@primitive()
class TapeAdd(Primitive):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        return [vjp.dy, vjp.dy]


@primitive()
class TapeUnstack(Primitive):
    """A loop's tape, whose entry for each iteration holds that slice of each operand."""

    slots: tuple[Tensor, ...]

    def infer(self, *stacks: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        return [
            emit(TapeStack(slot), vjp.dy, x) if is_wanted else None
            for slot, x, is_wanted in zip(self.slots, vjp.inputs, vjp.wanted, strict=True)
        ]


@primitive()
class TapeStack(Primitive):
    """One slot of a loop's tape, stacked. With a second operand it has that shape, and zeros for gaps."""

    slot: Tensor
    length: int | None = None

    def infer(self, tape: Spec, *like: Spec) -> Spec:
        dims = None if self.slot.dims is None else (self.length, *self.slot.dims)
        return Spec(self.slot.dtype, like[0].shape if like else dims)

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(emit(TapeUnstack((self.slot,)), vjp.dy))


def read_gradient(tape: Tensor, slot: Tensor, like: Tensor) -> Tensor:
    return emit(TapeRead(slot), tape, zero_gradient(like))


def zero_gradient(x: Tensor) -> Tensor:
    return emit(TapePack()) if x.dtype is dtypes.tape else zeros_like(x)


def add_gradients(a: Tensor, b: Tensor) -> Tensor:
    return emit(TapeAdd() if a.dtype is dtypes.tape else ADD, a, b)
