"""Making tensors, and changing their shapes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..._importing.sizes import (
    as_matrix,
    axis_of,
    choose,
    entries,
    ints,
    is_equal,
    larger,
    positions,
    rank,
    reshaped,
    scalar,
    sizes,
    vector,
    wide,
)
from ..._src.graph import ops
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.views import ExpandDims
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.spec import MOST_ENTRIES, Array
from .._files import dtype_of
from .common import Node, converts


@converts("Constant")
def _constant(
    node: Node,
    *,
    value: Array = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    if value_string is not None or value_strings is not None:
        return ops.constant(value_strings if value_string is None else value_string, dtypes.string)
    (given,) = [
        x for x in (value, value_float, value_floats, value_int, value_ints) if x is not None
    ]
    is_float = given is value_float or given is value_floats
    return ops.constant(
        value if given is value else np.array(given, np.float32 if is_float else np.int64)
    )


@converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Tensor, *, value: Array = None) -> Tensor:
    return ops.fill(shape, np.float32(0) if value is None else value.reshape(()))


@converts("Shape")
def _shape(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    shape = ops.shape(x, out_type=dtypes.int64)
    return shape[start:end] if start or end is not None else shape


@converts("Size")
def _size(node: Node, x: Tensor) -> Tensor:
    return ops.size(x, out_type=dtypes.int64)


@converts("Range")
def _range(node: Node, *bounds: Tensor, stash_type: int = 1) -> Tensor:
    start, limit, delta = (wide(scalar(x)) for x in bounds)
    if start.dtype.is_floating:  # ONNX counts the steps in float64
        steps = ops.cast(limit - start, dtypes.float64) / ops.cast(delta, dtypes.float64)
        counted = ops.cast(
            ops.range(ops.maximum(ops.ceil(steps), 0), dtype=dtypes.float64), start.dtype
        )
        return ops.cast(start + counted * delta, bounds[0].dtype)
    limit = ops.where_v2(delta > 0, ops.maximum(limit, start), ops.minimum(limit, start))
    return ops.cast(ops.range(start, limit, delta), bounds[0].dtype)


def _diagonals(x: Tensor) -> Tensor:
    rows, columns = sizes(x)[-2:]
    return positions(columns) - positions(rows)[:, None]


@converts("EyeLike")
def _eye_like(node: Node, x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    return ops.cast(ops.equal(_diagonals(x), k), x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def _triangle(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    compare = ops.greater_equal if upper else ops.less_equal
    return ops.where_v2(
        compare(_diagonals(x), 0 if k is None else scalar(k)), x, ops.zeros([], x.dtype)
    )


@converts("Reshape")
def _reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    if allowzero or {0, None}.isdisjoint(shape.spec.entries() or [None]):
        return ops.reshape(x, shape)
    wanted = entries(shape)
    kept = [choose(is_equal(new, 0), old, new) for new, old in zip(wanted, sizes(x), strict=False)]
    return reshaped(x, [*kept, *wanted[len(kept) :]])


@converts("Flatten")
def _flatten(node: Node, x: Tensor, *, axis: int) -> Tensor:
    return as_matrix(x, axis if axis == rank(x) else axis_of(axis, x))


@converts("Squeeze")
def _squeeze(node: Node, x: Tensor, axes: Any = None) -> Tensor:
    return ops.squeeze(x, ints(axes, "a list of axes"))


@converts("Unsqueeze")
def _unsqueeze(node: Node, x: Tensor, axes: Any) -> Tensor:
    return emit(ExpandDims(tuple(ints(axes, "a list of axes"))), x)


@converts("Transpose")
def _transpose(node: Node, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@converts("Expand")
def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    pairs = itertools.zip_longest(sizes(x)[::-1], entries(shape)[::-1], fillvalue=1)
    wanted = [
        new if is_equal(old, 1) is True else choose(is_equal(new, 1), old, new)
        for old, new in pairs
    ]
    return ops.broadcast_to(x, vector(wanted[::-1]))


@converts("Tile")
def _tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return ops.tile(x, vector(entries(repeats)))


@converts("Concat")
def _concat(node: Node, *xs: Tensor, axis: int) -> Tensor:
    return ops.concat(xs, axis)


@converts("Split")
def _split(
    node: Node, x: Tensor, split: Any = None, *, axis: int, num_outputs: int | None = None
) -> Any:
    if num_outputs not in (None, node.outputs) or node.outputs > MOST_ENTRIES:
        raise ValueError(f"it has {node.outputs} outputs")
    if split is None:
        size = sizes(x)[axis]
        part = -(-size // node.outputs)
        split = vector([*[part] * (node.outputs - 1), size - part * (node.outputs - 1)])
    return ops.split(x, split, axis, node.outputs)


@converts("Slice")
def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    begins, key = entries(starts), [slice(None)] * rank(x)
    chosen = range(len(begins)) if axes is None else ints(axes, "a list of axes")
    strides = [1] * len(begins) if steps is None else entries(steps)
    for axis, start, end, step in zip(chosen, begins, entries(ends), strides, strict=True):
        if (step < 0) is not False and (start >= -1) is not True:
            # Going backwards, ONNX moves a start that is before the first element onto it.
            start = larger(start, -sizes(x)[axis])
        key[axis_of(axis, x)] = slice(start, end, step)
    return x[tuple(key)]


@converts("Pad")
def _pad(
    node: Node,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor:
    chosen = (
        range(rank(x)) if axes is None else [axis_of(n, x) for n in ints(axes, "a list of axes")]
    )
    widths, margins = entries(pads), [(0, 0)] * rank(x)
    for axis, before, after in zip(
        chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True
    ):
        margins[axis] = before, after

    def cropped(y: Tensor) -> Tensor:
        """A negative width crops."""
        if all((width >= 0) is True for width in widths):
            return y
        return y[
            tuple(
                slice(larger(-a, 0), n - larger(-b, 0))
                for n, (a, b) in zip(sizes(y), margins, strict=True)
            )
        ]

    added = [(larger(a, 0), larger(b, 0)) for a, b in margins]
    if mode == "constant":
        fill = ops.zeros([], x.dtype) if value is None or value.dims == (0,) else scalar(value)
        return cropped(
            ops.pad(
                x,
                ops.reshape(vector([n for pair in added for n in pair]), [-1, 2]),
                constant_values=fill,
            )
        )
    x = cropped(x)
    for axis, (size, (before, after)) in enumerate(zip(sizes(x), added, strict=True)):
        if (before, after) != (0, 0):
            at, period = positions(before + size + after) - before, larger(2 * size - 2, 1)
            sources = {
                "edge": ops.clip_by_value(at, 0, size - 1),
                "reflect": ops.minimum(at % period, -at % period),
                "wrap": at % size,
            }
            x = ops.gather(x, sources[mode], axis=axis)
    return x


@converts("DepthToSpace")
def _depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    n, c, h, w = sizes(x)
    b, c = blocksize, c // blocksize**2
    split, order = {"DCR": ((b, b, c), (3, 4, 1, 5, 2)), "CRD": ((c, b, b), (1, 4, 2, 5, 3))}[mode]
    return reshaped(
        ops.transpose(reshaped(x, [n, *split, h, w]), [0, *order]), [n, c, h * b, w * b]
    )


@converts("SpaceToDepth")
def _space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = sizes(x)
    b, order = blocksize, {"DCR": (3, 5, 1), "CRD": (1, 3, 5)}[mode]
    blocks = ops.transpose(reshaped(x, [n, c, h // b, b, w // b, b]), [0, *order, 2, 4])
    return reshaped(blocks, [n, c * b * b, h // b, w // b])


@converts("ReverseSequence")
def _reverse_sequence(
    node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    rank(x)
    return ops.reverse_sequence(x, lengths, time_axis, batch_axis)
