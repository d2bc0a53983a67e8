"""The interpreter with its tensors kept in host memory between calls."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.spec import Array, Spec
from ..native.device import CpuDevice
from ..plan.stacks import Ragged
from ..runtime.delegate import Delegate, DelegatingInterpreter
from ..runtime.interpreter import InterpreterError, Invoke, Step
from ..runtime.kernel import Kernel
from ..runtime.partition import Partition
from .arena import Arena, Block, lifetimes
from .handles import BufferHandle, Handles


class StoringInterpreter(DelegatingInterpreter):
    """A tensor of known size has a buffer, which results are copied into; a dynamic one has none."""

    def __init__(self) -> None:
        super().__init__(CpuDevice())
        # Leave outputs in their delegates' buffers when `invoke` ends.
        self.allow_buffer_handle_output = False
        self._arena = Arena()
        self._buffers: dict[int, Array] = {}
        self._lent: dict[int, Array] = {}  # the caller's memory, as bytes
        self._handles = Handles()
        self._is_cancelled: Callable[[], bool] | None = None

    @contextlib.contextmanager
    def _blaming(self, step: Step, stage: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            node = f"node {step.index} ({step.node.type} '{step.node.name}')"
            raise InterpreterError(f"{node} failed to {stage}: {error}") from error

    def _prepare(self, step: Step, operands: Sequence[Spec]) -> None:
        with self._blaming(step, "prepare"):
            if type(step.node.kernel).invoke is Kernel.invoke:
                raise NotImplementedError("it is an unresolved op, with no `invoke`")
            super()._prepare(step, operands)

    def _prepare_from(self, start: int) -> None:
        super()._prepare_from(start)
        self._place(start)

    def _place(self, start: int) -> None:
        """Lay out the arena as far as nodes are prepared, keeping the values that are still needed."""
        steps = self._steps or []
        unsized = {t for step in steps[: self._prepared] for t in step.dynamic}
        unsized.update(t for step in steps[self._prepared :] for t in step.node.outputs)
        used = {
            *self._inputs,
            *self._outputs,
            *[t for s in steps for t in (*s.node.inputs, *s.node.outputs)],
        }
        made = {t for step in steps for t in step.node.outputs}
        specs = {
            t: self._specs[t]
            for t in sorted(used - unsized - {-1})
            if not (self._tensors[t].is_constant or self._tensors[t].is_variable)
            and self._specs[t].dtype is not dtypes.tape
            and algebra.is_defined(self._specs[t].shape)
            and (t in made or t in self._inputs or t in self._lent)
        }
        own = {t: spec for t, spec in specs.items() if t not in self._lent}
        kept = used if self.preserves_all_tensors else set(self._outputs)
        blocks = lifetimes([step.node for step in steps], own, self._inputs, kept)
        for position, step in enumerate(steps[: self._prepared]):
            for number, spec in enumerate(step.node.kernel.temporaries):
                blocks[step, number] = Block(spec.nbytes, position, position)
        earlier = {t for step in steps[:start] for t in step.node.outputs}.union(self._inputs)
        needed = kept.union(self._inputs, *[step.node.inputs for step in steps[start:]]) & earlier
        saved = {
            t: x.copy()
            for t, x in self._buffers.items()
            if t in own and t in needed and x.shape == own[t].shape
        }
        self._arena.place(blocks, len(steps))
        self._drop_buffers()
        for tensor, spec in specs.items():
            buffer = (
                self._arena.view(tensor, spec) if tensor in own else self._lent_view(tensor, spec)
            )
            self._values[tensor] = self._buffers[tensor] = buffer
        for tensor, value in saved.items():
            self._buffers[tensor][...] = value
        for step in steps[: self._prepared]:
            kernel = step.node.kernel
            kernel.workspace = [
                self._arena.view((step, n), spec) for n, spec in enumerate(kernel.temporaries)
            ]

    def _drop_buffers(self) -> None:
        for tensor in self._buffers:
            if self._values[tensor] is self._buffers[tensor]:
                self._values[tensor] = None
        self._buffers = {}

    def _lent_view(self, tensor: int, spec: Spec) -> Array:
        if self._lent[tensor].size < spec.nbytes:
            raise InterpreterError(f"the memory given for tensor {tensor} is too small for {spec}")
        return np.ndarray(spec.sizes, spec.dtype.numpy, self._lent[tensor])

    def _execute(self, step: Step, invoke: Invoke | None) -> None:
        if self._is_cancelled and self._is_cancelled():
            raise InterpreterError(f"the invocation was cancelled before node {step.index}")
        delegate = self._delegate_of.get(step.index)
        with self._blaming(step, "invoke"):
            results = step.node.kernel.invoke(
                *[self._operand(t, delegate) for t in step.node.inputs]
            )
            if not isinstance(results, list | tuple) or len(results) != len(step.node.outputs):
                raise TypeError(f"`invoke` must return a list of {len(step.node.outputs)} arrays")
            for tensor, result in zip(step.node.outputs, results, strict=True):
                if isinstance(result, BufferHandle):
                    self._leave_in_buffer(tensor, result, delegate, tensor in step.dynamic)
                else:
                    self._write(tensor, result, tensor in step.dynamic)

    def _operand(self, tensor: int, delegate: Delegate | None) -> Any:
        if self._handles.is_stale(tensor):
            binding = self._handles.bindings[tensor]
            if binding.delegate is delegate and binding.handle is not None:
                return BufferHandle(binding.handle)
            self._refresh(tensor)
        if tensor >= 0 and self._values[tensor] is None:
            raise ValueError(f"its input, tensor {tensor}, has no data")
        return self._values[tensor]

    def _leave_in_buffer(
        self, tensor: int, result: BufferHandle, delegate: Delegate | None, is_dynamic: bool
    ) -> None:
        if delegate is None:
            raise TypeError("only a delegate's kernel can return a BufferHandle")
        if result.handle is not None:
            self._handles.set(tensor, delegate, result.handle)
        self._handles.mark(tensor, True)
        if is_dynamic:  # its shape is needed at once
            self._write(tensor, self._handles.fetch(tensor), True)

    def _write(self, tensor: int, value: Any, is_dynamic: bool = False) -> None:
        spec = self._specs[tensor]
        if not isinstance(value, Ragged):
            value = np.asarray(value)
            if value.dtype != spec.dtype.numpy or not (is_dynamic or value.shape == spec.shape):
                raise ValueError(
                    f"tensor {tensor} is {spec}, but got {value.dtype}{list(value.shape)}"
                )
        if tensor in self._buffers or self._tensors[tensor].is_variable:
            self._values[tensor][...] = value
        else:
            self._values[tensor] = value.copy()
        self._handles.mark(tensor, False)

    def _refresh(self, tensor: int) -> None:
        if self._handles.is_stale(tensor):
            self._write(tensor, self._handles.fetch(tensor))

    def _release(self, step: Step) -> None:
        """Nothing is let go of: the arena's layout is what reuses memory."""

    def _add_delegate_node(self, delegate: Delegate, kernel: Kernel, partition: Partition) -> int:
        index = super()._add_delegate_node(delegate, kernel, partition)
        for tensor in partition.outputs:
            self._handles.bind(tensor, delegate)
        return index

    def remove_delegates(self) -> None:
        self._handles.free_all()
        super().remove_delegates()

    def close(self) -> None:
        self._handles.free_all()
        super().close()

    def __del__(self) -> None:
        if hasattr(self, "_handles"):
            self.close()
