"""`Exchange`: a collective op as an instruction."""

from __future__ import annotations

from dataclasses import dataclass

from ...graph.operation import Operation
from ...graph.ops.collectives import Broadcast, Collective
from ...graph.primitive import Primitive
from ...shape import algebra
from ...shape.spec import Spec
from .program import Program


@dataclass(frozen=True, eq=False)
class Exchange(Primitive):
    """`operand` is the static spec. If that leaves a size open, the ranks compare shapes on the host."""

    collective: Collective
    operand: Spec
    why_not_lowered = "the ranks compare its shape on the host"

    @property
    def type(self) -> str:
        return self.collective.type

    @property
    def is_stateful(self) -> bool:
        return True

    @property
    def can_lower(self) -> bool:
        """By the route of a back end that has one."""
        return algebra.is_defined(self.operand.shape)

    def infer(self, x: Spec) -> Spec:
        result: Spec = self.collective.infer(x.refined(self.operand.shape))
        return result

    def heading(self, x: Spec) -> str:
        root = (
            f" from rank {self.collective.root}" if isinstance(self.collective, Broadcast) else ""
        )
        return f"{self.type} of {x}{root}"


def emit_exchange(
    program: Program, collective: Collective, op: Operation, x: int, spec: Spec
) -> int:
    exchange = Exchange(collective, spec.with_shape(spec.shape))
    program.collectives += [*collective.contents.splitlines(), exchange.heading(spec)]
    if isinstance(collective, Broadcast) and collective.is_state:
        program.state_root = collective.root
    return program.emit(exchange, op, [x], exchange.infer(spec))[0]
