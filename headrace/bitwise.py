"""Operations on the bits of integers."""

from __future__ import annotations

from typing import Any

from ._ops.common import scoped
from ._src.graph import ops
from ._src.graph.ops import bits, pointwise
from ._src.graph.ops.arithmetic import _binary
from ._src.graph.ops.elementwise import Pointwise
from ._src.graph.primitive import same_dtype
from ._src.graph.tensor import Tensor
from ._src.shape import dtypes

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and = _binary(pointwise.BITWISE_AND, "The bits that are set in both x and y.")
bitwise_or = _binary(bits.BITWISE_OR, "The bits that are set in x or y.")
bitwise_xor = _binary(bits.BITWISE_XOR, "The bits in which x and y differ.")


@scoped
def invert(x: Any, name: str | None = None) -> Tensor:
    """x with every bit flipped."""
    x = ops.convert_to_tensor(x)
    return bitwise_xor(x, x.dtype.max if x.dtype.is_unsigned else -1)


def _shifted(op: Pointwise, x: Tensor, y: Tensor) -> Tensor:
    width = 8 * same_dtype([x.spec, y.spec], dtypes.INTEGERS).size
    unsigned = dtypes.as_dtype(f"uint{width}")
    places = ops.cast(ops.clip_by_value(y, 0, width - 1), unsigned)
    return ops.cast(op(ops.cast(x, unsigned), places), x.dtype)


@scoped
def left_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x moved up by y bits, with y held between 0 and one less than the width."""
    return _shifted(bits.LEFT_SHIFT, *ops.tensors(x, y))


@scoped
def right_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x moved down by y bits, keeping its sign, with y held as in `left_shift`."""
    x, y = ops.tensors(x, y)
    sign = 0 - ops.cast(x < 0, x.dtype)
    return bitwise_xor(_shifted(pointwise.RIGHT_SHIFT, bitwise_xor(x, sign), y), sign)
