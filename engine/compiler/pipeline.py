"""The compiler's passes, in order."""

from collections.abc import Callable, Sequence

from .jobs import Job
from .lowering import Lowered
from .ordering import dependency_order
from .passes.arena import plan_arena
from .passes.build_loops import build_nests
from .passes.column_partials import tally_columns
from .passes.fuse import Group, fuse
from .passes.horizontal_fusion import pack_kernels
from .passes.inline import inline
from .passes.matmul import merge_summed_products, narrow_products, share_transposes
from .passes.matmul_epilogues import attach_biases, merge_sibling_products
from .passes.split_reductions import split_long_reductions
from .passes.streams import assign_streams
from .region import Region, fold_constants, prune
from .schedule import Schedule, Target

REGION_PASSES: list[Callable[[Region], Region]] = [
    fold_constants,
    prune,
    merge_summed_products,
    narrow_products,
    prune,
]
LAUNCH_SAVING_PASSES: list[Callable[[Region], Region]] = [
    attach_biases,
    prune,
    merge_sibling_products,
]
JOB_PASSES: list[Callable[[Sequence[Job], Target], list[Job]]] = [
    inline,
    share_transposes,
    split_long_reductions,
]


def compile_region(region: Region, target: Target) -> Schedule:
    for simplify in REGION_PASSES + LAUNCH_SAVING_PASSES * target.launches_are_costly:
        region = simplify(region)
    lowered = Lowered(region, target)
    jobs = lowered.jobs
    for improve in JOB_PASSES:
        jobs = improve(jobs, target)
    groups = tally_columns(fuse(jobs), target)
    groups = [groups[number] for number in dependency_order(_sources(groups))]
    packs, after = pack_kernels(build_nests(groups, target), _sources(groups), target)
    launches = assign_streams(packs, after, target.streams)
    offsets, arena_bytes = plan_arena(launches, target.alignment)
    words = lowered.words
    is_sticky = not words or (len(words) == 1 and not lowered.has_unguarded_store)
    return Schedule(
        launches, offsets, arena_bytes, lowered.outputs, words, lowered.checks, is_sticky
    )


def _sources(groups: Sequence[Group]) -> list[list[int]]:
    numbers = {group: number for number, group in enumerate(groups)}
    return [[numbers[source] for source in group.after] for group in groups]
