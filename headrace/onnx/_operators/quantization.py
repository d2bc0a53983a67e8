"""Quantised models run with their arithmetic written out: right, but no faster than in floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._importing.sizes import positions, sizes, spread, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .._files import dtype_of
from .common import CONVERTERS, Node, converts
from .images import convolution


def _aligned(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, which is one for all, one for each slice, or one for each block."""
    if block_size:
        return ops.gather(parameter, positions(sizes(x)[axis]) // block_size, axis=axis)
    return (
        ops.reshape(parameter, []) if parameter.dims in ((), (1,)) else spread(parameter, axis, x)
    )


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return ops.cast(x, dtypes.int32) - (0 if zero is None else ops.cast(zero, dtypes.int32))


@converts("QuantizeLinear")
def _quantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    kind = (
        dtype_of(precision)
        if precision
        else scale.dtype
        if scale.dtype.is_floating
        else dtypes.float64
    )
    steps = wide(
        ops.round(ops.cast(x, kind) / ops.cast(_aligned(scale, x, axis, block_size), kind))
    )
    if zero is None:
        return ops.cast(steps, dtype_of(output_dtype) if output_dtype else dtypes.uint8)
    return ops.cast(steps + ops.cast(_aligned(zero, x, axis, block_size), steps.dtype), zero.dtype)


@converts("DequantizeLinear")
def _dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = _centred(x, None if zero is None else _aligned(zero, x, axis, block_size))
    y = ops.cast(steps, dtypes.float32) * ops.cast(
        _aligned(scale, x, axis, block_size), dtypes.float32
    )
    return ops.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _by_rows(parameter: Tensor) -> Tensor:
    return parameter[:, None] if parameter.spec.rank == 1 and parameter.dims != (1,) else parameter


@converts("MatMulInteger")
def _integer_product(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    y: Tensor = CONVERTERS["MatMul"](
        node, _centred(a, None if a_zero is None else _by_rows(a_zero)), _centred(b, b_zero)
    )
    return y


def _requantized(total: Tensor, scales: Sequence[Tensor], zero: Tensor) -> Tensor:
    a, b, result = (ops.cast(scale, dtypes.float32) for scale in scales)
    steps = ops.round(ops.cast(total, dtypes.float32) * (a * b / result))
    return ops.cast(steps + ops.cast(zero, dtypes.float32), zero.dtype)


@converts("QLinearMatMul")
def _quantized_product(node: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = _integer_product(node, a, b, a_zero, b_zero)
    return _requantized(total, [_by_rows(a_scale), b_scale, _by_rows(scale)], _by_rows(zero))


@converts("ConvInteger")
def _integer_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    operands = _centred(x, x_zero), _centred(w, None if w_zero is None else _aligned(w_zero, w, 0))
    return ops.cast(
        convolution(
            node, *[ops.cast(operand, dtypes.float64) for operand in operands], **attributes
        ),
        dtypes.int32,
    )


@converts("QLinearConv")
def _quantized_convolution(node: Node, *inputs: Tensor, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = _integer_convolution(node, x, w, x_zero, w_zero, **attributes)
    total += spread(bias[0], 1, total) if bias and bias[0] is not None else 0
    return _requantized(total, [x_scale, _aligned(w_scale, total, 1), scale], zero)
