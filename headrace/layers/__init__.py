"""Layers, which make their own variables. Each is a class, and a function that makes one and calls it."""

import typing as _typing

from .._deferring import defer as _defer
from .._src.graph.layer import Layer
from ._convolution import (
    AveragePooling1D,
    AveragePooling2D,
    Conv1D,
    Conv2D,
    Conv2DTranspose,
    MaxPooling1D,
    MaxPooling2D,
    SeparableConv2D,
)
from ._core import BatchNormalization, Dense, Dropout, Flatten
from ._functions import as_function as _as_function

if _typing.TYPE_CHECKING:
    from ._volumes import *
else:
    __getattr__, __dir__ = _defer(globals(), "headrace.layers._volumes")

dense = _as_function(Dense, "dense")
dropout = _as_function(Dropout, "dropout")
flatten = _as_function(Flatten, "flatten")
batch_normalization = _as_function(BatchNormalization, "batch_normalization")
conv1d = _as_function(Conv1D, "conv1d")
conv2d = _as_function(Conv2D, "conv2d")
conv2d_transpose = _as_function(Conv2DTranspose, "conv2d_transpose")
separable_conv2d = _as_function(SeparableConv2D, "separable_conv2d")
max_pooling1d = _as_function(MaxPooling1D, "max_pooling1d")
max_pooling2d = _as_function(MaxPooling2D, "max_pooling2d")
average_pooling1d = _as_function(AveragePooling1D, "average_pooling1d")
average_pooling2d = _as_function(AveragePooling2D, "average_pooling2d")
