"""Images with channels first, held as transposes of headrace's own, which have them last.

An op that reads one takes what is under the transpose, so a run of such ops moves no data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._src.graph import ops
from .._src.graph.ops.views import Transpose
from .._src.graph.tensor import Tensor
from .sizes import rank


def _first_order(count: int) -> tuple[int, ...]:
    return 0, count - 1, *range(1, count - 1)


def is_turned(x: Tensor) -> bool:
    """Whether `x` is a transpose that brings the channels to the front."""
    made_by, count = x.op.primitive, x.spec.rank or 0
    return isinstance(made_by, Transpose) and count > 2 and made_by.perm == _first_order(count)


def channels_last(x: Tensor) -> Tensor:
    return x.op.inputs[0] if is_turned(x) else ops.transpose(x, [0, *range(2, rank(x)), 1])


def channels_first(x: Tensor) -> Tensor:
    return ops.transpose(x, _first_order(rank(x)))


def in_any_layout(elementwise: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Apply a broadcasting function, with channels last if an operand has them so."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    count = max(map(rank, tensors), default=0)
    if not any(is_turned(x) and rank(x) == count for x in tensors):
        return elementwise(*operands)

    def turned(x: Any) -> Any:
        if not (isinstance(x, Tensor) and rank(x)):
            return x
        return channels_last(x if rank(x) == count else x[(None,) * (count - rank(x))])

    return channels_first(elementwise(*map(turned, operands)))
