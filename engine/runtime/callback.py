"""Calling Python in a run: a `py_func`, or one of headrace's own ops of the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...graph.ops.effects import PyFunc
from ...graph.ops.host import HostOp
from ...graph.primitive import CheckFailed
from ...shape import dtypes, errors
from ...shape.dtypes import DType
from ...shape.foreign import as_numpy
from ...shape.spec import Array
from ...shape.strings import as_strings, boxed
from .device import Device
from .kernel import HostKernel
from .resources import Resources

_TRANSLATIONS: list[tuple[Any, type[errors.OpError]]] = [
    (ValueError | TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (NotImplementedError, errors.UnimplementedError),
    (MemoryError, errors.ResourceExhaustedError),
    (FileNotFoundError, errors.NotFoundError),
    (Exception, errors.UnknownError),
]


def as_op_error(op: Operation, error: Exception) -> errors.OpError:
    """What a run raises for an exception of Python code."""
    if isinstance(error, errors.OpError):
        return error
    if isinstance(error, CheckFailed):
        return op.error(errors.InvalidArgumentError, str(error))
    kind = next(kind for caught, kind in _TRANSLATIONS if isinstance(error, caught))
    translated = op.error(kind, f"{type(error).__name__}: {error}")
    translated.__cause__ = error
    return translated


def call_host_op(op: Operation, resources: Resources, arguments: Sequence[Array]) -> Sequence[Any]:
    host: Any = op.primitive
    try:
        state = [resources[host.resource]] if host.resource else []
        result = host.func(*state, *arguments)
    except errors.OpError:
        raise
    except Exception as error:
        raise as_op_error(op, error) from error
    return [result] if len(host.Tout) == 1 else result or ()


def as_result(value: Any, dtype: DType) -> Array:
    if dtype.is_host_only:
        return as_strings(value) if dtype is dtypes.string else boxed(value)
    is_staged = hasattr(value, "get") and hasattr(value, "dtype")  # as CuPy's arrays have
    return value if is_staged else np.asarray(value, dtype.numpy)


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
                raise as_op_error(self._op, error) from error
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
            if dtype is dtypes.string:
                return as_strings(value)
            array = np.array(value := as_numpy(value))
            if not hasattr(value, "dtype") and np.can_cast(array.dtype, dtype.numpy, "same_kind"):
                array = np.array(value, dtype.numpy)
        except (TypeError, ValueError, OverflowError) as error:
            raise self._op.error(
                errors.InvalidArgumentError, f"its function's result: {error}"
            ) from None
        if array.dtype != dtype.numpy:
            problem = f"its function returned {array.dtype}, but Tout says {dtype}"
            raise self._op.error(errors.InvalidArgumentError, problem)
        return array


class HostOpKernel(CallbackKernel):
    why_op_by_op = "it runs on the host"
    owns_results = False  # they may be a dataset's own arrays

    def __init__(self, resources: Resources, op: Operation, host: HostOp, *args: Any) -> None:
        super().__init__(op, host, *args)
        self._resources = resources

    def invoke(self, *values: Array) -> Sequence[Array]:
        arguments = [kept(self._device.download(value)) for value in values]
        with self._unlocked():
            results = call_host_op(self._op, self._resources, arguments)
        return list(map(as_result, results, self._callback.Tout))


def kept(value: Array) -> Array:
    """An array that nothing will write to. A constant, which may be a whole data set, is not copied."""
    base = value
    while isinstance(base, np.ndarray):
        base = base.base
    return value if isinstance(base, bytes) else np.array(value)
