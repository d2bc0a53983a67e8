"""TensorFlow 1's `TensorArray`s and stacks, and TensorFlow 2's lists."""

from __future__ import annotations

from typing import Any

from ..._importing.refusals import unsupported
from ..._src.graph import ops
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.tapes import TapeAdd
from ..._src.graph.ops.tensor_arrays import ArrayRead, ArraySpread
from ..._src.graph.tensor import Tensor
from ..._src.shape import algebra
from ..._src.shape.algebra import Dims
from ..._src.shape.dtypes import DType
from ..nodes import stack_of
from ..values import ArrayHandle, Flow, Items, as_items, shape_source
from .common import Site, converts, plain


def _blank(size: Any, dtype: DType | None, dims: Dims) -> Items:
    """Elements that are never written are zeros, if their shape is known."""
    if dtype is None or dims is None or not algebra.is_defined(dims):
        return Items.new(size)
    return Items.of(ops.zeros([size, *dims], dtype))


@converts("TensorArrayV3", "handle flow")
def _array(
    size: Tensor, *, dtype: DType, element_shape: Dims = None, dynamic_size: bool = False
) -> list[Any]:
    items = _blank(size, dtype, element_shape)
    return [ArrayHandle(dtype, size, element_shape, dynamic_size), Flow(**vars(items))]


@converts("TensorArrayGradV3", "grad_handle flow_out")
def _gradient(handle: ArrayHandle, flow: Any, *, source: str) -> list[Any]:
    return [handle._replace(is_gradient=True), flow]


@converts("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(handle: ArrayHandle, at: Tensor, value: Any, flow: Any, *, site: Site) -> Items:
    is_one, value = "Write" in site.node.op, ops.convert_to_tensor(value)
    if not handle.is_gradient:
        return as_items(flow).write(at, value, is_one, handle.grows)
    # Writes to a gradient add up, and so do their flows. So each flow holds only its own.
    size = ops.reduce_max(at) + 1 if handle.grows else handle.size
    rows, empty = emit(ArraySpread(is_one), value, at, size), Flow.of_gradient()
    dims = value.dims and value.dims[not is_one :]
    return empty.holding(emit(TapeAdd(), empty.flow, rows), value.dtype, dims)


@converts("TensorArrayReadV3 TensorArrayGatherV3")
def _read(handle: ArrayHandle, at: Tensor, flow: Any, *, site: Site) -> Tensor:
    return as_items(flow).read(at, handle.dtype, handle.dims, "Read" in site.node.op)


plain(
    {
        "TensorArraySizeV3": lambda array, flow: (
            flow.size() if array.grows else ops.identity(array.size)
        ),
        "TensorArrayCloseV3 StackCloseV2": lambda handle: ops.no_op(),
    }
)


@converts("StackV2 Stack")
def _new_stack(*limit: Any, site: Site) -> list[Any]:
    site.scope.stacks[site.node] = Items.new(0)
    return [site.node]


@converts("StackPushV2 StackPush")
def _push(handle: Any, value: Any, *, site: Site) -> list[Any]:
    stacks, stack = site.scope.stacks, stack_of(site.node)
    stacks[stack] = stacks[stack].push(value)
    return [value]


@converts("StackPopV2 StackPop")
def _pop(handle: Any, *, site: Site, elem_type: DType | None = None) -> list[Any]:
    stacks, stack = site.scope.stacks, stack_of(site.node)
    stacks[stack], value = stacks[stack].pop(elem_type)
    return [value]


def _declared(shape: Tensor) -> Dims:
    """An element's shape, in which -1 is an unknown size, or as a scalar an unknown rank."""
    sizes = shape.spec.entries() if shape.spec.rank == 1 else None
    return sizes and tuple(None if size is None or size < 0 else size for size in sizes)


@converts("TensorListReserve")
def _reserve(shape: Tensor, size: Tensor, *, site: Site, element_dtype: DType | None) -> Items:
    # Within a loop it is a gradient's, to which one element is about to be added.
    return _blank(size, None if site.scope.graph.outer else element_dtype, _declared(shape))


@converts("TensorListSetItem")
def _set(items: Items, at: Tensor, x: Any, *, resize_if_index_out_of_bounds: bool = False) -> Items:
    if items.length is not None or isinstance(x, Items):
        unsupported("a list of lists, or one that is also pushed to")
    return items.write(at, ops.convert_to_tensor(x), True, resize_if_index_out_of_bounds)


@converts("TensorListGetItem")
def _get(items: Items, at: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    if (like := shape_source(shape)) is not None and like.dtype is element_dtype:
        return emit(ArrayRead(element_dtype), items.flow, at, like, items.size())
    return items.read(at, element_dtype, _declared(shape))


@converts("TensorListGather")
def _gather(items: Items, at: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    return items.read(at, element_dtype, _declared(shape), False)


@converts("TensorListStack")
def _stack(items: Items, shape: Tensor, *, element_dtype: DType, num_elements: int = -1) -> Tensor:
    return items.stack(element_dtype, _declared(shape), None if num_elements < 0 else num_elements)


@converts("TensorListResize")
def _resize(items: Items, size: Tensor) -> Items:
    resized = Items.new(size)
    if items.dtype is None:
        return resized
    kept = items.stack(items.dtype, None)[:size]
    return resized.write(ops.range(ops.shape(kept)[0]), kept, False, False)


@converts("TensorListScatterIntoExistingList")
def _scatter_into(items: Items, x: Any, at: Tensor) -> Items:
    return items.write(at, ops.convert_to_tensor(x), False, True)


@converts("TensorListScatter TensorListScatterV2")
def _scatter(x: Any, at: Tensor, shape: Tensor, size: Any = 0) -> Items:
    return _scatter_into(Items.new(ops.maximum(size, 0)), x, at)


@converts("TensorListPopBack", "output_handle tensor")
def _pop_back(items: Items, shape: Tensor, *, element_dtype: DType | None) -> list[Any]:
    return list(items.pop(element_dtype))


@converts("TensorListElementShape")
def _element_shape(items: Items, *, shape_type: DType) -> Tensor:
    dims = items.dims if items.dtype else None
    return ops.constant(-1 if dims is None else [-1 if n is None else n for n in dims], shape_type)


plain(
    {
        "EmptyTensorList": lambda shape, limit: Items.new(0),
        "TensorListFromTensor": lambda x, shape: Items.of(ops.convert_to_tensor(x)),
        "TensorListLength": lambda items: ops.identity(items.size()),
        "TensorListPushBack": lambda items, x: items.push(x),
    }
)
