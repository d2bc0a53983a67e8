"""TensorFlow 1's resizing, whose pixels have their centres on whole numbers, and its image names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ... import image
from ..._building import one_of, scoped
from ..._src.graph import ops
from ..._src.graph.ops.constants import either
from ..._src.graph.tensor import Tensor
from ...image._operands import batch_of, images_of
from ...image._resizing import Sampling, letterboxed, resampled, target_size

_METHODS = ("bilinear", "nearest", "bicubic", "area")


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


@scoped
def resize_images(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Images that are known to have the size already keep their dtype."""
    one_of("method", method, [*range(4), *_METHODS])
    x = images_of(images)
    target = target_size(x, size, preserve_aspect_ratio)
    known = tuple(map(ops.get_static_value, target))
    if None not in known and known == (x.dims or ())[-3:-1]:
        return x
    method = method if method in _METHODS else _METHODS[method]
    return resampled(x, target, Sampling(method, False, align_corners))


def _by(method: str) -> Callable[..., Tensor]:
    def resize(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        if method == "area" and half_pixel_centers:
            raise TypeError("resize_area has no half_pixel_centers")
        x, how = batch_of(images), Sampling(method, half_pixel_centers, align_corners)
        return resampled(x, target_size(x, size, False), how)

    return scoped(resize)


def resize_image_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
) -> Tensor:
    resizer = functools.partial(resize_images, method=method, align_corners=align_corners)
    return letterboxed(image, target_height, target_width, resizer)


def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> Tensor:
    window = either("sizes", sizes, "ksizes", ksizes)
    return image.extract_patches(images, window, strides, rates, padding, name)


NAMES = {
    "ResizeMethod": ResizeMethod,
    "resize": resize_images,
    "resize_images": resize_images,
    "resize_area": _by("area"),
    "resize_bicubic": _by("bicubic"),
    "resize_bilinear": _by("bilinear"),
    "resize_nearest_neighbor": _by("nearest"),
    "resize_image_with_pad": resize_image_with_pad,
    "resize_image_with_crop_or_pad": image.resize_with_crop_or_pad,
    "transpose_image": image.transpose,
    "extract_image_patches": extract_image_patches,
}
