"""A chain as one kernel. A block takes a turn through the chain's nests, with a barrier after each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...graph.ir.expr import Source
from ...graph.ir.index import Index
from ...shape.dtypes import DType
from ..compiler.c_printer import block, storage_type
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import round_up
from ..compiler.schedule import Chain, Private, Slice, whole_of
from .printer import THREADS, Body
from .templates import TEMPLATES

_WIDEST_VECTOR = 8  # elements
_MOST_COPIES = 1.5  # of each function, on average, up to which every step is inlined


@dataclass(eq=False)
class _Shifted(Source):
    size: int
    dtype: DType
    array: Source
    offset: int

    @property
    def alignment(self) -> int:
        return min(self.array.alignment, _WIDEST_VECTOR * self.dtype.size)


def _from_zero(nest: Nest) -> Nest:
    """With each array taken from where its accesses start, so that a recurrence's steps are alike."""
    offsets = nest.offsets()

    @functools.cache
    def shifted(array: Source) -> _Shifted:
        offset = max(offsets[array], 0) // _WIDEST_VECTOR * _WIDEST_VECTOR
        return _Shifted(array.size, array.dtype, array, offset)

    def place(array: Source, index: Index) -> tuple[Source, Index]:
        return shifted(array), index - shifted(array).offset

    return nest.moved(place)


class _Step(NamedTuple):
    function: str
    body: Body
    types: list[str]
    addresses: list[str]

    @property
    def key(self) -> tuple[str, int, int]:
        return self.function, self.body.blocks, self.body.threads

    def call(self, arguments: list[str]) -> list[str]:
        blocks, threads = self.body.blocks, self.body.threads
        guard = f"if (threadIdx.x < {threads}) " if threads < THREADS else ""
        call = f"{guard}{self.function}({', '.join(['part', 'shared', *arguments])});"
        return [
            "#pragma unroll 1",
            *block(f"for (index part = 0; part < {blocks}; part++)", [call]),
        ]


def _shared_steps(steps: list[_Step]) -> list[str]:
    """Each function is inlined just once, at a label that all of its steps jump to."""
    labels: dict[tuple[str, int, int], str] = {}
    declarations, cases, calls = [], [], []
    for number, step in enumerate(steps):
        is_new = step.key not in labels
        label = labels.setdefault(step.key, f"nest{number}")
        names = [f"{label}_{n}" for n in range(len(step.addresses))]
        settings = [f"{name} = {x};" for name, x in zip(names, step.addresses, strict=True)]
        cases.append(" ".join([f"case {number}:", *settings, f"goto {label};"]))
        if is_new:
            declarations += [f"{x}{name};" for x, name in zip(step.types, names, strict=True)]
            calls += [f"{label}:", *step.call(names), "break;"]
    turn = [*declarations, *block("switch (step)", cases + calls), "__syncthreads();"]
    return ["#pragma unroll 1", *block(f"for (int step = 0; step < {len(steps)}; step++)", turn)]


def chain_body(whole: Nest, chain: Chain, define: Callable[[Nest, Body], str]) -> Body:
    """`define` makes a device function of a body, and names it. Equal bodies get one name."""
    steps = [(x, TEMPLATES[x.template](x, 1)) for x in map(_from_zero, chain.nests)]
    staging = round_up(max(body.shared_bytes for _, body in steps), 16)
    numbers = {array: number for number, array in enumerate(whole.arrays)}

    def pointer(nest: Nest, x: Source) -> str:
        return f"{'' if x in nest.written else 'const '}{storage_type(x.dtype)} *"

    def address(x: Source) -> str:
        assert isinstance(x, _Shifted)
        if isinstance(x.array, Private):
            start = f"(char *)shared + {staging + chain.body.offsets[x.array]}"
            return f"({storage_type(x.dtype)} *)({start}) + {x.offset}"
        stride = x.array.stride if isinstance(x.array, Slice) else 0
        rows = f" + (i64)row * {size}" if (size := chain.row_stride(x.array)) else ""
        return f"p{numbers[whole_of(x.array)]}{rows} + (block * {stride} + {x.offset})"

    made = [
        _Step(
            define(nest, body),
            body,
            [pointer(nest, x) for x in nest.arrays],
            list(map(address, nest.arrays)),
        )
        for nest, body in steps
    ]
    # Out of a loop over steps the assembler hoists the addresses of all, and may then spill them.
    if len(made) <= _MOST_COPIES * len({x.key for x in made}):
        lines = [line for x in made for line in (*x.call(x.addresses), "__syncthreads();")]
    else:
        lines = _shared_steps(made)
    if chain.repeats:
        times, reverse = chain.repeats
        turns = f"{times} - 1; row >= 0; row--" if reverse else f"0; row < {times}; row++"
        lines = ["#pragma unroll 1", *block(f"for (index row = {turns})", lines)]
    return Body(lines, chain.turns, THREADS, staging + chain.body.arena_bytes)
