"""The compiler's passes, in order."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ...graph.ops.waiting import After
from ...graph.ordering import topological_order
from ..plan.liveness import prune
from .jobs import Job
from .lowering import Lowered
from .passes.arena import plan_arena, stack_arena
from .passes.attention import recognize_attention
from .passes.build_loops import build_nests
from .passes.chains import fuse_chains
from .passes.column_partials import move_column_partials
from .passes.fold import fold_constants
from .passes.fuse import Group, fuse
from .passes.grouped_heads import sum_grouped_heads
from .passes.horizontal_fusion import fuse_horizontally
from .passes.inline import inline
from .passes.loops import batch_input_products, hoist_invariants, sink_sums, turn_weights_once
from .passes.matmul import merge_summed_products, narrow_products, pack_weights_once
from .passes.matmul_epilogues import attach_biases, merge_sibling_products
from .passes.one_pass import sum_exponentials_online, sum_squares_with_mean
from .passes.split_reductions import split_long_reductions
from .passes.streams import assign_streams, overlap_small_kernels
from .passes.tensor_cores import use_tensor_cores
from .region import Region
from .schedule import Schedule, Target

_IR = TypeVar("_IR")
Observer = Callable[[str, Any], None]  # of a pass's name, and what that has made

# These go down through branches and loops. The others are run again on each body.
STEP_PASSES: list[Callable[[Region], Region]] = [fold_constants, prune]
LOOP_PASSES: list[Callable[[Region], Region]] = [hoist_invariants, batch_input_products, sink_sums]
REGION_PASSES: list[Callable[[Region], Region]] = [merge_summed_products, narrow_products, prune]
LAUNCH_SAVING_PASSES: list[Callable[[Region], Region]] = [
    recognize_attention,
    prune,
    sum_grouped_heads,
    attach_biases,
    prune,
    merge_sibling_products,
]
JOB_PASSES: list[Callable[[Sequence[Job], Target], list[Job]]] = [
    sum_exponentials_online,
    sum_squares_with_mean,
    inline,
    split_long_reductions,
    pack_weights_once,
    use_tensor_cores,
]


def compile_region(
    region: Region, target: Target, observe: Observer = lambda name, ir: None
) -> Schedule:
    def seen(name: str, ir: _IR) -> _IR:
        observe(name, ir)
        return ir

    passes = [] if region.is_body else list(STEP_PASSES)
    if region.is_atomic and not region.is_body:
        passes += [*LOOP_PASSES, turn_weights_once] if target.pack else LOOP_PASSES
        target = dataclasses.replace(target, streams=1)  # the host may have to wait in the middle
    if any(isinstance(x.primitive, After) for x in region.instructions):  # it is to save memory
        target = replace(target, streams=1, keeps_order=True)
    passes += REGION_PASSES + LAUNCH_SAVING_PASSES if target.launches_are_costly else REGION_PASSES
    for simplify in passes:
        if region.scope:
            region.scope.equates = simplify is fold_constants
        region = seen(simplify.__name__, simplify(region))
    lowered = Lowered(region, target, lambda body: compile_region(body, target, observe))
    jobs = seen("lower", lowered.jobs)
    for improve in JOB_PASSES:
        jobs = seen(improve.__name__, improve(jobs, target))
    groups = move_column_partials(seen("fuse", fuse(jobs)), target)
    groups = seen("move_column_partials", [groups[n] for n in topological_order(_sources(groups))])
    nests = seen("build_nests", build_nests(groups, target))
    if region.scope:  # sizes are arguments too
        target = replace(target, max_arguments=target.max_arguments // 2)
    nests, after = fuse_chains(nests, _sources(groups), target, region.repeats)
    seen("fuse_chains", nests)
    if target.overlaps_kernels:
        launches = seen("overlap_small_kernels", overlap_small_kernels(nests, after))
    else:
        packs, after = fuse_horizontally(nests, after, target)
        launches = assign_streams(seen("fuse_horizontally", packs), after, target.streams)
        seen("assign_streams", launches)
    offsets, arena_bytes = plan_arena(launches, target.alignment)
    words = lowered.words
    is_sticky = not words or (
        len(words) == 1 and not lowered.has_unguarded_store and not region.is_atomic
    )
    schedule = Schedule(
        launches, offsets, arena_bytes, lowered.outputs, words, lowered.checks, is_sticky
    )
    if region.scope:
        stacking = stack_arena(launches, offsets, target.alignment)
        schedule = replace(schedule, scope=region.scope, stacking=stacking).at(region.scope.values)
    return seen("plan_arena", schedule)


def _sources(groups: Sequence[Group]) -> list[list[int]]:
    numbers = {group: number for number, group in enumerate(groups)}
    return [[numbers[source] for source in group.after] for group in groups]
