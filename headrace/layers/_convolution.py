"""Convolution and pooling layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import nn
from .._src.graph import ops
from .._src.graph.initializers import zeros_initializer
from .._src.graph.ops.constants import static_ints
from .._src.graph.tensor import Tensor
from ._core import Biased, Configured


class _Sliding(Configured):
    """One-dimensional layers work on images of height 1."""

    rank: ClassVar[int] = 2
    data_format: str
    padding: str

    @property
    def _layout(self) -> str:
        return "NHWC" if self.data_format == "channels_last" else "NCHW"

    def _sizes(self, value: Any) -> list[int]:
        sizes = list(static_ints(value, "a size or a stride"))
        if len(sizes) not in (1, self.rank):
            raise ValueError(f"{self.name} needs one integer or {self.rank}, but got {value!r}")
        return sizes * (self.rank // len(sizes))

    def _pair(self, value: Any) -> list[int]:
        return [1, *self._sizes(value)][-2:]

    def _channels(self, input_shape: Any) -> int:
        return self._size(input_shape.with_rank(self.rank + 2), -1 if self._layout == "NHWC" else 1)

    def _padding(self, kernel_size: Any, dilations: list[int]) -> Any:
        if self.padding.upper() != "CAUSAL" or self.rank != 1:
            return self.padding.upper()
        before = (self._sizes(kernel_size)[0] - 1) * dilations[1]
        return [[before if axis == "W" else 0, 0] for axis in self._layout]

    def _on_images(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        axis = self._layout.index("H")
        return (
            function(x) if self.rank == 2 else ops.squeeze(function(ops.expand_dims(x, axis)), axis)
        )


@dataclass(eq=False, repr=False)
class _Convolution(_Sliding, Biased):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str = "channels_last"
    dilation_rate: Any = 1
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = zeros_initializer
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def build(self, input_shape: Any) -> None:
        shape = [*self._sizes(self.kernel_size), self._channels(input_shape), int(self.filters)]
        self.kernel = self._weight("kernel", shape)
        self._add_bias(shape[-1])

    def call(self, inputs: Tensor) -> Tensor:
        kernel = self.kernel if self.rank == 2 else self.kernel[None]
        strides, dilations = self._pair(self.strides), self._pair(self.dilation_rate)
        padding = self._padding(self.kernel_size, dilations)
        y = self._on_images(
            lambda x: nn.conv2d(x, kernel, strides, padding, True, self._layout, dilations), inputs
        )
        return self._finish(y, self._layout)


class Conv2D(_Convolution):
    """`activation(conv2d(inputs, kernel) + bias)`, with `filters` channels out."""


class Conv1D(_Convolution):
    """`Conv2D` along one axis, whose padding may also be "causal"."""

    rank = 1


@dataclass(eq=False, repr=False)
class Conv2DTranspose(_Sliding, Biased):
    """The transpose of `Conv2D`, which enlarges images by its strides."""

    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str = "channels_last"
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = zeros_initializer
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def build(self, input_shape: Any) -> None:
        self.kernel = self._weight(
            "kernel",
            [*self._sizes(self.kernel_size), int(self.filters), self._channels(input_shape)],
        )
        self._add_bias(int(self.filters))

    def _enlarged(self, inputs: Tensor, layout: str) -> list[Any]:
        """The shape of the result."""
        sizes: dict[str, Any] = dict(
            zip(layout, ops.unstack(ops.shape(inputs), len(layout)), strict=True)
        )
        windows = zip(self._sizes(self.kernel_size), self._sizes(self.strides), strict=True)
        for axis, (taps, stride) in zip("DHW"[-self.rank :], windows, strict=True):
            extra = max(taps - stride, 0) if self.padding.upper() == "VALID" else 0
            sizes[axis] = sizes[axis] * stride + extra
        return list((sizes | {"C": int(self.filters)}).values())

    def call(self, inputs: Tensor) -> Tensor:
        strides, padding = self._sizes(self.strides), self.padding.upper()
        shape = self._enlarged(inputs, self._layout)
        y = nn.conv2d_transpose(inputs, self.kernel, shape, strides, padding, self._layout)
        return self._finish(y, self._layout)


@dataclass(eq=False, repr=False)
class SeparableConv2D(_Sliding, Biased):
    """A convolution of each channel by itself, and then one across the channels."""

    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str = "channels_last"
    dilation_rate: Any = 1
    depth_multiplier: int = 1
    activation: Any = None
    use_bias: bool = True
    depthwise_initializer: Any = None
    pointwise_initializer: Any = None
    bias_initializer: Any = zeros_initializer
    depthwise_regularizer: Any = None
    pointwise_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    depthwise_constraint: Any = None
    pointwise_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def build(self, input_shape: Any) -> None:
        channels, copies = self._channels(input_shape), self.depth_multiplier
        self.depthwise_kernel = self._weight(
            "depthwise", [*self._sizes(self.kernel_size), channels, copies], "depthwise_kernel"
        )
        self.pointwise_kernel = self._weight(
            "pointwise",
            [*[1] * self.rank, channels * copies, int(self.filters)],
            "pointwise_kernel",
        )
        self._add_bias(int(self.filters))

    def call(self, inputs: Tensor) -> Tensor:
        kernels, padding = (self.depthwise_kernel, self.pointwise_kernel), self.padding.upper()
        y = nn.separable_conv2d(
            inputs,
            *kernels,
            self._sizes(self.strides),
            padding,
            self._sizes(self.dilation_rate),
            None,
            self._layout,
        )
        return self._finish(y, self._layout)


@dataclass(eq=False, repr=False)
class _Pooling(_Sliding):
    pool_size: Any
    strides: Any
    padding: str = "valid"
    data_format: str = "channels_last"
    name: Any = None

    averages: ClassVar[bool] = False

    def call(self, inputs: Tensor) -> Tensor:
        pool = nn.avg_pool if self.averages else nn.max_pool
        window, strides = self._pair(self.pool_size), self._pair(self.strides)
        return self._on_images(
            lambda x: pool(x, window, strides, self.padding.upper(), self._layout), inputs
        )


class MaxPooling2D(_Pooling):
    """The maximum of each window."""


class AveragePooling2D(_Pooling):
    """The mean of each window, leaving out any padding."""

    averages = True


class MaxPooling1D(MaxPooling2D):
    """`MaxPooling2D` along one axis."""

    rank = 1


class AveragePooling1D(AveragePooling2D):
    """`AveragePooling2D` along one axis."""

    rank = 1
