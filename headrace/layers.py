"""Layers: functions that make their own variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import nn
from ._src.graph import initializers, ops
from ._src.graph.tensor import Tensor
from ._src.graph.variable_scopes import get_variable, variable_scope
from ._src.shape.errors import ShapeError

__all__ = ["dense"]


def dense(
    inputs: Any,
    units: int,
    activation: Callable[[Tensor], Tensor] | None = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = initializers.zeros_initializer,
    kernel_regularizer: Callable[[Tensor], Tensor] | None = None,
    bias_regularizer: Callable[[Tensor], Tensor] | None = None,
    *,
    trainable: bool = True,
    name: str | None = None,
    reuse: Any = None,
) -> Tensor:
    """`activation(inputs @ kernel + bias)` over the last axis, whose size must be known."""
    x = ops.convert_to_tensor(inputs)
    if x.dims is None or len(x.dims) < 2 or x.dims[-1] is None:
        raise ShapeError(
            f"dense needs rank 2 or more and a known last size, but '{x.name}' is {x.spec}"
        )
    if activation is not None and not callable(activation):
        raise TypeError(f"activation must be a function such as nn.relu, but got {activation!r}")
    with variable_scope(name or ("dense" if reuse else None), "dense", [x], reuse=reuse):
        shape = [x.dims[-1], units]
        y = ops.matmul(
            x,
            get_variable(
                "kernel", shape, x.dtype, kernel_initializer, kernel_regularizer, trainable
            ),
        )
        if use_bias:
            y = nn.bias_add(
                y,
                get_variable(
                    "bias", [units], x.dtype, bias_initializer, bias_regularizer, trainable
                ),
            )
        return activation(y) if activation else y
