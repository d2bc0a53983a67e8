"""Running one plan on each of a stack of feeds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...shape import algebra
from ...shape.errors import InvalidArgumentError, OpError
from ...shape.spec import Array
from ..runtime.device import Device
from ..runtime.executor import Plan


def run_steps(
    plan: Plan,
    device: Device,
    stacks: Sequence[Array],
    count: int,
    add_implicit_feeds: Callable[[list[Array]], list[Array]] | None,
) -> list[Array]:
    """The stacks of the plan's outputs. Once it is one compiled segment, the device may run ahead."""
    results: list[Array] = []
    xp, placed = (np, device.download) if plan.hints.outputs_on_host else (device.xp, device.upload)
    for step in range(count):
        try:
            feeds = [stack[step, ...] for stack in stacks]
            values = plan.run(add_implicit_feeds(feeds) if add_implicit_feeds else feeds)
            if add_implicit_feeds:
                device.return_borrowed()
            results = results or [
                (np if x.dtype.hasobject else xp).empty((count, *x.shape), x.dtype) for x in values
            ]
            for stack, value in zip(results, values, strict=True):
                if value.shape != stack.shape[1:]:
                    shapes = " to ".join(map(algebra.show, (stack.shape[1:], value.shape)))
                    problem = f"results cannot be stacked, as one changed its shape from {shapes}"
                    raise InvalidArgumentError(None, None, problem)
                stack[step, ...] = placed(value)
        except OpError as error:
            raise error.in_step(step) from error.__cause__
        rest = range(step + 1, count)
        if rest and not add_implicit_feeds and plan.run_ahead(stacks, results, rest):
            break
    return results
