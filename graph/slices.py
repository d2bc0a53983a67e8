"""`IndexedSlices`, the gradient of an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..shape import dtypes
from ..shape.spec import Array
from . import ops
from .ops.constants import emit, integers
from .ops.indexing import GatherGrad
from .ops.pointwise import ADD
from .ops.scattering import LastOccurrence, checked_rows
from .tensor import Compound, Symbolic, Tensor


class IndexedSlicesValue(NamedTuple):
    values: Array
    indices: Array
    dense_shape: Array


class IndexedSlices(Symbolic, Compound):
    """A tensor that is zero but for `values`, each added to the row at its index.

    It is the gradient of a variable that is only looked up in. Any op takes it as that dense tensor.
    """

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        with ops.graph_of([values, indices]).as_default():
            self.values, self.indices = ops.convert_to_tensor(values), integers(indices)
            self.dense_shape = None if dense_shape is None else integers(dense_shape)

    @cached_property
    def element(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices with no dense_shape cannot be used as a tensor")
        graph = self.values.graph  # it may first be wanted inside a branch or a control scope
        with graph.as_default(), graph.control_dependencies(None):
            return emit(GatherGrad(), self.values, self.indices, self.dense_shape)

    def as_tensor(self) -> Tensor:
        return self.element

    @property
    def op(self) -> Any:
        return self.values.op

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def dtype(self) -> dtypes.DType:
        return self.values.dtype

    @property
    def components(self) -> list[Tensor]:
        parts = [self.values, self.indices]
        return parts if self.dense_shape is None else [*parts, self.dense_shape]

    def assemble(self, values: Sequence[Array]) -> IndexedSlicesValue:
        return IndexedSlicesValue(*[*values, None][:3])

    def with_values(self, values: Tensor) -> IndexedSlices:
        return IndexedSlices(values, self.indices, self.dense_shape)

    def __neg__(self) -> Any:
        return self.with_values(-self.values)

    def merged(self, like: Symbolic) -> tuple[Tensor, Tensor]:
        """A vector of the indices into `like`, and for each, the total of the values for its row."""
        indices, values = checked_rows(self.indices, self.values, like)
        last = emit(LastOccurrence(), indices, ops.shape(like)[0])
        return indices, ops.gather(emit(GatherGrad(), values, last, ops.shape(values)), last)


def as_slices(gradient: Tensor) -> Tensor | IndexedSlices:
    """The gradient as slices, if it is a sum of those of lookups and nothing else."""
    terms, waiting = [], [gradient]
    while waiting:
        op = waiting.pop().op
        if op.primitive is ADD:
            waiting += reversed(op.inputs)
        elif isinstance(op.primitive, GatherGrad) and op.primitive.is_lookup:
            terms.append(op.inputs)
        else:
            return gradient
    shape = terms[0][2]
    indices = [ops.reshape(ids, [-1]) for _, ids, _ in terms]
    if len({ids.dtype for ids in indices}) > 1:
        indices = [ops.cast(ids, dtypes.int64) for ids in indices]
    values = [ops.reshape(x, ops.concat([[ops.size(ids)], shape[1:]], 0)) for x, ids, _ in terms]
    return IndexedSlices(ops.concat(values, 0), ops.concat(indices, 0), shape)
