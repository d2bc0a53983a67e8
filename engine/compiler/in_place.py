"""Finding the updates of a few rows that a loop can make in the array that it carries."""

from __future__ import annotations

from typing import NamedTuple

from ...graph.ops.scattering import ScatterRows
from ...graph.ops.views import Reshaping
from ...shape import dtypes
from .region import Region


class InPlace(NamedTuple):
    """Both hold the results of scatters."""

    early: dict[int, int]  # nothing else reads the old array; with the carried value's position
    late: dict[int, int]  # nothing else reads the new one, so it is written when the turn ends


def find_in_place(body: Region) -> InPlace:
    found = InPlace({}, {})
    makers, uses = {y: x for x in body.instructions for y in x.outputs}, body.uses()
    for position in range(body.carried):
        chain, scatters = [body.outputs[position]], []
        while maker := makers.get(chain[-1]):
            primitive = maker.primitive
            if isinstance(primitive, ScatterRows):
                is_rounded = primitive.adds and body.specs[chain[-1]].dtype in dtypes.HALVES
                if is_rounded:
                    break
                scatters.append(len(chain) - 1)
            elif not isinstance(primitive, Reshaping):
                break
            chain.append(maker.inputs[0])
        if chain[-1] != body.inputs[position] or not scatters:
            continue
        if all(uses[x] == 1 for x in chain[: scatters[-1] + 1]):
            found.late.update({chain[n]: position for n in scatters})
        elif len(scatters) == 1 and all(uses[x] == 1 for x in chain[scatters[0] + 1 :]):
            found.early[chain[scatters[0]]] = position
    return found
