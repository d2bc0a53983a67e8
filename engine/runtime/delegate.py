"""`Delegate`: something that takes over nodes of an interpreter and runs them its own way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ...shape import algebra
from ...shape.spec import Array
from ..plan.program import TensorInfo
from .device import Device
from .interpreter import Interpreter, InterpreterError, State
from .kernel import Kernel, Node
from .partition import Partition, partition


class DelegateError(InterpreterError):
    """A delegate failed. All delegates have been removed, and the original plan is back."""


class ApplicationError(InterpreterError):
    """The delegate does not suit this graph. It was not called, and nothing has changed."""


class Delegate:
    """Subclass this and write `prepare`. The other methods are for delegates with buffer handles."""

    def prepare(self, context: DelegateContext) -> None:
        """Look at the plan, and claim nodes with `context.replace_nodes`."""
        raise NotImplementedError

    def copy_from_buffer_handle(self, handle: Any) -> Array:
        """The contents of a buffer, as a NumPy array."""
        raise NotImplementedError(f"{type(self).__name__} cannot copy from a buffer handle")

    def copy_to_buffer_handle(self, handle: Any, value: Array) -> None:
        """Fill a buffer. Only the delegate's own kernels call this."""
        raise NotImplementedError(f"{type(self).__name__} cannot copy to a buffer handle")

    def free_buffer_handle(self, handle: Any) -> None:
        """Release a buffer that no tensor refers to any more."""


class DelegateContext:
    """A delegate's window on the interpreter, which is open only during its `prepare`."""

    def __init__(self, interpreter: DelegatingInterpreter, delegate: Delegate) -> None:
        self._open: DelegatingInterpreter | None = interpreter
        self._delegate = delegate

    def close(self) -> None:
        self._open = None

    @property
    def interpreter(self) -> DelegatingInterpreter:
        if self._open is None:
            raise InterpreterError("a delegate's context can be used only during its `prepare`")
        return self._open

    def execution_plan(self) -> list[int]:
        """The numbers of the nodes, in the order in which they run."""
        return self.interpreter.execution_plan

    def node(self, index: int) -> Node:
        return self.interpreter.node(index)

    def tensor(self, index: int) -> TensorInfo:
        return self.interpreter.tensor_info(index)

    def preview_partitions(self, indices: Iterable[int]) -> list[Partition]:
        """The partitions that `replace_nodes` would make."""
        return [item for item in self._partition(indices) if isinstance(item, Partition)]

    def replace_nodes(
        self, indices: Iterable[int], kernel: Callable[[DelegateContext, Partition], Kernel]
    ) -> None:
        """Replace each partition of these nodes by one that runs `kernel(context, partition)`."""
        plan = [
            self.interpreter._add_delegate_node(self._delegate, kernel(self, item), item)
            if isinstance(item, Partition)
            else item
            for item in self._partition(indices)
        ]
        self.interpreter._replace_plan(plan)

    def _partition(self, indices: Iterable[int]) -> list[Partition | int]:
        interpreter = self.interpreter
        plan, claimed = interpreter.execution_plan, set(map(operator.index, indices))
        if missing := claimed.difference(plan):
            raise InterpreterError(f"the execution plan has no node {min(missing)}")
        one_each = interpreter.preserves_all_tensors
        kept = range(interpreter.num_tensors) if one_each else interpreter.outputs
        return partition(interpreter._nodes, plan, kept, claimed, one_each)


class DelegatingInterpreter(Interpreter):
    """An interpreter that lets delegates replace its nodes."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._delegate_of: dict[int, Delegate] = {}  # by node
        self._undelegated: tuple[int, list[int]] | None = None  # the node count and the plan

    def _append(self, node: Node) -> None:
        super()._append(node)
        if self._undelegated:
            self._undelegated[1].append(self._plan[-1])

    def modify_graph_with_delegate(
        self, delegate: Delegate, allow_dynamic_tensors: bool = False
    ) -> None:
        """Let `delegate` replace nodes.

        Without `allow_dynamic_tensors` every shape must be known, and from then on nothing can
        change. If the delegate fails, all delegates are removed and `DelegateError` is raised.
        """
        if not isinstance(delegate, Delegate):
            raise TypeError(f"expected a Delegate, but got {delegate!r}")
        freezes = not allow_dynamic_tensors or self._state is State.INVOKABLE_AND_IMMUTABLE
        if freezes:
            self.allocate_tensors()
            if self._dynamic_node():
                raise ApplicationError(
                    f"'{self._dynamic_node()}' has an output whose shape is known only when it runs; "
                    "pass allow_dynamic_tensors=True if the delegate can handle that"
                )
        allocates = self._state is not State.UNINVOKABLE
        self._undelegated = self._undelegated or (len(self._nodes), list(self._plan))
        context = DelegateContext(self, delegate)
        try:
            try:
                delegate.prepare(context)
            finally:
                context.close()
            if allocates:
                self._reallocate()
            if freezes and self._dynamic_node():
                raise InterpreterError(f"'{self._dynamic_node()}' has a dynamic output")
        except Exception as error:
            self.remove_delegates()
            self._recover()
            name = type(delegate).__name__
            raise DelegateError(f"{name} failed, so all delegates were removed: {error}") from error
        if freezes:
            self._state = State.INVOKABLE_AND_IMMUTABLE

    def _reallocate(self) -> None:
        """After a change of delegates, which is no reason to disturb any tensor's contents."""
        self._state = State.UNINVOKABLE
        Interpreter.allocate_tensors(self)

    def _recover(self) -> None:
        if all(algebra.is_defined(self._specs[index].shape) for index in self._inputs):
            self.allocate_tensors()

    def _dynamic_node(self) -> str | None:
        return next((step.node.name for step in self._steps or () if step.dynamic), None)

    def _add_delegate_node(self, delegate: Delegate, kernel: Kernel, partition: Partition) -> int:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"a delegate must replace nodes with a Kernel, but gave {kernel!r}")
        kernel.has_effects |= any(self._nodes[i].kernel.has_effects for i in partition.nodes)
        self._nodes.append(Node(kernel, partition.inputs, partition.outputs))
        self._delegate_of[len(self._nodes) - 1] = delegate
        return len(self._nodes) - 1

    def remove_delegates(self) -> None:
        """Free every delegate's kernels and go back to the original plan, which can be edited."""
        if self._undelegated is None:
            return
        was_allocated = self._state is not State.UNINVOKABLE
        for index in self._delegate_of:
            self._nodes[index].kernel.free()
            # It keeps its number if later nodes were added.
            self._nodes[index] = Node(Kernel(), (), ())
        count, plan = self._undelegated
        del self._nodes[max([count, *[index + 1 for index in plan]]) :]
        self._delegate_of, self._undelegated, self._state = {}, None, State.UNINVOKABLE
        self._replace_plan(plan)
        if was_allocated:
            self._reallocate()
