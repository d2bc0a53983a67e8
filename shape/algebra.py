"""Arithmetic on partly known shapes, held as plain tuples. `None` is an unknown size or rank."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from .errors import ShapeError

Sizes = tuple[int | None, ...]
Dims = Sizes | None


def show(dims: Dims) -> str:
    if dims is None:
        return "[unknown rank]"
    return "[" + ", ".join("?" if size is None else str(size) for size in dims) + "]"


def is_defined(dims: Dims) -> bool:
    return dims is not None and None not in dims


def count(dims: Dims) -> int | None:
    """The number of elements, if every size is known."""
    if dims is None or None in dims:
        return None
    return math.prod(dims)  # type: ignore[arg-type]


def compatible(a: Dims, b: Dims) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and (
        a == b or all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))
    )


def merge(a: Dims, b: Dims) -> Dims:
    """All that either shape knows."""
    if a is None or b is None:
        return b if a is None else a
    if not compatible(a, b):
        raise ShapeError(f"shapes {show(a)} and {show(b)} are not compatible")
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def common(a: Dims, b: Dims) -> Dims:
    """Only what both shapes agree on."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def broadcast(a: Dims, b: Dims) -> Dims:
    if a is None or b is None:
        return None
    if not b or (len(a) == len(b) and a == b):  # symbolic sizes that never meet are not compared
        return a
    sizes = []
    for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x == 1 or (x is None and y != 1):
            sizes.append(y)
        elif y in (1, None, x):
            sizes.append(x)
        else:
            raise ShapeError(f"cannot broadcast shapes {show(a)} and {show(b)}")
    return tuple(reversed(sizes))


def resolve_axis(axis: int, rank: int) -> int:
    """Count a possibly negative axis from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def resolve_axes(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted axes counted from the front; `None` means all."""
    if axes is None:
        return tuple(range(rank))
    resolved = sorted(resolve_axis(axis, rank) for axis in axes)
    if len(set(resolved)) != len(resolved):
        raise ShapeError(f"axes {list(axes)} name an axis twice")
    return tuple(resolved)


def inverse_permutation(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
