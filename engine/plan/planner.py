"""From a graph, its feeds and its fetches to a `Program`. Calls are inlined on the way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...function.branch import If
from ...function.call import Call
from ...function.function import Caller, Function, written_by
from ...function.loop import While
from ...graph.operation import Operation
from ...graph.ops.collectives import AllReduce, Collective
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
    is_initializer,
    is_read_for_caller,
)
from ...graph.ops.tapes import TAPE, TapeAdd, TapePack, TapeRead
from ...graph.ops.views import EnsureShape
from ...graph.primitive import Primitive
from ...graph.tensor import Tensor
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.errors import FailedPreconditionError, InvalidArgumentError
from ...shape.spec import Array, Spec
from .cells import Cell, random_cells, variable_cell
from .control_flow import Branch, Loop, Subprogram
from .dependencies import is_reference, is_variable, order_ops
from .exchange import emit_exchange
from .mixed_precision import MixedPrecision
from .program import Program
from .variable_ssa import VariableSSA

# A numbered value, a variable, or a tape whose slots are known while planning.
Value: TypeAlias = int | Cell | dict[Tensor, Any]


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


def plan_run(
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor | Operation],
    setting: Setting,
    done: Container[Operation] = (),
) -> Program:
    """The program whose inputs are `feeds` and whose outputs are the tensors among `fetches`."""
    for scales in (True, False):
        planner = Planner(setting, scales)
        fed = {tensor: planner.add_input(tensor) for tensor in feeds}
        # Feeding a resource variable changes only a direct fetch of it.
        frame = Frame({x: fed[x] for x in fed if is_reference(x) or not is_variable(x)})
        planner.plan_ops(frame, [fetch for fetch in fetches if fetch not in fed], done)
        if not (planner.mixed and planner.mixed.should_not_have_scaled()):
            break
    tensors = [fetch for fetch in fetches if isinstance(fetch, Tensor)]
    return planner.finish(
        [fed[x] if x in fed else planner.number(frame.values[x], x.op, 0) for x in tensors]
    )


class Planner:
    def __init__(self, setting: Setting, scales: bool = False) -> None:
        self._setting, self._program = setting, Program()
        self._versions = VariableSSA(self._program)
        self.mixed = setting.half and MixedPrecision(
            setting.half,
            self._program,
            self._versions,
            AllReduce(setting.rank, setting.ranks),
            scales,
        )

    def add_input(self, tensor: Tensor) -> int:
        # With no shape, the first run counts as a resize, and nothing is trusted from the graph.
        self._program.inputs.append(
            self._program.add_value(tensor.name, tensor.spec.with_shape(None))
        )
        return self._program.inputs[-1]

    def finish(self, outputs: list[int]) -> Program:
        self._program.outputs = outputs
        if self.mixed:
            self.mixed.adapt_scale()
        self._versions.finish()
        return self._program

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
        """A value as an instruction's operand: a variable is read, and a tape is made real."""
        if isinstance(value, Cell):
            return self._versions.read(value, writes)
        if isinstance(value, dict):
            contents = [self.number(content, op, writes) for content in value.values()]
            return self._program.emit(TapePack(tuple(value)), op, contents, TAPE)[0]
        return value

    def _operands(self, visit: Visit) -> list[int]:
        return [self.number(visit.frame.values[x], visit.op, visit.writes) for x in visit.op.inputs]

    def _emit(self, primitive: Primitive, op: Operation, operands: list[int]) -> Sequence[int]:
        return self._program.emit(primitive, op, operands, *[y.spec for y in op.results])

    def _plan(self, primitive: Primitive, visit: Visit) -> Sequence[Value | None]:
        for kind in type(primitive).__mro__:
            if kind in _RULES:
                return _RULES[kind](self, primitive, visit)
        operands = self._operands(visit)
        if primitive.forwards:
            return operands
        if self.mixed and self.mixed.takes(primitive, visit.op):
            return self.mixed.product(primitive, visit.op, operands)
        if primitive.can_fail([x.dtype for x in visit.op.inputs]):
            self._versions.store(visit.writes)  # what it waited for has happened, even if it fails
        return self._emit(primitive, visit.op, operands)

    # State

    def _unfed(self, placeholder: Placeholder, visit: Visit) -> Sequence[Value]:
        raise visit.op.error(
            InvalidArgumentError, f"needs a value of {visit.op.results[0].spec} to be fed"
        )

    def _random_state(self, state: RandomState, visit: Visit) -> Sequence[Value]:
        key, count = random_cells(visit.op, state.seed, visit.frame.callers)
        results = [self._versions.read(key, 0), self._versions.latest(count)]
        if (
            rank := self._setting.rank
        ):  # the stored key is left alone, so that one checkpoint suits every rank
            offset = self._program.constant(visit.op, np.array(mix("rank", rank), np.uint64))
            (results[0],) = self._program.emit(ADD, visit.op, [results[0], offset], key.spec)
        self._versions.write(
            count,
            visit.op,
            [self._program.constant(visit.op, np.ones((), np.uint64))],
            Accumulate(),
        )
        return results

    def _read(self, read: ReadVariableOp, visit: Visit) -> Sequence[Value]:
        return (
            [visit.frame.values[visit.op.inputs[0]]] if read.for_caller else self._operands(visit)
        )

    def _finish_reads(self, visit: Visit) -> None:
        """Make the reads that were left for this caller. Its gradient then gets the same values."""
        for x in filter(is_read_for_caller, visit.op.inputs):
            visit.frame.values[x] = self.number(visit.frame.values[x], visit.op, visit.writes)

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
            only_if = self.mixed.may_write(operands)
        elif self.mixed:
            self.mixed.note_unskippable_write()
        visit.writes |= self._versions.write(cell, visit.op, operands, write.update, only_if)
        return []

    def _callback(self, callback: PyFunc, visit: Visit) -> Sequence[Value]:
        operands = self._operands(visit)
        self._versions.share_cells()
        return self._emit(callback, visit.op, operands)

    def _collective(self, collective: Collective, visit: Visit) -> Sequence[Value]:
        if (collective.rank, collective.ranks) != (self._setting.rank, self._setting.ranks):
            place = f"rank {collective.rank} of {collective.ranks}"
            raise visit.op.error(
                FailedPreconditionError, f"was built for {place}, which this is not"
            )
        (x,) = self._operands(visit)
        return [emit_exchange(self._program, collective, visit.op, x, visit.op.inputs[0].spec)]

    # Functions

    def _written_cells(self, caller: Caller, visit: Visit) -> list[Cell]:
        return list(
            dict.fromkeys(
                self._cell(handle, visit) for handle in written_by(caller, visit.op.inputs)
            )
        )

    def _plan_body(
        self, function: Function, frame: Frame, wanted: Sequence[Tensor | Operation]
    ) -> int:
        """Plan what is wanted and the function's control outputs. Returns the writes so far."""
        self.plan_ops(frame, [*wanted, *function.control_outputs])
        return functools.reduce(int.__or__, frame.after.values(), frame.inherited)

    def _call(self, call: Call, visit: Visit) -> Sequence[Value | None]:
        op, function = visit.op, call.f
        self._finish_reads(visit)
        for cell in self._written_cells(call, visit):
            visit.writes |= self._versions.writes_so_far(cell)
        inner = Frame({}, (*visit.frame.callers, op), visit.writes)
        for parameter, x in zip(function.inputs, op.inputs, strict=True):
            value = visit.frame.values[x]
            if isinstance(value, int) and parameter.dims is not None and parameter.dims != x.dims:
                # The body may rely on a shape that the caller's could not vouch for.
                (value,) = self._program.emit(
                    EnsureShape(parameter.dims), op, [value], parameter.spec
                )
            inner.values[parameter] = value
        used = [y in visit.frame.used for y in op.results]
        outputs = [y for y, is_used in zip(function.outputs, used, strict=False) if is_used]
        slots = list(call.taped) if used[-1] else []
        effects = [
            effect
            for effect in function.operations
            if effect.primitive.is_stateful and not is_initializer(effect)
        ]
        visit.writes = self._plan_body(function, inner, [*outputs, *slots, *effects])

        def result(y: Tensor) -> Value:
            value = inner.values[y]
            return self.number(value, op, inner.inherited) if isinstance(value, Cell) else value

        return [
            *[result(y) if y in outputs else None for y in function.outputs],
            {y: result(y) for y in slots},
        ]

    def _control_flow(self, caller: If | While, visit: Visit) -> Sequence[Value]:
        op, written = visit.op, self._written_cells(caller, visit)
        self._finish_reads(visit)
        if self.mixed and written:
            self.mixed.note_unskippable_write()
        carried = caller.carried + caller.scanned if isinstance(caller, While) else 0
        operands: list[int] = []
        bound: list[Cell | int] = []  # for each input, a variable or its place among the operands
        for x in op.inputs:
            value = visit.frame.values[x]
            bound.append(value if isinstance(value, Cell) and value in written else len(operands))
            if isinstance(bound[-1], int):
                operands.append(self.number(value, op, visit.writes))
        constants = {
            n: self._program.tensors[v].spec.value for n, v in enumerate(operands) if n >= carried
        }
        bodies = [
            self._subprogram(function, arguments, constants, caller, visit)
            for function, arguments in caller.bindings(bound)
        ]
        shares = any(function.shares_variables for function in caller.functions)
        if shares:
            self._versions.share_cells()
        self._versions.store(visit.writes)
        record: Primitive = Branch(bodies, written, shares)
        if isinstance(caller, While):
            record = Loop(bodies, written, shares, caller.carried, caller.scanned, caller.reverse)
        results = self._emit(record, op, operands)
        for cell in written:
            visit.writes |= self._versions.written_in_place(cell)
        return results

    def _subprogram(
        self,
        function: Function,
        arguments: Sequence[Cell | int],
        constants: dict[int, Array],
        caller: Caller,
        visit: Visit,
    ) -> Subprogram:
        """A body as a program of its own, whose last output is its tape."""
        planner, operands = Planner(self._setting), []
        frame = Frame({}, (*visit.frame.callers, visit.op))
        for parameter, argument in zip(function.inputs, arguments, strict=True):
            if isinstance(argument, Cell):
                frame.values[parameter] = argument
            elif constants.get(argument) is not None and not self._setting.constants_may_change:
                frame.values[parameter] = planner._program.constant(
                    parameter.op, constants[argument]
                )
            else:
                frame.values[parameter] = planner.add_input(parameter)
                operands.append(argument)
        is_taped = visit.op.results[-1] in visit.frame.used
        slots = [slot for slot in caller.taped if is_taped and slot.graph is function.body]
        planner._plan_body(function, frame, [*function.outputs, *slots])
        results = [frame.values[y] for y in function.outputs]
        results.append({slot: frame.values[slot] for slot in slots})
        return Subprogram(
            planner.finish([planner.number(y, visit.op, 0) for y in results]), operands, is_taped
        )

    # Tapes. Those of inlined calls never exist at run time.

    def _tape_pack(self, pack: TapePack, visit: Visit) -> Sequence[Value]:
        return [
            dict(zip(pack.slots, [visit.frame.values[x] for x in visit.op.inputs], strict=True))
        ]

    def _tape_read(self, read: TapeRead, visit: Visit) -> Sequence[Value]:
        tape, *default = [visit.frame.values[x] for x in visit.op.inputs]
        if isinstance(tape, dict):
            return [tape.get(read.slot, *default)]
        return self._emit(read, visit.op, self._operands(visit))

    def _tape_add(self, add: TapeAdd, visit: Visit) -> Sequence[Value]:
        def added(a: Value, b: Value, spec: Spec) -> Value:
            if isinstance(a, dict) and isinstance(b, dict):
                return a | b | {slot: added(a[slot], b[slot], slot.spec) for slot in a if slot in b}
            operands = [self.number(x, visit.op, visit.writes) for x in (a, b)]
            primitive = add if spec.dtype is dtypes.tape else ADD
            return self._program.emit(primitive, visit.op, operands, spec)[0]

        a, b = (visit.frame.values[x] for x in visit.op.inputs)
        return [added(a, b, TAPE)]


# The primitives that are planned in a way of their own. Any other becomes one instruction.
_RULES: dict[type, Callable[[Planner, Any, Visit], Sequence[Value | None]]] = {
    Const: lambda planner, const, visit: [planner._program.constant(visit.op, const.value)],
    Placeholder: Planner._unfed,
    NoOp: lambda planner, nothing, visit: [],
    VarHandleOp: lambda planner, handle, visit: [variable_cell(visit.op)],
    ReadVariableOp: Planner._read,
    AssignVariableOp: Planner._assign,
    RandomState: Planner._random_state,
    PyFunc: Planner._callback,
    Collective: Planner._collective,
    Call: Planner._call,
    If: Planner._control_flow,
    While: Planner._control_flow,
    TapePack: Planner._tape_pack,
    TapeRead: Planner._tape_read,
    TapeAdd: Planner._tape_add,
}
