"""`Shortcut`: a run that is one compiled step, with the interpreter left out."""

from __future__ import annotations

from collections.abc import Sequence

from ...shape.spec import Array
from ..plan.assumptions import hold
from ..plan.program import Program
from .runner import Runner
from .segment import Segment
from .tiering import Variant


def lone_segment(runner: Runner) -> Segment | None:
    """The runner's only node, if that is a segment whose results are just the runner's."""
    if len(plan := runner.execution_plan) != 1:
        return None
    kernel, _, outputs, _ = runner.node(plan[0])
    is_whole = sorted(runner.outputs) == list(outputs)
    return kernel if is_whole and isinstance(kernel, Segment) else None


class Shortcut:
    """It serves feeds of the shapes that `variant` is for. `idle` lists the plan's free runners."""

    def __init__(
        self, program: Program, idle: list[Runner], segment: Segment, variant: Variant
    ) -> None:
        self._assumptions, self._idle, self._runner = program.assumptions, idle, idle[-1]
        self._segment, self._variant = segment, variant
        runner = self._runner
        node, fed = runner.node(runner.execution_plan[0]), runner.inputs
        self._inputs = [runner.value(x) for x in node.inputs]
        self._feeds = [(place, fed.index(x)) for place, x in enumerate(node.inputs) if x in fed]
        self.places = [runner.outputs.index(y) for y in node.outputs]  # of its results

    def __call__(self, values: Sequence[Array]) -> list[Array] | None:
        """None if the run has to go the long way."""
        idle, variant = self._idle, self._variant
        if not idle or idle[-1] is not self._runner or not variant.is_hot or variant.is_shared:
            return None
        executable = variant.executable
        if not executable or (self._assumptions and not hold(self._assumptions, values)):
            return None
        inputs = self._inputs.copy()
        for place, number in self._feeds:
            inputs[place] = values[number]
        runner = idle.pop()  # a signal handler may run the same plan meanwhile
        try:
            return self._segment.run_compiled(variant, executable, inputs)
        finally:
            idle.append(runner)
