"""`contrib.layers`, with its own defaults and variable names, and `arg_scope`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import headrace as hr

__all__ = [
    "apply_regularization",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv2d_transpose",
    "dropout",
    "flatten",
    "fully_connected",
    "l1_regularizer",
    "l2_regularizer",
    "layer_norm",
    "max_pool2d",
    "variance_scaling_initializer",
    "xavier_initializer",
]

_RENAMED = {"kernel": "weights", "bias": "biases"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}
_scoped = threading.local()


@contextmanager
def arg_scope(list_ops_or_scope: Any, **kwargs: Any) -> Iterator[dict[Any, Any]]:
    """Give default arguments to a list of layer functions. What it yields can be entered again."""
    outer = getattr(_scoped, "defaults", {})
    inner = list_ops_or_scope
    if not isinstance(inner, dict):
        inner = outer | {function: outer.get(function, {}) | kwargs for function in inner}
    _scoped.defaults = inner
    try:
        yield inner
    finally:
        _scoped.defaults = outer


def add_arg_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function take defaults from `arg_scope`."""

    @functools.wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **(getattr(_scoped, "defaults", {}).get(scoped, {}) | kwargs))

    return scoped


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: Any = hr.float32,
) -> Any:
    if uniform:
        return hr.variance_scaling_initializer(factor, mode, "uniform", seed, dtype)
    # contrib makes up for the truncation by a rounded 1.3, where the exact figure is 1 / 0.7737.
    return hr.variance_scaling_initializer(
        factor * 1.3 * 0.7737413, mode, "truncated_normal", seed, dtype
    )


def l1_regularizer(scale: Any, scope: str | None = None) -> Callable[[Any], Any]:
    return lambda weights: scale * hr.reduce_sum(hr.abs(weights))


def l2_regularizer(scale: Any, scope: str | None = None) -> Callable[[Any], Any]:
    return lambda weights: scale * hr.nn.l2_loss(weights)


def apply_regularization(
    regularizer: Callable[[Any], Any], weights_list: Sequence[Any] | None = None
) -> hr.Tensor:
    total = hr.add_n(
        [regularizer(x) for x in weights_list or hr.get_collection(hr.GraphKeys.WEIGHTS)]
    )
    hr.add_to_collection(hr.GraphKeys.REGULARIZATION_LOSSES, total)
    return total


def _with_contrib_names(getter: Callable[..., Any], name: str, **options: Any) -> Any:
    scope, _, last = name.rpartition("/")
    return getter(f"{scope}/{_RENAMED.get(last, last)}", **options)


def _layer(
    kind: Any,
    default_name: str,
    inputs: Any,
    sizes: Sequence[Any],
    *,
    activation_fn: Any = hr.nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = xavier_initializer(),  # noqa: B008
    weights_regularizer: Any = None,
    biases_initializer: Any = hr.zeros_initializer,
    biases_regularizer: Any = None,
    reuse: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Any:
    with hr.variable_scope(
        scope, default_name, [inputs], reuse=reuse, custom_getter=_with_contrib_names
    ) as inside:
        layer = kind(
            *sizes,
            use_bias=bool(biases_initializer and not normalizer_fn),
            kernel_initializer=weights_initializer,
            bias_initializer=biases_initializer,
            kernel_regularizer=weights_regularizer,
            bias_regularizer=biases_regularizer,
            trainable=trainable,
        )
        y = layer(inputs, scope=inside)
        y = normalizer_fn(y, **(normalizer_params or {})) if normalizer_fn else y
        return activation_fn(y) if activation_fn else y


@add_arg_scope
def fully_connected(
    inputs: Any, num_outputs: int, activation_fn: Any = hr.nn.relu, **options: Any
) -> Any:
    return _layer(
        hr.layers.Dense,
        "fully_connected",
        inputs,
        [num_outputs],
        activation_fn=activation_fn,
        **options,
    )


@add_arg_scope
def conv2d(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Any = 1,
    **options: Any,
) -> Any:
    sizes = [num_outputs, kernel_size, stride, padding, _FORMATS[data_format], rate]
    return _layer(hr.layers.Conv2D, "Conv", inputs, sizes, **options)


@add_arg_scope
def conv2d_transpose(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    **options: Any,
) -> Any:
    sizes = [num_outputs, kernel_size, stride, padding, _FORMATS[data_format]]
    return _layer(hr.layers.Conv2DTranspose, "Conv2d_transpose", inputs, sizes, **options)


@add_arg_scope
def max_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    *,
    scope: str | None = None,
) -> Any:
    return hr.nn.max_pool(inputs, kernel_size, stride, padding.upper(), data_format, scope)


@add_arg_scope
def avg_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    *,
    scope: str | None = None,
) -> Any:
    return hr.nn.avg_pool(inputs, kernel_size, stride, padding.upper(), data_format, scope)


@add_arg_scope
def flatten(inputs: Any, *, scope: str | None = None) -> Any:
    return hr.layers.flatten(inputs, scope)


@add_arg_scope
def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    *,
    scope: str | None = None,
    seed: int | None = None,
) -> Any:
    return hr.layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training, scope)


class _BatchNorm(hr.layers.BatchNormalization):
    def add_update(self, update: Any) -> None:
        self.updates.append(update)


@add_arg_scope
def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Any = None,
    *,
    updates_collections: Any = hr.GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    trainable: bool = True,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
) -> Any:
    """With no `updates_collections`, the result itself waits for the running statistics' updates."""
    if zero_debias_moving_mean:
        raise NotImplementedError("headrace does not have zero_debias_moving_mean")
    axis = -1 if _FORMATS[data_format] == "channels_last" else 1
    with hr.variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as inside:
        layer = _BatchNorm(axis, decay, epsilon, center, scale, trainable=trainable, fused=fused)
        y = layer(inputs, training=is_training, scope=inside)
        for update in layer.updates if updates_collections else ():
            hr.add_to_collections(updates_collections, update)
        with hr.control_dependencies([] if updates_collections else layer.updates):
            y = hr.identity(y)
        return activation_fn(y) if activation_fn else y


@add_arg_scope
def layer_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    activation_fn: Any = None,
    reuse: Any = None,
    *,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> Any:
    with hr.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse):
        x = hr.convert_to_tensor(inputs)
        beta, gamma = (
            hr.get_variable(name, x.shape[begin_params_axis:], x.dtype, start, trainable=trainable)
            if wanted
            else None
            for name, start, wanted in (
                ("beta", hr.zeros_initializer, center),
                ("gamma", hr.ones_initializer, scale),
            )
        )
        mean, variance = hr.nn.moments(
            x, list(range(len(x.shape)))[begin_norm_axis:], keepdims=True
        )
        y = hr.nn.batch_normalization(
            x, mean, variance, beta, gamma, 1e-3 if x.dtype is hr.float16 else 1e-12
        )
        return activation_fn(y) if activation_fn else y
