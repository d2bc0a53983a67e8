"""Map, row, column and scatter nests as C loops that the compiler can vectorise.

Each function returns the body of a loop over `unit`, and how many independent units there are.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from ...graph.ir.index import Axis
from ...shape.symbolic import divides, gcd, is_one, is_symbolic, is_zero, typical
from ..compiler.c_printer import block, literal_code, value_type
from ..compiler.loop_ir import Loop, Nest, Statement
from ..compiler.passes.arena import ceil_div, round_up
from .printer import CPrinter, loop

Body = tuple[list[str], int]
_LANES = 16  # partial results of a row's reduction; fixed, so that sums do not depend on the CPU
_MAP_BLOCK = 1024
_COLUMN_BLOCK = 256


def without_divisions(nest: Nest, names: Collection[str] = "rc") -> Nest:
    """Split the named axes wherever an index divides one, so that inner loops have plain strides."""
    while True:
        cuts = (
            (term, size)
            for index in nest.indices()
            for digit in index.digits()
            for term, weight in digit.base.terms
            if isinstance(term, Axis) and term.name[0] in names
            for span in (digit.divisor, digit.divisor * digit.extent)
            if divides(weight, span) and not is_one(size := span // abs(weight))
            if divides(size, term.extent) and not is_zero(term.extent - size)
        )
        cut = next(cuts, None)
        if cut is None:
            return nest
        nest = nest.split(*cut)


def position(number: str, axes: Sequence[Axis]) -> list[str]:
    """Declare `axes` as the row-major position of `number`."""
    lines, stride = [], 1
    for axis in reversed(axes):
        lines.append(f"const index_t {axis.name} = {number} / {stride} % {axis.extent};")
        stride *= axis.extent
    return lines


def nested(axes: Sequence[Axis], lines: list[str]) -> list[str]:
    for axis in reversed(axes):
        lines = loop(axis.name, axis.extent, lines)
    return lines


def _blocks(outer: Sequence[Axis], largest: int) -> tuple[list[str], int, int, int | str]:
    """Units that each take some points from `first` on the last axis.

    Returns the lines that say which, the number of units, the most points in one, and how many it has.
    """
    *rest, last = outer
    if is_symbolic(last.extent):
        size = round_up(largest, 16)
    else:
        size = min(last.extent, round_up(ceil_div(last.extent, ceil_div(last.extent, largest)), 16))
    blocks = Axis("block", ceil_div(last.extent, size))
    count = size if divides(size, last.extent) else f"least({size}, {last.extent} - first)"
    lines = [*position("unit", [*rest, blocks]), f"const index_t first = block * {size};"]
    return lines, math.prod(axis.extent for axis in rest) * blocks.extent, size, count


def map_body(nest: Nest, printer: CPrinter) -> Body:
    lines, units, size, count = _blocks(nest.outer, _MAP_BLOCK)
    name, extent = nest.outer[-1]
    return lines + printer.vectors(name, "first", count, nest.statements, gcd(size, extent)), units


def column_body(nest: Nest, printer: CPrinter) -> Body:
    sweep, epilogue = nest.loops
    largest = min(_COLUMN_BLOCK, max(32, typical(nest.points) // 2))
    lines, units, size, count = _blocks(nest.outer, largest)
    name, extent = nest.outer[-1]

    def across(statements: Sequence[Statement]) -> list[str]:
        return printer.vectors(name, "first", count, statements, gcd(size, extent))

    for local in nest.locals:
        lines.append(f"{value_type(local.dtype)} {printer.names[local]}[{size}];")
    for x in sweep.accumulations:
        lines += loop("at", size, [f"{printer.names[x.target]}[at] = {literal_code(x.identity)};"])
    for local in nest.locals:
        printer.names[local] += "[start + lane]"
    return lines + nested(sweep.axes, across(sweep.statements)) + across(epilogue.statements), units


def row_body(nest: Nest, printer: CPrinter) -> Body:
    printer.lane = "_lanes[lane]"
    lines = position("unit", nest.outer)
    for local in nest.locals:
        length = "" if is_one(local.size) else f"[{local.size}]"
        lines.append(f"{value_type(local.dtype)} {printer.names[local]}{length};")
    for phase in nest.loops:
        lines += _sweep(phase, printer) if phase.axes else printer.statements(phase.statements)
    return lines, nest.points


def _sweep(sweep: Loop, printer: CPrinter) -> list[str]:
    *rest, last = sweep.axes
    if not sweep.accumulations:
        return nested(rest, printer.vectors(last.name, 0, last.extent, sweep.statements))
    lanes = _LANES if is_symbolic(last.extent) else min(_LANES, last.extent)
    turns = printer.vectors(last.name, 0, last.extent, sweep.statements, lanes=lanes)
    before, after = [], []
    for total in sweep.accumulations:
        name, partial = printer.names[total.target], printer.accumulator(total.target)
        before.append(f"{value_type(total.target.dtype)} {name}_lanes[{lanes}];")
        before += loop("lane", lanes, [f"{partial} = {literal_code(total.identity)};"])
        width = lanes
        while width > 1:
            other = f"{name}_lanes[lane + {ceil_div(width, 2)}]"
            after += loop(
                "lane", width // 2, [f"{partial} = {printer.combined(total, partial, other)};"]
            )
            width = ceil_div(width, 2)
        after.append(f"{name} = {name}_lanes[0];")
    return before + nested(rest, turns) + after


def scatter_body(nest: Nest, printer: CPrinter, threads: int) -> Body:
    """A unit owns a band of rows, and adds to them in the order of the updates."""
    assert nest.scatter
    width, out = nest.points, printer.names[nest.written[0]]
    height = nest.scatter.size // width
    band = ceil_div(height, threads)
    find, row, apply = printer.scattering()
    clear = loop(
        "at", f"bottom * {width}", [f"{out}[at] = {printer.cleared()};"], start=f"top * {width}"
    )
    mine = block(f"if (top <= {row} && {row} < bottom)", ["INDEPENDENT", *loop("r", width, apply)])
    lines = [
        f"const index_t top = unit * {band}, bottom = least(top + {band}, {height});",
        *([] if nest.scatter.is_in_place else clear),
        *nested(nest.loops[0].axes, [*find, *mine]),
    ]
    return lines, threads if is_symbolic(height) else ceil_div(height, band)
