"""Packing arrays whose lifetimes may overlap into one arena."""

from __future__ import annotations

import heapq
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ....graph.ir.expr import Source
from ....shape.spec import Array
from ....shape.symbolic import typical
from ..jobs import Buffer
from ..schedule import Launch, Stacked

_MOST_PACKED = 4000  # arrays, since `pack` holds each against every other


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def pack(sizes: Sequence[int], born: Array, last: Array, order: Sequence[int]) -> list[int]:
    """Place blocks in `order`, each in the tightest gap among those that may be live with it.

    `born` and `last` have a row for each block and a column for each stream. Block B may reuse
    block A's bytes if `last[A] <= born[B]` on every stream.
    """
    born, last = born[list(order)], last[list(order)]
    starts, ends = np.zeros((2, len(order)), np.int64)
    offsets = [0] * len(sizes)
    for count, block in enumerate(order):
        before = (last[:count] <= born[count]).all(axis=1)
        after = (last[count] <= born[:count]).all(axis=1)
        live = np.flatnonzero(~(before | after))
        live = live[np.argsort(starts[live], kind="stable")]
        gap_starts = np.concatenate([[0], np.maximum.accumulate(ends[live])])
        gaps = starts[live] - gap_starts[:-1]
        fitting = np.flatnonzero(gaps >= sizes[block])
        chosen = fitting[np.argmin(gaps[fitting])] if fitting.size else -1
        offsets[block] = starts[count] = int(gap_starts[chosen])
        ends[count] = starts[count] + sizes[block]
    return offsets


def _recycle(
    sizes: Sequence[int], born: Sequence[Sequence[int]], last: Sequence[Sequence[int]]
) -> list[int]:
    """Like `pack`, in near-linear time: each block takes over the longest dead one of its size, if any."""
    offsets: list[int] = []
    end = 0
    owners: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by size, a heap by last use
    for block, size in enumerate(sizes):
        heap = owners[size]
        if heap and all(map(operator.le, last[heap[0][1]], born[block])):
            offsets.append(offsets[heapq.heappop(heap)[1]])
        else:
            offsets.append(end)
            end += size
        heapq.heappush(heap, (max(last[block]), block))
    return offsets


def _lifetimes(
    launches: Sequence[Launch],
) -> tuple[dict[Source, list[int]], dict[Source, list[int]]]:
    born: dict[Source, list[int]] = {}
    last: dict[Source, list[int]] = {}
    for number, launch in enumerate(launches):
        for array in launch.arrays:
            if not isinstance(array, Buffer):
                born[array] = list(map(min, born.get(array, launch.clock), launch.clock))
                last.setdefault(array, [-1] * len(launch.clock))[launch.stream] = number
    return born, last


def stack_arena(
    launches: Sequence[Launch], offsets: Mapping[Source, int], alignment: int
) -> list[Stacked]:
    """Which array lies on which in a packed arena. Keeping that order packs it for other sizes."""
    arrays = sorted(offsets, key=offsets.__getitem__)
    born, last = (np.array([times[x] for x in arrays]) for times in _lifetimes(launches))
    stacking = []
    under: list[int] = []  # for each array, a bit for itself and for all that it lies on
    for count, array in enumerate(arrays):
        apart = (last[:count] <= born[count]).all(axis=1) | (last[count] <= born[:count]).all(
            axis=1
        )
        live = int.from_bytes(np.packbits(~apart, bitorder="little").tobytes(), "little")
        below, covered = [], 1 << count
        while live & ~covered:
            below.append((live & ~covered).bit_length() - 1)
            covered |= under[below[-1]]
        under.append(covered)
        stacking.append(Stacked(array, round_up(array.nbytes, alignment), tuple(below)))
    return stacking


def plan_arena(launches: Sequence[Launch], alignment: int) -> tuple[dict[Source, int], int]:
    """The offsets of the arrays that kernels pass to one another, and the arena's size.

    The order of launches says nothing about kernels on different streams. So an array takes over
    another's bytes only if every kernel that touches the old has finished before any of the new's starts.
    """
    born, last = _lifetimes(launches)
    if not born:
        return {}, 0
    sizes = [round_up(typical(array.nbytes), alignment) for array in born]
    if len(sizes) > _MOST_PACKED:
        offsets = _recycle(sizes, list(born.values()), list(last.values()))
    else:
        order = sorted(range(len(sizes)), key=lambda block: -sizes[block])
        offsets = pack(sizes, np.array(list(born.values())), np.array(list(last.values())), order)
    total = max(offset + size for offset, size in zip(offsets, sizes, strict=True))
    return dict(zip(born, offsets, strict=True)), total
