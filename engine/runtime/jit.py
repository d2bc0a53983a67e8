"""The delegate behind both back ends: what it claims, and the executables that it keeps."""

from __future__ import annotations

import functools
from collections import OrderedDict

from ...graph.ops.custom import CustomOp
from .delegate import Delegate, DelegateContext
from .device import Device
from .exchange import Exchange
from .interpreter import Interpreter
from .segment import Segment, Variant, shape_sources
from .variables import Store

MAX_BYTES = 512 << 20  # of code, folded constants and staging; scratch is shared and not counted


class CompilingDelegate(Delegate):
    """Claims every node that can be lowered, and compiles each run of them once it is hot."""

    def __init__(self, device: Device, always: bool = True) -> None:
        self.device = device
        self.always = always
        self._loaded: OrderedDict[Variant, int] = OrderedDict()
        self._nbytes = 0

    def prepare(self, context: DelegateContext) -> None:
        self.device.max_threads = context.interpreter.num_threads or self.device.max_threads
        refused = self.refusals(context.interpreter)
        claimed = [index for index in context.execution_plan() if index not in refused]
        context.replace_nodes(claimed, functools.partial(Segment, self))

    def refusals(self, interpreter: Interpreter) -> dict[int, str]:
        """The nodes that stay op by op, each with the reason."""
        nodes = {index: interpreter.node(index) for index in interpreter.execution_plan}
        sources = shape_sources(nodes.values())
        from_shapes = {t for t in sources if interpreter.tensor_info(t).is_constant}
        refused = {}
        for index, node in nodes.items():
            if node.primitive is None:
                refused[index] = node.kernel.why_op_by_op
            elif isinstance(node.primitive, CustomOp):
                if not self.device.target.runs_custom_ops or not sources.isdisjoint(node.outputs):
                    refused[index] = "it is a custom op, which runs its NumPy version here"
            elif isinstance(node.primitive, Exchange) and not self._runs_collectives(interpreter):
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

    def _runs_collectives(self, interpreter: Interpreter) -> bool:
        """A step that is checked may run twice, and on only some ranks."""
        return self.device.target.runs_collectives and interpreter.device.check == "off"

    def remember(self, variant: Variant, nbytes: int) -> None:
        """Count a new executable, and unload the least recently used while over the limit."""
        self._loaded[variant] = nbytes
        self._nbytes += nbytes
        while self._nbytes > MAX_BYTES and len(self._loaded) > 1:
            self.unload(next(iter(self._loaded)))

    def touch(self, variant: Variant) -> None:
        self._loaded.move_to_end(variant)

    def unload(self, variant: Variant) -> None:
        self._nbytes -= self._loaded.pop(variant, 0)
        variant.executable, variant.runs = None, 0
