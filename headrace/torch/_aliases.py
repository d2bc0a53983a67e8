"""PyTorch's views and writes in place, over tensors that never change."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

from .._src.graph.tensor import Tensor
from ._operators import VIEWS, is_in_place
from ._operators.common import PutBack
from ._program import Body, Meta, Name, Node


class Cell:
    """Holds a value's latest contents."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def read(self) -> Any:
        return self._value

    def write(self, value: Tensor) -> None:
        self._value = value


class View(Cell):
    """Is taken again once its base has changed, and changes its base when it is written."""

    def __init__(
        self, value: Tensor, base: Cell, take: Callable[[Tensor], Tensor], put_back: PutBack
    ) -> None:
        super().__init__(value)
        self._base, self._seen, self._take, self._put_back = base, base.read(), take, put_back

    def read(self) -> Any:
        if (base := self._base.read()) is not self._seen:
            self._seen, self._value = base, self._take(base)
        return self._value

    def write(self, value: Tensor) -> None:
        self._base.write(self._put_back(self._base.read(), self._take, value))


def _axes(meta: Meta) -> list[tuple[int, int]]:
    return [pair for pair in zip(meta.example, meta.strides, strict=True) if pair[0] != 1]


def _can_view(source: Meta, result: Meta) -> bool:
    """A reshape copies only if it would merge axes that are not neighbours in memory."""
    ends, count = set(itertools.accumulate(result.example, operator.mul)), 1
    for (size, stride), (inner, step) in itertools.pairwise(_axes(source)):
        count *= size
        if stride != inner * step and count not in ends:
            return False
    return True


def shares_memory(node: Node, source: Meta, result: Meta) -> bool:
    """Whether an op that may give a view did so in PyTorch."""
    if node.op in ("reshape", "reshape_as", "flatten", "ravel"):
        return _can_view(source, result)
    if node.op == "dropout":  # which returns its operand if it has nothing to do
        return not all(node.arguments[1:3])
    if node.op in ("contiguous", "to", "type_as"):
        flags = [x for x in node.arguments if isinstance(x, bool)]  # non_blocking, and copy
        is_copy = node.keywords.get("copy") or flags[1:] == [True]
        return not is_copy and source.dtype == result.dtype and _axes(source) == _axes(result)
    return True


def flat(values: list[Any]) -> list[Any]:
    return [x for value in values for x in (value if isinstance(value, list) else [value])]


def _targets(node: Node) -> list[Any]:
    if "out" in node.keywords:
        return [node.keywords["out"]]
    if is_in_place(node):
        return node.arguments[:1]
    if "batch_norm" in node.op or node.op == "instance_norm":
        is_training = any(x is True for x in node.arguments[5:6])
        return node.arguments[3:5] if is_training else []
    inner = [(n, x) for n, x in enumerate(node.arguments) if isinstance(x, Body)]
    return [
        argument
        for position, body in inner
        for written in [written_inputs(body)]
        for name, argument in zip(body.inputs, node.arguments[position + 1 :], strict=False)
        if name in written
    ]


def written_inputs(body: Body) -> set[Name]:
    """The values that may be written in place, themselves or through views."""
    written: set[Name] = set()
    for node in reversed(body.nodes):
        targets = _targets(node)
        if node.op in VIEWS and any(
            isinstance(y, Name) and y in written for y in flat(node.outputs)
        ):
            targets = node.arguments[:1]
        written.update(x for x in targets if isinstance(x, Name))
    return written
