"""Ops that read images between their pixels: `GridSample`, `DeformConv` and `RoiAlign`."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ..._importing.layouts import channels_first, channels_last
from ..._importing.refusals import unsupported
from ..._importing.sizes import Size, larger, positions, rank, reshaped, sizes, spread, vector, wide
from ..._src.function.sweeping import sweep
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .common import Node, converts
from .resizing import cubic_weight
from .unfolding import Ints, window_places

_MOST_TERMS = 256
_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # their names until opset 20


class _Tap(NamedTuple):
    """A pixel along one axis. Where it is not `inside`, it counts as 0."""

    pixel: Tensor
    weight: Tensor | None
    inside: Tensor | None


def _taps(
    place: Tensor, size: Size, mode: str = "linear", padding: str = "zeros", corners: int = 0
) -> list[_Tap]:
    def tap(at: Tensor, weight: Tensor | None) -> _Tap:
        index = ops.cast(at, dtypes.int64)
        if padding == "reflection":  # about the outermost pixels' centres, or else their edges
            period = larger(2 * size - 2, 1) if corners else 2 * size
            mirrored = -index if corners else -1 - index
            return _Tap(ops.minimum(index % period, mirrored % period), weight, None)
        inside = (index >= 0) & (index < size) if padding == "zeros" else None
        return _Tap(ops.clip_by_value(index, 0, size - 1), weight, inside)

    if mode == "nearest":
        return [tap(ops.round(place), None)]
    below = ops.stop_gradient(ops.floor(place))
    rest = place - below
    if mode == "linear":
        return [tap(below, 1 - rest), tap(below + 1, rest)]
    distances = {-1: 1 + rest, 0: rest, 1: 1 - rest, 2: 2 - rest}
    return [tap(below + n, cubic_weight(distance, -0.75)) for n, distance in distances.items()]


def _terms(images: Tensor, owners: Tensor, axes: Sequence[Sequence[_Tap]]) -> list[Tensor]:
    """The weighted pixels around each point, with channels last. `owners` says in which image."""
    if (count := math.prod(map(len, axes))) > _MOST_TERMS:
        unsupported(f"a filter of {count} taps")
    batch, *shape, channels = sizes(images)
    pixels, terms = reshaped(images, [batch * math.prod(shape), channels]), []
    for corner in itertools.product(*axes):
        number = owners
        for tap, size in zip(corner, shape, strict=True):
            number = number * size + tap.pixel
        term = ops.gather(pixels, number)
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term *= ops.cast(functools.reduce(operator.mul, weights), term.dtype)[..., None]
        if masks := [tap.inside for tap in corner if tap.inside is not None]:
            inside = functools.reduce(operator.and_, masks)
            term = ops.where_v2(inside[..., None], term, ops.zeros([], term.dtype))
        terms.append(term)
    return terms


@converts("GridSample")
def _grid_sample(
    node: Node, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    mode = _MODES.get(mode, mode)
    if mode not in ("nearest", "linear", "cubic"):
        unsupported(f"the mode '{mode}'")
    if padding_mode not in ("zeros", "border", "reflection"):
        unsupported(f"the padding '{padding_mode}'")
    batch, _, *shape = sizes(x)
    shares, axes = ops.unstack(wide(grid), len(shape), -1)[::-1], []
    for share, size in zip(shares, shape, strict=True):
        last = ops.cast(size - 1, share.dtype)
        place = (share + 1) / 2 * last if align_corners else ((share + 1) * (last + 1) - 1) / 2
        if padding_mode == "border":
            margin = 0 if align_corners else 0.5
            is_within = (place >= -margin) & (place <= last + margin)
            place = ops.where_v2(is_within, place, ops.clip_by_value(place, 0, last))
        axes.append(_taps(place, size, mode, padding_mode, align_corners))
    images = channels_last(x)
    if mode != "nearest":
        images = wide(images) if x.dtype.is_floating else ops.cast(images, dtypes.float64)
    terms = _terms(images, spread(positions(batch), 0, shares[0]), axes)
    return channels_first(ops.cast(functools.reduce(operator.add, terms), x.dtype))


@converts("DeformConv")
def _deformable_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The windows are sampled into columns, as in im2col, and multiplied by the filter."""
    (batch, channels, *shape), (results, _, *kernel) = sizes(x), sizes(w)
    places, counts = window_places(shape, kernel_shape or kernel, strides, dilations, pads)
    taps, windows, sets = math.prod(kernel), math.prod(counts), batch * offset_group
    shifts = ops.unstack(reshaped(wide(offset), [sets, taps, len(shape), windows]), len(shape), 2)
    axes = [
        _taps(ops.cast(place, shift.dtype) + shift, size)
        for place, shift, size in zip(places, shifts, shape, strict=True)
    ]
    images = channels_last(reshaped(wide(x), [sets, channels // offset_group, *shape]))
    columns = channels_first(ops.add_n(_terms(images, positions(sets)[:, None, None], axes)))
    if mask is not None:
        columns *= reshaped(wide(mask), [sets, 1, taps, windows])
    depth = channels // group * taps
    y = ops.matmul(
        reshaped(wide(w), [group, results // group, depth]),
        reshaped(columns, [batch, group, depth, windows]),
    )
    y = reshaped(y, [batch, results, *counts])
    return ops.cast(y if bias is None else y + spread(wide(bias), 1, y), x.dtype)


class _Bins(NamedTuple):
    """How the regions are cut up along one axis. Each field broadcasts to [regions, rows, columns]."""

    starts: Tensor
    width: Tensor
    samples: Tensor
    size: Size

    def taps(self, sample: Tensor) -> list[_Tap]:
        """A point up to one pixel outside the image is moved onto its edge."""
        real = self.width.dtype
        samples = ops.cast(ops.maximum(self.samples, 1), real)
        place = self.starts + (ops.cast(sample, real) + 0.5) * self.width / samples
        size = ops.cast(self.size, real)
        inside = (place >= -1) & (place <= size)
        taps = _taps(ops.clip_by_value(place, 0, size - 1), self.size, padding="border")
        return [tap._replace(inside=inside) for tap in taps]


@converts("RoiAlign")
def _roi_align(
    node: Node,
    x: Tensor,
    regions: Tensor,
    owners: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """A loop takes one sample of every bin at a time, since the regions decide how many there are."""
    if mode not in ("avg", "max"):
        unsupported(f"the mode '{mode}'")
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        unsupported(f"the coordinate transformation '{coordinate_transformation_mode}'")
    if rank(x) != 4 or min(output_height, output_width) < 1 or sampling_ratio < 0:
        raise ValueError("it needs 4 axes, positive output sizes and a sampling_ratio from 0")
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = wide(regions) * spatial_scale - (0.5 if is_centred else 0)
    left, top, right, bottom = ops.unstack(corners[:, None, None], 4, -1)

    def bins(axis: int, start: Tensor, end: Tensor, count: int) -> _Bins:
        width = (end - start if is_centred else ops.maximum(end - start, 1)) / count
        wanted = ops.ones_like(width) * sampling_ratio if sampling_ratio else ops.ceil(width)
        starts = start + spread(ops.cast(positions(count), width.dtype), axis, width) * width
        return _Bins(starts, width, ops.cast(wanted, dtypes.int64), sizes(x)[axis + 1])

    down, across = bins(1, top, bottom, output_height), bins(2, left, right, output_width)
    rows, columns = (
        sampling_ratio or ops.maximum(ops.reduce_max(axis.samples), 1) for axis in (down, across)
    )
    images = channels_last(wide(x))

    def step(y: Tensor, number: Tensor) -> tuple[Tensor, list[Tensor]]:
        row, column = number // columns, number % columns
        terms = _terms(images, owners[:, None, None], [down.taps(row), across.taps(column)])
        if mode == "avg":
            new = y + ops.add_n(terms)
        else:  # of the weighted pixels and not of their sum, as in ONNX's reference and Runtime
            best = functools.reduce(ops.maximum, terms)
            new = ops.where_v2(number > 0, ops.maximum(y, best), best)
        is_wanted = (row < down.samples) & (column < across.samples)
        return ops.ensure_shape(ops.where_v2(is_wanted[..., None], new, y), y.dims), []

    shape = vector([sizes(regions)[0], output_height, output_width, sizes(x)[1]])
    y = sweep(step, ops.zeros(shape, images.dtype), positions(rows * columns))[0]
    if mode == "avg":
        y /= ops.cast(ops.maximum(down.samples * across.samples, 1), y.dtype)[..., None]
    return channels_first(ops.cast(y, x.dtype))
