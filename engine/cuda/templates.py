"""One function for each template's mapping of a loop nest onto threads.

Each is told how many `blocks` to keep busy. If that is one, the block goes on to other nests, so either
all of its threads meet at the body's barriers or there are none.
"""

from __future__ import annotations

from collections.abc import Callable

from ...shape.symbolic import is_symbolic, typical
from ..compiler.c_printer import block, index_code, literal_code, value_type
from ..compiler.jobs import Template
from ..compiler.loop_ir import ColumnPartial, Nest
from ..compiler.passes.arena import ceil_div, round_up
from .gemm import gemm
from .printer import BUSY_BLOCKS, BUSY_THREADS, THREADS, WARP, Body, CudaPrinter, vectorized

LONGEST_RESIDENT_ROW = 4096
_ROW_REGISTERS = 96  # that a thread may fill with the rows that it keeps between sweeps
_PARTIAL_WEIGHT = 5  # a column's running total stays live through every sweep, beside its terms
_LONGEST_TURN = 32  # elements of a row for one thread, where more threads could share it


def _threads(wanted: int) -> int:
    return THREADS if is_symbolic(wanted) else min(THREADS, round_up(wanted, WARP))


def _generous(extent: int) -> int:
    """What to share a symbolic extent out for: too many threads cost less than too few."""
    return 8 * typical(extent) if is_symbolic(extent) else extent


def _map(nest: Nest, blocks: int) -> Body:
    printer = vectorized(nest, nest.outer[0], nest.points // THREADS if blocks == 1 else 8)
    units = printer.nest.outer[0].extent
    threads = _threads(units)
    lines = [
        f"const index r0 = block * {threads} + threadIdx.x;",
        f"if (r0 >= {units}) return;",
        *printer.for_lanes(printer.nest.statements),
    ]
    return Body(lines, ceil_div(units, threads), threads)


def _lanes(rows: int, units: int, width: int, held: int) -> int:
    """How many threads share a row of `units` vectors, of which `held` words each stay in registers."""
    lanes = min(WARP, 1 << (units - 1).bit_length())
    while lanes < min(THREADS, units):
        per_thread = ceil_div(units, lanes) * width
        is_idle = rows * lanes < BUSY_THREADS // 4 and units > 4 * lanes
        if per_thread <= _LONGEST_TURN and per_thread * held <= _ROW_REGISTERS and not is_idle:
            break
        lanes *= 2
    # A block need not be a power of two, so it has no more warps than its turns fill.
    return lanes if lanes <= WARP else round_up(ceil_div(units, ceil_div(units, lanes)), WARP)


def _row(nest: Nest, blocks: int) -> Body:
    """With a second outer axis, the threads of a row go on to the rest of its share of rows."""
    column = next(loop.axes[0] for loop in nest.loops if loop.axes)
    # A share's running totals, and what is the same in all its rows, take registers for each element.
    printer = vectorized(nest, column, 4 if nest.outer[1:] else 8)
    nest, width = printer.nest, printer.lane.extent
    rows, units = nest.outer[0].extent, column.extent // width
    partials = [statement for statement in nest.statements if isinstance(statement, ColumnPartial)]
    held = sum(ceil_div(x.dtype.size, 4) for x in nest.locals if x.size > 1)
    held += _PARTIAL_WEIGHT * sum(ceil_div(x.target.dtype.size, 4) for x in partials)
    lanes = _lanes(typical(rows), _generous(units), width, held)
    if blocks == 1 and lanes > WARP:
        lanes = WARP if ceil_div(units, WARP) * width <= _LONGEST_TURN // 2 else THREADS
    turns = ceil_div(units, lanes)
    threads = lanes if lanes > WARP else _threads(rows * lanes)

    def sweep(body: list[str]) -> list[str]:
        body = [f"const index c0 = lane + turn * {lanes};", *block(f"if (c0 < {units})", body)]
        is_long = is_symbolic(column.extent) or column.extent > LONGEST_RESIDENT_ROW
        unroll = "#pragma unroll 2" if is_long else "#pragma unroll"
        return [unroll, *block(f"for (index turn = 0; turn < {turns}; turn++)", body)]

    work = [
        f"{value_type(x.dtype)} {printer.names[x]}{f'[{turns * width}]' if x.size > 1 else ''};"
        for x in nest.locals
    ]
    for loop in nest.loops:
        if not loop.axes:
            work += printer.statements(loop.statements, "live && lane == 0")
            continue
        totals = {printer.names[statement.target]: statement for statement in loop.accumulations}
        work += [
            f"{name} = {literal_code(statement.identity)};" for name, statement in totals.items()
        ]
        work += sweep(printer.for_lanes(loop.statements, "live"))
        work += [
            f"{name} = across_lanes<{lanes}>({name}, {printer.combiner(statement)}, shared);"
            for name, statement in totals.items()
        ]
    if partials:
        starts, stores, arrays = [], [], []
        for statement in partials:
            name, total = printer.partials[statement.target], printer.accumulator(statement.target)
            arrays.append(f"{value_type(statement.target.dtype)} {name}[{turns * width}];")
            starts.append(f"{total} = {literal_code(statement.identity)};")
            stores.append(
                f"if (live) {printer.names[statement.target]}[{index_code(statement.at)}] = {total};"
            )
        share = block(f"for (index s = 0; s < {nest.outer[1].extent}; s++)", work)
        work = [*arrays, *sweep(printer.each_lane(starts)), "#pragma unroll 1", *share]
        work += sweep(printer.each_lane(stores))
    lines = [
        f"const int lane = threadIdx.x % {lanes};",
        f"const index row = block * {threads // lanes} + threadIdx.x / {lanes};",
        # Threads past the end redo the last row and store nothing, so that shuffles stay whole.
        f"const bool live = row < {rows};",
        f"const index r = live ? row : {rows - 1};",
        *work,
    ]
    return Body(lines, ceil_div(rows, threads // lanes), threads, 8 * WARP if lanes > WARP else 0)


def _column(nest: Nest, blocks: int) -> Body:
    """A thread goes down a few columns. Where they are long, a block's warps share them out."""
    length = nest.loops[0].extent
    points, likely = typical(nest.points), _generous(length)
    is_short = likely < 8 or (points >= 8 * BUSY_THREADS and likely <= 64)
    is_short |= blocks == 1 and likely // 4 < THREADS // WARP
    warps = 1 if is_short else min(THREADS // WARP, likely // 4)
    printer = vectorized(nest, nest.outer[0], 8 if is_short else points // (WARP * BUSY_BLOCKS))
    printer.scalar_lane = "[r1]"
    loop, *epilogue = printer.nest.loops
    units, width = printer.nest.outer[0].extent, printer.lane.extent
    across = _threads(units) if is_short else WARP
    totals = {printer.accumulator(statement.target): statement for statement in loop.accumulations}
    sweep = f"for (index c = threadIdx.x / {across}; c < {length}; c += {warps})"
    stores = len(loop.statements) > len(totals)
    gather = [
        f"{total} = across_warps<{warps}>({total}, {printer.combiner(statement)}, shared);"
        for total, statement in totals.items()
    ]
    finish = printer.for_lanes([statement for phase in epilogue for statement in phase.statements])
    lines = [
        f"const index r0 = block * {across} + threadIdx.x % {across};",
        *[
            f"{value_type(x.target.dtype)} {printer.names[x.target]}[{width}];"
            for x in totals.values()
        ],
        *printer.each_lane(
            [f"{total} = {literal_code(x.identity)};" for total, x in totals.items()]
        ),
        *block(
            f"if (r0 < {units})",
            [
                f"#pragma unroll {(4 if width > 1 else 16) // (2 if stores else 1)}",
                *block(sweep, printer.for_lanes(loop.statements)),
            ],
        ),
        *([] if is_short else printer.each_lane(gather)),
        *block(f"if (threadIdx.x < {across} && r0 < {units})", finish),
    ]
    return Body(lines, ceil_div(units, across), warps * across, 0 if is_short else 8 * warps * WARP)


def _scatter(nest: Nest, blocks: int) -> Body:
    """A thread owns one column of every `owners`-th row, and adds to them in order: no atomics.

    A warp looks at 32 updates at once, and visits only those that one of its threads owns.
    """
    assert nest.scatter
    printer, width, count = CudaPrinter(nest), nest.points, nest.loops[0].extent
    height, out = nest.scatter.size // width, printer.names[nest.written[0]]
    owners = min(_generous(height), ceil_div(BUSY_THREADS, typical(width)))
    find, row, apply = printer.scattering()
    find.append(f"const index its = {row} >= 0 ? (index){row} % {owners} : -1;")
    clear = (
        f"for (index row = owner; row < {height}; row += {owners}) "
        f"{out}[row * {width} + r] = {printer.cleared()};"
    )
    look = [
        "const index c = start + lane;",
        *block(f"if (c < {count})", [*find, "is_ours = its >= first && its <= last;"]),
    ]
    visit = ["const index c = start + lowest_bit(ours);", *find, *block("if (its == owner)", apply)]
    turn = [
        "bool is_ours = false;",
        *block("", look),
        *block("for (u32 ours = __ballot_sync(~0u, is_ours); ours; ours &= ours - 1)", visit),
    ]
    lines = [
        f"const index thread = block * {THREADS} + threadIdx.x, lane = threadIdx.x % {WARP};",
        f"const index r = thread % {width}, owner = thread / {width};",
        f"const index first = (thread - lane) / {width}, last = (thread - lane + {WARP - 1}) / {width};",
        f"if (first >= {owners}) return;",
        *([] if nest.scatter.is_in_place else [f"if (owner < {owners}) {clear}"]),
        *block(f"for (index start = 0; start < {count}; start += {WARP})", turn),
    ]
    return Body(lines, ceil_div(owners * width, THREADS))


TEMPLATES: dict[Template, Callable[[Nest, int], Body]] = {
    Template.MAP: _map,
    Template.ROW: _row,
    Template.COLUMN: _column,
    Template.GEMM: gemm,
    Template.SCATTER: _scatter,
}
