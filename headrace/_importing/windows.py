"""Convolution and pooling over one to three axes. Operands have channels first.

The settings have ONNX's names and meanings, which cover PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._src.graph import ops
from .._src.graph.ops.constants import emit
from .._src.graph.ops.convolution import Conv2D, Conv2DBackpropInput
from .._src.graph.ops.matrices import root
from .._src.graph.ops.windows import FirstMax, Sliding, Windows
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .layouts import channels_first, channels_last
from .refusals import unsupported
from .sizes import (
    Size,
    choose,
    larger,
    lowest,
    positions,
    rank,
    require,
    reshaped,
    sizes,
    vector,
    wide,
)

_MOST_PARTS = 1024  # of a convolution that is written out group by group, or layer by layer
Ints = Sequence[int] | None


class _Axis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def reach(self, windows: Size) -> Size:
        return (windows - 1) * self.stride + self.span


_UNIT = _Axis(1, 1, 1, 0, 0)


def _axes(
    x: Tensor, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[_Axis]:
    count = rank(x) - 2
    if not 1 <= count <= 3:
        unsupported(f"{count} spatial axes")
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * count
    columns = kernel, strides or [1] * count, dilations or [1] * count, pads[:count], pads[count:]
    axes = [_Axis(*row) for row in zip(*columns, strict=True)]
    if min(min(axis[:3]) for axis in axes) < 1 or min(pads) < 0 or len(axes) != count:
        raise ValueError("its kernel, strides, dilations or pads are out of range")
    if auto_pad in ("NOTSET", "VALID"):
        return axes
    totals = [
        larger((n - 1) // axis.stride * axis.stride + axis.span - n, 0)
        for axis, n in zip(axes, sizes(x)[2:], strict=True)
    ]
    return _shared_out(axes, totals, {"SAME_UPPER": True, "SAME_LOWER": False}[auto_pad])


def _shared_out(axes: Sequence[_Axis], totals: Sequence[Size], is_upper: bool) -> list[_Axis]:
    halves = [(total // 2, total - total // 2) for total in totals]
    if not is_upper:
        halves = [(more, less) for less, more in halves]
    return [axis._replace(before=a, after=b) for axis, (a, b) in zip(axes, halves, strict=True)]


def _padded(x: Tensor, axes: Sequence[_Axis], fill: Tensor) -> tuple[Tensor, list[_Axis]]:
    widths = [0, 0, *[n for axis in axes for n in axis[3:]], *[0, 0] * (rank(x) - len(axes) - 1)]
    x = ops.pad(x, ops.reshape(vector(widths), [-1, 2]), constant_values=fill)
    return x, [axis._replace(before=0, after=0) for axis in axes]


def _sliding(axes: Sequence[_Axis]) -> Sliding:
    a, b = axes
    return Sliding((a.stride, b.stride), (a[3:], b[3:]), (a.dilation, b.dilation))


def _planar(
    x: Tensor,
    axes: Sequence[_Axis],
    fill: Tensor,
    apply: Callable[[Tensor, Sequence[_Axis]], Tensor],
) -> Tensor:
    """Apply an op on images to the last one or two spatial axes, with any other in the batch."""
    if rank(x) == 3:
        return _planar(x[:, None], [_UNIT, *axes], fill, apply)[:, 0]
    if rank(x) == 5:
        batch, depth, *rest = sizes(x)
        y = _planar(reshaped(x, [batch * depth, *rest]), axes, fill, apply)
        return reshaped(y, [batch, depth, *sizes(y)[1:]])
    if any(isinstance(width, Tensor) for axis in axes for width in axis[3:]):
        x, axes = _padded(x, axes, fill)
    return apply(x, axes)


def _windows(x: Tensor, axes: Sequence[_Axis], fill: Tensor) -> Tensor:
    return emit(Windows((axes[0].taps, axes[1].taps), _sliding(axes)), x, fill)


def _convolve(x: Tensor, w: Tensor, axes: Sequence[_Axis], group: int) -> Tensor:
    """The filter is [*taps, in, out]."""
    zero, (*_, channels, results) = ops.zeros([], x.dtype), sizes(w)
    if len(axes) == 3:
        x, (first,) = _padded(x, axes[:1], zero)
        starts = [tap * first.dilation for tap in range(first.taps)]
        layers = [x[:, start : start - first.span + 1 or None : first.stride] for start in starts]
        return ops.add_n(
            [_convolve(layer, w[tap], axes[1:], group) for tap, layer in enumerate(layers)]
        )

    def on_images(x: Tensor, pair: Sequence[_Axis]) -> Tensor:
        filters = w if len(axes) == 2 else w[None]
        if group > 1 and channels == 1:
            terms = wide(_windows(x, pair, zero))[..., None] * reshaped(
                wide(w), [-1, group, results // group]
            )
            y = ops.cast(ops.reduce_sum(terms, 3), x.dtype)
            return reshaped(y, [*sizes(y)[:3], results])
        return _by_group(x, filters, group, lambda x, w: emit(Conv2D(_sliding(pair)), x, w))

    return _planar(x, axes, zero, on_images)


def _deconvolve(x: Tensor, w: Tensor, axes: Sequence[_Axis], group: int) -> Tensor:
    """The transpose of `_convolve` without padding."""
    zero = ops.zeros([], x.dtype)
    if len(axes) == 3:
        first = axes[0]

        def placed(tap: int) -> Tensor:
            y = _deconvolve(x, w[tap], axes[1:], group)
            (batch, depth, *rest), start = sizes(y), tap * first.dilation
            y = _padded(y[:, :, None], [_UNIT, _UNIT._replace(after=first.stride - 1)], zero)[0]
            y = reshaped(y, [batch, depth * first.stride, *rest])[:, : 1 - first.stride or None]
            return _padded(y, [_UNIT._replace(before=start, after=first.span - 1 - start)], zero)[0]

        return ops.add_n(list(map(placed, range(first.taps))))

    def on_images(x: Tensor, pair: Sequence[_Axis]) -> Tensor:
        batch, height, width, _ = sizes(x)
        shape = vector([batch, pair[0].reach(height), pair[1].reach(width), sizes(w)[-2]])
        backward = Conv2DBackpropInput(_sliding(pair))
        return _by_group(
            x, w if len(axes) == 2 else w[None], group, lambda x, w: emit(backward, x, w, shape)
        )

    return _planar(x, axes, zero, on_images)


def _by_group(
    x: Tensor, w: Tensor, group: int, convolve: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    if group > _MOST_PARTS:
        unsupported(f"{group} groups")
    if group == 1:
        return convolve(x, w)
    return ops.concat(list(map(convolve, ops.split(x, group, -1), ops.split(w, group, -1))), -1)


def _filter(w: Tensor) -> tuple[Tensor, list[int]]:
    w = ops.transpose(w, [*range(2, rank(w)), 1, 0])
    kernel = [require(size, "a kernel size") for size in w.shape.as_list()[:-2]]
    if len(kernel) == 3 and kernel[0] > _MOST_PARTS:
        unsupported(f"a kernel of depth {kernel[0]}")
    return w, kernel


def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    w, kernel = _filter(w)
    y = _convolve(channels_last(x), w, _axes(x, kernel, strides, dilations, pads, auto_pad), group)
    return channels_first(y if bias is None else y + bias)


def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> Tensor:
    """All that the kernel reaches is computed, and then cropped or padded."""
    (w, kernel), image = _filter(w), sizes(x)[2:]
    axes = _axes(x, kernel, strides, dilations, pads, "NOTSET" if auto_pad == "NOTSET" else "VALID")
    reach = [axis.reach(n) for n, axis in zip(image, axes, strict=True)]
    whole = [n + extra for n, extra in zip(reach, output_padding or [0] * len(axes), strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (
            output_shape[-len(axes) :]
            if output_shape
            else [n * axis.stride for n, axis in zip(image, axes, strict=True)]
        )
        totals = [a - b for a, b in zip(whole, wanted, strict=True)]
        axes = _shared_out(axes, [larger(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        whole = [larger(a, b) for a, b in zip(whole, wanted, strict=True)]
    zero = ops.zeros([], x.dtype)
    y = _deconvolve(channels_last(x), w, [axis._replace(before=0, after=0) for axis in axes], group)
    y = _padded(y, [_UNIT._replace(after=a - b) for a, b in zip(whole, reach, strict=True)], zero)[
        0
    ]
    y = y[
        (
            slice(None),
            *[slice(axis.before, n - axis.after) for n, axis in zip(whole, axes, strict=True)],
        )
    ]
    return channels_first(y if bias is None else y + bias)


def _rounded_up(x: Tensor, axes: Sequence[_Axis], ceil_mode: int, auto_pad: str) -> list[_Axis]:
    """With room for a last, partial window, unless that would start in the padding."""
    if not ceil_mode or auto_pad != "NOTSET":
        return list(axes)
    result = []
    for axis, size in zip(axes, sizes(x)[2:], strict=True):
        last = -((axis.span - axis.before - size - axis.after) // axis.stride) * axis.stride
        last = choose(last >= axis.before + size, last - axis.stride, last)
        result.append(axis._replace(after=larger(last + axis.span - axis.before - size, 0)))
    return result


def _pool(
    x: Tensor, axes: Sequence[_Axis], fill: Tensor, reduce: Callable[[Tensor], Tensor]
) -> Tensor:
    """`reduce` takes the windows' axis away. A third axis is pooled in a second step."""
    y = _planar(x, axes[-2:], fill, lambda x, pair: reduce(_windows(x, pair, fill)))
    if len(axes) < 3:
        return y
    batch, depth, *rest = sizes(y)
    y = _pool(reshaped(y, [batch, depth, math.prod(rest)]), axes[:1], fill, reduce)
    return reshaped(y, [*sizes(y)[:2], *rest])


def _totals(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    return _pool(x, axes, ops.zeros([], x.dtype), lambda windows: ops.reduce_sum(windows, 3))


def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int,
    kernel_shape: Sequence[int],
    storage_order: int,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    axes = _rounded_up(
        x, _axes(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad
    )
    images, fill = channels_last(x), lowest(x)

    def winners() -> Tensor:
        if len(axes) == 3:
            unsupported("indices over 3 spatial axes")
        batch, channels, *image = sizes(x)
        numbers = reshaped(
            positions(batch * channels * math.prod(image)),
            [batch, channels, *(image[::-1] if storage_order else image)],
        )
        numbers = ops.matrix_transpose(numbers) if storage_order and len(axes) == 2 else numbers

        def taps(y: Tensor, outside: Tensor) -> Tensor:
            windows = _planar(y, axes, outside, lambda y, pair: _windows(y, pair, outside))
            return ops.matrix_transpose(windows)

        values, places = (
            taps(images, fill),
            taps(channels_last(numbers), ops.constant(-1, dtypes.int64)),
        )
        is_best = ops.equal(values, ops.reduce_max(values, -1, True)) & (places >= 0)
        first = ops.argmax(ops.cast(is_best, dtypes.int32), -1)
        return channels_first(ops.gather(places, first, batch_dims=rank(x)))

    return channels_first(
        _pool(images, axes, fill, lambda windows: emit(FirstMax((3,)), windows))
    ), winners


def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int,
    count_include_pad: int,
    kernel_shape: Sequence[int],
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    declared = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    counted_axes = axes = _rounded_up(x, declared, ceil_mode, auto_pad)
    counted = ops.ones(vector([1, *sizes(x)[2:], 1]), wide(x).dtype)
    if count_include_pad:  # which leaves out the room that rounding up adds
        rooms = [larger(new.after - old.after, 0) for old, new in zip(declared, axes, strict=True)]
        if any(axis.dilation > 1 and room != 0 for axis, room in zip(axes, rooms, strict=True)):
            unsupported("dilations, ceil_mode and count_include_pad, on which runtimes disagree")
        inside = [
            axis._replace(after=axis.after - room) for axis, room in zip(axes, rooms, strict=True)
        ]
        counted = _padded(counted, inside, ops.ones([], counted.dtype))[0]
        counted_axes = [
            axis._replace(before=0, after=room) for axis, room in zip(axes, rooms, strict=True)
        ]
    y = _totals(channels_last(wide(x)), axes) / _totals(counted, counted_axes)
    return channels_first(ops.cast(y, x.dtype))


def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    p: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = _rounded_up(
        x, _axes(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad
    )
    return channels_first(
        ops.cast(root(_totals(ops.abs(channels_last(wide(x))) ** p, axes), p), x.dtype)
    )
