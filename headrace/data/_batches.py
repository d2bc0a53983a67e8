"""Joining elements into a batch, and cutting one into elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._src.graph.primitive import CheckFailed
from .._src.shape.spec import Array
from ..sparse import SparseTensorValue
from ._structure import Element


def _stack(rows: Sequence[Any]) -> Any:
    if isinstance(rows[0], SparseTensorValue):
        indices, values, sizes = zip(*rows, strict=True)
        numbered = [np.insert(x, 0, n, axis=1) for n, x in enumerate(indices)]
        shape = np.array([len(rows), *np.max(sizes, 0)], np.int64)
        return SparseTensorValue(np.concatenate(numbered), np.concatenate(values), shape)
    if len(shapes := {row.shape for row in rows}) > 1:
        first, second, *_ = map(list, sorted(shapes))
        raise CheckFailed(f"cannot batch the shapes {first} and {second}; padded_batch can")
    return np.stack(rows) if rows[0].dtype.hasobject else np.array(rows)


def stacked(elements: Sequence[Element]) -> Element:
    return tuple(map(_stack, zip(*elements, strict=True)))


def _pad(rows: Sequence[Array], sizes: Array, filler: Array) -> Array:
    """A size of -1 is that of the longest row."""
    for row in rows:
        if row.ndim != len(sizes) or any(0 <= a < b for a, b in zip(sizes, row.shape, strict=True)):
            raise CheckFailed(f"cannot pad the shape {list(row.shape)} to {sizes.tolist()}")
    longest = np.max([row.shape for row in rows], 0) if len(sizes) else sizes
    batch = np.empty((len(rows), *np.where(sizes < 0, longest, sizes)), filler.dtype)
    batch[...] = filler
    for number, row in enumerate(rows):
        batch[number, ...][tuple(map(slice, row.shape)) or ...] = row
    return batch


def padded(
    elements: Sequence[Element], sizes: Sequence[Array], fillers: Sequence[Array]
) -> Element:
    return tuple(map(_pad, zip(*elements, strict=True), sizes, fillers))


def _rows(batch: Any) -> Sequence[Any]:
    if isinstance(batch, SparseTensorValue):
        indices, values, sizes = batch
        order = np.argsort(indices[:, 0], kind="stable")
        ends = np.searchsorted(indices[order, 0], np.arange(sizes[0] + 1))
        parts = map(order.__getitem__, map(slice, ends, ends[1:]))
        return [SparseTensorValue(indices[x, 1:], values[x], sizes[1:]) for x in parts]
    if not batch.ndim:
        raise CheckFailed("a scalar cannot be cut into slices")
    is_bare = batch.ndim == 1 and batch.dtype.hasobject  # NumPy would hand out each without a shape
    rows: Sequence[Any] = [batch[n, ...] for n in range(len(batch))] if is_bare else batch
    return rows


def slices(batch: Element) -> Iterable[Element]:
    columns = list(map(_rows, batch))
    if len(lengths := set(map(len, columns))) > 1:
        raise CheckFailed(f"needs first axes of one length, but got {sorted(lengths)}")
    return zip(*columns, strict=True)
