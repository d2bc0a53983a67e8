"""Weighted losses. Each is added to a collection, from which `get_total_loss` sums them."""

from __future__ import annotations

from typing import Any

from . import nn
from ._src.graph import ops
from ._src.graph.graph import GraphKeys
from ._src.graph.ops.complex_numbers import not_complex
from ._src.graph.scopes import add_to_collection, get_collection, name_scope
from ._src.graph.tensor import Tensor
from ._src.shape import dtypes

__all__ = [
    "Reduction",
    "absolute_difference",
    "add_loss",
    "compute_weighted_loss",
    "cosine_distance",
    "get_losses",
    "get_regularization_loss",
    "get_regularization_losses",
    "get_total_loss",
    "hinge_loss",
    "huber_loss",
    "log_loss",
    "mean_squared_error",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
]


class Reduction:
    """What the weighted sum is divided by: nothing, the weights' sum, the size, or the nonzero weights."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


_LOSSES, _USUAL = GraphKeys.LOSSES, Reduction.SUM_BY_NONZERO_WEIGHTS


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Weight `losses` and reduce them. `weights` is a scalar, or has their rank and broadcasts."""
    with name_scope(scope, "weighted_loss", [losses, weights]) as name:
        losses = ops.convert_to_tensor(losses)
        wide = dtypes.accumulator(losses.dtype)
        weights = ops.cast(not_complex(weights, "a loss"), wide)
        if weights.dims and losses.dims is not None and len(weights.dims) != len(losses.dims):
            raise ValueError(f"weights of {weights.spec} do not fit losses of {losses.spec}")
        weights = ops.broadcast_to(weights, ops.shape(losses))
        total = ops.cast(losses, wide) * weights
        counted = {
            Reduction.MEAN: weights,
            Reduction.SUM_OVER_BATCH_SIZE: ops.ones_like(weights),
            _USUAL: ops.not_equal(weights, 0),
        }
        if reduction in counted:
            total = ops.divide_no_nan(
                ops.reduce_sum(total), ops.reduce_sum(ops.cast(counted[reduction], wide))
            )
        elif reduction == Reduction.SUM:
            total = ops.reduce_sum(total)
        elif reduction != Reduction.NONE:
            raise ValueError(f"there is no reduction {reduction!r}; see losses.Reduction")
        total = ops.identity(ops.cast(total, losses.dtype), name + "value")
        add_loss(total, loss_collection)
        return total


def _pair(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    """Both as float32, which is what TensorFlow computes these losses in."""
    if labels is None or predictions is None:
        raise ValueError("a loss needs both labels and predictions")
    with ops.graph_of([labels, predictions]).as_default():
        wanted, found = (
            ops.cast(not_complex(x, "a loss"), dtypes.float32) for x in (labels, predictions)
        )
    found.shape.assert_is_compatible_with(wanted.shape)
    return wanted, found


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """(predictions - labels) ** 2."""
    losses = ops.squared_difference(*_pair(labels, predictions))
    return compute_weighted_loss(
        losses, weights, scope or "mean_squared_error", loss_collection, reduction
    )


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """|predictions - labels|."""
    losses = abs(ops.subtract(*_pair(labels, predictions)))
    return compute_weighted_loss(
        losses, weights, scope or "absolute_difference", loss_collection, reduction
    )


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Half the squared error up to `delta`, and linear from there."""
    error = abs(ops.subtract(*_pair(labels, predictions)))
    near = ops.minimum(error, delta)
    losses = 0.5 * near * near + ops.where_v2(error > near, delta * (error - near), 0)
    return compute_weighted_loss(losses, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The cross-entropy of probabilities."""
    z, p = _pair(labels, predictions)
    losses = -z * ops.log(p + epsilon) - (1 - z) * ops.log(1 - p + epsilon)
    return compute_weighted_loss(losses, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """max(0, 1 - logits) for a label of 1, and max(0, 1 + logits) for one of 0."""
    z, x = _pair(labels, logits)
    return compute_weighted_loss(
        nn.relu(1 - (2 * z - 1) * x), weights, scope or "hinge_loss", loss_collection, reduction
    )


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """1 less the dot product along `axis`, of vectors that have unit length already."""
    losses = 1 - ops.reduce_sum(ops.multiply(*_pair(labels, predictions)), axis, True)
    return compute_weighted_loss(
        losses, weights, scope or "cosine_distance_loss", loss_collection, reduction
    )


def _smoothed(labels: Any, logits: Tensor, smoothing: float, classes: Any) -> Any:
    labels = ops.cast(not_complex(labels, "a loss"), logits.dtype)
    logits.shape.assert_is_compatible_with(labels.shape)
    return (
        labels * (1 - smoothing) + smoothing / ops.cast(classes, logits.dtype)
        if smoothing
        else labels
    )


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """`nn.sigmoid_cross_entropy_with_logits`, with the labels moved towards a half."""
    with name_scope(scope, "sigmoid_cross_entropy_loss", [logits]) as scope:
        logits = ops.convert_to_tensor(logits)
        labels = _smoothed(multi_class_labels, logits, label_smoothing, 2)
        losses = nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """`nn.softmax_cross_entropy_with_logits`, with the labels moved towards uniform."""
    with name_scope(scope, "softmax_cross_entropy_loss", [logits]) as scope:
        logits = ops.convert_to_tensor(logits)
        labels = _smoothed(onehot_labels, logits, label_smoothing, ops.shape(logits)[-1])
        losses = nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def _without_column(x: Tensor, logits: Tensor) -> Tensor:
    """Without its last axis of size 1, if it has as many as the logits."""
    if x.dims == () or (x.dims is not None and logits.dims is not None):
        return ops.squeeze(x, -1) if x.dims and x.spec.rank == logits.spec.rank else x
    rank = ops.rank(x)
    return ops.reshape(
        x, ops.shape(x)[: rank - ops.cast(ops.equal(rank, ops.rank(logits)), rank.dtype)]
    )


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """`nn.sparse_softmax_cross_entropy_with_logits`. Labels and weights may have a last axis of size 1."""
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [logits]) as scope:
        logits, labels, weights = map(ops.convert_to_tensor, (logits, labels, weights))
        labels, weights = (_without_column(x, logits) for x in (labels, weights))
        losses = nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def add_loss(loss: Tensor, loss_collection: Any = _LOSSES) -> None:
    """Count a loss of your own in `get_total_loss`."""
    if loss_collection:
        with loss.graph.as_default():
            add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: Any = _LOSSES) -> list[Tensor]:
    """The losses made so far."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """What the regularizers of variables and layers have added."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """The sum of `get_regularization_losses`."""
    return ops.add_n(get_regularization_losses(scope) or [0.0], name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """The sum of all losses."""
    return ops.add_n(
        get_losses(scope) + get_regularization_losses(scope) * add_regularization_losses, name
    )
