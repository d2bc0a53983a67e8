"""The public convolution and pooling functions, with TensorFlow's ways of spelling their arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...shape import dtypes
from .. import ops
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import either, emit, integers, static_ints
from .convolution import Conv2D, Conv2DBackpropInput
from .windows import FirstMax, Pair, Sliding, Windows

_SPATIAL_AXES = {"NHWC": (1, 2), "NCHW": (2, 3)}


def _spatial(values: list[Any], neutral: Any, what: str, data_format: str) -> Any:
    """The entries for the height and the width, of four in which the others must be `neutral`."""
    axes = _SPATIAL_AXES[data_format]
    if len(values) != 4 or any(value != neutral for n, value in enumerate(values) if n not in axes):
        raise ValueError(
            f"{what} may act only on the height and the width, but got {values} for {data_format}"
        )
    return values[axes[0]], values[axes[1]]


def _pair(value: Any, what: str, data_format: str) -> Pair:
    sizes = list(static_ints(1 if value is None else value, what))
    if min(sizes, default=0) < 1:
        raise ValueError(f"{what} must be positive, but got {value!r}")
    pair: Pair = (sizes[0], sizes[-1]) if len(sizes) <= 2 else _spatial(sizes, 1, what, data_format)
    return pair


def _sliding(strides: Any, padding: Any, dilations: Any, data_format: str) -> Sliding:
    if data_format not in _SPATIAL_AXES:
        raise ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}")
    if not isinstance(padding, str) and np.shape(padding) == (4, 2) and np.min(padding) >= 0:
        padding = _spatial(
            [static_ints(pair, "padding") for pair in padding], (0, 0), "padding", data_format
        )
    elif str(padding) not in ("SAME", "VALID"):
        raise ValueError(f"padding is 'SAME', 'VALID' or four pairs of sizes, not {padding!r}")
    return Sliding(
        _pair(strides, "strides", data_format), padding, _pair(dilations, "dilations", data_format)
    )


def _channels_last(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "NHWC" else ops.transpose(x, [0, 2, 3, 1])


def _named(y: Tensor, data_format: str, name: str) -> Tensor:
    return ops.identity(y, name) if data_format == "NHWC" else ops.transpose(y, [0, 3, 1, 2], name)


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Correlate images with a filter of shape [height, width, in, out].

    `strides` and `dilations` have 1, 2 or 4 entries. `padding` is "SAME", "VALID" or four pairs.
    """
    sliding = _sliding(strides, padding, dilations, data_format)
    x, weights = ops.tensors(input, either("filters", filters, "filter", filter))
    if data_format == "NHWC":
        return emit(Conv2D(sliding), x, weights, name=name)
    with name_scope(name, "Conv2D", [x]) as name:
        return _named(
            emit(Conv2D(sliding), _channels_last(x, data_format), weights), data_format, name
        )


def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: Any = None,
    data_format: str | None = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`conv2d` on [batch, width, channels], or "NCW", with a filter of shape [width, in, out]."""
    x, weights = ops.tensors(either("input", input, "value", value), filters)
    axis = 2 if data_format in ("NCW", "NCHW") else 1
    layout = {None: "NHWC", "NWC": "NHWC", "NCW": "NCHW"}.get(data_format, data_format or "")

    def widened(sizes: Any) -> list[int]:
        given = list(static_ints(1 if sizes is None else sizes, "a stride or a dilation"))
        return [1, *given] if len(given) == 1 else [*given[:axis], 1, *given[axis:]]

    with name_scope(name, "conv1d", [x]) as name:
        y = conv2d(
            ops.expand_dims(x, axis),
            weights[None],
            widened(stride),
            padding,
            True,
            layout,
            widened(dilations),
        )
        return ops.squeeze(y, axis, name)


def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    """`conv2d` with dilations of `rate`."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """The gradient of `conv2d` by its image, of `output_shape`. The filter is [height, width, out, in]."""
    sliding = _sliding(strides, padding, dilations, data_format)
    x, weights = ops.tensors(
        either("input", input, "value", value), either("filters", filters, "filter", filter)
    )
    with name_scope(name, "conv2d_transpose", [x]) as name:
        shape = ops.cast(integers(output_shape), dtypes.int32)
        shape = shape if data_format == "NHWC" else ops.gather(shape, [0, 2, 3, 1])
        if (shape.spec.entries() or [None])[0] == -1:
            shape = ops.concat([ops.shape(x)[:1], shape[1:]], 0)
        y = emit(Conv2DBackpropInput(sliding), _channels_last(x, data_format), weights, shape)
        return _named(y, data_format, name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Convolve each channel by itself with a filter of shape [height, width, in, multiplier]."""
    data_format = data_format or "NHWC"
    sliding = _sliding(strides, padding, either("dilations", dilations, "rate", rate), data_format)
    x, weights = ops.tensors(input, filter)
    if not weights.shape.is_fully_defined() or weights.spec.rank != 4:
        raise ValueError(f"a depthwise filter needs four known sizes, but is {weights.spec}")
    height, width, channels, copies = weights.spec.sizes
    with name_scope(name, "depthwise", [x]) as name:
        x = ops.ensure_shape(_channels_last(x, data_format), [None, None, None, channels])
        windows = emit(Windows((height, width), sliding), x, ops.zeros([], x.dtype))
        y = ops.reduce_sum(windows[..., None] * ops.reshape(weights, [-1, channels, copies]), 3)
        return _named(
            ops.reshape(y, ops.concat([ops.shape(y)[:3], [channels * copies]], 0)),
            data_format,
            name,
        )


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """`depthwise_conv2d`, and then a 1 by 1 `conv2d`."""
    with name_scope(name, "separable_conv2d", [input]) as name:
        y = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, data_format, dilations
        )
        return conv2d(y, pointwise_filter, 1, "VALID", data_format=data_format or "NHWC", name=name)


def depth_to_space(
    input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Spread each pixel's channels over a square of `block_size` pixels a side."""
    with name_scope(name, "DepthToSpace", [input]) as name:
        x = _channels_last(ops.convert_to_tensor(input), data_format)
        batch, height, width, channels = ops.unstack(ops.shape(x), 4)
        depth = channels // block_size**2
        blocks = ops.transpose(
            ops.reshape(x, [batch, height, width, block_size, block_size, depth]),
            [0, 1, 3, 2, 4, 5],
        )
        return _named(
            ops.reshape(blocks, [batch, height * block_size, width * block_size, depth]),
            data_format,
            name,
        )


def max_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The maximum of each window. The gradient goes to the first of equal elements."""
    sliding, x = (
        _sliding(strides, padding, None, data_format),
        ops.convert_to_tensor(either("input", input, "value", value)),
    )
    with name_scope(name, "MaxPool", [x]) as name:
        lowest = ops.constant(-np.inf if x.dtype.is_floating else x.dtype.min, x.dtype)
        windows = emit(
            Windows(_window(ksize, data_format), sliding), _channels_last(x, data_format), lowest
        )
        return _named(emit(FirstMax((3,)), windows), data_format, name)


def avg_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The mean of each window, leaving out any padding."""
    sliding, x = (
        _sliding(strides, padding, None, data_format),
        ops.convert_to_tensor(either("input", input, "value", value)),
    )
    with name_scope(name, "AvgPool", [x]) as name:
        wide = ops.cast(_channels_last(x, data_format), dtypes.accumulator(x.dtype))
        windows, zero = Windows(_window(ksize, data_format), sliding), ops.constant(0, wide.dtype)
        plane = ops.ones([1, ops.shape(wide)[1], ops.shape(wide)[2], 1], wide.dtype)
        total, count = (ops.reduce_sum(emit(windows, image, zero), 3) for image in (wide, plane))
        return _named(ops.cast(total / count, x.dtype), data_format, name)


def _window(ksize: Any, data_format: str) -> Pair:
    if ksize is None:
        raise TypeError("pooling needs `ksize`, the size of its window")
    return _pair(ksize, "ksize", data_format)
