"""slim's counts of a model's sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

__all__ = ["analyze_ops", "analyze_vars", "tensor_description"]


def tensor_description(var: Any) -> str:
    return f"({var.dtype.name} {'x'.join(map(str, var.shape.as_list()))})"


def analyze_vars(variables: Iterable[Any], print_info: bool = False) -> tuple[int, int]:
    """How many elements and bytes the variables have."""
    rows = [(x, x.shape.num_elements() or 0) for x in variables]
    elements, size = sum(n for _, n in rows), sum(n * x.dtype.size for x, n in rows)
    if print_info:
        for x, count in rows:
            print(x.name, tensor_description(x), f"[{count}, bytes: {count * x.dtype.size}]")
        print(f"Total size of variables: {elements}\nTotal bytes of variables: {size}")
    return elements, size


def analyze_ops(graph: Any, print_info: bool = False) -> int:
    """How many elements the ops' outputs have, where that is known."""
    counts = {
        op.name: sum(x.shape.num_elements() or 0 for x in op.outputs)
        for op in graph.get_operations()
    }
    if print_info:
        print(*(f"{name} -> {count}" for name, count in counts.items()), sep="\n")
    return sum(counts.values())
