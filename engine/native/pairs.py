"""Products of bfloat16 for a CPU that multiplies two neighbours along the depth in one instruction.

A pair goes through the GEMM core as the bits of one float, so the product is half as deep.
"""

from __future__ import annotations

from dataclasses import replace

from ...graph.ir.expr import Apply, Convert, Expr, Load, ScalarFunction, apply, rewrite
from ...graph.ir.index import Axis, Index
from ...shape import dtypes
from ...shape.symbolic import divides
from ..compiler.loop_ir import Loop, Nest

PAIR = ScalarFunction("Pair", "f32_from_bits(bits_of_f32({0}) >> 16 | bits_of_f32({1}))")


def in_pairs(nest: Nest) -> Nest | None:
    product, epilogue = nest.loops
    (total,), ((name, depth),) = product.accumulations, product.axes
    factors = total.value.args
    if not divides(2, depth) or not all(
        isinstance(x, Convert) and x.args[0].dtype is dtypes.bfloat16 for x in factors
    ):
        return None
    axis = Axis(name, depth // 2)
    pairs = [
        apply(PAIR, x.dtype, *[rewrite(x, {name: Index.of(axis) * 2 + n}) for n in range(2)])
        for x in factors
    ]
    assert isinstance(total.value, Apply)
    value = apply(total.value.function, total.value.dtype, *pairs)
    return replace(nest, loops=(Loop((axis,), (total._replace(value=value),)), epilogue))


def stored_pair(factor: Expr) -> tuple[Load, Index] | None:
    """If a pair lies in memory just so: its first load, and its index counted in pairs."""
    if not (isinstance(factor, Apply) and factor.function is PAIR):
        return None
    first, second = (x.args[0] for x in factor.args)
    if not (isinstance(first, Load) and isinstance(second, Load)) or first.args:
        return None
    halved = first.index // 2
    return (first, halved) if (halved * 2, halved * 2 + 1) == (first.index, second.index) else None
