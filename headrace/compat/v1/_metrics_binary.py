"""Streaming metrics that count true and false positives and negatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import headrace as hr

from ..._ops.common import checked
from ._metrics import Metric, paired, spread, streamed

__all__ = [
    "auc", "false_negatives", "false_negatives_at_thresholds", "false_positives",
    "false_positives_at_thresholds", "precision", "precision_at_thresholds", "recall",
    "recall_at_thresholds", "sensitivity_at_specificity", "specificity_at_sensitivity",
    "true_negatives", "true_negatives_at_thresholds", "true_positives",
    "true_positives_at_thresholds",
]  # fmt: skip

# Each kind's label and prediction.
_KINDS = {
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_EPSILON = 1e-7


def _counts(
    kinds: Sequence[str], labels: Any, predictions: Any, weights: Any, thresholds: Any = None
) -> dict[str, hr.Tensor]:
    """The weight of each kind in a batch: for each threshold, or else of predictions that are bools."""
    labels, predictions = paired(hr.cast(labels, hr.bool), predictions)
    weights, labels, flat = (
        hr.reshape(x, [-1]) for x in (spread(weights, predictions), labels, predictions)
    )
    if thresholds is None:
        says = hr.cast(flat, hr.bool)
    else:
        flat = hr.to_float(
            checked(flat, (flat >= 0) & (flat <= 1), "predictions must be in [0, 1]")
        )
        says = flat > hr.constant(thresholds, hr.float32)[:, None]
    return {
        kind: hr.reduce_sum(
            hr.where_v2(
                hr.equal(labels, _KINDS[kind][0]) & hr.equal(says, _KINDS[kind][1]), weights, 0
            ),
            -1,
        )
        for kind in kinds
    }


def _plain(title: str, *kinds: str) -> Callable[..., Metric]:
    """One kind's count, or its share of two."""

    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with hr.variable_scope(name, title):
            counts, collections = (
                _counts(kinds, labels, predictions, weights),
                (metrics_collections, updates_collections),
            )
            if len(kinds) == 1:
                return streamed(hr.identity, {"count": counts[title]}, *collections)
            amounts = {f"{kind}/count": count for kind, count in counts.items()}
            return streamed(
                lambda right, wrong: hr.divide_no_nan(right, right + wrong), amounts, *collections
            )

    return metric


def _at_thresholds(title: str, *kinds: str) -> Callable[..., Metric]:
    def share(right: Any, wrong: Any = None) -> Any:
        return right if wrong is None else right / (_EPSILON + right + wrong)

    def metric(
        labels: Any,
        predictions: Any,
        thresholds: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with hr.variable_scope(name, title):
            counts = _counts(kinds, labels, predictions, weights, thresholds)
            return streamed(share, counts, metrics_collections, updates_collections)

    return metric


true_positives, false_negatives, true_negatives, false_positives = (_plain(x, x) for x in _KINDS)
true_positives_at_thresholds = _at_thresholds("true_positives", "true_positives")
false_negatives_at_thresholds = _at_thresholds("false_negatives", "false_negatives")
true_negatives_at_thresholds = _at_thresholds("true_negatives", "true_negatives")
false_positives_at_thresholds = _at_thresholds("false_positives", "false_positives")
precision = _plain("precision", "true_positives", "false_positives")
recall = _plain("recall", "true_positives", "false_negatives")
precision_at_thresholds = _at_thresholds(
    "precision_at_thresholds", "true_positives", "false_positives"
)
recall_at_thresholds = _at_thresholds("recall_at_thresholds", "true_positives", "false_negatives")


def _evenly(count: int) -> list[float]:
    """The thresholds between the ends, of `count` in all."""
    if count < 2:
        raise ValueError(f"num_thresholds must be 2 or more, but is {count}")
    return [n / (count - 1) for n in range(1, count - 1)]


def _interpolated_area(tp: Any, fn: Any, fp: Any) -> hr.Tensor:
    """Under precision against recall, with the counts linear between thresholds (Davis and Goadrich)."""
    said, gained = tp + fp, tp[:-1] - tp[1:]
    slope = hr.divide_no_nan(gained, said[:-1] - said[1:])
    growth = hr.where_v2((said[:-1] > 0) & (said[1:] > 0), hr.divide_no_nan(said[:-1], said[1:]), 1)
    areas = slope * (gained + (tp[1:] - slope * said[1:]) * hr.log(growth))
    return hr.reduce_sum(hr.divide_no_nan(areas, tp[1:] + fn[1:]))


def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> Metric:
    """The area under the "ROC" or the "PR" curve, from its points at the thresholds."""
    heights: dict[str, Callable[..., hr.Tensor]] = {
        "trapezoidal": lambda a, b: (a + b) / 2,
        "careful_interpolation": lambda a, b: (a + b) / 2,
        "minoring": hr.minimum,
        "majoring": hr.maximum,
    }
    if curve not in ("ROC", "PR") or summation_method not in heights:
        raise ValueError(f"curve is 'ROC' or 'PR', and summation_method is one of {list(heights)}")

    def area(tp: Any, fn: Any, tn: Any, fp: Any, tiny: float = 1e-6) -> hr.Tensor:
        if (curve, summation_method) == ("PR", "careful_interpolation"):
            return _interpolated_area(tp, fn, fp)
        found = (tp + tiny) / (tp + fn + tiny)
        x, y = (
            (fp / (fp + tn + tiny), found)
            if curve == "ROC"
            else (found, (tp + tiny) / (tp + fp + tiny))
        )
        return hr.reduce_sum((x[:-1] - x[1:]) * heights[summation_method](y[:-1], y[1:]))

    inner = _evenly(num_thresholds) if thresholds is None else sorted(thresholds)
    with hr.variable_scope(name, "auc"):
        counts = _counts(
            list(_KINDS), labels, predictions, weights, [-_EPSILON, *inner, 1 + _EPSILON]
        )
        return streamed(area, counts, metrics_collections, updates_collections)


def _at_nearest(
    target: float,
    is_specificity: bool,
    batch: tuple[Any, Any, Any],
    num_thresholds: int,
    *collections: Any,
) -> Metric:
    """One of sensitivity and specificity, at the threshold where the other is nearest to `target`."""
    if not 0 <= target <= 1:
        raise ValueError(f"the rate to aim at must be in [0, 1], but is {target}")

    def rate(tp: Any, fn: Any, tn: Any, fp: Any) -> Any:
        sensitivity, specificity = tp / (tp + fn + _EPSILON), tn / (tn + fp + _EPSILON)
        if is_specificity:  # of equally near thresholds, the last
            return specificity[::-1][hr.argmin(abs(sensitivity - target)[::-1])]
        return sensitivity[hr.argmin(abs(specificity - target))]

    top = 1 - _EPSILON if is_specificity else 1 + _EPSILON
    counts = _counts(list(_KINDS), *batch, [-_EPSILON, *_evenly(num_thresholds), top])
    return streamed(rate, counts, *collections)


def sensitivity_at_specificity(
    labels: Any,
    predictions: Any,
    specificity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The recall at the threshold whose specificity is nearest to the given one."""
    with hr.variable_scope(name, "sensitivity_at_specificity"):
        return _at_nearest(
            specificity,
            False,
            (labels, predictions, weights),
            num_thresholds,
            metrics_collections,
            updates_collections,
        )


def specificity_at_sensitivity(
    labels: Any,
    predictions: Any,
    sensitivity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The specificity at the threshold whose recall is nearest to the given one."""
    with hr.variable_scope(name, "specificity_at_sensitivity"):
        return _at_nearest(
            sensitivity,
            True,
            (labels, predictions, weights),
            num_thresholds,
            metrics_collections,
            updates_collections,
        )
