"""Pointwise primitives on the bits of numbers."""

from __future__ import annotations

from ...shape.dtypes import INTEGERS, UNSIGNED, float32, float64
from .. import ops
from .elementwise import Pointwise

# A float's neighbours are one away in its bits.
_NEXT = (
    "({0} != {0}) | ({1} != {1}) ? {0} + {1} : {0} == {1} ? {1} : "
    "{0} == 0 ? ({1} > 0 ? 1 : -1) * {t}_from_bits(1) : "
    "{t}_from_bits(bits_of_{t}({0}) + (({0} < {1}) == ({0} > 0) ? 1 : -1))"
)

# fmt: off
BITWISE_OR = Pointwise("BitwiseOr", "bitwise_or", "{0} | {1}", accepts=INTEGERS)
BITWISE_XOR = Pointwise("BitwiseXor", "bitwise_xor", "{0} ^ {1}", accepts=INTEGERS)
LEFT_SHIFT = Pointwise(
    "LeftShift", "left_shift", "{1} < 8 * sizeof({0}) ? ({u}){0} << {1} : 0",
    accepts=UNSIGNED, domain=(0, 7))
NEXT_AFTER = Pointwise(
    "NextAfter", "nextafter", _NEXT, lambda dy, *_: dy, lambda dy, *_: ops.zeros_like(dy),
    accepts=[float32, float64], cost=6)
# fmt: on
