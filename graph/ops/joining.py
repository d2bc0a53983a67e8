"""Joining tensors along an axis, and taking them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims, resolve_axis, show
from ...shape.errors import ShapeError
from ...shape.spec import MOST_ENTRIES, Array, Spec
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, assemble
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import graph_of, name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, emit, integers, static_int, tensors
from .elementwise import converted, unwidened
from .slicing import Key, StridedSlice

__all__ = ["concat", "split", "stack", "unstack"]


def _resized(dims: Sequence[Any], axis: int, size: int | None) -> tuple[Any, ...]:
    return (*dims[:axis], size, *dims[axis + 1 :])


@primitive(
    Case((2, 3), (2, 0), (2, 5), axis=-1, dtypes=dtypes.ALL), Case((1, 4), (3, 4), (2, 4), axis=0)
)
class ConcatV2(Primitive):
    axis: int
    moved_operands = None

    def infer(self, *parts: Spec) -> Spec:
        dtype = same_dtype(parts)
        shapes = [part.shape for part in parts if part.shape is not None]
        if not shapes:
            return Spec(dtype, None)
        axis = resolve_axis(self.axis, len(shapes[0]))
        others: Dims = None
        for shape in shapes:
            rest = _resized(shape, axis, None)
            if len(shape) != len(shapes[0]) or not algebra.compatible(others, rest):
                raise ShapeError(f"cannot join {', '.join(map(show, shapes))} along axis {axis}")
            others = algebra.merge(others, rest)
        sizes = [size for shape in shapes if (size := shape[axis]) is not None]
        total = sum(sizes) if len(sizes) == len(parts) else None
        return Spec(dtype, _resized(others or (), axis, total))

    def reference(self, xp: Any, *parts: Array) -> Array:
        return xp.concatenate(parts, axis=self.axis)

    def gradient(self, vjp: Vjp) -> Gradients:
        parts = vjp.inputs
        sizes = [part.dims and part.dims[self.axis] for part in parts]
        found = [
            ops.shape(p)[self.axis] if n is None else n for p, n in zip(parts, sizes, strict=True)
        ]
        pieces = split(vjp.dy, found, self.axis)
        for piece, part in zip(pieces, parts, strict=True):
            piece.set_shape(part.dims)
        return pieces

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, *parts: Operand) -> Operand:
        first, halves = parts[0], list(filter(None, map(unwidened, parts)))
        if len(halves) == len(parts) and len({half.dtype for half in halves}) == 1:
            return converted(self.lower(*halves), first.dtype)  # half as many bytes to move
        axis = self.axis % len(first.shape)
        *starts, total = itertools.accumulate([part.shape[axis] for part in parts], initial=0)
        corners = [_resized([0] * len(first.shape), axis, start) for start in starts]
        blocks = list(zip(parts, corners, strict=True))
        return assemble(_resized(first.shape, axis, total), first.dtype, blocks)


@primitive(Case((2, 6), axis=1, num_split=3), Case((7, 2), [2, -1, 0], axis=-2, num_split=3))
class Split(Primitive):
    """Equal parts, or parts whose sizes a second operand gives."""

    axis: int
    num_split: int
    static_operands = slice(1, None)
    is_view = True
    moved_operands = 1

    def _sizes(self, whole: int | None, given: Sequence[Spec]) -> Sequence[int | None]:
        if self.num_split > MOST_ENTRIES:
            raise ShapeError(f"cannot split into more than {MOST_ENTRIES:,} parts")
        if not given:
            if self.num_split < 1 or (whole is not None and whole % self.num_split):
                raise ShapeError(
                    f"cannot split a size of {whole} into {self.num_split} equal parts"
                )
            return [None if whole is None else whole // self.num_split] * self.num_split
        sizes = given[0].entries() or (None,) * self.num_split
        known = [size for size in sizes if size is not None and size != -1]
        rest = None if whole is None or None in sizes else whole - sum(known)
        if (
            len(sizes) != self.num_split
            or sizes.count(-1) > 1
            or min([*known, rest or 0]) < 0
            or (rest and -1 not in sizes)
        ):
            raise ShapeError(f"cannot split a size of {whole} into {show(sizes)}")
        return [rest if size == -1 else size for size in sizes]

    def infer(self, x: Spec, *given: Spec) -> tuple[Spec, ...]:
        if x.shape is None:
            return (x.with_shape(None),) * len(self._sizes(None, given))
        axis = resolve_axis(self.axis, len(x.shape))
        sizes = self._sizes(x.shape[axis], given)
        return tuple(x.with_shape(_resized(x.shape, axis, size)) for size in sizes)

    def _slices(self, shape: Sequence[int], given: Sequence[Array]) -> list[StridedSlice]:
        sizes = [size or 0 for size in self._sizes(shape[self.axis], [Spec.of(g) for g in given])]
        before: Key = ((None, None, None),) * (self.axis % len(shape))
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [StridedSlice((*before, (start, stop, None))) for start, stop in spans]

    def reference(self, xp: Any, x: Array, *given: Array) -> tuple[Array, ...]:
        return tuple(part.reference(xp, x) for part in self._slices(x.shape, given))

    def gradient(self, vjp: Vjp) -> Gradients:
        parts = vjp.filled()
        return vjp.only_first(parts[0] if self.num_split == 1 else concat(parts, self.axis))

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, x: Operand, *given: Operand) -> tuple[Operand, ...]:
        return tuple(part.lower(x) for part in self._slices(x.shape, [g.value for g in given]))


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Join tensors along an existing axis."""
    parts = tensors(*values) if isinstance(values, list | tuple) else tensors(values)
    if not parts:
        raise ValueError("concat needs at least one tensor")
    return emit(ConcatV2(static_int(axis, "axis")), *parts, name=name)


def stack(values: Any, axis: Any = 0, name: str | None = "stack") -> Tensor:
    """Join tensors of one shape along a new axis."""
    if not isinstance(values, list | tuple):
        values = unstack(values)
    if not values:
        return convert_to_tensor(values, name=name)
    with name_scope(name, "stack", values) as name:
        parts = tensors(*values)
        dims = next((part.dims for part in parts if part.dims is not None), None)
        if dims is not None:  # which the others must have too
            parts = [ops.ensure_shape(x, dims) if x.dims is None else x for x in parts]
        return concat([ops.expand_dims(part, axis) for part in parts], axis, name)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    """Cut into that many equal parts, or into parts of those sizes, one of which may be -1."""
    graph = graph_of([value, num_or_size_splits])
    with graph.as_default():
        inputs = [convert_to_tensor(value)]
        if isinstance(num_or_size_splits, int | np.integer):
            num = int(num_or_size_splits)
        else:
            inputs.append(integers(num_or_size_splits))
            num = algebra.count(inputs[1].dims) if num is None else num
            if num is None or inputs[1].dims == ():
                raise ValueError("split needs an int, or a vector of sizes whose length is known")
        return graph.add_op(Split(static_int(axis, "axis"), num), inputs, name).outputs


def unstack(
    value: Any, num: int | None = None, axis: Any = 0, name: str | None = "unstack"
) -> list[Tensor]:
    """The slices along an axis, as a list."""
    x, axis = convert_to_tensor(value), static_int(axis, "axis")
    if num is None and x.dims is not None:
        num = x.dims[resolve_axis(axis, len(x.dims))]
    if num is None:
        raise ShapeError(f"unstack cannot tell the size of axis {axis} of {x.spec}; pass `num`")
    with name_scope(name, "unstack", [x]):
        return [ops.squeeze(part, axis) for part in split(x, num, axis)] if num else []
