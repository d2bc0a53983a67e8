"""`NonMaxSuppression`, which runs on the host."""

from __future__ import annotations

import numpy as np

from ..._building import on_host
from ..._importing.sizes import scalar
from ..._src.graph import ops
from ..._src.graph.primitive import CheckFailed
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.spec import Array
from ...image._boxes import suppress
from .common import Node, converts


def _selected(boxes: Array, scores: Array, most: Array, overlap: Array, least: Array) -> Array:
    if len(boxes) != len(scores):
        raise CheckFailed(f"there are boxes for {len(boxes)} images but scores for {len(scores)}")
    rows = [
        (image, kind, box)
        for image, kind in np.ndindex(scores.shape[:2])
        for box in suppress(boxes[image], scores[image, kind], most, overlap, least)
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


@converts("NonMaxSuppression", since=10)
def _non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    boxes, scores = ops.ensure_shape(boxes, [None, None, 4]), ops.ensure_shape(scores, [None] * 3)
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = ops.concat([centres - halves, centres + halves], -1)
    if least is None:  # then even a score of -inf counts
        scores, least = ops.maximum(scores, scores.dtype.min), ops.constant(-np.inf)
    limits = [
        ops.constant(0) if most is None else ops.maximum(scalar(most), 0),
        ops.constant(0.0) if overlap is None else scalar(overlap),
        scalar(least),
    ]
    return on_host(
        "NonMaxSuppression", _selected, [boxes, scores, *limits], dtypes.int64, [None, 3]
    )
