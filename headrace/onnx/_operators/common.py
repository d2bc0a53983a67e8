"""What converters share.

A converter takes the node, then its inputs (None if omitted), and its attributes by keyword, with the
schema's defaults. An attribute that it does not name is refused unless it has its default. It returns
tensors; an optional one may be a function, which is called only if it is wanted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import algebra, dtypes
from ..._src.shape.errors import UnimplementedError
from ..._src.shape.spec import Array

Size = Any  # an int, or an int64 scalar tensor
Subgraph = Callable[..., list[Tensor]]  # builds it on these inputs
CONVERTERS: dict[str, Callable[..., Any]] = {}
_ConverterT = TypeVar("_ConverterT", bound=Callable[..., Any])


class Node(NamedTuple):
    version: int  # the opset in which the op last changed
    outputs: int


class NotStatic(UnimplementedError):
    """The model would import if these tensors, or the inputs' shapes, were known."""

    inputs: Sequence[str] = ()

    def __init__(self, message: str, tensors: Sequence[Tensor]) -> None:
        super().__init__(None, None, message)
        self.tensors = tensors

    def __reduce__(self) -> tuple[Any, ...]:
        return UnimplementedError, (None, None, self.message)


def converts(*names: str) -> Callable[[_ConverterT], _ConverterT]:
    def register(converter: _ConverterT) -> _ConverterT:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def require(known: Any, what: str, *tensors: Tensor) -> Any:
    if known is None:
        raise NotStatic(f"{what} that is not known when the model is imported", tensors)
    return known


def value_of(x: Any, what: str) -> Array:
    """Of an input, or of the attribute that it was in older opsets."""
    return require(x.spec.constant, what, x) if isinstance(x, Tensor) else np.asarray(x)


def ints(x: Any, what: str) -> list[int]:
    is_empty = x is None or (isinstance(x, Tensor) and x.dims == (0,))
    return [] if is_empty else [int(n) for n in value_of(x, what).reshape(-1)]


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
