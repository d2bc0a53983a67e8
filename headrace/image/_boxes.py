"""Boxes, as [top, left, bottom, right] in shares of an image's height and width."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._building import on_host, one_of, scalar, scoped
from .._src.graph import ops
from .._src.graph.ops.constants import either
from .._src.graph.ops.host import host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Array, Spec
from ._operands import batch_of, checked, clamp, floats, int32, sizes

_COLOURS: list[tuple[float, ...]] = [(1, 1, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0), (0.5, 0, 0.5)]
_COLOURS += [(0.5, 0.5, 0), (0.5, 0, 0), (0, 0, 0.5), (0, 1, 1), (1, 0, 1)]


@scoped
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_ind: Any = None,
    crop_size: Any = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: Any = None,
) -> Tensor:
    """Each box of the image that its index names, at `crop_size`, with the corners aligned."""
    one_of("method", method, ["bilinear", "nearest"])
    x, corners = floats(batch_of(image)), ops.ensure_shape(floats(boxes), [None, 4])
    owners = ops.ensure_shape(int32(either("box_indices", box_indices, "box_ind", box_ind)), [None])
    counts = ops.unstack(ops.ensure_shape(int32(crop_size), [2]))
    x = checked(x, ops.stack(counts) > 0, "crop_size must be positive")
    x = checked(x, ops.equal(sizes(owners)[0], sizes(corners)[0]), "each box needs one index")
    batch, height, width, channels = sizes(x)
    pixels = ops.reshape(x, [batch * height * width, channels])

    def places(axis: int, size: Any) -> Tensor:
        start, end, last = corners[:, axis, None], corners[:, axis + 2, None], floats(size - 1)
        step = (end - start) * last / floats(ops.maximum(counts[axis] - 1, 1))
        spaced = start * last + floats(ops.range(counts[axis])) * step
        return ops.where_v2(counts[axis] > 1, spaced, 0.5 * (start + end) * last)

    def at(rows: Tensor, columns: Tensor) -> Tensor:
        rows = clamp(ops.cast(rows, dtypes.int32), 0, height - 1)
        columns = clamp(ops.cast(columns, dtypes.int32), 0, width - 1)
        return ops.gather(pixels, (owners[:, None, None] * height + rows) * width + columns)

    def between(place: Tensor, value: Any) -> Any:
        below = ops.stop_gradient(ops.floor(place))
        first = value(below)
        return first + (value(ops.ceil(place)) - first) * (place - below)[..., None]

    down, across = places(0, height)[:, :, None], places(1, width)[:, None]
    if method == "nearest":
        values = at(ops.floor(down + 0.5), ops.floor(across + 0.5))
    else:
        values = between(down, lambda row: between(across, lambda column: at(row, column)))
    is_inside = (
        (down >= 0) & (down <= floats(height - 1)) & (across >= 0) & (across <= floats(width - 1))
    )
    return ops.where_v2(is_inside[..., None], values, extrapolation_value)


def _areas(boxes: Array) -> Array:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def _shared_areas(box: Array, boxes: Array) -> Array:
    return _areas(np.hstack([np.maximum(box[:2], boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:])]))


def suppress(boxes: Array, scores: Array, most: Array, overlap: Array, least: Array) -> Array:
    if len(boxes) != len(scores):
        raise CheckFailed(f"there are {len(boxes)} boxes but {len(scores)} scores")
    if not 0 <= overlap <= 1 or most < 0:
        raise CheckFailed(
            f"needs iou_threshold in [0, 1] and a size from 0, not {overlap} and {most}"
        )
    boxes = np.sort(boxes.reshape(-1, 2, 2), 1).reshape(-1, 4)  # either diagonal may be given
    left, areas = np.argsort(-scores, kind="stable"), _areas(boxes)
    left, kept = left[scores[left] > least], list[int]()
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        shared = _shared_areas(boxes[best], boxes[left])
        union = np.where(shared > 0, areas[best] + areas[left] - shared, 1)
        left = left[shared / union <= overlap]
    return np.array(kept, np.int32)


@scoped
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The best boxes' indices, best first, without those that overlap a better one too much."""
    inputs = [
        ops.ensure_shape(floats(boxes), [None, 4]),
        ops.ensure_shape(floats(scores), [None]),
        scalar(int32(max_output_size), dtypes.int32),
        *(scalar(floats(x), dtypes.float32) for x in (iou_threshold, score_threshold)),
    ]
    return on_host("NonMaxSuppressionV3", suppress, inputs, dtypes.int32, [None])


def _random_box(
    height: int, width: int, aspects: Sequence[float], shares: Sequence[float], draws: Array
) -> Array:
    """A box in pixels whose shape and area are in their ranges, or None if this draw has none."""
    aspect = aspects[0] + draws[0] * (aspects[1] - aspects[0])
    least, most = (share * height * width for share in shares)
    lowest = math.ceil(math.sqrt(least / aspect))
    highest = min(round(math.sqrt(most / aspect)), height, math.ceil((width + 0.5) / aspect) - 1)
    lowest = min(lowest, highest)
    rows = lowest + int(draws[1] * (highest - lowest + 1))
    columns = round(rows * aspect)
    if not (least <= rows * columns <= most and columns <= width):
        return None
    top, left = int(draws[2] * (height - rows + 1)), int(draws[3] * (width - columns + 1))
    return np.array([top, left, top + rows, left + columns])


@scoped
def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Sequence[float] | None = None,
    area_range: Sequence[float] | None = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """A random crop that covers enough of one of the boxes: `slice`'s begin and size, and it as a box.

    After `max_attempts` failures, 100 by default, it is the whole image.
    """
    aspects, shares = aspect_ratio_range or (0.75, 1.33), area_range or (0.05, 1.0)
    attempts = 100 if max_attempts is None else max_attempts
    if not (0 < aspects[0] <= aspects[1] and 0 < shares[0] <= shares[1] <= 1 and attempts > 0):
        raise ValueError("needs positive, rising ranges, an area of at most 1, and an attempt")

    def run(size: Array, boxes: Array, covered: Array, draws: Array) -> list[Array]:
        if size[:2].min() < 1 or covered < 0 or not ((boxes >= 0) & (boxes <= 1)).all():
            raise CheckFailed(
                "needs a positive size, boxes in [0, 1] and min_object_covered from 0"
            )
        if not (boxes.size or use_image_if_no_bounding_boxes):
            raise CheckFailed("there are no boxes; give some, or use_image_if_no_bounding_boxes")
        height, width = size[:2].tolist()
        scale, crop = np.array([height, width] * 2), np.array([0, 0, height, width])
        objects = (boxes.reshape(-1, 4) * scale).astype(int) if boxes.size else crop[None]
        objects = objects[_areas(objects) > 0]
        for draw in draws.tolist():
            box = _random_box(height, width, aspects, shares, draw)
            if box is not None and (_shared_areas(box, objects) >= covered * _areas(objects)).any():
                crop = box
                break
        return [[*crop[:2], 0], [*(crop[2:] - crop[:2]), -1], (crop / scale).reshape(1, 1, 4)]

    size = ops.ensure_shape(image_size, [3])
    both = hash((seed or 0, seed2 or 0)) % (1 << 31) if seed or seed2 else None
    inputs = [
        size,
        ops.ensure_shape(floats(bounding_boxes), [None, None, 4]),
        scalar(floats(min_object_covered), dtypes.float32),
        ops.random_uniform([attempts, 4], seed=both),
    ]
    specs = [Spec(size.dtype, (3,)), Spec(size.dtype, (3,)), Spec(dtypes.float32, (1, 1, 4))]
    return tuple(host_op("SampleDistortedBoundingBoxV2", run, inputs, specs).results)


def _outlined(images: Array, boxes: Array, colours: Array) -> Array:
    batch, height, width, channels = images.shape
    if len(boxes) != batch or channels not in (1, 3, 4) or colours.shape[1] < channels:
        shapes = f"{images.shape}, {boxes.shape} and {colours.shape}"
        raise CheckFailed(
            f"needs boxes for each image and colours of 1, 3 or 4 channels, not {shapes}"
        )
    drawn, (rows, columns) = images.copy(), np.ogrid[:height, :width]
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(int)
    for image, own in zip(drawn, corners, strict=True):
        for (top, left, bottom, right), colour in zip(own, itertools.cycle(colours)):
            within = (top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right)
            edges = (rows == top) | (rows == bottom) | (columns == left) | (columns == right)
            image[within & edges] = colour[:channels]
    return drawn


@scoped
def draw_bounding_boxes(
    images: Any, boxes: Any, name: str | None = None, colors: Any = None
) -> Tensor:
    """A batch of float images with [batch, count, 4] boxes outlined, in each of `colors` in turn."""
    x = batch_of(images)
    if not x.dtype.is_floating:
        raise TypeError(f"needs floats, not {x.dtype}; see convert_image_dtype")
    if colors is None:
        is_grey = ops.equal(sizes(x)[-1], 1)
        colors = ops.where_v2(is_grey, 1.0, ops.constant([(*rgb, 1.0) for rgb in _COLOURS]))
    inputs = [
        x,
        ops.ensure_shape(floats(boxes), [None, None, 4]),
        ops.ensure_shape(floats(colors), [None, None]),
    ]
    return on_host("DrawBoundingBoxes", _outlined, inputs, x.dtype, x.dims)
