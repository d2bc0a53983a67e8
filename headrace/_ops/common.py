"""What the formulas share: name scopes and checks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .._src.graph import ops
from .._src.graph.ops.constants import integers
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Compound, Tensor
from .._src.shape import dtypes

_P = ParamSpec("_P")
_R = TypeVar("_R")


def scoped(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Build in the operands' graph under the scope `name`, which a lone result takes as its own."""
    position = function.__code__.co_varnames.index("name")

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        name: Any = args[position] if position < len(args) else kwargs.get("name")
        values = [x.components if isinstance(x, Compound) else x for x in (*args, *kwargs.values())]
        with name_scope(name, function.__name__, values) as scope:
            result: Any = function(*args, **kwargs)
            return ops.identity(result, scope) if isinstance(result, Tensor) else result  # type: ignore[return-value]

    return wrapper


def checked(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """`x`, or an InvalidArgumentError unless all of `holds` is true."""
    with ops.graph_of([x]).control_dependencies([ops.Assert(ops.reduce_all(holds), [message])]):
        return ops.identity(x)


def as_integers(value: Any, dtype: dtypes.DType = dtypes.int32) -> Tensor:
    """Sizes or indices of any integer dtype, in one."""
    x = integers(value)
    if not x.dtype.is_integer:
        raise TypeError(f"needs integers, but got {x.spec}")
    return ops.cast(x, dtype)


def index_type(dtype: Any) -> dtypes.DType:
    if dtypes.as_dtype(dtype) not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"indices are int32 or int64, not {dtype}")
    return dtypes.as_dtype(dtype)


def extent(ids: Tensor) -> Tensor:
    """One more than the greatest id, or 0 if there is none."""
    return ops.maximum(ops.reduce_max(ids), -1) + 1
