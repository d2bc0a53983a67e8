"""`keras.activations`."""

from __future__ import annotations

from typing import Any

import headrace as hr

from .naming import find

__all__ = [
    "elu",
    "exponential",
    "gelu",
    "get",
    "hard_sigmoid",
    "linear",
    "relu",
    "selu",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
]

exponential, sigmoid, tanh, gelu, selu = hr.exp, hr.sigmoid, hr.tanh, hr.nn.gelu, hr.nn.selu
softplus, softsign, swish = hr.nn.softplus, hr.nn.softsign, hr.nn.swish


def linear(x: Any) -> Any:
    return x


def softmax(x: Any, axis: int = -1) -> Any:
    return hr.nn.softmax(x, axis)


def elu(x: Any, alpha: float = 1.0) -> Any:
    y = hr.nn.elu(x)
    return y if alpha == 1 else hr.where_v2(y > 0, y, alpha * y)


def hard_sigmoid(x: Any) -> Any:
    return hr.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)


def relu(x: Any, alpha: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Any:
    y = hr.where_v2(hr.greater(x, threshold), x, 0) if threshold else hr.nn.relu(x)
    y = y if max_value is None else hr.clip_by_value(y, 0, max_value)
    return y - alpha * hr.nn.relu(threshold - x) if alpha else y


def get(identifier: Any) -> Any:
    return find("activation", globals(), __all__, identifier) or linear
