"""Printing statements for a CUDA thread, which takes several neighbouring elements where it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...graph.ir.expr import Load, Source, loads
from ...graph.ir.index import Axis, Index
from ...shape.symbolic import divides, is_zero
from ..compiler.c_printer import Printer, block, index_code, storage_type, value_type
from ..compiler.loop_ir import Accumulate, Assign, ColumnPartial, Local, Nest, Require, Statement

THREADS = 256
WARP = 32
BUSY_BLOCKS = 128  # about one for each multiprocessor
BUSY_THREADS = BUSY_BLOCKS * 2 * THREADS
_VECTOR_REGISTERS = 96  # that a thread may fill with the elements that it loads and stores at once

Place = tuple[Source, Index]


class Body(NamedTuple):
    """One kernel's code. Its block's number is `block`, and it may use `shared_bytes` at `shared`."""

    lines: list[str]
    blocks: int
    threads: int = THREADS
    shared_bytes: int = 0


def _reads(statements: Sequence[Statement]) -> Iterator[Place]:
    for x in loads(*[statement.value for statement in statements]):
        if not x.args and not isinstance(x.source, Local):
            yield x.source, x.index


def _writes(statements: Sequence[Statement]) -> Iterator[Place]:
    for statement in statements:
        if isinstance(statement, Assign) and not isinstance(statement.target, Local):
            yield statement.target, statement.at


def _vector_start(array: Source, index: Index, lane: Axis) -> Index | None:
    """Where the lane's elements begin, if they are neighbours and aligned."""
    start = index.substitute({lane.name: Index()})
    steps = [start.constant, *[coefficient for _, coefficient in start.terms]]
    is_aligned = lane.extent > 1 and all(divides(lane.extent, step) for step in steps)
    is_aligned &= divides(lane.extent * array.dtype.size, array.alignment)
    return start if is_aligned and index == start + Index.of(lane) else None


def vectorized(nest: Nest, axis: Axis, widest: int = 8) -> CudaPrinter:
    """A printer of the nest with `axis` as two: name0 for the threads, and name1 within statement."""
    places = [*_reads(nest.statements), *_writes(nest.statements)]
    for width in (8, 4, 2):
        if width > widest or not divides(width, axis.extent) or is_zero(axis.extent - width):
            continue
        lane = Axis(axis.name + "1", width)
        values = {axis.name: Index.of(Axis("unit", axis.extent // width)) * width + Index.of(lane)}
        sizes = [x.dtype.size for x, at in places if _vector_start(x, at.substitute(values), lane)]
        # The narrowest floats fill 16 bytes. Single bytes go along with whatever else there is.
        narrowest = min([size for size in sizes if size > 1], default=2)
        if sizes and width * narrowest <= 16 and width * sum(sizes) <= 4 * _VECTOR_REGISTERS:
            return CudaPrinter(nest.split(axis, width), lane)
    return CudaPrinter(nest.split(axis, 1), Axis(axis.name + "1", 1))


class CudaPrinter(Printer):
    """A thread holds the columns of a row that it sweeps, in the order in which it meets them."""

    scalar_lane = ""  # how a thread picks among several results that it reduces at once

    def __init__(self, nest: Nest, lane: Axis | None = None) -> None:
        super().__init__(nest)
        self.lane = lane or Axis("", 1)
        self.partials = {
            statement.target: f"partial{number}"
            for number, statement in enumerate(nest.statements)
            if isinstance(statement, ColumnPartial)
        }
        self._loaded: dict[Place, str] = {}
        self._stored: dict[Place, str] = {}

    @property
    def _column(self) -> str:
        return f"[turn * {self.lane.extent} + {self.lane.name}]"

    def local(self, local: Source, index: Index) -> str:
        return self.names[local] + (self._column if local.size > 1 else self.scalar_lane)

    def accumulator(self, target: Source) -> str:
        partial = self.partials.get(target)
        return partial + self._column if partial else super().accumulator(target)

    def loaded(self, load: Load, *shift: str) -> str:
        vector = None if shift else self._loaded.get((load.source, load.index))
        return f"{vector}.at[{self.lane.name}]" if vector else super().loaded(load, *shift)

    def stored(self, statement: Assign) -> str:
        vector = self._stored.get((statement.target, statement.at))
        return f"{vector}.at[{self.lane.name}]" if vector else super().stored(statement)

    def failure(self, statement: Require, holds: str) -> str:
        return f"if (!{holds}) atomicMin({self.names[statement.target]}, {statement.code}u);"

    def each_lane(self, lines: Sequence[str]) -> list[str]:
        name, width = self.lane
        return [
            "#pragma unroll",
            *block(f"for (int {name} = 0; {name} < {width}; {name}++)", lines),
        ]

    def for_lanes(self, statements: Sequence[Statement], stores_if: str = "") -> list[str]:
        """The statements for each of a thread's elements, between its wide loads and stores."""
        before, after, width = [], [], self.lane.extent
        for array, index in _reads(statements):
            if start := _vector_start(array, index, self.lane):
                name = self._loaded[array, index] = f"in{len(self._loaded)}"
                address = f"{self.names[array]} + ({index_code(start)})"
                before.append(f"const auto {name} = load_vector<{width}>({address});")
        for array, index in _writes(statements):
            if start := _vector_start(array, index, self.lane):
                name = self._stored[array, index] = f"out{len(self._stored)}"
                before.append(f"Vector<{storage_type(array.dtype)}, {width}> {name};")
                store = f"store_vector({self.names[array]} + ({index_code(start)}), {name});"
                after.append(f"if ({stores_if}) {store}" if stores_if else store)
        lines = [*before, *self.each_lane(self.statements(statements, stores_if)), *after]
        self._loaded, self._stored = {}, {}
        return block("", lines)

    def combiner(self, statement: Accumulate) -> str:
        kind = value_type(statement.target.dtype)
        return (
            f"[]({kind} a, {kind} b) -> {kind} {{ return {self.combined(statement, 'a', 'b')}; }}"
        )
