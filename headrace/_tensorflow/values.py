"""What an imported node may give besides a tensor or a variable."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._importing.refusals import unsupported
from .._src.graph import ops
from .._src.graph.ops.constants import emit
from .._src.graph.ops.reductions import SumTo
from .._src.graph.ops.shapes import Shape
from .._src.graph.ops.tapes import TapeAdd
from .._src.graph.ops.tensor_arrays import (
    ArrayNew,
    ArrayOf,
    ArrayRead,
    ArraySize,
    ArraySpread,
    ArrayStack,
    ArrayWrite,
)
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import algebra, dtypes
from .._src.shape.algebra import Dims
from .._src.shape.dtypes import DType

_ENDLESS = 2**31 - 1


def is_resource(value: Any) -> bool:
    return isinstance(value, Variable) and not value.handle.op.get_attr("is_reference")


def shape_source(x: Any) -> Tensor | None:
    """The tensor whose shape this is."""
    is_shape = isinstance(x, Tensor) and isinstance(x.op.primitive, Shape)
    return x.op.inputs[0] if is_shape else None


class Unbroadcast(NamedTuple):
    """The axes over which a gradient is summed to get this shape. They are known only at run time."""

    shape: Tensor
    other: Tensor

    def sum(self, x: Tensor) -> Tensor:
        """A batch of products has only its leading axes in the two shapes."""
        covered = ops.maximum(ops.size(self.shape), ops.size(self.other))
        rest = ops.shape(x, out_type=self.shape.dtype)[covered:]
        return emit(
            SumTo(), x, self.shape if rest.dims == (0,) else ops.concat([self.shape, rest], 0)
        )


class ArrayHandle(NamedTuple):
    """What TensorFlow 1 fixes when it makes a `TensorArray`. The elements go with the flow."""

    dtype: DType
    size: Tensor
    dims: Dims
    grows: bool
    is_gradient: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Items:
    """A `TensorList`, a stack, or the flow of a `TensorArray`."""

    flow: Tensor
    dtype: DType | None = None  # with `dims`, of the elements so far; None if there are none
    dims: Dims = None
    count: int | None = None
    length: Tensor | None = None  # for one that is pushed to, whose array never shrinks
    restore: Callable[[Tensor], Any] | None = None  # gives what was pushed from what is stored
    sole: tuple[Tensor, Tensor] | None = None  # the index and the value of its only element

    @staticmethod
    def new(size: Any) -> Items:
        size = ops.convert_to_tensor(size)
        count = size.spec.constant
        return Items(emit(ArrayNew(), size), count=None if count is None else int(count))

    @staticmethod
    def of(x: Tensor, restore: Callable[[Tensor], Any] | None = None) -> Items:
        count = x.dims[0] if x.dims else None
        return Items(emit(ArrayOf(), x), x.dtype, x.dims and x.dims[1:], count, None, restore)

    def size(self) -> Tensor:
        if self.length is not None:
            return self.length
        if self.count is not None:
            return ops.constant(self.count, dtypes.int32)
        return ops.cast(emit(ArraySize(), self.flow), dtypes.int32)

    def holding(self, flow: Tensor, dtype: DType, dims: Dims) -> Items:
        dims = dims if self.dtype is None else algebra.common(self.dims, dims)
        return dataclasses.replace(self, flow=flow, dtype=dtype, dims=dims, sole=None)

    def write(self, at: Tensor, value: Tensor, is_one: bool, grows: bool) -> Items:
        flow = emit(ArrayWrite(is_one, grows), self.flow, at, value)
        written = self.holding(flow, value.dtype, value.dims and value.dims[not is_one :])
        is_first = is_one and not grows and isinstance(self.flow.op.primitive, ArrayNew)
        sole, count = (at, value) if is_first else None, None if grows else self.count
        return dataclasses.replace(written, sole=sole, count=count)

    def _dims(self, declared: Dims) -> Dims:
        is_known = self.dtype and algebra.compatible(self.dims, declared)
        return algebra.merge(self.dims, declared) if is_known else declared

    def read(self, at: Tensor, dtype: DType, declared: Dims, is_one: bool = True) -> Tensor:
        return emit(ArrayRead(dtype, self._dims(declared), is_one), self.flow, at)

    def stack(self, dtype: DType, declared: Dims, count: int | None = None) -> Tensor:
        dims, count = self._dims(declared), self.count if count is None else count
        stack = emit(ArrayStack(dtype, dims), self.flow)
        stack = stack if self.length is None else stack[: self.length]
        return stack if dims is None else ops.ensure_shape(stack, [count, *dims])

    def plus(self, other: Items) -> Items:
        """A gradient that has one element costs no more than that."""
        if self.sole and not other.sole:
            return other.plus(self)
        flow = emit(ArraySpread(), *other.sole[::-1], other.size()) if other.sole else other.flow
        total = joined_items(self, other)
        return dataclasses.replace(total, flow=emit(TapeAdd(), self.flow, flow), count=self.count)

    def push(self, value: Any) -> Items:
        stored, restore = _stored(value)
        length = self.size()
        pushed = self.write(length, stored, True, True)
        return dataclasses.replace(pushed, length=length + 1, restore=restore)

    def pop(self, dtype: DType | None) -> tuple[Items, Any]:
        length, dtype = self.size() - 1, self.dtype or dtype
        if dtype is None:
            unsupported("a list whose elements have no known type")
        top = self.read(length, dtype, None)
        rest = dataclasses.replace(self, length=length, count=None)
        return rest, self.restore(top) if self.restore else top


def _stored(value: Any) -> tuple[Tensor, Callable[[Tensor], Any] | None]:
    """A loop pushes what its gradient needs. A shape is kept as its tensor, so that it stays known."""
    if isinstance(value, Items):
        if isinstance(value, Flow):
            return ops.constant(0.0), None  # the gradient only waits for it
        return value.stack(
            value.dtype or dtypes.float32, None if value.dtype else ()
        ), lambda x: Items.of(x, value.restore)
    if isinstance(value, Either):
        unsupported("the gradient of a nested cond whose sides keep values of unlike types")
    if isinstance(value, ArrayHandle):
        return value.size, lambda size: value._replace(size=size)
    if (source := shape_source(value)) is not None:
        return source, lambda x: ops.shape(x, out_type=value.dtype)
    return ops.convert_to_tensor(value), None


class Flow(Items):
    """To TensorFlow 1 it is a float, on which a gradient does sums that mean nothing."""

    @staticmethod
    def of_gradient() -> Flow:
        return Flow(emit(ArrayNew(), ops.constant(_ENDLESS)))


@dataclasses.dataclass(frozen=True, eq=False)
class Either:
    """An optional that the two sides of a branch fill with unlike things."""

    sides: Sequence[Items]

    @staticmethod
    def is_needed(a: Any, b: Any) -> bool:
        are_filled = all(isinstance(x, Items) and x.dtype and x.length is not None for x in (a, b))
        return are_filled and (a.dtype, not a.restore) != (b.dtype, not b.restore)

    def content(self, dtype: DType | None) -> Any:
        contents = [side.pop(None)[1] for side in self.sides]
        fitting = [x for x in contents if (x.dtype if isinstance(x, Tensor) else None) is dtype]
        if len(fitting) != 1:
            unsupported("an optional that holds a shape on one side, and integers on the other")
        return fitting[0]


def as_items(value: Any) -> Items:
    """A float in the place of a flow is a gradient to which nothing has been added."""
    return value if isinstance(value, Items) else Flow.of_gradient()


def joined_items(a: Items, b: Items) -> Items:
    """What holds of both. Its tensors are only there to say which it has."""
    if a.dtype and b.dtype and a.dtype is not b.dtype:
        raise TypeError(f"a list has elements of both {a.dtype} and {b.dtype}")
    both = a.holding(a.flow, b.dtype, b.dims) if b.dtype else a
    return dataclasses.replace(
        both,
        count=a.count if a.count == b.count else None,
        length=b.length if a.length is None else a.length,
        restore=b.restore or a.restore,
        sole=None,
    )


def waiting(value: Any) -> Any:
    """The same value, once the control dependencies in force are met. A resource cannot wait."""
    if isinstance(value, Items):
        return dataclasses.replace(value, flow=ops.identity(value.flow))
    is_plain = isinstance(value, Tensor | Variable) and not is_resource(value)
    return ops.identity(value) if is_plain else value
