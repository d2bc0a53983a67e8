"""`TensorArray`: a list of tensors that a loop can fill one at a time."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, Self

from ..graph import ops
from ..graph.operation import Operation
from ..graph.ops.constants import emit, integers
from ..graph.ops.tensor_arrays import (
    ArrayNew,
    ArrayOf,
    ArrayRead,
    ArraySize,
    ArrayStack,
    ArrayWrite,
)
from ..graph.scopes import control_dependencies, name_scope
from ..graph.tensor import Tensor
from ..shape import algebra, dtypes
from ..shape.algebra import Dims
from ..shape.dtypes import DType, as_dtype
from ..shape.errors import ShapeError
from ..shape.tensor_shape import TensorShape, as_dims
from .branch import cond
from .carrying import Carried
from .loop import while_loop


@dataclasses.dataclass
class _Traits:
    """Every version of an array shares these, so what a write in a loop teaches holds after it."""

    dtype: DType
    dims: Dims
    infers: bool
    grows: bool


class TensorArray(Carried):
    """A list of `size` tensors of one dtype. It never changes: a write returns the next version.

    With `dynamic_size`, a write past the end makes it longer. With `infer_shape`, all elements have
    one shape, which writes make known. An element that was never written is zeros, and any may be
    read or written again, whatever `clear_after_read` says. `flow` takes the place of `size`.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        *,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if (size is None) == (flow is None):
            raise ValueError("a TensorArray needs either a size or another array's flow")
        dims = as_dims(element_shape)
        self._traits = _Traits(as_dtype(dtype), dims, bool(infer_shape), bool(dynamic_size))
        self._size: int | None = None
        if flow is not None:
            if not isinstance(flow, Tensor) or flow.dtype is not dtypes.tape:
                raise TypeError(f"flow must be that of a TensorArray, but got {flow!r}")
            self._flow = flow
            return
        with name_scope(name, "TensorArray", [size]):
            size = _indices(size, (), "size")
            if (known := size.spec.constant) is not None:
                if known < 0:
                    raise ValueError(f"a TensorArray's size cannot be negative, but is {known}")
                self._size = None if dynamic_size else int(known)
            if dims is not None and algebra.is_defined(dims):
                self._flow = emit(ArrayOf(), ops.zeros([size, *dims], self.dtype))
            else:
                self._flow = emit(ArrayNew(), size)

    @property
    def flow(self) -> Tensor:
        """The tensor that holds this version. Wait for it to wait for the writes so far."""
        return self._flow

    @property
    def dtype(self) -> DType:
        return self._traits.dtype

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._traits.dims)

    @property
    def dynamic_size(self) -> bool:
        return self._traits.grows

    @property
    def infer_shape(self) -> bool:
        return self._traits.infers

    def __repr__(self) -> str:
        return f"<TensorArray of {self.dtype}{algebra.show(self._traits.dims)}>"

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements, as an int32."""
        with name_scope(name, "TensorArraySize", [self._flow]) as name:
            if self._size is not None:
                return ops.constant(self._size, name=name)
            return ops.cast(emit(ArraySize(), self._flow), dtypes.int32, name)

    def identity(self) -> Self:
        """The same array, under the control dependencies in force."""
        return self._version(ops.identity(self._flow))

    def close(self, name: str | None = None) -> Operation:
        """An op that does nothing, since an array's memory is freed after its last use."""
        with name_scope(name, "TensorArrayClose", [self._flow]) as name:
            return ops.no_op(name)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """One element."""
        with name_scope(name, "TensorArrayRead", [self._flow]) as name:
            read = ArrayRead(self.dtype, self._traits.dims)
            return emit(read, self._flow, _indices(index, (), "index"), name=name)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at a vector of indices, stacked."""
        with name_scope(name, "TensorArrayGather", [self._flow]) as name:
            read = ArrayRead(self.dtype, self._traits.dims, False)
            return emit(read, self._flow, _indices(indices, (None,), "indices"), name=name)

    def stack(self, name: str | None = None) -> Tensor:
        """All the elements along a new first axis."""
        with name_scope(name, "TensorArrayStack", [self._flow]) as name:
            dims = self._traits.dims
            stack = emit(ArrayStack(self.dtype, dims), self._flow, name=name)
            if dims is not None and self._size is not None:
                stack.set_shape((self._size, *dims))
            return stack

    def concat(self, name: str | None = None) -> Tensor:
        """All the elements joined along their first axis, in whose size they may differ."""
        dims = self._traits.dims
        if dims == ():
            raise ShapeError("cannot concatenate scalars; use stack")
        with name_scope(name, "TensorArrayConcat", [self._flow]):
            if dims is not None and dims[0] is not None:
                return self._joined()
            size, loose = self.size(), dims and (None, *dims[1:])
            return while_loop(  # type: ignore[no-any-return]
                lambda n, _: n < size,
                lambda n, joined: (n + 1, ops.concat([joined, self.read(n)], 0)),
                (1, cond(size > 0, lambda: self.read(0), self._nothing)),
                ((), loose),
            )[1]

    def _joined(self) -> Tensor:
        sizes = ops.shape(stack := self.stack())
        return ops.reshape(stack, ops.concat([sizes[:1] * sizes[1], sizes[2:]], 0))

    def _nothing(self) -> Tensor:
        return ops.zeros([0, *[size or 0 for size in (self._traits.dims or ())[1:]]], self.dtype)

    def write(self, index: Any, value: Any, name: str | None = None) -> Self:
        """The array with `value` at `index`."""
        with name_scope(name, "TensorArrayWrite", [self._flow]):
            index, value = _indices(index, (), "index"), self._checked(value, False)
            return self._version(
                emit(ArrayWrite(True, self.dynamic_size), self._flow, index, value)
            )

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> Self:
        """The array with the slices of `value` at a vector of indices."""
        with name_scope(name, "TensorArrayScatter", [self._flow]):
            indices, value = _indices(indices, (None,), "indices"), self._checked(value, True)
            if not algebra.compatible(indices.dims, value.dims and value.dims[:1]):
                raise ShapeError(
                    f"needs an index for each slice of {value.spec}, not {indices.spec}"
                )
            write = ArrayWrite(False, self.dynamic_size)
            return self._version(emit(write, self._flow, indices, value))

    def unstack(self, value: Any, name: str | None = None) -> Self:
        """The array with the slices of `value` as its first elements."""
        with name_scope(name, "TensorArrayUnstack", [self._flow]):
            value = self._checked(value, True)
            if value.dims and self._size is not None and value.dims[0] == self._size:
                return self._version(emit(ArrayOf(), value))
            return self.scatter(ops.range(ops.shape(value)[0]), value)

    def split(self, value: Any, lengths: Any, name: str | None = None) -> Self:
        """The array with `value`, cut along its first axis into `lengths`, as its first elements."""
        with name_scope(name, "TensorArraySplit", [self._flow]):
            value = ops.convert_to_tensor(value, self.dtype)
            if value.dims == ():
                raise ShapeError("cannot split a scalar")
            lengths = ops.cast(_indices(lengths, (None,), "lengths"), dtypes.int32)
            sizes, known = ops.shape(value), lengths.spec.constant
            fits = ops.equal(ops.reduce_sum(lengths), sizes[0]) & ops.reduce_all(lengths >= 0)
            check = ops.Assert(fits, ["the lengths", lengths, "must add up to", sizes[0]])
            with control_dependencies([check]):
                value = ops.identity(value)
            if known is not None and len(set(known.tolist())) == 1:
                shape = ops.concat([[len(known), int(known[0])], sizes[1:]], 0)
                return self.unstack(ops.reshape(value, shape))
            ends = ops.cumsum(lengths)
            return while_loop(  # type: ignore[no-any-return]
                lambda n, _: n < ops.size(lengths),
                lambda n, array: (n + 1, array.write(n, value[ends[n] - lengths[n] : ends[n]])),
                (0, self),
            )[1]

    def _checked(self, value: Any, is_stack: bool) -> Tensor:
        tensor, traits = ops.convert_to_tensor(value, self.dtype), self._traits
        if is_stack and tensor.dims == ():
            raise ShapeError("a scalar has no slices to put in a TensorArray")
        dims = tensor.dims and tensor.dims[is_stack:]
        if not algebra.compatible(dims, traits.dims):
            raise ShapeError(
                f"a TensorArray of {algebra.show(traits.dims)} elements cannot take one of "
                f"{algebra.show(dims)}"
            )
        known = algebra.merge(dims, traits.dims)
        if traits.infers:
            traits.dims = known
        if known is None or known == dims:
            return tensor
        return ops.ensure_shape(tensor, (None, *known) if is_stack else known)

    def _version(self, flow: Tensor) -> Self:
        version = copy.copy(self)
        version._flow = flow
        return version

    def _entering(self, flow: Tensor) -> Self:
        version = self._version(flow)
        version._size = None  # the body may return another array
        return version

    def _either(self, other: Self, flow: Tensor, is_loop: bool) -> Self:
        version, ours, theirs = self._version(flow), self._traits, other._traits
        if theirs is ours:  # versions of one array have one size, if it is fixed
            return version
        if theirs.dtype is not ours.dtype:
            raise TypeError(f"{self!r} and {other!r} must have one dtype")
        dims = algebra.common(ours.dims, theirs.dims)
        if is_loop and dims != ours.dims:
            raise ShapeError(f"a loop variable enters the body as {self!r} and leaves as {other!r}")
        infers, grows = ours.infers and theirs.infers, ours.grows or theirs.grows
        version._traits = _Traits(ours.dtype, dims, infers and ours.dims == theirs.dims, grows)
        version._size = self._size if self._size == other._size else None
        return version


def _indices(value: Any, dims: Dims, what: str) -> Tensor:
    tensor = integers(value)
    if not tensor.dtype.is_integer:
        raise TypeError(f"a TensorArray's {what} must be of an integer type, not {tensor.dtype}")
    if not algebra.compatible(tensor.dims, dims):
        kind = "vector" if dims else "scalar"
        raise ShapeError(f"a TensorArray's {what} must be a {kind}, not {tensor.spec}")
    return tensor
