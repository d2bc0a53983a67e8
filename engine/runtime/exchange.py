"""`Exchange`: a collective op as an instruction, on MPI for host arrays and NCCL for a GPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.collectives import AllGather, AllReduce, Broadcast, Collective
from ...graph.primitive import Primitive
from ...shape import algebra
from ...shape.dtypes import as_dtype
from ...shape.spec import Array, Spec
from ..cuda.libraries import nccl
from .mpi import world

if TYPE_CHECKING:
    from ..plan.program import Program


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

    def reference(self, xp: Any, x: Array) -> Array:
        spec = Spec(as_dtype(x.dtype), x.shape)
        x, y = xp.ascontiguousarray(x), xp.empty(self.infer(spec).shape, x.dtype)
        if xp is np or not self.can_lower:
            world.agree([self.heading(spec)])
        if x.size and xp is np:
            _on_host(self.collective, x.reshape(-1), y.reshape(-1))
        elif x.size:
            stream = xp.cuda.get_current_stream().ptr
            nccl.NcclCall(self.collective, spec).enqueue(stream, [x.data.ptr, y.data.ptr], 0)
        return y


def emit_exchange(
    program: Program, collective: Collective, op: Operation, x: int, spec: Spec
) -> int:
    exchange = Exchange(collective, spec.with_shape(spec.shape))
    program.intent += [*collective.contents.splitlines(), exchange.heading(spec)]
    if isinstance(collective, Broadcast) and collective.is_state:
        program.state_root = collective.root
    return program.emit(exchange, op, [x], exchange.infer(spec))[0]


def _on_host(collective: Collective, x: Array, y: Array) -> None:
    if isinstance(collective, AllReduce):
        world.comm.Allreduce(x, y)
    elif isinstance(collective, AllGather):
        world.comm.Allgather(x.view(np.uint8), y.view(np.uint8))
    elif isinstance(collective, Broadcast):
        y[...] = x
        world.comm.Bcast(y.view(np.uint8), collective.root)
