"""Ops such as an iterator's `get_next`, which a session runs before the step and then feeds to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph.operation import Operation
from ...graph.ops.constants import Const
from ...graph.ops.host import HostOp
from ...graph.tensor import Tensor
from ...shape.spec import Array
from ..plan.dependencies import order_ops
from ..runtime.callback import as_result, call_host_op, kept
from ..runtime.resources import Resources


class ImplicitFeeds:
    """One that waits for another op, or shares its state with another kind of op, stays in the step."""

    def __init__(self, fetches: Sequence[Tensor | Operation], fed: Sequence[Tensor]) -> None:
        self._fed = fed
        hosts = {
            op: op.primitive
            for op in order_ops(fetches, set(fed))
            if isinstance(op.primitive, HostOp)
        }
        busy = {host.resource for host in hosts.values() if not host.put_back}
        self.ops = [
            op
            for op, host in hosts.items()
            if host.put_back and host.resource not in busy and not op.control_inputs
            if all(x in fed or isinstance(x.op.primitive, Const) for x in op.inputs)
        ]
        self.tensors = [y for op in self.ops for y in op.results if y not in fed]

    def _arguments(self, op: Operation, values: Sequence[Array]) -> list[Array]:
        return [
            kept(values[self._fed.index(x)]) if x in self._fed else x.spec.value for x in op.inputs
        ]

    def pull(
        self, resources: Resources, values: Sequence[Array], keep: bool = False
    ) -> list[Array]:
        """The value of each of `tensors`. It may wait. With `keep`, the next pull gets the same."""
        pulled = []
        try:
            for op in self.ops:
                pulled.append((op, call_host_op(op, resources, self._arguments(op, values))))
        finally:
            for op, results in reversed(pulled) if keep else ():
                host: Any = op.primitive
                host.put_back(resources[host.resource], *self._arguments(op, values), results)
        return [
            as_result(value, y.dtype)
            for op, results in pulled
            for y, value in zip(op.results, results, strict=True)
            if y not in self._fed
        ]
