"""Initializers: each returns a function of `(shape, dtype)` that builds an initial value."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..shape import dtypes
from . import ops
from .forking import between_forks
from .tensor import Tensor

Initializer = Callable[..., Tensor]

# The standard deviation of a unit normal that is cut off at two.
_TRUNCATED_STDDEV = math.sqrt(1 - 4 * math.exp(-2) / (math.sqrt(2 * math.pi) * math.erf(2**0.5)))


def _initializer(build: Callable[[list[int], Any], Tensor], default_dtype: Any) -> Initializer:
    def initialize(shape: Sequence[int], dtype: Any = None, partition_info: Any = None) -> Tensor:
        return build([int(size) for size in shape], dtype or default_dtype)

    return initialize


def zeros_initializer(dtype: Any = dtypes.float32) -> Initializer:
    """All zeros."""
    return _initializer(ops.zeros, dtype)


def ones_initializer(dtype: Any = dtypes.float32) -> Initializer:
    """All ones."""
    return _initializer(ops.ones, dtype)


def constant_initializer(value: Any = 0, dtype: Any = dtypes.float32) -> Initializer:
    """A number everywhere, or the given values."""
    return _initializer(lambda shape, dtype: ops.constant(value, dtype, shape), dtype)


def random_uniform_initializer(
    minval: Any = 0.0, maxval: Any = None, seed: int | None = None, dtype: Any = dtypes.float32
) -> Initializer:
    """Uniform on [minval, maxval)."""
    return _initializer(lambda s, d: ops.random_uniform(s, minval, maxval, d, seed), dtype)


def random_normal_initializer(
    mean: Any = 0.0, stddev: Any = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
) -> Initializer:
    """Normally distributed."""
    return _initializer(lambda s, d: ops.random_normal(s, mean, stddev, d, seed), dtype)


def truncated_normal_initializer(
    mean: Any = 0.0, stddev: Any = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
) -> Initializer:
    """Normally distributed, within two standard deviations."""
    return _initializer(lambda s, d: ops.truncated_normal(s, mean, stddev, d, seed), dtype)


def variance_scaling_initializer(
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    seed: int | None = None,
    dtype: Any = dtypes.float32,
) -> Initializer:
    """Values with variance `scale / fan`, where `mode` is "fan_in", "fan_out" or "fan_avg"."""
    share_of_inputs = {"fan_in": 1, "fan_out": 0, "fan_avg": 0.5}.get(mode.lower())
    distribution = distribution.lower()
    if scale <= 0 or share_of_inputs is None:
        raise ValueError(f"need a positive scale and a known mode, but got {scale} and {mode!r}")
    if distribution not in ("uniform", "normal", "truncated_normal", "untruncated_normal"):
        raise ValueError(f"unknown distribution {distribution!r}")

    def build(shape: list[int], dtype: Any) -> Tensor:
        inputs, outputs = ((shape or [1]) * 2)[-2:]
        fan = math.prod(shape[:-2]) * (share_of_inputs * inputs + (1 - share_of_inputs) * outputs)
        stddev = math.sqrt(scale / max(fan, 1))
        if distribution == "uniform":
            return ops.random_uniform(shape, -(3**0.5) * stddev, 3**0.5 * stddev, dtype, seed)
        if distribution == "untruncated_normal":
            return ops.random_normal(shape, 0.0, stddev, dtype, seed)
        return ops.truncated_normal(shape, 0.0, stddev / _TRUNCATED_STDDEV, dtype, seed)

    return _initializer(build, dtype)


def glorot_uniform_initializer(seed: int | None = None, dtype: Any = dtypes.float32) -> Initializer:
    """Uniform, with variance 2 / (fan_in + fan_out)."""
    return variance_scaling_initializer(1.0, "fan_avg", "uniform", seed, dtype)


def glorot_normal_initializer(seed: int | None = None, dtype: Any = dtypes.float32) -> Initializer:
    """Truncated normal, with variance 2 / (fan_in + fan_out)."""
    return variance_scaling_initializer(1.0, "fan_avg", "truncated_normal", seed, dtype)


def he_normal(seed: int | None = None) -> Initializer:
    """Truncated normal, with variance 2 / fan_in."""
    return variance_scaling_initializer(2.0, seed=seed)


def he_uniform(seed: int | None = None) -> Initializer:
    """Uniform, with variance 2 / fan_in."""
    return variance_scaling_initializer(2.0, distribution="uniform", seed=seed)


def orthogonal_initializer(
    gain: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
) -> Initializer:
    """A random orthogonal matrix, whose columns are the last axis."""

    def orthogonal(normal: Any) -> Any:
        q, r = between_forks(np.linalg.qr)(normal)
        return q * np.sign(np.diag(r))

    def build(shape: list[int], dtype: Any) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"an orthogonal initial value needs rank 2 or more, not {shape}")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        normal = ops.random_normal(sorted([rows, columns])[::-1], dtype=dtypes.float64, seed=seed)
        q = ops.py_func(orthogonal, [normal], dtypes.float64, stateful=False)
        return ops.cast(gain * ops.reshape(ops.transpose(q) if rows < columns else q, shape), dtype)

    return _initializer(build, dtype)


def named(name: str) -> Any:
    """The initializer that Keras knows by a name such as "zeros" or "he_normal"."""
    known = {factory.__name__.removesuffix("_initializer"): factory for factory in FACTORIES}
    if name not in known:
        raise ValueError(f"there is no initializer {name!r}; use one of {', '.join(known)}")
    small: dict[str, Any] = {
        "random_uniform": (-0.05, 0.05),
        "random_normal": (0, 0.05),
        "truncated_normal": (0, 0.05),
    }
    return known[name](*small.get(name, ()))


# Scripts pass these with and without the call: `initializer=zeros_initializer`.
FACTORIES: tuple[Callable[..., Initializer], ...] = (
    he_normal,
    he_uniform,
    orthogonal_initializer,
    zeros_initializer,
    ones_initializer,
    constant_initializer,
    random_uniform_initializer,
    random_normal_initializer,
    truncated_normal_initializer,
    variance_scaling_initializer,
    glorot_uniform_initializer,
    glorot_normal_initializer,
)
