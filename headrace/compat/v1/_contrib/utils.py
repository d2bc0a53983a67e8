"""What layer functions share: named outputs, and conditions that may be constants."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

import headrace as hr

__all__ = [
    "collect_named_outputs",
    "constant_value",
    "convert_collection_to_dict",
    "first_dimension",
    "get_tensor_aliases",
    "get_variable_collections",
    "last_dimension",
    "n_positive_integers",
    "smart_cond",
    "smart_constant_value",
    "two_element_tuple",
]


def collect_named_outputs(collections: Any, alias: str, outputs: Any) -> Any:
    if collections:
        graph = outputs.graph
        # Tensors have fixed slots, so their aliases are kept with the graph.
        graph.add_to_collection(get_tensor_aliases, (outputs, alias.rstrip("/")))
        hr.add_to_collections(collections, outputs)
    return outputs


def get_tensor_aliases(tensor: Any) -> list[str]:
    pairs = tensor.graph.get_collection_ref(get_tensor_aliases)
    return [alias for known, alias in pairs if known is tensor] or [tensor.name.removesuffix(":0")]


def convert_collection_to_dict(collection: Any, clear_collection: bool = False) -> dict[str, Any]:
    outputs = hr.get_collection_ref(collection)
    found = collections.OrderedDict((alias, x) for x in outputs for alias in get_tensor_aliases(x))
    if clear_collection:
        outputs.clear()
    return found


def get_variable_collections(variables_collections: Any, name: str) -> Any:
    return (
        variables_collections.get(name)
        if isinstance(variables_collections, dict)
        else variables_collections
    )


def constant_value(pred: Any) -> Any:
    """A condition's value, or None if only a run can tell."""
    if isinstance(pred, hr.Variable):
        return None
    return hr.get_static_value(pred) if isinstance(pred, hr.Tensor) else pred


smart_constant_value = constant_value


def smart_cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None
) -> Any:
    known = constant_value(pred)
    if known is None:
        return hr.cond(pred, true_fn, false_fn, name=name)
    return true_fn() if known else false_fn()


def n_positive_integers(n: int, value: Any) -> tuple[int, ...]:
    sizes = tuple(map(int, value)) if isinstance(value, Iterable) else (int(value),) * n
    if len(sizes) != n or min(sizes) < 1:
        raise ValueError(f"expected a positive integer or {n} of them, but got {value!r}")
    return sizes


def two_element_tuple(int_or_tuple: Any) -> tuple[int, ...]:
    return n_positive_integers(2, int_or_tuple)


def _dimension(shape: Any, min_rank: int, axis: int) -> int:
    sizes = shape.as_list()
    if len(sizes) < min_rank or sizes[axis] is None:
        raise ValueError(
            f"expected rank {min_rank} or more and a known size on axis {axis}, not {shape}"
        )
    return int(sizes[axis])


def first_dimension(shape: Any, min_rank: int = 1) -> int:
    return _dimension(shape, min_rank, 0)


def last_dimension(shape: Any, min_rank: int = 1) -> int:
    return _dimension(shape, min_rank, -1)
