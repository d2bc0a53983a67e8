"""Ops that are exported as simpler ops. A rewrite takes the primitive and tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._importing.sizes import larger, sizes, vector
from .._src.graph import ops
from .._src.graph.gradients import backpropagate
from .._src.graph.ops.composite import ON_TENSORS
from .._src.graph.ops.constants import emit
from .._src.graph.ops.slicing import StridedSlice
from .._src.graph.ops.softmax import LogSoftmax
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes


def _log1p(_: Any, x: Tensor) -> Tensor:
    whole = 1 + x
    return ops.where_v2(
        ops.equal(whole, 1), x, ops.log(whole) * ops.where_v2(x > 1, 1, x / (whole - 1))
    )


def _windows(windows: Any, x: Tensor, fill: Tensor) -> Tensor:
    x, keys = ops.ensure_shape(x, [None] * 4), []
    margins: list[Any] = []
    for n, size in enumerate(sizes(x)[1:3]):
        stride, dilation, padding = (
            windows.sliding.strides[n],
            windows.sliding.dilations[n],
            windows.sliding.padding,
        )
        span = (windows.taps[n] - 1) * dilation + 1
        total = larger((size - 1) // stride * stride + span - size, 0) if padding == "SAME" else 0
        margins += [total // 2, total - total // 2] if isinstance(padding, str) else padding[n]
        keys.append(
            [slice(start, start - span + 1 or None, stride) for start in range(0, span, dilation)]
        )
    padded = ops.pad(x, ops.reshape(vector([0, 0, *margins, 0, 0]), [4, 2]), constant_values=fill)
    return ops.stack([padded[:, down, across] for down in keys[0] for across in keys[1]], 3)


def _unwindow(windows: Any, dy: Tensor, shape: Tensor) -> Tensor:
    x = ops.zeros(ops.ensure_shape(shape, [4]), dy.dtype)
    (dx,) = backpropagate([(_windows(windows, x, ops.zeros([], dy.dtype)), dy)], [x], [x])
    assert dx is not None
    return dx


def _lower_triangle(triangle: Any, x: Tensor, fill: Tensor) -> Tensor:
    rows, columns = (ops.range(ops.shape(x)[axis]) for axis in (-2, -1))
    return ops.where_v2(columns <= rows[:, None] + triangle.diagonal, x, fill)


def _cross_entropy(_: Any, logits: Tensor, labels: Tensor) -> Tensor:
    is_label = ops.one_hot(labels, ops.shape(logits)[-1], dtype=dtypes.bool_)
    return -ops.reduce_sum(ops.where_v2(is_label, emit(LogSoftmax(), logits), 0), -1)


def _unslice(unslice: Any, dy: Tensor, shape: Tensor, *bounds: Tensor) -> Tensor:
    count = ops.reduce_prod(shape)
    places = emit(StridedSlice(unslice.key), ops.reshape(ops.range(count), shape), *bounds)
    return ops.reshape(
        ops.scatter_nd(ops.reshape(places, [-1, 1]), ops.reshape(dy, [-1]), [count]), shape
    )


REWRITES: dict[str, Callable[..., Any]] = {
    "Attention": lambda op, *xs: op.formula(ON_TENSORS, *xs),
    "AttentionGrad": lambda op, *xs: op.formula(ON_TENSORS, *xs),
    "Accumulate": lambda op, a, b: a - b if op.subtract else a + b,
    "Expm1": lambda _, x: ops.tanh(x / 2) * (ops.exp(x) + 1),
    "GuardZero": lambda _, gate, x: ops.where_v2(ops.equal(gate, 0) & ~ops.is_finite(x), 0, x),
    "Log1p": _log1p,
    "LowerTriangle": _lower_triangle,
    "NotEqual": lambda _, a, b: ~ops.equal(a, b),
    "Rsqrt": lambda _, x: 1 / ops.sqrt(x),
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
    "Square": lambda _, x: x * x,
    "StridedSliceGrad": _unslice,
    "Windows": _windows,
    "WindowsGrad": _unwindow,
}
