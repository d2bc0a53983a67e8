"""Ops that rearrange, cut and join tensors, and how a write goes back through each view."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._importing.layouts import channels_first, channels_last, is_turned
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, axis_of, larger, positions, rank, reshaped, sizes, vector
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts

Take = Callable[[Tensor], Tensor]


def _reshaped_back(base: Tensor, take: Take, value: Tensor) -> Tensor:
    return reshaped(value, sizes(base))


def _replaced(base: Tensor, take: Take, value: Tensor) -> Tensor:
    return value


def untracked(base: Tensor, value: Tensor) -> Tensor:
    """After a write that autograd does not see, `base` has the value and its own gradient."""
    if not base.dtype.is_floating:
        return value
    return ops.stop_gradient(value) + ops.where_v2(
        ops.is_finite(base), base - ops.stop_gradient(base), 0
    )


def _scattered_back(base: Tensor, take: Take, value: Tensor) -> Tensor:
    """The same view of the elements' numbers says where each value goes."""
    shape = sizes(base)
    places = take(reshaped(positions(math.prod(shape)), shape))
    written = ops.tensor_scatter_nd_update(
        ops.reshape(base, [-1]), ops.reshape(places, [-1, 1]), ops.reshape(value, [-1])
    )
    return reshaped(written, shape)


def at(x: Tensor, dim: int, item: Any) -> Tensor:
    return x[(*[slice(None)] * axis_of(dim, x), item)]


def is_number(size: Size, number: int) -> bool:
    return not isinstance(size, Tensor) and size == number


@converts("alias contiguous to type_as lift_fresh resolve_conj resolve_neg positive", _replaced)
@converts("clone _to_copy")
def _same(call: Call, x: Tensor, *placement: Any, copy: bool = False) -> Tensor:
    return x


@converts("detach", lambda base, take, value: untracked(base, value))
def _detach(call: Call, x: Tensor) -> Tensor:
    return ops.stop_gradient(x)


@converts("copy fill")
def _copy(call: Call, x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return ops.broadcast_to(as_type(source, x.dtype), vector(sizes(x)))


@converts("view reshape _unsafe_view", _reshaped_back)
def _reshape(call: Call, x: Tensor, shape: Sequence[Size]) -> Tensor:
    if not isinstance(shape, list):
        unsupported("a dtype")
    return reshaped(x, shape)


@converts("view_as reshape_as", _reshaped_back)
def _reshape_as(call: Call, x: Tensor, other: Tensor) -> Tensor:
    return reshaped(x, sizes(other))


@converts("flatten ravel", _reshaped_back)
def _flatten(call: Call, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    x = x if rank(x) else x[None]
    shape, start, stop = sizes(x), axis_of(start_dim, x), axis_of(end_dim, x) + 1
    return reshaped(x, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


@converts("unflatten", _reshaped_back)
def _unflatten(call: Call, x: Tensor, dim: int, parts: Sequence[Size]) -> Tensor:
    shape, axis = sizes(x), axis_of(dim, x)
    rest = math.prod(size for size in parts if not is_number(size, -1))
    parts = [shape[axis] // rest if is_number(size, -1) else size for size in parts]
    return reshaped(x, [*shape[:axis], *parts, *shape[axis + 1 :]])


@converts("unsqueeze", _reshaped_back)
def _unsqueeze(call: Call, x: Tensor, dim: int) -> Tensor:
    return ops.expand_dims(x, dim)


@converts("squeeze", _reshaped_back)
def _squeeze(call: Call, x: Tensor, dim: Any = None) -> Tensor:
    assert call.result
    if rank(x) == len(call.result.dims):
        return x
    dims = range(rank(x)) if dim is None else dim if isinstance(dim, list) else [dim]
    axes = [axis for axis in dims if x.shape.as_list()[axis] == 1]
    if rank(x) - len(axes) == len(call.result.dims):
        return ops.squeeze(x, axes)
    if dim is None:
        unsupported("no dim, on a dynamic axis")
    return ops.squeeze(x, [axis for axis in dims if x.shape.as_list()[axis] in (1, None)])


@converts("permute", _scattered_back)
def _permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    order = [axis_of(dim, x) for dim in dims]
    return channels_last(x) if order == [0, *range(2, rank(x)), 1] else ops.transpose(x, order)


@converts("transpose swapaxes swapdims", _scattered_back)
def _transpose(call: Call, x: Tensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(rank(x)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(call, x, order)


@converts("t numpy_T matrix_H", _scattered_back)
def _reversed_axes(call: Call, x: Tensor) -> Tensor:
    return ops.transpose(x)


@converts("mT mH", _scattered_back)
def _matrix_transpose(call: Call, x: Tensor) -> Tensor:
    return ops.matrix_transpose(x)


@converts("movedim moveaxis", _scattered_back)
def _move(call: Call, x: Tensor, source: Any, destination: Any) -> Tensor:
    sources, places = (
        [axis_of(n, x) for n in (dims if isinstance(dims, list) else [dims])]
        for dims in (source, destination)
    )
    order = [axis for axis in range(rank(x)) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return _permute(call, x, order)


@converts("expand broadcast_to", _scattered_back)
def _expand(call: Call, x: Tensor, shape: Sequence[Size], *, implicit: bool = False) -> Tensor:
    own = [*[1] * (len(shape) - rank(x)), *sizes(x)]
    wanted = [a if is_number(b, -1) else b for a, b in zip(own, shape, strict=True)]
    return ops.broadcast_to(x, vector(wanted))


@converts("expand_as", _scattered_back)
def _expand_as(call: Call, x: Tensor, other: Tensor) -> Tensor:
    return _expand(call, x, sizes(other))


@converts("broadcast_tensors")
def _broadcast_all(call: Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = ops.shape(sum(ops.zeros_like(x, dtypes.int32) for x in tensors))
    return [ops.broadcast_to(x, shape) for x in tensors]


@converts("slice", _scattered_back)
def _slice(
    call: Call, x: Tensor, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Tensor:
    end = None if is_number(end, 2**63 - 1) else end
    is_whole = (start is None or is_number(start, 0)) and end is None and is_number(step, 1)
    return x if is_whole else at(x, dim, slice(start, end, step))


@converts("select", _scattered_back)
def _select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    return at(x, dim, index)


@converts("narrow", _scattered_back)
def _narrow(call: Call, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    return at(at(x, dim, slice(start, None)), dim, slice(length))


@converts("diagonal", _scattered_back)
def _diagonal(call: Call, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = _move(call, x, [dim1, dim2], [-2, -1])
    return ops.matrix_diag_part(x[..., max(-offset, 0) :, max(offset, 0) :])


@converts("unfold", _scattered_back)
def _unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    axis = axis_of(dim, x)
    starts = positions((sizes(x)[axis] - size) // step + 1) * step
    return _move(call, ops.gather(x, starts[:, None] + positions(size), axis=axis), axis + 1, -1)


@converts("as_strided", _scattered_back)
def _strided(
    call: Call, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size = None
) -> Tensor:
    assert call.source
    example, steps = call.source.example, call.source.strides
    order = sorted(range(rank(x)), key=lambda axis: -steps[axis])  # as the axes lie in memory
    inner = [math.prod(example[axis] for axis in order[n + 1 :]) for n in range(rank(x))]
    if call.source.offset or any(
        steps[axis] != step and example[axis] != 1 for axis, step in zip(order, inner, strict=True)
    ):
        unsupported("an operand that is only part of its storage")
    places = as_type(0 if offset is None else offset, dtypes.int64)
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + positions(size) * stride
    return ops.gather(ops.reshape(ops.transpose(x, order), [-1]), places)


@converts("slice_scatter")
def _slice_scatter(call: Call, x: Tensor, source: Tensor, *where: Any) -> Tensor:
    return _scattered_back(x, lambda y: _slice(call, y, *where), as_type(source, x.dtype))


@converts("select_scatter")
def _select_scatter(call: Call, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return _scattered_back(x, lambda y: at(y, dim, index), as_type(source, x.dtype))


@converts("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Tensor, source: Tensor, *where: int) -> Tensor:
    return _scattered_back(x, lambda y: _diagonal(call, y, *where), as_type(source, x.dtype))


@converts("split split_with_sizes unsafe_split", _scattered_back)
def _split(call: Call, x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    parts = size if isinstance(size, list) else [size] * call.outputs
    if not any(isinstance(n, Tensor) for n in parts) and sum(parts) == x.shape.as_list()[dim]:
        return list(ops.split(x, parts, dim))
    bounds = itertools.pairwise(itertools.accumulate(parts, initial=0))
    return [at(x, dim, slice(start, stop)) for start, stop in bounds]


@converts("chunk unsafe_chunk", _scattered_back)
def _chunk(call: Call, x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return _split(call, x, (sizes(x)[dim] + chunks - 1) // chunks, dim)


@converts("tensor_split.sections tensor_split.indices", _scattered_back)
def _cut(call: Call, x: Tensor, where: Any, dim: int = 0) -> list[Tensor]:
    if not isinstance(where, list):
        size, count = sizes(x)[dim], call.outputs
        where = [n * (size // count) - larger(-n, -(size % count)) for n in range(1, count)]
    return [at(x, dim, slice(*pair)) for pair in itertools.pairwise([None, *where, None])]


@converts("unbind", _scattered_back)
def _unbind(call: Call, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [at(x, dim, n) for n in range(call.outputs)]


@converts("cat concat concatenate")
def _concatenate(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # An empty vector may be joined to a tensor of any rank.
    parts = [as_type(x, call.dtype) for x in [x for x in tensors if x.dims != (0,)] or tensors]
    if any(map(is_turned, parts)) and axis_of(dim, parts[0]) == 1:
        return channels_first(ops.concat([channels_last(x) for x in parts], -1))
    return ops.concat(parts, dim)


@converts("stack")
def _stack(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.stack([as_type(x, call.dtype) for x in tensors], dim)


@converts("hstack")
def _side_by_side(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    parts = [x if rank(x) else x[None] for x in tensors]
    return _concatenate(call, parts, min(rank(parts[0]) - 1, 1))


@converts("vstack")
def _one_above_another(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    return _concatenate(call, [x[(None,) * (2 - rank(x))] for x in tensors])


@converts("meshgrid")
def _grid(call: Call, tensors: Sequence[Tensor], *, indexing: str = "ij") -> list[Tensor]:
    return list(ops.meshgrid(*tensors, indexing=indexing))


@converts("diag_embed")
def _on_diagonal(call: Call, x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    above, below = max(offset, 0), max(-offset, 0)
    y = _pad(call, ops.matrix_diag(x), [above, below, below, above])
    return _move(call, y, [-2, -1], [dim1, dim2])


converts("diag")(lambda call, x, k=0: (_on_diagonal if rank(x) == 1 else _diagonal)(call, x, k))


@converts("repeat tile")
def _repeat(call: Call, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    x = x[(None,) * (len(repeats) - rank(x))]
    return ops.tile(x, vector([*[1] * (rank(x) - len(repeats)), *repeats]))


@converts("repeat_interleave.self_int")
def _repeat_each(
    call: Call, x: Tensor, repeats: Size, dim: int | None = None, *, output_size: Size = None
) -> Tensor:
    x, axis = (ops.reshape(x, [-1]), 0) if dim is None else (x, axis_of(dim, x))
    before, after = sizes(x)[: axis + 1], sizes(x)[axis + 1 :]
    y = ops.broadcast_to(ops.expand_dims(x, axis + 1), vector([*before, repeats, *after]))
    return _flatten(call, y, axis, axis + 1)


@converts("flip")
def _flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.reverse(x, dims)


@converts("roll")
def _roll(call: Call, x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return reshaped(_roll(call, ops.reshape(x, [-1]), shifts, [0]), sizes(x))
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % larger(sizes(x)[dim], 1)
        x = ops.concat([at(x, dim, slice(cut, None)), at(x, dim, slice(cut))], dim)
    return x


@converts("pad")
def _pad(
    call: Call, x: Tensor, widths: Sequence[Size], mode: str = "constant", value: Any = None
) -> Tensor:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    pairs = [*[(0, 0)] * (rank(x) - len(pairs)), *pairs]
    if is_turned(x):
        order = [pairs[0], *pairs[2:], pairs[1]]
        return channels_first(_padded(channels_last(x), order, mode, value))
    return _padded(x, pairs, mode, value)


def _padded(x: Tensor, pairs: list[tuple[Size, Size]], mode: str, value: Any) -> Tensor:
    for axis, ((before, after), size) in enumerate(zip(pairs, sizes(x), strict=True)):
        if mode != "constant" and not (is_number(before, 0) and is_number(after, 0)):
            places, last = positions(before + size + after) - before, size - 1
            if mode == "reflect":
                places = last - abs(last - abs(places))
            elif mode == "circular":
                places %= size
            elif mode == "replicate":
                places = ops.minimum(ops.maximum(places, 0), last)
            else:
                unsupported(f"the mode {mode}")
            x = ops.gather(x, places, axis=axis)
        elif any(isinstance(n, Tensor) or n < 0 for n in (before, after)):  # which cuts
            x = at(x, axis, slice(larger(-before, 0), size - larger(-after, 0)))
    if mode != "constant":
        return x
    widths = ops.reshape(vector([larger(n, 0) for pair in pairs for n in pair]), [-1, 2])
    return ops.pad(x, widths, constant_values=as_type(0 if value is None else value, x.dtype))


@converts("constant_pad_nd")
def _pad_constant(call: Call, x: Tensor, widths: Sequence[Size], value: Any = 0) -> Tensor:
    return _pad(call, x, widths, "constant", value)


@converts("reflection_pad1d reflection_pad2d reflection_pad3d")
def _pad_reflected(call: Call, x: Tensor, widths: Sequence[Size]) -> Tensor:
    return _pad(call, x, widths, "reflect")


@converts("replication_pad1d replication_pad2d replication_pad3d")
def _pad_repeated(call: Call, x: Tensor, widths: Sequence[Size]) -> Tensor:
    return _pad(call, x, widths, "replicate")
