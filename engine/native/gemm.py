"""A GEMM nest as C: it cuts the product into blocks, feeds them to gemm.h and runs the epilogue."""

from __future__ import annotations

from typing import NamedTuple

from ...graph.ir.expr import Expr, Load, loads
from ...graph.ir.index import Axis, Index, Term
from ...shape.symbolic import divides, is_one, is_symbolic, is_unit, typical
from ..compiler.c_printer import index_code, value_type
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div, round_up
from .loops import Body, CPrinter, loop, position, vector_loop
from .panels import Panels
from .toolchain import Toolchain

SCRATCH_BYTES = 2 << 20
TILE_ROWS = 6
# A block's sums and operands fit in the L2 cache, and one panel of B in L1.
_MAX_ROWS, _MAX_COLUMNS, _MAX_DEPTH = 192, 256, 256
_FEW_ROWS = 64  # up to which fetching the weights takes about as long as multiplying by them


def _tile_vectors(toolchain: Toolchain) -> int:
    return toolchain.vector_registers // 8


def panel_bytes(toolchain: Toolchain) -> int:
    return toolchain.vector_bytes * _tile_vectors(toolchain)


def core_source(nest: Nest, toolchain: Toolchain) -> str:
    """The library with the block product that a nest needs. Integers are unsigned there, so they wrap."""
    dtype = nest.statements[0].target.dtype
    waits_for_weights = typical(nest.outer[1].extent) <= _FEW_ROWS and any(
        isinstance(x, Panels) for x in nest.arrays
    )
    macros = {
        "T": value_type(dtype).replace("i", "u"),
        "IS_FLOAT": int(dtype.is_floating),
        "IS_DOUBLE": int(dtype.size == 8),
        "PREFETCHES": int(waits_for_weights),
        "TILE_ROWS": TILE_ROWS,
        "TILE_VECTORS": _tile_vectors(toolchain),
    }
    return (
        "".join(f"#define {name} {value}\n" for name, value in macros.items())
        + '#include "gemm.h"\n'
    )


def _even(total: int, parts: int, multiple: int) -> int:
    """The size of `parts` pieces that are as equal as multiples of `multiple` can be."""
    return round_up(ceil_div(total, parts), multiple)


def _block_shape(batch: int, rows: int, columns: int, panel: int, threads: int) -> tuple[int, int]:
    """The block for which the busiest thread has least to do, counting what it loads and packs."""

    def burden(shape: tuple[int, int]) -> float:
        blocks = batch * ceil_div(rows, shape[0]) * ceil_div(columns, shape[1])
        height, width = min(shape[0], rows), min(shape[1], columns)
        return ceil_div(blocks, threads) * (height * width + 8 * height + 12 * width)

    down, across = ceil_div(rows, _MAX_ROWS), ceil_div(columns, _MAX_COLUMNS)
    heights = {_even(rows, down + extra, TILE_ROWS) for extra in range(threads + 1)}
    widths = {_even(columns, across + extra, panel) for extra in range(threads + 1)}
    return min(
        ((height, width) for height in sorted(heights) for width in sorted(widths)), key=burden
    )


def _stretched(total: int, block: int, most: int, multiple: int) -> int:
    """A block that suits the typical total, as one that grows with a symbolic total up to `most`."""
    if not is_symbolic(total):
        return block
    extra = ceil_div(typical(total), block) - ceil_div(typical(total), most)
    return _even(total, ceil_div(total, most) + max(extra, 0), multiple)


class _Layout(NamedTuple):
    """An operand that is read where it lies: its index is a sum of three independent parts."""

    pointer: str
    across: Index  # in the row of A, or the column of B
    along: Index  # in the depth

    def stride(self, part: Index) -> int | None:
        """The part's step, if it is the same all the way."""
        return None if any(part.digits()) else sum(coefficient for _, coefficient in part.terms)


def _layout(factor: Expr, axis: str, printer: CPrinter) -> _Layout | None:
    if not isinstance(factor, Load) or factor.args:
        return None
    parts: dict[str, list[tuple[Term, int]]] = {axis: [], "c": [], "": []}
    for term, coefficient in factor.index.terms:
        alone = Index.of(term)
        names = [name for name in (axis, "c") if alone.substitute({name: Index()}) != alone]
        if len(names) > 1:
            return None
        parts["".join(names)].append((term, coefficient))
    pointer = (
        f"{printer.names[factor.source]} + {index_code(Index(factor.index.constant, parts['']))}"
    )
    return _Layout(pointer, Index(0, parts[axis]), Index(0, parts["c"]))


def _table(name: str, axis: str, count: str, entry: str) -> list[str]:
    return loop(
        "at", count, [f"const index_t {axis} = {axis}_first + at;", f"{name}[at] = {entry};"]
    )


def _thrashes(step_bytes: int, depth: int) -> bool:
    """Whether a walk with this step falls on too few cache sets, or on too many pages."""
    return step_bytes * depth > 32 << 10 and (step_bytes % 256 == 0 or step_bytes > 2048)


def _left_operand(
    factor: Expr, depth: int, is_reused: bool, printer: CPrinter
) -> tuple[list[str], str]:
    """Code that fills the tables of A's offsets for one block, and the pointer that they apply to."""
    a = _layout(factor, "m", printer)
    if a and not (
        is_reused
        and _thrashes(abs(typical(a.along.stride("c"))) * factor.dtype.size, typical(depth))
    ):
        return _table("a_rows", "m", "rows", index_code(a.across)) + _table(
            "a_steps", "c", "depth", index_code(a.along)
        ), a.pointer
    lines = _pack(factor, "m", "rows", TILE_ROWS, 1, "packed_a", printer)
    lines += _table(
        "a_rows", "m", "rows", f"at / {TILE_ROWS} * {TILE_ROWS} * depth + at % {TILE_ROWS}"
    )
    return lines + _table("a_steps", "c", "depth", f"at * {TILE_ROWS}"), "packed_a"


def _right_operand(
    factor: Expr,
    columns: int,
    depth: int,
    lanes: int,
    panel: int,
    is_reused: bool,
    printer: CPrinter,
) -> tuple[list[str], str]:
    """Code that readies one block of B, and the arguments that describe it."""
    if isinstance(factor, Load) and isinstance(factor.source, Panels):
        start = index_code(factor.index.substitute({"n": Index(), "c": Index()}))
        whole = factor.source.shape[2]
        corner = f"{printer.names[factor.source]} + {start} + n_first * {whole} + c_first * {panel}"
        return [], f"{corner}, {panel * whole}, {panel}"
    b, packed = _layout(factor, "n", printer), f"packed_b, {panel} * depth, {panel}"
    across, along = (b.stride(b.across), b.stride(b.along)) if b else (None, None)
    if b and across is not None and along is not None:
        corner = f"{b.pointer} + n_first * {across} + c_first * {along}"
        is_near = abs(typical(along)) * typical(depth) <= 16384
        if is_one(across) and divides(lanes, columns) and (is_near or not is_reused):
            return [], f"{corner}, {panel}, {along}"
        if is_one(along):
            return [f"gemm->transpose(columns, depth, {corner}, {across}, packed_b);"], packed
    return _pack(factor, "n", "columns", panel, lanes, "packed_b", printer), packed


def _pack(
    factor: Expr, axis: str, count: str, width: int, lanes: int, into: str, printer: CPrinter
) -> list[str]:
    """Copy an operand into strips `width` across, padded with zeros to a multiple of `lanes`."""
    lines, (value,) = printer.values([factor])
    cell = f"{into}[strip * depth + step * {width} + at]"
    copy = [
        f"const index_t {axis} = {axis}_first + strip + at, c = c_first + step;",
        *lines,
        f"{cell} = {value};",
    ]

    is_across = any(is_unit(x.index.stride(axis)) for x in loads(factor))
    whole = f"{count} / {width} * {width}"

    def strips(start: object, end: str, filled: object) -> list[str]:
        """In the order that reads the operand's memory straight through."""
        if is_across:
            return loop(
                "step",
                "depth",
                loop("strip", end, ["INDEPENDENT", *loop("at", filled, copy)], start, width),
            )
        return loop(
            "strip",
            end,
            loop("at", filled, ["INDEPENDENT", *loop("step", "depth", copy)]),
            start,
            width,
        )

    padded = f"({count} - strip + {lanes - 1}) / {lanes} * {lanes}"
    zeros = loop(
        "strip", count, loop("step", "depth", loop("at", padded, [f"{cell} = 0;"])), whole, width
    )
    return (
        strips(0, whole, width)
        + (zeros if lanes > 1 else [])
        + strips(whole, count, f"{count} - strip")
    )


def gemm_body(nest: Nest, printer: CPrinter, toolchain: Toolchain, threads: int) -> Body:
    batch, rows, columns = nest.outer
    product, epilogue = nest.loops
    (total,) = product.accumulations
    left, right = total.value.args
    kind, lanes = value_type(total.target.dtype), toolchain.vector_bytes // total.target.dtype.size
    panel = lanes * _tile_vectors(toolchain)
    height, width = _block_shape(
        typical(batch.extent), typical(rows.extent), typical(columns.extent), panel, threads
    )
    height = _stretched(rows.extent, height, _MAX_ROWS, TILE_ROWS)
    width = _stretched(columns.extent, width, _MAX_COLUMNS, panel)
    # Only the depth of a block affects rounding, and it depends on nothing but the shape.
    depth = _even(product.extent, ceil_div(product.extent, _MAX_DEPTH), 1)
    down, across = (
        Axis("down", ceil_div(rows.extent, height)),
        Axis("across", ceil_div(columns.extent, width)),
    )
    sums = printer.names[total.target]

    def extent(whole: int, size: int, first: str) -> object:
        if not is_symbolic(whole) and (whole % size == 0 or whole < size):
            return min(whole, size)
        return f"least({size}, {whole} - {first})"

    block = [f"const index_t depth = {extent(product.extent, depth, 'c_first')};"]
    ready_a, a = _left_operand(left, depth, typical(columns.extent) > 2 * panel, printer)
    ready_b, b = _right_operand(
        right, columns.extent, depth, lanes, panel, typical(height) > 4 * TILE_ROWS, printer
    )
    block += [*ready_a, *ready_b]
    block.append(
        f"gemm->multiply(rows, columns, depth, {a}, a_rows, a_steps, {b}, {sums}, {width}, c_first > 0);"
    )
    printer.scalar_lane = f"[(m - m_first) * {width} + lane]"
    finish = vector_loop("n", "n_first", "columns", printer.statements(epilogue.statements))
    lines = [
        f"const GEMM_CORE({kind}) *const gemm = core;",
        f"index_t a_rows[{_MAX_ROWS if is_symbolic(height) else height}],"
        f" a_steps[{_MAX_DEPTH if is_symbolic(depth) else depth}];",
        f"{kind} *const {sums} = scratch, *const packed_b = {sums} + {height * width},"
        f" *const packed_a = packed_b + {width * depth};",
        *position("unit", [batch, down, across]),
        f"const index_t m_first = down * {height}, rows = {extent(rows.extent, height, 'm_first')};",
        f"const index_t n_first = across * {width}, columns = {extent(columns.extent, width, 'n_first')};",
        *loop("c_first", product.extent, block, step=depth),
        *loop("m", "m_first + rows", finish, start="m_first"),
    ]
    return lines, batch.extent * down.extent * across.extent
