"""Streaming metrics that are means.

A metric gives its value so far, and an op that counts a batch in and gives the new value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import headrace as hr

from ..._ops.common import checked
from ..._ops.counting import same_rank
from ..._src.graph.ops.complex_numbers import not_complex

__all__ = [
    "accuracy", "mean", "mean_absolute_error", "mean_cosine_distance", "mean_iou",
    "mean_per_class_accuracy", "mean_relative_error", "mean_squared_error", "mean_tensor",
    "percentage_below", "root_mean_squared_error",
]  # fmt: skip

Metric = tuple[hr.Tensor, hr.Tensor]


def running(amounts: Mapping[str, hr.Tensor]) -> tuple[list[Any], list[Any]]:
    """A local variable for each name, and the same after this batch's amount is added."""
    keys = [hr.GraphKeys.LOCAL_VARIABLES, hr.GraphKeys.METRIC_VARIABLES]
    totals = [
        hr.Variable(lambda x=x: hr.zeros(x.shape, x.dtype), False, keys, name=name)
        for name, x in amounts.items()
    ]
    return totals, [total.assign_add(x) for total, x in zip(totals, amounts.values(), strict=True)]


def collected(
    value: Any, update: Any, metrics_collections: Any, updates_collections: Any
) -> Metric:
    pair = hr.convert_to_tensor(value), hr.convert_to_tensor(update)
    for tensor, names in zip(pair, (metrics_collections, updates_collections), strict=True):
        if names:
            hr.add_to_collections(names, tensor)
    return pair


def streamed(
    formula: Callable[..., Any], amounts: Mapping[str, hr.Tensor], *collections: Any
) -> Metric:
    before, after = running(amounts)
    return collected(formula(*before), formula(*after), *collections)


def paired(labels: Any, predictions: Any) -> tuple[hr.Tensor, hr.Tensor]:
    labels, predictions = same_rank(hr.convert_to_tensor(labels), hr.convert_to_tensor(predictions))
    predictions.shape.assert_is_compatible_with(labels.shape)
    if not (labels.shape.is_fully_defined() and predictions.shape.is_fully_defined()):
        fits = hr.equal(hr.shape(labels), hr.shape(predictions))
        labels = checked(labels, fits, "the labels and the predictions must have one shape")
    return labels, predictions


def spread(weights: Any, like: hr.Tensor, dtype: hr.DType = hr.float32) -> hr.Tensor:
    """A weight for each element. They are one scalar, or of its rank give or take a last axis of 1."""
    weights, rank = hr.cast(1 if weights is None else weights, dtype), hr.rank(like)
    if weights.dims != ():
        given = hr.rank(weights)
        fits = hr.equal(given, 0) | (abs(given - rank) <= 1)
        sizes = hr.concat([hr.shape(weights), hr.ones([rank], hr.int32)], 0)[:rank]
        weights = hr.reshape(checked(weights, fits, "the weights have the wrong rank"), sizes)
    return hr.broadcast_to(weights, hr.shape(like))


def _mean_of(
    values: Any,
    weights: Any,
    name: str | None,
    default: str,
    *collections: Any,
    then: Callable[[hr.Tensor], hr.Tensor] = hr.identity,
) -> Metric:
    with hr.variable_scope(name, default):
        values = hr.to_float(not_complex(values, "a metric"))
        weights = spread(weights, values)
        amounts = {"total": hr.reduce_sum(values * weights), "count": hr.reduce_sum(weights)}
        return streamed(
            lambda total, count: then(hr.divide_no_nan(total, count)), amounts, *collections
        )


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The weighted mean."""
    return _mean_of(values, weights, name, "mean", metrics_collections, updates_collections)


def _comparing(
    title: str,
    compare: Callable[..., hr.Tensor],
    then: Callable[[hr.Tensor], hr.Tensor] = hr.identity,
) -> Callable[..., Metric]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        values = compare(*paired(labels, predictions))
        return _mean_of(
            values, weights, name, title, metrics_collections, updates_collections, then=then
        )

    return metric


accuracy = _comparing("accuracy", lambda labels, y: hr.equal(hr.cast(y, labels.dtype), labels))
mean_absolute_error = _comparing("mean_absolute_error", lambda labels, y: abs(y - labels))
mean_squared_error = _comparing("mean_squared_error", hr.squared_difference)
root_mean_squared_error = _comparing("root_mean_squared_error", hr.squared_difference, hr.sqrt)


def mean_relative_error(
    labels: Any,
    predictions: Any,
    normalizer: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean of abs(labels - predictions) / normalizer, which is 0 where that is."""
    labels, predictions = paired(labels, predictions)
    errors = hr.divide_no_nan(
        *paired(abs(labels - predictions), hr.convert_to_tensor(normalizer, labels.dtype))
    )
    return _mean_of(
        errors, weights, name, "mean_relative_error", metrics_collections, updates_collections
    )


def mean_cosine_distance(
    labels: Any,
    predictions: Any,
    dim: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """One less the mean product of unit vectors along `dim`."""
    products = hr.reduce_sum(hr.multiply(*paired(labels, predictions)), dim, True)
    return _mean_of(
        products,
        weights,
        name,
        "mean_cosine_distance",
        metrics_collections,
        updates_collections,
        then=lambda x: 1 - x,
    )


def percentage_below(
    values: Any,
    threshold: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The share of the values that are below `threshold`."""
    return _mean_of(
        hr.less(values, threshold),
        weights,
        name,
        "percentage_below_threshold",
        metrics_collections,
        updates_collections,
    )


def mean_tensor(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean of each element over the batches."""
    with hr.variable_scope(name, "mean"):
        values = hr.to_float(not_complex(values, "a metric"))
        weights = spread(weights, values)
        amounts = {"total_tensor": values * weights, "count_tensor": weights}
        return streamed(hr.divide_no_nan, amounts, metrics_collections, updates_collections)


def _flat(labels: Any, predictions: Any, weights: Any, dtype: hr.DType) -> list[hr.Tensor]:
    labels, predictions = paired(
        *[hr.reshape(hr.cast(x, hr.int64), [-1]) for x in (labels, predictions)]
    )
    return [
        labels,
        predictions,
        spread(None if weights is None else hr.reshape(weights, [-1]), labels, dtype),
    ]


def mean_iou(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """Intersection over union, averaged over the classes seen. The update gives the confusion matrix."""
    with hr.variable_scope(name, "mean_iou"):
        labels, predictions, weights = _flat(labels, predictions, weights, hr.float64)
        batch = hr.confusion_matrix(labels, predictions, num_classes, hr.float64, weights=weights)
        (matrix,), (update,) = running({"total_confusion_matrix": batch})
        both = hr.diag_part(matrix)
        either = hr.reduce_sum(matrix, 0) + hr.reduce_sum(matrix, 1) - both
        seen = hr.count_nonzero(either, dtype=hr.float64)
        value = hr.to_float(hr.divide_no_nan(hr.reduce_sum(hr.divide_no_nan(both, either)), seen))
        return collected(value, update, metrics_collections, updates_collections)


def mean_per_class_accuracy(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """Accuracy averaged over the classes. The update gives that of each."""
    with hr.variable_scope(name, "mean_accuracy"):
        labels, predictions, weights = _flat(labels, predictions, weights, hr.float32)
        terms = {"total": weights, "count": weights * hr.to_float(hr.equal(labels, predictions))}
        sums = running(
            {key: hr.scatter_nd(labels[:, None], x, [num_classes]) for key, x in terms.items()}
        )
        value, update = (hr.divide_no_nan(right, total) for total, right in sums)
        return collected(hr.reduce_mean(value), update, metrics_collections, updates_collections)
