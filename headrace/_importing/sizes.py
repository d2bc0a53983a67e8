"""Sizes and axes for converters. What is known while importing stays known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._src.graph import ops
from .._src.graph.tensor import Symbolic, Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.spec import Array
from .refusals import NotStatic

Size = Any  # an int, or an int64 scalar tensor


def require(known: Any, what: str, *tensors: Any) -> Any:
    if known is None:
        raise NotStatic(f"{what} that is not known when the model is imported", tensors)
    return known


def value_of(x: Any, what: str) -> Array:
    """Of an input or an attribute."""
    return require(x.spec.constant, what, x) if isinstance(x, Symbolic) else np.asarray(x)


def ints(x: Any, what: str) -> list[int]:
    is_empty = x is None or (isinstance(x, Tensor) and x.dims == (0,))
    return [] if is_empty else [int(n) for n in value_of(x, what).reshape(-1)]


def integer(x: Any, what: str) -> int:
    (value,) = ints(x, what)
    return value


def rank(x: Tensor) -> int:
    return len(require(x.dims, "a rank", x))


def axis_of(axis: int, x: Tensor) -> int:
    return algebra.resolve_axis(axis, rank(x))


def entries(vector: Tensor) -> list[Size]:
    vector = ops.cast(vector if vector.spec.rank == 1 else ops.reshape(vector, [-1]), dtypes.int64)
    known = require(vector.spec.entries(), "a number of sizes", vector)
    return [vector[n] if size is None else size for n, size in enumerate(known)]


def sizes(x: Tensor) -> list[Size]:
    rank(x)
    return (
        list(x.spec.sizes)
        if algebra.is_defined(x.dims)
        else entries(ops.shape(x, out_type=dtypes.int64))
    )


def vector(items: Sequence[Size]) -> Tensor:
    if any(isinstance(item, Tensor) for item in items):
        return ops.stack([ops.convert_to_tensor(item, dtypes.int64) for item in items])
    return ops.constant(np.array(items, np.int64))


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return ops.reshape(x, vector(shape))


def as_matrix(x: Tensor, axis: int) -> Tensor:
    shape = sizes(x)
    return reshaped(x, [math.prod(shape[:axis]), math.prod(shape[axis:])])


def choose(condition: Any, a: Any, b: Any) -> Size:
    """For sizes, so that what is known stays known."""
    if isinstance(condition, Tensor):
        return ops.where_v2(condition, ops.convert_to_tensor(a, dtypes.int64), b)
    return a if condition else b


def is_equal(a: Size, b: int) -> Any:
    return ops.equal(a, b) if isinstance(a, Tensor) else a == b


def larger(a: Size, b: Size) -> Size:
    return choose(a > b, a, b)


def scalar(x: Tensor) -> Tensor:
    return x if x.dims == () else ops.reshape(x, [])


def spread(x: Tensor, axis: int, like: Tensor) -> Tensor:
    """A vector that broadcasts along one axis of `like`."""
    return x[(slice(None), *[None] * (rank(like) - 1 - axis_of(axis, like)))]


def positions(size: Size) -> Tensor:
    return ops.range(size, dtype=dtypes.int64)


def wide(x: Tensor) -> Tensor:
    return ops.cast(x, dtypes.accumulator(x.dtype))


def lowest(x: Tensor) -> Tensor:
    return ops.constant(-np.inf if x.dtype.is_floating else x.dtype.min, x.dtype)
