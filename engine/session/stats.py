"""What `Session.stats` returns."""

from __future__ import annotations

from dataclasses import dataclass

from ..runtime.tally import TIERS
from .request import Request


@dataclass(frozen=True)
class PlanStats:
    """The runs of one set of fetches and feeds. `runs` and `seconds` are by tier, and leave out compiling."""

    fetches: tuple[str, ...]
    feeds: tuple[str, ...]
    runs: dict[str, int]
    seconds: dict[str, float]
    compilations: int
    compile_seconds: float

    def __str__(self) -> str:
        more = f" and {len(self.fetches) - 3} more" if len(self.fetches) > 3 else ""
        tiers = [
            f"{n:,} runs {tier} in {self.seconds[tier]:.3f} s" for tier, n in self.runs.items() if n
        ]
        compiling = f"{self.compilations} compilations in {self.compile_seconds:.3f} s"
        return f"{', '.join(self.fetches[:3])}{more}: {', '.join([*tiers, compiling])}"


def stats_of(request: Request) -> PlanStats:
    tally = request.tally
    return PlanStats(
        tuple(x.name for x in request.fetches),
        tuple(x.name for x in request.feeds.tensors),
        {name: tally.runs[tier] for tier, name in TIERS.items()},
        {name: tally.seconds[tier] for tier, name in TIERS.items()},
        tally.compilations,
        tally.compile_seconds,
    )
