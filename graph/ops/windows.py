"""Sliding windows over images in NHWC order: what convolution and pooling are made of."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims, Sizes
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..ir.expr import Expr, convert, literal, position
from ..ir.index import Index
from ..ir.operand import Operand, compute, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit
from .elementwise import converted, widened
from .pointwise import ADD, AND, EQUAL, SELECT
from .reductions import Max, Sum
from .slicing import Pad, StridedSlice, StridedSliceGrad

Pair = tuple[int, int]


class Axis(NamedTuple):
    """How windows of `taps` elements slide along one axis of length `size`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self) -> int:  # type: ignore[override]
        return (self.before + self.size + self.after - self.span + self.stride) // self.stride

    def tap(self, number: int) -> slice:
        """The padded positions that one tap visits."""
        start = number * self.dilation
        return slice(start, start + self.count * self.stride, self.stride)

    def visit(self, at: Index, back: Index) -> tuple[Index, Index, Expr]:
        """The window `back` before the last to start by `at`, its tap there, and whether both exist."""
        window = (at + self.before) // self.stride + back * -1
        offset = (at + self.before) % self.stride + back * self.stride
        safe = window % self.count, offset // self.dilation % self.taps
        exists = [
            EQUAL.scalar(position(safe[0]), position(window)),
            EQUAL.scalar(position(safe[1] * self.dilation), position(offset)),
        ]
        return *safe, AND.scalar(*exists)


class Sliding(NamedTuple):
    """Each field has an entry for the height and one for the width."""

    strides: Pair = (1, 1)
    padding: str | tuple[Pair, Pair] = "VALID"  # or "SAME"
    dilations: Pair = (1, 1)

    def axis(self, number: int, size: int, taps: int) -> Axis:
        axis = Axis(size, taps, self.strides[number], self.dilations[number], 0, 0)
        if self.padding == "SAME":  # an odd element goes at the end
            total = max((-(-size // axis.stride) - 1) * axis.stride + axis.span - size, 0)
            axis = axis._replace(before=total // 2, after=total - total // 2)
        elif not isinstance(self.padding, str):
            axis = axis._replace(before=self.padding[number][0], after=self.padding[number][1])
        if taps < 1 or axis.count < 0:
            raise ShapeError(f"a window that spans {axis.span} does not fit a size of {size}")
        return axis

    def axes(self, image: Sequence[int], taps: Sequence[int]) -> list[Axis]:
        return [self.axis(n, image[n + 1], taps[n]) for n in range(2)]

    def counts(self, image: Sizes, taps: Sequence[int | None]) -> Sizes:
        """The batch size, and the numbers of windows down and across."""
        pairs = enumerate(zip(image[1:3], taps, strict=False))
        return image[0], *[
            None if n is None or t is None else self.axis(k, n, t).count for k, (n, t) in pairs
        ]


def four_sizes(dims: Dims) -> Sizes:
    if dims is not None and len(dims) != 4:
        raise ShapeError(f"needs rank 4, but got shape {algebra.show(dims)}")
    return dims or (None,) * 4


def _paddings(axes: Sequence[Axis]) -> Array:
    return np.array([(0, 0), *[(axis.before, axis.after) for axis in axes], (0, 0)])


def _taps(axes: Sequence[Axis]) -> Iterator[tuple[slice, ...]]:
    for row, column in itertools.product(*[range(axis.taps) for axis in axes]):
        yield slice(None), axes[0].tap(row), axes[1].tap(column)


def known(values: Any) -> Operand:
    """A static operand, of which only the value is ever read."""
    array = np.asarray(values)
    return Operand(array.shape, full((), 0, dtypes.int64).body, array)


def spread(dy: Operand, axes: Sequence[Axis]) -> Operand:
    """Results put back at their strides among zeros, so that unit windows, taken with their taps in
    reverse, find every result that each image position went into."""
    sizes = [axis.before + axis.size + axis.after + 2 * axis.span for axis in axes]
    places = [
        (axis.span - 1, axis.span - 1 + axis.count * axis.stride, axis.stride) for axis in axes
    ]
    wanted = [(axis.before, axis.before + axis.size + axis.span - 1, None) for axis in axes]
    # Only the part that windows reach is filled, where the results allow it.
    for n, axis in enumerate(axes):
        if axis.before < axis.span and axis.after < axis.span:
            start = axis.span - 1 - axis.before
            sizes[n], wanted[n] = axis.size + axis.span - 1, (0, axis.size + axis.span - 1, None)
            places[n] = start, start + axis.count * axis.stride, axis.stride
    whole = (None, None, None)
    shape = known([dy.shape[0], *sizes, *dy.shape[3:]])
    return StridedSlice((whole, *wanted)).lower(StridedSliceGrad((whole, *places)).lower(dy, shape))


SLIDINGS = [
    Sliding(padding="SAME"),
    Sliding((2, 3), "SAME"),
    Sliding((2, 1), ((0, 4), (2, 1)), (1, 2)),
    Sliding((3, 2)),
]


@primitive(
    *[Case((2, 7, 6, 3), (), taps=(3, 2), sliding=sliding) for sliding in SLIDINGS],
    Case((0, 2, 2, 1), (), taps=(1, 1)),
)
class Windows(Primitive):
    """Gives [batch, down, across, tap, channel]. The second operand is the value of the padding."""

    taps: Pair
    sliding: Sliding = Sliding()

    def infer(self, x: Spec, fill: Spec) -> Spec:
        image = four_sizes(x.shape)
        counts = self.sliding.counts(image, self.taps)
        return Spec(same_dtype([x, fill]), (*counts, self.taps[0] * self.taps[1], image[3]))

    def reference(self, xp: Any, x: Array, fill: Array) -> Array:
        axes = self.sliding.axes(x.shape, self.taps)
        padded = Pad().reference(xp, x, fill, _paddings(axes))
        return xp.concatenate([padded[at][:, :, :, None] for at in _taps(axes)], axis=3)

    def gradient(self, vjp: Vjp) -> Gradients:
        x, fill = vjp.inputs
        return [
            emit(WindowsGrad(self.taps, self.sliding), vjp.dy, ops.shape(x))
            if vjp.wanted[0]
            else None,
            ops.reduce_sum(vjp.dy * emit(self, ops.zeros_like(x), ops.ones_like(fill)))
            if vjp.wanted[1]
            else None,
        ]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        return None if batch.varies[1] else batch.folded(batch.inputs[1])

    def lower(self, x: Operand, fill: Operand) -> Operand:
        down, across = axes = self.sliding.axes(x.shape, self.taps)
        padded = Pad().lower(x, fill, known(_paddings(axes)))

        def source(index: list[Index]) -> Expr:
            n, i, j, row, column, channel = index
            return padded[
                n,
                i * down.stride + row * down.dilation,
                j * across.stride + column * across.dilation,
                channel,
            ]

        counts = x.shape[0], down.count, across.count
        windows = compute((*counts, *self.taps, x.shape[3]), x.dtype, source)
        return windows.reshape((*counts, down.taps * across.taps, x.shape[3]))


@primitive(
    Case((2, 7, 6, 6, 3), [2, 7, 6, 3], taps=(3, 2), sliding=SLIDINGS[0]),
    Case((2, 4, 2, 6, 3), [2, 7, 6, 3], taps=(3, 2), sliding=SLIDINGS[1]),
    Case((2, 5, 7, 6, 3), [2, 7, 6, 3], taps=(3, 2), sliding=SLIDINGS[2]),
    Case((2, 2, 3, 6, 3), [2, 7, 6, 3], taps=(3, 2), sliding=SLIDINGS[3]),
    Case((1, 3, 2, 6, 2), [1, 7, 3, 2], taps=(3, 2), sliding=Sliding((3, 2), "SAME")),
)
class WindowsGrad(Primitive):
    """An image of a given shape, in which each element is the sum of the taps that visit it."""

    taps: Pair
    sliding: Sliding = Sliding()
    static_operands = slice(1, 2)

    def infer(self, dy: Spec, shape: Spec) -> Spec:
        image = dy.with_shape(four_sizes(shape.as_shape()))
        algebra.merge(dy.shape, Windows(self.taps, self.sliding).infer(image, dy).shape)
        return image

    def reference(self, xp: Any, dy: Array, shape: Array) -> Array:
        down, across = axes = self.sliding.axes(shape.tolist(), self.taps)
        wide = widened(dy)
        total = xp.zeros(tuple((shape + _paddings(axes).sum(axis=1)).tolist()), wide.dtype)
        for number, at in enumerate(_taps(axes)):
            total[at] += wide[:, :, :, number]
        return total[:, down.before :, across.before :][:, : down.size, : across.size].astype(
            dy.dtype
        )

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(
            emit(Windows(self.taps, self.sliding), vjp.dy, ops.zeros([], vjp.dy.dtype))
        )

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.folded(batch.joined(batch.inputs[1]))

    def lower(self, dy: Operand, shape: Operand) -> Operand:
        image = tuple(shape.value.tolist())
        down, across = axes = self.sliding.axes(image, self.taps)
        if not dy.size:
            return full(image, 0, dy.dtype)
        if all(axis.stride == axis.span == axis.taps for axis in axes):
            return self._untiled(dy, image, down, across)
        reach = [-(-axis.span // axis.stride) for axis in axes]

        def visitor(index: list[Index]) -> Expr:
            n, i, j, up, left, channel = index
            (row, high, is_down), (column, low, is_across) = (
                down.visit(i, up),
                across.visit(j, left),
            )
            value = dy[n, row, column, high * across.taps + low, channel]
            return SELECT.scalar(AND.scalar(is_down, is_across), value, literal(0, dy.dtype))

        def total(index: list[Index]) -> Expr:
            visits = [[*index[:3], *map(Index, back), index[3]] for back in np.ndindex(*reach)]
            return functools.reduce(ADD.scalar, [convert(visitor(at), wide) for at in visits])

        if reach[0] * reach[1] > 4:
            return Sum((3, 4)).lower(compute((*image[:3], *reach, image[3]), dy.dtype, visitor))
        wide = dtypes.accumulator(dy.dtype)  # written out, so that the terms are never stored
        return converted(compute(image, wide, total), dy.dtype)

    @staticmethod
    def _untiled(dy: Operand, image: Sequence[int], down: Axis, across: Axis) -> Operand:
        """Windows that tile the image only rearrange it."""

        def source(index: list[Index]) -> Expr:
            n, i, j, channel = index
            i, j = i + down.before, j + across.before
            tap = i % down.taps * across.taps + j % across.taps
            return dy[n, i // down.taps, j // across.taps, tap, channel]

        covered = [
            max(0, min(axis.size, axis.count * axis.taps - axis.before)) for axis in (down, across)
        ]
        inside = compute((image[0], *covered, image[3]), dy.dtype, source)
        rest = [(0, whole - part) for whole, part in zip(image, inside.shape, strict=True)]
        return Pad().lower(inside, full((), 0, dy.dtype), known(rest))


@primitive(Case((2, 3, 2, 4, 5), axes=(3,)))
class FirstMax(Max):
    """A maximum over one axis whose gradient all goes to the first of equals, as in max pooling."""

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        (axis,) = self.axes or ()
        winner, source = ops.argmax(x, axis, output_type=dtypes.int32), x.op.primitive
        if isinstance(source, Windows) and source.sliding.padding != "VALID":  # -inf ties with it
            sizes = ops.shape(x.op.inputs[0])
            plane = emit(source, ops.ones([1, sizes[1], sizes[2], 1]), ops.zeros([]))
            first = ops.argmax(plane, axis, output_type=dtypes.int32)
            winner = ops.where_v2(ops.equal(vjp.y, -np.inf), first, winner)
        winner = ops.expand_dims(winner, axis)
        places = ops.expand_dims(ops.range(ops.shape(x)[axis]), -1)
        return [ops.where_v2(ops.equal(winner, places), self.aligned(vjp.dy), 0)]
