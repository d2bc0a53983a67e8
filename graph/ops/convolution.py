"""Two-dimensional convolution and its two gradients, each lowered to an implicit matrix product.

Images are NHWC, and filters are [height, width, in, out].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...shape import algebra, dtypes
from ...shape.algebra import Dims, Sizes
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit
from .elementwise import widened
from .products import MatMul
from .slicing import StridedSlice
from .views import Transpose, as_matrix
from .windows import SLIDINGS, Sliding, Windows, WindowsGrad, four_sizes, spread

_IMAGE, _FILTER = (2, 7, 6, 3), (3, 2, 3, 5)
_RESULTS = [(2, 7, 6, 5), (2, 4, 2, 5), (2, 5, 7, 5), (2, 2, 3, 5)]
_RESULT_SHAPES = list(zip(SLIDINGS, _RESULTS, strict=True))


def turned(filters: Operand) -> Operand:
    """The filters that take a convolution's gradient back to its image."""
    backwards = (None, None, -1)
    return Transpose((0, 1, 3, 2)).lower(StridedSlice((backwards, backwards)).lower(filters))


@dataclass(frozen=True, eq=False)
class _Convolution(Primitive):
    sliding: Sliding = Sliding()  # noqa: RUF009 (it is immutable)
    gradient_operand: int | None = None

    narrowed_operands = (0, 1)

    @property
    def scaled_operands(self) -> Sequence[int]:
        return () if self.gradient_operand is None else (self.gradient_operand,)

    def _result(self, image: Dims, filters: Dims) -> Sizes:
        image, filters = four_sizes(image), four_sizes(filters)
        if not algebra.compatible(image[3:], filters[2:3]):
            raise ShapeError(
                f"the image has {image[3]} channels, but the filter takes {filters[2]}"
            )
        return *self.sliding.counts(image, filters), filters[3]

    def _patches(self, xp: Any, x: Array, taps: Sequence[int]) -> Array:
        return as_matrix(Windows((taps[0], taps[1]), self.sliding).reference(xp, x, 0), 3)

    def _lowered_patches(self, x: Operand, taps: Sequence[int]) -> Operand:
        """A view with a row for each window, which the product reads in place."""
        patches: Operand = as_matrix(
            Windows((taps[0], taps[1]), self.sliding).lower(x, full((), 0, x.dtype)), 3
        )
        return patches

    def _by_image(self, dy: Tensor, filters: Tensor, like: Tensor, gradient: int) -> Tensor:
        return emit(Conv2DBackpropInput(self.sliding, gradient), dy, filters, ops.shape(like))

    def _by_filter(self, x: Tensor, dy: Tensor, like: Tensor, gradient: int) -> Tensor:
        return emit(Conv2DBackpropFilter(self.sliding, gradient), x, dy, ops.shape(like))


@primitive(
    *[Case(_IMAGE, _FILTER, sliding=sliding) for sliding in SLIDINGS],
    Case((1, 4, 4, 2), (1, 1, 2, 9)),
    Case((0, 3, 3, 1), (2, 2, 1, 2)),
)
class Conv2D(_Convolution):
    def infer(self, x: Spec, filters: Spec) -> Spec:
        return Spec(same_dtype([x, filters], dtypes.FLOATS), self._result(x.shape, filters.shape))

    def reference(self, xp: Any, x: Array, filters: Array) -> Array:
        product = MatMul().reference(xp, self._patches(xp, x, filters.shape), as_matrix(filters, 3))
        return product.reshape(self._result(x.shape, filters.shape))

    def gradient(self, vjp: Vjp) -> Gradients:
        x, filters = vjp.inputs
        return [
            self._by_image(vjp.dy, filters, x, 0) if vjp.wanted[0] else None,
            self._by_filter(x, vjp.dy, filters, 1) if vjp.wanted[1] else None,
        ]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        return None if batch.varies[1] else batch.folded(batch.inputs[1])

    def lower(self, x: Operand, filters: Operand) -> Operand:
        product = MatMul().lower(self._lowered_patches(x, filters.shape), as_matrix(filters, 3))
        return product.reshape(Spec(x.dtype, self._result(x.shape, filters.shape)).sizes)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * math.prod(results[0].sizes) * math.prod(operands[1].sizes[:3])


@primitive(
    *[Case(result, _FILTER, list(_IMAGE), sliding=sliding) for sliding, result in _RESULT_SHAPES]
)
class Conv2DBackpropInput(_Convolution):
    static_operands = slice(2, 3)

    def infer(self, dy: Spec, filters: Spec, shape: Spec) -> Spec:
        algebra.merge(dy.shape, self._result(shape.as_shape(), filters.shape))
        return Spec(same_dtype([dy, filters], dtypes.FLOATS), four_sizes(shape.as_shape()))

    def reference(self, xp: Any, dy: Array, filters: Array, shape: Array) -> Array:
        height, width, channels, _ = filters.shape
        product = MatMul(transpose_b=True).reference(
            xp, widened(dy), widened(as_matrix(filters, 3))
        )
        windows = product.reshape((*dy.shape[:3], height * width, channels))
        return (
            WindowsGrad((height, width), self.sliding)
            .reference(xp, windows, shape)
            .astype(dy.dtype, copy=False)
        )

    def gradient(self, vjp: Vjp) -> Gradients:
        dy, filters, _ = vjp.inputs
        return [
            emit(Conv2D(self.sliding, 0), vjp.dy, filters) if vjp.wanted[0] else None,
            self._by_filter(vjp.dy, dy, filters, 0) if vjp.wanted[1] else None,
            None,
        ]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        _, filters, shape = batch.inputs
        return None if batch.varies[1] else batch.folded(filters, batch.joined(shape))

    def lower(self, dy: Operand, filters: Operand, shape: Operand) -> Operand:
        image = tuple(shape.value.tolist())
        if not dy.size or not math.prod(image):
            return full(image, 0, dy.dtype)
        unit = Conv2D(Sliding(dilations=self.sliding.dilations))
        return unit.lower(spread(dy, self.sliding.axes(image, filters.shape)), turned(filters))

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * math.prod(operands[0].sizes) * math.prod(operands[1].sizes[:3])


@primitive(
    *[Case(_IMAGE, result, list(_FILTER), sliding=sliding) for sliding, result in _RESULT_SHAPES]
)
class Conv2DBackpropFilter(_Convolution):
    static_operands = slice(2, 3)

    def infer(self, x: Spec, dy: Spec, shape: Spec) -> Spec:
        algebra.merge(dy.shape, self._result(x.shape, shape.as_shape()))
        return Spec(same_dtype([x, dy], dtypes.FLOATS), four_sizes(shape.as_shape()))

    def reference(self, xp: Any, x: Array, dy: Array, shape: Array) -> Array:
        patches = self._patches(xp, x, shape.tolist())
        return (
            MatMul(transpose_a=True)
            .reference(xp, patches, as_matrix(dy, 3))
            .reshape(tuple(shape.tolist()))
        )

    def gradient(self, vjp: Vjp) -> Gradients:
        x, dy, _ = vjp.inputs
        return [
            self._by_image(dy, vjp.dy, x, 1) if vjp.wanted[0] else None,
            emit(Conv2D(self.sliding, 1), x, vjp.dy) if vjp.wanted[1] else None,
            None,
        ]

    def batch(self, batch: Batch) -> list[Tensor] | None:
        (x, dy, shape), count = batch.inputs, batch.size
        height, width, *_ = shape.spec.as_shape() or (None, None)
        if height is None or width is None:
            return None
        images = ops.reshape(x, batch.joined(batch.shape())) if batch.varies[0] else x
        windows = emit(Windows((height, width), self.sliding), images, ops.zeros([], x.dtype))
        places, depth = ops.reduce_prod(batch.shape(1)[:3]), ops.reduce_prod(shape[:3])
        patches = ops.reshape(windows, [count if batch.varies[0] else 1, places, depth])
        rows = ops.reshape(dy, [count if batch.varies[1] else 1, places, shape[3]])
        return [ops.reshape(ops.matmul(patches, rows, True), batch.leading(shape))]

    def lower(self, x: Operand, dy: Operand, shape: Operand) -> Operand:
        sizes = shape.value.tolist()
        return (
            MatMul(transpose_a=True)
            .lower(self._lowered_patches(x, sizes), as_matrix(dy, 3))
            .reshape(sizes)
        )

    def work(self, operands: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * math.prod(operands[1].sizes) * math.prod(results[0].sizes[:3])
