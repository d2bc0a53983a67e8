"""`contrib.losses`: those of `tf.losses`, with the predictions first."""

from __future__ import annotations

from typing import Any

import headrace as hr

__all__ = [
    "absolute_difference",
    "add_loss",
    "compute_weighted_loss",
    "cosine_distance",
    "get_losses",
    "get_regularization_losses",
    "get_total_loss",
    "hinge_loss",
    "log_loss",
    "mean_squared_error",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
]

add_loss, get_losses, get_total_loss = (
    hr.losses.add_loss,
    hr.losses.get_losses,
    hr.losses.get_total_loss,
)
get_regularization_losses = hr.losses.get_regularization_losses


def _leading(weights: Any, like: Any) -> Any:
    """contrib lines weights up with the first axes, where broadcasting would take the last."""
    weights = hr.convert_to_tensor(weights)
    for _ in range(
        len(hr.convert_to_tensor(like).shape) - len(weights.shape) if weights.shape.rank else 0
    ):
        weights = weights[..., None]
    return weights


def compute_weighted_loss(losses: Any, weights: Any = 1.0, scope: str | None = None) -> Any:
    return hr.losses.compute_weighted_loss(losses, _leading(weights, losses), scope)


def absolute_difference(
    predictions: Any, labels: Any = None, weights: Any = 1.0, scope: str | None = None
) -> Any:
    return hr.losses.absolute_difference(labels, predictions, _leading(weights, predictions), scope)


def mean_squared_error(
    predictions: Any, labels: Any = None, weights: Any = 1.0, scope: str | None = None
) -> Any:
    return hr.losses.mean_squared_error(labels, predictions, _leading(weights, predictions), scope)


def log_loss(
    predictions: Any,
    labels: Any = None,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
) -> Any:
    return hr.losses.log_loss(labels, predictions, _leading(weights, predictions), epsilon, scope)


def cosine_distance(
    predictions: Any,
    labels: Any = None,
    axis: Any = None,
    weights: Any = 1.0,
    scope: str | None = None,
    dim: Any = None,
) -> Any:
    return hr.losses.cosine_distance(
        labels, predictions, dim if axis is None else axis, _leading(weights, predictions), scope
    )


def hinge_loss(logits: Any, labels: Any = None, scope: str | None = None) -> Any:
    """Each element's loss, which joins no collection."""
    return hr.nn.relu(1 - (2 * hr.cast(labels, hr.float32) - 1) * logits, scope)


def sigmoid_cross_entropy(
    logits: Any,
    multi_class_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Any:
    return hr.losses.sigmoid_cross_entropy(
        multi_class_labels, logits, _leading(weights, logits), label_smoothing, scope
    )


def softmax_cross_entropy(
    logits: Any,
    onehot_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Any:
    return hr.losses.softmax_cross_entropy(onehot_labels, logits, weights, label_smoothing, scope)


def sparse_softmax_cross_entropy(
    logits: Any, labels: Any, weights: Any = 1.0, scope: str | None = None
) -> Any:
    return hr.losses.sparse_softmax_cross_entropy(labels, logits, weights, scope)
