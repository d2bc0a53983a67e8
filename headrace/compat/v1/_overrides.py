"""`RegisterGradient` and `Graph.gradient_override_map`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import headrace as hr

from ..._src.graph import ops
from ..._src.graph.defaults import pushed

__all__ = ["RegisterGradient"]

# The types that are one op here too, with TensorFlow's inputs. An override of another would be lost.
_TYPES = """Abs Add AddV2 Cast Ceil Exp Floor Identity Log MatMul Maximum Minimum Mul Neg RealDiv Relu
    Round Sigmoid Sign Softmax Sqrt Square StopGradient Sub Tanh"""
# Formulas here that are one op in TensorFlow, so that no override reaches inside them.
_FORMULAS = """relu6 leaky_relu elu selu softplus softsign l2_loss bias_add fused_batch_norm
    local_response_normalization log_softmax add_n squared_difference
    softmax_cross_entropy_with_logits_v2 sparse_softmax_cross_entropy_with_logits"""


def _of_sum(op: hr.Operation, dy: hr.Tensor) -> list[hr.Tensor]:
    return [ops.sum_like(dy, x) for x in op.inputs]


_rules: dict[str, Callable[..., Any]] = {
    "Identity": lambda op, dy: dy,
    "Add": _of_sum,
    "AddV2": _of_sum,
    "StopGradient": lambda op, dy: [None] * len(op.inputs),
}


class RegisterGradient:
    """Names a function of `(op, gradient)` for `gradient_override_map`."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"a gradient's name is a string, but got {op_type!r}")
        self._name = op_type

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._name in _rules or self._name in _TYPES.split():
            raise KeyError(f"the gradient {self._name!r} is registered already")
        _rules[self._name] = function
        return function


def _apply(name: str, op: hr.Operation, dys: Sequence[Any]) -> list[Any]:
    if name not in _rules:
        raise LookupError(op.describe(f"no gradient is registered as {name!r}"))
    found = _rules[name](op, *dys)
    found = list(found) if isinstance(found, list | tuple) else [found]
    if len(found) != len(op.inputs):
        raise ValueError(
            op.describe(f"{name!r} gave {len(found)} gradients for {len(op.inputs)} inputs")
        )
    return [
        dx if dx is None else hr.ensure_shape(hr.convert_to_tensor(dx, x.dtype), x.shape)
        for dx, x in zip(found, op.inputs, strict=True)
    ]


def _is_in_formula() -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("headrace"):
        if frame.f_code.co_name in _FORMULAS.split():
            return True
        frame = frame.f_back
    return False


def _choose(names: Mapping[str, str], outer: Any, op: hr.Operation) -> Any:
    name = names.get(op.type) or (names.get("Add") if op.type == "AddV2" else None)
    if name is None or _is_in_formula():
        return outer and outer(op)
    if op.graph.outer:  # bodies are shared by a hash, which knows nothing of this
        raise NotImplementedError(
            f"headrace cannot override the gradient of {op.type} in a branch, a loop or a function"
        )
    return functools.partial(_apply, name)


def gradient_override_map(
    graph: hr.Graph, op_type_map: Mapping[str, str]
) -> AbstractContextManager[Any]:
    """Give the ops of some types that are built in this block the gradients of other names."""
    if not isinstance(op_type_map, dict) or not all(
        isinstance(x, str) for pair in op_type_map.items() for x in pair
    ):
        raise TypeError(
            f"expected a dict from op types to gradients' names, but got {op_type_map!r}"
        )
    if unknown := sorted(set(op_type_map) - set(_TYPES.split())):
        raise NotImplementedError(
            f"headrace cannot override the gradient of {', '.join(unknown)}, only that of "
            + ", ".join(_TYPES.split())
        )
    rules = graph.outermost._scopes.gradient_rules
    return pushed(
        rules, functools.partial(_choose, dict(op_type_map), rules[-1] if rules else None)
    )


def relu_grad(gradients: Any, features: Any, name: str | None = None) -> hr.Tensor:
    return hr.where_v2(hr.greater(features, 0), gradients, 0, name or "ReluGrad")
