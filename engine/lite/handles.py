"""Buffer handles: tensors whose current contents are in a delegate's own memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...shape.spec import Array
from ..runtime.delegate import Delegate
from ..runtime.interpreter import InterpreterError


@dataclass(frozen=True)
class BufferHandle:
    """What a delegate's kernel returns in place of an array that it has left in a buffer.

    With no `handle`, that is the buffer already set on the tensor. The delegate's later kernels get
    one of these as their input; anyone else gets a copy on the host.
    """

    handle: Any = None


@dataclass
class Binding:
    delegate: Delegate
    handle: Any = None
    is_stale: bool = False  # the host's copy is out of date


class Handles:
    def __init__(self) -> None:
        self.bindings: dict[int, Binding] = {}

    def bind(self, tensor: int, delegate: Delegate) -> Binding:
        binding = self.bindings.setdefault(tensor, Binding(delegate))
        if binding.delegate is not delegate:
            raise InterpreterError(
                f"tensor {tensor} belongs to {type(binding.delegate).__name__} already"
            )
        return binding

    def set(self, tensor: int, delegate: Delegate, handle: Any) -> None:
        binding = self.bind(tensor, delegate)
        previous, binding.handle = binding.handle, handle
        if previous is not None and not _same(previous, handle):
            delegate.free_buffer_handle(previous)

    def is_stale(self, tensor: int) -> bool:
        return tensor in self.bindings and self.bindings[tensor].is_stale

    def mark(self, tensor: int, is_stale: bool) -> None:
        if tensor in self.bindings:
            self.bindings[tensor].is_stale = is_stale

    def fetch(self, tensor: int) -> Array:
        binding = self.bindings[tensor]
        if binding.handle is None:
            raise InterpreterError(
                f"tensor {tensor} is stale, but has no buffer handle to copy from"
            )
        return binding.delegate.copy_from_buffer_handle(binding.handle)

    def free_all(self) -> None:
        while self.bindings:
            binding = self.bindings.popitem()[1]
            if binding.handle is not None:
                binding.delegate.free_buffer_handle(binding.handle)


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, int | str) and type(a) is type(b) and a == b)
