"""From a graph, its feeds and its fetches to a `Program`. Calls are inlined on the way, and so is a
branch whose predicate follows from fed scalars.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...function.branch import If
from ...function.call import Call
from ...function.function import Caller, Function, written_by
from ...function.loop import While
from ...graph.operation import Operation
from ...graph.ops.pointwise import ADD, AND
from ...graph.ops.state import is_initializer, is_read_for_caller
from ...graph.ops.views import EnsureShape
from ...graph.primitive import Primitive
from ...graph.tensor import Tensor
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from .assumptions import Assumptions, Fed
from .cells import Cell
from .control_flow import Branch, ControlFlow, Loop
from .counting import emit_count
from .dependencies import is_reference, is_variable
from .frames import Frame, FramePlanner, Setting, Value, Visit
from .liveness import prune
from .program import Program
from .stacks import OrElse, absent
from .tapes import COUNT, TURN, Path, Tape, from_parts, packed, parts_of, under

TapeForm = Mapping[Path, DType]


def plan_run(
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor | Operation],
    setting: Setting,
    done: Container[Operation] = (),
    values: Sequence[Array] | None = None,
    tapes: Mapping[Tensor, TapeForm] = {},
) -> Program:
    """The program whose inputs are `feeds` and whose outputs are the tensors among `fetches`.

    It may make assumptions about the feeds' `values`. A tape counts as its parts, which `tapes` lists.
    """
    for scales in (True, False):
        assumptions = Assumptions(values, not setting.constants_may_change)
        planner, fed = Planner(setting, scales, assumptions), {}
        for x in feeds:
            form = tapes.get(x, {(): x.dtype})
            inputs = {
                path: planner.add_input(x.name, Spec(form[path], None if path else x.dims))
                for path in form
            }
            fed[x] = from_parts(inputs)
        planner.formulas.update({x: Fed(n) for n, x in enumerate(planner.program.inputs)})
        # Feeding a resource variable changes only a direct fetch of it.
        frame = Frame({x: fed[x] for x in fed if is_reference(x) or not is_variable(x)})
        planner.plan_ops(frame, [fetch for fetch in fetches if fetch not in fed], done)
        if not (planner.mixed and planner.mixed.should_not_have_scaled()):
            break
    program = planner.program
    outputs: list[int] = []
    for y in fetches:
        if isinstance(y, Tensor):
            value = fed[y] if y in fed else frame.values[y]
            is_whole = y.dtype.is_complex
            parts = (
                {(): planner.number(value, y.op, 0)} if is_whole else planner.parts(value, y.op, 0)
            )
            program.output_paths.append(list(parts))
            outputs += parts.values()
    if planner.mixed:
        planner.mixed.adapt_scale()
    planner.finish(outputs).assumptions = assumptions.made
    return prune(program) if planner.has_tapes else program


class _Body(NamedTuple):
    """A body that is being planned."""

    planner: Planner
    outputs: list[Tape]
    tape: Tape


class Planner(FramePlanner):
    def __init__(self, setting: Setting, scales: bool, assumptions: Assumptions) -> None:
        super().__init__(setting, scales)
        self._assumptions = assumptions
        self.formulas: dict[int, Any] = {}  # of values that the host could work out, or None

    def _plan(self, primitive: Primitive, visit: Visit) -> Sequence[Value | None]:
        if not isinstance(primitive, Caller):
            return super()._plan(primitive, visit)
        # Make the reads that were left for this caller. Its gradient then gets the same values.
        for x in filter(is_read_for_caller, visit.op.inputs):
            visit.frame.values[x] = self.number(visit.frame.values[x], visit.op, visit.writes)
        if isinstance(primitive, Call):
            function = primitive.f
            used = [y in visit.frame.used for y in visit.op.results]
            effects = [
                x for x in function.operations if x.primitive.is_stateful and not is_initializer(x)
            ]
            return self._inline(primitive, 0, used, effects, visit)
        self.has_tapes = True
        if isinstance(primitive, While):
            return self._loop(primitive, visit)
        assert isinstance(primitive, If)
        predicate = self.number(visit.frame.values[visit.op.inputs[0]], visit.op, visit.writes)
        outcome = self._assumptions.decide(self._formula(predicate))
        if outcome is None:
            return self._branch(primitive, predicate, visit)
        return self._inline(
            primitive, 0 if outcome else 1, [True] * len(visit.op.results), [], visit
        )

    def _formula(self, value: int) -> Any:
        return self._assumptions.formula(self.program, value, self.formulas)

    def _written_cells(self, caller: Caller, visit: Visit) -> list[Cell]:
        return list(
            dict.fromkeys(self._cell(x, visit) for x in written_by(caller, visit.op.inputs))
        )

    def _plan_body(
        self, function: Function, frame: Frame, wanted: Sequence[Tensor | Operation]
    ) -> int:
        """Plan what is wanted and the function's control outputs. Returns the writes so far."""
        self.plan_ops(frame, [*wanted, *function.control_outputs])
        return functools.reduce(int.__or__, frame.after.values(), frame.inherited)

    @staticmethod
    def _slots(caller: Caller, function: Function, visit: Visit) -> list[Tensor]:
        is_taped = visit.op.results[-1] in visit.frame.used
        return [slot for slot in caller.taped if is_taped and slot.graph is function.body]

    def _inline(
        self,
        caller: Caller,
        which: int,
        used: Sequence[bool],
        effects: Sequence[Operation],
        visit: Visit,
    ) -> Sequence[Value | None]:
        op, (function, arguments) = visit.op, caller.bindings(visit.op.inputs)[which]
        for cell in self._written_cells(caller, visit):
            visit.writes |= self.versions.writes_so_far(cell)
        inner = Frame({}, (*visit.frame.callers, op), visit.writes)
        for parameter, x in zip(function.inputs, arguments, strict=True):
            value = visit.frame.values[x]
            if (
                isinstance(value, int)
                and isinstance(caller, Call)
                and parameter.dims not in (None, x.dims)
            ):
                # The body may rely on a shape that the caller's could not vouch for.
                (value,) = self.program.emit(
                    EnsureShape(parameter.dims), op, [value], parameter.spec
                )
            inner.values[parameter] = value
        outputs = [y for y, is_used in zip(function.outputs, used, strict=False) if is_used]
        slots = self._slots(caller, function, visit)
        visit.writes = self._plan_body(function, inner, [*outputs, *slots, *effects])

        def result(y: Tensor) -> int | Tape:
            value = inner.values[y]
            return self.number(value, op, inner.inherited) if isinstance(value, Cell) else value

        tape = packed({slot: result(slot) for slot in slots})
        return [*[result(y) if y in outputs else None for y in function.outputs], tape]

    # Branches and loops

    def _arguments(self, caller: Caller, visit: Visit) -> list[Cell | Tape]:
        """For each of the op's inputs, its parts, or the variable itself if that is written."""
        written, values = (
            self._written_cells(caller, visit),
            [visit.frame.values[x] for x in visit.op.inputs],
        )
        return [
            x if isinstance(x, Cell) and x in written else self.parts(x, visit.op, visit.writes)
            for x in values
        ]

    def _body(
        self,
        caller: Caller,
        which: int,
        arguments: Sequence[Cell | Tape],
        moving: int,
        visit: Visit,
        scales: bool,
    ) -> _Body:
        """Its inputs are the parts of all `arguments`, of which the first `moving` change in each turn."""
        planner = Planner(self.setting, scales, self._assumptions)

        is_tested = any(isinstance(x.primitive, Caller) for x in caller.functions[which].operations)

        def passed(value: int, is_steady: bool) -> int:
            info = self.program.tensors[value]
            inner = planner.add_input(info.name, info.spec.with_shape(None))
            if is_steady and info.is_constant and not self.setting.constants_may_change:
                return planner.program.add_value(info.name, info.spec)
            planner.formulas[inner] = self._formula(value) if is_steady and is_tested else None
            return inner

        values = [
            x
            if isinstance(x, Cell)
            else from_parts({path: passed(x[path], n >= moving) for path in x})
            for n, x in enumerate(arguments)
        ]
        if planner.mixed and isinstance(caller, If):
            planner.mixed.in_range = parts_of(values[-1]).get(())  # type: ignore[arg-type]
        function, bound = caller.bindings(values[: len(visit.op.inputs)])[which]
        frame = Frame(
            dict(zip(function.inputs, bound, strict=True)), (*visit.frame.callers, visit.op)
        )
        slots = self._slots(caller, function, visit)
        planner._plan_body(function, frame, [*function.outputs, *slots])
        outputs = [planner.parts(frame.values[y], visit.op, 0) for y in function.outputs]
        tape = packed({slot: planner.parts(frame.values[slot], visit.op, 0) for slot in slots})
        return _Body(planner, outputs, tape)

    def _run(
        self, record: ControlFlow, caller: Caller, operands: Sequence[int], visit: Visit
    ) -> list[int]:
        op, first = visit.op, record.bodies[0]
        cells = tuple(dict.fromkeys(cell for body in record.bodies for cell in body.cells.values()))
        shares = any(function.shares_variables for function in caller.functions)
        if shares:
            self.versions.share_cells()
        self.versions.store(visit.writes)
        record = record.with_bodies(*record.bodies, cells=cells, shares_variables=shares)
        specs = [first.spec(y).with_shape(None) for y in first.outputs]
        results = self.program.emit(
            record, op, [*operands, *map(self.versions.tensor, cells)], *specs
        )
        for cell in self._written_cells(caller, visit):
            visit.writes |= self.versions.written_in_place(cell)
        # If a shape depends on an integer result, the step is cut at this view and not around the op.
        return [
            self.program.apply(OrElse(), op, [y, y])[0] if spec.dtype.is_integer else y
            for y, spec in zip(results, specs, strict=True)
        ]

    def _branch(self, branch: If, predicate: int, visit: Visit) -> Sequence[Value]:
        op, arguments = visit.op, self._arguments(branch, visit)
        in_range = self.mixed.agreed_range(op) if self.mixed else None
        arguments.append({} if in_range is None else {(): in_range})
        bodies = [self._body(branch, n, arguments, 0, visit, self.scales) for n in range(2)]
        sides = [packed(dict(enumerate([*body.outputs, body.tape]))) for body in bodies]
        for body, side in zip(bodies, sides, strict=True):
            if any(x.planner.mixed and x.planner.mixed.has_scaled for x in bodies):
                side["in range",] = body.planner.range_flag(op)
        kinds = {
            path: b.planner.program.spec(s[path]).dtype
            for b, s in zip(bodies, sides, strict=True)
            for path in s
        }
        programs = [
            body.planner.finish(
                [
                    side[p] if p in side else body.planner.program.constant(op, absent(kinds[p]))
                    for p in kinds
                ]
            )
            for body, side in zip(bodies, sides, strict=True)
        ]
        inputs = _flat(arguments)
        outputs = self._run(Branch(tuple(programs)), branch, [predicate, *inputs], visit)
        for n in range(
            len(outputs)
        ):  # what both sides merely hand on is still known for what it is
            first, second = (_handed_on(program, n, inputs) for program in programs)
            outputs[n] = first if first is not None and first == second else outputs[n]
        results = dict(zip(kinds, outputs, strict=True))
        for body in bodies:
            if self.mixed and body.planner.mixed:
                self.mixed.absorb(
                    body.planner.mixed, op, inputs, outputs, results.get(("in range",))
                )
        return [from_parts(under(n, results)) for n in range(len(op.results))]

    def _loop(self, loop: While, visit: Visit) -> Sequence[Value]:
        op, arguments, moving = visit.op, self._arguments(loop, visit), loop.carried + loop.scanned
        # A loop may well count in a variable, so its writes are never skipped.
        scales = self.scales and not self._written_cells(loop, visit)
        if self.mixed and not scales:
            self.mixed.note_unskippable_write()
        state: list[Any] = arguments[: loop.carried]
        scanned: list[Any] = arguments[loop.carried : moving]
        rest = [*[under(TURN, tape) for tape in scanned], *arguments[moving:]]
        while True:  # a carried tape has all the parts that any turn gives it
            step = self._body(loop, 0, [*state, *rest], moving, visit, scales)
            spec_of, pairs = step.planner.program.spec, list(zip(state, step.outputs, strict=False))
            if all(new.keys() <= old.keys() for old, new in pairs):
                break
            state = [
                {path: self.program.constant(op, absent(spec_of(new[path]).dtype)) for path in new}
                | old
                for old, new in pairs
            ]
        inner, carried = step.planner.program, len(_flat(state))
        inputs = _flat([*state, *rest])
        nexts = [
            new[path]
            if path in new
            else inner.constant(op, absent(self.program.spec(old[path]).dtype))
            for old, new in pairs
            for path in old
        ]
        entries = [*step.outputs[loop.carried :], step.tape]
        tests = [self._body(loop, 1, [*state, *rest], moving, visit, False)] if loop.cond else []
        bodies = [inner, *[test.planner.finish([test.outputs[0][()]]) for test in tests]]
        inner.outputs = nexts
        count = emit_count(self.program, op, inner, bodies[1], carried, inputs) if tests else None
        zero = self.program.constant(op, np.zeros((), np.int64))
        if count is not None or not tests:
            count, bodies = count if tests else scanned[0].get((COUNT,), zero), [inner]

        def carry(first: int, combine: Primitive, other: int) -> int:
            """One more carried value, which each turn combines with `other`. Returns its position."""
            spec = self.program.spec(first).with_shape(None)
            for body in bodies:
                body.inputs.insert(len(nexts), body.add_value(op.name, spec))
            inputs.insert(len(nexts), first)
            nexts.append(inner.apply(combine, op, [inner.inputs[len(nexts)], other])[0])
            return len(nexts) - 1

        turns = (
            carry(zero, ADD, inner.constant(op, np.ones((), np.int64))) if count is None else None
        )
        flag = None
        if step.planner.mixed and step.planner.mixed.has_scaled:
            flag = carry(self.range_flag(op), AND, step.planner.range_flag(op))
        row_count = len(_flat(rest[: loop.scanned]))
        stacks = dict(
            list(zip(inner.inputs, inputs, strict=True))[len(nexts) : len(nexts) + row_count]
        )
        rows = [row for row in dict.fromkeys(_flat(entries)) if row not in stacks]
        step.planner.finish([*nexts, *rows])
        record = Loop(
            tuple(bodies),
            carried=len(nexts),
            scanned=row_count,
            reverse=loop.reverse,
            is_counted=turns is None,
        )
        operands = [zero if count is None else count, *inputs]
        outputs = self._run(record, loop, operands, visit)
        if self.mixed and step.planner.mixed:
            self.mixed.absorb(
                step.planner.mixed, op, inputs, outputs, None if flag is None else outputs[flag]
            )
        finals = (
            inputs[n] if inner.inputs[n] == inner.outputs[n] else outputs[n] for n in range(carried)
        )
        stacks |= dict(zip(rows, outputs[len(nexts) :], strict=True))
        total = outputs[turns] if turns is not None else operands[0]
        return [
            *[from_parts({path: next(finals) for path in parts}) for parts in state],
            *[
                packed({COUNT: total, TURN: {path: stacks[entry[path]] for path in entry}})
                for entry in entries
            ],
        ]

    def range_flag(self, op: Operation) -> int:
        flag = self.mixed.agreed_range(op) if self.mixed else None
        return self.program.constant(op, np.ones((), dtypes.bool_.numpy)) if flag is None else flag


def _flat(arguments: Sequence[Cell | Tape]) -> list[int]:
    return [part for x in arguments if not isinstance(x, Cell) for part in x.values()]


def _handed_on(body: Program, position: int, operands: Sequence[int]) -> int | None:
    y = body.outputs[position]
    return operands[body.inputs.index(y)] if y in body.inputs else None
