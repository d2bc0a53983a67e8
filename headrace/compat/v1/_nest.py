"""The rest of `tf.nest`. A dict's leaves go in the order of its sorted keys."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._legacy import flatten

__all__ = [
    "assert_same_structure",
    "flatten_up_to",
    "is_nested",
    "is_sequence",
    "map_structure_up_to",
    "pack_sequence_as",
]


def is_nested(seq: Any) -> bool:
    return isinstance(seq, list | tuple | dict)


is_sequence = is_nested


def _children(tree: Any) -> list[Any]:
    return [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else list(tree)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    def packed(tree: Any) -> Any:
        if not is_nested(tree):
            return next(leaves)
        items = list(map(packed, _children(tree)))
        if isinstance(tree, dict):
            result = copy.copy(tree)
            result.update(zip(sorted(tree), items, strict=True))
            return result
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)

    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, but got {len(flat_sequence)}")
    leaves = iter(flat_sequence)
    return packed(structure)


def _pairs(first: Any, second: Any) -> Iterable[tuple[Any, Any]]:
    keys = [
        sorted(x) if isinstance(x, dict) else len(x) if is_nested(x) else None
        for x in (first, second)
    ]
    if keys[0] != keys[1]:
        raise ValueError(f"the structures differ: {first!r} and {second!r}")
    return zip(_children(first), _children(second), strict=True) if is_nested(first) else ()


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    pairs = _pairs(nest1, nest2)
    if check_types and is_nested(nest1) and type(nest1).__name__ != type(nest2).__name__:
        raise TypeError(f"the structures' types differ: {type(nest1)} and {type(nest2)}")
    for pair in pairs:
        assert_same_structure(*pair, check_types)


def flatten_up_to(shallow_tree: Any, input_tree: Any) -> list[Any]:
    if not is_nested(shallow_tree):
        return [input_tree]
    return [leaf for pair in _pairs(shallow_tree, input_tree) for leaf in flatten_up_to(*pair)]


def map_structure_up_to(shallow_tree: Any, func: Callable[..., Any], *inputs: Any) -> Any:
    return pack_sequence_as(
        shallow_tree, list(map(func, *[flatten_up_to(shallow_tree, x) for x in inputs]))
    )
