"""The layers that are imported when first used: those over three axes, and `SeparableConv1D`."""

from __future__ import annotations

from .. import nn
from .._src.graph.tensor import Tensor
from ._convolution import Conv2DTranspose, SeparableConv2D, _Convolution, _Pooling
from ._functions import as_function

__all__ = [
    "AveragePooling3D", "Conv3D", "Conv3DTranspose", "MaxPooling3D", "SeparableConv1D",
    "average_pooling3d", "conv3d", "conv3d_transpose", "max_pooling3d", "separable_conv1d",
]  # fmt: skip

_LAYOUTS = {"channels_last": "NDHWC", "channels_first": "NCDHW"}


class Conv3D(_Convolution):
    """`Conv2D` along three axes."""

    rank = 3

    def call(self, inputs: Tensor) -> Tensor:
        layout, strides = _LAYOUTS[self.data_format], self._sizes(self.strides)
        y = nn.conv3d(
            inputs,
            self.kernel,
            strides,
            self.padding.upper(),
            layout,
            self._sizes(self.dilation_rate),
        )
        return self._finish(y, layout)


class Conv3DTranspose(Conv2DTranspose):
    """The transpose of `Conv3D`."""

    rank = 3

    def call(self, inputs: Tensor) -> Tensor:
        layout, strides = _LAYOUTS[self.data_format], self._sizes(self.strides)
        shape = self._enlarged(inputs, layout)
        y = nn.conv3d_transpose(inputs, self.kernel, shape, strides, self.padding.upper(), layout)
        return self._finish(y, layout)


class SeparableConv1D(SeparableConv2D):
    """`SeparableConv2D` along one axis, whose padding may also be "causal"."""

    rank = 1

    def call(self, inputs: Tensor) -> Tensor:
        kernels = self.depthwise_kernel[None], self.pointwise_kernel[None]
        strides, dilations = self._pair(self.strides), self._pair(self.dilation_rate)
        padding = self._padding(self.kernel_size, dilations)
        y = self._on_images(
            lambda x: nn.separable_conv2d(
                x, *kernels, strides, padding, dilations, None, self._layout
            ),
            inputs,
        )
        return self._finish(y, self._layout)


class MaxPooling3D(_Pooling):
    """`MaxPooling2D` along three axes."""

    rank = 3

    def call(self, inputs: Tensor) -> Tensor:
        pool = nn.avg_pool3d if self.averages else nn.max_pool3d
        window, strides = self._sizes(self.pool_size), self._sizes(self.strides)
        return pool(inputs, window, strides, self.padding.upper(), _LAYOUTS[self.data_format])


class AveragePooling3D(MaxPooling3D):
    """`AveragePooling2D` along three axes."""

    averages = True


conv3d = as_function(Conv3D, "conv3d")
conv3d_transpose = as_function(Conv3DTranspose, "conv3d_transpose")
separable_conv1d = as_function(SeparableConv1D, "separable_conv1d")
max_pooling3d = as_function(MaxPooling3D, "max_pooling3d")
average_pooling3d = as_function(AveragePooling3D, "average_pooling3d")
