"""What the runs of one set of fetches and feeds have cost so far."""

from __future__ import annotations

from dataclasses import dataclass, field

OP_BY_OP, COMPILED = 1, 2
TIERS = {OP_BY_OP: "op by op", OP_BY_OP | COMPILED: "partly compiled", COMPILED: "compiled"}


@dataclass(eq=False, slots=True)
class Tally:
    """Its lists are indexed by the bits of a tier."""

    runs: list[int] = field(default_factory=lambda: [0] * 4)
    seconds: list[float] = field(default_factory=lambda: [0.0] * 4)
    compilations: int = 0
    compile_seconds: float = 0.0
    tier: int = 0  # the ways in which the present run has done work

    def add(self, runs: int, seconds: float) -> None:
        tier, self.tier = self.tier or OP_BY_OP, 0
        self.runs[tier] += runs
        self.seconds[tier] += max(seconds, 0)  # a nested run counts the same wait again
