"""Pooling over one, two or three axes. A box's maximum or mean can be taken a few axes at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._ops.common import index_type, scoped
from .._src.graph import ops
from .._src.graph.ops.constants import either, emit, static_ints
from .._src.graph.ops.windows import FirstMax, Sliding, Windows
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ._layouts import Layout, check_padding

__all__ = ["avg_pool1d", "avg_pool3d", "max_pool1d", "max_pool3d", "max_pool_with_argmax", "pool"]


def _lowest(x: Tensor) -> Tensor:
    return ops.constant(-np.inf if x.dtype.is_floating else x.dtype.min, x.dtype)


def _images(x: Tensor, averages: bool, padding: str, *settings: list[int]) -> Tensor:
    """The settings are the window, the strides and the dilations. One entry is for the height."""
    taps, strides, gaps = ((sizes[0], [*sizes, 1][1]) for sizes in settings)
    windows = Windows(taps, Sliding(strides, padding, gaps))
    if not averages:
        return emit(FirstMax((3,)), emit(windows, x, _lowest(x)))
    plane, zero = (
        ops.ones([1, ops.shape(x)[1], ops.shape(x)[2], 1], x.dtype),
        ops.zeros([], x.dtype),
    )
    return ops.reduce_sum(emit(windows, x, zero), 3) / ops.reduce_sum(emit(windows, plane, zero), 3)


def _pool(
    layout: Layout,
    input: Any,
    averages: bool,
    padding: Any,
    window: Any,
    strides: Any,
    dilations: Any = None,
) -> Tensor:
    if window is None:
        raise TypeError("pooling needs the size of its window")
    settings = [
        layout.sizes(window, "ksize"),
        layout.sizes(strides, "strides"),
        layout.sizes(dilations, "dilations"),
    ]
    given, padding = layout.inward(input), check_padding(padding)
    x = ops.cast(given, dtypes.accumulator(given.dtype)) if averages else given
    if layout.rank == 1:
        y = _images(x[:, :, None], averages, padding, *settings)[:, :, 0]
    elif layout.rank == 2:
        y = _images(x, averages, padding, *settings)
    else:
        batch, depth, *image = ops.unstack(ops.shape(x))
        y = _images(
            ops.reshape(x, [batch * depth, *image]), averages, padding, *[s[1:] for s in settings]
        )
        _, height, width, channels = ops.unstack(ops.shape(y))
        y = ops.reshape(y, [batch, depth, height * width, channels])
        y = _images(y, averages, padding, *[s[:1] for s in settings])
        y = ops.reshape(y, [batch, ops.shape(y)[1], height, width, channels])
    return layout.outward(ops.cast(y, given.dtype))


@scoped
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    padding: str = "VALID",
    dilation_rate: Any = None,
    strides: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """The "MAX" or the "AVG" of each window, over as many axes as `window_shape` has."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pooling_type is 'MAX' or 'AVG', not {pooling_type!r}")
    layout = Layout.of(len(static_ints(window_shape, "window_shape")), data_format)
    gaps = either("dilations", dilations, "dilation_rate", dilation_rate)
    return _pool(layout, input, pooling_type == "AVG", padding, window_shape, strides, gaps)


@scoped
def max_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool` along one axis."""
    return _pool(Layout.of(1, data_format), input, False, padding, ksize, strides)


@scoped
def avg_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NWC",
    name: str | None = None,
) -> Tensor:
    """`avg_pool` along one axis."""
    return _pool(Layout.of(1, data_format), input, True, padding, ksize, strides)


@scoped
def max_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool` along three axes."""
    return _pool(Layout.of(3, data_format), input, False, padding, ksize, strides)


@scoped
def avg_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """`avg_pool` along three axes."""
    return _pool(Layout.of(3, data_format), input, True, padding, ksize, strides)


class MaxPoolWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


@scoped
def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    Targmax: Any = None,
    name: str | None = None,
    output_dtype: Any = None,
    include_batch_in_index: bool = False,
) -> MaxPoolWithArgmax:
    """`max_pool`, and the row-major position of each maximum within its image, or its batch."""
    if data_format != "NHWC":
        raise ValueError(f"max_pool_with_argmax takes only 'NHWC', not {data_format!r}")
    layout, dtype = (
        Layout(2, False),
        index_type(either("output_dtype", output_dtype, "Targmax", Targmax) or "int64"),
    )
    x, (down, across), (step, stride) = (
        layout.inward(input),
        layout.sizes(ksize, "ksize"),
        layout.sizes(strides, "strides"),
    )
    windows = Windows((down, across), Sliding((step, stride), check_padding(padding)))
    shape = ops.shape(x) if include_batch_in_index else ops.concat([[1], ops.shape(x)[1:]], 0)
    places = ops.reshape(ops.range(ops.reduce_prod(ops.cast(shape, dtype))), shape)
    values, places = (
        emit(windows, x, _lowest(x)),
        emit(windows, places, ops.constant(dtype.max, dtype)),
    )
    best = emit(FirstMax((3,)), values)
    wins = ops.equal(values, best[:, :, :, None]) | ops.is_nan(values)
    return MaxPoolWithArgmax(best, ops.reduce_min(ops.where_v2(wins, places, dtype.max), 3))
