"""Following symbolic sizes through the small integer arrays that shapes are computed in."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...graph.ops import pointwise
from ...graph.ops.elementwise import Cast
from ...graph.ops.indexing import GatherV2
from ...graph.ops.reductions import Max, Min, Prod, Sum
from ...graph.primitive import CheckFailed, Primitive, as_tuple
from ...shape import algebra
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Array, Spec
from ...shape.symbolic import NotSymbolic, is_symbolic, size_array

_LONGEST = 64
_WHOLE_FLOATS = 1 << 22  # up to which float32 counts the steps of a range as integers do
_ARITHMETIC: dict[Primitive, Callable[..., Any]] = {
    pointwise.ADD: operator.add,
    pointwise.SUB: operator.sub,
    pointwise.MUL: operator.mul,
    pointwise.NEG: operator.neg,
    pointwise.SELECT: lambda condition, a, b: a if condition else b,
}
# These leave guards, so they are followed only where a shape depends on them.
_DECISIONS: dict[Primitive, Callable[..., Any]] = {
    pointwise.FLOOR_DIV: operator.floordiv,
    pointwise.FLOOR_MOD: operator.mod,
    pointwise.ABS: abs,
    pointwise.MAXIMUM: max,
    pointwise.MINIMUM: min,
    pointwise.LESS: operator.lt,
    pointwise.LESS_EQUAL: operator.le,
    pointwise.GREATER: operator.gt,
    pointwise.GREATER_EQUAL: operator.ge,
    pointwise.EQUAL: lambda a, b: a <= b <= a,
    pointwise.NOT_EQUAL: lambda a, b: not a <= b <= a,
}
_REDUCTIONS: dict[type, np.ufunc] = {
    Sum: np.add,
    Prod: np.multiply,
    Max: np.maximum,
    Min: np.minimum,
}


def has_symbols(value: Array) -> bool:
    return value is not None and value.dtype.kind == "O"


def is_concrete(spec: Spec) -> bool:
    return not has_symbols(spec.value) and not any(map(is_symbolic, spec.shape or ()))


def infer_symbolically(
    primitive: Primitive, op: Operation, operands: Sequence[Spec], is_needed: bool
) -> tuple[Spec, ...]:
    try:
        results: tuple[Spec, ...] = as_tuple(primitive.infer(*operands))
    except (ValueError, TypeError) as error:
        raise op.error(InvalidArgumentError, str(error), *operands) from None
    if not results or primitive.reads_shape_only or any(x.constant is None for x in operands):
        return results
    counts = [algebra.count(y.shape) for y in results]
    is_small = all(n is not None and not is_symbolic(n) and n <= _LONGEST for n in counts)
    values = None
    # What fails here is left to the compiled code, or to the op's own check.
    with contextlib.suppress(CheckFailed, ZeroDivisionError, *([] if is_needed else [NotSymbolic])):
        if is_small and not primitive.is_stateful:
            values = _values(primitive, [x.value for x in operands], results[0], is_needed)
    if values is None:
        if is_needed:
            raise NotSymbolic(f"a shape is computed by {primitive.type}")
        return results
    return tuple(map(_with_value, results, as_tuple(values)))


def _values(primitive: Primitive, values: Sequence[Array], result: Spec, is_needed: bool) -> Any:
    objects = [np.asarray(x).astype(object) for x in values]
    decides = is_needed and not any(x.dtype.kind == "f" for x in values)
    if function := _ARITHMETIC.get(primitive) or (decides and _DECISIONS.get(primitive)):
        return np.frompyfunc(function, len(values), 1)(*objects)
    if isinstance(primitive, Cast):
        is_wide_float = result.dtype.is_floating and result.dtype.size >= 4
        return objects[0] if result.dtype.is_integer or (is_needed and is_wide_float) else None
    if type(primitive) in _REDUCTIONS and (is_needed or not isinstance(primitive, Max)):
        reduction: Any = primitive
        total = _REDUCTIONS[type(primitive)].reduce(objects[0], axis=reduction.axes)
        return np.asarray(total, object).reshape(result.sizes)
    if isinstance(primitive, GatherV2) and has_symbols(values[1]):
        return None
    if primitive.moved_operands != 0 or primitive.is_view:
        return primitive.reference(np, *values)
    return None


def _with_value(spec: Spec, value: Array) -> Spec:
    """No number may wrap around or be rounded, as the op's own would."""
    value = np.asarray(value, object)
    if spec.dtype.is_integer and not all(spec.dtype.min <= x <= spec.dtype.max for x in value.flat):
        raise NotSymbolic(f"a size does not fit in {spec.dtype}")
    if (
        spec.dtype.is_floating
        and any(map(is_symbolic, value.flat))
        and not all(is_symbolic(x) and 0 < x <= _WHOLE_FLOATS for x in value.flat)
    ):
        raise NotSymbolic(f"a size is not exact in {spec.dtype}")
    return Spec(spec.dtype, spec.shape, size_array(value, spec.dtype.numpy))
