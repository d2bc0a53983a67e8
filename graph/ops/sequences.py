"""Ops along one axis: running sums, sorting and reversing."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...shape import dtypes
from ...shape.algebra import resolve_axes, resolve_axis
from ...shape.spec import Array, Spec
from .. import ops
from ..batching import Batch
from ..ir.operand import Operand, full
from ..primitive import Case, Gradients, Primitive, Vjp, primitive, same_dtype
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, either, emit, integers, static_int, static_ints
from .elementwise import converted, widened
from .pointwise import ADD
from .slicing import Pad, StridedSlice
from .views import known_rank, leading_axes
from .windows import known

__all__ = ["argsort", "cumsum", "reverse", "reverse_sequence", "sequence_mask", "sort"]


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies `item` to one axis, whatever the rank."""
    whole = slice(None)
    return (*[whole] * axis, item) if axis >= 0 else (..., item, *[whole] * (-axis - 1))


def _check_axis(x: Spec, axis: int) -> None:
    same_dtype([x], dtypes.NUMBERS)
    if x.shape is not None:
        resolve_axis(axis, len(x.shape))


@primitive(Case((3, 13, 2), axis=1, dtypes=dtypes.NUMBERS), Case((2, 0), axis=-1), Case((8,)))
class Cumsum(Primitive):
    axis: int = 0

    def infer(self, x: Spec) -> Spec:
        _check_axis(x, self.axis)
        return x.with_shape(x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        wide = np.float64 if dtypes.as_dtype(x.dtype).is_floating else x.dtype
        return xp.cumsum(widened(x), axis=self.axis, dtype=wide).astype(x.dtype)

    def gradient(self, vjp: Vjp) -> Gradients:
        return [cumsum(vjp.dy, self.axis, reverse=True)]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)

    def lower(self, x: Operand) -> Operand:
        """Each round adds the sums from twice as far back."""
        axis, total, step = self.axis % len(x.shape), converted(x, dtypes.accumulator(x.dtype)), 1
        while step < x.shape[axis]:
            earlier = StridedSlice((*[(None,) * 3] * axis, (None, -step, None))).lower(total)
            margins = known([(step if n == axis else 0, 0) for n in range(len(x.shape))])
            total = ADD.lower(total, Pad().lower(earlier, full((), -0.0, total.dtype), margins))
            step *= 2
        return converted(total, x.dtype)


@primitive(
    Case((3, 9), dtypes=dtypes.NUMBERS),
    Case([[2, np.nan, 2, -np.inf]], descending=True),
    Case([1, -np.nan, 0.0, np.nan, -0.0, -np.inf, np.inf]),
    Case((9, 2), axis=0, descending=True, dtypes=dtypes.INTEGERS),
)
class ArgSort(Primitive):
    """Equal elements keep their order, and NaN is above every number."""

    axis: int = -1
    descending: bool = False

    why_not_lowered = "it sorts"

    def infer(self, x: Spec) -> Spec:
        _check_axis(x, self.axis)
        return Spec(dtypes.int32, x.shape)

    def reference(self, xp: Any, x: Array) -> Array:
        if not self.descending:
            keys = widened(x)
            if xp is not np and keys.dtype.kind == "f":  # CuPy sorts a vector's NaNs by their bits
                keys = xp.where(xp.isnan(keys), keys.dtype.type(np.nan), keys)
            return xp.argsort(keys, axis=self.axis, kind="stable").astype(np.int32)
        backwards = along(self.axis, slice(None, None, -1))
        return x.shape[self.axis] - 1 - ArgSort(self.axis).reference(xp, x[backwards])[backwards]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.along(self.axis)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums along an axis. With `exclusive`, each leaves out its own element."""
    with name_scope(name, "Cumsum", [x]) as name:
        axis = static_int(axis, "axis")
        direction = along(axis, slice(None, None, -1 if reverse else 1))
        x = convert_to_tensor(x)[direction]
        total = emit(Cumsum(axis), x)
        if exclusive:
            first = ops.zeros_like(x[along(axis, slice(1))])
            total = ops.concat([first, total[along(axis, slice(-1))]], axis)
            total.set_shape(x.dims)
        return ops.subscript(total, direction, name)


def _around(x: Tensor, axis: int) -> Tensor:
    """Three axes: all those before this one, itself, and all after it."""
    sizes = ops.shape(x)
    before, rest = sizes[:axis], sizes[axis:]
    return ops.reshape(x, [ops.reduce_prod(before), rest[0], ops.reduce_prod(rest[1:])])


def take_along(x: Tensor, indices: Tensor, axis: int = -1) -> Tensor:
    """The elements of `x` at `indices` along one axis, in which alone their shapes may differ."""
    if x.dims is None:
        views = [_around(y, axis) for y in (x, indices)]
        return ops.reshape(take_along(views[0], views[1], 1), ops.shape(indices))
    rank = len(x.dims)
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    picked = ops.gather(ops.transpose(x, order), ops.transpose(indices, order), batch_dims=rank - 1)
    return ops.transpose(picked, order)


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions that would sort `values` along an axis. It is always stable."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction is 'ASCENDING' or 'DESCENDING', not {direction!r}")
    order = ArgSort(static_int(axis, "axis"), direction == "DESCENDING")
    return emit(order, convert_to_tensor(values), name=name or "argsort")


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """`values` in order along an axis."""
    with name_scope(name, "sort", [values]) as name:
        x = convert_to_tensor(values)
        return ops.identity(
            take_along(x, argsort(x, axis, direction), static_int(axis, "axis")), name
        )


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    name: str | None = None,
    index_type: Any = dtypes.int32,
) -> TopK:
    """The `k` largest along the last axis, in falling order, and their positions."""
    with name_scope(name, "TopKV2", [input, k]):
        x = convert_to_tensor(input)
        if x.dims is None:
            sizes = ops.shape(x)
            rows = ops.reshape(x, [ops.reduce_prod(sizes[:-1]), sizes[-1]])
            found = top_k(rows, k, index_type=index_type)
            shape = ops.concat([sizes[:-1], ops.shape(found.values)[1:]], 0)
            return TopK(*[ops.reshape(part, shape) for part in found])
        rest = len(x.dims) - 1
        indices = ops.slice(argsort(x, -1, "DESCENDING"), [0] * (rest + 1), [*[-1] * rest, k])
        return TopK(take_along(x, indices), ops.cast(indices, index_type))


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """`tensor` backwards along each of a list of axes."""
    with name_scope(name, "ReverseV2", [tensor]) as name:
        x, axes = convert_to_tensor(tensor), static_ints(axis, "axis")
        for flipped in axes if x.dims is None else resolve_axes(axes, len(x.dims)):
            x = x[along(flipped, slice(None, None, -1))]
        return ops.identity(x, name)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    """Each sequence of a batch backwards as far as its length."""
    with name_scope(name, "ReverseSequence", [input, seq_lengths]) as name:
        x = convert_to_tensor(input)
        batch = either("batch_axis", batch_axis, "batch_dim", batch_dim) or 0
        time = static_int(either("seq_axis", seq_axis, "seq_dim", seq_dim), "seq_axis")
        if x.dims is None and min(batch, time) >= 0:
            ranked = leading_axes(x, max(batch, time) + 1)
            return ops.reshape(
                reverse_sequence(ranked, seq_lengths, time, batch), ops.shape(x), name
            )
        rank = known_rank(x, "reverse_sequence")
        batch, time = resolve_axis(batch, rank), resolve_axis(time, rank)
        order = [batch, time, *[axis for axis in range(rank) if axis not in (batch, time)]]
        lengths, steps = (
            ops.ensure_shape(ops.cast(integers(seq_lengths), dtypes.int32), [None])[:, None],
            ops.range(ops.shape(x)[time]),
        )
        sources = ops.where_v2(steps < lengths, lengths - 1 - steps, steps)
        result = ops.transpose(
            ops.gather(ops.transpose(x, order), sources, batch_dims=1), np.argsort(order), name
        )
        result.set_shape(x.dims)
        return result


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Tensor:
    """A new last axis of size `maxlen`, by default the greatest length, that is on up to each length."""
    with name_scope(name, "SequenceMask", [lengths, maxlen]) as name:
        lengths = ops.cast(lengths, dtypes.int64)
        maxlen = ops.maximum(ops.reduce_max(lengths), 0) if maxlen is None else maxlen
        mask = ops.range(maxlen, dtype=dtypes.int64) < ops.expand_dims(lengths, -1)
        return ops.identity(ops.cast(mask, dtype), name)
