"""Working out every shape and constant, down through branches and loops.

Values come from the ops' references, so folding cannot change a result. An op that makes a large array
out of small ones is left to be fused.

Bodies become regions, and the variables that they write become results. All stores then go last, so a
step with control flow either writes all that it should or, if any check fails, nothing.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ....graph import evaluation
from ....graph.ops.scattering import ScatterRows
from ....graph.ops.views import EnsureShape, Reshape
from ....graph.primitive import CheckFailed, Primitive
from ....shape import algebra, dtypes
from ....shape.errors import InvalidArgumentError, OpError
from ....shape.spec import Spec
from ...plan.cells import Cell, Store
from ...plan.control_flow import Branch, ControlFlow, Loop, Stacked, joined
from ...plan.program import Instruction, Program
from ...plan.shape_sources import known_values, shape_sources
from ...plan.stacks import AddParts, HasRoom, PutRows, Resized, is_absent
from ..region import NotLowerable, Region, infer_at_run_time
from ..symbolic_values import infer_symbolically, is_concrete

_LARGEST_FOLDED = 1 << 16  # elements


class _Elastic(Spec):
    """A stack that may end in spare rows, so that it can be given more."""

    __slots__ = ()


def _bare(spec: Spec) -> Spec:
    return (_Elastic if isinstance(spec, _Elastic) else Spec)(spec.dtype, spec.shape)


def fold_constants(region: Region) -> Region:
    folder = _Folder(region, region.specs, [y for x in region.instructions for y in x.outputs])
    given = [x for x, spec in region.specs.items() if spec.value is not None]
    needed = shape_sources(region.instructions, known_values(region.instructions, given)).needed
    for position, instruction in enumerate(region.instructions):
        is_needed = not needed.isdisjoint(instruction.outputs)
        try:
            folder.add(instruction._replace(position=position), is_needed)
        except NotLowerable as refusal:
            raise NotLowerable(str(refusal), position) from None
    for variable, (last, *earlier) in folder.stores.items():
        whole = last._replace(
            primitive=Store(folder.cells[variable]),
            inputs=(variable, folder.latest[variable]),
            outputs=(),
        )
        folder.instructions.append(
            last if isinstance(last.primitive, Store) and not earlier else whole
        )
    return dataclasses.replace(region, instructions=folder.instructions, specs=folder.specs)


class _Folder:
    def __init__(self, top: Region, specs: Any, taken: Iterable[int] = ()) -> None:
        self._top, self.specs = top, dict(specs)
        self._numbers = itertools.count(1 + max([-1, *specs, *taken]))
        self.instructions: list[Instruction] = []
        # By a variable's value number:
        self.latest: dict[int, int] = {}
        self.cells: dict[int, Cell] = {}
        self.stores: dict[int, list[Instruction]] = {}  # what has written it, the last first

    def _value(self, spec: Spec) -> int:
        number = next(self._numbers)
        self.specs[number] = spec
        return number

    def _emit(self, like: Instruction, primitive: Primitive, *inputs: int) -> int:
        result = next(self._numbers)
        self.add(like._replace(primitive=primitive, inputs=inputs, outputs=(result,)), False)
        return result

    def _forward(self, like: Instruction, values: Sequence[int]) -> None:
        """Make these the instruction's results."""
        for x, y in zip(values, like.outputs, strict=True):
            self.specs[y] = self.specs[x]
            if self.specs[y].constant is None:
                self.instructions.append(
                    like._replace(primitive=EnsureShape(), inputs=(x,), outputs=(y,))
                )

    def add(self, instruction: Instruction, is_needed: bool) -> None:
        primitive, given = instruction.primitive, instruction.inputs
        if self.latest:
            instruction = instruction._replace(inputs=tuple(self.latest.get(x, x) for x in given))
        if isinstance(primitive, Store) and self._top.is_atomic:
            value = (
                self._emit(instruction, primitive.rows, *instruction.inputs)
                if primitive.rows
                else instruction.inputs[1]
            )
            self._note_write(instruction, primitive.cell, given[0], value)
        elif isinstance(primitive, ControlFlow):
            variables = dict(
                zip(primitive.cells, given[len(given) - len(primitive.cells) :], strict=True)
            )
            results = self._control_flow(instruction, primitive, variables)
            self._forward(instruction, results)
        elif isinstance(primitive, PutRows):
            self._forward(instruction, [self._put_rows(instruction, primitive)])
        else:
            self._plain(instruction, is_needed)

    def _note_write(self, instruction: Instruction, cell: Cell, variable: int, value: int) -> None:
        self.latest[variable], self.cells[variable] = value, cell
        self.stores.setdefault(variable, []).insert(0, instruction)

    def _plain(self, instruction: Instruction, is_needed: bool) -> None:
        primitive, op = instruction.primitive, instruction.op
        operands = [self.specs[value] for value in instruction.inputs]
        if any(spec.constant is None for spec in operands[primitive.static_operands]):
            raise NotLowerable(f"the shape of '{op.name}' depends on data")
        if all(map(is_concrete, operands)):
            largest = max([algebra.count(spec.shape) or 0 for spec in operands], default=0)
            limit = (
                float("inf") if is_needed else max(evaluation.SMALL, min(largest, _LARGEST_FOLDED))
            )
            results = infer_at_run_time(primitive, op, operands, limit)
        else:
            results = infer_symbolically(primitive, op, operands, is_needed)
        if isinstance(primitive, AddParts) and any(isinstance(x, _Elastic) for x in operands):
            results = (_Elastic(results[0].dtype, results[0].shape),)
        self.specs.update(zip(instruction.outputs, results, strict=True))
        if not results or any(result.constant is None for result in results):
            if is_needed and all(spec.constant is not None for spec in operands):
                _raise_failure(instruction, operands)
            self.instructions.append(instruction)

    def _put_rows(self, instruction: Instruction, put: PutRows) -> int:
        stack, indices, rows, length = instruction.inputs
        old, new, count = self.specs[stack], self.specs[rows], self.specs[length]
        if is_absent(new) or is_absent(count):
            return stack
        if not is_absent(old) and old.sizes[1:] != new.sizes[1:]:
            raise NotLowerable(f"the elements of '{instruction.op.name}' differ in shape")
        height = old.sizes[0]
        height = max(
            height, self._top.capacity if count.constant is None else count.constant.item()
        )
        if count.constant is None:
            self.instructions.append(
                instruction._replace(primitive=HasRoom(height), inputs=(length,), outputs=())
            )
        spec = (_Elastic if put.grows else Spec)(new.dtype, (height, *new.sizes[1:]))
        result = self._emit(
            instruction,
            ScatterRows(put.adds),
            self._resized(instruction, stack, spec),
            indices,
            rows,
        )
        if self.specs[result].constant is None:
            self.specs[result] = spec
        return result

    def _resized(self, like: Instruction, value: int, spec: Spec) -> int:
        if self.specs[value].shape == spec.shape:
            return value
        return self._emit(like, Resized(spec.sizes), value)

    def _joined(self, a: Spec, b: Spec) -> Spec:
        if is_absent(a) or is_absent(b):
            return _bare(b if is_absent(a) else a)
        if (isinstance(a, _Elastic) or isinstance(b, _Elastic)) and a.sizes[1:] == b.sizes[1:]:
            return _Elastic(a.dtype, (max(a.sizes[0], b.sizes[0]), *a.sizes[1:]))
        spec = joined(a, b)
        if not algebra.is_defined(spec.shape):
            raise NotLowerable(f"a value of it is {a} at one time and {b} at another")
        return spec

    # Branches and loops

    def _inline(
        self, like: Instruction, body: Program, inputs: Sequence[int], variables: dict[Cell, int]
    ) -> list[int]:
        numbers = dict(zip(body.inputs, inputs, strict=True))
        numbers |= {x: variables[cell] for x, cell in body.cells.items()}
        numbers |= {x: self._value(body.spec(x)) for x in body.constants}
        given = [x for x, y in numbers.items() if self.specs[y].constant is not None]
        known = known_values(body.instructions, given)
        needed = shape_sources(
            body.instructions, known, [y for y in body.outputs if body.spec(y).dtype.is_integer]
        ).needed
        for instruction in body.instructions:
            numbers |= {y: next(self._numbers) for y in instruction.outputs}
            operands, results = (tuple(numbers[x] for x in side) for side in instruction[1:3])
            renamed = Instruction(
                instruction.primitive, operands, results, instruction.op, like.position
            )
            self.add(renamed, not needed.isdisjoint(instruction.outputs))
        return [self.latest.get(numbers[y], numbers[y]) for y in body.outputs]

    def _nested(self, specs: Sequence[Spec]) -> _Folder:
        return _Folder(self._top, dict(enumerate(specs)))

    def _region(self, inputs: int, outputs: Sequence[int]) -> Region:
        return dataclasses.replace(
            self._top,
            instructions=self.instructions,
            specs=self.specs,
            inputs=range(inputs),
            outputs=outputs,
            resident=(),
            on_host=(),
            is_body=True,
        )

    def _scalar(self, like: Instruction, value: int) -> int:
        if algebra.count(self.specs[value].shape) != 1:
            raise NotLowerable("its condition is no scalar")
        return self._emit(like, Reshape(), value, self._value(Spec.of(np.zeros(0, np.int64))))

    def _control_flow(
        self, instruction: Instruction, record: ControlFlow, variables: dict[Cell, int]
    ) -> list[int]:
        first, *inputs = instruction.inputs[: len(instruction.inputs) - len(variables)]
        try:
            if isinstance(record, Loop):
                results, written = self._loop(instruction, record, first, inputs, variables)
            elif (outcome := self.specs[first].constant) is not None and outcome.size == 1:
                return self._inline(
                    instruction, record.bodies[0 if outcome else 1], inputs, variables
                )
            else:
                results, written = self._branch(instruction, record, first, inputs, variables)
        except OpError as error:  # which is one only if that part runs
            raise NotLowerable(str(error).partition("\n")[0]) from None
        for cell, value in zip(record.writes, written, strict=True):
            self._note_write(instruction, cell, variables[cell], value)
        return results

    def _finish(
        self, like: Instruction, record: ControlFlow, inputs: Sequence[int], specs: Sequence[Spec]
    ) -> list[int]:
        results = [self._value(spec) for spec in specs]
        self.instructions.append(
            like._replace(primitive=record, inputs=tuple(inputs), outputs=tuple(results))
        )
        return results

    def _branch(
        self,
        like: Instruction,
        branch: ControlFlow,
        predicate: int,
        inputs: list[int],
        variables: dict[Cell, int],
    ) -> tuple[list[int], list[int]]:
        operands = [*inputs, *[self.latest.get(x, x) for x in variables.values()]]
        inner_variables = {cell: len(inputs) + n for n, cell in enumerate(variables)}
        sides = []
        for body in branch.bodies:
            inner = self._nested([self.specs[x] for x in operands])
            outputs = inner._inline(like, body, range(len(inputs)), inner_variables)
            written = [inner_variables[cell] for cell in branch.writes]
            sides.append((inner, outputs + [inner.latest.get(x, x) for x in written]))
        specs = list(
            map(self._joined, *[[inner.specs[y] for y in outputs] for inner, outputs in sides])
        )
        bodies = [
            inner._region(
                len(operands),
                [inner._resized(like, *pair) for pair in zip(outputs, specs, strict=True)],
            )
            for inner, outputs in sides
        ]
        results = self._finish(
            like, Branch(tuple(bodies)), [self._scalar(like, predicate), *operands], specs
        )
        return results[: len(like.outputs)], results[len(like.outputs) :]

    def _loop(
        self,
        like: Instruction,
        loop: Loop,
        count: int,
        inputs: list[int],
        variables: dict[Cell, int],
    ) -> tuple[list[int], list[int]]:
        """A condition is worked out before the loop and at the end of each turn, and is carried first."""
        step, *tests = loop.bodies
        flags = [
            self._scalar(like, self._inline(like, test, inputs, variables)[0]) for test in tests
        ]
        cells = [*loop.writes, *[cell for cell in variables if cell not in loop.writes]]
        values = [self.latest.get(variables[cell], variables[cell]) for cell in cells]
        first, carried = len(flags) + len(loop.writes), len(flags) + len(loop.writes) + loop.carried
        operands = [*flags, *values[: len(loop.writes)], *inputs, *values[len(loop.writes) :]]
        places = [*range(len(flags), first), *range(first + len(inputs), len(operands))]
        inner_variables, arguments = (
            dict(zip(cells, places, strict=True)),
            range(first, first + len(inputs)),
        )
        record = Loop(
            (), carried=carried, scanned=loop.scanned, reverse=loop.reverse, is_counted=not tests
        )
        is_steady = [False] * first + [
            x == y for x, y in zip(step.inputs[: loop.carried], step.outputs, strict=False)
        ]
        given = [self.specs[x] for x in operands]
        specs = [x if steady else _bare(x) for x, steady in zip(given, is_steady, strict=False)]
        for attempt in itertools.count():
            if attempt > 2 * carried + 2:
                raise NotLowerable("a value of it grows in every turn")
            inner = self._nested(record.body_inputs(specs, given))
            outputs = inner._inline(like, step, arguments, inner_variables)
            after = [*outputs[: loop.carried], *arguments[loop.carried :]]
            goes_on = [
                inner._scalar(like, inner._inline(like, test, after, inner_variables)[0])
                for test in tests
            ]
            outputs = [
                *goes_on,
                *[inner.latest.get(x, x) for x in range(len(flags), first)],
                *outputs,
            ]
            looser = [
                self._joined(spec, inner.specs[y]) for spec, y in zip(specs, outputs, strict=False)
            ]
            if all(a.shape == b.shape for a, b in zip(specs, looser, strict=True)):
                break
            specs = [
                spec if steady else _bare(spec)
                for spec, steady in zip(looser, is_steady, strict=True)
            ]
        outputs[:carried] = [
            inner._resized(like, *pair) for pair in zip(outputs, specs, strict=False)
        ]
        operands[:carried] = [
            self._resized(like, *pair) for pair in zip(operands, specs, strict=False)
        ]
        if is_absent(self.specs[count]):
            count = self._value(Spec.of(np.zeros((), dtypes.int64.numpy)))
        known = self.specs[count].constant if record.is_counted else None
        heights = [x.sizes[0] for x in given[carried : carried + loop.scanned] if not is_absent(x)]
        rows = [inner.specs[y] for y in outputs[carried:]]
        most = (
            known.item()
            if known is not None
            else min(heights, default=self._top.capacity if rows else None)
        )
        record = record.with_bodies(inner._region(len(operands), outputs), most_turns=most)
        results = self._finish(
            like, record, [count, *operands], [*specs, *[Stacked(most, row) for row in rows]]
        )
        return results[first:], results[len(flags) : first]


def _raise_failure(instruction: Instruction, operands: Sequence[Spec]) -> None:
    """A value that a shape depends on can only be unknown here if computing it fails."""
    try:
        instruction.primitive.reference(np, *[spec.value for spec in operands])
    except CheckFailed as failure:
        raise instruction.op.error(InvalidArgumentError, str(failure), *operands) from None
