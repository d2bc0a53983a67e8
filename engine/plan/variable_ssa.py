"""Turning reads and writes of variables into plain values.

A write makes a new version of its variable, and a read is the version that the last write among
its ancestors made. The ancestors of an op are a bit set over writes. A version is stored in the
variable's cell only when the program ends, or before an op that could observe the difference.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...graph.operation import Operation
from ...graph.ops.effects import PyFunc
from ...graph.ops.pointwise import SELECT
from ...graph.ops.scattering import ScatterRows
from ...graph.ops.views import EnsureShape
from ...graph.primitive import Primitive
from ...shape import dtypes
from .cells import Cell, IsInitialized, ReadResizable, Snapshot, Store, WriteResizable
from .control_flow import ControlFlow, touched_variables
from .program import Instruction, Program


@dataclass
class _History:
    tensor: int  # the variable itself, if its shape is fixed
    start: int | None = None  # its value when the program starts
    latest: int | None = None  # None: whatever the cell holds
    writes: int = 0
    is_assigned: bool = False  # whether it certainly has a value by now
    versions: dict[int, int] = field(default_factory=dict)  # by the write's bit number


class VariableSSA:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._histories: dict[Cell, _History] = {}
        self._unstored: dict[int, tuple[Cell, Operation]] = {}  # by the write's bit number
        # The versions that differ in only some rows from what their cell holds, and how to store them.
        self._row_stores: dict[int, tuple[Store, Sequence[int]]] = {}
        self._prologue: list[Instruction] = []
        self._count = 0

    def _history(self, cell: Cell) -> _History:
        if cell not in self._histories:
            tensor = -1
            if cell.is_fixed:
                tensor = self._program.add_value(f"{cell.op.name}:0", cell.spec, is_variable=True)
                self._program.cells[tensor] = cell
            self._histories[cell] = _History(tensor)
        return self._histories[cell]

    def tensor(self, cell: Cell) -> int:
        """The variable itself, as an operand of an instruction whose bodies touch it."""
        return self._history(cell).tensor

    def _snapshot(self, cell: Cell) -> int:
        if not cell.is_fixed:
            return self._program.emit(ReadResizable(cell), cell.op, [], cell.spec)[0]
        return self._program.emit(Snapshot(), cell.op, [self._history(cell).tensor], cell.spec)[0]

    def read(self, cell: Cell, ancestors: int) -> int:
        history = self._history(cell)
        if seen := ancestors & history.writes:
            if not history.is_assigned:
                self._program.needs_initialized.append(cell)
            return history.versions[seen.bit_length() - 1]
        if history.start is None:
            history.start = self._snapshot(cell)
            self._prologue.append(self._program.instructions.pop())
            self._program.needs_initialized.append(cell)
        return history.start

    def is_initialized(self, cell: Cell, op: Operation, ancestors: int) -> int:
        self.store(ancestors)
        asking = IsInitialized(cell)
        return self._program.emit(asking, op, [], asking.infer())[0]

    def writes_so_far(self, cell: Cell) -> int:
        return self._history(cell).writes

    def latest(self, cell: Cell) -> int:
        """The value after every write so far."""
        history = self._history(cell)
        if history.latest is None:
            history.latest = self._snapshot(cell)
        if not history.is_assigned:
            self._program.needs_initialized.append(cell)
        return history.latest

    def write(
        self,
        cell: Cell,
        op: Operation,
        operands: Sequence[int],
        update: Primitive | None,
        only_if: int | None = None,
    ) -> int:
        """Make a new version, which is the last one again unless `only_if`. Returns the write's bit."""
        history = self._history(cell)
        if update:
            (value,) = self._program.emit(update, op, [self.latest(cell), *operands], cell.spec)
        else:
            (value,) = self._program.emit(EnsureShape(cell.spec.shape), op, [*operands], cell.spec)
        if (
            isinstance(update, ScatterRows)
            and cell.spec.dtype not in dtypes.HALVES
            and all(other != cell for other, _ in self._unstored.values())
        ):
            self._row_stores[value] = Store(cell, update), operands
        if only_if is not None:
            (value,) = self._program.emit(
                SELECT, op, [only_if, value, self.latest(cell)], cell.spec
            )
        self._unstored[self._count] = cell, op
        history.is_assigned = True
        return self._record(cell, value)

    def written_in_place(self, cell: Cell) -> int:
        """Note that the last instruction may have written the cell itself. Returns a write's bit."""
        return self._record(cell, self._snapshot(cell))

    def _record(self, cell: Cell, value: int) -> int:
        history = self._history(cell)
        history.latest = history.versions[self._count] = value
        history.writes |= 1 << self._count
        self._count += 1
        return 1 << (self._count - 1)

    def store(self, ancestors: int = -1) -> None:
        """Bring cells up to date with the writes among `ancestors`, by default all."""
        if not ancestors:
            return
        due = {
            cell: (bit, op) for bit, (cell, op) in self._unstored.items() if ancestors >> bit & 1
        }
        for cell, (bit, op) in due.items():
            history = self._history(cell)
            if cell.is_fixed:
                value = history.versions[bit]
                store, operands = self._row_stores.get(value, (Store(cell), [value]))
                self._program.emit(store, op, [history.tensor, *operands])
            else:
                self._program.emit(WriteResizable(cell), op, [history.versions[bit]])
        self._unstored = {
            bit: write
            for bit, write in self._unstored.items()
            if write[0] not in due or bit > due[write[0]][0]
        }

    def share_cells(self) -> None:
        """Let the next instruction, or other threads, use the cells. Later updates build on theirs."""
        self.store()
        for history in self._histories.values():
            history.latest = None

    def finish(self) -> None:
        self.store()
        self._program.instructions[:0] = self._prologue
        _drop_unused(self._program, ScatterRows)
        _drop_needless_snapshots(self._program)


def _drop_needless_snapshots(program: Program) -> None:
    """Let instructions read a variable itself, where they are done with it before it changes."""
    changes: dict[int | None, list[int]] = defaultdict(list)  # positions, by variable or for all
    for position, instruction in enumerate(program.instructions):
        for variable in touched_variables(instruction):
            changes[variable].append(position)
        primitive = instruction.primitive
        if isinstance(primitive, PyFunc) or (
            isinstance(primitive, ControlFlow) and primitive.shares_variables
        ):
            changes[None].append(position)
    end = len(program.instructions) + 1
    copies: dict[int, tuple[int, int]] = {}  # a snapshot's variable, and where that next changes

    def source(value: int, read_until: int) -> int:
        variable, change = copies.get(value, (value, end))
        return variable if read_until < change else value

    for position, instruction in enumerate(program.instructions):
        primitive, inputs, outputs, *_ = instruction
        if isinstance(primitive, Snapshot):
            lists = [changes[inputs[0]], changes[None]]
            following = [
                at for found in lists for at in found[bisect.bisect(found, position) :][:1]
            ]
            copies[outputs[0]] = inputs[0], min(following, default=end)
        elif not copies.keys().isdisjoint(inputs):
            # A view goes on reading its operand for as long as its result lives.
            until = end - 1 if primitive.is_view else position
            direct = tuple(source(value, until) for value in inputs)
            program.instructions[position] = instruction._replace(inputs=direct)
    program.outputs = [source(value, end - 1) for value in program.outputs]
    _drop_unused(program, Snapshot)


def _drop_unused(program: Program, kind: type[Primitive]) -> None:
    used = {
        *program.outputs,
        *[value for instruction in program.instructions for value in instruction.inputs],
    }
    program.instructions = [
        instruction
        for instruction in program.instructions
        if not isinstance(instruction.primitive, kind) or instruction.outputs[0] in used
    ]
