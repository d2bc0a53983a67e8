"""Losses over the true classes and a sample of the others."""

from __future__ import annotations

from typing import Any

from .._ops.common import as_integers, scoped
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from . import _functions
from ._samplers import log_uniform_candidate_sampler, true_matrix

__all__ = ["nce_loss", "sampled_softmax_loss"]


def _logits(
    tables: tuple[Any, Any],
    strategy: str,
    true: Tensor,
    inputs: Any,
    candidates: Any,
    removes_hits: bool,
) -> tuple[Tensor, Tensor]:
    """Logits less the logarithms of their expected counts, with the true ones first; and their labels."""
    sampled, *counts = (ops.stop_gradient(x) for x in candidates)
    sampled = as_integers(sampled, dtypes.int64)
    x = ops.convert_to_tensor(inputs)
    (true_w, sampled_w), (true_b, sampled_b) = (
        [
            ops.cast(_functions.embedding_lookup(table, ids, strategy), x.dtype)
            for ids in (true, sampled)
        ]
        for table in tables
    )
    true_log, sampled_log = (ops.cast(ops.log(count), x.dtype) for count in counts)
    right = ops.reduce_sum(x[:, None] * true_w, 2) + true_b - true_log
    wrong = ops.matmul(x, sampled_w, transpose_b=True) + sampled_b - sampled_log
    if removes_hits:
        is_hit = ops.reduce_any(ops.equal(true[:, :, None], sampled), 1)
        wrong = ops.where_v2(is_hit, x.dtype.min, wrong)
    shares = ops.ones_like(right) / ops.cast(ops.shape(true)[1], x.dtype)
    return ops.concat([right, wrong], 1), ops.concat([shares, ops.zeros_like(wrong)], 1)


@scoped
def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """Each example's noise-contrastive loss, by default against log-uniform candidates."""
    true = true_matrix(ops.cast(labels, dtypes.int64), num_true)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(
            true, num_true, num_sampled, True, num_classes
        )
    logits, shares = _logits(
        (weights, biases), partition_strategy, true, inputs, sampled_values, remove_accidental_hits
    )
    return ops.reduce_sum(
        _functions.sigmoid_cross_entropy_with_logits(labels=shares, logits=logits), 1
    )


@scoped
def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """Each example's cross-entropy over its true classes and the candidates, by default log-uniform."""
    true = true_matrix(ops.cast(labels, dtypes.int64), num_true)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(
            true, num_true, num_sampled, True, num_classes, seed
        )
    logits, shares = _logits(
        (weights, biases), partition_strategy, true, inputs, sampled_values, remove_accidental_hits
    )
    return _functions.softmax_cross_entropy_with_logits(labels=shares, logits=logits)
