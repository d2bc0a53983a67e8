"""Ops that make tensors: constant, counting and random."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._importing.layouts import in_any_layout
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, larger, positions, rank, sizes, vector, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts, promoted


def _full(call: Call, shape: Sequence[Size], value: Any) -> Tensor:
    return ops.fill(vector(shape), as_type(value, call.dtype))


def _register(name: str, make: Callable[..., Tensor]) -> None:
    converts(name)(make)
    converts(f"new_{name}")(lambda call, x, *rest: make(call, *rest))
    converts(f"{name}_like")(lambda call, x, *rest: make(call, sizes(x), *rest))


def _uniform(shape: Sequence[Size], dtype: dtypes.DType = dtypes.float32) -> Tensor:
    return ops.random_uniform(vector(shape), dtype=dtype)


_register("full", _full)
_register("ones", lambda call, shape: _full(call, shape, 1))
_register("zeros", lambda call, shape: _full(call, shape, 0))
_register("empty", lambda call, shape: _full(call, shape, 0))
_register("rand", lambda call, shape: _uniform(shape, call.dtype))
_register("randn", lambda call, shape: ops.random_normal(vector(shape), dtype=call.dtype))
converts("empty_strided empty_permuted")(lambda call, shape, order: _full(call, shape, 0))
converts("zero")(lambda call, x: _full(call, sizes(x), 0))
converts("scalar_tensor")(lambda call, value: value)


@converts("arange")
def _range(call: Call, start: Any, end: Any = None, step: Any = 1) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    if not promoted(start, end, step, 0).is_floating:
        return ops.add(positions(larger(-((start - end) // step), 0)) * step, start)
    start, end, step = (as_type(x, dtypes.float64) for x in (start, end, step))
    count = as_type(ops.ceil((end - start) / step), dtypes.int64)
    return ops.add(as_type(positions(count), dtypes.float64) * step, start)


@converts("linspace")
def _evenly_spaced(call: Call, start: Any, end: Any, steps: int) -> Tensor:
    return ops.linspace(as_type(start, dtypes.float64), as_type(end, dtypes.float64), steps)


@converts("eye")
def _eye(call: Call, rows: Size, columns: Size = None) -> Tensor:
    return ops.equal(positions(rows)[:, None], positions(rows if columns is None else columns))


def _above_diagonal(x: Tensor) -> Tensor:
    rows, columns = sizes(x)[-2:]
    return positions(columns) - positions(rows)[:, None]


@converts("tril")
def _lower(call: Call, x: Tensor, diagonal: Size = 0) -> Tensor:
    return ops.where_v2(_above_diagonal(x) <= diagonal, x, as_type(0, x.dtype))


@converts("triu")
def _upper(call: Call, x: Tensor, diagonal: Size = 0) -> Tensor:
    return ops.where_v2(_above_diagonal(x) >= diagonal, x, as_type(0, x.dtype))


@converts("bernoulli")
def _bernoulli(call: Call, x: Tensor, p: Any = None) -> Tensor:
    return _uniform(sizes(x)) < as_type(x if p is None else p, dtypes.float32)


converts("bernoulli_")(lambda call, x, p=0.5: _bernoulli(call, x, p))
converts("uniform")(lambda call, x, low=0.0, high=1.0: _uniform(sizes(x)) * (high - low) + low)
converts("normal_ normal_functional")(
    lambda call, x, mean=0.0, std=1.0: ops.random_normal(vector(sizes(x)), mean, std, x.dtype)
)


def _thinned(x: Tensor, kept: Tensor, p: float) -> Tensor:
    return as_type(ops.where_v2(kept, wide(x) * (1 / (1 - p) if p < 1 else 0.0), 0), x.dtype)


def dropped(x: Tensor, p: float, train: bool) -> Tensor:
    if not (train and p):
        return x
    return in_any_layout(lambda x: _thinned(x, _uniform(sizes(x)) >= p, p), x)


converts("dropout", lambda base, take, value: value)(lambda call, x, p, train: dropped(x, p, train))


@converts("native_dropout")
def _dropout_and_mask(call: Call, x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or not p:
        return x, lambda: ops.ones_like(x, dtypes.bool_)
    kept = _uniform(sizes(x)) >= p
    return _thinned(x, kept, p), kept


@converts("feature_dropout")
def _channel_dropout(call: Call, x: Tensor, p: float, train: bool) -> Tensor:
    if not (train and p):
        return x
    kept = _uniform([*sizes(x)[:2], *[1] * (rank(x) - 2)]) >= p
    return in_any_layout(lambda x, kept: _thinned(x, kept, p), x, kept)


@converts("alpha_dropout feature_alpha_dropout")
def _alpha_dropout(call: Call, x: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        unsupported("train=True")
    return x
