"""Moving pixels without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._building import one_of, scoped
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ._operands import batch_of, checked, images_of, int32, rank, sizes


@scoped
def flip_left_right(image: Any) -> Tensor:
    """Mirrored along the width."""
    return ops.reverse(images_of(image), [-2])


@scoped
def flip_up_down(image: Any) -> Tensor:
    """Mirrored along the height."""
    return ops.reverse(images_of(image), [-3])


def _maybe_flipped(image: Any, axis: int, seed: int | None) -> Tensor:
    x = images_of(image)
    flips = ops.random_uniform([*sizes(x)[:-3], 1, 1, 1], seed=seed) < 0.5
    return ops.where_v2(flips, ops.reverse(x, [axis]), x)


@scoped
def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """Each image mirrored along the width, with a chance of one half."""
    return _maybe_flipped(image, -2, seed)


@scoped
def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    """Each image mirrored along the height, with a chance of one half."""
    return _maybe_flipped(image, -3, seed)


@scoped
def transpose(image: Any, name: str | None = None) -> Tensor:
    """With height and width swapped."""
    x = images_of(image)
    return ops.transpose(x, [1, 0, 2] if rank(x) == 3 else [0, 2, 1, 3])


@scoped
def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turned anticlockwise by `k` quarters."""
    x, turns = images_of(image), ops.ensure_shape(int32(k), []) % 4
    if (known := ops.get_static_value(turns)) is not None:
        mirrored = ops.reverse(x, [[], [-2], [-3, -2], [-3]][known]) if known else x
        return transpose(mirrored) if known % 2 else mirrored
    # One lookup and no branch, so that a square keeps its shape and the step stays whole.
    *batch, height, width, channels = sizes(x)
    is_odd = ops.equal(turns % 2, 1)
    is_square = isinstance(height, int) and isinstance(width, int) and height == width
    shape = [height, width] if is_square else ops.where_v2(is_odd, [width, height], [height, width])
    down, across = ops.range(shape[0])[:, None], ops.range(shape[1])
    rows, columns = ops.where_v2(is_odd, across, down), ops.where_v2(is_odd, down, across)
    rows = ops.where_v2(turns >= 2, height - 1 - rows, rows)
    columns = ops.where_v2((turns >= 1) & (turns <= 2), width - 1 - columns, columns)
    flat = ops.reshape(x, [*batch, height * width, channels])
    return ops.gather(flat, rows * width + columns, axis=len(batch))


def _take(x: Tensor, starts: Sequence[Any], lengths: Sequence[Any], first_axis: int) -> Tensor:
    """A block. Where its start is data it is looked up, since a slice would end the compiled step."""
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True), first_axis):
        if ops.get_static_value(start) is None:
            x = ops.gather(x, ops.range(length) + start, axis=axis)
        else:
            before, after = [0] * axis, [0] * (rank(x) - axis - 1)
            x = ops.slice(x, [*before, start, *after], [*[-1] * axis, length, *[-1] * len(after)])
    return x


@scoped
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The block of the target size whose top left corner is at the offsets."""
    x = images_of(image)
    top, left, height, width = map(
        int32, (offset_height, offset_width, target_height, target_width)
    )
    fits = [top >= 0, left >= 0, height > 0, width > 0]
    fits += [top + height <= sizes(x)[-3], left + width <= sizes(x)[-2]]
    x = checked(x, fits, "the box must lie inside the image, and not be empty")
    return _take(x, [top, left], [height, width], rank(x) - 3)


@scoped
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target size, with the image at the offsets."""
    x = images_of(image)
    top, left, height, width = map(
        int32, (offset_height, offset_width, target_height, target_width)
    )
    margins = [[top, height - top - sizes(x)[-3]], [left, width - left - sizes(x)[-2]]]
    x = checked(x, ops.stack(margins) >= 0, "the image must lie inside the target")
    y = ops.pad(x, [*[[0, 0]] * (rank(x) - 3), *margins, [0, 0]])
    return _of_size(y, x, height, width)


def _of_size(y: Tensor, x: Any, height: Any, width: Any) -> Tensor:
    y.set_shape([*x.dims[:-3], *map(ops.get_static_value, (height, width)), x.dims[-1]])
    return y


@scoped
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """The middle of the image at the target size, with zeros around it where it is too small."""
    x, target = images_of(image), [int32(target_height), int32(target_width)]
    spare = [want - have for want, have in zip(target, sizes(x)[-3:-1], strict=True)]
    kept = map(ops.minimum, target, sizes(x)[-3:-1])
    x = crop_to_bounding_box(x, *(ops.maximum(-n // 2, 0) for n in spare), *kept)
    return pad_to_bounding_box(x, *(ops.maximum(n // 2, 0) for n in spare), *target)


@scoped
def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """The middle `central_fraction` of the height and of the width."""
    x = images_of(image)
    share = ops.cast(central_fraction, dtypes.float64)
    x = checked(x, (share > 0) & (share <= 1), "central_fraction must be above 0 and at most 1")
    whole, starts = sizes(x)[-3:-1], list[Any]()
    for size in whole:
        # As in TensorFlow, a fraction is rounded to float32 unless all is known now.
        if isinstance(size, int) and isinstance(central_fraction, float):
            starts.append(int((size - size * central_fraction) / 2))
        else:
            real = ops.cast(size, dtypes.float64)
            starts.append(ops.cast((real - real * share) / 2, dtypes.int32))
    lengths = [size - 2 * start for size, start in zip(whole, starts, strict=True)]
    return _take(x, starts, lengths, rank(x) - 3)


@scoped
def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """A block of shape `size`, from anywhere in a tensor."""
    wanted = ops.unstack(int32(size))
    x = ops.ensure_shape(value, [None] * len(wanted))
    x = checked(
        x, ops.shape(x) >= wanted, "random_crop needs a size that is no larger than the value"
    )
    draws = ops.random_uniform([len(wanted)], 0, dtypes.int32.max, dtypes.int32, seed)
    for axis, (have, want) in enumerate(zip(sizes(x), wanted, strict=True)):
        if ops.get_static_value(spare := have - want) != 0:
            x = _take(x, [draws[axis] % (ops.maximum(spare, 0) + 1)], [want], axis)
    return x


@scoped
def extract_patches(
    images: Any,
    sizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
    name: str | None = None,
) -> Tensor:
    """The windows that a convolution would see, each flattened into the channels."""
    one_of("padding", padding, ["SAME", "VALID"])
    for given in (sizes, strides, rates):
        if len(given) != 4 or (given[0], given[3]) != (1, 1) or min(given) < 1:
            raise ValueError(f"sizes, strides and rates are [1, rows, columns, 1], not {given}")
    return _patches(batch_of(images), sizes, strides, rates, padding == "SAME")


def _patches(x: Tensor, window: Any, strides: Any, rates: Any, pads: bool) -> Tensor:
    margins, places, counts = [], [], []
    for axis in (1, 2):
        size, stride, span = sizes(x)[axis], strides[axis], (window[axis] - 1) * rates[axis] + 1
        counts.append(count := ops.maximum((size - (1 if pads else span)) // stride + 1, 0))
        extra = ops.maximum((count - 1) * stride + span - size, 0)
        margins.append([extra // 2, extra - extra // 2])
        places.append(ops.range(count)[:, None] * stride + ops.range(window[axis]) * rates[axis])
    batch, *_, channels = sizes(x)
    x = ops.pad(x, [[0, 0], *margins, [0, 0]]) if pads else x
    taken = ops.gather(ops.gather(x, places[1], axis=2), places[0], axis=1)
    shape = [batch, *counts, window[1] * window[2] * channels]
    return ops.reshape(ops.transpose(taken, [0, 1, 3, 2, 4, 5]), shape)
