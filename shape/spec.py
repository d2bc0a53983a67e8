"""`Spec`: all that is known about a tensor without running anything."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from . import algebra
from .algebra import Dims
from .dtypes import DType, as_dtype, int64
from .errors import ShapeError
from .strings import holds_text

Array: TypeAlias = Any  # a NumPy array or scalar, or a CuPy array
MOST_ENTRIES = 1 << 16


class Spec:
    """A dtype, a partly known shape and, at times, the value.

    The value of a shape vector may be known in part: `known` then marks the entries of `value`
    that hold. Specs are never changed once made.
    """

    __slots__ = ("dtype", "known", "shape", "value")

    def __init__(self, dtype: DType, shape: Dims, value: Array = None, known: Array = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.value = value
        self.known = None if known is None or known.all() else known

    @staticmethod
    def of(value: Array) -> Spec:
        """The spec of a host array, its value included. Objects are strings or symbolic sizes."""
        if value.dtype.kind == "O" and not holds_text(value):
            return Spec(int64, value.shape, value)
        return Spec(as_dtype(value.dtype), value.shape, value)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def constant(self) -> Array:
        """The value if all of it is known, else None."""
        return self.value if self.known is None else None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, where it must be fully known."""
        assert algebra.is_defined(self.shape), self
        return self.shape  # type: ignore[return-value]

    @property
    def nbytes(self) -> int:
        """The bytes that the tensor takes, or 0 if that is unknown."""
        shape: Any = self.shape
        return 0 if shape is None or None in shape else math.prod(shape, start=self.dtype.size)

    def with_shape(self, shape: Dims) -> Spec:
        return Spec(self.dtype, shape)

    def refined(self, shape: Dims) -> Spec:
        """This spec with what `shape` knows merged in."""
        return Spec(self.dtype, algebra.merge(self.shape, shape), self.value, self.known)

    def entries(self) -> Dims:
        """Read an integer vector as far as it is known. A scalar counts as one entry."""
        if not self.dtype.is_integer:
            raise TypeError(f"needs integer sizes, but got {self.dtype}")
        if self.rank not in (None, 0, 1):
            raise ShapeError(f"needs a vector of sizes, but got shape {algebra.show(self.shape)}")
        if self.value is None:
            length = algebra.count(self.shape)
            if length and length > MOST_ENTRIES:
                raise ShapeError(f"needs a short vector of sizes, but got {length:,} of them")
            return None if length is None else (None,) * length
        values = self.value.reshape(-1).tolist()
        if self.known is None:
            return tuple(values)
        return tuple(v if ok else None for v, ok in zip(values, self.known.flat, strict=True))

    def as_shape(self) -> Dims:
        """Read an integer vector as the shape that it describes."""
        dims = self.entries()
        if dims and any(size is not None and size < 0 for size in dims):
            raise ShapeError(f"sizes cannot be negative, but got {algebra.show(dims)}")
        return dims

    def same_as(self, other: Spec) -> bool:
        return self is other or (
            self.shape == other.shape
            and self.dtype is other.dtype
            and _same_array(self.value, other.value)
            and _same_array(self.known, other.known)
        )

    def __repr__(self) -> str:
        return f"{self.dtype}{algebra.show(self.shape)}"


def _same_array(a: Array, b: Array) -> bool:
    if a is b or a is None or b is None:
        return a is b
    if "O" in (a.dtype.kind, b.dtype.kind):
        return bool(a.tolist() == b.tolist())
    return bool(a.tobytes() == b.tobytes())


def frozen_array(value: Array) -> Array:
    """A copy backed by bytes, so that not even `setflags` makes it writable."""
    value = np.asarray(value)
    if value.dtype.hasobject:
        value = value.copy()
        value.flags.writeable = False
        return value[...]
    return np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
