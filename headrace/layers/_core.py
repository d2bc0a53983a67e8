"""Dense, dropout, flattening and batch normalisation layers."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import nn
from .._src.graph import ops
from .._src.graph.initializers import ones_initializer, zeros_initializer
from .._src.graph.layer import Layer
from .._src.graph.ops.constants import static_ints
from .._src.graph.ops.views import known_rank
from .._src.graph.tensor import Symbolic, Tensor
from .._src.shape import dtypes
from .._src.shape.algebra import resolve_axes
from .._src.shape.errors import ShapeError


class Configured(Layer):
    """A layer whose dataclass fields are its arguments."""

    def __post_init__(self) -> None:
        given = vars(self)
        activation = given.get("activation")
        if isinstance(activation, str):
            self.activation = (
                None if activation == "linear" else getattr(nn, activation, activation)
            )
        if not (given.get("activation") is None or callable(self.activation)):
            raise TypeError(
                f"activation must be a function such as nn.relu, but got {activation!r}"
            )
        if given.get("data_format", "channels_last") not in ("channels_last", "channels_first"):
            raise ValueError(
                f"data_format is 'channels_last' or 'channels_first', not {given['data_format']!r}"
            )
        names = ("trainable", "name", "dtype", "activity_regularizer")
        super().__init__(**{name: given[name] for name in names if name in given})

    def _weight(self, prefix: str, shape: Any, name: str | None = None) -> Any:
        """The variable that the arguments starting with `prefix` describe."""
        options = {
            key: getattr(self, f"{prefix}_{key}")
            for key in ("initializer", "regularizer", "constraint")
        }
        return self.add_weight(name or prefix, shape, **options)

    def _size(self, input_shape: Any, axis: int) -> int:
        if (input_shape.rank or 0) < 2 or input_shape.as_list()[axis] is None:
            raise ShapeError(
                f"{self.name} needs rank 2 or more and a known size on axis {axis}, not {input_shape}"
            )
        return int(input_shape[axis])


class Biased(Configured):
    use_bias: bool
    activation: Any

    def _add_bias(self, size: int) -> None:
        self.bias = self._weight("bias", [size]) if self.use_bias else None

    def _finish(self, y: Tensor, data_format: str | None = None) -> Tensor:
        y = y if self.bias is None else nn.bias_add(y, self.bias, data_format)
        return self.activation(y) if self.activation else y


@dataclass(eq=False, repr=False)
class Dense(Biased):
    """`activation(inputs @ kernel + bias)` over the last axis, whose size must be known."""

    units: int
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
        self.kernel = self._weight("kernel", [self._size(input_shape, -1), int(self.units)])
        self._add_bias(int(self.units))

    def call(self, inputs: Tensor) -> Tensor:
        return self._finish(ops.matmul(inputs, self.kernel))


def _mode(training: Any) -> bool | Tensor:
    if isinstance(training, Symbolic):
        return ops.ensure_shape(ops.cast(training, dtypes.bool_), [])
    return bool(training)


@dataclass(eq=False, repr=False)
class Dropout(Configured):
    """`nn.dropout` at `rate` while `training`, which may be a tensor, and otherwise nothing."""

    rate: Any = 0.5
    noise_shape: Any = None
    seed: int | None = None
    name: Any = None

    def call(self, inputs: Tensor, training: Any = False) -> Tensor:
        mode = _mode(training)
        if mode is False:
            return ops.identity(inputs)
        rate = (
            self.rate if mode is True else ops.where_v2(mode, ops.tensors(inputs, self.rate)[1], 0)
        )
        return nn.dropout(inputs, None, self.noise_shape, self.seed, rate=rate)


@dataclass(eq=False, repr=False)
class Flatten(Configured):
    """All axes but the first as one, in channels-last order."""

    name: Any = None
    data_format: str = "channels_last"

    def call(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_first":
            inputs = ops.transpose(inputs, [0, *range(2, known_rank(inputs, "flatten")), 1])
        sizes = ops.shape(inputs)
        return ops.reshape(inputs, [sizes[0], ops.reduce_prod(sizes[1:])])


@dataclass(eq=False, repr=False)
class BatchNormalization(Configured):
    """Normalises by the batch's statistics while `training`, which may be a tensor, and else by running ones.

    The ops that update those are left in `GraphKeys.UPDATE_OPS`, and the training step must wait for
    them. As in TensorFlow, the running variance of images has Bessel's correction unless `fused=False`.
    """

    axis: Any = -1
    momentum: Any = 0.99
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Any = zeros_initializer
    gamma_initializer: Any = ones_initializer
    moving_mean_initializer: Any = zeros_initializer
    moving_variance_initializer: Any = ones_initializer
    beta_regularizer: Any = None
    gamma_regularizer: Any = None
    beta_constraint: Any = None
    gamma_constraint: Any = None
    trainable: bool = True
    name: Any = None
    _: KW_ONLY
    renorm: bool = False
    fused: bool | None = None

    def build(self, input_shape: Any) -> None:
        if self.renorm:
            raise NotImplementedError("headrace does not have batch renormalisation")
        rank = len(input_shape)
        axes = resolve_axes(static_ints(self.axis, "axis"), rank)
        self._reduced = [axis for axis in range(rank) if axis not in axes]
        self._spread = [
            self._size(input_shape, axis) if axis in axes else 1 for axis in range(rank)
        ]
        self._is_fused = self.fused is not False and rank == 4 and axes in ((1,), (3,))
        shape = [math.prod(self._spread)] if len(axes) == 1 else self._spread
        self.dtype = dtypes.accumulator(self.dtype)
        self.gamma = self._weight("gamma", shape) if self.scale else None
        self.beta = self._weight("beta", shape) if self.center else None
        self.moving_mean, self.moving_variance = (
            self.add_weight(
                name, shape, initializer=getattr(self, f"{name}_initializer"), trainable=False
            )
            for name in ("moving_mean", "moving_variance")
        )

    def call(self, inputs: Tensor, training: Any = False) -> Tensor:
        x, mode = ops.cast(inputs, self.dtype), _mode(training)
        running = [self.moving_mean, self.moving_variance]
        statistics = [variable.read_value() for variable in running]
        if mode is not False:
            found = [
                ops.reshape(moment, running[0].shape) for moment in nn.moments(x, self._reduced)
            ]
            count = ops.cast(ops.size(x) // math.prod(self._spread), x.dtype)
            targets = (
                found[0],
                found[1] * (count / ops.maximum(count - 1, 1)) if self._is_fused else found[1],
            )
            for variable, old, target in zip(running, statistics, targets, strict=True):
                change = ops.where_v2(
                    ops.logical_and(mode, count > 0), (old - target) * (1 - self.momentum), 0
                )
                self.add_update(variable.assign_sub(change, name="AssignMovingAvg"))
            statistics = (
                found
                if mode is True
                else [ops.where_v2(mode, *pair) for pair in zip(found, statistics, strict=True)]
            )
        mean, variance, beta, gamma = (
            vector if vector is None else ops.reshape(vector, self._spread)
            for vector in (*statistics, self.beta, self.gamma)
        )
        epsilon = max(self.epsilon, 1.001e-5) if self._is_fused else self.epsilon
        return ops.cast(
            nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), inputs.dtype
        )
