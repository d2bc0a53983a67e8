"""Random values: a pure function of a key, a count of draws and the element's number.

Fusion, streams and devices therefore cannot change them.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np

from ...shape import dtypes
from ...shape.dtypes import DType, as_dtype
from ...shape.spec import Spec
from .. import ops
from ..graph import get_default_graph
from ..primitive import Primitive, primitive
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, integers
from .elementwise import cast
from .pointwise import PHILOX, RIGHT_SHIFT

__all__ = [
    "multinomial", "random_normal", "random_shuffle", "random_uniform", "set_random_seed",
    "truncated_normal",
]  # fmt: skip

_PRECISION = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 24, dtypes.float64: 53}


@primitive()
class RandomState(Primitive):
    """A key, and how often this op has run in the session. The planner supplies both."""

    seed: int | None = None

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self) -> tuple[Spec, Spec]:
        return Spec(dtypes.uint64, ()), Spec(dtypes.uint64, ())


def mix(*parts: object) -> int:
    """A 64-bit key that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def set_random_seed(seed: int | None) -> None:
    """Make the default graph's later random ops repeat in every new session."""
    get_default_graph().outermost.seed = None if seed is None else int(seed)


def op_seed(seed: int | None) -> int | None:
    """The key of a new random op, from its own seed and its graph's. None if it has neither."""
    graph = get_default_graph().outermost
    if seed is not None:
        return mix(graph.seed, int(seed))
    return None if graph.seed is None else mix(graph.seed, "op", graph.next_random_op())


class Drawn(NamedTuple):
    """In the place of a seed, it makes an op repeat the values of another that has the same."""

    key: Tensor
    runs: Tensor


def new_stream(seed: int | None) -> Drawn:
    return Drawn(*get_default_graph().add_op(RandomState(op_seed(seed))).outputs)


def _bits(shape: Any, seed: int | Drawn | None, draws: int = 1) -> list[Tensor]:
    """Independent arrays of 64 random bits."""
    shape = integers(shape)
    shape.spec.as_shape()
    state = seed if isinstance(seed, Drawn) else new_stream(seed)
    numbers = ops.range(ops.reduce_prod(cast(shape, dtypes.int64)))
    elements = ops.reshape(cast(numbers, dtypes.uint64), shape)
    return [PHILOX(*state, elements + np.uint64(n << 56) if n else elements) for n in range(draws)]


def _unit(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform on [0, 1)."""
    if not dtype.is_floating:
        raise TypeError(f"this distribution needs a float dtype, but got {dtype}")
    precision = _PRECISION[dtype]
    whole = cast(
        RIGHT_SHIFT(bits, 64 - precision), dtypes.int32 if precision < 32 else dtypes.int64
    )
    return cast(whole, dtype) * 2.0**-precision


def _scaled(x: Tensor, mean: Any, stddev: Any, dtype: DType, name: str) -> Tensor:
    scale, shift = convert_to_tensor(stddev, dtype), convert_to_tensor(mean, dtype)
    return ops.add(cast(x, dtype) * scale, shift, name=name)


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniform on [minval, maxval). For floats `maxval` defaults to 1; integers need it."""
    dtype = as_dtype(dtype)
    if maxval is None and not dtype.is_floating:
        raise ValueError("random_uniform needs `maxval` for an integer dtype")
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as name:
        low, high = (convert_to_tensor(x, dtype) for x in (minval, 1 if maxval is None else maxval))
        (bits,) = _bits(shape, seed)
        if dtype.is_floating:
            return ops.add(_unit(bits, dtype) * (high - low), low, name=name)
        nonempty = ops.get_static_value(ops.reduce_all(low < high))
        if nonempty is not None and not nonempty:
            raise ValueError(f"random_uniform needs minval < maxval, but got {minval} and {maxval}")
        # An empty range that is known only at run time fails as a division by zero.
        span = ops.where_v2(low < high, cast(high, dtypes.uint64) - cast(low, dtypes.uint64), 0)
        return ops.add(cast(bits % span, dtype), low, name=name)


def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values, by the Box-Muller transform."""
    dtype = as_dtype(dtype)
    with name_scope(name, "random_normal", [shape, mean, stddev]) as name:
        u, v = (_unit(bits, dtypes.accumulator(dtype)) for bits in _bits(shape, seed, 2))
        normal = ops.sqrt(-2 * ops.log(1 - u)) * ops.cos(2 * math.pi * v)
        return _scaled(normal, mean, stddev, dtype, name)


# The normal quantile at (1 + x) / 2, over x, as a polynomial in -log(1 - x**2), highest power
# first. It is a Chebyshev fit for two standard deviations, with a relative error below 1e-9.
_QUANTILE = (
    1.68237629436e-07,
    -2.12745780736e-06,
    4.13314988929e-06,
    6.44703308437e-05,
    -0.000180067723847,
    -0.00330274783522,
    0.0163333251027,
    0.328116866223,
    1.25331413743,
)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values within two standard deviations of the mean."""
    dtype = as_dtype(dtype)
    with name_scope(name, "truncated_normal", [shape, mean, stddev]) as name:
        (bits,) = _bits(shape, seed)
        x = (2 * _unit(bits, dtypes.accumulator(dtype)) - 1) * math.erf(math.sqrt(2))
        w = -ops.log1p(-x * x)
        ratio: Any = _QUANTILE[0]
        for coefficient in _QUANTILE[1:]:
            ratio = ratio * w + coefficient
        return _scaled(ops.clip_by_value(x * ratio, -2, 2), mean, stddev, dtype, name)


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    """For each row of `logits`, `num_samples` classes drawn from its softmax, by Gumbel's trick."""
    with name_scope(name, "multinomial", [logits, num_samples]) as name:
        logits = ops.ensure_shape(logits, [None, None])
        sizes, wide = ops.shape(logits), dtypes.accumulator(logits.dtype)
        (bits,) = _bits([sizes[0], cast(num_samples, dtypes.int32), sizes[1]], seed)
        noise = -ops.log(-ops.log1p(-ops.maximum(_unit(bits, wide), 2.0**-60)))
        top = ops.reduce_max(cast(logits, wide), 1, True)
        check = ops.Assert(ops.reduce_all(ops.equal(top, top)), ["multinomial's logits hold a NaN"])
        scores = (cast(logits, wide) - top)[:, None] + noise
        with top.graph.control_dependencies([check]):
            return ops.argmax(scores, 2, name, output_type=output_dtype or dtypes.int64)


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` with its rows in a random order."""
    with name_scope(name, "RandomShuffle", [value]) as name:
        x = convert_to_tensor(value)
        return ops.gather(x, ops.argsort(_bits(ops.shape(x)[:1], seed)[0]), name=name)
