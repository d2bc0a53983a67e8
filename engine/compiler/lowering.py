"""From a region's instructions to jobs, one for each stage that its ops lower to.

Stages are interned, so equal work merges here, whichever ops it came from.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...graph.ir.expr import Expr, Source, literal, load, loads, position
from ...graph.ir.index import Index
from ...graph.ir.operand import Operand, Requirement, from_body, full, scatter, scatter_stage
from ...graph.ir.stage import Assembly, Map, Stage, Write, element, shared
from ...graph.operation import Operation
from ...graph.ops.elementwise import converted, is_literal
from ...graph.ops.indexing import clamped
from ...graph.ops.pointwise import AND, EQUAL, LESS_EQUAL, NOT_EQUAL, SELECT
from ...graph.ops.scattering import ScatterRows, last_occurrences
from ...graph.ops.views import as_matrix
from ...graph.primitive import as_tuple
from ...shape import dtypes
from ...shape.spec import Array
from ...shape.symbolic import divides, typical
from ..plan.cells import Store
from ..plan.control_flow import ControlFlow
from ..plan.exchange import Exchange
from ..plan.program import Instruction
from ..plan.stacks import HasRoom
from .control_flow import Compile, lower_control_flow
from .in_place import InPlace, find_in_place
from .jobs import NO_FAILURE, OUT_OF_ROOM, Buffer, Check, Job, Role
from .region import Region
from .schedule import Target
from .symbolic_values import has_symbols

_MOST_ADDED = 1 << 12  # rows that are added to a variable one by one, before the sum could drift


class Lowered:
    """The jobs of a region, producers first."""

    def __init__(self, region: Region, target: Target, compile_body: Compile) -> None:
        self.jobs: list[Job] = []
        self.outputs: list[Buffer] = []
        self.words: list[Buffer] = []
        self.checks: list[tuple[int, str]] = []  # by code: an instruction's position, and a message
        self.has_unguarded_store = False
        self._region = region
        self._target, self._compile_body = target, compile_body
        self._in_place = find_in_place(region) if region.carried else InPlace({}, {})
        self.checks += [(-1, "a stack needs more rows")] if region.is_atomic else []
        self._operands: dict[int, Operand] = {}
        self._listed: set[Source] = set()
        self._last_exchanged: list[Operand] = []
        self._word_is_read = True
        self._input_numbers = {value: number for number, value in enumerate(region.inputs)}
        # A variable that decides a shape has a known value, but must still be stored to.
        self._written = {x.inputs[0] for x in region.instructions if isinstance(x.primitive, Store)}
        producers = {}
        for instruction in region.instructions:
            self._lower(instruction)
            producers.update(dict.fromkeys(instruction.outputs, instruction.op))
        for number, value in enumerate(region.outputs):
            if number >= region.carried:
                self.outputs.append(self._buffer(value, Role.OUTPUT, number))
                self._write(self._operand(value), self.outputs[-1], producers.get(value))
            elif all(number not in found.values() for found in self._in_place):
                old, new = self._operand(region.inputs[number]), self._operand(value)
                if old.value is None and new.body != old.body:
                    self._store(old, new, producers.get(value))

    def _buffer(self, value: int, role: Role, number: int = 0) -> Buffer:
        region = self._region
        spec, on_host = region.specs[value], value in region.on_host
        is_row = region.rows is not None and (
            role is Role.OUTPUT or (role is Role.INPUT and number in region.rows)
        )
        return Buffer(
            math.prod(spec.sizes),
            spec.dtype,
            role,
            number,
            spec.sizes,
            on_host,
            spec.constant,
            is_row=is_row,
        )

    def _operand(self, value: int) -> Operand:
        if value not in self._operands:
            spec, number = self._region.specs[value], self._input_numbers.get(value)
            known = spec.constant
            if has_symbols(known):
                operand = _from_sizes(known, spec.dtype)
            elif (
                known is not None
                and known.size
                and value not in self._written
                and _is_uniform(known)
            ):
                operand = full(spec.sizes, known.flat[0], spec.dtype)
            else:
                role = Role.FOLDED if known is not None else Role.INPUT
                is_carried = number is not None and number < self._region.carried and known is None
                if is_carried or (number is not None and value in self._region.resident):
                    role = Role.RESIDENT
                buffer = self._buffer(value, role, number or 0)
                operand = Operand.stored(buffer, spec.sizes)
                if (
                    buffer.is_row
                    and buffer.size
                    and not divides(self._target.operand_alignment, buffer.alignment)
                ):
                    operand = _staged(
                        operand
                    )  # which is inlined wherever alignment does not matter
            self._operands[value] = Operand(operand.shape, operand.body, known)
        return self._operands[value]

    def _lower(self, instruction: Instruction) -> None:
        primitive, op = instruction.primitive, instruction.op
        operands = [self._operand(value) for value in instruction.inputs]
        if isinstance(primitive, Store):
            if primitive.rows:
                self._store_rows(op, primitive.rows.adds, *operands)
            else:
                self._store(operands[0], operands[1], op)
            return
        if isinstance(primitive, HasRoom):
            fits = LESS_EQUAL.lower(operands[0], full((), primitive.height, dtypes.int64))
            self._require(Requirement(fits, ""), instruction, OUT_OF_ROOM)
            return
        if isinstance(primitive, ControlFlow):
            self._control_flow(instruction, primitive, operands)
            return
        if isinstance(primitive, ScatterRows) and self._scatter_in_place(
            instruction, primitive, operands
        ):
            return
        if isinstance(primitive, Exchange):  # each waits for the last, so all ranks have one order
            operands += self._last_exchanged
        results = self._target.route(primitive, operands) or primitive.lower(*operands)
        arrays = [x for x in as_tuple(results) if isinstance(x, Operand)]
        for value, result in zip(instruction.outputs, arrays, strict=True):
            spec = self._region.specs[value]
            assert result.shape == spec.shape and result.dtype is spec.dtype, (op, result, spec)
            self._operands[value] = result
            self._list([x.source for x in loads(result.body)], op)
        if isinstance(primitive, Exchange) and results.size:
            self._last_exchanged = [results]
        if primitive.can_fail([operand.dtype for operand in operands]):
            reported = as_tuple(results)[len(arrays) :]
            for requirement in (*reported, *primitive.requirements(*operands)):
                self._require(requirement, instruction)

    def _control_flow(
        self, instruction: Instruction, record: ControlFlow, operands: Sequence[Operand]
    ) -> None:
        passed, failed = (full((), code, dtypes.uint32) for code in (NO_FAILURE, NO_FAILURE - 1))
        specs = [
            [self._region.specs[x] for x in side]
            for side in (instruction.inputs, instruction.outputs)
        ]

        def status() -> Operand:
            return from_body(
                (), self._guarded(passed.body, failed.body) if self.words else passed.body
            )

        results, word = lower_control_flow(
            record, operands, specs[0], specs[1], status, self._compile_body, self._target.alignment
        )
        for value, result in zip(instruction.outputs, results, strict=True):
            if self._region.specs[value].constant is None:
                self._operands[value] = result
                self._list([x.source for x in loads(result.body)], instruction.op)
        if word:
            has_room = NOT_EQUAL.lower(word, full((), OUT_OF_ROOM, dtypes.uint32))
            self._require(Requirement(has_room, ""), instruction, OUT_OF_ROOM)
            self._require(
                Requirement(EQUAL.lower(word, passed), "a check inside it failed"), instruction
            )

    def _scatter_in_place(
        self, instruction: Instruction, scatter: ScatterRows, operands: Sequence[Operand]
    ) -> bool:
        (result,), (old, indices, updates) = instruction.outputs, operands
        early, late = self._in_place
        position = early.get(result, late.get(result))
        if position is None:
            return False
        self._operands[result] = old
        if result in early and old.size and updates.size:
            self._operands[result] = Operand.stored(
                self._buffer(result, Role.UPDATED, position), old.shape
            )
        self._store_rows(instruction.op, scatter.adds, self._operands[result], indices, updates)
        return True

    def _list(self, sources: Sequence[Source], op: Operation | None) -> None:
        """Add a job for each stage under `sources` that has none yet."""
        for source in sources:
            if source not in self._listed:
                self._listed.add(source)
                if isinstance(source, Stage):
                    self._add(source, source, op)
                elif isinstance(source, Assembly):
                    for piece in source.pieces:
                        self._add(piece, source, op)

    def _add(self, stage: Stage, target: Source, op: Operation | None) -> None:
        self._list([x.source for x in loads(stage.body)], op)
        self.jobs.append(Job(stage, stage.body, target, [op] if op else []))

    def _write(self, value: Operand, target: Source, op: Operation | None) -> None:
        if value.size:
            self._add(Write(value.size, value.dtype, value.body, element(value.size)), target, op)

    def _require(
        self, requirement: Requirement, instruction: Instruction, code: int | None = None
    ) -> None:
        holds = requirement.holds
        if not holds.size or is_literal(holds.body, True):
            return
        # A store has been guarded by the last word, and later checks must not count.
        if self._word_is_read and not (self._region.is_body and self.words):
            self.words.append(Buffer(1, dtypes.uint32, Role.STATUS, len(self.words)))
            self._word_is_read = False
        check = Check(
            holds.size, dtypes.bool_, holds.body, len(self.checks) if code is None else code
        )
        self._add(check, self.words[-1], instruction.op)
        if code is None:
            self.checks.append((instruction.position, requirement.message))

    def _guarded(self, new: Expr, old: Expr) -> Expr:
        """`new` unless an earlier check has failed, just as op by op."""
        passed = [
            EQUAL.scalar(load(word, Index()), literal(NO_FAILURE, dtypes.uint32))
            for word in self.words
        ]
        self._word_is_read = True
        self.has_unguarded_store |= not passed
        return SELECT.scalar(functools.reduce(AND.scalar, passed), new, old) if passed else new

    def _if_passed(self, new: Expr, old: Expr) -> Expr:
        """What a failed body leaves behind is never looked at."""
        return new if self._region.is_body else self._guarded(new, old)

    def _store(self, variable: Operand, value: Operand, op: Operation | None) -> None:
        if value.size:
            body = self._if_passed(_staged(value).body, variable.body)
            self._write(Operand(value.shape, body), variable.in_memory(), op)

    def _store_rows(
        self, op: Operation, adds: bool, variable: Operand, indices: Operand, updates: Operand
    ) -> None:
        if updates.size and variable.size:
            height = variable.shape[0]
            if adds and updates.dtype is dtypes.float32 and typical(indices.size) > _MOST_ADDED:
                updates = _summed_by_row(clamped(indices, height), updates, height)
            rows = self._if_passed(
                _staged(clamped(indices, height)).body, literal(-1, dtypes.int64)
            )
            stage = scatter_stage(
                Operand(indices.shape, rows), as_matrix(_staged(updates), 1), height, not adds, True
            )
            self._add(stage, variable.in_memory(), op)


def _summed_by_row(indices: Operand, updates: Operand, height: int) -> Operand:
    """The last update for each row becomes the sum of all, and the others 0."""
    last = last_occurrences(indices, height)
    terms = converted(as_matrix(updates, 1), dtypes.float64)
    return converted(scatter(last, terms, indices.size), updates.dtype).reshape(updates.shape)


def _staged(value: Operand) -> Operand:
    """The value as a stage of its own, so that all reads of old values can come before all stores."""
    source = value.in_memory()
    if not isinstance(source, Stage):
        source = shared(Map, value.size, value.dtype, value.body)
    return Operand.stored(source, value.shape)


def _from_sizes(sizes: Array, dtype: dtypes.DType) -> Operand:
    body, *rest = [literal(size, dtype) for size in sizes.flat]
    for number, entry in enumerate(rest, 1):
        is_here = EQUAL.scalar(position(element(sizes.size)), position(Index(number)))
        body = SELECT.scalar(is_here, entry, body)
    return from_body(sizes.shape, body) if rest else Operand(sizes.shape, body)


def _is_uniform(array: Array) -> bool:
    bits = np.ascontiguousarray(array).reshape(-1)
    bits = bits.view(f"u{bits.itemsize}")
    return bool(bits[-1] == bits[0] and (bits == bits[0]).all())
