"""What converters share.

A converter takes the node, then its inputs (None if omitted), and its attributes by keyword, with the
schema's defaults. An attribute that it does not name is refused unless it has its default. It returns
tensors; an optional one may be a function, which is called only if it is wanted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..._src.graph.tensor import Tensor

Subgraph = Callable[..., list[Tensor]]  # builds it on these inputs
CONVERTERS: dict[str, Callable[..., Any]] = {}
OLDER_OPSETS: dict[str, int] = {}  # of the ops whose converters reach back further than the rest
_ConverterT = TypeVar("_ConverterT", bound=Callable[..., Any])


class Node(NamedTuple):
    version: int  # the opset in which the op last changed
    outputs: int


def converts(*names: str, since: int | None = None) -> Callable[[_ConverterT], _ConverterT]:
    """The name of an op outside the default domain starts with its domain and a dot."""

    def register(converter: _ConverterT) -> _ConverterT:
        CONVERTERS.update(dict.fromkeys(names, converter))
        if since:
            OLDER_OPSETS.update(dict.fromkeys(names, since))
        return converter

    return register
