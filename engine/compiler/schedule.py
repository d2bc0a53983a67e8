"""`Schedule`, the compiler's output, and `Target`, what it needs to know about a back end."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...graph.ir.expr import Source
from .jobs import Buffer, Template
from .nest import Nest


@dataclass(frozen=True)
class Target:
    streams: int
    alignment: int  # of arrays in the arena, in bytes
    longest_resident_row: int  # a kernel keeps longer rows in memory between its sweeps
    # From a reduction's template, results and extent to the length to cut it into, or None.
    reduction_chunk: Callable[[Template, int, int], int | None]
    packs_operands: bool = False  # its GEMM copies a right operand whose rows are not contiguous


class Launch(NamedTuple):
    nest: Nest
    stream: int
    waits: tuple[int, ...]  # launches on other streams that it must wait for
    clock: tuple[int, ...]  # by stream: the last launch that has finished when it starts, or -1


@dataclass(frozen=True)
class Schedule:
    launches: Sequence[Launch]
    offsets: Mapping[Source, int]  # of the arrays that live in the arena
    arena_bytes: int
    outputs: Sequence[Buffer]
    words: Sequence[Buffer]
    checks: Sequence[tuple[int, str]]  # by code: an instruction's position, and a message

    @property
    def streams(self) -> int:
        return 1 + max((launch.stream for launch in self.launches), default=0)

    @property
    def live_bytes(self) -> int:
        """The most bytes that arena arrays need at once, were the kernels to run one by one."""
        first: dict[Source, int] = {}
        last: dict[Source, int] = {}
        for number, launch in enumerate(self.launches):
            for array in self.offsets.keys() & launch.nest.arrays:
                first.setdefault(array, number)
                last[array] = number
        changes = [0] * (len(self.launches) + 1)
        for array, number in first.items():
            changes[number] += array.size * array.dtype.size
            changes[last[array] + 1] -= array.size * array.dtype.size
        return max(itertools.accumulate(changes))

    @property
    def buffers(self) -> list[Buffer]:
        """Every array outside the arena."""
        used = [x for launch in self.launches for x in launch.nest.arrays if isinstance(x, Buffer)]
        return list(dict.fromkeys([*used, *self.outputs, *self.words]))
