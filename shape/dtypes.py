"""Element types. There is one `DType` object per type, so `is` compares them."""

import builtins
import importlib
from functools import cached_property
from typing import Any

import numpy as np


class DType:
    """The type of a tensor's elements. It equals whatever `as_dtype` turns into it."""

    def __init__(self, name: str, kind: str, size: int) -> None:
        self.name, self.kind, self.size = name, kind, size
        self.is_bool = kind == "b"
        self.is_floating = kind == "f"
        self.is_integer = kind in "iu"
        self.is_unsigned = kind == "u"
        self.is_complex = kind == "c"
        self.is_differentiable = kind in "fcO"
        self.is_host_only = kind == "H"  # its elements are Python objects

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":  # importing it takes over a second, so only its users do
            importlib.import_module("ml_dtypes")
        return np.dtype("object" if self.kind in "OH" else self.name)

    @property
    def as_numpy_dtype(self) -> Any:
        return self.numpy.type

    @property
    def base_dtype(self) -> "DType":
        return self

    @property
    def real_dtype(self) -> "DType":
        """The type of a complex number's parts, and any other type itself."""
        return {8: float32, 16: float64}[self.size] if self.is_complex else self

    @cached_property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @cached_property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    def _limits(self) -> Any:
        if not (self.is_floating or self.is_integer):
            raise TypeError(f"{self.name} has no lowest or highest value")
        source: Any = importlib.import_module("ml_dtypes") if self is bfloat16 else np
        return source.finfo(self.numpy) if self.is_floating else np.iinfo(self.numpy)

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


float16, bfloat16 = HALVES = DType("float16", "f", 2), DType("bfloat16", "f", 2)
float32, float64 = DType("float32", "f", 4), DType("float64", "f", 8)
FLOATS = (float16, float32, float64, bfloat16)
int8, int16, int32, int64 = SIGNED = tuple(DType(f"int{8 * n}", "i", n) for n in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = UNSIGNED = tuple(
    DType(f"uint{8 * n}", "u", n) for n in (1, 2, 4, 8)
)
complex64, complex128 = COMPLEX = DType("complex64", "c", 8), DType("complex128", "c", 16)
bool_ = DType("bool", "b", 1)
tape = DType("tape", "O", 8)  # what a function keeps for its gradient; users never see one
string = DType("string", "H", 8)
variant = DType("variant", "H", 8)  # a dataset

INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, bool_)  # that compiled code has

_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL + COMPLEX if dtype is not bfloat16}
_BY_SPELLING: dict[Any, DType] = {dtype.name: dtype for dtype in ALL + COMPLEX} | {
    complex: complex128
}
_BY_SPELLING |= {"half": float16, "float": float32, "double": float64, float: float32, int: int32}
_BY_SPELLING |= {"variant": variant} | dict.fromkeys(["string", str, bytes, object], string)


def as_dtype(value: Any) -> DType:
    """Return the `DType` for a NumPy type, a Python type or a name such as "float32"."""
    if isinstance(value, DType):
        return value
    try:
        if isinstance(value, np.dtype):
            if value.kind in "SUTO":
                return string
            return _BY_NUMPY[value if value.isnative else value.newbyteorder()]
        if value in _BY_SPELLING:
            return _BY_SPELLING[value]
        if isinstance(value, type):
            return (
                _BY_NUMPY[np.dtype(value)]
                if value not in (np.bytes_, np.str_, np.object_)
                else string
            )
    except (KeyError, TypeError):
        if getattr(getattr(value, "type", value), "__name__", "") == "bfloat16":
            return bfloat16
    names = ", ".join(dtype.name for dtype in (*ALL, *COMPLEX, string))
    raise TypeError(f"{value!r} is not a supported dtype; use one of {names}")


def is_bfloat16(array: Any) -> builtins.bool:
    """Of the supported types, it is the one that NumPy takes for raw bytes."""
    return array.dtype.kind == "V"  # type: ignore[no-any-return]


def accumulator(dtype: DType) -> DType:
    """The type that sums and products of `dtype` are carried in."""
    return float32 if dtype.is_floating and dtype.size == 2 else dtype
