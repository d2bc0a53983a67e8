"""Directing workers. A time counts only once the losses agree."""

import json
import math
import time
from collections.abc import Sequence

from .child import Child
from .worker import Facts


class Worker(Child):
    """`facts` is what is known of its current case, and says why if it is "missing" or has "failed"."""

    facts: Facts

    @property
    def is_well(self) -> bool:
        return not {"missing", "failed"} & self.facts.keys()

    def start(self, case: str) -> None:
        self.facts = {}
        self._ask(case)

    def _ask(self, line: str) -> None:
        self._asked = time.monotonic()
        self.send(line)

    def listen(self, deadline: float = math.inf) -> None:
        try:
            line = self.receive(deadline)
            reply = json.loads(line) if line else {"failed": self.cause_of_death()}
        except TimeoutError:
            waited = time.monotonic() - self._asked
            reply = {"failed": f"it gave no answer in {waited:.0f} s", "timed_out": True}
        except ValueError:  # printed while Python started
            return self.listen(deadline)
        for fallback in reply.pop("fallbacks", ()):
            if fallback not in self.facts.setdefault("fallbacks", []):
                self.facts["fallbacks"].append(fallback)
        self.facts |= reply
        if "failed" in reply:
            self.stop()
            self.facts["log"] = self.log()
            self.facts.pop("seconds", None)

    def check(self, expected: Sequence[float], whose: str, tolerance: float = 2e-4) -> None:
        """The later losses show that replays are right, and rounding has had longer to grow in them."""
        for number, (loss, wanted) in enumerate(zip(self.facts["losses"], expected, strict=True)):
            if not abs(loss - wanted) <= abs(wanted) * (
                tolerance if number < 3 else max(tolerance, 2e-3)
            ):
                self.facts["failed"] = (
                    f"its loss in step {number + 1} is {loss:.6g}, against {wanted:.6g} for {whose}"
                )
                return

    def time_round(self, deadline: float = math.inf) -> None:
        """The best round counts."""
        if self.is_well:
            self._ask("")
            self.listen(deadline)
        if self.is_well:
            self.facts["seconds"] = min(
                self.facts.pop("round"), self.facts.get("seconds", math.inf)
            )
