"""Putting independent kernels side by side in one launch, each in its own range of blocks."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.ir.expr import Source
from ....graph.ordering import topological_order
from ....shape.dtypes import HALVES, float32
from ....shape.symbolic import typical
from ..jobs import Buffer, Role, Template
from ..loop_ir import Nest
from ..schedule import Chain, Target

# A kernel under both limits takes about as long as its launch.
_SMALL_BYTES, _SMALL_WORK = 8 << 20, 1 << 26


def fuse_horizontally(
    nests: Sequence[Nest], after: Sequence[Sequence[int]], target: Target
) -> tuple[list[tuple[Nest, ...]], list[list[int]]]:
    """The kernels of each launch, and the earlier launches that each depends on.

    Kernels that are equally far from the end of the step cannot depend on one another. Counting from
    the end, not the start, brings every variable's update into the last launch. What a collective
    needs is kept apart from the rest and goes first, so that the collective overlaps the rest.
    Whatever their size, the casts of weights share a launch, as do the column sums just before the end.
    """
    heights, deadlines = [0] * len(nests), [len(nests)] * len(nests)
    for number in reversed(range(len(nests))):
        deadlines[number] = number if nests[number].is_collective else deadlines[number]
        for source in after[number]:
            heights[source] = max(heights[source], heights[number] + 1)
            deadlines[source] = min(deadlines[source], deadlines[number])
    packs: list[list[int]] = []
    unfilled: dict[tuple[int, int], tuple[list[int], set[Source]]] = {}  # members, and their arrays
    for number, nest in enumerate(nests):
        members: list[int] = []
        is_early = not after[number] and _casts_variable(nest)
        is_late = heights[number] == 1 and nest.template is Template.COLUMN
        may_wait = not target.keeps_order and (is_late or _gains(nest))
        if target.launches_are_costly and (is_early or may_wait):
            key = (-1, -1) if is_early else (heights[number], deadlines[number])
            members, arrays = unfilled.setdefault(key, ([], set()))
            if len(arrays) + len(nest.arrays) > target.max_arguments:
                members, arrays = unfilled[key] = [], set()
            arrays.update(nest.arrays)
        if not members:
            packs.append(members)
        members.append(number)
    packs.sort(key=lambda members: (deadlines[members[-1]], members[-1]))

    def sources() -> list[list[int]]:
        pack_of = {number: place for place, members in enumerate(packs) for number in members}
        return [sorted({pack_of[x] for n in members for x in after[n]}) for members in packs]

    packs = [packs[place] for place in topological_order(sources())]
    return [tuple(nests[number] for number in members) for members in packs], sources()


def _casts_variable(nest: Nest) -> bool:
    read = [x for x in nest.arrays if x not in nest.written]
    return (
        nest.template is Template.MAP
        and all(x.dtype in HALVES for x in nest.written)
        and any(x.dtype is float32 for x in read)
        and all(isinstance(x, Buffer) and x.role is Role.RESIDENT for x in read)
    )


def _gains(nest: Nest) -> bool:
    if nest.template is Template.CALL:
        return isinstance(nest.routine, Chain)
    is_update = all(isinstance(x, Buffer) and x.role is Role.RESIDENT for x in nest.written)
    if is_update and nest.template in (Template.MAP, Template.COLUMN):
        return True
    nbytes = sum(typical(x.nbytes) for x in nest.arrays)
    return typical(nest.work) <= _SMALL_WORK and nbytes <= _SMALL_BYTES
