"""Assertions about tensors.

Each gives an op that raises InvalidArgumentError when it runs. A rank or a shape that is already
known to be wrong is a ValueError at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from ._ops.common import as_integers
from ._src.graph import ops
from ._src.graph.operation import Operation
from ._src.graph.ops import Assert, assert_equal, check_numerics
from ._src.graph.ops.constants import either
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Compound, Symbolic, Tensor
from ._src.shape import dtypes
from .sparse import SparseTensor

__all__ = [
    "Assert", "assert_all_finite", "assert_equal", "assert_greater", "assert_greater_equal",
    "assert_integer", "assert_less", "assert_less_equal", "assert_near", "assert_negative",
    "assert_non_negative", "assert_non_positive", "assert_none_equal", "assert_positive",
    "assert_proper_iterable", "assert_rank", "assert_rank_at_least", "assert_rank_in",
    "assert_same_float_dtype", "assert_scalar", "assert_shapes", "assert_type", "check_numerics",
    "is_numeric_tensor",
]  # fmt: skip


def _holds(
    condition: Tensor,
    shown: list[Any],
    data: Any,
    summarize: int | None,
    message: str | None,
    name: str,
) -> Operation:
    data = shown if data is None else data
    return Assert(
        ops.reduce_all(condition), [message, *data] if message else list(data), summarize, name
    )


class _Comparison(Protocol):
    def __call__(
        self,
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation: ...


class _Sign(Protocol):
    def __call__(
        self,
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation: ...


def _comparison(compare: Callable[..., Tensor], symbol: str, title: str) -> _Comparison:
    def function(
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        x, y = ops.tensors(x, y)
        shown = [f"x {symbol} y does not hold everywhere", x, y]
        return _holds(compare(x, y), shown, data, summarize, message, name or title)

    function.__doc__ = f"An op that fails unless x {symbol} y everywhere."
    return function


def _sign(compare: Callable[..., Tensor], symbol: str, title: str) -> _Sign:
    def function(
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        x = ops.convert_to_tensor(x)
        shown = [f"x {symbol} 0 does not hold everywhere", x]
        return _holds(compare(x, 0), shown, data, summarize, message, name or title)

    function.__doc__ = f"An op that fails unless x {symbol} 0 everywhere."
    return function


assert_none_equal = _comparison(ops.not_equal, "!=", "assert_none_equal")
assert_less = _comparison(ops.less, "<", "assert_less")
assert_less_equal = _comparison(ops.less_equal, "<=", "assert_less_equal")
assert_greater = _comparison(ops.greater, ">", "assert_greater")
assert_greater_equal = _comparison(ops.greater_equal, ">=", "assert_greater_equal")
assert_negative = _sign(ops.less, "<", "assert_negative")
assert_non_positive = _sign(ops.less_equal, "<=", "assert_non_positive")
assert_positive = _sign(ops.greater, ">", "assert_positive")
assert_non_negative = _sign(ops.greater_equal, ">=", "assert_non_negative")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that fails unless abs(x - y) <= atol + rtol * abs(y). Both default to ten epsilons."""
    x, y = ops.tensors(x, y)
    if not x.dtype.is_floating:
        raise TypeError(f"assert_near needs floats, but got {x.dtype}")
    usual = 10 * (2.0**-7 if x.dtype is dtypes.bfloat16 else float(np.finfo(x.dtype.numpy).eps))
    bound = abs(y) * (usual if rtol is None else rtol) + (usual if atol is None else atol)
    shown = ["x and y are not near everywhere", x, y]
    return _holds(abs(x - y) <= bound, shown, data, summarize, message, name or "assert_near")


def assert_all_finite(
    t: Any = None,
    msg: str | None = None,
    name: str | None = None,
    x: Any = None,
    message: str | None = None,
) -> Tensor:
    """`check_numerics`, with either spelling of its arguments."""
    text = either("message", message, "msg", msg)
    return check_numerics(either("x", x, "t", t), text or "", name or "VerifyFinite")


def _shape(x: Any) -> Tensor:
    return ops.cast(x.dense_shape, dtypes.int32) if isinstance(x, SparseTensor) else ops.shape(x)


def _about_shape(
    condition: Tensor,
    problem: str,
    x: Any,
    data: Any,
    summarize: int | None,
    message: str | None,
    name: str,
) -> Operation:
    known = condition.spec.constant
    if known is not None and not known.all():
        shape = x.shape if isinstance(x, Symbolic | Compound) else np.shape(x)  # type: ignore[union-attr]
        raise ValueError(f"{message + ': ' if message else ''}{problem}, but the shape is {shape}")
    return _holds(
        condition, [f"{problem}, but the shape is", _shape(x)], data, summarize, message, name
    )


def _rank(rank: Any) -> Tensor:
    return ops.ensure_shape(as_integers(rank), [])


def assert_rank(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that fails unless x has this rank."""
    return assert_rank_in(x, [rank], data, summarize, message, name or "assert_rank")


def assert_rank_in(
    x: Any,
    ranks: Iterable[Any],
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that fails unless x has one of these ranks."""
    with name_scope(name, "assert_rank_in", [x]) as name:
        ranks = list(ranks)
        fits = ops.reduce_any(ops.equal(ops.size(_shape(x)), ops.stack([_rank(r) for r in ranks])))
        problem = f"the rank must be {' or '.join(map(str, ranks))}"
        return _about_shape(fits, problem, x, data, summarize, message, name)


def assert_rank_at_least(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that fails unless x has this rank or more."""
    with name_scope(name, "assert_rank_at_least", [x]) as name:
        fits = ops.size(_shape(x)) >= _rank(rank)
        return _about_shape(
            fits, f"the rank must be at least {rank}", x, data, summarize, message, name
        )


def assert_shapes(
    shapes: Any,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """An op that fails unless each tensor of some (tensor, sizes) pairs has its sizes.

    A size is a number, a symbol that stands for one number throughout, or None or "." for any. A
    first `...` or "*" is any leading axes. A scalar counts as a vector of one.
    """
    pairs = [
        pair
        for pair in (shapes.items() if isinstance(shapes, dict) else shapes)
        if pair[1] is not None
    ]
    checks, symbols = [], dict[Any, Tensor]()
    with name_scope(name, "assert_shapes", [x for x, _ in pairs]) as name:
        for x, given in pairs:
            sizes = list(given.as_list() if hasattr(given, "as_list") else given)
            is_open = bool(sizes) and sizes[0] in (..., "*")
            problem, sizes = f"the sizes must be {sizes}", sizes[is_open:]
            if any(size in (..., "*") for size in sizes):
                raise ValueError(f"only the first size can stand for many, but got {given!r}")
            shape, count = _shape(x), len(sizes)
            rank, last = ops.size(shape), ops.concat([[1] * (count + 1), shape], 0)
            if is_open:
                conditions = [ops.maximum(rank, 1) >= count]
            else:
                conditions = [ops.equal(ops.maximum(rank, 1), max(count, 1))]
                sizes = sizes or [1]
            for axis, size in enumerate(sizes, -len(sizes)):
                if isinstance(size, int | np.integer) or (isinstance(size, str) and size.isdigit()):
                    conditions.append(ops.equal(last[axis], int(size)))
                elif size not in (None, "."):
                    conditions.append(ops.equal(last[axis], symbols.setdefault(size, last[axis])))
            checks += [
                _about_shape(c, problem, x, data, summarize, message, "size") for c in conditions
            ]
        return ops.group(checks, name=name)


def assert_scalar(tensor: Any, name: str | None = None, message: str | None = None) -> Tensor:
    """The tensor, or a ValueError unless it is known to be a scalar."""
    x = ops.convert_to_tensor(tensor)
    if x.dims != ():
        raise ValueError(f"{message + ': ' if message else ''}expected a scalar, but got {x.spec}")
    return ops.identity(x, name or "assert_scalar")


def _dtype(x: Any) -> dtypes.DType:
    return x.dtype if isinstance(x, Symbolic | SparseTensor) else ops.convert_to_tensor(x).dtype


def assert_type(
    tensor: Any, tf_type: Any, message: str | None = None, name: str | None = None
) -> Operation:
    """An op that does nothing, or a TypeError unless the tensor has this dtype."""
    if _dtype(tensor) is not dtypes.as_dtype(tf_type):
        raise TypeError(
            f"{message + ': ' if message else ''}expected {tf_type}, but got {_dtype(tensor)}"
        )
    return ops.no_op(name or "assert_type")


def assert_integer(x: Any, message: str | None = None, name: str | None = None) -> Operation:
    """An op that does nothing, or a TypeError unless x holds integers."""
    if not _dtype(x).is_integer:
        raise TypeError(
            f"{message + ': ' if message else ''}expected integers, but got {_dtype(x)}"
        )
    return ops.no_op(name or "assert_integer")


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> dtypes.DType:
    """The one float dtype of `tensors` and `dtype`, by default float32; or a ValueError."""
    found = {_dtype(x) for x in tensors or () if x is not None}
    found |= set() if dtype is None else {dtypes.as_dtype(dtype)}
    if len(found) > 1 or not all(kind.is_floating for kind in found):
        raise ValueError(f"expected one float dtype, but got {sorted(map(str, found))}")
    return found.pop() if found else dtypes.float32


def assert_proper_iterable(values: Any) -> None:
    """A TypeError unless `values` can be iterated over, and is no tensor, array or string."""
    is_single = isinstance(values, Symbolic | Compound | np.ndarray | str | bytes)
    if is_single or not isinstance(values, Iterable):
        raise TypeError(f"expected a collection of values, but got {type(values).__name__}")


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether it is a tensor of floats or integers."""
    return isinstance(tensor, Tensor) and tensor.dtype in dtypes.NUMBERS
