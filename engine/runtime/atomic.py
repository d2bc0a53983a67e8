"""`AtomicSegment`: a segment with control flow, whose compiled step writes all or nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ...shape import algebra
from ...shape.spec import Array, Spec
from ...shape.symbolic import NotSymbolic, Scope, present
from ..compiler.jobs import OUT_OF_ROOM
from ..compiler.region import NotLowerable
from ..compiler.schedule import Schedule
from .control_flow import ControlFlowKernel
from .device import Executable, StepFailed
from .segment import Segment
from .tiering import STEPPED, Variant

FIRST_CAPACITY = 64  # rows of a stack whose length depends on data
_GROWTH = 4
_BLIND_BYTES = 256 << 20  # an arena grows past this only once a run op by op has shown no error


class AtomicSegment(Segment):
    def _compile(
        self, variant: Variant, specs: Sequence[Spec], scope: Scope | None = None
    ) -> Schedule:
        if not self._region.is_atomic:
            self._region = dataclasses.replace(
                self._region, is_atomic=True, capacity=FIRST_CAPACITY
            )
        try:
            schedule = super()._compile(variant, specs, scope)
        except NotLowerable as refusal:
            if scope:
                raise NotSymbolic(str(refusal)) from None
            primitive, _, _, op, _ = self._region.instructions[refusal.position]
            variant.refusal = self._hints.stepped[op, type(primitive)] = STEPPED + str(refusal)
            raise
        for buffer, spec in zip(schedule.outputs, variant.results, strict=True):
            assert algebra.compatible(spec.shape, tuple(map(present, buffer.shape))), (buffer, spec)
        return schedule

    def load(
        self,
        variant: Variant,
        values: Sequence[Array],
        may_share: bool = True,
        may_be_exact: bool = True,
    ) -> Executable | None:
        """A variable with no value is an error only if the body that reads it runs, which op by op tells."""
        kernels = [node.kernel for node in self.nodes if isinstance(node.kernel, ControlFlowKernel)]
        if not all(storage.is_initialized for kernel in kernels for storage in kernel.touched):
            return None
        try:
            return super().load(variant, values, may_share, may_be_exact)
        except NotLowerable:
            return None

    def _recover(
        self, variant: Variant, failure: StepFailed, values: Sequence[Array]
    ) -> list[Array]:
        """Nothing has been written, so the step can start again: with more room, or to find its error."""
        assert variant.schedule
        is_small = variant.schedule.arena_bytes * _GROWTH <= _BLIND_BYTES
        results = (
            None if failure.code == OUT_OF_ROOM and is_small else self.op_by_op(variant, values)
        )
        if failure.code == OUT_OF_ROOM:
            self._region = dataclasses.replace(
                self._region, capacity=self._region.capacity * _GROWTH
            )
            self._families.clear()
            for other in self._variants.values():
                self._cache.unload(other)
            variant.is_hot = bool(self.load(variant, values))
        return list(self.invoke(*values)) if results is None else results
