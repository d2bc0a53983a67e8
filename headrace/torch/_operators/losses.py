"""Losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import nn
from ..._importing.layouts import channels_last
from ..._importing.sizes import rank, sizes, wide
from ..._ops.public import xlogy
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Call, as_type, converts

_NONE, _MEAN, _SUM = range(3)
Weight = Tensor | None


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    reduce: dict[int, Callable[[Tensor], Tensor]]
    reduce = {_NONE: ops.identity, _MEAN: ops.reduce_mean, _SUM: ops.reduce_sum}
    return reduce[reduction](losses)


def _classes_last(x: Tensor) -> Tensor:
    return wide(channels_last(x) if rank(x) > 2 else x)


def _of_labels(
    loss_of: Callable[[Tensor, Tensor], Tensor],
    target: Tensor,
    weight: Weight,
    reduction: int,
    ignore_index: int,
) -> Tensor:
    """`loss_of` takes the labels and their weights."""
    target = as_type(target, dtypes.int64)
    counts = ops.not_equal(target, ignore_index)
    labels = ops.where_v2(counts, target, 0)
    shares = ops.ones_like(labels) if weight is None else ops.gather(weight, labels)
    losses = ops.where_v2(counts, loss_of(labels, shares), 0)
    if reduction != _MEAN:
        return _reduced(losses, reduction)
    total = ops.reduce_sum(ops.where_v2(counts, as_type(shares, losses.dtype), 0))
    return ops.reduce_sum(losses) / total


@converts("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    x: Tensor,
    target: Tensor,
    weight: Weight = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    logits = _classes_last(x)
    share = label_smoothing / as_type(sizes(logits)[-1], logits.dtype)

    def surprises() -> Tensor:
        return -nn.log_softmax(logits) * (1 if weight is None else as_type(weight, logits.dtype))

    def loss_of(labels: Tensor, shares: Tensor) -> Tensor:
        losses = nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        losses = losses if weight is None else losses * as_type(shares, losses.dtype)
        if not label_smoothing:
            return losses
        return ops.add(losses * (1 - label_smoothing), ops.reduce_sum(surprises(), -1) * share)

    if target.dtype.is_floating:
        wanted = as_type(_classes_last(target), logits.dtype) * (1 - label_smoothing) + share
        return _reduced(ops.reduce_sum(wanted * surprises(), -1), reduction)
    return _of_labels(loss_of, target, weight, reduction, ignore_index)


@converts("nll_loss nll_loss_nd nll_loss2d nll_loss_forward")
def _negative_log_likelihood(
    call: Call,
    x: Tensor,
    target: Tensor,
    weight: Weight = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Tensor:
    logs = _classes_last(x)

    def loss_of(labels: Tensor, shares: Tensor) -> Tensor:
        picked = ops.gather(logs, labels, axis=-1, batch_dims=rank(labels))
        return -picked * as_type(shares, logs.dtype)

    return _of_labels(loss_of, target, weight, reduction, ignore_index)


def _pair(call: Call, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return wide(as_type(x, call.dtype)), wide(as_type(target, call.dtype))


@converts("mse_loss")
def _squared_error(call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(ops.squared_difference(*_pair(call, x, target)), reduction)


@converts("l1_loss")
def _absolute_error(call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(abs(ops.subtract(*_pair(call, x, target))), reduction)


@converts("huber_loss")
def _huber(
    call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1
) -> Tensor:
    error = _absolute_error(call, x, target, _NONE)
    losses = ops.where_v2(error < delta, 0.5 * ops.square(error), delta * (error - 0.5 * delta))
    return _reduced(losses, reduction)


@converts("smooth_l1_loss")
def _smooth_error(
    call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1
) -> Tensor:
    if not beta:
        return _absolute_error(call, x, target, reduction)
    return _huber(call, x, target, reduction, beta) / beta


def _weighted(losses: Tensor, weight: Weight, reduction: int) -> Tensor:
    return _reduced(losses if weight is None else losses * as_type(weight, losses.dtype), reduction)


@converts("binary_cross_entropy")
def _binary(
    call: Call, x: Tensor, target: Tensor, weight: Weight = None, reduction: int = _MEAN
) -> Any:
    def log(p: Tensor) -> Tensor:
        """PyTorch stops at -100."""
        is_zero = ops.equal(p, 0)
        return ops.where_v2(is_zero, -100, ops.maximum(ops.log(ops.where_v2(is_zero, 1, p)), -100))

    x, target = _pair(call, x, target)
    return _weighted(-target * log(x) - (1 - target) * log(1 - x), weight, reduction)


@converts("binary_cross_entropy_with_logits")
def _binary_of_logits(
    call: Call,
    x: Tensor,
    target: Tensor,
    weight: Weight = None,
    pos_weight: Weight = None,
    reduction: int = _MEAN,
) -> Tensor:
    x, target = _pair(call, x, target)
    positive = as_type(1 if pos_weight is None else pos_weight, x.dtype)
    return _weighted(nn.weighted_cross_entropy_with_logits(target, x, positive), weight, reduction)


@converts("kl_div")
def _divergence(
    call: Call, x: Tensor, target: Tensor, reduction: int = _MEAN, *, log_target: bool = False
) -> Tensor:
    x, target = _pair(call, x, target)
    losses = ops.exp(target) * (target - x) if log_target else xlogy(target, target) - target * x
    return _reduced(losses, reduction)
