"""Putting windows' elements back into an image: `Col2Im` and `MaxUnpool`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._importing.sizes import Size, entries, positions, reshaped, sizes, vector
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from .common import Node, converts

Ints = Sequence[int] | None


def _settings(count: int, strides: Ints, dilations: Ints, pads: Ints) -> list[tuple[int, ...]]:
    """For each axis: the stride, the dilation, and the padding before and after."""
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its strides, dilations or pads are out of range")
    return list(zip(strides, dilations, pads[:count], pads[count:], strict=True))


def _digit(shape: Sequence[Size], axis: int) -> Tensor:
    """For each element of `shape` in order, its coordinate along `axis`."""
    return ops.floormod(positions(math.prod(shape)) // math.prod(shape[axis + 1 :]), shape[axis])


def window_places(
    image: Sequence[Size], kernel: Sequence[Size], strides: Ints, dilations: Ints, pads: Ints
) -> tuple[list[Tensor], list[Size]]:
    """For each axis, the coordinates in the image of [taps, windows], and the number of windows."""
    settings = _settings(len(image), strides, dilations, pads)
    counts = [
        (before + size + after - (taps - 1) * dilation - 1) // stride + 1
        for size, taps, (stride, dilation, before, after) in zip(
            image, kernel, settings, strict=True
        )
    ]
    places = [
        _digit(kernel, axis)[:, None] * dilation + _digit(counts, axis) * stride - before
        for axis, (stride, dilation, before, _) in enumerate(settings)
    ]
    return places, counts


@converts("Col2Im")
def _columns_to_image(
    node: Node,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    image, kernel, (batch, depth, _) = entries(image_shape), entries(block_shape), sizes(x)
    places, counts = window_places(image, kernel, strides, dilations, pads)
    numbers, inside = ops.zeros_like(places[0]), ops.constant(True)
    for place, size in zip(places, image, strict=True):
        numbers, inside = numbers * size + place, inside & (place >= 0) & (place < size)
    taps = math.prod(kernel)
    columns = reshaped(x, [batch * (depth // taps), taps, math.prod(counts)])
    pixels = ops.unsorted_segment_sum(
        ops.transpose(columns, [1, 2, 0]), ops.where_v2(inside, numbers, -1), math.prod(image)
    )
    return reshaped(ops.transpose(pixels, [1, 0]), [batch, depth // taps, *image])


@converts("MaxUnpool", since=9)
def _max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    batch, channels, *image = sizes(x)
    axes = zip(image, kernel_shape, _settings(len(image), strides, None, pads), strict=True)
    reach = [(n - 1) * stride + taps - a - b for n, taps, (stride, _, a, b) in axes]
    shape = [batch, channels, *reach] if output_shape is None else entries(output_shape)
    zeros = ops.zeros(vector([math.prod(shape)]), x.dtype)
    return reshaped(ops.tensor_scatter_nd_update(zeros, indices[..., None], x), shape)
