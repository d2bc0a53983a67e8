"""`moving_averages`: running means that are kept in variables."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import headrace as hr

__all__ = ["assign_moving_average", "weighted_moving_average"]


def moved(variable: Any, value: Any, decay: Any, zero_debias: bool, is_on: Any = True) -> Any:
    """`assign_moving_average`, which changes nothing unless `is_on`."""

    def step(target: Any, change: Any) -> Any:
        return target.assign_sub(change if is_on is True else hr.where_v2(is_on, change, 0))

    dtype = variable.dtype.base_dtype
    rate = hr.cast(1.0 - decay, dtype)
    if not zero_debias:
        return step(variable, (variable - value) * rate)
    with hr.variable_scope(variable.op.name, reuse=hr.AUTO_REUSE):
        taken = {x.op.name for x in hr.global_variables()}
        suffixes = (f"_{n}" if n else "" for n in itertools.count())
        suffix = next(
            x for x in suffixes if f"{hr.get_variable_scope().name}/biased{x}" not in taken
        )
        with hr.variable_scope(dataclasses.replace(hr.get_variable_scope(), reuse=False)):
            biased, count = (
                hr.get_variable(name + suffix, shape, dtype, hr.zeros_initializer, trainable=False)
                for name, shape in (("biased", variable.shape), ("local_step", []))
            )
    unbiased = step(biased, (biased - value) * rate) / (
        1 - (1 - rate) ** step(count, -hr.ones([], dtype))
    )
    return step(variable, variable - unbiased)


def assign_moving_average(
    variable: Any, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Any:
    """Move `variable` towards `value`. `zero_debias` makes up for a start from zero, as Adam does."""
    with hr.name_scope(name, "AssignMovingAvg", [variable, value]):
        return moved(variable, value, decay, zero_debias)


def weighted_moving_average(
    value: Any,
    decay: Any,
    weight: Any,
    truediv: bool = True,
    collections: Any = None,
    name: str | None = None,
) -> Any:
    with hr.variable_scope(name, "WeightedMovingAvg", [value, weight]):
        top, bottom = (
            moved(
                hr.get_variable(
                    label, x.shape, x.dtype, hr.zeros_initializer, None, False, collections
                ),
                x,
                decay,
                False,
            )
            for label, x in (("value_x_weight", value * weight), ("weight", weight))
        )
        return (hr.truediv if truediv else hr.div)(top, bottom)
