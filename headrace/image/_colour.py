"""Changing pixels where they are: their type, their colour space and their tone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._building import scoped
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.errors import ShapeError
from ._operands import checked, clamp, floats

# Each row makes one channel of the result.
_LUMA = (0.299, 0.587, 0.114)
_TO_YUV = _LUMA, (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026)
_FROM_YUV = (1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0)
_TO_YIQ = _LUMA, (0.59590059, -0.27455667, -0.32134392), (0.2115, -0.52273617, 0.31119955)
_FROM_YIQ = (1, 0.95598634, 0.6208248), (1, -0.27201283, -0.64720424), (1, -1.10674021, 1.70423049)
_PICTURE = [-3, -2, -1]


@scoped
def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Rescaled for another type: floats run from 0 to 1, and integers from 0 to their maximum.

    A float always saturates on its way to an integer.
    """
    x, dtype = ops.convert_to_tensor(image), dtypes.as_dtype(dtype)
    if x.dtype not in dtypes.NUMBERS or dtype not in dtypes.NUMBERS:
        raise TypeError(f"an image holds numbers, so {x.dtype} cannot become {dtype}")
    if x.dtype.is_floating:
        return ops.cast(x if dtype.is_floating else x * (int(dtype.max) + 0.5), dtype)
    old = int(x.dtype.max) + 1
    if dtype.is_floating:
        # In half precision, a uint16 would overflow before it is scaled.
        return ops.cast(ops.cast(x, dtypes.accumulator(dtype)) * (1 / (old - 1)), dtype)
    new = int(dtype.max) + 1
    x = x // (old // new) if old > new else x
    if saturate and not x.dtype.is_unsigned:
        x = ops.maximum(x, max(int(dtype.min), int(x.dtype.min)))
    return ops.cast(x, dtype) * (new // old) if new > old else ops.cast(x, dtype)


def _in_floats(image: Any, change: Callable[[Tensor], Tensor]) -> Tensor:
    x = ops.convert_to_tensor(image)
    if x.dtype.is_floating:
        return change(x)
    return convert_image_dtype(change(convert_image_dtype(x, dtypes.float32)), x.dtype)


def _like(value: Any, x: Tensor) -> Tensor:
    is_plain = isinstance(value, int | float)
    return ops.constant(value, x.dtype) if is_plain else ops.cast(value, x.dtype)


def _channels(image: Any, count: int = 3) -> list[Any]:
    x = ops.convert_to_tensor(image)
    if x.dims is not None and (not x.dims or x.dims[-1] not in (None, count)):
        raise ShapeError(f"needs {count} channels in the last axis, but got shape {x.shape}")
    x = checked(x, ops.equal(ops.shape(x)[-1], count), f"the last axis must have {count} channels")
    return [x[..., n] for n in range(count)]


def _mixed(image: Any, rows: Any) -> Tensor:
    a, b, c = _channels(image)
    if not a.dtype.is_floating:
        raise TypeError(f"needs floats, not {a.dtype}; see convert_image_dtype")
    return ops.stack([a * p + b * q + c * r for p, q, r in rows], -1)


@scoped
def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """One channel, of brightness."""
    return _in_floats(images, lambda x: _mixed(x, [(0.2989, 0.587, 0.114)]))


@scoped
def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The one channel three times."""
    return ops.stack(_channels(images, 1) * 3, -1)


@scoped
def rgb_to_yuv(images: Any) -> Tensor:
    """Y from 0 to 1, and U and V around 0."""
    return _mixed(images, _TO_YUV)


@scoped
def yuv_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yuv`."""
    return _mixed(images, _FROM_YUV)


@scoped
def rgb_to_yiq(images: Any) -> Tensor:
    """Y from 0 to 1, and I and Q around 0."""
    return _mixed(images, _TO_YIQ)


@scoped
def yiq_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yiq`."""
    return _mixed(images, _FROM_YIQ)


def _hue_and_range(image: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The hue, the highest channel, and how far the lowest is below that."""
    red, green, blue = _channels(image)
    if not red.dtype.is_floating:
        raise TypeError(f"needs floats, not {red.dtype}; see convert_image_dtype")
    top = ops.maximum(ops.maximum(red, green), blue)
    spread = top - ops.minimum(ops.minimum(red, green), blue)
    beyond_red = ops.where_v2(
        ops.equal(green, top), blue - red + 2 * spread, red - green + 4 * spread
    )
    hue = ops.divide_no_nan(ops.where_v2(ops.equal(red, top), green - blue, beyond_red), 6 * spread)
    return ops.where_v2(hue < 0, hue + 1, hue), top, spread


def _saturation(top: Tensor, spread: Tensor) -> Tensor:
    return ops.where_v2(top > 0, ops.divide_no_nan(spread, top), 0)


def _from_hue(hue: Tensor, top: Tensor, spread: Tensor) -> Tensor:
    sixths = hue * 6
    ramps = ops.abs(sixths - 3) - 1, 2 - ops.abs(sixths - 2), 2 - ops.abs(sixths - 4)
    return ops.stack([top - spread * (1 - clamp(ramp, 0, 1)) for ramp in ramps], -1)


@scoped
def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value, each from 0 to 1."""
    hue, top, spread = _hue_and_range(images)
    return ops.stack([hue, _saturation(top, spread), top], -1)


@scoped
def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    hue, saturation, value = _channels(images)
    return _from_hue(hue, value, saturation * value)


@scoped
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """With `delta` added, on the scale of floats."""
    return _in_floats(image, lambda x: x + _like(delta, x))


@scoped
def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """With each channel's distance from its mean multiplied."""

    def change(x: Tensor) -> Tensor:
        mean = ops.reduce_mean(x, [-3, -2], keepdims=True)
        return (x - mean) * _like(contrast_factor, x) + mean

    return _in_floats(images, change)


@scoped
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """`gain * image ** gamma`, on the scale of floats."""

    def change(x: Tensor) -> Tensor:
        power = _like(gamma, x)
        return _like(gain, x) * checked(x, power >= 0, "gamma cannot be negative") ** power

    return _in_floats(image, change)


@scoped
def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """With the hue turned by `delta`, from -1 to 1, of the circle."""

    def change(x: Tensor) -> Tensor:
        turn = _like(delta, x)
        hue, top, spread = _hue_and_range(
            checked(x, ops.abs(turn) <= 1, "delta must be in [-1, 1]")
        )
        return _from_hue((hue + turn) % 1, top, spread)

    return _in_floats(image, change)


@scoped
def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """With the saturation multiplied, up to 1."""

    def change(x: Tensor) -> Tensor:
        hue, top, spread = _hue_and_range(x)
        saturation = clamp(_saturation(top, spread) * _like(saturation_factor, x), 0, 1)
        return _from_hue(hue, top, saturation * top)

    return _in_floats(image, change)


def _around_zero(max_delta: float, most: float, seed: int | None) -> Tensor:
    if not 0 <= max_delta <= most:
        raise ValueError(f"max_delta must be from 0 to {most}, but is {max_delta}")
    return ops.random_uniform([], -max_delta, max_delta, seed=seed)


def _factor(lower: float, upper: float, seed: int | None) -> Tensor:
    if not 0 <= lower < upper:
        raise ValueError(f"needs 0 <= lower < upper, but got {lower} and {upper}")
    return ops.random_uniform([], lower, upper, seed=seed)


@scoped
def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_brightness` by one draw from [-max_delta, max_delta)."""
    return adjust_brightness(image, _around_zero(max_delta, float("inf"), seed))


@scoped
def random_hue(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_hue` by one draw from [-max_delta, max_delta)."""
    return adjust_hue(image, _around_zero(max_delta, 0.5, seed))


@scoped
def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    """`adjust_contrast` by one draw from [lower, upper)."""
    return adjust_contrast(image, _factor(lower, upper, seed))


@scoped
def random_saturation(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    """`adjust_saturation` by one draw from [lower, upper)."""
    return adjust_saturation(image, _factor(lower, upper, seed))


@scoped
def per_image_standardization(image: Any) -> Tensor:
    """Each image in float32, with mean 0 and variance 1. A flat one becomes zeros."""
    x = floats(image)
    centred = x - ops.reduce_mean(x, _PICTURE, keepdims=True)
    variance = ops.reduce_mean(centred * centred, _PICTURE, keepdims=True)
    return centred / ops.sqrt(ops.maximum(variance, 1 / floats(ops.reduce_prod(ops.shape(x)[-3:]))))
