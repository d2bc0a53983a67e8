"""Loop nests as C kernels, each over a range of independent units of its work."""

from __future__ import annotations

from ...shape.symbolic import Scope, typical
from ..compiler.chain_costs import ChainCosts
from ..compiler.jobs import Template
from ..compiler.loop_ir import Nest
from ..compiler.schedule import Target
from . import library, loops, winograd
from .functions import CHAIN_BYTES, CKernel, define, useful_threads
from .gemm import gemm_kernel
from .panels import Packing
from .printer import CPrinter, loop
from .toolchain import Toolchain


def _reduction_chunk(template: Template, results: int, extent: int) -> int | None:
    """A sum over the batch is cut finely enough that its first level can join a chain."""
    if template is Template.GEMM:  # too few results to share out, so share out the depth
        if results > 8192 or extent < 1024:
            return None
        return min(4096, max(128, extent // 32) if results <= 4096 else extent // 4)
    if template is Template.ROW:
        return 8192 if extent > (1 << 16 if results >= 8 else 1 << 15) else None
    if results <= 4096 and extent >= 512:
        return min(1024, max(128, extent // 256))
    return 1024 if extent > 4096 else None


TARGET = Target(
    streams=1,
    alignment=64,
    longest_resident_row=4096,
    reduction_chunk=_reduction_chunk,
    keeps_symbolic_rows=True,
    overlaps_kernels=True,
    why_not_routed=library.why_not_routed,
    route=lambda *op: winograd.route(*op) or library.route(*op),
)


def chain_costs(threads: int) -> ChainCosts:
    return ChainCosts(
        cores=threads,
        most_turns=32 * threads,
        launch=600 if threads > 1 else 100,
        link=100,
        least_share=2500,
        product=0.025,
        operation=0.05,
        near_byte=0.02,
        far_byte=0.1,
        cache_bytes=1 << 20,
        private_bytes=CHAIN_BYTES,
        least_gain=0.05,
    )


_BODIES = {
    Template.MAP: loops.map_body,
    Template.ROW: loops.row_body,
    Template.COLUMN: loops.column_body,
}


def emit(
    nest: Nest,
    toolchain: Toolchain,
    threads: int,
    scope: Scope | None = None,
    is_cold: bool = False,
) -> CKernel:
    template, work = nest.template, nest.work
    if isinstance(nest.routine, winograd.Winograd | Packing | library.LibraryCall):
        return nest.routine.kernel(nest, toolchain)
    if template is Template.GEMM:
        return gemm_kernel(nest, toolchain, threads, scope, is_cold)
    if template is Template.SCATTER:
        printer = CPrinter(nest, toolchain)
        body, units = loops.scatter_body(nest, printer, useful_threads(threads, typical(work)))
    else:
        nest = loops.without_divisions(nest)
        printer = CPrinter(nest, toolchain)
        body, units = _BODIES[template](nest, printer)
    lines = loop("unit", "end", body, start="begin")
    parameters = "i64 begin, i64 end, void *scratch"
    return CKernel(*define(template.value, parameters, lines, printer, scope), units, work)
