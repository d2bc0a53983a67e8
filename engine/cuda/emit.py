"""Loop nests as CUDA kernels: one function for each template's mapping onto threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...graph.ir.expr import Expr, Source, loads
from ...graph.ir.index import Index
from ..cache import digest
from ..compiler.jobs import Template
from ..compiler.memory import ceil_div, round_up
from ..compiler.nest import Assign, Loop, Nest, Require
from ..compiler.printer import Printer, block, literal_code, value_type
from ..compiler.schedule import Target

THREADS = 256
WARP = 32
_WARP_ROW = 1024  # the longest row that a single warp takes
_BUSY_BLOCKS = 128  # about one for each multiprocessor
_BUSY_THREADS = _BUSY_BLOCKS * 2 * THREADS


def _reduction_chunk(template: Template, results: int, extent: int) -> int | None:
    if template is Template.GEMM:
        return 512 if results < _BUSY_BLOCKS * THREADS and extent >= 2048 else None
    if template is Template.ROW:
        return 4096 if extent > (1 << 16 if results >= _BUSY_BLOCKS // 2 else 8192) else None
    return 256 if extent > (4096 if results >= _BUSY_BLOCKS * WARP else 512) else None


TARGET = Target(
    streams=4, alignment=256, longest_resident_row=8192, reduction_chunk=_reduction_chunk
)


class CudaKernel(NamedTuple):
    """Its arguments are the addresses of the nest's arrays."""

    name: str
    source: str
    blocks: int
    threads: int


class _Printer(Printer):
    def local(self, local: Source, index: Index) -> str:
        # A thread holds the columns of a row that it sweeps, in the order in which it meets them.
        return self.names[local] + ("[turn]" if local.size > 1 else "")

    def failure(self, statement: Require, holds: str) -> str:
        return f"if (!{holds}) atomicMin({self.names[statement.target]}, {statement.code}u);"

    def declare_locals(self, turns: int = 1) -> list[str]:
        return [
            f"{value_type(local.dtype)} {self.names[local]}{f'[{turns}]' * (local.size > 1)};"
            for local in self.nest.locals
        ]

    def reduce(self, loop: Loop, sweep: list[str], across: str) -> list[str]:
        """Wrap a sweep in the start and the end of its reductions."""
        before, after = [], []
        for each in loop.accumulations:
            name, kind = self.names[each.target], value_type(each.target.dtype)
            combine = (
                f"[]({kind} a, {kind} b) -> {kind} {{ return {self.combined(each, 'a', 'b')}; }}"
            )
            before.append(f"{name} = {literal_code(each.identity)};")
            after.append(f"{name} = {across}({name}, {combine});")
        return before + sweep + after


class _Launch(NamedTuple):
    lines: list[str]
    blocks: int
    threads: int = THREADS


def _map(nest: Nest, printer: _Printer) -> _Launch:
    threads = min(THREADS, round_up(nest.points, WARP))
    lines = [
        f"const index r = (index)blockIdx.x * {threads} + threadIdx.x;",
        f"if (r >= {nest.points}) return;",
    ]
    return _Launch(
        lines + printer.statements(nest.statements), ceil_div(nest.points, threads), threads
    )


def _row(nest: Nest, printer: _Printer) -> _Launch:
    rows, columns = nest.points, max(loop.extent for loop in nest.loops)
    lanes = THREADS if columns > _WARP_ROW else min(WARP, 1 << (columns - 1).bit_length())
    turns = ceil_div(columns, lanes)
    threads = min(THREADS, round_up(rows * lanes, WARP))
    lines = [
        f"const int lane = threadIdx.x % {lanes};",
        f"const index row = (index)blockIdx.x * {threads // lanes} + threadIdx.x / {lanes};",
        # Threads past the end redo the last row and store nothing, so that shuffles stay whole.
        f"const bool live = row < {rows};",
        f"const index r = live ? row : {rows - 1};",
        *printer.declare_locals(turns),
    ]
    for loop in nest.loops:
        if not loop.axes:
            lines += printer.statements(loop.statements, "live && lane == 0")
            continue
        body = printer.statements(loop.statements, "live")
        body = [f"const index c = lane + turn * {lanes};", *block(f"if (c < {columns})", body)]
        sweep = ["#pragma unroll"] * (columns <= TARGET.longest_resident_row)
        sweep += block(f"for (index turn = 0; turn < {turns}; turn++)", body)
        lines += printer.reduce(loop, sweep, f"across_lanes<{lanes}>")
    return _Launch(lines, ceil_div(rows, threads // lanes), threads)


def _column(nest: Nest, printer: _Printer) -> _Launch:
    loop, *epilogue = nest.loops
    warps = max(1, min(THREADS // WARP, loop.extent // 4))
    if nest.points >= _BUSY_THREADS:
        warps = 1
    head = f"if (r < {nest.points}) for (index c = threadIdx.x / {WARP}; c < {loop.extent}; c += {warps})"
    finish = printer.statements([statement for each in epilogue for statement in each.statements])
    lines = [
        f"const index r = (index)blockIdx.x * {WARP} + threadIdx.x % {WARP};",
        *printer.declare_locals(),
        *printer.reduce(
            loop, block(head, printer.statements(loop.statements)), f"across_warps<{warps}>"
        ),
        *block(f"if (threadIdx.x < {WARP} && r < {nest.points})", finish),
    ]
    return _Launch(lines, ceil_div(nest.points, WARP), warps * WARP)


def _gemm(nest: Nest, printer: _Printer) -> _Launch:
    batch, rows, columns = (axis.extent for axis in nest.outer)
    product, epilogue = nest.loops
    (total,) = product.accumulations
    kind = value_type(total.target.dtype)

    def tiles(each: int) -> int:
        return ceil_div(rows, 16 * each) * ceil_div(columns, 16 * each)

    # Larger tiles reuse more, but only pay while there are enough of them to go round.
    fits = (n for n in (4, 2) if batch * tiles(n) >= _BUSY_BLOCKS and min(rows, columns) > 8 * n)
    each = next(fits, 1)

    def operand(name: str, axis: str, factor: Expr) -> list[str]:
        lines, (value,) = printer.values([factor])
        return [
            *block(
                f"const auto {name} = [=](index {axis}, index c) -> {kind}",
                [*lines, f"return {value};"],
            ),
            ";",
        ]

    along = ", ".join(
        str(any(abs(x.index.stride("c")) == 1 for x in loads(factor))).lower()
        for factor in total.value.args
    )
    finish = f"const auto finish = [=](index m, index n, {kind} {printer.names[total.target]})"
    lines = [
        f"const index b = blockIdx.x / {tiles(each)}, tile = blockIdx.x % {tiles(each)};",
        *operand("left", "m", total.value.args[0]),
        *operand("right", "n", total.value.args[1]),
        *block(finish, printer.statements(epilogue.statements)),
        ";",
        f"gemm_tile<{kind}, {each}, {each}, {along}, index>"
        f"(tile, {rows}, {columns}, {product.extent}, left, right, finish);",
    ]
    return _Launch(lines, batch * tiles(each))


def _scatter(nest: Nest, printer: _Printer) -> _Launch:
    """A thread owns one column of every `owners`-th row, and adds to them in order: no atomics."""
    (statement,) = nest.statements
    assert isinstance(statement, Assign)
    width, out = nest.points, printer.names[statement.target]
    height = statement.target.size // width
    owners = min(height, ceil_div(_BUSY_THREADS, width))
    find, (row,) = printer.values(statement.value.args[:1])
    compute, (update,) = printer.values(statement.value.args[1:])
    cell = f"{out}[{row} * {width} + r]"
    add = [*compute, f"{cell} = {printer.added(statement.target.dtype, cell, update)};"]
    lines = [
        f"const index thread = (index)blockIdx.x * {THREADS} + threadIdx.x;",
        f"const index r = thread % {width}, owner = thread / {width};",
        f"if (owner >= {owners}) return;",
        f"for (index row = owner; row < {height}; row += {owners}) {out}[row * {width} + r] = 0;",
        *block(
            f"for (index c = 0; c < {nest.loops[0].extent}; c++)",
            [*find, *block(f"if ((index){row} % {owners} == owner)", add)],
        ),
    ]
    return _Launch(lines, ceil_div(owners * width, THREADS))


_TEMPLATES: dict[Template, Callable[[Nest, _Printer], _Launch]] = {
    Template.MAP: _map,
    Template.ROW: _row,
    Template.COLUMN: _column,
    Template.GEMM: _gemm,
    Template.SCATTER: _scatter,
}


def emit(nest: Nest) -> CudaKernel:
    printer = _Printer(nest)
    lines, blocks, threads = _TEMPLATES[nest.template](nest, printer)
    reach = [
        nest.points,
        *[array.size for array in nest.arrays],
        *[loop.extent for loop in nest.loops],
    ]
    if nest.template in (Template.ROW, Template.COLUMN):
        reach.append(nest.points * max(loop.extent for loop in nest.loops))
    for index in nest.indices():
        reach += [index.high, -index.low, *[digit.base.high for digit in index.digits()]]
    # Half the range is kept spare for the threads and tiles that overhang the end.
    lines = [f"typedef {'i32' if max(reach) < 2**30 else 'i64'} index;", *lines]
    text = "\n".join(block(f"({', '.join(printer.parameters('__restrict__'))})", lines))
    name = f"{nest.template.value}_{digest(text)[:12]}"
    source = f'extern "C" __global__ void __launch_bounds__({threads}) {name}{text}\n'
    return CudaKernel(name, source, blocks, threads)
