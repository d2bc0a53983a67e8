"""What the families of strings, tables, files and images share as they add their ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ._src.graph import ops
from ._src.graph.ops.host import host_op
from ._src.graph.primitive import CheckFailed
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Tensor
from ._src.shape import dtypes
from ._src.shape.dtypes import DType
from ._src.shape.spec import Array, Spec

F = TypeVar("F", bound=Callable[..., Any])


def scoped(function: F) -> F:
    """Builds in the graph of the arguments, and under `name`, which a single result then takes."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        with name_scope(given.get("name"), function.__name__, list(given.values())) as scope:
            result = function(*args, **kwargs)
            return ops.identity(result, scope or None) if isinstance(result, Tensor) else result

    return cast(F, build)


def text(value: Any) -> Tensor:
    return ops.convert_to_tensor(value, dtypes.string)


def scalar(value: Any, dtype: DType = dtypes.string) -> Tensor:
    x = ops.convert_to_tensor(value, dtype)
    return x if x.dims == () else ops.ensure_shape(x, [])


def one_of(what: str, value: Any, choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{what} is one of {', '.join(map(repr, choices))}, not {value!r}")


def array_of(values: Any, dtype: DType, shape: Any = -1) -> Array:
    return np.array(list(values), dtype.numpy).reshape(shape)


def on_host(
    kind: str, func: Callable[..., Any], inputs: Sequence[Tensor], dtype: DType, dims: Any
) -> Tensor:
    shape = None if dims is None else tuple(dims)
    return host_op(kind, func, inputs, [Spec(dtype, shape)]).results[0]


def elementwise(kind: str, func: Callable[..., Any], dtype: DType, *inputs: Tensor) -> Tensor:
    """`func` of each element of the first input, and of the others, which are broadcast with it."""

    def run(*arrays: Array) -> Array:
        arrays = np.broadcast_arrays(*arrays) if len(arrays) > 1 else arrays
        return array_of(map(func, *(x.ravel().tolist() for x in arrays)), dtype, arrays[0].shape)

    are_scalars = all(x.dims == () for x in inputs[1:])
    return on_host(kind, run, inputs, dtype, inputs[0].dims if are_scalars else None)


def sparse_specs(dtype: DType, rank: int | None) -> list[Spec]:
    return [Spec(dtypes.int64, (None, rank)), Spec(dtype, (None,)), Spec(dtypes.int64, (rank,))]


def sparse_rows(rows: Sequence[Sequence[Any]], outer: Sequence[int], dtype: DType) -> list[Array]:
    """The parts of a sparse tensor that has a list of any length at each place of the shape `outer`."""
    lengths = np.array([len(row) for row in rows], np.int64)
    present = np.arange(lengths.max(initial=0)) < lengths.reshape(*outer, 1)
    values = array_of((value for row in rows for value in row), dtype)
    return [np.argwhere(present), values, np.array(present.shape)]


def parse_number(field: bytes, dtype: DType) -> float:
    """Python alone would also take underscores, and integers that do not fit."""
    try:
        if b"_" not in field:
            if dtype.is_floating:
                return float.fromhex(field.decode()) if b"x" in field.lower() else float(field)
            if dtype.min <= (number := int(field)) <= dtype.max:
                return number
    except (ValueError, OverflowError):
        pass
    raise CheckFailed(f"{field!r:.80} cannot be read as {dtype}")
