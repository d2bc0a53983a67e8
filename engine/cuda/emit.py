"""The nests of one launch as a CUDA kernel, in which each has its own range of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...shape.symbolic import Scope, typical
from ..cache import digest
from ..compiler.c_printer import block, parameters
from ..compiler.jobs import Template
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div
from ..compiler.schedule import Chain, Launch
from .attention import TiledAttention
from .chain import chain_body
from .printer import BUSY_BLOCKS, Body
from .templates import TEMPLATES


class CudaKernel(NamedTuple):
    """Its arguments are the addresses of some arrays, then `scalars`, and then `sizes`."""

    name: str
    source: str
    blocks: int
    threads: int
    scalars: Sequence[Any] = ()
    sizes: Sequence[int] = ()


def _index_type(nest: Nest, sizes: Iterable[int] = ()) -> str:
    lengths = [loop.extent for loop in nest.loops]
    reach = [nest.points, *lengths, *[array.size for array in nest.arrays], *sizes]
    if nest.template in (Template.ROW, Template.COLUMN):
        reach += [nest.points * length for length in lengths]
    for index in nest.indices():
        reach += [index.high, -index.low, *[digit.base.high for digit in index.digits()]]
    # Half the range is kept spare for the threads and tiles that overhang the end.
    return "i32" if all(x < 2**30 for x in reach) else "i64"


class _Functions:
    """A launch's device functions, by their text, so that repeated layers share one."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope
        self.names: dict[str, str] = {}

    def body(self, nest: Nest) -> Body:
        if isinstance(nest.routine, TiledAttention):
            return nest.routine.body(nest)
        if isinstance(nest.routine, Chain):
            return chain_body(nest, nest.routine, lambda *part: self.define(*part)[0])
        return TEMPLATES[nest.template](nest, BUSY_BLOCKS)

    def define(self, nest: Nest, body: Body) -> tuple[str, list[int]]:
        """The function's name, and the sizes that it takes after its arrays."""
        code, sizes = _with_sizes(body.lines, self._scope)
        index = _index_type(nest, sizes.values())
        head = [f"{index} block", "void *shared", *parameters(nest.arrays, nest.written, "")]
        head += [f"{index} {name}" for name in sizes]
        text = "\n".join(block(f"({', '.join(head)})", [f"typedef {index} index;", *code]))
        return self.names.setdefault(text, f"@_part{len(self.names)}"), list(sizes.values())


def _choice(calls: Sequence[str], starts: Sequence[int]) -> list[str]:
    """A binary search for the call whose range holds this block."""
    if len(calls) == 1:
        return list(calls)
    half = len(calls) // 2
    return [
        *block(f"if (blockIdx.x < {starts[half]})", _choice(calls[:half], starts[:half])),
        *block("else", _choice(calls[half:], starts[half:])),
    ]


def _with_sizes(lines: Sequence[str], scope: Scope | None) -> tuple[Sequence[str], dict[str, int]]:
    """The lines, and the parameters that they need for their symbolic sizes."""
    if not scope:
        return lines, {}
    code, sizes = scope.parameters("\n".join(lines))
    return code.split("\n"), sizes


def emit(launch: Launch, scope: Scope | None = None) -> CudaKernel:
    """Its arguments are `launch.arrays`."""
    # Blocks start in order, so those that take longest go first.
    functions = _Functions(scope)
    parts = [(nest, functions.body(nest)) for nest in launch.nests]
    parts.sort(key=lambda part: -typical(part[0].work) / typical(part[1].blocks))
    threads = max(body.threads for _, body in parts)
    *starts, blocks = itertools.accumulate([body.blocks for _, body in parts], initial=0)
    numbers = {array: number for number, array in enumerate(launch.arrays)}
    calls = []
    for (nest, body), start in zip(parts, starts, strict=True):
        function, values = functions.define(nest, body)
        arguments = [f"blockIdx.x - {start}", "shared", *[f"p{numbers[x]}" for x in nest.arrays]]
        arguments += map(str, values)
        # Threads that have left count as arrived at any barrier.
        guard = f"if (threadIdx.x < {body.threads}) " if body.threads < threads else ""
        calls.append(f"{guard}{function}({', '.join(arguments)});")
    vectors = ceil_div(max(body.shared_bytes for _, body in parts), 16)
    shared = f"__shared__ Vector<u32, 4> shared[{vectors}];" if vectors else "void *shared = 0;"
    written = {array for nest in launch.nests for array in nest.written}
    choice, sizes = _with_sizes(_choice(calls, starts), scope)
    signature = ", ".join(
        [*parameters(launch.arrays, written, "__restrict__"), *[f"i64 {name}" for name in sizes]]
    )
    # Without the 1, the assembler spills registers so that more blocks fit at once.
    entry = f'extern "C" __global__ void __launch_bounds__({threads}, 1) @({signature})'
    lines = [f"SCALAR void {name}{text}" for text, name in functions.names.items()]
    source = "\n".join([*lines, *block(entry, [shared, *choice]), ""])
    name = f"{launch.kind}_{digest(source)[:12]}"
    return CudaKernel(name, source.replace("@", name), blocks, threads, (), tuple(sizes.values()))
