"""`contrib.metrics`: those of `tf.metrics`, with the predictions first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import headrace as hr

from .. import _metrics, _metrics_binary

__all__ = [
    "accuracy",
    "aggregate_metric_map",
    "aggregate_metrics",
    "confusion_matrix",
    "streaming_accuracy",
    "streaming_auc",
    "streaming_false_negatives",
    "streaming_false_positives",
    "streaming_mean",
    "streaming_mean_absolute_error",
    "streaming_mean_iou",
    "streaming_mean_squared_error",
    "streaming_mean_tensor",
    "streaming_precision",
    "streaming_recall",
    "streaming_recall_at_k",
    "streaming_root_mean_squared_error",
    "streaming_true_negatives",
    "streaming_true_positives",
]


def _swapped(metric: Callable[..., Any]) -> Callable[..., Any]:
    def streaming(predictions: Any, labels: Any, *args: Any, **kwargs: Any) -> Any:
        return metric(labels, predictions, *args, **kwargs)

    return streaming


confusion_matrix = hr.confusion_matrix
streaming_mean, streaming_mean_tensor = _metrics.mean, _metrics.mean_tensor
streaming_accuracy = _swapped(_metrics.accuracy)
streaming_mean_absolute_error = _swapped(_metrics.mean_absolute_error)
streaming_mean_iou = _swapped(_metrics.mean_iou)
streaming_mean_squared_error = _swapped(_metrics.mean_squared_error)
streaming_root_mean_squared_error = _swapped(_metrics.root_mean_squared_error)
streaming_auc = _swapped(_metrics_binary.auc)
streaming_false_negatives = _swapped(_metrics_binary.false_negatives)
streaming_false_positives = _swapped(_metrics_binary.false_positives)
streaming_precision = _swapped(_metrics_binary.precision)
streaming_recall = _swapped(_metrics_binary.recall)
streaming_true_negatives = _swapped(_metrics_binary.true_negatives)
streaming_true_positives = _swapped(_metrics_binary.true_positives)


def streaming_recall_at_k(
    predictions: Any,
    labels: Any,
    k: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Any:
    hits = hr.cast(hr.nn.in_top_k(predictions, labels, k), hr.float32)
    return _metrics.mean(
        hits, weights, metrics_collections, updates_collections, name or f"recall_at_{k}"
    )


def accuracy(predictions: Any, labels: Any, weights: Any = None, name: str | None = None) -> Any:
    """This batch's, with no running total."""
    with hr.name_scope(name, "accuracy", [predictions, labels]):
        hits = hr.cast(hr.equal(predictions, labels), hr.float32)
        if weights is None:
            return hr.reduce_mean(hits)
        return hr.reduce_sum(hits * weights) / hr.reduce_sum(hr.ones_like(hits) * weights)


def aggregate_metrics(*value_update_tuples: Any) -> tuple[list[Any], list[Any]]:
    values, updates = zip(*value_update_tuples, strict=True)
    return list(values), list(updates)


def aggregate_metric_map(
    names_to_tuples: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    pairs = names_to_tuples.items()
    return {name: pair[0] for name, pair in pairs}, {name: pair[1] for name, pair in pairs}
