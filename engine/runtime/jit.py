"""The delegate behind both back ends, and what it claims."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable

from ...graph.ops.custom import CustomOp
from ...graph.primitive import Primitive
from ...shape.spec import Spec
from ..compiler.region import is_atomic
from ..options import Options
from ..plan.cells import Store
from ..plan.control_flow import ControlFlow
from ..plan.exchange import Exchange
from ..plan.shape_sources import known_values, shape_sources
from .atomic import AtomicSegment
from .delegate import Delegate, DelegateContext
from .device import Device
from .interpreter import Interpreter
from .partition import Partition
from .segment import Segment
from .tiering import STEPPED, CodeCache, Hints, Variant


class CompilingDelegate(Delegate, CodeCache):
    """Claims every node that can be lowered, and compiles each run of them once it is hot."""

    def __init__(
        self,
        device: Device,
        options: Options | None = None,
        hints: Hints | None = None,
        loaded: OrderedDict[Variant, int] | None = None,
    ) -> None:
        super().__init__(OrderedDict() if loaded is None else loaded)
        self.device = device
        self._options, self._hints = options or Options(compile="always"), hints or Hints()

    def prepare(self, context: DelegateContext) -> None:
        threads = context.interpreter.num_threads or self._options.max_threads
        options = dataclasses.replace(self._options, max_threads=threads)
        refused, known = self._analyse(context.interpreter)
        claimed = [index for index in context.execution_plan() if index not in refused]

        def segment(context: DelegateContext, partition: Partition) -> Segment:
            instructions = [context.node(index)._instruction() for index in partition.nodes]
            kind = AtomicSegment if is_atomic(instructions) else Segment
            return kind(self.device, options, self._hints, self, known, context, partition)

        context.replace_nodes(claimed, segment)

    def refusals(self, interpreter: Interpreter) -> dict[int, str]:
        """The nodes that stay op by op, each with the reason."""
        return self._analyse(interpreter)[0]

    def _analyse(self, interpreter: Interpreter) -> tuple[dict[int, str], set[int]]:
        """Also returns the tensors whose values a segment may be specialised on."""
        nodes = {index: interpreter.node(index) for index in interpreter.execution_plan}
        refused = {n: node.kernel.why_op_by_op for n, node in nodes.items() if not node.primitive}
        instructions = {n: node._instruction() for n, node in nodes.items() if node.primitive}
        infos = list(map(interpreter.tensor_info, range(interpreter.num_tensors)))
        given = [
            n
            for n, x in enumerate(infos)
            if x.is_constant or (x.declared == () and x.spec.dtype.is_integer)
        ]
        known = known_values(list(instructions.values()), given)
        sources = shape_sources(list(instructions.values()), known)
        # A step that is checked, or atomic, may run twice, and on only some ranks.
        runs_collectives = self.device.target.runs_collectives and self._options.check == "off"
        runs_collectives &= not is_atomic(instructions.values())
        for position, (index, (primitive, inputs, outputs, op, _)) in enumerate(
            instructions.items()
        ):
            if foreign := _foreign_types(infos[x].spec for x in (*inputs, *outputs)):
                refused[index] = f"it handles {foreign}"
            elif isinstance(primitive, Exchange) and not runs_collectives:
                refused[index] = "the ranks exchange it between compiled pieces"
            elif reason := self._why_not_lowered(primitive) or self._hints.stepped.get(
                (op, type(primitive))
            ):
                refused[index] = reason
            elif _writes(primitive) and interpreter.device.xp is not self.device.xp:
                refused[index] = "its variable is on another device"
            elif position in sources.varying:
                refused[index] = STEPPED + "a shape in it depends on data"
            elif not sources.computed.isdisjoint(outputs) or (
                isinstance(primitive, CustomOp) and not sources.needed.isdisjoint(outputs)
            ):
                refused[index] = "it computes a shape from data"
        return refused, known | sources.needed

    def _why_not_lowered(self, primitive: Primitive) -> str | None:
        if isinstance(primitive, ControlFlow):
            for body, (inner, inputs, outputs, op, _) in primitive.instructions():
                foreign = _foreign_types(map(body.spec, [*inputs, *outputs]))
                if foreign or isinstance(inner, Exchange) or self._why_not_lowered(inner):
                    return f"{STEPPED}'{op.name}' in it is not compiled"
            return None
        if isinstance(primitive, CustomOp):
            return (
                None
                if self.device.target.runs_custom_ops
                else "it is a custom op, which runs its NumPy version here"
            )
        return None if primitive.can_lower else self.device.target.why_not_routed(primitive)


def _foreign_types(specs: Iterable[Spec]) -> str | None:
    """What compiled code has no type for."""
    for spec in specs:
        if spec.dtype.is_host_only or spec.dtype.is_complex:
            return "whole complex arrays" if spec.dtype.is_complex else "strings"
    return None


def _writes(primitive: Primitive) -> bool:
    return isinstance(primitive, Store) or (
        isinstance(primitive, ControlFlow) and bool(primitive.writes)
    )
