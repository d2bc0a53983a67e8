"""The compiler's passes, in order."""

from collections.abc import Callable, Sequence

from .fusion import fuse
from .inlining import inline
from .jobs import Job
from .lowering import Lowered
from .memory import plan_arena
from .nesting import build_nests
from .products import merge_summed_products, narrow_products, share_transposes
from .region import Region, fold_constants, prune
from .schedule import Schedule, Target
from .splitting import split_long_reductions
from .streams import assign_streams

REGION_PASSES: list[Callable[[Region], Region]] = [
    fold_constants,
    prune,
    merge_summed_products,
    narrow_products,
    prune,
]
JOB_PASSES: list[Callable[[Sequence[Job], Target], list[Job]]] = [
    inline,
    share_transposes,
    split_long_reductions,
]


def compile_region(region: Region, target: Target) -> Schedule:
    for simplify in REGION_PASSES:
        region = simplify(region)
    lowered = Lowered(region)
    jobs = lowered.jobs
    for improve in JOB_PASSES:
        jobs = improve(jobs, target)
    groups = fuse(jobs)
    numbers = {group: number for number, group in enumerate(groups)}
    after = [[numbers[source] for source in group.after] for group in groups]
    launches = assign_streams(build_nests(groups, target), after, target.streams)
    offsets, arena_bytes = plan_arena(launches, target.alignment)
    return Schedule(launches, offsets, arena_bytes, lowered.outputs, lowered.words, lowered.checks)
