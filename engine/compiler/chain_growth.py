"""Finding the nests that can share a chain: those whose turns read only what the same turn wrote."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from ...graph.ir.expr import Source
from ...graph.ir.index import Axis
from ...graph.ordering import topological_order
from .chain_costs import Demand, Link
from .jobs import Buffer, Role
from .loop_ir import Nest
from .slicing import Access, Cut, accesses, can_cut, cuts_for

MOST_LINKS = 600


def leading_axis(nest: Nest) -> Axis:
    return next((x for x in nest.outer if x.extent > 1), nest.outer[0])


class Kernels:
    """Nests in an order that they can run in, each with the earlier ones that it depends on."""

    def __init__(self, nests: Sequence[Nest], after: Sequence[Sequence[int]]) -> None:
        self.nests, self.after = list(nests), [list(sources) for sources in after]
        self.followers: list[list[int]] = [[] for _ in nests]
        for number, sources in enumerate(after):
            for source in sources:
                self.followers[source].append(number)

    def merged(self, members: Collection[int], nest: Nest) -> Kernels:
        first = min(members)
        kept = [n for n in range(len(self.nests)) if n == first or n not in members]
        places = {n: place for place, n in enumerate(kept)}
        places |= dict.fromkeys(members, places[first])
        after: list[set[int]] = [set() for _ in kept]
        for number, sources in enumerate(self.after):
            after[places[number]] |= {places[x] for x in sources} - {places[number]}
        order = topological_order([sorted(sources) for sources in after])
        ranks = {place: rank for rank, place in enumerate(order)}
        return Kernels(
            [nest if kept[place] == first else self.nests[kept[place]] for place in order],
            [sorted(ranks[x] for x in after[place]) for place in order],
        )


class Growth:
    """The members of one chain, each with how it is cut."""

    def __init__(self, kernels: Kernels, turns: int, most_arrays: int) -> None:
        self.kernels, self.turns, self._most_arrays = kernels, turns, most_arrays
        self.cuts: dict[int, Cut] = {}
        self.strides: dict[Source, int | None] = {}  # None unless the turns keep to their parts
        self.written: set[Source] = set()
        self._reached: dict[int, list[tuple[Source, Access]]] = {}

    def from_seed(self, seed: int) -> Growth:
        if self._starts(seed):
            self._add_sources(self._add_followers(seed))
        return self

    def over_all(self, seed: int) -> Growth:
        """It ends up with every nest, or with none."""
        left = [seed, *[n for n in range(len(self.kernels.nests)) if n != seed]]
        while left:
            rest = [n for n in left if not self._follows(n)]
            if rest == left and not self._starts(rest.pop(0)):
                self.cuts = {}
                break
            left = rest
        return self

    def _starts(self, number: int) -> bool:
        axis = leading_axis(self.kernels.nests[number])
        length, rest = divmod(axis.extent, self.turns)
        return not rest and self._join(number, Cut(axis, length, self.turns))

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
        if self.turns > 1 and any(self._clashes(nest, *pair) for pair in strides.items()):
            return False
        self.cuts[number], self._reached[number] = cut, reached
        self.strides |= strides
        self.written.update(nest.written)
        return True

    def _clashes(self, nest: Nest, array: Source, stride: int | None) -> bool:
        if isinstance(array, Buffer) and array.role is Role.STATUS:
            # Any turn may record a failure, but then none may look at the record.
            return array in self.strides and (array in nest.written) != (array in self.written)
        return not stride and (array in self.written or array in nest.written)

    @functools.cached_property
    def demand(self) -> Demand:
        links, depths = [], dict[int, int]()
        largest: tuple[dict[Source, int], ...] = {}, {}
        for number in sorted(self.cuts):
            nest, touched = self.kernels.nests[number], (Counter[Source](), Counter[Source]())
            for array, access in set(self._reached[number]):
                count = math.prod(term.extent for term, _ in access.rest.terms)
                nbytes = count * (self.turns if access.stride else 1) * array.dtype.size
                touched[not access.stride and array not in self.written][array] += nbytes
            for sizes, whole in zip(touched, largest, strict=True):
                for array in sizes:
                    sizes[array], whole[array] = min(sizes[array], array.nbytes), array.nbytes
            links.append(
                Link(nest.products, nest.work - nest.products, *[x.total() for x in touched])
            )
            depths[number] = 1 + max([0, *[depths.get(x, 0) for x in self.kernels.after[number]]])
        return Demand(links, max(depths.values(), default=0), *[sum(x.values()) for x in largest])
