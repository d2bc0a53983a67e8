"""The delegate behind both back ends, and what it claims."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict

from ...graph.ops.custom import CustomOp
from ..compiler.region import shape_sources
from ..options import Options
from ..plan.cells import Store
from ..plan.exchange import Exchange
from .delegate import Delegate, DelegateContext
from .device import Device
from .interpreter import Interpreter
from .segment import Segment
from .tiering import CodeCache, Hints, Variant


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
        refused = self.refusals(context.interpreter)
        claimed = [index for index in context.execution_plan() if index not in refused]
        segment = functools.partial(Segment, self.device, options, self._hints, self)
        context.replace_nodes(claimed, segment)

    def refusals(self, interpreter: Interpreter) -> dict[int, str]:
        """The nodes that stay op by op, each with the reason."""
        nodes = {index: interpreter.node(index) for index in interpreter.execution_plan}
        sources = shape_sources([node._instruction() for node in nodes.values() if node.primitive])
        from_shapes = {t for t in sources if interpreter.tensor_info(t).is_constant}
        # A step that is checked may run twice, and on only some ranks.
        runs_collectives = self.device.target.runs_collectives and self._options.check == "off"
        refused = {}
        for index, node in nodes.items():
            if node.primitive is None:
                refused[index] = node.kernel.why_op_by_op
            elif isinstance(node.primitive, CustomOp):
                if not self.device.target.runs_custom_ops or not sources.isdisjoint(node.outputs):
                    refused[index] = "it is a custom op, which runs its NumPy version here"
            elif isinstance(node.primitive, Exchange) and not runs_collectives:
                refused[index] = "the ranks exchange it between compiled pieces"
            elif not node.primitive.can_lower:
                refused[index] = node.primitive.why_not_lowered
            elif isinstance(node.primitive, Store) and interpreter.device.xp is not self.device.xp:
                refused[index] = "its variable is on another device"
            elif not sources.isdisjoint(node.outputs):
                is_foldable = from_shapes.issuperset(node.inputs) and not node.primitive.is_stateful
                if node.primitive.reads_shape_only or is_foldable:
                    from_shapes.update(node.outputs)
                else:
                    refused[index] = "it computes a shape from data"
        return refused
