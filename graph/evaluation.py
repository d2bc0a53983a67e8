"""Shape inference for one op, with the small values that shapes are computed from."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..shape import algebra
from ..shape.spec import Array, Spec
from .forking import between_forks
from .primitive import CheckFailed, Primitive, as_tuple

SMALL = 64  # elements; enough for any shape vector, and too few to cost anything


def infer(primitive: Primitive, operands: Sequence[Spec], limit: float = SMALL) -> tuple[Spec, ...]:
    """The results' specs, with the values of those that have at most `limit` elements."""
    results: tuple[Spec, ...] = as_tuple(primitive.infer(*operands))
    for operand in operands:
        if operand.value is not None:
            break
    else:
        return results
    is_whole = all(operand.value is not None for operand in operands)
    if not (is_whole or (results and results[0].dtype.is_integer)):
        return results  # only integers are followed in part
    for result in results:
        size = algebra.count(result.shape)
        if size is None or size > limit or result.value is not None:
            return results
    if primitive.is_stateful or not primitive.can_lower or handles_objects([*operands, *results]):
        return results
    try:
        return _with_values(primitive, operands, results)
    except CheckFailed:
        return results  # it fails when it runs, if it ever does


def handles_objects(specs: Iterable[Spec]) -> bool:
    """If so, the op runs only on the host, and op by op."""
    return any(spec.dtype.is_host_only for spec in specs)


def _with_values(
    primitive: Primitive, operands: Sequence[Spec], results: tuple[Spec, ...]
) -> tuple[Spec, ...]:
    values = [operand.constant for operand in operands]
    masks: Sequence[Array] = [None] * len(results)
    if any(value is None for value in values):
        partial = _partial_positions(primitive, operands, results)
        if not partial:
            return results
        known = list(values)
        for position in partial:
            values[position], known[position] = _value_and_mask(operands[position])
        if primitive.is_elementwise:
            masks = [np.logical_and.reduce(np.broadcast_arrays(*known))]
        else:
            masks = as_tuple(primitive.reference(np, *known))
    with np.errstate(all="ignore"):
        arrays = as_tuple(between_forks(primitive.reference)(np, *values))
    return tuple(
        Spec(result.dtype, result.shape, np.asarray(array), mask)
        if mask is None or mask.any()
        else result
        for result, array, mask in zip(results, arrays, masks, strict=True)
    )


def _partial_positions(
    primitive: Primitive, operands: Sequence[Spec], results: Sequence[Spec]
) -> range | None:
    """The operands that may be known in part, if the op can be followed entry by entry."""
    if not results[0].dtype.is_integer:
        return None
    positions = range(len(operands))
    if not primitive.is_elementwise:
        data = len(operands) - len(positions[primitive.static_operands])
        positions = range(data if primitive.moved_operands is None else primitive.moved_operands)
    if any(operand.constant is None for operand in operands[len(positions) :]):
        return None
    sizes = [algebra.count(operands[position].shape) for position in positions]
    return positions if all(size is not None and size <= SMALL for size in sizes) else None


def _value_and_mask(spec: Spec) -> tuple[Array, Array]:
    if spec.value is None:
        return np.ones(spec.sizes, spec.dtype.numpy), np.zeros(spec.sizes, bool)
    return spec.value, np.ones(spec.sizes, bool) if spec.known is None else spec.known
