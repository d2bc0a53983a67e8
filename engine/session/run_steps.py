"""Running one plan on each of a stack of feeds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...shape import algebra
from ...shape.errors import InvalidArgumentError, OpError
from ...shape.spec import Array
from ..runtime.device import Device, StepFailed
from ..runtime.executor import Plan
from ..runtime.interpreter import Interpreter
from ..runtime.segment import Segment


def run_steps(plan: Plan, device: Device, stacks: Sequence[Array], count: int) -> list[Array]:
    """The stacks of the plan's outputs. Once it is one compiled segment, the device may run ahead."""
    results: list[Array] = []
    xp, placed = (device.xp, device.upload) if device.keeps_results else (np, device.download)
    for step in range(count):
        try:
            values = plan.run([stack[step, ...] for stack in stacks])
            results = results or [xp.empty((count, *x.shape), x.dtype) for x in values]
            for stack, value in zip(results, values, strict=True):
                if value.shape != stack.shape[1:]:
                    shapes = " to ".join(map(algebra.show, (stack.shape[1:], value.shape)))
                    problem = f"results cannot be stacked, as one changed its shape from {shapes}"
                    raise InvalidArgumentError(None, None, problem)
                stack[step] = placed(value)
        except OpError as error:
            raise error.in_step(step) from error.__cause__
        # Ranks meet on the host before each step.
        if (
            step + 1 < count
            and not plan.has_collectives
            and _run_ahead(plan.interpreter(), stacks, results, range(step + 1, count))
        ):
            break
    return results


def _run_ahead(
    interpreter: Interpreter, stacks: Sequence[Array], results: Sequence[Array], steps: range
) -> bool:
    """Run all of `steps` in one go, if that can be done."""
    plan = interpreter.execution_plan
    if interpreter.device.check != "off":
        return False
    if len(plan) != 1 or not isinstance(segment := interpreter.node(plan[0]).kernel, Segment):
        return False
    node = interpreter.node(plan[0])
    variant = segment.variant
    if not variant or not variant.executable or sorted(interpreter.outputs) != list(node.outputs):
        return False
    fed = dict(zip(interpreter.inputs, stacks, strict=True))
    fetched = dict(zip(interpreter.outputs, results, strict=True))
    try:
        return variant.executable.run_ahead(
            [fed.get(x) for x in node.inputs], [fetched[y] for y in node.outputs], steps
        )
    except StepFailed as failure:
        values = [
            fed[x][failure.step, ...] if x in fed else interpreter.value(x) for x in node.inputs
        ]
        raise segment.error(variant, failure, values).in_step(failure.step) from None
