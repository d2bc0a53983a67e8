"""Nestings of lists, tuples, named tuples and dicts."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# Sessions use these in every run, so the usual cases come first.
_CONTAINERS = (list, tuple, dict)


def flatten(nest: Any) -> list[Any]:
    """The leaves, in order."""
    if not isinstance(nest, _CONTAINERS):
        return [nest]
    leaves = []
    for item in nest.values() if isinstance(nest, dict) else nest:
        if isinstance(item, _CONTAINERS):
            leaves += flatten(item)
        else:
            leaves.append(item)
    return leaves


def rebuild(nest: Any, leaves: Iterator[Any]) -> Any:
    """A nesting of the same container types as `nest`, holding `leaves`."""
    if not isinstance(nest, _CONTAINERS):
        return next(leaves)
    if isinstance(nest, dict):
        result = copy.copy(nest)
        result.update({key: rebuild(item, leaves) for key, item in nest.items()})
        return result
    items = []
    for item in nest:
        items.append(rebuild(item, leaves) if isinstance(item, _CONTAINERS) else next(leaves))
    if type(nest) is list:
        return items
    return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)


def flatten_like(template: Any, nest: Any) -> list[Any]:
    """What `nest` holds at each leaf of `template`. Raises ValueError if it has another form."""
    if isinstance(template, dict):
        if not isinstance(nest, Mapping) or set(nest) != set(template):
            raise ValueError(f"expected a dict with keys {list(template)}, but got {nest!r}")
        template, nest = list(template.values()), [nest[key] for key in template]
    if not isinstance(template, list | tuple):
        return [nest]
    if not isinstance(nest, list | tuple) or len(nest) != len(template):
        raise ValueError(f"expected a sequence of {len(template)} items, but got {nest!r}")
    return [leaf for pair in zip(template, nest, strict=True) for leaf in flatten_like(*pair)]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    return rebuild(nest, map(function, flatten(nest)))
