"""Moving blocks of pixels into the channels or the batch, and back."""

from __future__ import annotations

import math
from typing import Any

from .._src.graph import ops
from .._src.graph.ops.constants import either, static_ints
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import as_integers, checked, scoped

__all__ = [
    "batch_to_space", "batch_to_space_nd", "required_space_to_batch_paddings", "space_to_batch",
    "space_to_batch_nd", "space_to_depth",
]  # fmt: skip


def _block(value: Any, least: int = 1) -> tuple[int, ...]:
    sizes = static_ints(value, "a block's size")
    if min(sizes, default=0) < least:
        raise ValueError(f"a block's sizes must be {least} or more, but are {value!r}")
    return sizes


@scoped
def space_to_depth(
    input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Gather each square of `block_size` pixels a side into the channels of one."""
    if data_format == "NCHW":
        return ops.transpose(
            space_to_depth(ops.transpose(input, [0, 2, 3, 1]), block_size), [0, 3, 1, 2]
        )
    if data_format != "NHWC":
        raise ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}")
    (side,), (batch, height, width, depth) = _block(block_size, 2), ops.unstack(ops.shape(input), 4)
    down, across = height // side, width // side
    blocks = ops.transpose(
        ops.reshape(input, [batch, down, side, across, side, depth]), [0, 1, 3, 2, 4, 5]
    )
    return ops.reshape(blocks, [batch, down, across, side * side * depth])


@scoped
def space_to_batch_nd(
    input: Any, block_shape: Any, paddings: Any, name: str | None = None
) -> Tensor:
    """Pad the axes after the batch, and make a batch entry of each position within a block."""
    x, block = ops.convert_to_tensor(input), _block(block_shape)
    count = len(block)
    margins = ops.ensure_shape(as_integers(paddings), [count, 2])
    untouched = ops.zeros([ops.rank(x) - count - 1, 2], dtypes.int32)
    x = ops.pad(x, ops.concat([[[0, 0]], margins, untouched], 0))
    sizes = ops.shape(x)
    outer, rest = [sizes[n + 1] // side for n, side in enumerate(block)], sizes[count + 1 :]
    pairs = [size for pair in zip(outer, block, strict=True) for size in pair]
    split = ops.reshape(x, [sizes[0], *pairs, ops.reduce_prod(rest)])
    moved = ops.transpose(split, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return ops.reshape(moved, ops.concat([[sizes[0] * math.prod(block), *outer], rest], 0))


@scoped
def batch_to_space_nd(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """The inverse of `space_to_batch_nd`."""
    sizes, block = ops.shape(input), _block(block_shape)
    count, batch = len(block), sizes[0] // math.prod(block)
    outer, rest = [sizes[n + 1] for n in range(count)], sizes[count + 1 :]
    split = ops.reshape(input, [*block, batch, *outer, ops.reduce_prod(rest)])
    pairs = [axis for n in range(count) for axis in (count + 1 + n, n)]
    whole = ops.stack(outer) * list(block)
    moved = ops.transpose(split, [count, *pairs, 2 * count + 1])
    x = ops.reshape(moved, ops.concat([[batch], whole, rest], 0))
    margins = ops.ensure_shape(as_integers(crops), [count, 2])
    kept = whole - ops.reduce_sum(margins, 1)
    x = checked(x, (margins >= 0) & (kept[:, None] >= 0), "the crops must be 0 or more, and fit")
    begin = ops.concat([[0], margins[:, 0], ops.zeros_like(rest)], 0)
    return ops.slice(x, begin, ops.concat([[batch], kept, rest], 0))


def _square(block_size: Any, block_shape: Any) -> tuple[int, ...]:
    given = either("block_shape", block_shape, "block_size", block_size)
    return _block(given, 2) * 2 if ops.convert_to_tensor(given).dims == () else _block(given)


def space_to_batch(
    input: Any,
    paddings: Any,
    block_size: Any = None,
    name: str | None = None,
    block_shape: Any = None,
) -> Tensor:
    """`space_to_batch_nd` with square blocks."""
    return space_to_batch_nd(input, _square(block_size, block_shape), paddings, name)


def batch_to_space(
    input: Any, crops: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """`batch_to_space_nd` with square blocks."""
    return batch_to_space_nd(input, _square(block_size, block_shape), crops, name)


@scoped
def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The paddings that make `block_shape` divide `input_shape`, and the crops that undo the extra."""
    sizes = as_integers(input_shape)
    base = (
        ops.zeros([ops.size(sizes), 2], dtypes.int32)
        if base_paddings is None
        else as_integers(base_paddings)
    )
    extra = -(sizes + ops.reduce_sum(base, 1)) % as_integers(block_shape)
    crops = ops.stack([ops.zeros_like(extra), extra], 1)
    return base + crops, crops
