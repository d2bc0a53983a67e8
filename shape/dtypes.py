"""Element types. There is one `DType` object per type, so `is` compares them."""

import builtins
from typing import Any

import ml_dtypes
import numpy as np


class DType:
    """The type of a tensor's elements. It equals whatever `as_dtype` turns into it."""

    def __init__(self, name: str, numpy_type: Any = None) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy_type or name)
        self.size = self.numpy.itemsize
        self.is_bool = self.numpy.kind == "b"
        self.is_floating = "float" in name  # NumPy does not know bfloat16 for one
        self.is_integer = self.numpy.kind in "iu"
        self.is_unsigned = self.numpy.kind == "u"
        self.is_differentiable = self.is_floating or self.numpy.kind == "O"

    @property
    def as_numpy_dtype(self) -> Any:
        return self.numpy.type

    @property
    def base_dtype(self) -> "DType":
        return self

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    def _limits(self) -> Any:
        if not (self.is_floating or self.is_integer):
            raise TypeError(f"{self.name} has no lowest or highest value")
        limits: Any = ml_dtypes.finfo if self.is_floating else np.iinfo
        return limits(self.numpy)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return as_dtype(other) is self

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return as_dtype(other) is self
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.name


float16, bfloat16 = HALVES = DType("float16"), DType("bfloat16", ml_dtypes.bfloat16)
float32, float64 = DType("float32"), DType("float64")
FLOATS = (float16, float32, float64, bfloat16)
int8, int16, int32, int64 = SIGNED = tuple(DType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = UNSIGNED = tuple(DType(f"uint{bits}") for bits in (8, 16, 32, 64))
bool_ = DType("bool")
tape = DType("tape", "object")  # what a function keeps for its gradient; users never see one

INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, bool_)

_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
_BY_SPELLING: dict[Any, DType] = {dtype.name: dtype for dtype in ALL}
_BY_SPELLING |= {"half": float16, "float": float32, "double": float64, float: float32, int: int32}


def as_dtype(value: Any) -> DType:
    """Return the `DType` for a NumPy type, a Python type or a name such as "float32"."""
    if isinstance(value, DType):
        return value
    try:
        if isinstance(value, np.dtype):
            return _BY_NUMPY[value if value.isnative else value.newbyteorder()]
        if value in _BY_SPELLING:
            return _BY_SPELLING[value]
        if isinstance(value, type):
            return _BY_NUMPY[np.dtype(value)]
    except (KeyError, TypeError):
        pass
    names = ", ".join(dtype.name for dtype in ALL)
    raise TypeError(f"{value!r} is not a supported dtype; use one of {names}")


def accumulator(dtype: DType) -> DType:
    """The type that sums and products of `dtype` are carried in."""
    return float32 if dtype.is_floating and dtype.size == 2 else dtype
