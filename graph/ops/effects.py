"""Ops that reach outside the graph: assertions and Python callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ..ir.operand import Operand, Requirement
from ..operation import Operation
from ..primitive import Case, CheckFailed, Primitive, primitive, same_dtype
from ..scopes import graph_of
from .constants import convert_to_tensor

__all__ = ["Assert", "py_func"]


@primitive(Case(np.array(True), (2,), message=("x is", None)))
class AssertOp(Primitive):
    message: tuple[str | None, ...] = ()  # each None shows the next operand
    summarize: int = 3

    @property
    def type(self) -> str:
        return "Assert"

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, condition: Spec, *data: Spec) -> tuple[()]:
        same_dtype([condition], [dtypes.bool_])
        if algebra.count(condition.shape) not in (None, 1):
            raise ShapeError("needs a scalar condition")
        return ()

    def _text(self, values: Sequence[str]) -> str:
        shown = iter(values)
        return "assertion failed:" + "".join(
            f" [{next(shown) if x is None else x}]" for x in self.message
        )

    def _summary(self, x: Array) -> str:
        count = x.size if self.summarize < 0 else self.summarize
        head = np.array(x.reshape(-1)[:count].tolist(), x.dtype)
        return " ".join(map(str, head)) + ("..." if count < x.size else "")

    def reference(self, xp: Any, condition: Array, *data: Array) -> tuple[()]:
        if not condition.all():
            raise CheckFailed(self._text([self._summary(x) for x in data]))
        return ()

    def lower(self, condition: Operand, *data: Operand) -> tuple[()]:
        return ()

    def can_fail(self, operands: Sequence[DType]) -> bool:
        return True

    def requirements(self, condition: Operand, *data: Operand) -> list[Requirement]:
        return [Requirement(condition, self._text(["..."] * len(data)))]


@primitive()
class PyFunc(Primitive):
    """The engine calls `func` on host arrays, with the session's lock released."""

    func: Callable[..., Any]
    Tout: tuple[DType, ...]
    stateful: bool = True

    @property
    def is_stateful(self) -> bool:
        return self.stateful

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        return tuple(Spec(dtype, None) for dtype in self.Tout)


def Assert(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    """An op that raises InvalidArgumentError unless `condition` is true.

    The error shows `data`: its strings, and the first `summarize` elements of its tensors.
    """
    if not isinstance(data, list | tuple):
        raise TypeError(f"Assert needs a list of tensors and strings to show, but got {data!r}")
    with graph_of([condition, *data]).as_default() as graph:
        inputs = [convert_to_tensor(x) for x in (condition, *data) if not isinstance(x, str)]
        message = tuple(x if isinstance(x, str) else None for x in data)
        return graph.add_op(AssertOp(message, 3 if summarize is None else summarize), inputs, name)


def py_func(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call a Python function on the values of `inp` in each run that needs it.

    Returns a tensor of unknown shape if `Tout` is a dtype, a list for a list, and the op for none.
    """
    if not callable(func) or not isinstance(inp, list | tuple):
        raise TypeError(
            f"py_func needs a function and a list of inputs, but got {func!r} and {inp!r}"
        )
    is_list = isinstance(Tout, list | tuple)
    types = tuple(map(as_dtype, Tout if is_list else [] if Tout is None else [Tout]))
    with graph_of(inp).as_default() as graph:
        op = graph.add_op(PyFunc(func, types, stateful), [convert_to_tensor(x) for x in inp], name)
    return op if not types else op.outputs if is_list else op.outputs[0]
