"""Convolution, pooling and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._importing import windows
from ..._importing.layouts import channels_first, channels_last
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, lowest, positions, rank, reshaped, sizes, spread, wide
from ..._src.graph import ops
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.windows import FirstMax, Sliding, Windows
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts

Ints = Sequence[int]


def _each(values: Ints, count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


def _batched(apply: Callable[[Tensor], Tensor], x: Tensor, count: int) -> Tensor:
    """An image may come without a batch axis."""
    return apply(x[None])[0] if rank(x) == count + 1 else apply(x)


@converts("convolution")
def _convolution(
    call: Call,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    count = rank(w) - 2
    settings: dict[str, Any] = {
        "strides": _each(stride, count),
        "dilations": _each(dilation, count),
    }
    if isinstance(padding, str):
        settings["auto_pad"] = {"same": "SAME_UPPER", "valid": "VALID"}[padding]
    else:
        settings |= {"auto_pad": "NOTSET", "pads": _each(padding, count) * 2}
    if transposed:
        settings["output_padding"] = _each(output_padding, count)
    convolve = windows.transposed_convolution if transposed else windows.convolution
    return _batched(lambda x: convolve(x, w, bias, group=groups, **settings), x, count)


@converts("conv1d conv2d conv3d")
def _forward(
    call: Call,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Tensor:
    return _convolution(call, x, w, bias, stride, padding, dilation, False, (), groups)


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed(
    call: Call,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Tensor:
    return _convolution(call, x, w, bias, stride, padding, dilation, True, output_padding, groups)


def _window(
    count: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool
) -> dict[str, Any]:
    return {
        "auto_pad": "NOTSET",
        "ceil_mode": ceil_mode,
        "kernel_shape": _each(kernel, count),
        "strides": _each(stride or kernel, count),
        "pads": _each(padding, count) * 2,
    }


def _max_pool(
    count: int,
    call: Call,
    x: Tensor,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Any:
    settings = _window(count, kernel, stride, padding, ceil_mode)
    pool: Callable[[Tensor], Any] = functools.partial(
        windows.max_pool, storage_order=0, dilations=_each(dilation, count), **settings
    )

    def places(x: Tensor) -> Tensor:
        return ops.floormod(pool(x)[1](), math.prod(sizes(x)[2:]))  # within each image

    return _batched(lambda x: pool(x)[0], x, count), lambda: _batched(places, x, count)


def _average_pool(
    count: int,
    call: Call,
    x: Tensor,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    if divisor_override is not None:
        unsupported("divisor_override")
    settings = _window(count, kernel, stride, padding, ceil_mode)
    pool = functools.partial(windows.average_pool, count_include_pad=count_include_pad, **settings)
    return _batched(pool, x, count)


def _adaptive(is_max: bool, call: Call, x: Tensor, shape: Ints) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        y = wide(channels_last(x))
        if all(isinstance(n, int) and n == 1 for n in shape) and not is_max:
            y = ops.reduce_mean(y, list(range(1, len(shape) + 1)), True)
            return channels_first(as_type(y, x.dtype))
        for axis, wanted in reversed(list(enumerate(shape, 1))):
            size, bins = sizes(y)[axis], positions(wanted)[:, None]
            starts, stops = bins * size // wanted, ((bins + 1) * size + wanted - 1) // wanted
            is_even = isinstance(size % wanted, int) and size % wanted == 0
            places = starts + positions(size // wanted + (0 if is_even else 2))
            taps = ops.gather(y, ops.minimum(places, size - 1), axis=axis)
            inside = (places < stops)[(..., *[None] * (rank(y) - axis - 1))]
            if is_max:
                before, (count, *after) = sizes(taps)[: axis + 1], sizes(taps)[axis + 1 :]
                rows = [math.prod(before), 1, 1, count, math.prod(after)]  # as windows lie
                taps = reshaped(ops.where_v2(inside, taps, lowest(y)), rows)
                y = reshaped(emit(FirstMax((3,)), taps), [*before, *after])
            else:
                counts = spread(as_type((stops - starts)[:, 0], y.dtype), axis, y)
                y = ops.reduce_sum(ops.where_v2(inside, taps, 0), axis + 1) / counts
        return channels_first(as_type(y, x.dtype))

    return _batched(pool, x, len(shape))


for _n in (1, 2, 3):
    converts(f"max_pool{_n}d max_pool{_n}d_with_indices")(functools.partial(_max_pool, _n))
    converts(f"avg_pool{_n}d")(functools.partial(_average_pool, _n))
    converts(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(functools.partial(_adaptive, False))
    converts(f"adaptive_max_pool{_n}d")(functools.partial(_adaptive, True))


def _taps(mode: str, places: Tensor, step: Tensor, corners: bool) -> list[tuple[Tensor, Any]]:
    """The pixels that each result reads, and their weights."""
    if mode.startswith("nearest"):
        return [(ops.floor((places + 0.5 if mode == "nearest-exact" else places) * step), None)]
    centres = places * step if corners else (places + 0.5) * step - 0.5
    centres = ops.maximum(centres, 0) if mode == "linear" else centres
    left = ops.floor(centres)
    t = centres - left
    if mode == "linear":
        return [(left, 1 - t), (left + 1, t)]
    # Keys's cubic kernel, with a = -0.75.
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
    far = [((3.75 - 0.75 * d) * d - 6) * d + 3 for d in (t + 1, 2 - t)]
    return [(left - 1, far[0]), (left, near[0]), (left + 1, near[1]), (left + 2, far[1])]


def _resize(mode: str, call: Call, x: Tensor, shape: Sequence[Size] | None, *rest: Any) -> Tensor:
    corners, *given = (False, *rest) if mode.startswith("nearest") else rest
    scales = given[0] if given and isinstance(given[0], list) else given
    y = channels_last(x if mode.startswith("nearest") else wide(x))
    real = dtypes.float64 if x.dtype == dtypes.float64 else dtypes.float32
    for axis in range(1, rank(x) - 1):
        size, scale = sizes(y)[axis], scales[axis - 1] if axis <= len(scales) else None
        if shape is not None:
            wanted = shape[axis - 1]
        elif isinstance(size, Tensor):
            wanted = as_type(as_type(size, dtypes.float64) * scale, dtypes.int64)
        else:
            wanted = int(size * scale)
        have, want = as_type(size, real), as_type(wanted, real)
        if corners:
            step = (have - 1) / ops.maximum(want - 1, 1)
        else:
            step = as_type(1 / scale, real) if scale else have / want
        terms = []
        for place, share in _taps(mode, as_type(positions(wanted), real), step, corners):
            index = ops.minimum(ops.maximum(as_type(place, dtypes.int64), 0), size - 1)
            pixels = ops.gather(y, index, axis=axis)
            terms.append(pixels if share is None else pixels * spread(share, axis, y))
        y = ops.add_n(terms)
    return channels_first(as_type(y, x.dtype))


for _mode, _names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest-exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
}.items():
    converts(_names)(functools.partial(_resize, _mode))


@converts("pixel_shuffle")
def _pixel_shuffle(call: Call, x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = sizes(x)
    channels //= factor * factor
    y = reshaped(x, [math.prod(batch), channels, factor, factor, height, width])
    y = ops.transpose(y, [0, 1, 4, 2, 5, 3])
    return reshaped(y, [*batch, channels, height * factor, width * factor])


@converts("pixel_unshuffle")
def _pixel_unshuffle(call: Call, x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = sizes(x)
    height, width = height // factor, width // factor
    y = reshaped(x, [math.prod(batch), channels, height, factor, width, factor])
    y = ops.transpose(y, [0, 1, 3, 5, 2, 4])
    return reshaped(y, [*batch, channels * factor * factor, height, width])


@converts("channel_shuffle")
def _channel_shuffle(call: Call, x: Tensor, groups: int) -> Tensor:
    *rest, channels = sizes(last := channels_last(x))
    y = ops.matrix_transpose(reshaped(last, [*rest, groups, channels // groups]))
    return channels_first(reshaped(y, sizes(last)))


@converts("im2col")
def _patches(
    call: Call, x: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    def patches(x: Tensor) -> Tensor:
        (rows, columns), (down, across) = kernel, padding
        sliding = Sliding(
            (stride[0], stride[1]), ((down, down), (across, across)), (dilation[0], dilation[1])
        )
        y = emit(Windows((rows, columns), sliding), channels_last(x), as_type(0, x.dtype))
        batch, height, width, taps, channels = sizes(y)
        return reshaped(ops.transpose(y, [0, 4, 3, 1, 2]), [batch, channels * taps, height * width])

    return _batched(patches, x, 2)
