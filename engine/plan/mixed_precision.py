"""Mixed precision: products take halves, while variables and all other ops stay in float32.

Gradients are float32 between products, so the loss scale need not travel from the loss. It goes onto
a gradient as that enters a product, and comes off the result, which gives the same numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.collectives import AllReduce
from ...graph.ops.elementwise import Cast
from ...graph.ops.pointwise import (
    ABS,
    ADD,
    AND,
    DIV,
    GREATER_EQUAL,
    LESS,
    LESS_EQUAL,
    MAXIMUM,
    MINIMUM,
    MUL,
    OR,
    SELECT,
)
from ...graph.ops.reductions import All
from ...graph.primitive import Primitive
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.spec import Spec
from .cells import loss_scale_cells
from .exchange import emit_exchange
from .program import Program
from .variable_ssa import VariableSSA

MAX_SCALE = 2.0**24
GROWTH_INTERVAL = 2000  # steps without an overflow, after which the scale doubles


class _Number(NamedTuple):
    """A float32 constant among operands, where a plain int would be the number of a value."""

    value: float


_ZERO, _HALF, _ONE, _TWO = map(_Number, (0, 0.5, 1, 2))


class MixedPrecision:
    """Emits one program's products. Without `scales`, float16 is kept away from gradients."""

    def __init__(
        self, half: DType, program: Program, versions: VariableSSA, total: AllReduce, scales: bool
    ) -> None:
        self._half, self._program, self._versions, self._total = half, program, versions, total
        self._scales = scales
        self._narrowed: dict[int, int] = {}
        self.in_range: int | None = None  # whether no scaled product so far has overflowed
        self._unscaled: set[int] = set()  # the results of those products
        self._skippable: set[int] = set()  # the values of writes that an overflow skips
        self._is_exposed = False
        self._agreed: int | None = None
        self._op: Operation

    @property
    def has_scaled(self) -> bool:
        return bool(self._unscaled)

    def takes(self, primitive: Primitive, op: Operation) -> bool:
        if not primitive.narrowed_operands or op.inputs[0].dtype is not dtypes.float32:
            return False
        return self._scales or not self._needs_scale(primitive)

    def _needs_scale(self, primitive: Primitive) -> bool:
        return self._half is dtypes.float16 and bool(primitive.scaled_operands)

    def _emit(self, primitive: Primitive, *operands: int | _Number) -> Sequence[int]:
        program = self._program
        values = [
            program.constant(self._op, np.asarray(x.value, "f")) if isinstance(x, _Number) else x
            for x in operands
        ]
        return program.apply(primitive, self._op, values)

    def _do(self, primitive: Primitive, *operands: int | _Number) -> int:
        return self._emit(primitive, *operands)[0]

    def _scale(self) -> int:
        return self._versions.read(loss_scale_cells(self._op)[0], 0)

    def product(self, primitive: Primitive, op: Operation, operands: list[int]) -> list[int]:
        self._op, is_scaled = op, self._needs_scale(primitive)
        for position in primitive.scaled_operands if is_scaled else ():
            if position < len(operands):
                operands[position] = self._do(MUL, operands[position], self._scale())
        for position in primitive.narrowed_operands:
            value = operands[position]
            if value not in self._narrowed:
                self._narrowed[value] = self._do(Cast(self._half), value)
            operands[position] = self._narrowed[value]
        results = []
        for value in self._emit(primitive, *operands):
            if self._program.tensors[value].spec.dtype is self._half:
                value, narrow = self._do(Cast(dtypes.float32), value), value
                self._narrowed[value] = narrow
            if is_scaled:
                flags = [self._do(All(), self._do(LESS, self._do(ABS, value), _Number(math.inf)))]
                flags += [] if self.in_range is None else [self.in_range]
                self.in_range = functools.reduce(functools.partial(self._do, AND), flags)
                value = self._do(MUL, value, self._do(DIV, _ONE, self._scale()))
                self._unscaled.add(value)
            results.append(value)
        return results

    def _all_in_range(self, here: int) -> int:
        """Once values have come from other ranks, their overflows count too."""
        if self._program.collectives and here != self._agreed:
            overflows = self._do(SELECT, here, _ZERO, _ONE)
            spec = Spec(dtypes.float32, ())
            overflows = emit_exchange(self._program, self._total, self._op, overflows, spec)
            here = self.in_range = self._agreed = self._do(LESS, overflows, _ONE)
        return here

    def agreed_range(self, op: Operation) -> int | None:
        if self.in_range is None:
            return None
        self._op = op
        return self._all_in_range(self.in_range)

    def absorb(
        self,
        body: MixedPrecision,
        op: Operation,
        inputs: Sequence[int],
        outputs: Sequence[int],
        flag: int | None,
    ) -> None:
        """Take account of a branch or a loop. `flag` is the result that says if all is still in range."""
        self._is_exposed |= body._is_exposed
        self._skippable.update(inputs if body._skippable else ())
        if flag is not None:
            self._op, self.in_range = op, flag
            self._unscaled.update(outputs)
            self._skippable.update([flag] if body._skippable else ())

    def may_write(self, op: Operation, values: Sequence[int]) -> int | None:
        """The condition for a write from here on. At a scale of 1, an overflow is the model's own."""
        if (in_range := self.agreed_range(op)) is None:
            return None
        self._skippable.update(values)
        return self._do(OR, in_range, self._do(LESS_EQUAL, self._scale(), _ONE))

    def note_unskippable_write(self) -> None:
        self._is_exposed |= self.in_range is not None

    def should_not_have_scaled(self) -> bool:
        """An overflow is worth risking only in a step that applies its gradients, and can skip that."""
        derived = set(self._unscaled)
        for instruction in self._program.instructions if derived else ():
            if not derived.isdisjoint(instruction.inputs):
                derived.update(instruction.outputs)
        return bool(derived) and (self._is_exposed or derived.isdisjoint(self._skippable))

    def adapt_scale(self) -> None:
        if self.in_range is None:
            return
        do, in_range, scale = self._do, self._all_in_range(self.in_range), self._scale()
        cells = loss_scale_cells(self._op)
        steps = do(ADD, self._versions.read(cells[1], 0), _ONE)
        grows = do(GREATER_EQUAL, steps, _Number(GROWTH_INTERVAL))
        raised = do(SELECT, grows, do(MINIMUM, do(MUL, scale, _TWO), _Number(MAX_SCALE)), scale)
        scale = do(SELECT, in_range, raised, do(MAXIMUM, do(MUL, scale, _HALF), _ONE))
        steps = do(SELECT, in_range, do(SELECT, grows, _ZERO, steps), _ZERO)
        for cell, value in zip(cells, (scale, steps), strict=True):
            self._versions.write(cell, self._op, [value], None)
