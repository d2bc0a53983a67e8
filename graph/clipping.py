"""Limiting the length of gradients. As in TensorFlow, repeated rows of slices are not summed first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..shape import dtypes
from . import ops
from .ops.complex_numbers import not_complex
from .ops.matrices import root
from .scopes import name_scope
from .slices import IndexedSlices
from .tensor import Tensor


def _values(x: Any) -> Tensor:
    return x.values if isinstance(x, IndexedSlices) else ops.convert_to_tensor(x)


def _like(x: Any, values: Tensor) -> Any:
    return x.with_values(values) if isinstance(x, IndexedSlices) else values


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The square root of the sum of all squares in a list. Entries that are None are left out."""
    if not isinstance(t_list, list | tuple):
        raise TypeError(f"expected a list of tensors, but got {t_list!r}")
    with name_scope(name, "global_norm", t_list) as name:
        parts = [not_complex(_values(x), "a global norm") for x in t_list if x is not None]
        parts = parts or [ops.zeros([])]
        wide = dtypes.accumulator(parts[0].dtype)
        total = ops.add_n([ops.reduce_sum(ops.square(ops.cast(x, wide))) for x in parts])
        return ops.identity(ops.cast(ops.sqrt(total), parts[0].dtype), name)


def _shrinking(length: Tensor, limit: Tensor) -> Tensor:
    """The factor that brings a length within a limit. Neither a zero nor an infinity is divided."""
    fits = length <= limit
    return ops.truediv(ops.where_v2(fits, 1, limit), ops.where_v2(fits, 1, length))


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """The list, scaled so that its `global_norm` is at most `clip_norm`, and that norm as it was.

    If the norm is not finite, every element becomes NaN.
    """
    with name_scope(name, "clip_by_global_norm", t_list):
        norm = global_norm(t_list) if use_norm is None else ops.convert_to_tensor(use_norm)
        limit = ops.tensors(norm, clip_norm)[1]
        scale = _shrinking(norm, limit) + (norm - norm)
        clipped = [
            x if x is None else _like(x, _values(x) * ops.cast(scale, _values(x).dtype))
            for x in t_list
        ]
        return clipped, norm


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t`, scaled so that its length over `axes`, by default all, is at most `clip_norm`."""
    with name_scope(name, "clip_by_norm", [t, clip_norm]) as name:
        x = _values(t)
        wide = ops.cast(x, dtypes.accumulator(x.dtype))
        length = root(ops.reduce_sum(wide * wide, axes, True), 2)
        limit = ops.cast(ops.maximum(ops.tensors(x, clip_norm)[1], 0), wide.dtype)
        scale = _shrinking(length, limit)
        return _like(t, ops.identity(ops.cast(wide * scale, x.dtype), name))


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Limit `t` to a range."""
    with ops.graph_of([t, clip_value_min, clip_value_max]).as_default():
        values = t.values if isinstance(t, IndexedSlices) else t
        return _like(t, ops.clip_by_value(values, clip_value_min, clip_value_max, name))
