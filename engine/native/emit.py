"""Loop nests as C functions, each over a range of independent units of its work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...shape.symbolic import Scope, evaluate, typical
from ..cache import digest
from ..compiler.c_printer import block, parameters
from ..compiler.jobs import Template
from ..compiler.loop_ir import Nest
from ..compiler.schedule import Target
from . import loops
from .gemm import core_source, gemm_body
from .toolchain import Toolchain

_WORK_PER_THREAD = 40_000  # in `Nest.work`; with less, handing a part over costs more than it saves
# By vector width: how many of a GEMM's products take the time of one operation of another loop.
_PRODUCTS_PER_OPERATION = {16: 2, 32: 3, 64: 8}


def _reduction_chunk(template: Template, results: int, extent: int) -> int | None:
    if template is Template.GEMM:  # too few results to share out, so share out the depth
        return min(4096, extent // 4) if results <= 8192 and extent >= 1024 else None
    if template is Template.ROW:
        return 8192 if extent > (1 << 16 if results >= 8 else 1 << 15) else None
    return 1024 if extent > 4096 else None


TARGET = Target(
    streams=1,
    alignment=64,
    longest_resident_row=4096,
    reduction_chunk=_reduction_chunk,
    packs_operands=True,
    keeps_symbolic_rows=True,
)


class CKernel(NamedTuple):
    """Its slots name the nest's arrays in the step's table, the GEMM core if it has one, and `sizes`."""

    name: str
    source: str
    units: int
    work: int
    core: str | None  # its source
    sizes: tuple[int, ...]

    def shares(self, threads: int, sizes: Sequence[int]) -> tuple[int, int]:
        """Its units at these values of the symbols, and the number of threads that take them."""
        units = evaluate(self.units, sizes)
        return units, min(_useful_threads(threads, evaluate(self.work, sizes)), units)


def _useful_threads(threads: int, work: int) -> int:
    return max(1, min(threads, work // _WORK_PER_THREAD))


def emit(nest: Nest, toolchain: Toolchain, threads: int, scope: Scope | None = None) -> CKernel:
    template, core = nest.template, None
    products = nest.points * nest.loops[0].extent if template is Template.GEMM else 0
    work = nest.work - products + products // _PRODUCTS_PER_OPERATION[toolchain.vector_bytes]
    threads = _useful_threads(threads, typical(work))
    if template not in (Template.GEMM, Template.SCATTER):
        nest = loops.without_divisions(nest)
    printer = loops.CPrinter(nest)
    if template is Template.GEMM:
        core = core_source(nest, toolchain)
        body, units = gemm_body(nest, printer, toolchain, threads)
    elif template is Template.SCATTER:
        body, units = loops.scatter_body(nest, printer, threads)
    else:
        layout = {Template.MAP: loops.map_body, Template.ROW: loops.row_body}.get(
            template, loops.column_body
        )
        body, units = layout(nest, printer)
    sizes: dict[str, int] = {}
    if scope:
        code, sizes = scope.parameters("\n".join(body))
        body = code.split("\n")
    checks = list(enumerate(printer.requirements))
    lines = [
        *[
            f"{parameter} = table[slots[{n}]];"
            for n, parameter in enumerate(parameters(nest.arrays, nest.written, "restrict"))
        ],
        *([f"void *const core = table[slots[{len(nest.arrays)}]];"] if core else []),
        *[
            f"const index_t {name} = (index_t)table[slots[{n}]];"
            for n, name in enumerate(sizes, len(nest.arrays) + bool(core))
        ],
        *[f"i32 failed{n} = 0;" for n, _ in checks],
        *loops.loop("unit", "end", body, start="begin"),
        *[
            f"if (failed{n}) record_failure({printer.names[x.target]}, {x.code});"
            for n, x in checks
        ],
    ]
    text = "\n".join(
        block("(void *const *table, const i64 *slots, i64 begin, i64 end, void *scratch)", lines)
    )
    name = f"{template.value}_{digest(text)[:12]}"
    return CKernel(name, f"void {name}{text}\n", units, work, core, tuple(sizes.values()))
