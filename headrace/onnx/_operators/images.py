"""Convolution and pooling, which the importers share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._importing import windows
from .common import Node, converts


def _register(name: str, function: Callable[..., Any]) -> None:
    @converts(name)
    @functools.wraps(function)  # whose parameters say which attributes it takes
    def convert(node: Node, *inputs: Any, **attributes: Any) -> Any:
        return function(*inputs, **attributes)


_register("Conv", windows.convolution)
_register("ConvTranspose", windows.transposed_convolution)
_register("MaxPool", windows.max_pool)
_register("AveragePool", windows.average_pool)
_register("LpPool", windows.lp_pool)
