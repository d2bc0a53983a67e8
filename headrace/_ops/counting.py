"""Counting values: bins, histograms and confusion matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._src.graph import ops
from .._src.graph.ops.constants import emit
from .._src.graph.ops.views import Flatten
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .common import as_integers, checked, extent, index_type, scoped

__all__ = [
    "bincount", "confusion_matrix", "histogram_fixed_width", "histogram_fixed_width_bins",
    "unique_with_counts",
]  # fmt: skip


def same_rank(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Both, less a last axis of size 1 that only one of them has."""

    def trimmed(a: Tensor, b: Tensor) -> Tensor:
        if a.dims is not None and b.dims is not None:
            return (
                ops.squeeze(a, -1)
                if len(a.dims) == len(b.dims) + 1 and a.dims[-1] in (1, None)
                else a
            )
        is_longer = ops.cast(ops.equal(ops.rank(a), ops.rank(b) + 1), dtypes.int32)
        return ops.reshape(a, ops.shape(a)[: ops.rank(a) - is_longer])

    return trimmed(x, y), trimmed(y, x)


@scoped
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each number from 0 occurs, or the sum of its `weights`; with `axis=-1`, in each row."""
    if axis not in (None, 0, -1) or (binary_output and weights is not None):
        raise ValueError("bincount takes an axis of 0 or -1, and no weights with binary_output")
    ids = as_integers(arr, dtypes.int64)
    ids = checked(ids, ids >= 0, "bincount needs values of 0 or more")
    count = extent(ids)
    if minlength is not None:
        count = ops.maximum(count, as_integers(minlength, dtypes.int64))
    if maxlength is not None:
        count = ops.minimum(count, as_integers(maxlength, dtypes.int64))
    if isinstance(minlength, int) and minlength == maxlength:
        count = as_integers(minlength, dtypes.int64)  # the size is then known, and the step whole
    terms = ops.ones_like(ids, dtype) if weights is None else ops.convert_to_tensor(weights)
    shape, numbers = [count], ids
    if axis == -1 and ids.spec.rank != 1:
        height = ops.shape(ops.ensure_shape(ids, [None, None]), out_type=dtypes.int64)[0]
        shape, numbers = [height, count], ids + ops.range(height)[:, None] * count
    numbers = ops.reshape(ops.where_v2(ids < count, numbers, -1), [-1])
    terms = emit(Flatten(), terms, ops.shape(ids))
    y = ops.reshape(ops.unsorted_segment_sum(terms, numbers, ops.reduce_prod(shape)), shape)
    return ops.minimum(y, 1) if binary_output else y


@scoped
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: Any = None,
) -> Tensor:
    """How often each label, by row, met each prediction, by column; or the sum of their `weights`."""
    rows, columns = same_rank(ops.cast(labels, dtypes.int64), ops.cast(predictions, dtypes.int64))
    pairs = ops.ensure_shape(ops.stack([rows, columns], -1), [None, 2])
    count = extent(pairs) if num_classes is None else as_integers(num_classes, dtypes.int64)
    terms = ops.ones_like(rows, dtype) if weights is None else ops.cast(weights, dtype)
    return ops.scatter_nd(pairs, terms, [count, count])


@scoped
def histogram_fixed_width_bins(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Which of `nbins` equal bins over `value_range` each value is in. The end ones take the rest."""
    x, bounds = ops.tensors(values, value_range)
    low, high = ops.unstack(ops.cast(ops.ensure_shape(bounds, [2]), dtypes.float64))
    count = ops.cast(as_integers(nbins), dtypes.float64)
    x = ops.cast(x, dtypes.float64)
    x = checked(x, (low < high) & (count > 0), "a histogram needs a rising range, and some bins")
    x = checked(x, ~ops.is_nan(x), "a histogram cannot hold a NaN")
    bins = ops.clip_by_value(ops.floor((x - low) / ((high - low) / count)), 0, count - 1)
    return ops.cast(bins, index_type(dtype))


@scoped
def histogram_fixed_width(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How many values are in each bin of `histogram_fixed_width_bins`."""
    bins = histogram_fixed_width_bins(values, value_range, nbins)
    return ops.unsorted_segment_sum(ops.ones_like(bins, index_type(dtype)), bins, nbins)


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


@scoped
def unique_with_counts(
    x: Any, out_idx: Any = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    """What `unique` gives, and how often each value occurs."""
    y, idx = ops.unique(x, out_idx)
    return UniqueWithCounts(y, idx, ops.unsorted_segment_sum(ops.ones_like(idx), idx, ops.size(y)))
