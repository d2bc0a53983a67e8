"""An estimate of what a chain saves, from a back end's rough figures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Link(NamedTuple):
    """What one of a chain's nests does, over all turns."""

    products: int  # multiplications of its GEMM
    work: int  # the rest of `Nest.work`
    own_bytes: int  # that the turns divide among them
    common_bytes: int  # that every turn reads


class Demand(NamedTuple):
    links: Sequence[Link]
    depth: int  # of its longest run of dependent nests
    own_bytes: int  # each array once
    common_bytes: int


class ChainCosts(NamedTuple):
    """Times are nanoseconds of one core, which on a GPU is a multiprocessor."""

    cores: int
    most_turns: int
    launch: float  # between dependent kernels that use several cores
    link: float  # between the nests of a turn
    least_share: float  # of a kernel's time, that another core is given
    product: float
    operation: float
    near_byte: float  # from the core's own cache
    far_byte: float
    cache_bytes: int
    private_bytes: int  # the most that a turn can keep out of the arena
    least_gain: float  # as a share of the time apart
    is_kernel: bool = False  # a chain is one launch
    busy_share: float = 1.0  # of the cores, since a lone kernel's tiles seldom divide among them

    def _time(self, link: Link, share: float, waiting: float) -> float:
        """A product's operands arrive while it multiplies."""
        return link.work * self.operation * share + max(
            link.products * self.product * share, waiting
        )

    def _apart(self, demand: Demand) -> float:
        is_cached = (demand.own_bytes + demand.common_bytes) / self.cores <= self.cache_bytes / 2
        byte = (self.near_byte + self.far_byte) / 2 if is_cached else self.far_byte
        total = demand.depth * self.launch if self.is_kernel else 0.0
        for link in demand.links:
            alone = self._time(link, 1, (link.own_bytes + link.common_bytes) * byte)
            cores = min(max(alone // self.least_share, 1), self.cores * self.busy_share)
            is_handed_over = cores > 1 and not self.is_kernel
            total += alone / cores + (self.launch if is_handed_over else self.link)
        return total

    def _chained(self, demand: Demand, turns: int) -> float:
        def byte(nbytes: float) -> float:
            missed = min(max(nbytes / self.cache_bytes - 0.5, 0), 1)
            return self.near_byte + missed * (self.far_byte - self.near_byte)

        # About half of a turn's own arrays are live at once.
        own = byte(demand.own_bytes / turns / 2 + min(demand.common_bytes, self.cache_bytes / 2))
        common = byte(demand.common_bytes)
        turn = sum(
            self.link
            + self._time(x, 1 / turns, x.own_bytes * own / turns + x.common_bytes * common)
            for x in demand.links
        )
        return -(-turns // self.cores) * turn

    def gain(self, demand: Demand, turns: int, repeats: int) -> float:
        """The time saved in each repeat, beyond the least that is worth having."""
        chained = self.launch / repeats + self._chained(demand, turns)
        return self._apart(demand) * (1 - self.least_gain) - chained
