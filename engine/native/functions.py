"""Generated C functions, which take all their arguments from slots of the step's table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ir.expr import Source
from ...shape.symbolic import Scope, is_zero
from ..cache import digest
from ..compiler.c_printer import block, storage_type
from .printer import CPrinter

KERNEL_BYTES, CHAIN_BYTES = 3 << 20, 3 << 20  # of a thread's scratch, for kernels and for turns
SCRATCH_BYTES = KERNEL_BYTES + CHAIN_BYTES
_WORK_PER_THREAD = 40_000  # in `Nest.work`; with less, handing a part over costs more than it saves


class Function(NamedTuple):
    name: str
    source: str
    is_library: bool = False  # it is built by itself, and never unloaded
    calls_lapack: bool = False  # whose threads a fork must not interrupt


Argument = Source | Function | int  # an array or a function goes by its address


class CKernel(NamedTuple):
    """What the runtime calls with a range of independent units of work."""

    function: Function
    arguments: Sequence[Argument]
    units: int
    work: int

    @property
    def functions(self) -> list[Function]:
        return [self.function, *[x for x in self.arguments if isinstance(x, Function)]]


def useful_threads(threads: int, work: int) -> int:
    return max(1, min(threads, work // _WORK_PER_THREAD))


def define(
    kind: str, parameters: str, body: Sequence[str], printer: CPrinter, scope: Scope | None
) -> tuple[Function, list[Argument]]:
    """A function of the lines that `printer` has made, and what its slots are to hold."""
    arguments: list[Argument] = []

    def slot(argument: Argument) -> str:
        arguments.append(argument)
        return f"table[slots[{len(arguments) - 1}]]"

    numbers = {name: value for value, name in printer.numbers.items()}
    if scope:
        code, sizes = scope.parameters("\n".join(body))
        body, numbers = code.split("\n"), numbers | sizes
    lines = []
    for array in printer.nest.arrays:
        pointer = (
            f"{'' if array in printer.nest.written else 'const '}{storage_type(array.dtype)} *"
        )
        address, offset = f"({pointer}){slot(array)}", printer.offsets.get(array, 0)
        if not is_zero(offset):
            address += f" + (index_t){slot(offset)}"
        lines.append(f"{pointer}restrict {printer.names[array]} = {address};")
    lines += [f"const index_t {name} = (index_t){slot(value)};" for name, value in numbers.items()]
    checks = list(enumerate(printer.requirements))
    lines += [f"i32 failed{n} = 0;" for n, _ in checks]
    lines += body
    lines += [
        f"if (failed{n}) record_failure({printer.names[x.target]}, (index_t){slot(x.code)});"
        for n, x in checks
    ]
    text = "\n".join(block(f"(void *const *table, const i64 *slots, {parameters})", lines))
    name = f"{kind}_{digest(text)[:20]}"
    return Function(name, f"void {name}{text}\n"), arguments
