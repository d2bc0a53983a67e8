"""Sparse tensors in coordinate form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._deferring import defer
from ._src.graph import ops
from ._src.graph.ops.constants import emit
from ._src.graph.ops.indexing import GatherGrad, GatherV2
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Compound, Symbolic, Tensor
from ._src.shape import dtypes
from ._src.shape.spec import Array
from ._src.shape.tensor_shape import TensorShape

__all__ = [
    "SparseTensor",
    "SparseTensorValue",
    "placeholder",
    "retain",
    "sparse_dense_matmul",
    "to_dense",
]

if TYPE_CHECKING:
    from ._sparse.public import *
else:
    __getattr__, __dir__ = defer(globals(), "headrace._sparse.public")


class SparseTensorValue(NamedTuple):
    """What a `SparseTensor` is fed, or any such triple, and what fetching one gives."""

    indices: Array
    values: Array
    dense_shape: Array


class SparseTensor(Compound):
    """Zeros of `dense_shape`, but for each of `values` at its row of `indices`."""

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        with ops.graph_of([indices, values, dense_shape]).as_default():
            self.indices = ops.convert_to_tensor(indices, dtypes.int64)
            self.values = ops.convert_to_tensor(values)
            self.dense_shape = ops.convert_to_tensor(dense_shape, dtypes.int64)
        self.shape = TensorShape(self.dense_shape.spec.as_shape())
        self.indices.shape.assert_is_compatible_with([None, self.shape.rank])
        self.values.shape.assert_is_compatible_with(self.indices.shape[:1])
        # A superset of the entries, with those that count marked. It keeps its size from step to step.
        self._marked: tuple[Tensor, Tensor, Tensor | None] = self.indices, self.values, None

    @property
    def dtype(self) -> dtypes.DType:
        return self.values.dtype

    @property
    def graph(self) -> Any:
        return self.values.graph

    @property
    def op(self) -> Any:
        return self.values.op

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """The tensor for a `SparseTensorValue`."""
        value = sparse_tensor_value
        if not isinstance(value, SparseTensor | SparseTensorValue):
            raise TypeError(f"needs a SparseTensor or a SparseTensorValue, but got {value!r:.80}")
        return value if isinstance(value, SparseTensor) else cls(*value)

    def with_values(self, new_values: Any) -> SparseTensor:
        """The same entries with other values."""
        result = SparseTensor(self.indices, new_values, self.dense_shape)
        result.shape = self.shape
        return result

    def get_shape(self) -> TensorShape:
        return self.shape

    @property
    def components(self) -> list[Tensor]:
        return [self.indices, self.values, self.dense_shape]

    def assemble(self, values: Sequence[Array]) -> SparseTensorValue:
        return SparseTensorValue(*values)

    def take_apart(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, list | tuple) or len(value) != 3:
            raise TypeError(
                f"a SparseTensor is fed (indices, values, dense_shape), not {value!r:.80}"
            )
        if not self.shape.is_compatible_with(value[2]):
            raise ValueError(
                f"cannot feed a sparse value of shape {list(value[2])} to one of {self.shape}"
            )
        return (np.reshape(value[0], (-1, len(value[2]))), *value[1:])

    def _like(
        self, indices: Tensor, values: Tensor, marked: tuple[Tensor, Tensor, Tensor | None]
    ) -> SparseTensor:
        result = SparseTensor(indices, values, self.dense_shape)
        result.shape, result._marked = self.shape, marked
        return result

    def _scaled(self, function: Any, dense: Any) -> SparseTensor:
        dense = ops.tensors(self.values, dense)[1]

        sizes = ops.cast(ops.shape(dense), dtypes.int64)

        def at(indices: Tensor, values: Tensor) -> Any:
            if dense.dims == ():
                return function(values, dense)
            # Its axes line up with the last ones, and those of size 1 are broadcast.
            places = indices[:, ops.size(self.dense_shape) - ops.size(sizes) :]
            strides = _strides(sizes)
            numbers = ops.reduce_sum(ops.where_v2(ops.equal(sizes, 1), 0, places) * strides, 1)
            return function(values, emit(GatherV2(), ops.reshape(dense, [-1]), numbers))

        indices, values, present = self._marked
        return self._like(
            self.indices, at(self.indices, self.values), (indices, at(indices, values), present)
        )

    def __mul__(self, other: Any) -> SparseTensor:
        return self._scaled(ops.multiply, other)

    def __truediv__(self, other: Any) -> SparseTensor:
        return self._scaled(ops.truediv, other)


def _strides(sizes: Tensor) -> Tensor:
    axes = ops.range(ops.size(sizes))
    return ops.reduce_prod(ops.where_v2(axes > axes[:, None], sizes, 1), 1)


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A `SparseTensor` that must be fed."""
    dims = ops.convert_to_tensor(shape).spec.as_shape() if isinstance(shape, Symbolic) else shape
    known = TensorShape(dims)
    with name_scope(name or "sparse"):
        result = SparseTensor(
            ops.placeholder(dtypes.int64, [None, known.rank], "indices"),
            ops.placeholder(dtype, [None], "values"),
            ops.placeholder(dtypes.int64, [known.rank], "shape"),
        )
    result.shape = known
    return result


def retain(sp_input: SparseTensor, to_retain: Any) -> SparseTensor:
    """Only the entries that a vector of bools keeps."""
    keep = ops.ensure_shape(ops.convert_to_tensor(to_retain, dtypes.bool_), [None])
    indices, values = (ops.boolean_mask(x, keep) for x in (sp_input.indices, sp_input.values))
    return sp_input._like(indices, values, (sp_input.indices, sp_input.values, keep))


def sparse_dense_matmul(
    sp_a: SparseTensor,
    b: Any,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The dense product of a sparse matrix and a dense one."""
    if not isinstance(sp_a, SparseTensor):
        raise TypeError(f"the first operand must be a SparseTensor, but got {sp_a!r}")
    with name_scope(name, "SparseTensorDenseMatMul", sp_a.components) as name:
        indices, values, present = sp_a._marked
        down, across = (1, 0) if adjoint_a else (0, 1)
        b = ops.ensure_shape(ops.tensors(values, b)[1], [None, None])
        b = ops.transpose(b) if adjoint_b else b
        sizes = ops.cast(ops.ensure_shape(sp_a.dense_shape, [2]), dtypes.int32)
        width = ops.shape(b)[1]
        # It fails unless the inner sizes are equal.
        fitting = ops.reshape(b, [sizes[across], width])
        terms = values[:, None] * emit(GatherV2(), fitting, indices[:, across])
        terms = terms if present is None else ops.where_v2(present[:, None], terms, 0)
        y = emit(GatherGrad(), terms, indices[:, down], ops.stack([sizes[down], width]), name=name)
        y.set_shape([sp_a.shape[down], None])
        return y


def to_dense(
    sp_input: SparseTensor,
    default_value: Any = 0,
    validate_indices: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The dense tensor, with `default_value` where there is no entry.

    With `validate_indices=True`, indices that repeat or are out of order are an error.
    """
    with name_scope(name, "SparseToDense", sp_input.components) as name:
        indices, values, sizes = sp_input.components
        is_inside = ops.reduce_all((indices >= 0) & (indices < sizes), 1)
        numbers = ops.where_v2(is_inside, ops.reduce_sum(indices * _strides(sizes), 1), -1)
        if validate_indices:
            is_rising = ops.reduce_all((numbers[1:] > numbers[:-1]) | ~is_inside[1:])
            check = ops.Assert(is_rising, ["the indices repeat, or are out of order"])
            with numbers.graph.control_dependencies([check]):
                numbers = ops.identity(numbers)
        background = ops.fill([ops.reduce_prod(sizes)], ops.tensors(values, default_value)[1])
        y = ops.reshape(
            ops.tensor_scatter_nd_update(background, numbers[:, None], values), sizes, name
        )
        y.set_shape(sp_input.shape)
        return y
