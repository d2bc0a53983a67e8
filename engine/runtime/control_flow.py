"""The kernels that run on the host between compiled segments: branches, loops and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ...function.loop import While
from ...graph.operation import Operation
from ...graph.ops.effects import PyFunc
from ...graph.ops.tapes import TapeStack, TapeUnstack
from ...graph.primitive import CheckFailed
from ...shape import dtypes, errors
from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from ..plan.program import Subprogram
from .device import Device
from .executor import Plan, Runtime
from .kernel import Kernel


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


class HostKernel(Kernel):
    """Its results are sized when it runs, since a static shape may rest on a false claim."""

    def __init__(self, op: Operation, results: Sequence[Spec]) -> None:
        self._op = op
        self._results = [
            spec.with_shape(() if spec.dtype is dtypes.tape else None) for spec in results
        ]

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        return self._results


class TapeKernel(HostKernel):
    why_op_by_op = "it handles values that a branch or a loop keeps for its gradient"

    def __init__(self, op: Operation, result: Spec, function: Callable[..., Array]) -> None:
        super().__init__(op, [result])
        self._function = function

    def invoke(self, *values: Array) -> Sequence[Array]:
        try:
            return [self._function(*values)]
        except CheckFailed as failure:
            raise self._op.error(errors.InvalidArgumentError, str(failure)) from None


class _RunsBodies(HostKernel):
    why_op_by_op = "the host steps through it; its bodies are compiled when they are hot"
    has_effects = True

    def __init__(self, op: Operation, bodies: Sequence[Subprogram], runtime: Runtime) -> None:
        super().__init__(op, [y.spec for y in op.results])
        self._device = runtime.device
        self._bodies = bodies
        self._plans = [Plan(body.program, runtime) for body in bodies]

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

    def __init__(
        self, op: Operation, bodies: Sequence[Subprogram], runtime: Runtime, loop: While
    ) -> None:
        super().__init__(op, bodies, runtime)
        self._loop = loop

    def invoke(self, *values: Array) -> Sequence[Array]:
        loop, carried = self._loop, self._loop.carried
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

        if loop.cond:
            iteration = 0
            while self._holds(self._run(1, state)[0]):
                step(iteration)
                iteration += 1
        else:
            for iteration in sorted(scanned[0], reverse=loop.reverse):
                step(iteration)
        return [*state[:carried], *gathered]


_TRANSLATIONS: list[tuple[Any, type[errors.OpError]]] = [
    (ValueError | TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (NotImplementedError, errors.UnimplementedError),
    (MemoryError, errors.ResourceExhaustedError),
    (Exception, errors.UnknownError),
]


class CallbackKernel(HostKernel):
    why_op_by_op = "it calls Python"
    has_effects = True
    owns_results = True

    def __init__(self, op: Operation, callback: PyFunc, runtime: Runtime) -> None:
        super().__init__(op, callback.infer())
        self._callback = callback
        self._runtime = runtime

    def invoke(self, *values: Array) -> Sequence[Array]:
        arguments = [np.array(self._runtime.device.download(value))[()] for value in values]
        with self._runtime.unlocked(), np.errstate(all="warn", under="ignore"):
            try:
                result = self._callback.func(*arguments)
            except errors.OpError:
                raise
            except Exception as error:
                kind = next(kind for caught, kind in _TRANSLATIONS if isinstance(error, caught))
                raise self._op.error(kind, f"{type(error).__name__}: {error}") from error
            return self._converted(result)

    def _converted(self, result: Any) -> list[Array]:
        types = self._callback.Tout
        if not types:
            return []
        is_sequence = isinstance(result, list | tuple)
        results = list(result) if is_sequence and (len(types) > 1 or len(result) == 1) else [result]
        if len(results) != len(types):
            problem = f"its function returned {len(results)} values, but Tout has {len(types)}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return [self._array(value, dtype) for value, dtype in zip(results, types, strict=True)]

    def _array(self, value: Any, dtype: DType) -> Array:
        """A copy, since a callback may hand back the same buffer every time."""
        try:
            array = np.array(value)
            if not hasattr(value, "dtype") and np.can_cast(array.dtype, dtype.numpy, "same_kind"):
                array = np.array(value, dtype.numpy)
        except (ValueError, OverflowError) as error:
            raise self._op.error(
                errors.InvalidArgumentError, f"its function's result: {error}"
            ) from None
        if array.dtype != dtype.numpy:
            problem = f"its function returned {array.dtype}, but Tout says {dtype}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return array
