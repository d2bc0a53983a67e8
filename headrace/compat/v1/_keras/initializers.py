"""`keras.initializers`, whose defaults are not those of `tf.initializers`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import headrace as hr

from .naming import find

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "Identity",
    "Initializer",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "constant",
    "get",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "uniform",
    "zeros",
]


class Initializer:
    """A subclass writes `__call__(shape, dtype=None)`."""


Zeros = zeros = hr.zeros_initializer
Ones = ones = hr.ones_initializer
Constant = constant = hr.constant_initializer
Orthogonal = orthogonal = hr.orthogonal_initializer
GlorotNormal = glorot_normal = hr.glorot_normal_initializer
GlorotUniform = glorot_uniform = hr.glorot_uniform_initializer
VarianceScaling = hr.variance_scaling_initializer


def random_uniform(
    minval: float = -0.05, maxval: float = 0.05, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    return hr.random_uniform_initializer(minval, maxval, seed, dtype)


def random_normal(
    mean: float = 0.0, stddev: float = 0.05, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    return hr.random_normal_initializer(mean, stddev, seed, dtype)


def truncated_normal(
    mean: float = 0.0, stddev: float = 0.05, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    return hr.truncated_normal_initializer(mean, stddev, seed, dtype)


def identity(gain: float = 1.0, dtype: Any = hr.float32) -> Any:
    def initialize(shape: Sequence[int], dtype: Any = dtype, partition_info: Any = None) -> Any:
        if len(shape) != 2:
            raise ValueError(f"an identity is a matrix, so it cannot have shape {shape}")
        return gain * hr.eye(shape[0], shape[1], dtype=dtype)

    return initialize


def _by_fan_in(scale: float, distribution: str) -> Callable[..., Any]:
    return lambda seed=None: VarianceScaling(scale, "fan_in", distribution, seed)


he_normal, he_uniform = _by_fan_in(2.0, "truncated_normal"), _by_fan_in(2.0, "uniform")
lecun_normal, lecun_uniform = _by_fan_in(1.0, "truncated_normal"), _by_fan_in(1.0, "uniform")
RandomUniform = uniform = random_uniform
RandomNormal = normal = random_normal
TruncatedNormal, Identity = truncated_normal, identity


def get(identifier: Any) -> Any:
    found = find("initializer", globals(), __all__, identifier)
    is_factory = isinstance(found, type) or any(found is globals()[name] for name in __all__)
    return found() if is_factory else found
