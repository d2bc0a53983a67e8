"""`AtomicSegment`: a segment with control flow, whose compiled step writes all or nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ...graph.primitive import Primitive
from ...shape import algebra
from ...shape.spec import Array, Spec
from ...shape.symbolic import NotSymbolic, Scope, present
from ..compiler.jobs import OUT_OF_ROOM
from ..compiler.region import NotLowerable
from ..compiler.schedule import Schedule
from ..plan.control_flow import Branch, ControlFlow, Loop, touched_variables
from ..plan.program import Program
from ..plan.stacks import PartOp
from .control_flow import ControlFlowKernel
from .device import StepFailed
from .families import Place
from .segment import Segment
from .tiering import STEPPED, Cost, Variant

FIRST_CAPACITY = 64  # rows of a stack whose length depends on data
_GROWTH = 4
_BLIND_BYTES = 256 << 20  # an arena grows past this only once a run op by op has shown no error


def _has_branch(primitive: Primitive) -> bool:
    if isinstance(primitive, Loop):
        return any(_has_branch(x.primitive) for _, x in primitive.instructions())
    return isinstance(primitive, Branch)


class AtomicSegment(Segment):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._region = dataclasses.replace(self._region, is_atomic=True, capacity=FIRST_CAPACITY)
        self._kernels = [x.kernel for x in self.nodes if isinstance(x.kernel, ControlFlowKernel)]
        self._open: set[int] = set()  # results that may have spare rows, or are sized by running
        if any(_has_branch(kernel.primitive) for kernel in self._kernels):
            # What a branch leaves absent depends on whether its predicate is known when compiling.
            parts = {
                y
                for x in self.nodes
                if isinstance(x.primitive, ControlFlow | PartOp)
                for y in x.outputs
            }
            self._open.update(n for n, y in enumerate(self._region.outputs) if y in parts)

    def _prepare_inner(self, specs: Sequence[Spec]) -> tuple[list[Spec], list[Spec]]:
        results, prepared = super()._prepare_inner(specs)
        if all(specs[n].constant is not None for n in self._keyed):
            self._open.update(n for n, y in enumerate(results) if not algebra.is_defined(y.shape))
            self._forced.update(self._trip_counts(specs))
        return self._opened(results), prepared

    def _opened(self, results: Sequence[Spec]) -> list[Spec]:
        return [y.with_shape(None) if n in self._open else y for n, y in enumerate(results)]

    def _trip_counts(self, specs: Sequence[Spec]) -> Iterator[Place]:
        """The fed numbers and open axes that look like counts of turns. A wrong guess costs only time."""
        loops = [x for x in self._kernels if isinstance(x.primitive, Loop)]
        counts = {count + more for count, _ in self._known_loops() for more in (0, 1)}
        for n in self._varying if loops else ():
            info = self._infos[self._region.inputs[n]]
            if n in self._keyed and info.declared == ():
                yield n, None
            declared = info.declared or info.spec.shape
            for axis, size in enumerate(specs[n].shape or ()):
                if size in counts and not (declared and declared[axis : axis + 1] == (size,)):
                    yield n, axis

    def _cost(self, specs: Sequence[Spec]) -> Cost:
        steps = sum(count * len(body.instructions) for count, body in self._known_loops())
        cost = super()._cost(specs)
        return cost._replace(nodes=cost.nodes + steps, looped=steps)

    def _known_loops(self) -> Iterator[tuple[int, Program]]:
        for kernel in self._kernels:
            count = kernel.operands[0].constant if kernel.operands else None
            if isinstance(kernel.primitive, Loop) and count is not None and count.size == 1:
                yield count.item(), kernel.primitive.bodies[0]

    def _new_variant(self, specs: Sequence[Spec]) -> Variant:
        variant = super()._new_variant(specs)
        variant.results = self._opened(variant.results)
        return variant

    def _compile(
        self, variant: Variant, specs: Sequence[Spec], scope: Scope | None = None
    ) -> Schedule:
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

    def _can_load(self, variant: Variant) -> bool:
        """A variable with no value is an error only if the body that reads it runs, which op by op tells."""
        touched = [storage for kernel in self._kernels for storage in kernel.touched]
        return super()._can_load(variant) and all(storage.is_initialized for storage in touched)

    def _on_copies(
        self, variant: Variant, values: Sequence[Array], copies: Sequence[Array]
    ) -> list[Array]:
        """Bodies find their variables themselves, so those trade contents with their copies meanwhile."""
        touched = {
            x for instruction in self._region.instructions for x in touched_variables(instruction)
        }
        places = [n for n, x in enumerate(self._region.inputs) if x in touched]

        def trade() -> None:
            for n in places:
                values[n][...], copies[n][...] = copies[n].copy(), values[n].copy()

        trade()
        try:
            return self.op_by_op(
                variant, [values[n] if n in places else x for n, x in enumerate(copies)]
            )
        finally:
            trade()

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
