"""`keras.backend`: the learning phase, and its spellings of common ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import headrace as hr

from .activations import elu, hard_sigmoid, relu, softmax

__all__ = [
    "abs",
    "cast",
    "clip",
    "concatenate",
    "dot",
    "elu",
    "epsilon",
    "exp",
    "expand_dims",
    "floatx",
    "hard_sigmoid",
    "image_data_format",
    "int_shape",
    "learning_phase",
    "log",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "ndim",
    "relu",
    "reshape",
    "set_learning_phase",
    "shape",
    "sigmoid",
    "softmax",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tanh",
]

abs, cast, exp, log, maximum, minimum = hr.abs, hr.cast, hr.exp, hr.log, hr.maximum, hr.minimum
reshape, shape, sigmoid, square, tanh = hr.reshape, hr.shape, hr.sigmoid, hr.square, hr.tanh
stop_gradient, clip = hr.stop_gradient, hr.clip_by_value
max, mean, min, sum = hr.reduce_max, hr.reduce_mean, hr.reduce_min, hr.reduce_sum


def floatx() -> str:
    return "float32"


def epsilon() -> float:
    return 1e-7


def image_data_format() -> str:
    return "channels_last"


def learning_phase() -> Any:
    """Whether layers train when not told: what was set, or a placeholder that is false unless fed."""
    graph = hr.get_default_graph().outermost
    held = graph.get_collection_ref(learning_phase)
    if not held:
        with graph.as_default(), graph.name_scope(None), graph.control_dependencies(None):
            held.append(hr.placeholder_with_default(False, [], "keras_learning_phase"))
    return held[0]


def set_learning_phase(value: int) -> None:
    if value not in (0, 1):
        raise ValueError(f"the learning phase is 0 or 1, not {value!r}")
    hr.get_default_graph().outermost.get_collection_ref(learning_phase)[:] = [value]


def int_shape(x: Any) -> tuple[int | None, ...] | None:
    return None if x.shape.rank is None else tuple(x.shape.as_list())


def ndim(x: Any) -> Any:
    return x.shape.rank


def sqrt(x: Any) -> Any:
    return hr.sqrt(hr.maximum(x, 0))


def expand_dims(x: Any, axis: int = -1) -> Any:
    return hr.expand_dims(x, axis)


def concatenate(tensors: Sequence[Any], axis: int = -1) -> Any:
    return hr.concat(tensors, axis)


def dot(x: Any, y: Any) -> Any:
    return hr.tensordot(x, y, [[ndim(x) - 1], [ndim(y) - 2]])
