"""Streaming metrics of the top `k` predictions against sets of labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import headrace as hr

from ._metrics import Metric, spread, streamed

__all__ = [
    "average_precision_at_k", "precision_at_k", "precision_at_top_k", "recall_at_k",
    "recall_at_top_k", "sparse_average_precision_at_k", "sparse_precision_at_k",
]  # fmt: skip


def _sets(labels: Any, top: hr.Tensor) -> tuple[hr.Tensor, hr.Tensor]:
    """A padded row of labels for each row of `top`, and which of them are there."""
    shape = hr.concat([hr.shape(top)[:-1], [-1]], 0)
    if isinstance(labels, hr.SparseTensor | hr.SparseTensorValue):
        x = hr.SparseTensor.from_value(labels)
        labels, present = (
            hr.sparse.to_dense(y) for y in (x, x.with_values(hr.ones_like(x.values, hr.int32)))
        )
    else:
        present = hr.ones_like(labels, hr.int32)
    return hr.reshape(hr.cast(labels, hr.int64), shape), hr.reshape(present > 0, shape)


def _is_in(x: hr.Tensor, others: hr.Tensor, present: Any) -> hr.Tensor:
    return hr.reduce_any(hr.equal(x[..., None], others[..., None, :]) & present, -1)


def _is_first(x: hr.Tensor, present: hr.Tensor) -> hr.Tensor:
    places = hr.range(hr.shape(x)[-1])
    return present & ~_is_in(x, x, present[..., None, :] & (places < places[:, None]))


def _total(amounts: hr.Tensor, weights: Any) -> hr.Tensor:
    return hr.reduce_sum(amounts * spread(weights, amounts, hr.float64))


def _suffixed(stem: str, k: Any, class_id: int | None = None) -> str:
    return f"{stem}_at_{'k' if k is None else k}" + (
        "" if class_id is None else f"_class{class_id}"
    )


def _of_indices(title: str, miss: str) -> Callable[..., Metric]:
    def metric(
        labels: Any,
        predictions_idx: Any,
        k: Any = None,
        class_id: int | None = None,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with hr.name_scope(name, _suffixed(title, k, class_id)):
            top = hr.cast(predictions_idx, hr.int64)
            labels, present = _sets(labels, top)
            is_said, is_label = (
                _is_first(top, hr.ones_like(top, hr.bool)),
                _is_first(labels, present),
            )
            if class_id is not None:
                is_said, is_label = (
                    is_said & hr.equal(top, class_id),
                    is_label & hr.equal(labels, class_id),
                )
            right, possible = (
                hr.count_nonzero(flags, -1, dtype=hr.float64)
                for flags in (
                    is_said & _is_in(top, labels, present[..., None, :]),
                    is_said if title == "precision" else is_label,
                )
            )
            amounts = {
                _suffixed("true_positive", k, class_id): _total(right, weights),
                _suffixed(miss, k, class_id): _total(possible - right, weights),
            }
            return streamed(
                lambda a, b: a / (a + b), amounts, metrics_collections, updates_collections
            )

    return metric


def _of_scores(of_indices: Callable[..., Metric]) -> Callable[..., Metric]:
    def metric(
        labels: Any,
        predictions: Any,
        k: int,
        class_id: int | None = None,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        top = hr.nn.top_k(predictions, k).indices
        return of_indices(
            labels, top, k, class_id, weights, metrics_collections, updates_collections, name
        )

    return metric


precision_at_top_k = _of_indices("precision", "false_positive")
recall_at_top_k = _of_indices("recall", "false_negative")
precision_at_k = sparse_precision_at_k = _of_scores(precision_at_top_k)
recall_at_k = _of_scores(recall_at_top_k)


def average_precision_at_k(
    labels: Any,
    predictions: Any,
    k: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean over rows of the precisions at each right one of the top `k`."""
    if k < 1:
        raise ValueError(f"k must be 1 or more, but is {k}")
    with hr.name_scope(name, _suffixed("average_precision", k)):
        top = hr.cast(hr.nn.top_k(predictions, k).indices, hr.int64)
        given, (labels, present) = labels, _sets(labels, top)
        if isinstance(
            given, hr.SparseTensor | hr.SparseTensorValue
        ):  # only then do repeats count once
            present = _is_first(labels, present)
        present &= (labels >= 0) & (labels < hr.shape(predictions, out_type=hr.int64)[-1])
        is_right = hr.cast(_is_in(top, labels, present[..., None, :]), hr.float64)
        precisions = hr.cumsum(is_right, -1) / hr.range(1, k + 1, dtype=hr.float64)
        relevant = hr.minimum(hr.count_nonzero(present, -1, dtype=hr.float64), k)
        averages = hr.reduce_sum(precisions * is_right, -1) / relevant
        amounts = {
            "max_1": _total(hr.ones_like(averages), weights),
            "total": _total(averages, weights),
        }
        return streamed(
            lambda most, total: hr.divide_no_nan(total, most),
            amounts,
            metrics_collections,
            updates_collections,
        )


sparse_average_precision_at_k = average_precision_at_k
