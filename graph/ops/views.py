"""Ops that present the same elements in another arrangement. Compiled, they run no kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...shape import algebra, dtypes
from ...shape.algebra import Dims, show
from ...shape.errors import ShapeError
from ...shape.spec import Array, Spec
from ...shape.tensor_shape import as_dims
from .. import ops
from ..batching import Batch, later
from ..ir.operand import Operand, compute
from ..primitive import Case, Gradients, Primitive, Vjp, primitive
from ..scopes import name_scope
from ..tensor import Tensor
from .constants import convert_to_tensor, either, emit, integers, static_int, static_ints

__all__ = [
    "broadcast_to", "ensure_shape", "expand_dims", "identity", "reshape", "squeeze",
    "stop_gradient", "tile", "transpose",
]  # fmt: skip


class Reshaping(Primitive):
    """Keeps the elements and their order. A subclass says only what the new shape is."""

    static_operands = slice(1, None)
    is_view = True
    moved_operands = 1

    def target(self, *args: Any, **kwargs: Any) -> Any:
        """`(dims, *entries of the other operands)` to the new dims."""
        return args[0]

    def infer(self, x: Spec, *static: Spec) -> Spec:
        return x.with_shape(self.target(x.shape, *[spec.entries() for spec in static]))

    def reference(self, xp: Any, x: Array, *static: Array) -> Array:
        return x.reshape(self.target(x.shape, *[tuple(s.reshape(-1).tolist()) for s in static]))

    def gradient(self, vjp: Vjp) -> Gradients:
        x, *_ = vjp.inputs
        return vjp.only_first(reshape(vjp.dy, ops.shape(x)))

    def batch(self, batch: Batch) -> list[Tensor]:
        if self.forwards:
            return batch.stacked()
        return [reshape(batch.inputs[0], batch.leading(ops.shape(batch.one_result())))]

    def lower(self, x: Operand, *static: Operand) -> Operand:
        return x.reshape(self.target(x.shape, *[Spec.of(s.value).entries() for s in static]))


@primitive(Case((2, 3)))
class Identity(Reshaping):
    forwards = True

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.only_first(vjp.dy)


@primitive()
class StopGradient(Reshaping):
    forwards = True

    def gradient(self, vjp: Vjp) -> Gradients:
        return [None]


@primitive(Case((2, 3), shape=(None, 3)))
class EnsureShape(Reshaping):
    shape: Dims = None

    def target(self, dims: Dims) -> Dims:
        if not algebra.compatible(dims, self.shape):
            raise ShapeError(f"needs shape {show(self.shape)}, but got {show(dims)}")
        return algebra.merge(dims, self.shape)

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked(shape=None if self.shape is None else (None, *self.shape))


def _beside_zeros(*shapes: Sequence[Any]) -> int:
    """What -1 stands for in a shape that has a 0: as in TensorFlow, the zeros are left out."""
    total, given = (math.prod(n for n in shape if n not in (0, -1)) for shape in shapes)
    return 0 if total % given else total // given


@primitive(Case((2, 3, 4), [4, -1]), Case((1,), []), Case((0, 3), np.array([3, 0], np.int64)))
class Reshape(Reshaping):
    def target(self, dims: Dims, wanted: Dims) -> Dims:
        if wanted is None:
            return None
        if wanted.count(-1) > 1 or any(size is not None and size < -1 for size in wanted):
            raise ShapeError(f"a shape may hold one -1 and no other negative, not {show(wanted)}")
        total, given = algebra.count(dims), algebra.count(tuple(n for n in wanted if n != -1))
        solved = None
        if total is not None and given is not None:
            solved = total // given if given else _beside_zeros(dims or (), wanted)
            if total != (given * solved if -1 in wanted else given):
                raise ShapeError(f"cannot reshape {total} elements to {show(wanted)}")
        return tuple(solved if size == -1 else size for size in wanted)


@primitive(Case((2, 3), [2, 3]))
class Flatten(Reshaping):
    """A vector of an operand that must have the given shape."""

    def target(self, dims: Dims, wanted: Dims) -> Dims:
        return (algebra.count(EnsureShape(wanted).target(dims)),)


@primitive(Case((2, 3), axes=(0, -1)))
class ExpandDims(Reshaping):
    axes: tuple[int, ...]

    def target(self, dims: Dims) -> Dims:
        if dims is None:
            return None
        sizes = list(dims)
        for axis in algebra.resolve_axes(self.axes, len(dims) + len(self.axes)):
            sizes.insert(axis, 1)
        return tuple(sizes)


@primitive(Case((1, 3, 1), squeeze_dims=(-1,)), Case((1, 3, 1)))
class Squeeze(Reshaping):
    squeeze_dims: tuple[int, ...] = ()

    def target(self, dims: Dims) -> Dims:
        if dims is None or (not self.squeeze_dims and None in dims):
            return None
        if not self.squeeze_dims:
            return tuple(size for size in dims if size != 1)
        axes = algebra.resolve_axes(self.squeeze_dims, len(dims))
        if any(dims[axis] not in (1, None) for axis in axes):
            raise ShapeError(f"can only squeeze axes of size 1, not {list(axes)} of {show(dims)}")
        return tuple(size for axis, size in enumerate(dims) if axis not in axes)


@primitive(
    Case((2, 3, 4), perm=(2, 0, 1), dtypes=dtypes.ALL), Case((0, 5)), Case((37, 41), perm=(-1, 0))
)
class Transpose(Primitive):
    perm: tuple[int, ...] | None = None  # None reverses the axes
    is_view = True
    moved_operands = 1

    def _order(self, rank: int) -> tuple[int, ...]:
        if self.perm is None:
            return tuple(reversed(range(rank)))
        order = tuple(axis + rank if axis < 0 else axis for axis in self.perm)
        if sorted(order) != list(range(rank)):
            raise ShapeError(f"perm {list(self.perm)} must name each of the {rank} axes once")
        return order

    def infer(self, x: Spec) -> Spec:
        dims = (None,) * len(self.perm) if x.shape is None and self.perm is not None else x.shape
        return x.with_shape(
            None if dims is None else tuple(dims[a] for a in self._order(len(dims)))
        )

    def reference(self, xp: Any, x: Array) -> Array:
        return x.transpose(self._order(x.ndim))

    def gradient(self, vjp: Vjp) -> Gradients:
        back = self.perm and algebra.inverse_permutation(self._order(len(self.perm)))
        return [transpose(vjp.dy, back)]

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.stacked(perm=(0, *map(later, self._order(batch.rank()))))

    def lower(self, x: Operand) -> Operand:
        order = self._order(len(x.shape))
        back = algebra.inverse_permutation(order)
        return compute([x.shape[a] for a in order], x.dtype, lambda i: x[[i[a] for a in back]])


@primitive(Case((3, 1), [2, 3, 4]), Case((), [0, 2]))
class BroadcastTo(Primitive):
    static_operands = slice(1, 2)
    is_view = True
    moved_operands = 1

    def infer(self, x: Spec, shape: Spec) -> Spec:
        wanted = shape.as_shape()
        if wanted is None or not x.shape:
            return x.with_shape(wanted)
        least = (None,) * (len(wanted) - len(x.shape)) + tuple(
            None if n == 1 else n for n in x.shape
        )
        if not algebra.compatible(least, wanted):
            raise ShapeError(f"cannot broadcast shape {show(x.shape)} to {show(wanted)}")
        return x.with_shape(algebra.merge(least, wanted))

    def reference(self, xp: Any, x: Array, shape: Array) -> Array:
        return xp.broadcast_to(x, tuple(shape.reshape(-1).tolist()))

    def gradient(self, vjp: Vjp) -> Gradients:
        x, _ = vjp.inputs
        return vjp.only_first(ops.sum_like(vjp.dy, x))

    def batch(self, batch: Batch) -> list[Tensor] | None:
        shape = batch.inputs[1]
        rank = algebra.count(shape.dims)
        return None if rank is None else batch.apply(batch.padded(0, rank), batch.leading(shape))

    def lower(self, x: Operand, shape: Operand) -> Operand:
        return x.broadcast(tuple(shape.value.reshape(-1).tolist()))


def identity(input: Any, name: str | None = None) -> Tensor:
    """The same value as a new op, which control scopes and names apply to."""
    return emit(Identity(), convert_to_tensor(input), name=name)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same value, which `gradients` treats as a constant."""
    return emit(StopGradient(), convert_to_tensor(input), name=name)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same value with `shape` merged in. Unlike `set_shape`, it is checked on every run."""
    return emit(EnsureShape(as_dims(shape)), convert_to_tensor(x), name=name)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape, one of whose sizes may be -1."""
    with ops.graph_of([tensor, shape]).as_default():
        return emit(Reshape(), convert_to_tensor(tensor), integers(shape), name=name)


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """Insert an axis of size 1."""
    axis = static_int(either("axis", axis, "dim", dim), "axis")
    return emit(ExpandDims((axis,)), convert_to_tensor(input), name=name)


def squeeze(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    """Remove the given axes of size 1, or all of them."""
    axis = either("axis", axis, "squeeze_dims", squeeze_dims)
    axes = () if axis is None else static_ints(axis, "axis")
    return emit(Squeeze(axes), convert_to_tensor(input), name=name)


def transpose(
    a: Any,
    perm: Sequence[int] | Any = None,
    name: str | None = "transpose",
    conjugate: bool = False,
) -> Tensor:
    """Reorder the axes, by default into reverse order."""
    order = None if perm is None else static_ints(perm, "perm")
    return emit(Transpose(order), ops.conj(a) if conjugate else convert_to_tensor(a), name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeat `input` along new leading axes and along its axes of size 1."""
    with ops.graph_of([input, shape]).as_default():
        return emit(BroadcastTo(), convert_to_tensor(input), integers(shape), name=name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat `input` whole, `multiples[axis]` times along each axis."""
    with name_scope(name, "Tile", [input, multiples]) as name:
        x, counts = convert_to_tensor(input), ops.cast(integers(multiples), dtypes.int32)
        rank = algebra.count(counts.dims) if x.dims is None else len(x.dims)
        if not algebra.compatible(counts.dims, (rank,)):
            raise ShapeError(
                f"tile needs one multiple per axis, but got {counts.spec} for {x.spec}"
            )
        if rank is None:
            sizes = ops.shape(x)
            spread = reshape(x, reshape(ops.stack([ops.ones_like(sizes), sizes], 1), [-1]))
        else:
            sizes = ops.shape(ensure_shape(x, [None] * rank))
            spread = emit(ExpandDims(tuple(range(0, 2 * rank, 2))), x)
        copies = broadcast_to(spread, reshape(ops.stack([counts, sizes], 1), [-1]))
        return reshape(copies, counts * sizes, name=name)


def as_matrix(x: Any, split: int) -> Any:
    """An array or operand with the axes before `split` as rows, and the rest as columns."""
    return x.reshape((math.prod(x.shape[:split]), math.prod(x.shape[split:])))


def leading_axes(x: Tensor, count: int) -> Tensor:
    """The first `count` axes, and one for all the others. Its rank is known even if x's is not."""
    sizes = ops.shape(x)
    return reshape(x, [*(sizes[n] for n in range(count)), ops.reduce_prod(sizes[count:])])


def known_rank(x: Tensor, what: str) -> int:
    if x.dims is None:
        raise ShapeError(f"{what} needs the rank of '{x.name}' to be known; set its shape")
    return len(x.dims)
