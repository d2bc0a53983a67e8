"""contrib's normalisation layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import headrace as hr

from .averages import moved
from .layers import channels, finish
from .scopes import add_arg_scope
from .utils import constant_value, get_variable_collections
from .variables import model_variable

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm"]

_STARTS = {
    "beta": hr.zeros_initializer,
    "gamma": hr.ones_initializer,
    "moving_mean": hr.zeros_initializer,
    "moving_variance": hr.ones_initializer,
}


def _parameters(
    wanted: Mapping[str, bool],
    shape: Any,
    dtype: Any,
    trainable: bool,
    keys: Any,
    starts: Any = None,
    regularizers: Any = None,
) -> dict[str, Any]:
    """The variables that are wanted, made in order, and None for the others."""
    return {
        name: model_variable(
            name,
            shape,
            dtype,
            (starts or {}).get(name, _STARTS[name]),
            (regularizers or {}).get(name),
            trainable,
            get_variable_collections(keys, name),
        )
        if is_wanted
        else None
        for name, is_wanted in wanted.items()
    }


def _normalized(
    x: Any, mean: Any, variance: Any, parameters: Mapping[str, Any], spread: Any, epsilon: float
) -> Any:
    beta, gamma = (
        None if parameters[name] is None else hr.reshape(parameters[name], spread)
        for name in ("beta", "gamma")
    )
    return hr.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


def _layout(x: Any, axis: int) -> tuple[int, list[int], list[int]]:
    """The number of channels, a shape that puts a vector along their axis, and the other axes."""
    if x.shape.rank is None or x.shape.as_list()[axis] is None:
        raise ValueError(f"normalising needs a known rank and number of channels, not {x.shape}")
    axes = range(len(x.shape))
    size = int(x.shape[axis])
    return (
        size,
        [size if n == axes[axis] else 1 for n in axes],
        [n for n in axes if n != axes[axis]],
    )


@add_arg_scope
def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Any = None,
    param_initializers: Any = None,
    param_regularizers: Any = None,
    updates_collections: Any = hr.GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: float = 0.99,
) -> Any:
    """With no `updates_collections`, the result itself waits for the running statistics' updates."""
    if renorm:
        raise NotImplementedError("headrace does not have batch renormalisation")
    with hr.variable_scope(scope, "BatchNorm", [inputs], reuse=reuse):
        given = hr.convert_to_tensor(inputs)
        x = given if given.dtype.size >= 4 else hr.cast(given, hr.float32)
        size, spread, axes = _layout(x, -1 if channels(data_format) == "channels_last" else 1)
        # TensorFlow has three implementations. The fused one corrects the running variance as Bessel did,
        # and that of `tf.layers` makes gamma first.
        is_fused = fused is not False and batch_weights is None and len(spread) in (2, 4)
        is_core = (
            batch_weights is None
            and updates_collections == hr.GraphKeys.UPDATE_OPS
            and not zero_debias_moving_mean
            and not (is_fused and len(spread) == 2)
        )
        wanted = {"gamma": scale, "beta": center} if is_core else {"beta": center, "gamma": scale}
        learned = _parameters(
            wanted,
            [size],
            x.dtype,
            trainable,
            variables_collections,
            param_initializers,
            param_regularizers,
        )
        running = list(
            _parameters(
                {"moving_mean": True, "moving_variance": True},
                [size],
                x.dtype,
                False,
                variables_collections,
                param_initializers,
            ).values()
        )
        statistics, updates = [variable.read_value() for variable in running], []
        known = constant_value(is_training)
        if known is None or known:
            is_on = True if known else hr.cast(is_training, hr.bool)
            if batch_weights is None:
                found = hr.nn.moments(x, axes)
            else:
                found = hr.nn.weighted_moments(
                    x, axes, hr.reshape(batch_weights, [-1] + [1] * (len(spread) - 1))
                )
            count = hr.cast(hr.size(x) // size, x.dtype)
            variance = found[1] * (count / hr.maximum(count - 1, 1)) if is_fused else found[1]
            moves = hr.logical_and(is_on, count > 0)
            updates = [
                moved(running[0], found[0], decay, zero_debias_moving_mean, moves),
                moved(running[1], variance, decay, False, moves),
            ]
            statistics = (
                list(found)
                if known
                else [hr.where_v2(is_on, *pair) for pair in zip(found, statistics, strict=True)]
            )
        mean, variance = (hr.reshape(vector, spread) for vector in statistics)
        y = _normalized(
            x, mean, variance, learned, spread, max(epsilon, 1.001e-5) if is_fused else epsilon
        )
        for update in updates if updates_collections else ():
            hr.add_to_collections(updates_collections, update)
        with hr.control_dependencies([] if updates_collections else updates):
            y = hr.identity(hr.cast(y, given.dtype))
        return finish(y, activation_fn, outputs_collections)


@add_arg_scope
def layer_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    activation_fn: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> Any:
    with hr.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse):
        x = hr.convert_to_tensor(inputs)
        learned = _parameters(
            {"beta": center, "gamma": scale},
            x.shape[begin_params_axis:],
            x.dtype,
            trainable,
            variables_collections,
        )
        mean, variance = hr.nn.moments(
            x, list(range(len(x.shape)))[begin_norm_axis:], keepdims=True
        )
        epsilon = 1e-3 if x.dtype is hr.float16 else 1e-12
        y = hr.nn.batch_normalization(x, mean, variance, learned["beta"], learned["gamma"], epsilon)
        return finish(y, activation_fn, outputs_collections)


@add_arg_scope
def instance_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Any = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    with hr.variable_scope(scope, "InstanceNorm", [inputs], reuse=reuse):
        x = hr.convert_to_tensor(inputs)
        size, spread, axes = _layout(x, -1 if channels(data_format) == "channels_last" else 1)
        learned = _parameters(
            {"beta": center, "gamma": scale},
            [size],
            x.dtype,
            trainable,
            variables_collections,
            param_initializers,
        )
        mean, variance = hr.nn.moments(x, axes[1:], keepdims=True)
        return finish(
            _normalized(x, mean, variance, learned, spread, epsilon),
            activation_fn,
            outputs_collections,
        )


@add_arg_scope
def group_norm(
    inputs: Any,
    groups: int = 32,
    channels_axis: int = -1,
    reduction_axes: Sequence[int] = (-3, -2),
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Any = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    mean_close_to_zero: bool = False,
) -> Any:
    """`mean_close_to_zero` picks a quicker formula for the same variance in TensorFlow."""
    with hr.variable_scope(scope, "GroupNorm", [inputs], reuse=reuse):
        x = hr.convert_to_tensor(inputs)
        size, _, _ = _layout(x, channels_axis)
        axis, *reduced = (range(len(x.shape))[n] for n in (channels_axis, *reduction_axes))
        if size % groups or axis in reduced:
            raise ValueError(
                f"cannot split axis {axis} of {x.shape} into {groups} groups and reduce {reduced}"
            )
        sizes, split = hr.unstack(hr.shape(x)), [groups, size // groups]
        grouped = hr.reshape(x, [*sizes[:axis], *split, *sizes[axis + 1 :]])
        learned = _parameters(
            {"beta": center, "gamma": scale},
            [size],
            x.dtype,
            trainable,
            variables_collections,
            param_initializers,
        )
        mean, variance = hr.nn.moments(
            grouped, [axis + 1, *[n + (n > axis) for n in reduced]], keepdims=True
        )
        y = _normalized(
            grouped, mean, variance, learned, split + [1] * (len(sizes) - axis - 1), epsilon
        )
        return finish(hr.reshape(y, sizes), activation_fn, outputs_collections)
