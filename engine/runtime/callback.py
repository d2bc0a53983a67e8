"""Calling a `py_func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.effects import PyFunc
from ...shape import errors
from ...shape.dtypes import DType
from ...shape.spec import Array
from .device import Device
from .kernel import HostKernel

_TRANSLATIONS: list[tuple[Any, type[errors.OpError]]] = [
    (ValueError | TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (NotImplementedError, errors.UnimplementedError),
    (MemoryError, errors.ResourceExhaustedError),
    (Exception, errors.UnknownError),
]


class CallbackKernel(HostKernel):
    why_op_by_op = "it calls Python"
    has_effects = True
    owns_results = True

    def __init__(
        self,
        op: Operation,
        callback: PyFunc,
        device: Device,
        unlocked: Callable[[], AbstractContextManager[None]],
    ) -> None:
        super().__init__(op, callback.infer())
        self._callback = callback
        self._device, self._unlocked = device, unlocked

    def invoke(self, *values: Array) -> Sequence[Array]:
        arguments = [np.array(self._device.download(value))[()] for value in values]
        with self._unlocked(), np.errstate(all="warn", under="ignore"):
            try:
                result = self._callback.func(*arguments)
            except errors.OpError:
                raise
            except Exception as error:
                kind = next(kind for caught, kind in _TRANSLATIONS if isinstance(error, caught))
                raise self._op.error(kind, f"{type(error).__name__}: {error}") from error
            return self._converted(result)

    def _converted(self, result: Any) -> list[Array]:
        types = self._callback.Tout
        if not types:
            return []
        is_sequence = isinstance(result, list | tuple)
        results = list(result) if is_sequence and (len(types) > 1 or len(result) == 1) else [result]
        if len(results) != len(types):
            problem = f"its function returned {len(results)} values, but Tout has {len(types)}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return [self._array(value, dtype) for value, dtype in zip(results, types, strict=True)]

    def _array(self, value: Any, dtype: DType) -> Array:
        """A copy, since a callback may hand back the same buffer every time."""
        try:
            array = np.array(value)
            if not hasattr(value, "dtype") and np.can_cast(array.dtype, dtype.numpy, "same_kind"):
                array = np.array(value, dtype.numpy)
        except (ValueError, OverflowError) as error:
            raise self._op.error(
                errors.InvalidArgumentError, f"its function's result: {error}"
            ) from None
        if array.dtype != dtype.numpy:
            problem = f"its function returned {array.dtype}, but Tout says {dtype}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return array
