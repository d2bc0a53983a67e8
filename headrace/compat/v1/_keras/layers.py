"""Keras's plain layers."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import headrace as hr

from . import activations
from .base import Layer

__all__ = [
    "ELU",
    "Activation",
    "Add",
    "Average",
    "AveragePooling1D",
    "AveragePooling2D",
    "AveragePooling3D",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNormalization",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Convolution1D",
    "Convolution2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
    "Multiply",
    "Permute",
    "ReLU",
    "Reshape",
    "SeparableConv1D",
    "SeparableConv2D",
    "Softmax",
    "UpSampling2D",
    "ZeroPadding2D",
    "add",
    "concatenate",
    "multiply",
]

_COMMON = ("trainable", "name", "dtype", "activity_regularizer", "input_shape", "input_dim")


def _from_core(kind: Any, **defaults: Any) -> Any:
    """A layer of `tf.layers`, with Keras's ways with names, variables and strings."""
    fields = {x.name: x for x in dataclasses.fields(kind) if x.name not in _COMMON}

    def start(self: Any, *args: Any, **kwargs: Any) -> None:
        common = {name: kwargs.pop(name) for name in _COMMON if name in kwargs}
        given = inspect.signature(kind).bind_partial(*args, **kwargs).arguments
        common |= {name: given.pop(name) for name in _COMMON if name in given}
        options = {name: x.default for name, x in fields.items()} | defaults | given
        if missing := [name for name, value in options.items() if value is dataclasses.MISSING]:
            raise TypeError(f"{kind.__name__} needs {' and '.join(missing)}")
        vars(self).update(options)
        if "activation" in options:
            self.activation = activations.get(self.activation)
        if "data_format" in options:
            self.data_format = _format(self.data_format)
        if "pool_size" in options and self.strides is None:
            self.strides = self.pool_size
        Layer.__init__(self, **common)

    members = {"__init__": start, "call": kind.call, "__module__": __name__}
    return type(kind.__name__, (Layer, kind), members)


def _format(data_format: str | None) -> str:
    if data_format not in (None, "channels_last", "channels_first"):
        raise ValueError(f"data_format is 'channels_last' or 'channels_first', not {data_format!r}")
    return data_format or "channels_last"


_core: Any = hr.layers
Dense, Dropout, Flatten = map(_from_core, (_core.Dense, _core.Dropout, _core.Flatten))
Conv1D, Conv2D, Conv3D = map(_from_core, (_core.Conv1D, _core.Conv2D, _core.Conv3D))
Conv2DTranspose, Conv3DTranspose = map(_from_core, (_core.Conv2DTranspose, _core.Conv3DTranspose))
SeparableConv1D, SeparableConv2D = map(_from_core, (_core.SeparableConv1D, _core.SeparableConv2D))
BatchNormalization = _from_core(_core.BatchNormalization)
MaxPooling1D, MaxPooling2D, MaxPooling3D, AveragePooling1D, AveragePooling2D, AveragePooling3D = (
    _from_core(getattr(_core, f"{kind}Pooling{rank}D"), pool_size=2, strides=None)
    for kind in ("Max", "Average")
    for rank in (1, 2, 3)
)
Convolution1D, Convolution2D, MaxPool1D, MaxPool2D = Conv1D, Conv2D, MaxPooling1D, MaxPooling2D
AvgPool1D, AvgPool2D = AveragePooling1D, AveragePooling2D


class Embedding(Layer):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        activity_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        input_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        if mask_zero:
            raise NotImplementedError("headrace's Keras layers pass no masks on")
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.input_dim, self.output_dim = input_dim, output_dim
        self._options = {
            "initializer": embeddings_initializer,
            "regularizer": embeddings_regularizer,
            "constraint": embeddings_constraint,
        }

    def build(self, input_shape: Any) -> None:
        self.embeddings = self.add_weight(
            "embeddings", [self.input_dim, self.output_dim], **self._options
        )

    def call(self, inputs: Any) -> Any:
        return hr.nn.embedding_lookup(
            self.embeddings, inputs if inputs.dtype.is_integer else hr.cast(inputs, hr.int32)
        )


class LayerNormalization(Layer):
    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = list(np.ravel(axis)), epsilon
        self._parts = (
            ("gamma", scale, gamma_initializer, gamma_regularizer),
            ("beta", center, beta_initializer, beta_regularizer),
        )

    def build(self, input_shape: Any) -> None:
        self.axis = sorted(int(axis) % len(input_shape) for axis in self.axis)
        shape = [input_shape[axis] for axis in self.axis]
        self.gamma, self.beta = (
            self.add_weight(name, shape, None, start, penalty) if wanted else None
            for name, wanted, start, penalty in self._parts
        )

    def call(self, inputs: Any) -> Any:
        spread = [
            size if axis in self.axis else 1 for axis, size in enumerate(inputs.shape.as_list())
        ]
        beta, gamma = (
            None if x is None else hr.reshape(x, spread) for x in (self.beta, self.gamma)
        )
        mean, variance = hr.nn.moments(inputs, self.axis, keepdims=True)
        return hr.nn.batch_normalization(inputs, mean, variance, beta, gamma, self.epsilon)


def _stateless(name: str, function: Callable[..., Any]) -> Any:
    """A layer that calls `function` on its inputs and on the arguments that it was made with."""

    def start(self: Any, *args: Any, **kwargs: Any) -> None:
        Layer.__init__(self, **{key: kwargs.pop(key) for key in _COMMON if key in kwargs})
        inspect.signature(function).bind(None, *args, **kwargs)
        self.call = lambda inputs: function(inputs, *args, **kwargs)

    return type(name, (Layer,), {"__init__": start, "__module__": __name__})


def _spatial(data_format: str | None, rank: int) -> list[int]:
    first = 1 if _format(data_format) == "channels_last" else 2
    return list(range(first, first + rank))


def _global_pooling(kind: str, reduce: Any, rank: int) -> Any:
    return _stateless(
        f"Global{kind}Pooling{rank}D",
        lambda x, data_format=None, keepdims=False: reduce(
            x, _spatial(data_format, rank), keepdims
        ),
    )


def _upsampled(
    x: Any, size: Any = 2, data_format: str | None = None, interpolation: str = "nearest"
) -> Any:
    if interpolation != "nearest":
        raise NotImplementedError("headrace's UpSampling2D only repeats; image.resize interpolates")
    for axis, copies in zip(
        _spatial(data_format, 2), np.broadcast_to(size, 2).tolist(), strict=True
    ):
        sizes = list(hr.unstack(hr.shape(x)))
        sizes[axis] *= copies
        x = hr.reshape(hr.stack([x] * copies, axis + 1), sizes)
    return x


def _padded(x: Any, padding: Any = 1, data_format: str | None = None) -> Any:
    sides = [padding] * 2 if isinstance(padding, int) else padding
    amounts = dict(zip(_spatial(data_format, 2), sides, strict=True))
    return hr.pad(x, [np.broadcast_to(amounts.get(axis, 0), 2).tolist() for axis in range(4)])


def _reshaped(x: Any, target_shape: Sequence[int]) -> Any:
    sizes = hr.shape(x)
    rest = hr.reduce_prod(sizes[1:]) // abs(math.prod(target_shape))
    return hr.reshape(x, [sizes[0], *[rest if size == -1 else size for size in target_shape]])


Activation = _stateless("Activation", lambda x, activation: activations.get(activation)(x))
ReLU = _stateless(
    "ReLU",
    lambda x, max_value=None, negative_slope=0.0, threshold=0.0: activations.relu(
        x, negative_slope, max_value, threshold
    ),
)
LeakyReLU = _stateless("LeakyReLU", lambda x, alpha=0.3: activations.relu(x, alpha))
ELU, Softmax = _stateless("ELU", activations.elu), _stateless("Softmax", activations.softmax)
Lambda = _stateless(
    "Lambda",
    lambda x, function, output_shape=None, arguments=None: function(x, **(arguments or {})),
)
Reshape = _stateless("Reshape", _reshaped)
Permute = _stateless("Permute", lambda x, dims: hr.transpose(x, [0, *dims]))
UpSampling2D, ZeroPadding2D = (
    _stateless("UpSampling2D", _upsampled),
    _stateless("ZeroPadding2D", _padded),
)
GlobalAveragePooling1D, GlobalAveragePooling2D = (
    _global_pooling("Average", hr.reduce_mean, rank) for rank in (1, 2)
)
GlobalMaxPooling1D, GlobalMaxPooling2D = (
    _global_pooling("Max", hr.reduce_max, rank) for rank in (1, 2)
)
GlobalMaxPool1D, GlobalMaxPool2D = GlobalMaxPooling1D, GlobalMaxPooling2D


def _merged(combine: Any, inputs: Sequence[Any]) -> Any:
    # Keras would line different ranks up by the batch axis, where broadcasting takes the last.
    if len({x.shape.rank for x in inputs} - {None}) > 1:
        raise NotImplementedError("headrace merges only inputs of one rank")
    return functools.reduce(combine, inputs)


Concatenate = _stateless("Concatenate", lambda inputs, axis=-1: hr.concat(inputs, axis))
Add = _stateless("Add", lambda inputs: _merged(hr.add, inputs))
Multiply = _stateless("Multiply", lambda inputs: _merged(hr.multiply, inputs))
Average = _stateless("Average", lambda inputs: _merged(hr.add, inputs) / len(inputs))


def _as_function(kind: Any) -> Callable[..., Any]:
    return lambda inputs, *args, **kwargs: kind(*args, **kwargs)(inputs)


add, concatenate, multiply = map(_as_function, (Add, Concatenate, Multiply))
