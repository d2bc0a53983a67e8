"""`Unique`: a stable sort brings equal slices together, with the earliest first."""

from __future__ import annotations

import math
from typing import Any

from ..._importing.sizes import axis_of, positions, rank, reshaped, sizes
from ..._src.function.sweeping import sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts


def _argsort(x: Tensor) -> Tensor:
    return ops.cast(ops.argsort(x), dtypes.int64)


def _lexicographic_order(keys: Tensor) -> Tensor:
    """Of the columns of a matrix, by one stable sort for each row, from the last to the first."""
    if keys.shape.as_list()[0] == 1:
        return _argsort(keys[0])

    def step(order: Tensor, key: Tensor) -> tuple[Tensor, list[Tensor]]:
        return ops.gather(order, _argsort(ops.gather(key, order))), []

    order: Tensor = sweep(step, positions(sizes(keys)[1]), keys[::-1])[0]
    return order


@converts("Unique")
def _unique(node: Node, x: Tensor, *, sorted: int, axis: int | None = None) -> Any:
    x, axis = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis_of(axis, x))
    others = [n for n in range(rank(x)) if n != axis]
    keys = ops.transpose(ops.cast(x, dtypes.int32) if x.dtype.is_bool else x, [*others, axis])
    *rest, count = sizes(keys)
    keys = ops.stop_gradient(reshaped(keys, [math.prod(rest), count]))
    order = _lexicographic_order(keys)
    earlier = ops.gather(order, ops.maximum(positions(count) - 1, 0))
    own, previous = ops.gather(keys, order, axis=1), ops.gather(keys, earlier, axis=1)
    differs = ops.not_equal(own, previous)
    if keys.dtype.is_floating:  # all NaNs are one value
        differs &= ~(ops.is_nan(own) & ops.is_nan(previous))
    is_first = ops.reduce_any(differs, 0) | ops.equal(positions(count), 0)
    firsts = ops.boolean_mask(order, is_first)
    inverse = ops.gather(ops.cumsum(ops.cast(is_first, dtypes.int64)) - 1, _argsort(order))
    if not sorted:
        by_appearance = _argsort(firsts)
        firsts = ops.gather(firsts, by_appearance)
        inverse = ops.gather(_argsort(by_appearance), inverse)
    return (
        ops.gather(x, firsts, axis=axis),
        firsts,
        inverse,
        lambda: ops.unsorted_segment_sum(ops.ones_like(inverse), inverse, ops.size(firsts)),
    )
