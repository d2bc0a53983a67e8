"""`TreeEnsemble`. Every example goes down every tree at once, a level at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ... import nn
from ..._importing.refusals import unsupported
from ..._importing.sizes import positions, reshaped, sizes, vector, wide
from ..._ops.segments import unsorted_segment_max, unsorted_segment_min
from ..._src.function.sweeping import sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape.spec import Array
from .common import Node, converts

# These three are in the order of ONNX's codes.
_TESTS = (ops.less_equal, ops.less, ops.greater_equal, ops.greater, ops.equal, ops.not_equal)
_AGGREGATES: tuple[Callable[..., Tensor], ...] = (
    ops.unsorted_segment_sum,  # to be divided by the number of trees
    ops.unsorted_segment_sum,
    unsorted_segment_min,
    unsorted_segment_max,
)
_TRANSFORMS: tuple[Callable[[Tensor], Tensor], ...] = (ops.identity, nn.softmax, ops.sigmoid)
_MEMBER = len(_TESTS)


def _depth(children: Array, roots: Array) -> int:
    level, depth = roots, 0
    while level.size:
        level, depth = np.unique(children[level]), depth + 1
        level = level[level >= 0]
        if depth > len(children):
            raise ValueError("its trees have a cycle")
    return depth


def _sets(values: Array, count: int) -> Array:
    """A row for each of the runs that NaNs end, padded with NaN, which equals nothing."""
    runs = np.split(values, np.flatnonzero(np.isnan(values)) + 1)[:count]
    if len(runs) < count:
        raise ValueError(f"it has {count} tests of membership but {len(runs)} sets")
    width = max(map(len, runs))
    return np.stack([np.pad(x, (0, width - len(x)), constant_values=np.nan) for x in runs])


@converts("ai.onnx.ml.TreeEnsemble")
def _tree_ensemble(
    node: Node,
    x: Tensor,
    *,
    aggregate_function: int,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    post_transform: int,
    tree_roots: Sequence[int],
    membership_values: Array = None,
    n_targets: int | None = None,
    nodes_hitrates: Array = None,  # only a hint for speed
    nodes_missing_value_tracks_true: Sequence[int] = (),
) -> Tensor:
    if not 0 <= post_transform < len(_TRANSFORMS):
        unsupported(f"the post_transform {post_transform}")
    if not 0 <= aggregate_function < len(_AGGREGATES) or nodes_modes.max() > _MEMBER:
        unsupported("an unknown aggregate function or mode")
    targets = max(leaf_targetids) + 1 if n_targets is None else n_targets
    ids = np.array([nodes_falsenodeids, nodes_truenodeids], np.int64).T
    if min(ids.min(), *tree_roots, *leaf_targetids) < 0 or max(leaf_targetids) >= targets:
        raise ValueError("a node, a root or a target is out of range")
    # Leaf n goes by the number -1 - n.
    children = np.where(np.array([nodes_falseleafs, nodes_trueleafs]).T, -1 - ids, ids)
    roots, (batch, _) = np.array(tree_roots, np.int64), sizes(x)
    is_missing_true = np.array(nodes_missing_value_tracks_true or [0] * len(ids), bool)

    def passes(mode: int, value: Tensor, at: Tensor) -> Tensor:
        if mode != _MEMBER:
            return _TESTS[mode](value, ops.gather(nodes_splits, at))
        counts = np.cumsum(nodes_modes == _MEMBER)
        rows = ops.gather(np.maximum(counts - 1, 0), at)
        members = ops.gather(_sets(membership_values, counts[-1]), rows)
        return ops.reduce_any(ops.equal(value[..., None], members), -1)

    def descend(places: Tensor, _: Tensor) -> tuple[Tensor, list[Tensor]]:
        at = ops.maximum(places, 0)
        value = ops.gather(x, ops.gather(np.array(nodes_featureids), at), batch_dims=1)
        modes, is_true = ops.gather(nodes_modes, at), ops.constant(False)
        for mode in np.unique(nodes_modes).tolist():
            is_true |= ops.equal(modes, mode) & passes(mode, value, at)
        is_true = ops.where_v2(ops.is_nan(value), ops.gather(is_missing_true, at), is_true)
        below = ops.gather(children.reshape(-1), 2 * at + ops.cast(is_true, at.dtype))
        return ops.where_v2(places < 0, places, below), []

    tops = ops.broadcast_to(roots, vector([batch, len(roots)]))
    leaves = -1 - sweep(descend, tops, positions(_depth(children, roots)))[0]
    slots = positions(batch)[:, None] * targets + ops.gather(np.array(leaf_targetids), leaves)
    votes = wide(ops.gather(leaf_weights, leaves))
    y = _AGGREGATES[aggregate_function](votes, slots, batch * targets)
    if aggregate_function == 0:
        y /= len(roots)
    elif aggregate_function > 1:  # a target that no leaf names scores 0
        y = ops.where_v2(
            ops.unsorted_segment_sum(ops.ones_like(slots), slots, batch * targets) > 0, y, 0
        )
    return ops.cast(_TRANSFORMS[post_transform](reshaped(y, [batch, targets])), x.dtype)
