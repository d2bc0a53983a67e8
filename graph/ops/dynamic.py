"""Ops whose results' shapes depend on the data. They run op by op, between compiled segments."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...shape import algebra, dtypes
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from .. import ops
from ..primitive import Case, Primitive, primitive, same_dtype
from ..scopes import graph_of, name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, emit, static_int
from .elementwise import widened
from .views import Flatten

__all__ = ["boolean_mask", "unique"]


@primitive(
    Case((3, 4), dtypes=[dtypes.bool_, dtypes.int32]), Case((0,)), Case((), dtypes=[dtypes.bool_])
)
class Where(Primitive):
    """The coordinates of the nonzero elements, one row for each."""

    def infer(self, x: Spec) -> Spec:
        return Spec(dtypes.int64, (None, x.rank))

    def reference(self, xp: Any, x: Array) -> Array:
        flat = xp.flatnonzero(x).astype(np.int64)
        coordinates = xp.empty((flat.size, x.ndim), np.int64)
        for axis in reversed(range(x.ndim if flat.size else 0)):
            coordinates[:, axis] = xp.remainder(flat, x.shape[axis])
            flat = flat // x.shape[axis]
        return coordinates


@primitive(
    Case((30,), dtypes=dtypes.NUMBERS),
    Case((0,), dtypes=[dtypes.int32]),
    Case([2.5, np.nan, -0.0, 2.5, -np.nan, 0.0]),
)
class Unique(Primitive):
    out_idx: DType = dtypes.int32

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        if not algebra.compatible(x.shape, (None,)):
            raise ShapeError("needs a vector")
        index = Spec(self.out_idx, x.shape or (None,))
        same_dtype([index], [dtypes.int32, dtypes.int64])
        return x.with_shape((None,)), index

    def reference(self, xp: Any, x: Array) -> tuple[Array, Array]:
        if not x.size:
            return x.copy(), xp.empty(0, self.out_idx.numpy)
        order = xp.argsort(widened(x), kind="stable")
        ordered = xp.take(widened(x), order)
        is_first = xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])
        firsts = xp.take(order, xp.flatnonzero(is_first))
        by_appearance = xp.argsort(firsts)
        numbers = xp.take(xp.argsort(by_appearance), xp.cumsum(is_first) - 1)
        index = xp.take(numbers, xp.argsort(order)).astype(self.out_idx.numpy)
        return xp.take(x, xp.take(firsts, by_appearance)), index


class UniqueResult(NamedTuple):
    y: Tensor
    idx: Tensor


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> UniqueResult:
    """A vector's distinct values in order of first appearance, and each element's place among them."""
    x = convert_to_tensor(x)
    return UniqueResult(*graph_of([x]).add_op(Unique(as_dtype(out_idx)), [x], name).outputs)


def boolean_mask(
    tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: Any = None
) -> Tensor:
    """The slices of `tensor` where `mask` is true. The mask covers the axes from `axis` on."""
    with name_scope(name, "boolean_mask", [tensor, mask]) as name:
        x, mask = convert_to_tensor(tensor), convert_to_tensor(mask)
        start = 0 if axis is None else static_int(axis, "axis")
        if start < 0 and x.dims is not None:
            start = algebra.resolve_axis(start, len(x.dims))
        if not mask.dims or start < 0:
            raise ShapeError(
                f"boolean_mask needs a mask of known rank, 1 or more, but got {mask.spec}"
            )
        end = start + len(mask.dims)
        if x.dims is not None:
            algebra.merge(x.dims[start:end], mask.dims)
        sizes = ops.shape(x)
        flat_mask = emit(Flatten(), mask, sizes[start:end])
        rows = ops.reshape(
            x, ops.concat([sizes[:start], [ops.reduce_prod(sizes[start:end])], sizes[end:]], 0)
        )
        return ops.gather(rows, emit(Where(), flat_mask)[:, 0], axis=start, name=name)
