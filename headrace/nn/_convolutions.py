"""Convolution over one or three axes, and the transposes of convolutions, all made of `conv2d`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._ops.common import as_integers, checked, scoped
from .._src.graph import ops
from .._src.graph.gradients import backpropagate
from .._src.graph.ops.constants import either, emit
from .._src.graph.ops.images import conv1d, conv2d, conv2d_transpose, depthwise_conv2d
from .._src.graph.ops.views import Flatten, known_rank
from .._src.graph.tensor import Tensor
from .._src.shape.errors import ShapeError
from ._layouts import Layout, check_padding, margins

__all__ = [
    "atrous_conv2d_transpose", "conv1d_transpose", "conv3d", "conv3d_transpose", "conv_transpose",
    "convolution", "depthwise_conv2d_backprop_filter", "depthwise_conv2d_backprop_input",
]  # fmt: skip


@scoped
def conv3d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Correlate volumes with a filter of shape [depth, height, width, in, out]."""
    layout, padding = Layout.of(3, data_format), check_padding(padding)
    x, weights = ops.tensors(input, either("filters", filters, "filter", filter))
    x, weights = layout.inward(x), ops.ensure_shape(weights, [None] * 5)
    (stride, *steps), (gap, *gaps) = (
        layout.sizes(strides, "strides"),
        layout.sizes(dilations, "dilations"),
    )
    if not (taps := weights.shape.as_list()[0]):
        raise ShapeError(f"conv3d needs a filter whose depth is known, but got {weights.spec}")
    # The planes that a window covers become the channels of one image, for one large product.
    span = (taps - 1) * gap + 1
    x = ops.pad(x, [[0, 0], list(margins(ops.shape(x)[1], span, stride, padding)), *[[0, 0]] * 3])
    x = checked(
        x, ops.shape(x)[1] + stride >= span, f"a window that spans {span} does not fit the depth"
    )
    planes = ops.concat(
        [x[:, n * gap : n * gap + 1 - span or None : stride] for n in range(taps)], -1
    )
    batch, depth, *image = ops.unstack(ops.shape(planes))
    joined = ops.concat(ops.unstack(weights), 2)
    y = conv2d(ops.reshape(planes, [batch * depth, *image]), joined, steps, padding, dilations=gaps)
    return layout.outward(ops.reshape(y, [batch, depth, *ops.unstack(ops.shape(y))[1:]]))


def _convolve(
    layout: Layout, x: Tensor, weights: Tensor, strides: Any, padding: Any, dilations: Any
) -> Tensor:
    steps, gaps = layout.sizes(strides, "strides"), layout.sizes(dilations, "dilations")
    function: Any = (conv1d, conv2d, conv3d)[layout.rank - 1]
    return layout.outward(function(layout.inward(x), weights, steps, padding, dilations=gaps))


@scoped
def convolution(
    input: Any,
    filter: Any = None,
    padding: Any = "VALID",
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, by the rank of the operands."""
    x, weights = ops.tensors(input, either("filters", filters, "filter", filter))
    layout = Layout.of(
        known_rank(x if weights.dims is None else weights, "convolution") - 2, data_format
    )
    return _convolve(
        layout,
        x,
        weights,
        strides,
        padding,
        either("dilations", dilations, "dilation_rate", dilation_rate),
    )


def transposed(linear: Callable[[Tensor], Tensor], shape: Any, y: Tensor) -> Tensor:
    """The transpose of a linear function of tensors of `shape`, applied to y."""
    x = ops.zeros(as_integers(shape), y.dtype)
    result = linear(x)
    fitting = ops.reshape(emit(Flatten(), y, ops.shape(result)), ops.shape(result))
    (found,) = backpropagate([(result, fitting)], [x], [x])
    assert found is not None
    found.set_shape(x.dims)
    return found


@scoped
def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The gradient of `convolution` by its input, of `output_shape`. The filter ends in [out, in]."""
    (y, weights), shape = ops.tensors(input, filters), as_integers(output_shape)
    entries = shape.spec.entries()
    layout = Layout.of(
        (known_rank(weights, "conv_transpose") if entries is None else len(entries)) - 2,
        data_format,
    )
    if entries and entries[0] == -1:
        shape = ops.concat([ops.shape(y)[:1], shape[1:]], 0)
    return transposed(
        lambda x: _convolve(layout, x, weights, strides, padding, dilations), shape, y
    )


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`conv_transpose` along one axis."""
    return conv_transpose(
        input,
        filters,
        output_shape,
        strides,
        padding,
        data_format,
        dilations,
        name or "conv1d_transpose",
    )


def conv3d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`conv_transpose` along three axes."""
    x, weights = (
        either("input", input, "value", value),
        either("filters", filters, "filter", filter),
    )
    return conv_transpose(
        x,
        weights,
        output_shape,
        strides,
        padding,
        data_format,
        dilations,
        name or "conv3d_transpose",
    )


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    """`conv2d_transpose` with dilations of `rate`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, name=name, dilations=rate)


@scoped
def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` by its input."""
    weights, dy = ops.tensors(filter, out_backprop)
    return transposed(
        lambda x: depthwise_conv2d(x, weights, strides, padding, dilations, None, data_format),
        input_sizes,
        dy,
    )


@scoped
def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` by its filter."""
    x, dy = ops.tensors(input, out_backprop)
    return transposed(
        lambda w: depthwise_conv2d(x, w, strides, padding, dilations, None, data_format),
        filter_sizes,
        dy,
    )
