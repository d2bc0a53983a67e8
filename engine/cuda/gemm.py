"""The GEMM template: a product's tiles, and the call of gemm.cuh that computes one."""

from __future__ import annotations

from ...graph.ir.expr import loads
from ...shape.symbolic import is_unit, typical
from ..compiler.c_printer import block, value_type
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div, round_up
from .printer import BUSY_BLOCKS, THREADS, Body, CudaPrinter


def staging_bytes(depth: int, down: int, across: int, itemsize: int) -> int:
    """What `add_product` needs, for a thread that holds `down` by `across` sums."""
    return depth * (16 * (down + across) + 2) * itemsize


def gemm(nest: Nest) -> Body:
    printer = CudaPrinter(nest)
    batch, rows, columns = (axis.extent for axis in nest.outer)
    product, epilogue = nest.loops
    (total,) = product.accumulations
    kind = value_type(total.target.dtype)

    def tiles(tile: int) -> int:
        return ceil_div(rows, 16 * tile) * ceil_div(columns, 16 * tile)

    # Larger tiles reuse more, but only pay while there are enough of them to go round. Small ones
    # wait for memory, so they take deeper slabs.
    narrowest, deep = min(typical(rows), typical(columns)), typical(product.extent)
    fits = (n for n in (4, 2) if typical(batch * tiles(n)) >= BUSY_BLOCKS and narrowest > 8 * n)
    tile = next(fits, 1)
    depth = min(64 // tile, round_up(ceil_div(deep, ceil_div(deep, 64)), 16))
    along = ", ".join(
        str(any(is_unit(x.index.stride("c")) for x in loads(factor))).lower()
        for factor in total.value.args
    )
    finish = f"const auto finish = [=](index m, index n, {kind} {printer.names[total.target]})"
    lines = [
        f"const index b = block / {tiles(tile)}, tile = block % {tiles(tile)};",
        *printer.function("left", "mc", total.value.args[0]),
        *printer.function("right", "nc", total.value.args[1]),
        *block(finish, printer.statements(epilogue.statements)),
        ";",
        f"gemm_tile<{kind}, {tile}, {depth}, {along}, index>"
        f"(tile, {rows}, {columns}, {product.extent}, left, right, finish, shared);",
    ]
    shared_bytes = staging_bytes(depth, tile, tile, total.target.dtype.size)
    return Body(lines, batch * tiles(tile), THREADS, shared_bytes)
