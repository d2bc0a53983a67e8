"""Branches, loops and their tapes, run by the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from ...graph.operation import Operation
from ...graph.ops.tapes import TAPE, TapeAdd, TapePack, TapeRead, TapeStack, TapeUnstack
from ...graph.primitive import CheckFailed, Primitive
from ...shape import errors
from ...shape.spec import Array
from ..plan.control_flow import ControlFlow, Loop
from .device import Device
from .kernel import HostKernel


class Body(Protocol):
    def run(self, inputs: Sequence[Array]) -> list[Array]: ...
    def close(self) -> None: ...


class Tape(dict[Any, Array]):
    """A tape's value. It is never changed once made, so it passes for a scalar array."""

    shape = ()

    def copy(self) -> Self:
        return self


def add_tapes(device: Device, a: Array, b: Array) -> Array:
    if not isinstance(a, Tape):
        return device.upload(a) + device.upload(b)
    return Tape(
        {**a, **b, **{key: add_tapes(device, a[key], b[key]) for key in a.keys() & b.keys()}}
    )


def unstack(device: Device, op: TapeUnstack, *stacks: Array) -> Tape:
    lengths = {stack.shape[:1] for stack in stacks}
    if len(lengths) > 1 or () in lengths:
        raise CheckFailed("needs first axes of one length")
    pairs = [(slot, device.upload(x).copy()) for slot, x in zip(op.slots, stacks, strict=True)]
    return Tape(
        {n: Tape({slot: x[n, ...] for slot, x in pairs}) for n in range(stacks[0].shape[0])}
    )


def stack(device: Device, op: TapeStack, tape: Tape, *like: Array) -> Array:
    values = {n: entry[op.slot] for n, entry in tape.items() if op.slot in entry}
    shapes = {x.shape for x in values.values()} or {tuple(n or 0 for n in op.slot.dims or ())}
    if len(shapes) > 1:
        raise CheckFailed(f"cannot stack results of the shapes {sorted(shapes)}")
    shape = like[0].shape if like else (len(values), *shapes.pop())
    result = device.xp.zeros(shape, op.slot.dtype.numpy)
    for n, value in values.items():
        result[n] = device.upload(value)
    return result


TAPE_FUNCTIONS: dict[type, Callable[..., Array]] = {
    TapePack: lambda _, op, *values: Tape(zip(op.slots, [x.copy() for x in values], strict=True)),
    TapeRead: lambda _, op, tape, *default: tape.get(op.slot, *default),
    TapeAdd: lambda device, _, a, b: add_tapes(device, a, b),
    TapeStack: stack,
    TapeUnstack: unstack,
}


class TapeKernel(HostKernel):
    why_op_by_op = "it handles values that a branch or a loop keeps for its gradient"

    def __init__(self, op: Operation, primitive: Primitive, function: Callable[..., Array]) -> None:
        super().__init__(
            op, [primitive.infer(TAPE) if isinstance(primitive, TapeRead | TapeStack) else TAPE]
        )
        self._function = function

    def invoke(self, *values: Array) -> Sequence[Array]:
        try:
            return [self._function(*values)]
        except CheckFailed as failure:
            raise self._op.error(errors.InvalidArgumentError, str(failure)) from None


class _RunsBodies(HostKernel):
    why_op_by_op = "the host steps through it; its bodies are compiled when they are hot"
    has_effects = True

    def __init__(
        self, op: Operation, record: ControlFlow, plans: Sequence[Body], device: Device
    ) -> None:
        super().__init__(op, [y.spec for y in op.results])
        self._record, self._bodies, self._plans, self._device = record, record.bodies, plans, device

    def _run(self, number: int, values: Sequence[Array]) -> list[Array]:
        return self._plans[number].run([values[n] for n in self._bodies[number].operands])

    def _holds(self, predicate: Array) -> bool:
        if predicate.size != 1:
            problem = f"needs a scalar condition, but got shape {list(predicate.shape)}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return bool(self._device.download(predicate))

    def free(self) -> None:
        for plan in self._plans:
            plan.close()


class IfKernel(_RunsBodies):
    """Each branch's last result is its tape."""

    def invoke(self, *values: Array) -> Sequence[Array]:
        return self._run(0 if self._holds(values[0]) else 1, values)


class WhileKernel(_RunsBodies):
    """The bodies are the step, whose last result is its tape, and then any condition."""

    _record: Loop

    def invoke(self, *values: Array) -> Sequence[Array]:
        loop, carried = self._record, self._record.carried
        scanned = values[carried : carried + loop.scanned]
        # Large feeds go to the device once. Small ones may be shapes, which the host reads.
        state = [
            x if isinstance(x, Tape) or x.size <= 64 else self._device.upload(x) for x in values
        ]
        gathered = [Tape() for _ in self._results[carried:]]

        def step(iteration: int) -> None:
            state[carried : carried + loop.scanned] = [
                tape.get(iteration, Tape()) for tape in scanned
            ]
            results = self._run(0, state)
            state[:carried] = results[:carried]
            for tape, entry in zip(gathered, results[carried:], strict=True):
                if entry or (self._bodies[0].is_taped and tape is gathered[-1]):
                    tape[iteration] = entry

        if len(loop.bodies) > 1:
            iteration = 0
            while self._holds(self._run(1, state)[0]):
                step(iteration)
                iteration += 1
        else:
            for iteration in sorted(scanned[0], reverse=loop.reverse):
                step(iteration)
        return [*state[:carried], *gathered]
