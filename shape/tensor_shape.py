"""`TensorShape`, the public face of a partly known shape."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, ClassVar, overload

from . import algebra
from .algebra import Dims, Sizes
from .errors import ShapeError


def _keeping_dimension(name: str) -> Any:
    def method(self: int, other: Any) -> Any:
        result = getattr(int, name)(self, other)
        return Dimension(result) if type(result) is int else result

    return method


class Dimension(int):
    """A known size. It is an int that also answers `.value`."""

    __slots__ = ()

    @property
    def value(self) -> int:
        return int(self)

    __add__, __radd__, __sub__, __mul__, __rmul__, __floordiv__ = map(
        _keeping_dimension,
        ("__add__", "__radd__", "__sub__", "__mul__", "__rmul__", "__floordiv__"),
    )


class UnknownDimension:
    """An unknown size. Its `.value` is None, which it also equals."""

    __slots__ = ()
    value = None

    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, UnknownDimension)

    def __hash__(self) -> int:
        return hash(None)

    def __repr__(self) -> str:
        return "?"

    def _stays_unknown(self, other: Any) -> Any:
        return self if isinstance(other, int | UnknownDimension) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = _stays_unknown


def _size(entry: Any) -> int | None:
    if entry is None or isinstance(entry, UnknownDimension):
        return None
    try:
        size = int(operator.index(entry))
    except TypeError:
        raise TypeError(f"a size must be an integer or None, but got {entry!r}") from None
    if size < 0:
        raise ShapeError(f"a size cannot be negative, but got {size}; None means unknown")
    return size


def as_dims(shape: Any) -> Dims:
    """Validate anything that stands for a shape, and return it as a plain tuple."""
    if shape is None:
        return None
    if isinstance(shape, TensorShape):
        return shape._dims
    if isinstance(shape, str | bytes):
        raise TypeError(f"{shape!r} is not a shape")
    try:
        entries = iter(shape)
    except TypeError:
        return (_size(shape),)
    return tuple(_size(entry) for entry in entries)


def _dimension(size: int | None) -> Any:
    return TensorShape.unknown_size if size is None else Dimension(size)


class TensorShape:
    """An immutable shape whose rank, or any of whose sizes, may be unknown (`None`)."""

    __slots__ = ("_dims",)
    # What indexing gives for an unknown size. Scripts for TensorFlow 2 expect None itself.
    unknown_size: ClassVar[UnknownDimension | None] = UnknownDimension()

    def __init__(self, dims: Any) -> None:
        self._dims: Dims = as_dims(dims)

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension | None] | None:
        return None if self._dims is None else list(self)

    def _sizes(self, action: str) -> Sizes:
        if self._dims is None:
            raise ShapeError(f"cannot {action} a shape of unknown rank")
        return self._dims

    def as_list(self) -> list[int | None]:
        return list(self._sizes("list"))

    def num_elements(self) -> int | None:
        return algebra.count(self._dims)

    def is_fully_defined(self) -> bool:
        return algebra.is_defined(self._dims)

    def is_compatible_with(self, other: Any) -> bool:
        return algebra.compatible(self._dims, as_dims(other))

    def merge_with(self, other: Any) -> TensorShape:
        """Return all that either shape knows, or raise ValueError if they clash."""
        return TensorShape(algebra.merge(self._dims, as_dims(other)))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """Return only what both shapes agree on."""
        return TensorShape(algebra.common(self._dims, as_dims(other)))

    def concatenate(self, other: Any) -> TensorShape:
        tail = as_dims(other)
        return TensorShape(None if self._dims is None or tail is None else self._dims + tail)

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank < rank:
            raise ShapeError(f"shape {self} must have rank {rank} or more")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank > rank:
            raise ShapeError(f"shape {self} must have rank {rank} or less")
        return self

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ShapeError(f"shape {self} must have rank {rank}")

    def assert_same_rank(self, other: Any) -> None:
        rank = TensorShape(other).rank
        if rank is not None:
            self.assert_has_rank(rank)

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ShapeError(f"shape {self} is not fully defined")

    @overload
    def __getitem__(self, key: int) -> Dimension | None: ...
    @overload
    def __getitem__(self, key: slice) -> TensorShape: ...
    def __getitem__(self, key: int | slice) -> Dimension | TensorShape | None:
        if not isinstance(key, slice):
            return _dimension(None if self._dims is None else self._dims[key])  # type: ignore[no-any-return]
        if self._dims is not None:
            return TensorShape(self._dims[key])
        if key.step is not None:
            raise ShapeError("cannot step through a shape of unknown rank")
        start = key.start or 0
        if key.stop is None or key.stop < 0 or start < 0:
            return self
        return TensorShape([None] * (key.stop - start))

    def __iter__(self) -> Iterator[Dimension | None]:
        return map(_dimension, self._sizes("iterate over"))

    def __len__(self) -> int:
        return len(self._sizes("take the length of"))

    def __bool__(self) -> bool:
        return self._dims is not None

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_dims(other)
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)
