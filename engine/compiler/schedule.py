"""`Schedule`, the compiler's output, and `Target`, what it needs to know about a back end."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...graph.ir.expr import Expr, Load, Source, load
from ...graph.ir.index import Index
from ...graph.ir.operand import Operand, Shape, bundle
from ...graph.operation import Operation
from ...graph.primitive import Primitive
from ...shape.dtypes import DType
from ...shape.symbolic import Scope, evaluate
from .calls import Routine
from .chain_costs import ChainCosts
from .jobs import Buffer, Role, Template
from .loop_ir import Assign, Loop, Nest
from .region import Repeats


class Matrix(NamedTuple):
    """Where the elements of a product's right operand lie."""

    source: Source
    start: int
    depth: int
    columns: int
    down: int
    across: int


@dataclass(frozen=True)
class Target:
    streams: int
    alignment: int  # of arrays in the arena, in bytes
    longest_resident_row: int  # a kernel computes longer rows again in each of its sweeps
    # From a reduction's template, results and extent to the length to cut it into, or None.
    reduction_chunk: Callable[[Template, int, int], int | None]
    # An element, by row and column, of a right operand as its GEMM lays that out.
    pack: Callable[[Matrix, Index, Index], Expr] | None = None
    makes_column_partials: bool = False  # its row kernels can reduce columns too
    # Arithmetic that takes less time than storing a large array for a later kernel, and loading it.
    recomputed_cost: int = 0
    hoists_divisions: bool = False  # one in a loop keeps its loads from being issued together
    sums_exponentials_online: bool = False  # its kernels have `merge_exp_sums`
    has_fast_doubles: bool = False  # a few float64 operations take less time than a load
    launches_are_costly: bool = False  # so kernels are packed, and products merged
    keeps_order: bool = False  # no kernel is put off to join a pack, which would keep its operands
    operand_alignment: int = 1  # in bytes, that its products and routines need
    max_arguments: int = 500  # of one launch
    keeps_symbolic_rows: bool = False  # a kernel's own arrays may be sized when it runs
    overlaps_kernels: bool = False  # on one stream, if they have the same clock
    chains: ChainCosts | None = None
    may_chain: Callable[[], bool] = lambda: True  # asked only when a chain would gain
    runs_custom_ops: bool = False
    runs_collectives: bool = False  # by its route, on a stream after the others
    # Why its route cannot take a primitive that has no lowering, or None if it can.
    why_not_routed: Callable[[Primitive], str | None] = lambda primitive: primitive.why_not_lowered
    # A primitive's results as those of routines, and then any `Requirement`s that only those can
    # tell; or None to lower it as usual.
    route: Callable[[Primitive, Sequence[Operand]], Any] = lambda primitive, operands: None
    # The precision in which tensor cores take a generated product of such factors, if they do.
    tensor_cores: Callable[[DType], str | None] = lambda dtype: None


class Launch(NamedTuple):
    nests: tuple[Nest, ...]  # none of which depends on another
    stream: int
    waits: tuple[int, ...]  # launches on other streams that it must wait for
    clock: tuple[int, ...]  # by stream: the last launch that has finished when it starts, or -1

    @property
    def arrays(self) -> list[Source]:
        return list(dict.fromkeys(x for nest in self.nests for x in nest.arrays))

    @property
    def nested(self) -> Nested | None:
        routine = self.nests[0].routine
        return routine if isinstance(routine, Nested) else None

    @property
    def chain(self) -> Chain | None:
        """The chain that it is, if the back end runs that chain's kernels one by one."""
        routine = self.nests[0].routine
        return routine if isinstance(routine, Chain) and not routine.is_kernel else None

    @property
    def nested_arguments(self) -> list[tuple[Source, int]]:
        """The array that each is in, and its offset in bytes."""
        statements = self.nests[0].statements
        operands = [x for x in statements[0].value.args if isinstance(x, Load)]
        return [
            *[(x.target, 0) for x in statements],
            *[(x.source, x.index.constant * x.dtype.size) for x in operands],
        ]

    @property
    def ops(self) -> list[Operation]:
        return list(dict.fromkeys(op for nest in self.nests for op in nest.ops))

    @property
    def kind(self) -> str:
        return self.nests[0].kind if len(self.nests) == 1 else "pack"

    @property
    def extents(self) -> tuple[int, ...]:
        return self.nests[0].extents if len(self.nests) == 1 else (len(self.nests),)


class Stacked(NamedTuple):
    """An array of the arena, which starts where the highest of those below it ends."""

    array: Source
    nbytes: int  # with its padding
    below: tuple[int, ...]  # by their places in `Schedule.stacking`, which are earlier


@dataclass(frozen=True)
class Schedule:
    """With a scope, its launches serve many sizes, and its arena is placed for `sizes`."""

    launches: Sequence[Launch]
    offsets: Mapping[Source, int]  # of the arrays that live in the arena
    arena_bytes: int
    outputs: Sequence[Buffer]
    words: Sequence[Buffer]
    checks: Sequence[tuple[int, str]]  # by code: an instruction's position, and a message
    failure_is_sticky: bool  # no store happens in a step that starts with the last one's status
    scope: Scope | None = None
    stacking: Sequence[Stacked] = ()
    sizes: Sequence[int] = ()  # the symbols' values

    def placed(self, sizes: Sequence[int]) -> tuple[Mapping[Source, int], int]:
        """The arena's offsets and bytes at these values of the symbols."""
        if not self.scope:
            return self.offsets, self.arena_bytes
        offsets: dict[Source, int] = {}
        ends: list[int] = []
        for array, nbytes, below in self.stacking:
            start = offsets[array] = max(map(ends.__getitem__, below)) if below else 0
            ends.append(start + evaluate(nbytes, sizes))
        return offsets, max(ends, default=0)

    def at(self, sizes: Sequence[int]) -> Schedule:
        offsets, arena_bytes = self.placed(sizes)
        return replace(self, offsets=offsets, arena_bytes=arena_bytes, sizes=tuple(sizes))

    def nbytes(self, array: Source) -> int:
        return evaluate(array.size, self.sizes) * array.dtype.size

    def extents(self, launch: Launch) -> tuple[int, ...]:
        return tuple(evaluate(extent, self.sizes) for extent in launch.extents)

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple([evaluate(size, self.sizes) for size in buffer.shape])

    def walk(self, inside: tuple[Launch, ...] = ()) -> Iterator[tuple[Launch, tuple[Launch, ...]]]:
        """Every launch of a kernel, with the branches, loops and chain that it is inside."""
        for launch in self.launches:
            if chain := launch.chain:
                yield from chain.body.walk((*inside, launch))
            elif not launch.nested:
                yield launch, inside
            for part in launch.nested.parts if launch.nested else ():
                yield from part.schedule.walk((*inside, launch))

    @property
    def kernels(self) -> list[Launch]:
        return [launch for launch, _ in self.walk()]

    @property
    def streams(self) -> int:
        return 1 + max((launch.stream for launch in self.launches), default=0)

    @property
    def live_bytes(self) -> int:
        """The most bytes that arena arrays need at once, were the kernels to run one by one."""
        first: dict[Source, int] = {}
        last: dict[Source, int] = {}
        for number, launch in enumerate(self.launches):
            for array in self.offsets.keys() & launch.arrays:
                first.setdefault(array, number)
                last[array] = number
        changes = [0] * (len(self.launches) + 1)
        for array, number in first.items():
            changes[number] += self.nbytes(array)
            changes[last[array] + 1] -= self.nbytes(array)
        return max(itertools.accumulate(changes))

    @property
    def buffers(self) -> list[Buffer]:
        """Every array outside the arena."""
        used = [x for launch in self.launches for x in launch.arrays if isinstance(x, Buffer)]
        return list(dict.fromkeys([*used, *self.outputs, *self.words]))

    def array_sizes(self) -> list[tuple[int, str]]:
        """The bytes of each array that the step makes, with the op that makes it."""
        return [
            (self.nbytes(array), f"the result of {nest.ops[-1]}")
            for launch in self.launches
            for nest in launch.nests
            for array in nest.written
            if nest.ops and not (isinstance(array, Buffer) and array.role is Role.RESIDENT)
        ]


class Place(NamedTuple):
    """Where a body's array is: in one of its routine's results, or after those, operands."""

    argument: int
    offset: int = 0  # in bytes
    stride: int = 0  # from one turn to the next


class Part(NamedTuple):
    schedule: Schedule
    places: Mapping[Source, Place]


@dataclass(eq=False)
class Nested(Routine):
    """A branch or a loop. It stops as soon as its status word shows a failure."""

    name: str
    results: Sequence[tuple[Shape, DType]]  # the last is the bodies' arena
    enter: Part  # sets the carried values and the status word
    bodies: Sequence[Part]  # none, if it is a loop that can have no turn
    is_loop: bool
    is_counted: bool
    count: int | None  # if that is known before the step
    # Numbers of arguments. The first is a branch's predicate, or else a loop's count or condition.
    control: int | None
    status: int | None
    most_turns: int | None  # one more fails with OUT_OF_ROOM
    reverse: bool
    extents = ()
    work = 1 << 30

    @property
    def parts(self) -> list[Part]:
        return [self.enter, *self.bodies]


@dataclass(eq=False)
class Private(Source):
    """An array that each turn of a chain has to itself, in the chain's own arena."""

    size: int
    dtype: DType

    @property
    def alignment(self) -> int:
        return 16


@dataclass(eq=False, kw_only=True)
class Slice(Buffer):
    """`whole`, from `stride` elements further on in each turn of a chain."""

    whole: Source
    stride: int

    @staticmethod
    def of(whole: Source, stride: int) -> Slice:
        return Slice(whole.size, whole.dtype, Role.SLICE, whole=whole, stride=stride)

    @property
    def alignment(self) -> int:
        return math.gcd(self.whole.alignment, self.stride * self.dtype.size)


def whole_of(array: Source) -> Source:
    return array.whole if isinstance(array, Slice) else array


@dataclass(eq=False)
class Chain(Routine):
    """Turns that may run in any order, or at once. Each runs the body's launches one after another.

    With `repeats` it is a whole loop, and each turn runs them once for each row of the loop's stacks.
    """

    turns: int
    body: Schedule
    is_kernel: bool
    repeats: Repeats | None = None
    name = "chain"

    def __post_init__(self) -> None:
        self.nests = [launch.nests[0] for launch in self.body.launches]
        self.extents = (self.turns, self.repeats.times) if self.repeats else (self.turns,)
        self.work = math.prod(self.extents) * sum(nest.work for nest in self.nests)

    def row_stride(self, array: Source) -> int:
        """How many elements an array of the body moves on by in each repeat."""
        whole = whole_of(array)
        return whole.size if self.repeats and isinstance(whole, Buffer) and whole.is_row else 0

    def nest(self) -> Nest:
        def outer(arrays: list[Source]) -> dict[Source, None]:
            return {whole_of(x): None for x in arrays if not isinstance(x, Private)}

        written = outer([x for nest in self.nests for x in nest.written])
        arrays = outer([x for nest in self.nests for x in nest.arrays])
        operands = bundle(*[load(x, Index()) for x in arrays if x not in written])
        results = Loop((), tuple(Assign(x, operands, Index()) for x in written))
        ops = sorted({op for nest in self.nests for op in nest.ops}, key=lambda op: op.id)
        return Nest(Template.CALL, (), (results,), tuple(ops), self.nests[0].why_separate, self)
