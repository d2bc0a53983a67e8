"""Reductions, scans, sorting and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import nn
from ..._importing.indices import coordinates
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, axis_of, rank, sizes, wide
from ..._ops.public import cumprod
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts
from .views import at, is_number

Function = Callable[..., Tensor]


def _axes(x: Tensor, dim: Any) -> list[int]:
    """No axes stand for all."""
    if dim is None or dim == [] or not rank(x):
        return list(range(rank(x)))
    return [axis_of(axis, x) for axis in (dim if isinstance(dim, list) else [dim])]


def _register(names: str, reduce: Function) -> None:
    @converts(names)
    def convert(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        return reduce(as_type(x, call.dtype), _axes(x, dim), keepdim)


_register("sum", ops.reduce_sum)
_register("mean", ops.reduce_mean)
_register("prod", ops.reduce_prod)
_register("amax max.default", ops.reduce_max)
_register("amin min.default", ops.reduce_min)
_register("logsumexp", ops.reduce_logsumexp)
_register("any", lambda x, *how: ops.reduce_any(as_type(x, dtypes.bool_), *how))
_register("all", lambda x, *how: ops.reduce_all(as_type(x, dtypes.bool_), *how))


def _register_search(name: str, find: Function) -> None:
    @converts(f"arg{name}")
    def place(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        values = as_type(x, dtypes.int32) if x.dtype.is_bool else x
        if dim is None:
            return ops.reshape(find(ops.reshape(values, [-1]), 0), [1] * rank(x) if keepdim else [])
        return ops.expand_dims(find(values, dim), dim) if keepdim else find(values, dim)

    @converts(f"{name}.dim")
    def value_and_place(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        """Of equal values, only the first has a gradient."""
        index = place(call, x, dim, True)
        results = [ops.gather_nd(x, coordinates(x, index, dim)), index]
        return results if keepdim else [ops.squeeze(y, [dim]) for y in results]


_register_search("max", ops.argmax)
_register_search("min", ops.argmin)


def _variance(
    call: Call, x: Tensor, *given: Any, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The older overloads have `unbiased` and `keepdim` after the axes, or only `unbiased`."""
    dim, *flags = (None, *given) if not given or isinstance(given[0], bool) else given
    correction = int(bool(flags[0])) if flags else 1 if correction is None else correction
    axes = _axes(x, dim)
    mean, variance = nn.moments(wide(x), axes, keepdims=flags[1] if flags[1:] else keepdim)
    count = as_type(math.prod(sizes(x)[axis] for axis in axes), variance.dtype)
    return variance * (count / ops.maximum(count - correction, 0)), mean


converts("var var_mean")(_variance)


@converts("std std_mean")
def _deviation(call: Call, x: Tensor, *given: Any, **keywords: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _variance(call, x, *given, **keywords)
    return _root(variance, 2), mean


def _root(x: Tensor, order: float) -> Tensor:
    """Its gradient at 0 is 0."""
    is_zero = ops.equal(x, 0)
    safe = ops.where_v2(is_zero, 1, x)
    return ops.where_v2(is_zero, 0, ops.sqrt(safe) if order == 2 else safe ** (1 / order))


@converts("linalg_vector_norm norm")
def _vector_norm(
    call: Call, x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False
) -> Tensor:
    x, axes, order = wide(as_type(x, call.dtype)), _axes(x, dim), 2 if order is None else order
    if math.isinf(order):
        return (ops.reduce_max if order > 0 else ops.reduce_min)(abs(x), axes, keepdim)
    if order == 0:
        return ops.count_nonzero(x, axes, keepdim)
    return _root(
        ops.reduce_sum(ops.square(x) if order == 2 else abs(x) ** order, axes, keepdim), order
    )


@converts("linalg_norm")
def _norm(
    call: Call, x: Tensor, order: Any = None, dim: Any = None, keepdim: bool = False
) -> Tensor:
    if order not in (None, "fro") and len(_axes(x, dim)) > 1:
        unsupported(f"the matrix norm {order}")
    return _vector_norm(call, x, None if order == "fro" else order, dim, keepdim)


@converts("pairwise_distance")
def _distance(
    call: Call, a: Tensor, b: Tensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return _vector_norm(call, a - b + eps, p, -1, keepdim)


@converts("cdist _cdist_forward")
def _distances(call: Call, a: Tensor, b: Tensor, p: float = 2, algorithm: Any = None) -> Tensor:
    return _vector_norm(call, a[..., None, :] - b[..., None, :, :], p, -1)


converts("count_nonzero")(lambda call, x, dim=None: ops.count_nonzero(x, _axes(x, dim)))
converts("trace")(lambda call, x: ops.trace(as_type(x, call.dtype)))


@converts("cosine_similarity")
def _cosine(call: Call, a: Tensor, b: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    pair = a + ops.zeros_like(b), b + ops.zeros_like(a)
    a, b = (wide(x) / ops.maximum(_vector_norm(call, x, 2, dim, True), eps) for x in pair)
    return ops.reduce_sum(a * b, dim)


converts("cumsum")(lambda call, x, dim: ops.cumsum(as_type(x, call.dtype), axis_of(dim, x)))
converts("cumprod")(lambda call, x, dim: cumprod(as_type(x, call.dtype), axis_of(dim, x)))


@converts("diff")
def _differences(
    call: Call, x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    if n > 64:
        raise ValueError("its order is past the limit of 64")
    x = ops.concat([as_type(y, call.dtype) for y in (prepend, x, append) if y is not None], dim)
    for _ in range(n):
        later, earlier = at(x, dim, slice(1, None)), at(x, dim, slice(-1))
        x = ops.not_equal(later, earlier) if x.dtype.is_bool else later - earlier
    return x


def _order(x: Tensor, dim: int, descending: bool) -> Tensor:
    direction = "DESCENDING" if descending else "ASCENDING"
    return as_type(ops.argsort(x, dim, direction, stable=True), dtypes.int64)


@converts("argsort")
def _argsort(
    call: Call, x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> Tensor:
    return _order(x, dim, descending)


@converts("sort")
def _sort(
    call: Call, x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> Any:
    index = _order(x, dim, descending)
    return ops.gather_nd(x, coordinates(x, index, dim)), index


@converts("topk")
def _top(
    call: Call, x: Tensor, k: Size, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> Any:
    index = at(_order(x, dim, largest), dim, slice(k))
    return ops.gather_nd(x, coordinates(x, index, dim)), index


@converts("matmul mm bmm mv dot vdot")
def _product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    y = ops.matmul(a if rank(a) > 1 else a[None], b if rank(b) > 1 else b[:, None])
    gone = [axis for axis, x in ((-2, a), (-1, b)) if rank(x) == 1]
    return ops.squeeze(y, gone) if gone else y


@converts("addmm baddbmm addmv")
def _product_and_sum(
    call: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    y = _product(call, a, b)
    y = y if is_number(alpha, 1) else y * as_type(alpha, y.dtype)
    if is_number(beta, 0):
        return y
    return y + (bias if is_number(beta, 1) else bias * as_type(beta, y.dtype))


@converts("outer")
def _outer(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return as_type(a, call.dtype)[:, None] * as_type(b, call.dtype)


@converts("einsum")
def _einsum(call: Call, equation: str, tensors: Sequence[Tensor], *, path: Any = None) -> Tensor:
    return ops.einsum(equation.replace(" ", ""), *tensors)


converts("tensordot")(lambda call, a, b, left, right: ops.tensordot(a, b, [left, right]))
