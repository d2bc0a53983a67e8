"""A GEMM nest as arguments of gemm.h: strides where those will do, and else small generated functions.

The functions hold no size that they can do without, so layers and models share them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from ...graph.ir.expr import Expr, Load, Source, loads
from ...graph.ir.index import Index, Term
from ...shape.symbolic import Scope, divides, is_one, is_symbolic, is_unit, is_zero, typical
from ..compiler.c_printer import index_code, value_type
from ..compiler.loop_ir import Assign, Local, Loop, Nest
from ..compiler.passes.arena import ceil_div, round_up
from .core import MOST_STREAMS, TILE_ROWS, core, panel_bytes
from .functions import Argument, CKernel, Function, define, useful_threads
from .pairs import in_pairs, stored_pair
from .panels import is_packed
from .printer import CPrinter, loop
from .toolchain import Toolchain

# By vector width: how many products take the time of one operation of another loop.
_PRODUCTS_PER_OPERATION = {16: 2, 32: 3, 64: 8}

_Piece = tuple[Function, list[Argument]]
_Field = Argument | _Piece | None  # None is a piece that is not needed


def _grid(batch: int, rows: int, columns: int, lanes: int, threads: int) -> tuple[int, int]:
    """The units down and across that leave the busiest thread least to do, loads and packing included."""

    def burden(grid: tuple[int, int]) -> int:
        height = round_up(ceil_div(rows, grid[0]), TILE_ROWS)
        width = round_up(ceil_div(columns, grid[1]), lanes)
        turns = ceil_div(batch * grid[0] * grid[1], threads)
        return turns * (height * width + 12 * height + 12 * width)

    grids = [(down, across) for across in range(1, threads + 1) for down in (1, threads // across)]
    return min(grids, key=burden)


class _Layout(NamedTuple):
    """An index as a sum of independent parts. The last two may depend on the batch too."""

    batch: Index
    across: Index  # in the row of A, or the column of B
    along: Index


def _layout(index: Index, across: str, along: str) -> _Layout | None:
    parts: dict[str, list[tuple[Term, int]]] = {"": [], across: [], along: []}
    for term, coefficient in index.terms:
        names = Index.of(term).axes() & {across, along}
        if len(names) > 1:
            return None
        parts["".join(names)].append((term, coefficient))
    return _Layout(*[Index(0, terms) for terms in parts.values()])


def _stride(part: Index) -> int | None:
    return None if any(part.digits()) else sum(coefficient for _, coefficient in part.terms)


class _Describer:
    def __init__(self, nest: Nest, toolchain: Toolchain, scope: Scope | None) -> None:
        self._nest, self._toolchain, self._scope = nest, toolchain, scope
        (self._total,) = nest.loops[0].accumulations
        self._kind = value_type(self._total.target.dtype)

    def _printer(self, *loops: Loop) -> CPrinter:
        nest = dataclasses.replace(self._nest, loops=loops)
        return CPrinter(nest, self._toolchain, takes_strides=True)

    def _define(self, kind: str, parameters: str, body: list[str], printer: CPrinter) -> _Piece:
        return define(kind, f"index_t b, {parameters}", body, printer, self._scope)

    def _walk(self, part: Index, axis: str) -> list[_Field]:
        if (stride := _stride(part)) is not None:
            return [None, stride]
        reach = [part.high, part.low, *[x.base.high for x in part.digits()]]
        is_short = not any(map(is_symbolic, reach)) and max(map(abs, reach)) < 2**31
        kind, signed = (
            ("u32", "i32") if is_short else ("index_t", "index_t")
        )  # which divides faster
        lines = [f"const {kind} {axis} = first + at;", f"out[at] = ({signed})({index_code(part)});"]
        body = loop("at", "count", lines)
        parameters = "index_t first, index_t count, index_t *out"
        return [self._define("offsets", parameters, body, self._printer()), 0]

    def operand(self, factor: Expr, axis: str) -> list[_Field]:
        stored = stored_pair(factor)
        if isinstance(factor, Load) and not factor.args:
            stored = factor, factor.index
        if stored:
            source, index = stored[0].source, stored[1]
            if is_packed(source):
                index = index.substitute({"n": Index(), "c": Index()})
            if layout := _layout(index, axis, "c"):
                pairs = zip(layout, ("b", axis, "c"), strict=True)
                walks = [x for pair in pairs for x in self._walk(*pair)]
                return [source, index.constant, *walks, None]
        is_across = any(is_unit(x.index.stride(axis)) for x in loads(factor))
        return [0, 0, None, 0, None, int(is_across), None, 0, self._fill(factor, axis, is_across)]

    def _fill(self, factor: Expr, axis: str, is_across: bool) -> _Piece:
        """Computes a block of an operand, in the order that reads its memory straight through."""
        ranges = [(axis, "first", "count"), ("c", "c_first", "depth")]
        (outer, first, count), inner = ranges[::-1] if is_across else ranges
        statement = Assign(Local(1, factor.dtype), factor, Index())
        printer = self._printer(Loop((), (statement,)))
        printer.names[statement.target] = f"out[({outer} - {first}) * step + start + lane]"
        body = loop(outer, f"{first} + {count}", printer.vectors(*inner, [statement]), first)
        parameters = "index_t first, index_t count, index_t c_first, index_t depth"
        return self._define(
            "fill", f"{parameters}, {self._kind} *restrict out, index_t step", body, printer
        )

    def finish(self) -> _Piece:
        columns, epilogue = self._nest.outer[2].extent, self._nest.loops[1]
        printer = self._printer(epilogue)
        printer.names[self._total.target] = "sums[(m - m_first) * step + start + lane]"
        lanes = self._toolchain.vector_bytes // self._total.target.dtype.size
        multiple = lanes if divides(lanes, columns) else 1
        row = printer.vectors("n", "n_first", "columns", epilogue.statements, multiple)
        parameters = "index_t m_first, index_t rows, index_t n_first, index_t columns"
        return self._define(
            "finish",
            f"{parameters}, const {self._kind} *restrict sums, index_t step",
            loop("m", "m_first + rows", row, "m_first"),
            printer,
        )

    def streams(self) -> Iterator[list[Argument]]:
        """The arrays that the epilogue takes a row of for each row of the result."""
        statements = self._nest.loops[1].statements
        accesses: list[tuple[Source, Index]] = [
            *[(x.source, x.index) for x in loads(*[x.value for x in statements]) if not x.args],
            *[(x.target, x.at) for x in statements if isinstance(x, Assign)],
        ]
        for array, index in dict.fromkeys(accesses):
            batch, row, column = map(index.stride, "bmn")
            if is_one(column) and not is_zero(row) and not any(index.digits()):
                yield [array, index.constant, batch, row, array.dtype.size]


def gemm_kernel(
    nest: Nest, toolchain: Toolchain, threads: int, scope: Scope | None, is_cold: bool
) -> CKernel:
    """`is_cold` says that its arrays will not be in the cache."""
    paired = in_pairs(nest) if toolchain.multiplies_pairs else None
    nest = paired or nest
    batch, rows, columns = (axis.extent for axis in nest.outer)
    depth, (total,) = nest.loops[0].extent, nest.loops[0].accumulations
    left, right = total.value.args
    dtype, products = total.target.dtype, nest.products
    padded = batch * rows * depth * round_up(columns, toolchain.vector_bytes // dtype.size)
    work = nest.work - products + padded // _PRODUCTS_PER_OPERATION[toolchain.vector_bytes]
    has_panels = isinstance(right, Load) and is_packed(right.source)
    lanes = (panel_bytes(toolchain) if has_panels else toolchain.vector_bytes) // dtype.size
    # A symbolic product may grow, and is then to have a unit for every thread.
    threads = threads if is_symbolic(work) else useful_threads(threads, work)
    down, across = _grid(typical(batch), typical(rows), typical(columns), lanes, threads)
    describer = _Describer(nest, toolchain, scope)
    streams = list(describer.streams())[:MOST_STREAMS]
    fields: list[_Field] = [
        *(rows, columns, depth, down, across),
        *describer.operand(left, "m"),
        *describer.operand(right, "n"),
        *(int(has_panels), int(is_cold), describer.finish(), len(streams)),
        *[field for stream in streams for field in stream],
    ]
    return CKernel(
        core(dtype, toolchain, bool(paired)), _flattened(fields), batch * down * across, work
    )


def _flattened(fields: list[_Field]) -> list[Argument]:
    """A piece is its function, and the place of its own arguments, which follow all the fields."""
    head: list[Argument] = []
    tail: list[Argument] = []
    size = len(fields) + sum(x is None or type(x) is tuple for x in fields)
    for field in fields:
        if field is None:
            head += [0, 0]
        elif isinstance(field, Source | Function) or not isinstance(field, tuple):
            head.append(field)
        else:
            head += [field[0], size + len(tail)]
            tail += field[1]
    return head + tail
