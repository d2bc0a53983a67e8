"""`Delegate`: something that takes over nodes of an interpreter and runs them its own way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ...shape.spec import Array
from .kernel import Kernel, Node
from .partition import Partition, partition

if TYPE_CHECKING:
    from .interpreter import Interpreter, TensorInfo


class InterpreterError(RuntimeError):
    """An interpreter could not do what it was asked to."""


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

    def __init__(self, interpreter: Interpreter, delegate: Delegate) -> None:
        self._open: Interpreter | None = interpreter
        self._delegate = delegate

    def close(self) -> None:
        self._open = None

    @property
    def interpreter(self) -> Interpreter:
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
