"""Branches and loops that the host steps through."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Protocol

from ...graph.operation import Operation
from ...shape import algebra
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Array, Spec
from ..plan.control_flow import ControlFlow, Loop, row_of
from ..plan.stacks import OrElse, Ragged, is_absent, row_at, stacked
from .device import Device
from .interpreter import Invoke
from .kernel import BuiltInKernel
from .variables import Storage


class Body(Protocol):
    def run(self, inputs: Sequence[Array], invoke: Invoke | None = None) -> list[Array]: ...
    def close(self) -> None: ...


class ControlFlowKernel(BuiltInKernel):
    primitive: ControlFlow

    def __init__(
        self,
        primitive: ControlFlow,
        op: Operation,
        bodies: Sequence[Body],
        touched: Sequence[Storage],
        device: Device,
    ) -> None:
        self.primitive, self.bodies, self._op, self._device = primitive, bodies, op, device
        self.has_effects = primitive.is_stateful or primitive.shares_variables
        self.touched = touched
        self.operands: Sequence[Spec] = ()
        self._results: Sequence[Spec] = ()

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        self.operands, self._results = specs, self.primitive.infer(*specs)
        return self._results

    def first_inputs(self) -> list[Spec]:
        """The shapes of a body's inputs in the first turn."""
        record = self.primitive
        inputs = self.operands[1 : len(self.operands) - len(record.cells)]
        carried = inputs[: record.carried] if isinstance(record, Loop) else ()
        return [spec.with_shape(spec.shape) for spec in record.body_inputs(carried, inputs)]

    def invoke(self, *values: Array) -> Sequence[Array]:
        return self.run(values, None)

    def run(self, values: Sequence[Array], invoke: Invoke | None) -> list[Array]:
        record, specs = self.primitive, self._results
        first, *inputs = values[: len(values) - len(record.cells)]
        if isinstance(record, Loop):
            inputs[: record.carried] = map(
                self._with_row_shape, map(self._fitted, inputs, specs), specs[: record.carried]
            )
            results = self._loop(record, first, inputs, invoke)
        else:
            results = self.bodies[0 if self._holds(first) else 1].run(inputs, invoke)
        return list(map(self._fitted, results, specs))

    def _fitted(self, value: Array, spec: Spec) -> Array:
        """Keeps a promise of a shape: zeros for what is absent, and none of a compiled body's spare rows."""
        if value.shape == spec.shape or not algebra.is_defined(spec.shape):
            return value
        xp = self._device.xp_for(spec.dtype)
        if isinstance(value, Ragged):
            rows = [self._fitted(x, row_of(spec)) for x in value[: spec.sizes[0]]]
            return stacked(xp, rows, spec.dtype.numpy)
        zeros = xp.zeros(spec.shape, spec.dtype.numpy)
        return (
            zeros if is_absent(value) else OrElse().reference(xp, self._device.upload(value), zeros)
        )

    def _with_row_shape(self, stack: Array, spec: Spec, rows: int = 0) -> Array:
        """A stack that nothing has filled still has its shape, as it does when compiled."""
        if is_absent(spec) or not is_absent(stack):
            return stack
        if spec.shape and algebra.is_defined(spec.shape[1:]):
            return self._device.xp_for(spec.dtype).zeros((rows, *spec.shape[1:]), spec.dtype.numpy)
        return stack

    def _holds(self, predicate: Array) -> bool:
        if predicate.size != 1:
            problem = f"needs a scalar condition, but got shape {list(predicate.shape)}"
            raise self._op.error(InvalidArgumentError, problem)
        return bool(self._device.download(predicate))

    def _loop(
        self, loop: Loop, count: Array, inputs: list[Array], invoke: Invoke | None
    ) -> list[Array]:
        device, (step, *test), carried = self._device, self.bodies, loop.carried
        # Large feeds go to the device once. Small ones may be shapes, which the host reads.
        state = [x if isinstance(x, Ragged) or x.size <= 64 else device.upload(x) for x in inputs]
        scanned, entries = state[carried : carried + loop.scanned], []
        state[:carried] = [
            x.copy() for x in state[:carried]
        ]  # they are the results of no turns at all
        turns = range(0 if test or is_absent(count) else int(device.download(count)))
        for turn in itertools.count() if test else reversed(turns) if loop.reverse else turns:
            if test and not self._holds(test[0].run(state, invoke)[0]):
                break
            state[carried : carried + loop.scanned] = [row_at(stack, turn) for stack in scanned]
            results = step.run(state, invoke)
            state[:carried] = results[:carried]
            if results[carried:]:
                entries.append(
                    [x if isinstance(x, Ragged) else device.upload(x) for x in results[carried:]]
                )
        if loop.reverse:
            entries.reverse()
        stacks = [
            self._with_row_shape(
                stacked(device.xp_for(spec.dtype), [x[n] for x in entries], spec.dtype.numpy),
                spec,
                len(entries),
            )
            for n, spec in enumerate(self._results[carried:])
        ]
        return [*state[:carried], *stacks]

    def free(self) -> None:
        for body in self.bodies:
            body.close()
