"""The GEMM template: a product's tiles, and the call of gemm.cuh or mma.cuh that computes one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...graph.ir.expr import Apply, Expr, loads
from ...graph.ir.index import Axis, Index
from ...shape.symbolic import is_unit, typical
from ..compiler.c_printer import block, value_type
from ..compiler.loop_ir import Assign, Local, Nest
from ..compiler.passes.arena import ceil_div, round_up
from ..compiler.passes.tensor_cores import MULTIPLICATIONS
from .printer import BUSY_BLOCKS, THREADS, WARP, Body, vectorized

_SHARED_BYTES = 32 << 10
_MMA_STAGING_BYTES = 20 << 10  # less, since a word of halves waits in two registers
_SUMS = 16  # of one thread
# Estimates, in cycles: of a load from the L2 cache, and of the bytes that come from it in one.
_LATENCY, _BYTES_PER_CYCLE = 400, 64


class Tile(NamedTuple):
    """What a block computes, and how many inner positions it stages at a time."""

    rows: int
    columns: int
    depth: int

    @property
    def splits(self) -> int:
        """How many threads share each sum, without tensor cores."""
        return THREADS * _SUMS // (self.rows * self.columns)

    def covering(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


def staging_bytes(lines: int, itemsize: int, *widths: int) -> int:
    """What slabs of these widths take of shared memory, at the `PITCH` of gemm.cuh."""
    return sum(lines * (width * itemsize // 16 | 1) * 16 for width in widths)


def _even_slabs(depth: int, deepest: int, step: int) -> int:
    """The depth, a multiple of `step`, of as few equal slabs as can be."""
    return round_up(ceil_div(depth, ceil_div(depth, deepest // step * step)), step)


def _tiles(depth: int, itemsize: int) -> Iterator[Tile]:
    sides = [4 << n for n in range(8)]
    for tile in (Tile(rows, columns, 0) for rows in sides for columns in sides):
        step = max(8, tile.splits)
        deepest = _SHARED_BYTES // staging_bytes(1, itemsize, tile.rows, tile.columns)
        if 1 <= tile.splits <= WARP and deepest >= step:
            yield tile._replace(depth=_even_slabs(depth, deepest, step))


def _mma_tiles(depth: int, itemsize: int) -> Iterator[Tile]:
    per_word = 4 // itemsize
    for rows, columns in itertools.product((32, 64, 128), repeat=2):
        lines = _MMA_STAGING_BYTES // staging_bytes(1, 4, rows, columns)
        if rows * columns * 4 <= _SHARED_BYTES:
            yield Tile(rows, columns, _even_slabs(depth, lines * per_word, 8 * per_word))


@functools.lru_cache(1024)
def choose_tile(extents: tuple[int, ...], itemsize: int, blocks: int, is_mma: bool = False) -> Tile:
    """The tile with which `blocks` blocks should be done soonest."""
    batch, rows, columns, depth = extents

    def cycles(tile: Tile) -> float:
        # A line that is shorter than 32 bytes costs as much to load as one of 32.
        line = max(32, tile.rows * itemsize) + max(32, tile.columns * itemsize)
        sums = tile.rows * tile.columns
        step = line / _BYTES_PER_CYCLE + sums / (512 if is_mma else 64)
        slabs = ceil_div(depth, tile.depth)
        epilogue = _LATENCY * (1 + sums / THREADS / 8)
        turns = ceil_div(batch * tile.covering(rows, columns), blocks)
        return turns * (slabs * (_LATENCY + tile.depth * step) + epilogue)

    return min((_mma_tiles if is_mma else _tiles)(depth, itemsize), key=cycles)


def mma_precision(nest: Nest) -> str | None:
    """That in which the nest's product is to run on tensor cores, if it is."""
    value = nest.statements[0].value
    function = value.function if isinstance(value, Apply) else None
    return next((name for name, marked in MULTIPLICATIONS.items() if marked is function), None)


def _operand(nest: Nest, name: str, side: int, axis: Axis) -> list[str]:
    """A lambda that gives a factor's values at neighbouring places on `axis`."""
    dtype = nest.statements[0].target.dtype
    printer, run = vectorized(nest, axis, 16 // dtype.size), Local(1, dtype)
    printer.names[run], printer.scalar_lane = "run.at", f"[{printer.lane.name}]"
    factor = printer.nest.statements[0].value.args[side]
    lines = [
        f"Vector<{value_type(dtype)}, {printer.lane.extent}> run;",
        *printer.for_lanes([Assign(run, factor, Index())]),
        "return run;",
    ]
    return [*block(f"const auto {name} = [=](index {axis.name}0, index c)", lines), ";"]


def _epilogue(nest: Nest, widest: int) -> tuple[list[str], int]:
    """A lambda that finishes neighbouring sums of a row, and how many it takes."""
    total = nest.statements[0].target
    printer = vectorized(nest, nest.outer[2], min(widest, 16 // total.dtype.size))
    printer.names[total], printer.scalar_lane = "sums.at", "[n1]"
    sums = f"Vector<{value_type(total.dtype)}, {printer.lane.extent}> sums"
    lines = printer.for_lanes(printer.nest.loops[1].statements)
    head = f"const auto finish = [=](index m, index n0, {sums})"
    return [*block(head, lines), ";"], printer.lane.extent


def _is_along_depth(factor: Expr) -> bool:
    return any(is_unit(x.index.stride("c")) for x in loads(factor))


def gemm(nest: Nest, blocks: int = BUSY_BLOCKS) -> Body:
    """Its tiles are chosen to keep `blocks` blocks busy. Every thread reaches every barrier."""
    batch, rows, columns = (axis.extent for axis in nest.outer)
    depth, (total,) = nest.loops[0].extent, nest.loops[0].accumulations
    dtype, precision = total.target.dtype, mma_precision(nest)
    extents = tuple(map(typical, (batch, rows, columns, depth)))
    if precision:
        tile = choose_tile(extents, 4 if precision == "tf32" else 2, blocks, True)
        function, shared_bytes = f"mma_tile<Format_{precision}", _SHARED_BYTES
    else:
        tile = choose_tile(extents, dtype.size, blocks)
        function = f"gemm_tile<{value_type(dtype)}"
        shared_bytes = staging_bytes(tile.depth, dtype.size, tile.rows, tile.columns)
    tiles = tile.covering(rows, columns)
    finish, finished = _epilogue(nest, tile.rows * tile.columns // THREADS)
    along = [str(_is_along_depth(factor)).lower() for factor in total.value.args]
    function = ", ".join(map(str, [function, *tile, finished, *along, "index>"]))
    lines = [
        f"const index b = block / {tiles}, tile = block % {tiles};",
        *_operand(nest, "left", 0, nest.outer[1]),
        *_operand(nest, "right", 1, nest.outer[2]),
        *finish,
        f"{function}(tile, {rows}, {columns}, {depth}, left, right, finish, shared);",
    ]
    return Body(lines, batch * tiles, THREADS, shared_bytes)
