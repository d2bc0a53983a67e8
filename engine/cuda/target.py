"""What the compiler needs to know about a GPU."""

from ..compiler.chain_costs import ChainCosts
from ..compiler.jobs import Template
from ..compiler.passes.arena import ceil_div
from ..compiler.schedule import Target
from .printer import BUSY_BLOCKS, BUSY_THREADS, THREADS
from .templates import LONGEST_RESIDENT_ROW

FAST_DOUBLES = ("sm_80", "sm_90", "sm_100")  # on others, float64 takes 32 or 64 times as long
_COLUMN_SHARES = 1024  # enough to keep a GPU busy when a warp takes each, and few enough to add up


def _reduction_chunk(template: Template, results: int, extent: int) -> int | None:
    if template is Template.GEMM:
        return 512 if results < BUSY_BLOCKS * THREADS and extent >= 2048 else None
    if template is Template.ROW:
        return 4096 if extent > (1 << 16 if results >= BUSY_BLOCKS // 2 else 8192) else None
    if results >= BUSY_THREADS:
        return 256 if extent > 4096 else None
    if extent <= _COLUMN_SHARES:
        return None
    # Wide arrays keep the GPU busy with fewer shares, and so fewer partial results to store.
    roomy = next((n for n in (32, 16) if results * extent >= n * 8 * BUSY_THREADS), 8)
    return max(roomy, ceil_div(extent, _COLUMN_SHARES))


# Estimates for an H100. A multiprocessor's cache holds the weights that every step of a turn reads.
_CHAINS = ChainCosts(
    cores=BUSY_BLOCKS,
    most_turns=4 * BUSY_BLOCKS,
    launch=2500,
    link=400,
    least_share=100,
    product=0.01,
    operation=0.01,
    near_byte=0.008,
    far_byte=0.025,
    cache_bytes=256 << 10,
    private_bytes=12 << 10,
    least_gain=0.05,
    is_kernel=True,
    busy_share=0.8,
)
TARGET = Target(
    streams=4,
    alignment=256,
    longest_resident_row=LONGEST_RESIDENT_ROW,
    reduction_chunk=_reduction_chunk,
    makes_column_partials=True,
    recomputed_cost=64,
    hoists_divisions=True,
    sums_exponentials_online=True,
    launches_are_costly=True,
    operand_alignment=16,
    chains=_CHAINS,
    runs_custom_ops=True,
    runs_collectives=True,
)
