"""What a dataset's elements look like: tuples and dicts of tensors, sparse tensors and datasets.

A list is a tensor here, as in TensorFlow. At run time an element is a flat tuple with a value for each leaf.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.spec import Spec
from .._src.shape.tensor_shape import TensorShape, as_dims
from ..sparse import SparseTensor, SparseTensorValue

VARIANT = Spec(dtypes.variant, ())
Element = tuple[Any, ...]


def flatten(nest: Any) -> list[Any]:
    if isinstance(nest, Mapping):
        nest = tuple(nest[key] for key in sorted(nest))
    is_leaf = not isinstance(nest, tuple) or isinstance(nest, SparseTensorValue)
    return [nest] if is_leaf else [leaf for item in nest for leaf in flatten(item)]


def pack(like: Any, leaves: Iterable[Any]) -> Any:
    items = iter(leaves)
    if isinstance(like, Mapping):
        packed = {key: pack(like[key], items) for key in sorted(like)}
        return {key: packed[key] for key in like}
    if not isinstance(like, tuple) or isinstance(like, SparseTensorValue):
        return next(items)
    parts = [pack(item, items) for item in like]
    return type(like)(*parts) if hasattr(like, "_fields") else tuple(parts)


def flatten_like(like: Any, nest: Any) -> list[Any]:
    """What `nest` holds at each leaf of `like`."""
    if isinstance(like, Mapping):
        if not isinstance(nest, Mapping) or set(nest) != set(like):
            raise TypeError(f"expected a dict with the keys {list(like)}, but got {nest!r:.200}")
        like, nest = (tuple(x[key] for key in sorted(like)) for x in (like, nest))
    if not isinstance(like, tuple):
        return [nest]
    if not isinstance(nest, tuple | list) or len(nest) != len(like):
        raise TypeError(f"expected a tuple of {len(like)} items, but got {nest!r:.200}")
    return [leaf for pair in zip(like, nest, strict=True) for leaf in flatten_like(*pair)]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    return pack(nest, map(function, flatten(nest)))


class TensorSpec:
    """The dtype and the static shape of a tensor in an element."""

    _class: type = Tensor

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._dims, self.dtype, self.name = as_dims(shape), dtypes.as_dtype(dtype), name

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._dims)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and (self._dims, self.dtype) == (other._dims, other.dtype)

    def __hash__(self) -> int:
        return hash((self._dims, self.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{algebra.show(self._dims)})"

    def _reshaped(self, dims: Any) -> Self:
        return type(self)(dims, self.dtype)

    def _batched(self, size: int | None) -> Self:
        return self._reshaped(None if self._dims is None else (size, *self._dims))

    def _unbatched(self) -> Self:
        if self._dims == ():
            raise ValueError(f"a scalar cannot be cut into slices, but got {self}")
        return self._reshaped(self._dims and self._dims[1:])

    def _parts(self) -> list[Spec]:
        return [Spec(self.dtype, self._dims)]

    def _symbolic(self, parts: Iterator[Tensor]) -> Any:
        return next(parts)

    def _value(self, parts: Iterator[Any]) -> Any:
        return next(parts)


class SparseTensorSpec(TensorSpec):
    """The dtype and the static dense shape of a sparse tensor in an element."""

    _class = SparseTensor

    def _parts(self) -> list[Spec]:
        rank = self.shape.rank
        indices, sizes = Spec(dtypes.int64, (None, rank)), Spec(dtypes.int64, (rank,))
        return [indices, Spec(self.dtype, (None,)), sizes]

    def _symbolic(self, parts: Iterator[Tensor]) -> Any:
        result = SparseTensor(next(parts), next(parts), next(parts))
        result.shape = self.shape
        return result

    def _value(self, parts: Iterator[Any]) -> Any:
        return SparseTensorValue(next(parts), next(parts), next(parts))


class Source:
    """What `Dataset` builds on: a tensor whose value opens a stream of elements."""

    _variant: Tensor
    element_spec: Any

    @classmethod
    def _of(cls, variant: Tensor, element_spec: Any) -> Any:
        dataset = object.__new__(cls)
        dataset._variant, dataset.element_spec = variant, element_spec
        return dataset


class DatasetSpec(TensorSpec):
    """A dataset that is itself in an element, as a window is."""

    def __init__(self, element_spec: Any, kind: type[Source]) -> None:
        super().__init__((), dtypes.variant)
        self.element_spec, self._class = element_spec, kind

    def _reshaped(self, dims: Any) -> Self:
        if dims != ():
            raise TypeError("datasets cannot be batched; join them with flat_map")
        return self

    def _symbolic(self, parts: Iterator[Tensor]) -> Any:
        kind: Any = self._class
        return kind._of(next(parts), self.element_spec)

    def _value(self, parts: Iterator[Any]) -> Any:
        return next(parts)[()]


def taken_apart(element: Any) -> tuple[list[Tensor], Any]:
    """The tensors of an element that is being built, and its structure."""
    tensors, specs = [], list[TensorSpec]()
    for leaf in flatten(element):
        if isinstance(leaf, Source):
            tensors.append(leaf._variant)
            specs.append(DatasetSpec(leaf.element_spec, type(leaf)))
        elif isinstance(leaf, SparseTensor | SparseTensorValue):
            sparse = leaf if isinstance(leaf, SparseTensor) else SparseTensor(*leaf)
            tensors += sparse.components
            specs.append(SparseTensorSpec(sparse.shape, sparse.dtype))
        else:
            tensors.append(ops.convert_to_tensor(leaf))
            specs.append(TensorSpec(tensors[-1].dims, tensors[-1].dtype))
    return tensors, pack(element, specs)


def parts_of(structure: Any) -> list[Spec]:
    return [part for spec in flatten(structure) for part in spec._parts()]


def symbolic(structure: Any, tensors: Iterable[Tensor]) -> Any:
    parts = iter(tensors)
    return pack(structure, [spec._symbolic(parts) for spec in flatten(structure)])


def element_of(specs: Sequence[TensorSpec], values: Iterable[Any]) -> Element:
    parts = iter(values)
    return tuple([spec._value(parts) for spec in specs])


def values_of(element: Element) -> Sequence[Any]:
    if SparseTensorValue not in map(type, element):
        return element
    return [x for leaf in element for x in (leaf if type(leaf) is SparseTensorValue else [leaf])]


def common(first: Any, second: Any, what: str) -> Any:
    """The structure that fits the elements of both."""
    specs = []
    for a, b in zip(flatten(first), flatten_like(first, second), strict=True):
        if type(a) is not type(b) or a.dtype is not b.dtype:
            raise TypeError(f"{what} needs elements of one type, but got {first} and {second}")
        specs.append(a._reshaped(a.shape.most_specific_compatible_shape(b.shape)) if a != b else a)
    return pack(first, specs)


def from_legacy(types: Any, shapes: Any = None, classes: Any = None) -> Any:
    """A structure from TensorFlow 1's three nestings."""
    types = tuple(types) if isinstance(types, list) else types
    count = len(flatten(types))
    dims = [None] * count if shapes is None else flatten_like(types, shapes)
    kinds = [Tensor] * count if classes is None else flatten_like(types, classes)
    specs = [SparseTensorSpec if kind is SparseTensor else TensorSpec for kind in kinds]
    return pack(types, [make(*x) for make, *x in zip(specs, dims, flatten(types), strict=True)])


class Described:
    """TensorFlow 1's views of `element_spec`."""

    element_spec: Any

    @property
    def output_types(self) -> Any:
        return map_leaves(lambda spec: spec.dtype, self.element_spec)

    @property
    def output_shapes(self) -> Any:
        return map_leaves(lambda spec: spec.shape, self.element_spec)

    @property
    def output_classes(self) -> Any:
        return map_leaves(lambda spec: spec._class, self.element_spec)
