"""Diagonals, triangles, grids and norms."""

from __future__ import annotations

import math
from typing import Any

from ...shape import dtypes
from .. import ops
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, either, static_ints

__all__ = [
    "diag", "diag_part", "eye", "linspace", "matrix_band_part", "matrix_diag", "matrix_diag_part",
    "matrix_transpose", "meshgrid", "norm", "trace",
]  # fmt: skip


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    return ops.range(columns) - ops.range(rows)[:, None]


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    with name_scope(name, "eye", [num_rows, num_columns, batch_shape]) as name:
        numbers = _diagonal_numbers(num_rows, num_rows if num_columns is None else num_columns)
        shape = ops.shape(numbers)
        shape = shape if batch_shape is None else ops.concat([batch_shape, shape], 0)
        return ops.broadcast_to(ops.cast(ops.equal(numbers, 0), dtype), shape, name)


def matrix_band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zeros outside that many diagonals below and above the main one. A negative number keeps all."""
    with name_scope(name, "MatrixBandPart", [input]) as name:
        x = convert_to_tensor(input)
        numbers = _diagonal_numbers(ops.shape(x)[-2], ops.shape(x)[-1])
        lower, upper = (ops.cast(count, dtypes.int32) for count in (num_lower, num_upper))
        inside = ((lower < 0) | (-numbers <= lower)) & ((upper < 0) | (numbers <= upper))
        return ops.where_v2(inside, x, ops.zeros([], x.dtype), name)


def matrix_diag(diagonal: Any, name: str | None = None) -> Tensor:
    """Matrices with the last axis of `diagonal` on their diagonals."""
    x = convert_to_tensor(diagonal)
    is_on = eye(ops.shape(x)[-1], dtype=dtypes.bool_)
    return ops.where_v2(is_on, x[..., None], ops.zeros([], x.dtype), name or "diag")


def matrix_diag_part(input: Any, name: str | None = None) -> Tensor:
    """The diagonal of each matrix."""
    with name_scope(name, "diag_part", [input]) as name:
        x = convert_to_tensor(input)
        sizes = ops.shape(x)
        flat = ops.reshape(x, ops.concat([sizes[:-2], [sizes[-2] * sizes[-1]]], 0))
        step = sizes[-1] + 1
        return ops.subscript(
            flat, (..., slice(0, ops.minimum(sizes[-2], sizes[-1]) * step, step)), name
        )


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    """A tensor of twice the rank, with `diagonal` where the two halves of the index are equal."""
    sizes = ops.shape(diagonal)
    return ops.reshape(
        matrix_diag(ops.reshape(diagonal, [-1])), ops.concat([sizes, sizes], 0), name
    )


def diag_part(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `diag`."""
    sizes = ops.shape(input)[: ops.rank(input) // 2]
    square = ops.reshape(input, [ops.reduce_prod(sizes)] * 2)
    return ops.reshape(matrix_diag_part(square), sizes, name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's diagonal."""
    return ops.reduce_sum(matrix_diag_part(x), -1, name=name or "Trace")


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """Swap the last two axes."""
    a = convert_to_tensor(a)
    if a.dims is not None:
        return ops.transpose(a, [*range(len(a.dims) - 2), -1, -2], name, conjugate)
    sizes = ops.shape(a)
    batch, rows, columns = sizes[:-2], sizes[-2], sizes[-1]
    stack = ops.reshape(a, [ops.reduce_prod(batch), rows, columns])
    turned = ops.transpose(stack, [0, 2, 1], conjugate=conjugate)
    return ops.reshape(turned, ops.concat([batch, [columns, rows]], 0), name)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    with name_scope(name, "linspace", [start, stop, num]) as name:
        start, stop = ops.tensors(start, stop)
        gaps = ops.maximum(ops.cast(num, start.dtype) - 1, 1)
        steps = ops.cast(ops.range(num), start.dtype)
        offsets = ops.where_v2(steps > 0, steps * ((stop - start) / gaps), 0)  # even if infinite
        return ops.where_v2(steps < gaps, start + offsets, stop, name)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """Coordinate arrays for a grid. With "xy" the first two axes are swapped, and with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    with name_scope(name, "meshgrid", args):
        axes = list(range(len(args)))
        if indexing == "xy":
            axes[:2] = reversed(axes[:2])
        shape = [ops.size(args[axis]) for axis in axes]
        return [
            ops.broadcast_to(
                ops.reshape(x, [-1 if n == axis else 1 for n in range(len(args))]), shape
            )
            for x, axis in zip(args, axes, strict=True)
        ]


def root(total: Tensor, p: float) -> Tensor:
    """The last step of a p-norm. At zero its gradient is zero, and not NaN."""
    is_zero = ops.equal(total, 0)
    safe = ops.where_v2(is_zero, 1, total)
    return ops.where_v2(is_zero, 0, ops.sqrt(safe) if p == 2 else safe ** (1 / p))


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The p-norm along one axis or of all elements, or along two axes a matrix norm: "fro", 1, 2 or inf."""
    keep = either("keepdims", keepdims, "keep_dims", keep_dims)
    axes = None if axis is None else static_ints(axis, "axis")
    is_matrix = axes is not None and len(axes) == 2
    if ord not in ("euclidean", "fro") and (
        isinstance(ord, str) or ord <= 0 or (is_matrix and ord not in (1, 2, math.inf))
    ):
        raise ValueError(f"norm has no order {ord!r} along the axes {axes}")
    with name_scope(name, "norm", [tensor]) as name:
        x = convert_to_tensor(tensor)
        if axes and is_matrix and ord == 2:
            from .decompositions import spectral_norm  # few programs need it

            return ops.identity(spectral_norm(x, axes, bool(keep)), name)
        if x.dtype.is_complex:
            return ops.cast(norm(abs(x), ord, axes, keep), x.dtype, name)
        if ord in ("euclidean", "fro", 2):
            return ops.identity(root(ops.reduce_sum(x * x, axes, keep), 2), name)
        if axes and is_matrix:
            return ops.reduce_max(ops.reduce_sum(abs(x), axes[ord != 1], True), axes, keep, name)
        if ord in (1, math.inf):
            return (ops.reduce_sum if ord == 1 else ops.reduce_max)(abs(x), axes, keep, name)
        return ops.identity(root(ops.reduce_sum(abs(x) ** ord, axes, keep), ord), name)
