"""`Resize` and `Upsample`, one axis at a time, as weighted gathers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._importing.refusals import unsupported
from ..._importing.sizes import axis_of, entries, positions, rank, sizes, spread, value_of, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts

_MOST_TAPS = 512
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: ops.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: ops.floor(at + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


def _real(x: Any) -> Tensor:
    return ops.cast(x, dtypes.float64) if isinstance(x, Tensor) else ops.constant(x, dtypes.float64)


def _sources(
    mode: str, old: Tensor, new: Tensor, scale: Tensor | None, crop: Sequence[Tensor]
) -> Tensor:
    """Where in the operand each result lies. With no `scale`, the sizes give it exactly."""

    def shrunk(x: Tensor) -> Tensor:
        # A scale is only a float32, so 6 / 1.2 is rounded to one, which makes it 5.
        return x * old / new if scale is None else _real(ops.cast(x / scale, dtypes.float32))

    at = _real(positions(ops.cast(new, dtypes.int64)))
    centres = shrunk(at + 0.5) - 0.5
    match mode:
        case "half_pixel":
            return centres
        case "half_pixel_symmetric":
            return centres if scale is None else centres + old / 2 * (1 - new / (old * scale))
        case "pytorch_half_pixel":
            return ops.where_v2(new > 1, centres, 0)
        case "align_corners":
            return ops.divide_no_nan(at * (old - 1), new - 1)
        case "asymmetric":
            return shrunk(at)
        case "tf_half_pixel_for_nn":
            return shrunk(at + 0.5)
        case "tf_crop_and_resize":
            start, end = crop
            spaced = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            return ops.where_v2(new > 1, spaced, (start + end) / 2 * (old - 1))
    unsupported(f"the coordinate transformation '{mode}'")


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return ops.where_v2(distance <= 1, near, ops.where_v2(distance < 2, far, 0))


def _picked(x: Tensor, at: Tensor, axis: int) -> Tensor:
    return ops.gather(
        x, ops.clip_by_value(ops.cast(at, dtypes.int64), 0, sizes(x)[axis] - 1), axis=axis
    )


def _blended(
    x: Tensor, axis: int, at: Tensor, cubic: float | None, narrowing: float, excludes_outside: bool
) -> Tensor:
    reach = math.ceil((1 if cubic is None else 2) / narrowing)
    if 2 * reach > _MOST_TAPS:
        unsupported(f"a filter of {2 * reach} taps")
    taps, weights = [ops.floor(at) + n for n in range(1 - reach, reach + 1)], []
    for tap in taps:
        distance = ops.abs(tap - at) * narrowing
        weight = ops.maximum(1 - distance, 0) if cubic is None else cubic_weight(distance, cubic)
        is_inside = (tap >= 0) & (tap < _real(sizes(x)[axis]))
        weights.append(ops.where_v2(is_inside, weight, 0) if excludes_outside else weight)
    total = ops.add_n(weights)
    shares = [spread(ops.cast(weight / total, x.dtype), axis, x) for weight in weights]
    return ops.add_n(
        [_picked(x, tap, axis) * share for tap, share in zip(taps, shares, strict=True)]
    )


@converts("Resize")
def _resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    wanted: Tensor | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    chosen = [axis_of(axis, x) for axis in axes or range(rank(x))]
    olds, is_crop = (
        [_real(sizes(x)[axis]) for axis in chosen],
        coordinate_transformation_mode == "tf_crop_and_resize",
    )
    is_scaled = keep_aspect_ratio_policy != "stretch"
    if wanted is None or wanted.dims == (0,):
        is_scaled = True
        if is_crop:
            unsupported("a crop by scales, on which runtimes disagree")
        factors = ops.unstack(_real(scales), len(chosen))
        # In float32, as in ONNX's shape inference: there 10 * 0.7 is 7.
        news = [
            ops.floor(_real(ops.cast(old * factor, dtypes.float32)))
            for old, factor in zip(olds, factors, strict=True)
        ]
    else:
        news = list(map(_real, entries(wanted)))
        factors = [new / old for new, old in zip(news, olds, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factor = {"not_larger": ops.reduce_min, "not_smaller": ops.reduce_max}[
                keep_aspect_ratio_policy
            ](factors)
            factors, news = [factor] * len(olds), [ops.floor(old * factor + 0.5) for old in olds]
    y = x if mode == "nearest" else wide(x) if x.dtype.is_floating else _real(x)
    for n, (axis, old, new, factor) in enumerate(zip(chosen, olds, news, factors, strict=True)):
        if (
            factor.spec.constant == 1
            and not is_crop
            and coordinate_transformation_mode != "tf_half_pixel_for_nn"
        ):
            continue
        crop = ops.unstack(_real(roi)[n :: len(chosen)], 2) if is_crop else []
        at = _sources(coordinate_transformation_mode, old, new, factor if is_scaled else None, crop)
        if mode == "nearest":
            y = _picked(y, _ROUNDINGS[nearest_mode](at), axis)
        else:
            narrowing = min(float(value_of(factor, "a scale")), 1) if antialias else 1
            y = _blended(
                y,
                axis,
                at,
                {"linear": None, "cubic": cubic_coeff_a}[mode],
                narrowing,
                bool(exclude_outside),
            )
        if is_crop:
            y = ops.where_v2(
                spread((at >= 0) & (at <= old - 1), axis, y),
                y,
                ops.cast(extrapolation_value, y.dtype),
            )
    return ops.cast(y if y.dtype is x.dtype or x.dtype.is_floating else ops.round(y), x.dtype)


@converts("Upsample", since=7)
def _upsample(node: Node, x: Tensor, scales: Any, *, mode: str) -> Tensor:
    if mode not in ("nearest", "linear"):
        unsupported(f"the mode '{mode}'")
    return _resize(
        node,
        x,
        scales=ops.convert_to_tensor(scales, dtypes.float32),
        coordinate_transformation_mode="asymmetric",
        cubic_coeff_a=0,
        exclude_outside=0,
        extrapolation_value=0,
        mode=mode,
        nearest_mode="floor",
    )
