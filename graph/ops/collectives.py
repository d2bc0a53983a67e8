"""Ops that every rank of a job runs together. The planner gives them their order."""

from __future__ import annotations

from ...shape import dtypes
from ...shape.spec import Spec
from .. import ops
from ..primitive import Gradients, Primitive, Vjp, primitive, same_dtype
from ..tensor import Tensor
from .constants import emit

SUMMED = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)


@primitive()
class Collective(Primitive):
    """Its operand has the same shape on all ranks, which must also agree on `contents`."""

    rank: int
    ranks: int
    contents: str = ""

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, x: Spec) -> Spec:
        return x.with_shape(x.shape)

    def _total(self, dy: Tensor) -> Tensor:
        wide = ops.cast(dy, dtypes.accumulator(dy.dtype))
        total = AllReduce(self.rank, self.ranks, f"the gradient of {self.contents}")
        return ops.cast(emit(total, wide), dy.dtype)


@primitive()
class AllReduce(Collective):
    """The sum."""

    def infer(self, x: Spec) -> Spec:
        return Spec(same_dtype([x], SUMMED), x.shape)

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [self._total(ops.ensure_shape(vjp.dy, x.dims))]


@primitive()
class AllGather(Collective):
    """Each rank's operand, along a new first axis."""

    def infer(self, x: Spec) -> Spec:
        return x.with_shape(None if x.shape is None else (self.ranks, *x.shape))

    def gradient(self, vjp: Vjp) -> Gradients:
        return [self._total(ops.ensure_shape(vjp.dy, vjp.y.dims))[self.rank]]


@primitive()
class Broadcast(Collective):
    """With `is_state`, the random streams and loss scale that the root has restored go along."""

    root: int = 0
    is_state: bool = False

    def gradient(self, vjp: Vjp) -> Gradients:
        (x,) = vjp.inputs
        return [
            ops.where_v2(self.rank == self.root, self._total(ops.ensure_shape(vjp.dy, x.dims)), 0)
        ]
