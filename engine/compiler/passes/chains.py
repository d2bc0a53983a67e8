"""Chain fusion: a core takes a few rows of the batch through many kernels, and waits for no other.

A chain grows from a matrix product, over every nest that can be cut into turns which read only what
the same turn wrote. Sums over the batch cannot, so they follow it. No result changes by a bit on the
CPU, where the number of turns depends on the number of threads.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ....graph.ir.expr import Expr, Source, apply, load, position
from ....graph.ir.index import Index
from ....graph.ops.pointwise import ADD
from ....graph.ordering import topological_order
from ....shape import dtypes
from ..chain_costs import Demand, Link
from ..jobs import Buffer, Role, Template
from ..loop_ir import Nest, Require
from ..schedule import Chain, Private, Schedule, Slice, Target
from ..slicing import Access, Cut, accesses, can_cut, cuts_for, one_turn
from .arena import plan_arena
from .streams import assign_streams

MOST_LINKS = 600
_MOST_TRIES = 3  # numbers of turns, besides the smallest


class _Kernels:
    """Nests in an order that they can run in, each with the earlier ones that it depends on."""

    def __init__(self, nests: Sequence[Nest], after: Sequence[Sequence[int]]) -> None:
        self.nests, self.after = list(nests), [list(sources) for sources in after]
        self.followers: list[list[int]] = [[] for _ in nests]
        for number, sources in enumerate(after):
            for source in sources:
                self.followers[source].append(number)

    def merged(self, members: Collection[int], nest: Nest) -> _Kernels:
        first = min(members)
        kept = [n for n in range(len(self.nests)) if n == first or n not in members]
        places = {n: place for place, n in enumerate(kept)}
        places |= dict.fromkeys(members, places[first])
        after: list[set[int]] = [set() for _ in kept]
        for number, sources in enumerate(self.after):
            after[places[number]] |= {places[x] for x in sources} - {places[number]}
        order = topological_order([sorted(sources) for sources in after])
        ranks = {place: rank for rank, place in enumerate(order)}
        return _Kernels(
            [nest if kept[place] == first else self.nests[kept[place]] for place in order],
            [sorted(ranks[x] for x in after[place]) for place in order],
        )


class _Growth:
    """The nests that can join `seed` in so many turns."""

    def __init__(self, kernels: _Kernels, seed: int, turns: int, most_arrays: int) -> None:
        self.kernels, self.turns, self._most_arrays = kernels, turns, most_arrays
        self.cuts: dict[int, Cut] = {}
        self.strides: dict[Source, int | None] = {}  # None unless the turns keep to their parts
        self.written: set[Source] = set()
        self._reached: dict[int, list[tuple[Source, Access]]] = {}
        axis = next(x for x in kernels.nests[seed].outer if x.extent > 1)
        if self._join(seed, Cut(axis, axis.extent // turns, turns)):
            self._add_sources(self._add_followers(seed))

    def _add_followers(self, seed: int) -> set[int]:
        """Returns nests that must wait for the whole chain."""
        kernels, later = self.kernels, set[int]()
        number, end = seed, max(kernels.followers[seed], default=seed)
        while number < end and len(self.cuts) < MOST_LINKS:
            number += 1
            if not later.isdisjoint(kernels.after[number]):
                later.add(number)
            elif not self.cuts.keys().isdisjoint(kernels.after[number]):
                if self._follows(number):
                    end = max([end, *kernels.followers[number]])
                else:
                    later.add(number)
        return later

    def _add_sources(self, later: set[int]) -> None:
        kernels, last = self.kernels, max(self.cuts)
        waiting = {x for number in self.cuts for x in kernels.after[number]} - self.cuts.keys()
        while waiting and len(self.cuts) < MOST_LINKS:
            waiting.remove(number := max(waiting))
            followers = kernels.followers[number]
            if all(x in self.cuts or x in later or x > last for x in followers) and (
                self._follows(number)
            ):
                waiting.update(x for x in kernels.after[number] if x not in self.cuts)

    def _follows(self, number: int) -> bool:
        nest = self.kernels.nests[number]
        for array, index in nest.accesses() if can_cut(nest) else ():
            stride = self.strides.get(array)
            if stride and (array in self.written or array in nest.written):
                cuts = dict.fromkeys(cuts_for(nest, index, stride, self.turns))
                return any(self._join(number, cut) for cut in cuts)
        return False

    def _join(self, number: int, cut: Cut) -> bool:
        nest = self.kernels.nests[number]
        reached = accesses(nest, cut)
        if not reached or len(self.strides) + len(nest.arrays) > self._most_arrays:
            return False
        strides: dict[Source, int | None] = {}
        for array, access in reached:
            known = strides.get(array, self.strides.get(array, access.stride))
            strides[array] = known if access.is_own and known == access.stride else None
        # Any turn may record a failure, but then none may look at the record.
        reads = {x for x in nest.arrays if x not in nest.written}
        for array, stride in strides.items():
            if _is_status(array) and all(
                isinstance(x, Require) for x in nest.statements if x.target is array
            ):
                if array in self.strides and (array in reads) == (array in self.written):
                    return False
            elif not stride and (array in self.written or array not in reads):
                return False
        self.cuts[number], self._reached[number] = cut, reached
        self.strides |= strides
        self.written.update(nest.written)
        return True

    @functools.cached_property
    def demand(self) -> Demand:
        links, depths = [], dict[int, int]()
        largest: tuple[dict[Source, int], ...] = {}, {}
        for number in sorted(self.cuts):
            nest, touched = self.kernels.nests[number], (Counter[Source](), Counter[Source]())
            for array, access in set(self._reached[number]):
                count = math.prod(term.extent for term, _ in access.rest.terms)
                nbytes = count * (self.turns if access.stride else 1) * array.dtype.size
                touched[not access.stride][array] += nbytes
            for sizes, whole in zip(touched, largest, strict=True):
                for array in sizes:
                    sizes[array], whole[array] = min(sizes[array], array.nbytes), array.nbytes
            links.append(
                Link(nest.products, nest.work - nest.products, *[x.total() for x in touched])
            )
            depths[number] = 1 + max([0, *[depths.get(x, 0) for x in self.kernels.after[number]]])
        return Demand(links, max(depths.values(), default=0), *[sum(x.values()) for x in largest])


def _is_status(array: Source) -> bool:
    return isinstance(array, Buffer) and array.role is Role.STATUS


def fuse_chains(
    nests: Sequence[Nest], after: Sequence[Sequence[int]], target: Target
) -> tuple[list[Nest], list[list[int]]]:
    """The nests with each chain as one, and the earlier ones that each depends on."""
    kernels, tried = _Kernels(nests, after), set[int]()
    users = Counter(x for nest in nests for x in nest.arrays)
    seed = 0
    while target.chains and seed < len(kernels.nests):
        nest = kernels.nests[seed]
        if nest.template is not Template.GEMM or id(nest) in tried or not can_cut(nest):
            seed += 1
            continue
        growths = list(_growths(kernels, seed, target))
        gains = {x: target.chains.gain(x.demand, x.turns) for x in growths if len(x.cuts) > 1}
        best = max(gains, key=gains.__getitem__, default=None)
        if best and gains[best] > 0 and target.may_chain():
            kernels, seed = kernels.merged(best.cuts, _chain(best, users, target)), min(best.cuts)
        else:
            tried.update([id(nest), *[id(kernels.nests[n]) for x in growths for n in x.cuts]])
    return kernels.nests, kernels.after


def _growths(kernels: _Kernels, seed: int, target: Target) -> Iterator[_Growth]:
    """The chain with fewest turns is the longest, and tells which other numbers look best."""
    costs = target.chains
    assert costs
    extent = next((x.extent for x in kernels.nests[seed].outer if x.extent > 1), 1)
    counts = [n for n in range(2, min(extent, costs.most_turns) + 1) if extent % n == 0]
    most_arrays = target.max_arguments if costs.is_kernel else 8 * MOST_LINKS
    if not counts:
        return
    yield (longest := _Growth(kernels, seed, counts[0], most_arrays))
    gains = {n: costs.gain(longest.demand, n) for n in counts}
    tries = 0
    for turns in sorted(counts, key=gains.__getitem__, reverse=True):
        if turns == counts[0] or gains[turns] <= 0 or tries == _MOST_TRIES:
            return
        growth = _Growth(kernels, seed, turns, most_arrays)
        tries += bool(growth.cuts)
        yield growth
        if len(growth.cuts) == len(longest.cuts):
            return


def _chain(growth: _Growth, users: Counter[Source], target: Target) -> Nest:
    assert target.chains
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
    body = next(x for x in bodies if x.arena_bytes <= target.chains.private_bytes)
    return Chain(growth.turns, body, target.chains.is_kernel).nest()


def _body(growth: _Growth, private: set[Source]) -> Schedule:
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
