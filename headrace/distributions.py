"""Probability distributions over tensors."""

from __future__ import annotations

import importlib
import math
from typing import Any

from . import nn
from ._src.graph import ops
from ._src.graph.ops.constants import integers
from ._src.graph.tensor import Tensor
from ._src.shape import dtypes

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal", "kl_divergence"]

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution:
    """A batch of distributions. With `validate_args`, bad parameters are an InvalidArgumentError."""

    def batch_shape_tensor(self) -> Tensor:
        raise NotImplementedError

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        raise NotImplementedError

    def _divergence(self, other: Any) -> Tensor:
        raise NotImplementedError

    def log_prob(self, value: Any) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def sample(
        self, sample_shape: Any = (), seed: int | None = None, name: str = "sample"
    ) -> Tensor:
        """Draws of shape `sample_shape` plus the batch's."""
        batch = self.batch_shape_tensor()
        leading = ops.reshape(ops.cast(integers(sample_shape, batch), dtypes.int32), [-1])
        return ops.identity(self._sample(ops.concat([leading, batch], 0), seed), name)

    def prob(self, value: Any) -> Tensor:
        return ops.exp(self.log_prob(value))

    def kl_divergence(self, other: Distribution) -> Tensor:
        return kl_divergence(self, other)

    def cross_entropy(self, other: Distribution) -> Tensor:
        return self.entropy() + kl_divergence(self, other)


def _checked(x: Tensor, holds: Any, problem: str, validate_args: bool) -> Tensor:
    if not validate_args:
        return x
    with x.graph.control_dependencies([ops.Assert(ops.reduce_all(holds(x)), [problem])]):
        return ops.identity(x)


def _special() -> Any:
    return importlib.import_module("headrace._src.graph.ops.special")  # few programs need it


def _below(z: Tensor) -> Tensor:
    """The standard normal's mass below z, to its full precision in the lower tail."""
    wide = ops.cast(z, dtypes.float64)
    return ops.cast(0.5 * _special().ERFC(wide * -(0.5**0.5)), z.dtype)


def _log_below(z: Tensor) -> Tensor:
    """Past where that mass underflows, it is an asymptotic series."""
    wide = ops.cast(z, dtypes.float64)
    inverse, series = 1 / (wide * wide), ops.zeros_like(wide)
    for odd in (11, 9, 7, 5, 3, 1):
        series = -odd * inverse * (1 + series)
    far = -0.5 * wide * wide - ops.log(-wide) - _HALF_LOG_TWO_PI + ops.log1p(series)
    near = ops.where_v2(wide > 0, ops.log1p(-_below(-wide)), ops.log(_below(wide)))
    return ops.cast(ops.where_v2(wide < -30, far, near), z.dtype)


class Normal(Distribution):
    """With mean `loc` and standard deviation `scale`. Gradients flow through its samples."""

    def __init__(
        self,
        loc: Any,
        scale: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Normal",
    ) -> None:
        loc, scale = ops.tensors(loc, scale)
        self.loc, self.scale = (
            _checked(x, lambda _: scale > 0, "scale must be positive", validate_args)
            for x in (loc, scale)
        )
        self.dtype, self.name = self.loc.dtype, name
        self.validate_args = validate_args

    def batch_shape_tensor(self) -> Tensor:
        return ops.shape(self.loc + self.scale)

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        return ops.random_normal(shape, dtype=self.dtype, seed=seed) * self.scale + self.loc

    def _standardized(self, value: Any) -> Tensor:
        return ops.subtract(value, self.loc) / self.scale

    def log_prob(self, value: Any) -> Tensor:
        return -0.5 * ops.square(self._standardized(value)) - (
            _HALF_LOG_TWO_PI + ops.log(self.scale)
        )

    def cdf(self, value: Any) -> Tensor:
        return _below(self._standardized(value))

    def survival_function(self, value: Any) -> Tensor:
        return _below(-self._standardized(value))

    def log_cdf(self, value: Any) -> Tensor:
        return _log_below(self._standardized(value))

    def log_survival_function(self, value: Any) -> Tensor:
        return _log_below(-self._standardized(value))

    def quantile(self, value: Any) -> Tensor:
        z = _special().NDTRI(ops.convert_to_tensor(value, self.dtype))
        return ops.add(self.loc, self.scale * z)

    def entropy(self) -> Tensor:
        return 0.5 + _HALF_LOG_TWO_PI + ops.log(self.stddev())

    def mean(self) -> Tensor:
        return ops.broadcast_to(self.loc, self.batch_shape_tensor())

    mode = mean

    def stddev(self) -> Tensor:
        return ops.broadcast_to(self.scale, self.batch_shape_tensor())

    def variance(self) -> Tensor:
        return ops.square(self.stddev())

    def _divergence(self, other: Normal) -> Tensor:
        ratio = self.scale / other.scale  # whose square may underflow
        squares = ops.square(other._standardized(self.loc)) + (ratio - 1) * (ratio + 1)
        return 0.5 * squares - ops.log(ratio)


def _probabilities(logits: Any, probs: Any, validate_args: bool) -> Tensor | None:
    if (logits is None) == (probs is None):
        raise ValueError("pass exactly one of `logits` and `probs`")
    if probs is None:
        return None
    x = ops.convert_to_tensor(probs)
    return _checked(x, lambda x: (x >= 0) & (x <= 1), "probs must be in [0, 1]", validate_args)


def _expectation(probs: Tensor, values: Tensor) -> Tensor:
    """An outcome that cannot happen adds nothing, even if its value is infinite."""
    return probs * ops.where_v2(ops.equal(probs, 0), 0, values)


def _sums_to_one(probs: Tensor) -> Tensor:
    """To within half of the dtype's digits."""
    return abs(ops.reduce_sum(probs, -1) - 1) <= 2.0 ** (-3 * probs.dtype.size)


def _outcome(value: Any, dtype: Any, holds: Any, problem: str, validate_args: bool) -> Tensor:
    x = ops.convert_to_tensor(value)
    return ops.cast(
        _checked(x, lambda x: holds(ops.cast(x, "float64")), problem, validate_args), dtype
    )


class Categorical(Distribution):
    """Over the classes along the last axis of `logits` or of `probs`."""

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Categorical",
    ) -> None:
        given = _probabilities(logits, probs, validate_args)
        if given is not None:
            given = _checked(given, _sums_to_one, "probs must sum to 1", validate_args)
        self.logits = ops.convert_to_tensor(logits) if given is None else ops.log(given)
        self.probs = nn.softmax(self.logits) if given is None else given
        self.dtype, self.name, self.validate_args = dtypes.as_dtype(dtype), name, validate_args

    def batch_shape_tensor(self) -> Tensor:
        return ops.shape(self.logits)[:-1]

    def _spread(self, shape: Tensor) -> Tensor:
        return ops.broadcast_to(self.logits, ops.concat([shape, ops.shape(self.logits)[-1:]], 0))

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        rows = ops.reshape(self._spread(shape), [-1, ops.shape(self.logits)[-1]])
        return ops.cast(ops.reshape(ops.multinomial(rows, 1, seed), shape), self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        rule = lambda x: ops.equal(x % 1, 0), "a class must be whole"
        classes = _outcome(value, dtypes.int32, *rule, self.validate_args)
        classes += ops.zeros(self.batch_shape_tensor(), dtypes.int32)
        return -nn.sparse_softmax_cross_entropy_with_logits(
            labels=classes, logits=self._spread(ops.shape(classes))
        )

    def entropy(self) -> Tensor:
        return -ops.reduce_sum(_expectation(self.probs, nn.log_softmax(self.logits)), -1)

    def mode(self) -> Tensor:
        return ops.cast(ops.argmax(self.logits, -1), self.dtype)

    def _divergence(self, other: Categorical) -> Tensor:
        gaps = nn.log_softmax(self.logits) - nn.log_softmax(other.logits)
        return ops.reduce_sum(_expectation(nn.softmax(self.logits), gaps), -1)


class Bernoulli(Distribution):
    """1 with probability `probs`, or sigmoid(`logits`), and otherwise 0."""

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Bernoulli",
    ) -> None:
        given = _probabilities(logits, probs, validate_args)
        self.logits = (
            ops.convert_to_tensor(logits) if given is None else ops.log(given) - ops.log1p(-given)
        )
        self.probs = ops.sigmoid(self.logits) if given is None else given
        self._has_logits = given is None
        self.dtype, self.name, self.validate_args = dtypes.as_dtype(dtype), name, validate_args

    def batch_shape_tensor(self) -> Tensor:
        return ops.shape(self.logits)

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        return ops.cast(
            ops.random_uniform(shape, dtype=self.probs.dtype, seed=seed) < self.probs, self.dtype
        )

    def _chances(self) -> tuple[Tensor, Tensor]:
        """Of 1 and of 0. Both come from the given parameter, as the other loses the tails."""
        return self.probs, ops.sigmoid(-self.logits) if self._has_logits else 1 - self.probs

    def _expected_log_prob(self, ones: Tensor, zeros: Tensor) -> Tensor:
        if self._has_logits:
            logs = ops.log_sigmoid(self.logits), ops.log_sigmoid(-self.logits)
        else:
            logs = ops.log(self.probs), ops.log1p(-self.probs)
        return _expectation(ones, logs[0]) + _expectation(zeros, logs[1])

    def log_prob(self, value: Any) -> Tensor:
        rule = lambda x: ops.equal(x * x, x), "an outcome must be 0 or 1"
        ones = _outcome(value, self.logits.dtype, *rule, self.validate_args)
        return self._expected_log_prob(ones, 1 - ones)

    def entropy(self) -> Tensor:
        return -self._expected_log_prob(*self._chances())

    def mean(self) -> Tensor:
        return self.probs

    def variance(self) -> Tensor:
        return ops.multiply(*self._chances())

    def stddev(self) -> Tensor:
        return ops.sqrt(self.variance())

    def mode(self) -> Tensor:
        return ops.cast(self.probs > 0.5, self.dtype)

    def _divergence(self, other: Bernoulli) -> Tensor:
        return -self.entropy() - other._expected_log_prob(*self._chances())


def kl_divergence(
    distribution_a: Distribution,
    distribution_b: Distribution,
    allow_nan_stats: bool = True,
    name: str | None = None,
) -> Tensor:
    """KL(a || b), for two distributions of one kind."""
    kinds = type(distribution_a), type(distribution_b)
    if not (issubclass(*kinds) or issubclass(*kinds[::-1])):
        raise NotImplementedError(
            f"there is no KL divergence of {kinds[0].__name__} from {kinds[1].__name__}"
        )
    result = distribution_a._divergence(distribution_b)
    return ops.identity(
        _checked(result, lambda x: ~ops.is_nan(x), "the divergence is NaN", not allow_nan_stats),
        name or "KullbackLeibler",
    )
