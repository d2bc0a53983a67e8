"""Chain fusion: a core takes a few rows of the batch through many kernels, and waits for no other.

A chain grows from a matrix product, over every nest that can be cut into turns which read only what
the same turn wrote. Sums over the batch cannot, so they follow it. No result changes by a bit on the
CPU, where the number of turns depends on the number of threads.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ....graph.ir.expr import Expr, Source, apply, load, position
from ....graph.ir.index import Index
from ....graph.ops.pointwise import ADD
from ....shape import dtypes
from ....shape.symbolic import typical
from ..chain_costs import ChainCosts
from ..chain_growth import MOST_LINKS, Growth, Kernels, leading_axis
from ..jobs import Buffer, Role, Template
from ..loop_ir import Nest
from ..region import Repeats
from ..schedule import Chain, Private, Schedule, Slice, Target
from ..slicing import Access, can_cut, one_turn
from .arena import plan_arena
from .streams import assign_streams

_MOST_TRIES = 3  # numbers of turns, besides the smallest
_MOST_LOOP_WORK = 1 << 34  # under a second, since Ctrl-C has to wait for a chain


def fuse_chains(
    nests: Sequence[Nest], after: Sequence[Sequence[int]], target: Target, repeats: Repeats | None
) -> tuple[list[Nest], list[list[int]]]:
    """The nests with each chain as one, and the earlier ones that each depends on."""
    kernels, costs = Kernels(nests, after), target.chains
    if not costs:
        return kernels.nests, kernels.after
    users = Counter(x for nest in nests for x in nest.arrays)
    most_arrays = target.max_arguments if costs.is_kernel else 8 * MOST_LINKS
    if repeats and 0 < len(nests) <= MOST_LINKS and all(map(can_cut, nests)):
        whole = _whole_loop(kernels, repeats, costs, most_arrays)
        if whole and target.may_chain():
            return [_chain(whole, users, costs, repeats)], [[]]
    seed, tried = 0, set[int]()
    while seed < len(kernels.nests):
        nest = kernels.nests[seed]
        if nest.template is not Template.GEMM or id(nest) in tried or not can_cut(nest):
            seed += 1
            continue
        grow = functools.partial(_from_seed, kernels, seed, most_arrays)
        growths = list(_growths(grow, _turn_counts(nest, costs, 2), costs))
        best = _best([x for x in growths if len(x.cuts) > 1], costs)
        if best and target.may_chain():
            kernels, seed = kernels.merged(best.cuts, _chain(best, users, costs)), min(best.cuts)
        else:
            tried.add(id(nest))
            if all(x.cuts for x in growths):  # or else a later seed may allow finer turns
                tried.update(id(kernels.nests[n]) for x in growths for n in x.cuts)
    return kernels.nests, kernels.after


def _from_seed(kernels: Kernels, seed: int, most_arrays: int, turns: int) -> Growth:
    return Growth(kernels, turns, most_arrays).from_seed(seed)


def _whole_loop(
    kernels: Kernels, repeats: Repeats, costs: ChainCosts, most_arrays: int
) -> Growth | None:
    """A chain of all of a body. On a GPU one turn will do, since that still saves every launch."""
    nests = kernels.nests
    seed = max(range(len(nests)), key=lambda n: (nests[n].products, nests[n].work))
    times = max(typical(repeats.times), 1)

    def grow(turns: int) -> Growth:
        return Growth(kernels, turns, most_arrays).over_all(seed)

    counts = _turn_counts(nests[seed], costs, 1 if costs.is_kernel else 2)
    best = _best([x for x in _growths(grow, counts, costs, times) if x.cuts], costs, times)
    work = sum(nest.work for nest in nests)
    return best if best and 1 <= repeats.times <= _MOST_LOOP_WORK // max(work, 1 << 14) else None


def _turn_counts(seed: Nest, costs: ChainCosts, least: int) -> list[int]:
    extent = leading_axis(seed).extent
    return [n for n in range(least, min(extent, costs.most_turns) + 1) if extent % n == 0]


def _growths(
    grow: Callable[[int], Growth], counts: Sequence[int], costs: ChainCosts, repeats: int = 1
) -> Iterator[Growth]:
    """The chain with fewest turns is the longest, and tells which other numbers look best."""
    if not counts:
        return
    yield (longest := grow(counts[0]))
    gains = {n: costs.gain(longest.demand, n, repeats) for n in counts}
    tries = 0
    for turns in sorted(counts, key=gains.__getitem__, reverse=True):
        if turns == counts[0] or gains[turns] <= 0 or tries == _MOST_TRIES:
            return
        yield (growth := grow(turns))
        tries += bool(growth.cuts) or repeats > 1
        if len(growth.cuts) == len(longest.cuts):
            return


def _best(growths: Sequence[Growth], costs: ChainCosts, repeats: int = 1) -> Growth | None:
    gains = {x: costs.gain(x.demand, x.turns, repeats) for x in growths}
    return max((x for x in gains if gains[x] > 0), key=gains.__getitem__, default=None)


def _chain(
    growth: Growth, users: Counter[Source], costs: ChainCosts, repeats: Repeats | None = None
) -> Nest:
    members = sorted(growth.cuts)
    uses: dict[Source, list[int]] = {}
    for place, number in enumerate(members):
        for array in growth.kernels.nests[number].arrays:
            uses.setdefault(array, []).append(place)
    inner = [
        x
        for x, stride in growth.strides.items()
        if stride and x.size % (stride * growth.turns) == 0
        if not isinstance(x, Buffer) and len(uses[x]) == users[x]
    ]
    brief = [x for x in inner if uses[x][-1] - uses[x][0] <= 2]
    bodies = (_body(growth, set(private)) for private in (inner, brief, ()))
    body = next(x for x in bodies if x.arena_bytes <= costs.private_bytes)
    return Chain(growth.turns, body, costs.is_kernel, repeats).nest()


def _body(growth: Growth, private: set[Source]) -> Schedule:
    turns = growth.turns

    @functools.cache
    def part(array: Source, stride: int) -> Source:
        if array in private:
            return Private(array.size // turns, array.dtype)
        return array if isinstance(array, Buffer) and not stride else Slice.of(array, stride)

    def place(array: Source, access: Access) -> tuple[Source, Index]:
        stride, index, _ = access
        if array in private:
            index = index // (stride * turns) * stride + index % stride
        return part(array, stride), index

    @functools.cache
    def starts(stride: int) -> Source:
        value = np.arange(turns, dtype=np.int64) * stride
        return Slice.of(Buffer(turns, dtypes.int64, Role.FOLDED, 0, (turns,), False, value), 1)

    def counted(access: Access) -> Expr:
        if not access.stride:
            return position(access.rest)
        start = load(starts(access.stride), Index())
        return apply(ADD.function, dtypes.int64, start, position(access.rest))

    nests = [
        (one_turn(growth.kernels.nests[number], cut, place, counted),)
        for number, cut in sorted(growth.cuts.items())
    ]
    launches = assign_streams(nests, [[] for _ in nests], 1)
    return Schedule(launches, *plan_arena(launches, 64), (), (), (), True)
