"""The aids that HEADRACE_CHECK turns on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.elementwise import widened
from ...shape.dtypes import as_dtype
from ...shape.errors import InternalError, InvalidArgumentError
from ...shape.spec import Array
from ..compiler.region import Region
from ..plan.control_flow import touched_variables
from .device import Device

# How far rounding alone may take two tiers apart, as a share of an array's largest element.
_TOLERANCES = {2: 5e-2, 4: 1e-3, 8: 1e-9}
_SENSITIVITY_MARGIN = 100
_HUGE = 1000  # times the lower quartile


def _is_float(value: Array) -> bool:
    return hasattr(value, "dtype") and as_dtype(value.dtype).is_floating


def check_numerics(
    op: Operation,
    operands: Sequence[Array],
    results: Sequence[Array],
    is_elementwise: bool,
    device: Device,
) -> None:
    """An infinity that an operand had already, such as a mask's, is not this op's doing."""

    def marks(test: Callable[[Array], Array], values: Sequence[Array]) -> dict[int, Array]:
        floats = [(n, x) for n, x in enumerate(values) if _is_float(x)]
        return {n: test(widened(np.asarray(device.download(x)))) for n, x in floats}

    def has(test: Callable[[Array], Array], values: Sequence[Array]) -> list[int]:
        return [n for n, found in marks(test, values).items() if found.any()]

    def has_new_infinity() -> bool:
        if not is_elementwise:
            return not has(np.isinf, operands)
        old = functools.reduce(np.logical_or, marks(np.isinf, operands).values(), np.False_)
        return bool((marks(np.isinf, results)[0] & ~old).any())

    if has(np.isnan, results):
        given = has(np.isnan, operands)
        problem = f"was given a NaN in operand {given[0]}" if given else "made a NaN"
    elif has(np.isinf, results) and has_new_infinity():
        problem = "made an infinity"
    else:
        return
    raise op.error(InvalidArgumentError, f"{problem} (HEADRACE_CHECK=numerics)")


def _gap(a: Array, b: Array) -> float:
    with np.errstate(all="ignore"):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        return float(np.where(is_same, 0, np.nan_to_num(abs(a - b), nan=np.inf)).max(initial=0))


def _allowance(wanted: Array) -> float:
    if not _is_float(wanted):
        return 0
    sizes = abs(np.asarray(wanted, np.float64))
    return _TOLERANCES[wanted.dtype.itemsize] * float(sizes[np.isfinite(sizes)].max(initial=0))


def _by_size(wanted: Array) -> list[Array]:
    """Masks of the ordinary elements and of the huge, such as a mask's -1e9, which would excuse anything."""
    sizes = abs(np.asarray(wanted, np.float64))
    counted = sizes[np.isfinite(sizes) & (sizes > 0)]
    is_huge = sizes > (
        _HUGE * np.quantile(counted, 0.25, method="lower") if counted.size else np.inf
    )
    return [~is_huge, is_huge]


def _jittered(value: Array, random: np.random.Generator) -> Array:
    """The value as a few roundings might have left it."""
    if not _is_float(value):
        return value
    step = {2: 2.0**-7, 4: 2.0**-21, 8: 2.0**-50}[value.dtype.itemsize]
    return np.asarray(widened(value) * (1 + step * random.uniform(-1, 1, value.shape))).astype(
        value.dtype
    )


def check_compiled(
    compiled: Callable[[], list[Array]],
    op_by_op: Callable[[Sequence[Array]], list[Array]],
    values: Sequence[Array],
    exact: Sequence[int],
    region: Region,
    device: Device,
) -> list[Array]:
    """Run a compiled step, and hold it against the same step op by op on copies of its inputs.

    `exact` are the inputs that decide shapes.
    """
    makers = {y: instruction.op for instruction in region.instructions for y in instruction.outputs}
    written = {
        region.inputs.index(variable): instruction.op
        for instruction in region.instructions
        for variable in touched_variables(instruction)
    }
    ops = [*[makers[y] for y in region.outputs], *written.values()]

    def outcome(results: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        return [np.array(device.download(x)) for x in (*results, *[inputs[n] for n in written])]

    def reference(inputs: Sequence[Array]) -> list[Array]:
        copies = [device.upload(np.array(x)) for x in inputs]
        return outcome(op_by_op(copies), copies)

    before = [np.array(device.download(x)) for x in values]
    results = compiled()
    found, wanted = outcome(results, values), reference(before)
    # A stack may end in spare rows, and one that nothing wrote has no shape op by op.
    found = [
        y if not y.size else x[tuple(map(slice, y.shape))] if x.shape != y.shape else x
        for x, y in zip(found, wanted, strict=True)
    ]
    shaken: list[Array] = []
    for number, part in [(n, part) for n, x in enumerate(wanted) for part in _by_size(x)]:
        ours, theirs = found[number][part], wanted[number][part]
        gap = _gap(ours, theirs) if _is_float(theirs) else float((ours != theirs).any())
        if gap <= _allowance(theirs):
            continue
        # Some values magnify rounding, as Adam's step does where a gradient is only noise.
        random = np.random.default_rng(0)
        shaken = shaken or reference(
            [x if n in exact else _jittered(x, random) for n, x in enumerate(before)]
        )
        if gap > _SENSITIVITY_MARGIN * _gap(shaken[number][part], theirs):
            problem = f"differs by {gap:.3g} between the compiled step and op by op (HEADRACE_CHECK=compiled)"
            raise ops[number].error(InternalError, problem)
    return results
