"""The ops behind `TensorArray`, whose flow is a tape of its elements. The planner gives them meaning.

The gradient of an array is an array of gradients, in which a missing element is zero. With `is_one`,
an op takes one index and one element, and otherwise a vector of indices and a stack.
"""

from __future__ import annotations

from ...shape import dtypes
from ...shape.algebra import Dims
from ...shape.dtypes import DType
from ...shape.spec import Spec
from ..primitive import Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit
from .tapes import TAPE


def _check_indices(indices: Spec, is_one: bool) -> Spec:
    same_dtype([indices], dtypes.INTEGERS)
    return indices.refined(() if is_one else (None,))


def _gradient_at(dy: Tensor, indices: Tensor, like: Tensor, size: Tensor, is_one: bool) -> Tensor:
    return emit(ArrayRead(like.dtype, None, is_one), dy, indices, like, size)


@primitive()
class ArrayNew(Primitive):
    """An array of a given size, none of whose elements has been written."""

    def infer(self, size: Spec) -> Spec:
        _check_indices(size, True)
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None]


@primitive()
class ArraySize(Primitive):
    def infer(self, array: Spec) -> Spec:
        return Spec(dtypes.int64, ())

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None]


@primitive()
class ArrayWrite(Primitive):
    """Its operands are an array, indices and values."""

    is_one: bool = True
    grows: bool = False

    def infer(self, array: Spec, indices: Spec, value: Spec) -> Spec:
        _check_indices(indices, self.is_one)
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        (_, indices, value), size = vjp.inputs, emit(ArraySize(), vjp.y)
        return [
            emit(ArrayErase(value.dtype, self.is_one), vjp.dy, indices, size),
            None,
            _gradient_at(vjp.dy, indices, value, size, self.is_one) if vjp.wanted[2] else None,
        ]


@primitive()
class ArrayRead(Primitive):
    """Its operands are an array and indices. `dims` are an element's.

    A read of a gradient also takes a tensor of the result's shape, and the array's size.
    """

    dtype: DType
    dims: Dims = None
    is_one: bool = True

    def infer(self, array: Spec, indices: Spec, *like_and_size: Spec) -> Spec:
        lead = _check_indices(indices, self.is_one).shape or ()
        if like_and_size:
            return Spec(self.dtype, like_and_size[0].shape)
        return Spec(self.dtype, None if self.dims is None else (*lead, *self.dims))

    def gradient(self, vjp: Vjp) -> Gradients:
        array, indices, *rest = vjp.inputs
        size = rest[1] if rest else emit(ArraySize(), array)
        return vjp.only_first(emit(ArraySpread(self.is_one), vjp.dy, indices, size))


@primitive()
class ArraySpread(Primitive):
    """A gradient of a given size that holds only these values, at these indices."""

    is_one: bool = True

    def infer(self, value: Spec, indices: Spec, size: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        value, indices, size = vjp.inputs
        return vjp.only_first(_gradient_at(vjp.dy, indices, value, size, self.is_one))


@primitive()
class ArrayErase(Primitive):
    """A gradient of a given size, without its elements at these indices."""

    dtype: DType
    is_one: bool = True

    def infer(self, array: Spec, indices: Spec, size: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(emit(self, vjp.dy, *vjp.inputs[1:]))


@primitive()
class ArrayStack(Primitive):
    """All the elements, whose `dims` these are. With a second operand, it has that one's shape."""

    dtype: DType
    dims: Dims = None

    def infer(self, array: Spec, *like: Spec) -> Spec:
        dims = None if self.dims is None else (None, *self.dims)
        return Spec(self.dtype, like[0].shape if like else dims)

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(emit(ArrayOf(), vjp.dy))


@primitive()
class ArrayOf(Primitive):
    """An array whose elements are the operand's slices."""

    def infer(self, x: Spec) -> Spec:
        return TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [emit(ArrayStack(x.dtype), vjp.dy, x)]
