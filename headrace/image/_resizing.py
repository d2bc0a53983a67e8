"""Resizing, one axis at a time. A method gives each new pixel some old ones, its taps, with weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._building import one_of, scoped
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ._geometry import pad_to_bounding_box
from ._operands import checked, clamp, floats, images_of, int32, rank, sizes


class ResizeMethod:
    """The methods' names, such as `BILINEAR`, which is "bilinear"."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = (
        "lanczos3",
        "lanczos5",
        "gaussian",
        "mitchellcubic",
    )


def _cubic(t: Tensor, a: float) -> Tensor:
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, ((a * t - 5 * a) * t + 8 * a) * t - 4 * a
    return ops.where_v2(t <= 1, near, far)


def _mitchell(t: Tensor) -> Tensor:
    near, far = (7 / 6 * t - 2) * t * t + 8 / 9, ((-7 / 18 * t + 2) * t - 10 / 3) * t + 16 / 9
    return ops.where_v2(t < 1, near, far)


def _lanczos(t: Tensor, radius: int) -> Tensor:
    angle = math.pi * ops.maximum(t, 1e-3)
    return ops.where_v2(
        t <= 1e-3, 1, radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
    )


# Each filter's radius, and its weight at a distance within that.
_FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "bilinear": (1, lambda t: 1 - t),
    "bicubic": (2, functools.partial(_cubic, a=-0.5)),
    "lanczos3": (3, functools.partial(_lanczos, radius=3)),
    "lanczos5": (5, functools.partial(_lanczos, radius=5)),
    "gaussian": (1.5, lambda t: ops.exp(-2 * t * t)),
    "mitchellcubic": (2, _mitchell),
}
_CUBIC_STEPS = 1024  # TensorFlow rounds a position to so many steps of a pixel


class Sampling(NamedTuple):
    method: str
    half_pixel_centers: bool = True
    align_corners: bool = False
    antialias: bool = False


def _normalised(weights: Tensor, taps: Tensor, old: Any) -> Tensor:
    inside = ops.where_v2((taps >= 0) & (taps < floats(old)), weights, 0)
    return ops.divide_no_nan(inside, ops.reduce_sum(inside, 1, keepdims=True))


def _filtered(old: Any, new: Any, how: Sampling) -> tuple[Tensor, Tensor]:
    radius, weight = _FILTERS[how.method]
    step = 1 / (floats(new) / floats(old))
    stretch = ops.maximum(step, 1) if how.antialias else floats(1)
    centres = (floats(ops.range(new))[:, None] + 0.5) * step
    count = ops.cast(ops.ceil(2 * radius * stretch), dtypes.int32) + 1
    taps = ops.ceil(centres - radius * stretch - 0.5) + floats(ops.range(count))
    distances = ops.abs((taps + 0.5 - centres) * (1 / stretch))
    return taps, _normalised(ops.where_v2(distances < radius, weight(distances), 0), taps, old)


def _along(x: Tensor, axis: int, new: Any, how: Sampling) -> Tensor:
    old = sizes(x)[axis]

    def take(places: Tensor) -> Tensor:
        return ops.gather(x, clamp(ops.cast(places, dtypes.int32), 0, old - 1), axis=axis)

    def spread(weights: Tensor) -> Tensor:
        return weights[(..., *[None] * (rank(x) - axis - 1))]

    step, numbers = floats(old) / floats(new), floats(ops.range(new))
    if how.align_corners:
        step = ops.where_v2(new > 1, floats(old - 1) / floats(ops.maximum(new - 1, 1)), step)
    places = (numbers + 0.5) * step if how.half_pixel_centers else numbers * step
    if how.method == "nearest":
        return take(ops.floor(places + 0.5 if how.align_corners else places))
    places = places - 0.5 if how.half_pixel_centers else places
    below = ops.floor(places)
    if how.method == "area":
        starts, ends = numbers[:, None] * step, (numbers[:, None] + 1) * step
        taps = ops.floor(starts) + floats(ops.range(ops.cast(ops.ceil(step), dtypes.int32) + 1))
        weights = ops.maximum(ops.minimum(taps + 1, ends) - ops.maximum(taps, starts), 0) / step
    elif how.antialias or how.method not in ("bilinear", "bicubic"):
        taps, weights = _filtered(old, new, how)
    elif how.method == "bilinear":
        first = take(below)
        return first + (take(ops.ceil(places)) - first) * spread(places - below)
    else:
        offsets = ops.constant([-1.0, 0.0, 1.0, 2.0])
        shift = ops.round((places - below) * _CUBIC_STEPS)[:, None] / _CUBIC_STEPS
        taps = below[:, None] + offsets
        weights = _cubic(ops.abs(offsets - shift), -0.5 if how.half_pixel_centers else -0.75)
        weights = _normalised(weights, taps, old) if how.half_pixel_centers else weights
    # A tap of no weight must not spread a NaN.
    taken = ops.where_v2(spread(ops.equal(weights, 0)), 0, take(taps))
    return ops.reduce_sum(taken * spread(weights), axis + 1)


def target_size(x: Tensor, size: Any, preserve_aspect_ratio: bool) -> list[Any]:
    target = ops.unstack(ops.ensure_shape(int32(size), [2]))
    if not preserve_aspect_ratio:
        return target
    old = list(map(floats, sizes(x)[-3:-1]))
    factor = ops.minimum(floats(target[0]) / old[0], floats(target[1]) / old[1])
    return [ops.maximum(ops.cast(ops.round(factor * n), dtypes.int32), 1) for n in old]


def resampled(x: Tensor, target: list[Any], how: Sampling) -> Tensor:
    if how.align_corners and how.half_pixel_centers:
        raise ValueError("choose align_corners or half_pixel_centers, not both")
    x = checked(x, ops.stack([*target, *sizes(x)[-3:-1]]) > 0, "an image's sizes must be positive")
    x = x if how.method == "nearest" else floats(x)
    return _along(_along(x, rank(x) - 2, target[1], how), rank(x) - 3, target[0], how)


@scoped
def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """At another height and width, with pixels' centres at the halves. It is float32 unless "nearest".

    `antialias` widens the filter where the image shrinks; "nearest" and "area" have none to widen.
    """
    one_of("method", method, ["nearest", "area", *_FILTERS])
    x = images_of(images)
    target = target_size(x, size, preserve_aspect_ratio)
    return resampled(x, target, Sampling(method, antialias=antialias))


def letterboxed(image: Any, height: Any, width: Any, resizer: Callable[..., Tensor]) -> Tensor:
    x, target = images_of(image), [floats(int32(height)), floats(int32(width))]
    old = list(map(floats, sizes(x)[-3:-1]))
    ratio = ops.maximum(old[0] / target[0], old[1] / target[1])
    inner = [size / ratio for size in old]
    margins = [ops.maximum((a - b) / 2, 0) for a, b in zip(target, inner, strict=True)]
    top, left, *size = (ops.cast(n, dtypes.int32) for n in margins + inner)
    return pad_to_bounding_box(resizer(x, size), top, left, height, width)


@scoped
def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: str = ResizeMethod.BILINEAR,
    antialias: bool = False,
) -> Tensor:
    """As large as fits the target without distortion, in the middle of zeros."""
    resizer = functools.partial(resize, method=method, antialias=antialias)
    return letterboxed(image, target_height, target_width, resizer)
