"""Summing the gradients of keys and values that several heads share, inside attention's kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

from ....graph.ops.attention import AttentionGrad
from ....graph.ops.reductions import SumTo
from ....graph.ops.views import Reshape, Reshaping, Transpose
from ....shape import dtypes
from ....shape.symbolic import divides, is_symbolic, typical
from ...plan.program import Instruction
from ..attention import GroupedGrad, Groups, PlainAttentionGrad
from ..region import Region, Rewriter

# Of all the groups. With fewer, a block for each group would leave most of a GPU idle, and the
# heads' own gradients are small.
LEAST_KEYS = 64 * 64


class _Total(NamedTuple):
    """A sum over groups, at the end of some views."""

    groups: Groups
    views: list[int]
    value: int
    is_turned: bool  # whether the views transpose each matrix


def sum_grouped_heads(region: Region) -> Region:
    """Halves are left alone, since every tier rounds each head's gradient before it adds."""
    specs, uses = region.specs, region.uses()
    readers = {x: instruction for instruction in region.instructions for x in instruction.inputs}

    def total(value: int) -> _Total | None:
        shape, is_turned = specs[value].sizes, False
        views: list[int] = []
        while uses[value] == 1 and (reader := readers.get(value)) and reader.outputs:
            old, value = specs[value].sizes, reader.outputs[0]
            if isinstance(reader.primitive, SumTo) and old != specs[value].sizes:
                groups = _groups(old, specs[value].sizes, math.prod(shape[-2:]))
                return _Total(groups, views, value, is_turned) if groups else None
            if _turns(reader, len(shape)) and old == shape and not is_turned:
                is_turned = True
            elif not isinstance(reader.primitive, Reshaping | SumTo):
                break
            views.append(value)
        return None

    rewriter = Rewriter(region)
    replaced: set[int] = set()
    for instruction in region.instructions:
        primitive, outputs = instruction.primitive, instruction.outputs
        if not replaced.isdisjoint(outputs):
            continue
        if not (
            isinstance(primitive, AttentionGrad | PlainAttentionGrad)
            and specs[outputs[1]].dtype not in dtypes.HALVES
            and (of_keys := total(outputs[1]))
            and (of_values := total(outputs[2]))
            and of_keys.groups == of_values.groups
            and typical(math.prod(specs[outputs[1]].sizes[:-1])) >= LEAST_KEYS * of_keys.groups.size
        ):
            rewriter.instructions.append(instruction)
            continue
        grouped = GroupedGrad(primitive, of_keys.groups)
        sums = list(map(rewriter.value, grouped.infer(*[specs[x] for x in instruction.inputs])[1:]))
        rewriter.instructions.append(
            instruction._replace(primitive=grouped, outputs=(outputs[0], *sums))
        )
        for value, old in zip(sums, (of_keys, of_values), strict=True):
            if old.is_turned:
                value = rewriter.emit(instruction, Transpose((0, 2, 1)), [value])
            inputs = value, rewriter.constant(specs[old.value].sizes)
            rewriter.instructions.append(
                instruction._replace(primitive=Reshape(), inputs=inputs, outputs=(old.value,))
            )
            replaced.update([*old.views, old.value])
    return rewriter.finish()


def _turns(instruction: Instruction, rank: int) -> bool:
    """Whether it transposes each matrix of a batch."""
    primitive = instruction.primitive
    order = primitive.perm or () if isinstance(primitive, Transpose) else ()
    return [axis % rank for axis in order] == [*range(rank - 2), rank - 1, rank - 2]


def _groups(shape: tuple[int, ...], summed: tuple[int, ...], matrix: int) -> Groups | None:
    """Those that a sum makes, if it is over neighbouring axes, and of whole matrices of this size."""
    padded = (1,) * (len(shape) - len(summed)) + summed
    axes = [axis for axis, size in enumerate(shape) if size != padded[axis]]
    if not axes or math.prod(padded[axes[0] : axes[-1]]) != 1:
        return None
    size, rest = math.prod(shape[axes[0] : axes[-1] + 1]), math.prod(shape[axes[-1] + 1 :])
    if is_symbolic(size) or not (size and matrix and rest) or not divides(matrix, rest):
        return None
    return Groups(size, rest // matrix)
