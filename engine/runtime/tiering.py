"""When to compile. It goes by counts and estimates, never by the clock, so that runs repeat exactly."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...graph.evaluation import SMALL
from ...graph.operation import Operation
from ...shape.spec import Spec
from ..compiler.schedule import Schedule
from .device import Code, Executable
from .dump import Dump
from .tally import Tally

HOT_STREAK = 3  # runs in a row with the same shapes
HOT_RUNS = 32  # runs in all, however many other shapes come between
HOT_ITERATIONS = 64  # of a loop that the host will always step through
HOT_ITERATIONS_MEANWHILE = 2048  # of one that will be compiled whole if it runs again
FAMILY_RUNS = 4  # of any shapes that no code serves; each further family waits as many more
EXACT_RUNS = 300  # of one size on its family's code; each further size waits as many more
MAX_FAMILIES = 6  # of a segment, those that could not be compiled included
MANY_COMPILATIONS = 10  # of one segment, at which the user is told
HEAVY_WORK = 2e10  # arithmetic operations that are worth compiling at once
HEAVY_BYTES = 1 << 30  # and likewise bytes of results
HEAVY_STEPS = 100_000  # or ops in the turns of loops
# A step this light goes on op by op while the compiler works, and a short script never waits at all.
# A heavier one would lose more than it saved, and its threads would fight the compiler for the cores.
LIGHT_BYTES, LIGHT_NODES = 1 << 20, 4000
WAITING_RUNS = 29
MAX_BYTES = 512 << 20  # of code, folded constants and staging; scratch is shared and not counted
STEPPED = "the host steps through it and compiles its bodies, as "


@dataclass(frozen=True)
class Hints:
    """What a session knows about how an interpreter will be used."""

    inputs_on_host: bool = False
    outputs_on_host: bool = False
    tally: Tally = field(default_factory=Tally)
    least_runs: int = 0  # inside a loop, a few repeats do not yet make a run worth waiting for
    # The instructions, by op and kind, that have turned out not to compile, and why.
    stepped: dict[tuple[Operation, type], str] = field(default_factory=dict)
    # Nodes from this one on compile at once: after a collective, all ranks must round alike.
    eager_from: float = float("inf")


class Cost(NamedTuple):
    """Of one run op by op."""

    nodes: int = 0
    nbytes: int = 0
    work: int = 0
    looped: int = 0  # the nodes in loops' turns. Any other costs more to compile than to run once

    @property
    def is_heavy(self) -> bool:
        return self.work >= HEAVY_WORK or self.nbytes >= HEAVY_BYTES or self.looped >= HEAVY_STEPS

    @property
    def is_light(self) -> bool:
        return self.nbytes < LIGHT_BYTES and self.nodes < LIGHT_NODES


@dataclass(eq=False)
class Variant:
    """A segment for one set of input shapes. `explain` and `profile` may compile it before it is hot."""

    specs: Sequence[Spec]
    results: Sequence[Spec]
    cost: Cost = Cost()  # noqa: RUF009 (it is immutable)
    runs: int = 0
    is_due: bool = False  # to be compiled
    is_hot: bool = False
    is_shared: bool = False  # its code is a family's
    schedule: Schedule | None = None
    code: Code | None = None  # of its own
    executable: Executable | None = None
    dump: Dump | None = None
    refusal: str | None = None  # why it could not be compiled
    failure: str | None = None  # likewise, under compile="always", where each run tries again


def should_compile(variant: Variant, streak: int, shapes_met: int, hints: Hints) -> bool:
    # The more shapes a segment meets, the likelier a repeat is to be chance.
    recurs = streak >= HOT_STREAK or variant.runs >= min(2 + shapes_met, HOT_RUNS)
    return recurs and variant.runs >= hints.least_runs


def what_changes(names: Sequence[str], variants: Sequence[Variant]) -> str | None:
    """The axis or the value of an input that has differed most among the variants."""
    seen: dict[str, set[object]] = defaultdict(set)
    for variant in variants:
        for name, spec in zip(names, variant.specs, strict=True):
            for axis, size in enumerate(spec.shape or ()):
                seen[f"axis {axis} of '{name}'"].add(size)
            if spec.value is not None and spec.value.size <= SMALL:
                seen[f"the value of '{name}'"].add(spec.value.tobytes())
    return max((x for x in seen if len(seen[x]) > 1), key=lambda x: len(seen[x]), default=None)


class CodeCache:
    """Bounds the bytes of the variants that are `loaded`, which several may share."""

    def __init__(self, loaded: OrderedDict[Variant, int]) -> None:
        self._loaded = loaded

    def remember(self, variant: Variant, nbytes: int) -> None:
        """Count a new executable, and unload the least recently used while over the limit."""
        self._loaded[variant] = nbytes
        while len(self._loaded) > 1 and sum(self._loaded.values()) > MAX_BYTES:
            self.unload(next(iter(self._loaded)))

    def touch(self, variant: Variant) -> None:
        self._loaded.move_to_end(variant)

    def unload(self, variant: Variant) -> None:
        self._loaded.pop(variant, None)
        variant.executable, variant.schedule, variant.runs, variant.is_hot = None, None, 0, False
        variant.code, variant.is_shared, variant.is_due = None, False, False
