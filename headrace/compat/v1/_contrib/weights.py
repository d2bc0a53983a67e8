"""contrib's initializers and regularizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import headrace as hr

__all__ = [
    "apply_regularization",
    "l1_l2_regularizer",
    "l1_regularizer",
    "l2_regularizer",
    "sum_regularizer",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]

Regularizer = Callable[[Any], Any]


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


xavier_initializer_conv2d = xavier_initializer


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


def _scaled(scale: Any, penalty: Regularizer) -> Regularizer:
    if isinstance(scale, int | float) and scale < 0:
        raise ValueError(f"a regularizer's scale cannot be negative, but is {scale}")
    return lambda weights: scale * penalty(weights)


def l1_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    return _scaled(scale, lambda weights: hr.reduce_sum(hr.abs(weights)))


def l2_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    return _scaled(scale, hr.nn.l2_loss)


def l1_l2_regularizer(scale_l1: Any = 1.0, scale_l2: Any = 1.0, scope: str | None = None) -> Any:
    return sum_regularizer([l1_regularizer(scale_l1), l2_regularizer(scale_l2)])


def sum_regularizer(regularizer_list: Sequence[Any], scope: str | None = None) -> Any:
    def total(weights: Any) -> Any:
        terms = [regularizer(weights) for regularizer in regularizer_list if regularizer]
        terms = [term for term in terms if term is not None]
        return hr.add_n(terms) if terms else None

    return total if any(regularizer_list) else None


def apply_regularization(
    regularizer: Regularizer, weights_list: Sequence[Any] | None = None
) -> hr.Tensor:
    weights_list = weights_list or hr.get_collection(hr.GraphKeys.WEIGHTS)
    if not weights_list:
        raise ValueError("there are no weights to regularize")
    terms = map(regularizer, weights_list)
    total = hr.add_n([hr.constant(0.0) if term is None else term for term in terms])
    hr.add_to_collection(hr.GraphKeys.REGULARIZATION_LOSSES, total)
    return total
