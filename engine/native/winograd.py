"""Which convolutions go to winograd.h on the CPU, and with what arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...graph.ir.expr import Load
from ...graph.ir.operand import Operand, Shape
from ...graph.ops.convolution import Conv2D, Conv2DBackpropFilter, Conv2DBackpropInput, turned
from ...graph.ops.reductions import Sum
from ...graph.primitive import Primitive
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.symbolic import is_symbolic, typical
from ..compiler.calls import Routine, call, first_element
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div, round_up
from .core import WIDEST_PANEL_BYTES, with_tiles
from .functions import CKernel, Function
from .toolchain import Toolchain

_MULTIPLE, _MOST_CHANNELS = 16, 256  # the widest vector; and with more, the filters leave the cache
_LEAST_PATCHES = 96
_WIDEST_BLOCK = 96  # of a filter's gradient, in channels or filters


class _Sizes(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    rows: int  # of the results
    columns: int
    filters: int
    top: int  # the padding
    left: int

    @property
    def patches(self) -> int:
        return self.images * ceil_div(self.rows, 2) * ceil_div(self.columns, 2)

    @property
    def gains(self) -> bool:
        """Small images of odd sizes waste too much of their patches."""
        counts = self.channels, self.filters
        return (
            all(not is_symbolic(n) and n % _MULTIPLE == 0 and n <= _MOST_CHANNELS for n in counts)
            and self.images * self.height * self.width * self.rows * self.columns * min(counts) > 0
            and typical(self.patches) >= _LEAST_PATCHES
            and 24 * typical(self.patches) <= 9 * typical(self.images * self.rows * self.columns)
        )


@dataclass(eq=False)
class Winograd(Routine):
    """One of the header's kernels. Its arguments are `numbers`, its operands and its result."""

    function: str
    numbers: Sequence[int]
    units: int
    extents: tuple[int, ...]
    results: Sequence[tuple[Shape, DType]]
    work: int
    name = "winograd"

    @property
    def multiplications(self) -> int:
        return 16 * math.prod(self.extents) if self.extents[2:] else 0

    def kernel(self, nest: Nest, toolchain: Toolchain) -> CKernel:
        source = with_tiles("winograd.h", dtypes.float32, toolchain, MOST_CHANNELS=_MOST_CHANNELS)
        (statement,) = nest.statements
        arrays = [
            *[x.source for x in statement.value.args if isinstance(x, Load)],
            statement.target,
        ]
        function = Function(self.function, source, is_library=True)
        return CKernel(function, [*self.numbers, *arrays], self.units, self.work)


def _call(
    function: str, s: _Sizes, numbers: Sequence[int], units: int, shape: Shape, *operands: Operand
) -> Operand:
    extents, results = (s.patches, s.channels, s.filters), [(shape, dtypes.float32)]
    routine = Winograd(function, [*s, *numbers], units, extents, results, 3 * math.prod(extents))
    return call(routine, *map(first_element, operands))[0]


def _convolve(s: _Sizes, x: Operand, filters: Operand) -> Operand:
    counts = s.channels, s.filters
    planes = 16 * round_up(s.filters, WIDEST_PANEL_BYTES // 4)
    shape = planes + 1, s.channels
    transform = Winograd(
        "transform_filters", counts, s.channels, counts, [(shape, x.dtype)], 8 * filters.size
    )
    (transformed,) = call(transform, first_element(filters))
    group = 24 if planes * s.channels <= 1 << 17 else 48
    result = s.images, s.rows, s.columns, s.filters
    return _call(
        "convolve", s, [group], ceil_div(s.patches, group), result, x, filters, transformed
    )


def _filter_gradient(s: _Sizes, x: Operand, dy: Operand) -> Operand:
    """The shares do not follow the number of threads, since they decide how it rounds."""
    down, across = (ceil_div(n, _WIDEST_BLOCK) for n in (s.channels, s.filters))
    block = [
        round_up(ceil_div(*pair), _MULTIPLE) for pair in ((s.channels, down), (s.filters, across))
    ]
    wanted = min(typical(s.patches) // 256, 32 // (down * across))
    shares = 1 << max(wanted.bit_length() - 1, 0)
    shape = shares, 3, 3, s.channels, s.filters
    parts = _call("filter_gradient", s, [shares, *block], shares * down * across, shape, x, dy)
    return Sum((0,)).lower(parts)


def route(primitive: Primitive, operands: Sequence[Operand]) -> Operand | None:
    if not isinstance(primitive, Conv2D | Conv2DBackpropInput | Conv2DBackpropFilter):
        return None
    first, second, *wanted = operands
    sliding, given = primitive.sliding, tuple(wanted[0].value.tolist()) if wanted else ()
    image = given if isinstance(primitive, Conv2DBackpropInput) else first.shape
    taps = given if isinstance(primitive, Conv2DBackpropFilter) else second.shape
    is_plain = {*sliding.strides, *sliding.dilations} == {1} and taps[:2] == (3, 3)
    if not is_plain or first.dtype is not dtypes.float32:
        return None
    down, across = sliding.axes(image, taps)
    (images, height, width, channels), result = image, (down.count, across.count, taps[3])
    if isinstance(primitive, Conv2DBackpropInput):
        s = _Sizes(images, *result, height, width, channels, 2 - down.before, 2 - across.before)
        return _convolve(s, first, turned(second)) if s.gains else None
    s = _Sizes(images, height, width, channels, *result, down.before, across.before)
    compute = _convolve if isinstance(primitive, Conv2D) else _filter_gradient
    return compute(s, first, second) if s.gains else None
