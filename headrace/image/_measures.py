"""How rough an image is, and how alike two are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._building import scoped
from .._src.graph import ops
from .._src.graph.ops.images import avg_pool, depthwise_conv2d
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.errors import ShapeError
from ._colour import convert_image_dtype
from ._operands import batch_of, checked, images_of, rank, sizes

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # of Wang, Simoncelli and Bovik, 2003


def _differences(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


@scoped
def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbours."""
    steps = _differences(images_of(images))
    return ops.add_n([ops.reduce_sum(ops.abs(step), [-3, -2, -1]) for step in steps])


@scoped
def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """A batch's differences to the pixel below and to the right, which are 0 at the edge."""
    down, across = _differences(batch_of(image))
    none, last = [0, 0], [0, 1]
    return ops.pad(down, [none, last, none, none]), ops.pad(across, [none, none, last, none])


def _filtered(x: Tensor, weights: Any) -> Tensor:
    """Each channel of a batch under each of [height, width, count] filters."""
    filters = ops.tile(ops.constant(weights[:, :, None], x.dtype), [1, 1, sizes(x)[-1], 1])
    return depthwise_conv2d(x, filters, [1, 1, 1, 1], "VALID")


@scoped
def sobel_edges(image: Any) -> Tensor:
    """A batch's vertical and horizontal Sobel responses, along a new last axis."""
    x, down = batch_of(image), np.outer([-1, 0, 1], [1, 2, 1])
    padded = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    return ops.reshape(_filtered(padded, np.stack([down, down.T], -1)), [*sizes(x), 2])


def _pair(a: Any, b: Any, max_val: Any) -> list[Tensor]:
    """Two images and their range, in float32."""
    a, b = (x if x.dims else images_of(x) for x in map(ops.convert_to_tensor, (a, b)))
    if min(rank(a), rank(b)) < 3 or not a.shape[-3:].is_compatible_with(b.shape[-3:]):
        raise ShapeError(f"needs images of one size, but got {a.shape} and {b.shape}")
    is_alike = [ops.equal(m, n) for m, n in zip(sizes(a)[-3:], sizes(b)[-3:], strict=True)]
    a = checked(a, is_alike, "the images must have one size")
    return [convert_image_dtype(x, dtypes.float32) for x in (a, b, ops.cast(max_val, a.dtype))]


@scoped
def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """Each pair's peak signal-to-noise ratio, in decibels."""
    a, b, peak = _pair(a, b, max_val)
    error = ops.reduce_mean(ops.squared_difference(a, b), [-3, -2, -1])
    return (2 * ops.log(peak) - ops.log(error)) * float(10 / np.log(10))


def _as_batch(x: Tensor, change: Any) -> Tensor:
    y = change(ops.reshape(x, [-1, *sizes(x)[-3:]]))
    return ops.reshape(y, sizes(x)[:-3] + sizes(y)[1:])


def _similarities(
    a: Tensor, b: Tensor, peak: Tensor, size: int, sigma: float, k1: float, k2: float
) -> tuple[Tensor, Tensor]:
    """SSIM at each window, and its part that leaves brightness out."""
    a = checked(a, ops.stack(sizes(a)[-3:-1]) >= size, f"SSIM needs {size} pixels on each side")
    bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2)
    bell /= bell.sum()

    def blurred(x: Tensor) -> Tensor:
        return _as_batch(
            x, lambda y: _filtered(_filtered(y, bell[:, None, None]), bell[None, :, None])
        )

    mean_a, mean_b = blurred(a), blurred(b)
    cross, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = ops.square(k1 * peak), ops.square(k2 * peak)
    structure = (2 * blurred(a * b) - cross + c2) / (blurred(a * a + b * b) - squares + c2)
    return (cross + c1) / (squares + c1) * structure, structure


@scoped
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """Each pair's structural similarity, or with `return_index_map` that of each window."""
    a, b, peak = _pair(img1, img2, max_val)
    whole, _ = _similarities(a, b, peak, filter_size, filter_sigma, k1, k2)
    return ops.reduce_mean(whole, -1 if return_index_map else [-3, -2, -1])


@scoped
def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Sequence[float] = _SCALE_WEIGHTS,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """Structural similarity over scales, each half the last and with one of `power_factors`."""
    a, b, peak = _pair(img1, img2, max_val)
    product: Any = 1.0
    for scale, power in enumerate(power_factors, 1):
        whole, structure = _similarities(a, b, peak, filter_size, filter_sigma, k1, k2)
        term = ops.reduce_mean(whole if scale == len(power_factors) else structure, [-3, -2])
        product *= ops.maximum(term, 0) ** power
        a, b = (_as_batch(x, lambda y: avg_pool(y, 2, 2, "SAME")) for x in (a, b))
    return ops.reduce_mean(product, -1)
