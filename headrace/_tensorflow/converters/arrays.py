"""Constants, shapes, and ops that move elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import headrace as hr

from ... import nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import integer, ints
from ..._src.graph import ops
from ..._src.graph.evaluation import SMALL
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.algebra import Dims
from ..._src.shape.dtypes import DType
from ..messages import dtype_of, elements_of, sizes_of
from ..values import Flow, Items
from .common import Site, converts, plain, pulled_back

plain(
    {
        "BatchToSpaceND": hr.batch_to_space_nd,
        "BroadcastArgs": hr.broadcast_dynamic_shape,
        "BroadcastTo": ops.broadcast_to,
        "Concat": lambda axis, *xs: ops.concat(list(xs), integer(axis, "an axis")),
        "ConcatV2": lambda *xs: ops.concat(list(xs[:-1]), integer(xs[-1], "an axis")),
        "Diag": hr.diag,
        "DiagPart": hr.diag_part,
        "ExpandDims": lambda x, axis: ops.expand_dims(x, integer(axis, "an axis")),
        "Fill": ops.fill,
        "Gather": ops.gather,
        "MatrixBandPart": ops.matrix_band_part,
        "MatrixDiag": ops.matrix_diag,
        "MatrixDiagPart": ops.matrix_diag_part,
        "OnesLike": ops.ones_like,
        "Pad": ops.pad,
        "PadV2": lambda x, paddings, value: ops.pad(x, paddings, constant_values=value),
        "Range": ops.range,
        "Reshape": ops.reshape,
        "ReverseV2": lambda x, axes: ops.reverse(x, ints(axes, "an axis")),
        "Roll": hr.roll,
        "Slice": ops.slice,
        "SpaceToBatchND": hr.space_to_batch_nd,
        "StopGradient": ops.stop_gradient,
        "Tile": ops.tile,
        "Transpose ConjugateTranspose": lambda x, order: ops.transpose(x, ints(order, "an order")),
        "Where": ops.where,
    }
)


def _indexed(function: Any) -> Any:
    def convert(*inputs: Any, bad_indices_policy: str = "") -> Any:
        if bad_indices_policy == "IGNORE":
            unsupported("indices that may be out of range")
        return function(*inputs)

    return convert


converts("GatherNd")(_indexed(ops.gather_nd))
converts("ScatterNd")(_indexed(ops.scatter_nd))
converts("TensorScatterUpdate")(_indexed(ops.tensor_scatter_nd_update))
converts("TensorScatterAdd")(_indexed(ops.tensor_scatter_nd_add))
converts("TensorScatterSub")(_indexed(hr.tensor_scatter_nd_sub))
converts("TensorScatterMax")(_indexed(hr.tensor_scatter_nd_max))
converts("TensorScatterMin")(_indexed(hr.tensor_scatter_nd_min))


@converts("Const HostConst")
def _constant(*, value: Any) -> Tensor:
    """A few bytes can describe a huge tensor, so what repeats is not written out."""
    dtype, shape = dtype_of(value.dtype), sizes_of(value.tensor_shape)
    listed, size = elements_of(value, dtype), math.prod(shape)
    if not listed.size:
        listed = np.full(min(size, 1), b"" if dtype is dtypes.string else 0, dtype.numpy)
    if listed.size == size or size <= SMALL:
        whole = np.concatenate([listed, listed[-1:].repeat(size - listed.size)])
        return ops.constant(whole.reshape(shape), dtype)
    last = ops.constant(listed[-1:].reshape(()), dtype)
    if listed.size == 1:
        return ops.broadcast_to(last, np.array(shape, np.int64))
    rest = ops.broadcast_to(last, np.array([size - listed.size], np.int64))
    return ops.reshape(
        ops.concat([ops.constant(listed, dtype), rest], 0), np.array(shape, np.int64)
    )


@converts("Placeholder PlaceholderV2")
def _placeholder(*, site: Site, dtype: DType | None, shape: Dims = None) -> Tensor:
    if dtype is None or site.scope.depth:
        unsupported("a handle or a list for its value, or within a function")
    is_open = shape == () and site.scope.importer.producer <= 21  # which had no scalars
    return ops.placeholder(dtype, None if is_open and site.node.op == "Placeholder" else shape)


@converts("PlaceholderWithDefault")
def _default(x: Any, *, shape: Dims = None) -> Tensor:
    return ops.placeholder_with_default(ops.convert_to_tensor(x), shape)


@converts("EnsureShape")
def _ensure_shape(x: Any, *, shape: Dims) -> Tensor:
    return ops.ensure_shape(x, shape)


@converts("Shape ShapeN VariableShape")
def _shapes(*xs: Any, out_type: DType = dtypes.int32) -> list[Tensor]:
    return [ops.shape(0.0 if isinstance(x, Items) else x, out_type=out_type) for x in xs]


@converts("Size")
def _size(x: Any, *, out_type: DType = dtypes.int32) -> Tensor:
    return ops.size(x, out_type=out_type)


@converts("ZerosLike")
def _zeros_like(x: Any) -> Any:
    if not isinstance(x, Items):
        return ops.zeros_like(x)
    if x.dtype and x.length is not None:  # an optional, whose zeros may be read as they are
        return Items.of(ops.zeros_like(x.stack(x.dtype, None)), x.restore)
    return Flow.of_gradient() if isinstance(x, Flow) else Items.new(x.size())


@converts("MatrixDiagV2 MatrixDiagV3 MatrixDiagPartV2 MatrixDiagPartV3")
def _diagonal(x: Any, offsets: Tensor, *rest: Tensor, site: Site, align: str = "") -> Tensor:
    *sizes, fill = rest
    if any(ints(offsets, "a diagonal")) or any(ints(n, "a size") != [-1] for n in sizes):
        unsupported("a diagonal other than the main one, or a size of its own")
    if not sizes:
        return ops.matrix_diag_part(x)
    return ops.where_v2(ops.eye(ops.shape(x)[-1], dtype=dtypes.int32) > 0, x[..., None], fill)


@converts("SparseToDense")
def _densify(indices: Any, shape: Tensor, values: Any, default: Any) -> Tensor:
    places = ops.reshape(indices, [-1, ops.size(shape)])
    values = ops.broadcast_to(values, ops.shape(places)[:1])
    return ops.tensor_scatter_nd_update(ops.fill(shape, default), places, values)


@converts("SpaceToBatch BatchToSpace")
def _square_blocks(x: Any, margins: Tensor, *, site: Site, block_size: int) -> Any:
    move = hr.space_to_batch_nd if site.node.op == "SpaceToBatch" else hr.batch_to_space_nd
    return move(x, [block_size] * 2, margins)


@converts("Empty")
def _empty(shape: Tensor, *, dtype: DType, init: bool = False) -> Tensor:
    return ops.zeros(shape, dtype)


@converts("Squeeze")
def _squeeze(x: Any, *, squeeze_dims: Any = ()) -> Tensor:
    return ops.squeeze(x, squeeze_dims or None)


@converts("Pack")
def _stack(*xs: Any, axis: int = 0) -> Tensor:
    return ops.stack(list(xs), axis)


@converts("Unpack")
def _unstack(x: Any, *, num: int, axis: int = 0) -> list[Tensor]:
    return ops.unstack(x, _few(num), axis)


def _few(count: int) -> int:
    if count > 1 << 16:
        raise ValueError(f"{count:,} results are past the limit of 65,536")
    return count


@converts("Split")
def _split(axis: Tensor, x: Any, *, num_split: int) -> list[Tensor]:
    return ops.split(x, _few(num_split), integer(axis, "an axis"))


@converts("SplitV")
def _split_by_sizes(x: Any, sizes: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    return ops.split(x, sizes, integer(axis, "an axis"), num=_few(num_split))


@converts("ConcatOffset")
def _offsets(axis: Tensor, *shapes: Tensor) -> list[Tensor]:
    count, dtype = ops.size(shapes[0]), shapes[0].dtype
    along = ops.cast(ops.equal(ops.range(count), ops.cast(axis, count.dtype) % count), dtype)
    offsets = [along * 0]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * along)
    return offsets


@converts("StridedSlice StridedSliceGrad")
def _strided_slice(
    x: Any,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    dy: Any = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask

    def picked(whole: Any) -> Tensor:
        return hr.strided_slice(whole, begin, end, strides, *masks)

    return picked(x) if dy is None else pulled_back(picked, ops.zeros(x, dy.dtype), dy)


@converts("MirrorPad")
def _mirror_pad(x: Any, paddings: Tensor, *, mode: str) -> Tensor:
    return ops.pad(x, paddings, mode)


@converts("MirrorPadGrad")
def _mirror_pad_gradient(dy: Any, paddings: Tensor, *, mode: str) -> Tensor:
    shape = ops.shape(dy, out_type=paddings.dtype) - ops.reduce_sum(paddings, 1)
    return pulled_back(lambda x: ops.pad(x, paddings, mode), ops.zeros(shape, dy.dtype), dy)


@converts("GatherV2")
def _gather(x: Any, indices: Any, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather(x, indices, axis=integer(axis, "an axis"), batch_dims=batch_dims)


@converts("ResourceGather")
def _look_up(x: Any, indices: Any, *, batch_dims: int = 0) -> Tensor:
    return ops.gather(x, indices, axis=batch_dims, batch_dims=batch_dims)


@converts("OneHot")
def _one_hot(indices: Any, depth: Any, on: Any, off: Any, *, axis: int = -1) -> Tensor:
    return ops.one_hot(indices, depth, on, off, axis)


@converts("InvertPermutation")
def _invert_permutation(order: Tensor) -> Any:
    known = order.spec.constant
    if known is None or sorted(known.tolist()) != list(range(known.size)):
        return hr.invert_permutation(order)
    return ops.constant(np.argsort(known), order.dtype)


@converts("DynamicStitch ParallelDynamicStitch")
def _stitch(*inputs: Any) -> Any:
    """Gradients build shapes with it, so fixed places become a gather, which keeps those known."""
    places, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    pairs = list(zip(places, parts, strict=True))
    if all(at.spec.constant is not None and at.spec.rank == x.spec.rank for at, x in pairs):
        flat = [n for at in places for n in at.spec.constant.ravel().tolist()]
        last = {place: position for position, place in enumerate(flat)}
        if sorted(last) == list(range(len(last))):
            joined = ops.concat([ops.reshape(x, [-1]) for x in parts], 0)
            return ops.gather(joined, np.array([last[n] for n in range(len(last))], np.int32))
    return hr.dynamic_stitch(list(places), list(parts))


@converts("DynamicPartition")
def _partition(x: Any, parts: Any, *, num_partitions: int) -> Any:
    return hr.dynamic_partition(x, parts, _few(num_partitions))


@converts("ListDiff", "out idx")
def _difference(a: Tensor, b: Tensor, *, out_idx: DType = dtypes.int32) -> list[Tensor]:
    if a.spec.constant is not None and b.spec.constant is not None:
        kept = ops.constant(np.flatnonzero(~np.isin(a.spec.constant, b.spec.constant)))
    else:
        kept = ops.where(~ops.reduce_any(ops.equal(a[:, None], b), 1))[:, 0]
    return [ops.gather(a, kept), ops.cast(kept, out_idx)]


@converts("Unique", "y idx")
def _unique(x: Any, *, out_idx: DType = dtypes.int32) -> list[Tensor]:
    return list(ops.unique(x, out_idx))


@converts("UniqueWithCounts", "y idx count")
def _unique_with_counts(x: Any, *, out_idx: DType = dtypes.int32) -> list[Tensor]:
    return list(hr.unique_with_counts(x, out_idx))


@converts("TopKV2", "values indices")
def _top_k(x: Any, k: Any, *, index_type: DType = dtypes.int32) -> list[Tensor]:
    return list(nn.top_k(x, k, index_type=index_type))


@converts("ReverseSequence")
def _reverse_sequence(x: Any, lengths: Any, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    return ops.reverse_sequence(x, lengths, seq_dim, batch_dim)


@converts("LowerBound UpperBound")
def _search(rows: Any, values: Any, *, site: Site, out_type: DType = dtypes.int32) -> Any:
    side = "left" if site.node.op == "LowerBound" else "right"
    return hr.searchsorted(rows, values, side, out_type)


@converts("DepthToSpace SpaceToDepth")
def _blocks(x: Any, *, site: Site, block_size: int, data_format: str = "NHWC") -> Any:
    move = nn.depth_to_space if site.node.op == "DepthToSpace" else hr.space_to_depth
    return move(x, block_size, data_format=data_format)


@converts("DenseToDenseSetOperation", "result_indices result_values result_shape")
def _set_difference(a: Any, b: Any, *, set_operation: str) -> list[Tensor]:
    """The losses check their weights' shapes by it."""
    if set_operation != "a-b":
        unsupported(f"the set operation '{set_operation}'")
    a = ops.sort(a)
    places = ops.range(ops.shape(a)[-1])
    repeats = ops.equal(a[..., None], a[..., None, :]) & (places < places[:, None])
    kept = ~(
        ops.reduce_any(repeats, -1) | ops.reduce_any(ops.equal(a[..., None], b[..., None, :]), -1)
    )
    at, counts = ops.where(kept), ops.cumsum(ops.cast(kept, dtypes.int64), -1)
    indices = ops.concat([at[:, :-1], ops.gather_nd(counts, at)[:, None] - 1], 1)
    longest = ops.maximum(ops.reduce_max(counts), 0)
    shape = ops.concat([ops.shape(a, out_type=dtypes.int64)[:-1], [longest]], 0)
    return [indices, ops.gather_nd(a, at), shape]
