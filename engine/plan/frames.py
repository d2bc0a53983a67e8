"""Planning the ops of one graph at one call site: all but those that have bodies."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.collectives import AllReduce, Collective
from ...graph.ops.complex_numbers import Complex, ComplexParts
from ...graph.ops.constants import Const, Placeholder
from ...graph.ops.control import NoOp
from ...graph.ops.effects import PyFunc
from ...graph.ops.pointwise import ADD
from ...graph.ops.random import RandomState, mix
from ...graph.ops.state import (
    Accumulate,
    AssignVariableOp,
    ReadVariableOp,
    VarHandleOp,
    VarIsInitializedOp,
)
from ...graph.ops.tapes import TapePack, TapeRead, TapeStack, TapeUnstack
from ...graph.ops.tensor_arrays import ArrayRead, ArrayWrite
from ...graph.primitive import Primitive
from ...graph.tensor import Tensor
from ...shape.dtypes import DType
from ...shape.errors import FailedPreconditionError, InvalidArgumentError
from ...shape.spec import Spec
from .cells import Cell, random_cells, variable_cell
from .dependencies import is_variable, order_ops
from .exchange import emit_exchange
from .mixed_precision import MixedPrecision
from .program import Program, TensorInfo
from .tapes import IMAG, REAL, TAPE_RULES, Tape, Tapes, parts_of
from .variable_ssa import VariableSSA

# A numbered value, a variable, or the parts of a tape or of a complex value.
Value: TypeAlias = int | Cell | Tape


@dataclass
class Frame:
    """The values of one graph's tensors, at one call site."""

    values: dict[Tensor, Value] = field(default_factory=dict)
    callers: tuple[Operation, ...] = ()
    inherited: int = 0  # the writes that come before every op of the frame
    after: dict[Operation, int] = field(default_factory=dict)  # the writes up to each op's own
    used: set[Tensor] = field(default_factory=set)


@dataclass
class Visit:
    """An op being planned. `writes` starts as those among its ancestors, and gains its own."""

    op: Operation
    frame: Frame
    writes: int


@dataclass(frozen=True)
class Setting:
    """All but the graph that a program depends on."""

    half: DType | None = None  # what mixed precision narrows products to
    rank: int = 0
    ranks: int = 1
    constants_may_change: bool = False  # if not, bodies get copies of them
    lane: int = 0


class FramePlanner:
    def __init__(self, setting: Setting, scales: bool = False) -> None:
        self.setting, self.program = setting, Program()
        self.scales, self.has_tapes = scales, False
        self.versions = VariableSSA(self.program)
        self.mixed: MixedPrecision | None = None
        if setting.half:
            total = AllReduce(setting.rank, setting.ranks)
            self.mixed = MixedPrecision(setting.half, self.program, self.versions, total, scales)

    def add_input(self, name: str, spec: Spec) -> int:
        # With no shape, the first run counts as a resize, and nothing is trusted from the graph.
        info = TensorInfo(name, spec.with_shape(None), declared=spec.shape)
        self.program.inputs.append(len(self.program.tensors))
        self.program.tensors.append(info)
        return self.program.inputs[-1]

    def finish(self, outputs: list[int]) -> Program:
        self.program.outputs = outputs
        self.versions.finish()
        return self.program

    def plan_ops(
        self, frame: Frame, fetches: Sequence[Tensor | Operation], done: Container[Operation] = ()
    ) -> None:
        given = set(frame.values)
        order = order_ops(fetches, given, done)
        frame.used = {x for op in order for x in op.inputs} | {
            x for x in fetches if isinstance(x, Tensor)
        }
        for op, sources in order.items():
            visit = Visit(op, frame, frame.inherited)
            for source in sources:
                visit.writes |= frame.after[source]
            results = self._plan(op.primitive, visit)
            frame.after[op] = visit.writes
            for tensor, value in zip(op.results, results, strict=True):
                if tensor not in given and value is not None:
                    frame.values[tensor] = value

    def number(self, value: Value, op: Operation, writes: int) -> int:
        """A value as an instruction's operand: a variable is read, and complex parts are joined."""
        if isinstance(value, dict) and REAL in value:
            return self.program.apply(Complex(), op, [value[REAL], value[IMAG]])[0]
        if isinstance(value, dict):
            raise op.error(InvalidArgumentError, "cannot compute with the flow of a TensorArray")
        return self.versions.read(value, writes) if isinstance(value, Cell) else value

    def parts(self, value: Value, op: Operation, writes: int) -> Tape:
        """A value as the operands that stand for it."""
        if isinstance(value, dict):
            return parts_of(Tapes(self.program, op).settled(value))
        spec = self.program.spec(whole := self.number(value, op, writes))
        if not spec.dtype.is_complex:
            return {(): whole}
        if spec.value is None or self.setting.constants_may_change:
            both = self.program.apply(ComplexParts(), op, [whole])
        else:
            both = tuple(
                self.program.constant(op, x) for x in ComplexParts().reference(np, spec.value)
            )
        return dict(zip((REAL, IMAG), both, strict=True))

    def _tape_op(self, primitive: Primitive, visit: Visit) -> Sequence[Value]:
        self.has_tapes = True
        keeps_parts = isinstance(primitive, TapePack | TapeRead | TapeStack | TapeUnstack)

        def operand(x: Tensor) -> int | Tape:
            value = visit.frame.values[x]
            if x.dtype.is_complex and keeps_parts:
                return self.parts(value, visit.op, visit.writes)
            is_tape = isinstance(value, dict) and not x.dtype.is_complex
            return value if is_tape else self.number(value, visit.op, visit.writes)  # type: ignore[return-value]

        operands = list(map(operand, visit.op.inputs))
        if isinstance(primitive, ArrayRead | ArrayWrite):
            self.versions.store(visit.writes)  # as for any other check
        return [TAPE_RULES[type(primitive)](Tapes(self.program, visit.op), primitive, *operands)]

    def _complex(self, joining: Complex, visit: Visit) -> Sequence[Value]:
        self.has_tapes = True  # so that a part which nothing reads is pruned
        return [dict(zip((REAL, IMAG), self._operands(visit), strict=True))]

    def _complex_parts(self, parting: ComplexParts, visit: Visit) -> Sequence[Value]:
        found = self.parts(visit.frame.values[visit.op.inputs[0]], visit.op, visit.writes)
        return found[REAL], found[IMAG]

    def _operands(self, visit: Visit) -> list[int]:
        return [self.number(visit.frame.values[x], visit.op, visit.writes) for x in visit.op.inputs]

    def _emit(self, primitive: Primitive, op: Operation, operands: list[int]) -> Sequence[int]:
        return self.program.emit(primitive, op, operands, *[y.spec for y in op.results])

    def _plan(self, primitive: Primitive, visit: Visit) -> Sequence[Value | None]:
        for kind in type(primitive).__mro__:
            if kind in _RULES:
                return _RULES[kind](self, primitive, visit)
        if primitive.forwards:
            values = [visit.frame.values[x] for x in visit.op.inputs]
            return [
                x if isinstance(x, dict) else self.number(x, visit.op, visit.writes) for x in values
            ]
        operands = self._operands(visit)
        if self.mixed and self.mixed.takes(primitive, visit.op):
            return self.mixed.product(primitive, visit.op, operands)
        if primitive.can_fail([x.dtype for x in visit.op.inputs]):
            self.versions.store(visit.writes)  # what it waited for has happened, even if it fails
        return self._emit(primitive, visit.op, operands)

    # State

    def _unfed(self, placeholder: Placeholder, visit: Visit) -> Sequence[Value]:
        raise visit.op.error(
            InvalidArgumentError, f"needs a value of {visit.op.results[0].spec} to be fed"
        )

    def _random_state(self, state: RandomState, visit: Visit) -> Sequence[Value]:
        key, count = random_cells(visit.op, state.seed, visit.frame.callers)
        results = [self.versions.read(key, 0), self.versions.latest(count)]
        # The stored key is left alone, so that one checkpoint suits every rank.
        rank, lane = self.setting.rank, self.setting.lane
        if rank or lane:
            place = mix("lane", rank, lane) if lane else mix("rank", rank)
            offset = self.program.constant(visit.op, np.array(place, np.uint64))
            (results[0],) = self.program.emit(ADD, visit.op, [results[0], offset], key.spec)
        self.versions.write(
            count,
            visit.op,
            [self.program.constant(visit.op, np.ones((), np.uint64))],
            Accumulate(),
        )
        return results

    def _read(self, read: ReadVariableOp, visit: Visit) -> Sequence[Value]:
        return (
            [visit.frame.values[visit.op.inputs[0]]] if read.for_caller else self._operands(visit)
        )

    def _cell(self, handle: Tensor, visit: Visit) -> Cell:
        found = visit.frame.values.get(handle)
        if found is None and is_variable(handle):  # it is inside a function
            return variable_cell(handle.op)
        if not isinstance(found, Cell):
            raise visit.op.error(
                InvalidArgumentError, f"writes to '{handle.name}', which is no variable"
            )
        return found

    def _assign(self, write: AssignVariableOp, visit: Visit) -> Sequence[Value]:
        handle, *values = visit.op.inputs
        operands = [self.number(visit.frame.values[x], visit.op, visit.writes) for x in values]
        cell = self._cell(handle, visit)
        only_if = None
        if self.mixed and cell.is_fixed and not write.initializes:
            only_if = self.mixed.may_write(visit.op, operands)
        elif self.mixed:
            self.mixed.note_unskippable_write()
        visit.writes |= self.versions.write(cell, visit.op, operands, write.update, only_if)
        return []

    def _is_initialized(self, asking: VarIsInitializedOp, visit: Visit) -> Sequence[Value]:
        cell = self._cell(visit.op.inputs[0], visit)
        return [self.versions.is_initialized(cell, visit.op, visit.writes)]

    def _callback(self, callback: PyFunc, visit: Visit) -> Sequence[Value]:
        operands = self._operands(visit)
        self.versions.share_cells()
        return self._emit(callback, visit.op, operands)

    def _collective(self, collective: Collective, visit: Visit) -> Sequence[Value]:
        if (collective.rank, collective.ranks) != (self.setting.rank, self.setting.ranks):
            place = f"rank {collective.rank} of {collective.ranks}"
            raise visit.op.error(
                FailedPreconditionError, f"was built for {place}, which this is not"
            )
        (x,) = self._operands(visit)
        return [emit_exchange(self.program, collective, visit.op, x, visit.op.inputs[0].spec)]


# The primitives that are planned in a way of their own. Any other becomes one instruction.
_RULES: dict[type, Callable[[FramePlanner, Any, Visit], Sequence[Value | None]]] = {
    Const: lambda planner, const, visit: [planner.program.constant(visit.op, const.value)],
    Placeholder: FramePlanner._unfed,
    NoOp: lambda planner, nothing, visit: [],
    VarHandleOp: lambda planner, handle, visit: [variable_cell(visit.op)],
    ReadVariableOp: FramePlanner._read,
    AssignVariableOp: FramePlanner._assign,
    RandomState: FramePlanner._random_state,
    VarIsInitializedOp: FramePlanner._is_initialized,
    Complex: FramePlanner._complex,
    ComplexParts: FramePlanner._complex_parts,
    PyFunc: FramePlanner._callback,
    Collective: FramePlanner._collective,
    **dict.fromkeys(TAPE_RULES, FramePlanner._tape_op),
}
