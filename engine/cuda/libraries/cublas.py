"""cuBLASLt through ctypes. CuPy has no binding for it, and refuses its own cuBLAS during a capture."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....shape import dtypes
from ....shape.dtypes import DType
from ....shape.symbolic import NotSymbolic, evaluate
from .base import LibraryCall, LibraryError, load_library

WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_BIAS_EPILOGUE = 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENT_A, _ALIGNMENT_B = 1, 3, 5, 6
_REDUCE_IN_COMPUTE_TYPE = 2  # so that a split depth is summed in float32, and in a fixed order
_NOT_SUPPORTED = 15

_SETTER = [c_void_p, c_int, c_void_p, c_size_t]
_SIGNATURES: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "MatmulDescCreate": [c_void_p, c_int, c_int],
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "MatmulPreferenceCreate": [c_void_p],
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}
for _kind in ("MatmulDesc", "MatrixLayout", "MatmulPreference"):
    _SIGNATURES |= {f"{_kind}SetAttribute": _SETTER, f"{_kind}Destroy": [c_void_p]}


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


class Matrices(NamedTuple):
    """How a batch of matrices lies in memory. Strides count elements."""

    is_transposed: bool  # its columns are contiguous, rather than its rows
    leading: int  # the stride of the axis that is not contiguous
    batch_stride: int
    alignment: int  # of every matrix's first element, in bytes


class Problem(NamedTuple):
    """`a @ b`, and perhaps a bias, to row-major results."""

    dtype: DType
    extents: tuple[int, int, int, int]  # the batch, rows, columns and depth
    a: Matrices
    b: Matrices
    has_bias: bool
    allows_tf32: bool

    def at(self, sizes: Sequence[int]) -> Problem:
        """The problem at these values of the step's symbols."""

        def matrices(x: Matrices) -> Matrices:
            leading, between = evaluate(x.leading, sizes), evaluate(x.batch_stride, sizes)
            alignment = math.gcd(x.alignment, between * self.dtype.size)
            return Matrices(x.is_transposed, leading, between, alignment)

        extents: Any = tuple([evaluate(extent, sizes) for extent in self.extents])
        return self._replace(extents=extents, a=matrices(self.a), b=matrices(self.b))


class Cublas:
    def __init__(self) -> None:
        self._dll = ctypes.CDLL(load_library("cublasLt"))
        for name, types in _SIGNATURES.items():
            getattr(self._dll, "cublasLt" + name).argtypes = types  # or pointers are cut to 32 bits
        self.version = str(self._dll.cublasLtGetVersion())
        self.plan = functools.lru_cache(1024)(self._plan)

    @functools.cached_property
    def handle(self) -> c_void_p:
        handle = c_void_p()
        self.call("Create", byref(handle))
        return handle

    def call(self, name: str, *args: Any, allowed: int = 0) -> None:
        status = getattr(self._dll, "cublasLt" + name)(*args)
        if status not in (0, allowed):
            raise LibraryError(f"cublasLt{name} failed with status {status}")

    def _plan(self, problem: Problem) -> Gemm | None:
        gemm = Gemm(self, problem)
        return gemm if gemm.choose_algorithm() else None


class _Descriptor:
    def __init__(self, library: Cublas, kind: str, *args: Any) -> None:
        self._as_parameter_ = c_void_p()
        self._set = functools.partial(library.call, f"{kind}SetAttribute", self._as_parameter_)
        library.call(f"{kind}Create", byref(self._as_parameter_), *args)
        weakref.finalize(self, library.call, f"{kind}Destroy", self._as_parameter_).atexit = False

    def set(self, attribute: int, value: c_int | c_int64 | c_uint64) -> None:
        self._set(attribute, byref(value), ctypes.sizeof(value))


@dataclass(unsafe_hash=True)
class SizedGemm(LibraryCall):
    """A product with symbolic sizes. Its algorithm is chosen when they are bound."""

    library: Cublas
    problem: Problem
    name = "cuBLASLt"

    def __post_init__(self) -> None:
        self.extents, self.has_bias = self.problem.extents, self.problem.has_bias
        self.results = [(self.extents[:3], self.problem.dtype)]
        self.work = math.prod(self.extents) // (1 if self.problem.dtype.size > 2 else 8)

    def at(self, sizes: Sequence[int]) -> LibraryCall:
        try:
            gemm = self.library.plan(self.problem.at(sizes))
        except LibraryError as error:
            raise NotSymbolic(str(error)) from None
        if gemm is None:
            raise NotSymbolic("cuBLASLt has no algorithm for these sizes")
        return gemm


class Gemm(LibraryCall):
    """The library is column-major, so it is asked for the transposed product, b.T @ a.T."""

    name = "cuBLASLt"

    def __init__(self, library: Cublas, problem: Problem) -> None:
        batch, rows, columns, depth = self.extents = problem.extents
        dtype = problem.dtype
        self.results = [((batch, rows, columns), dtype)]
        self.work = batch * rows * columns * depth // (1 if dtype.size > 2 else 8)
        self._library, self.has_bias = library, problem.has_bias
        is_double = dtype is dtypes.float64
        self._one, self._zero = map(c_double if is_double else c_float, (1, 0))
        compute = _COMPUTE_64F if is_double else _COMPUTE_32F
        if problem.allows_tf32 and dtype is dtypes.float32:
            compute = _COMPUTE_TF32
        self._product = _Descriptor(library, "MatmulDesc", compute, int(is_double))
        self._product.set(_TRANSA, c_int(problem.b.is_transposed))
        self._product.set(_TRANSB, c_int(problem.a.is_transposed))
        if problem.has_bias:
            self._product.set(_EPILOGUE, c_int(_BIAS_EPILOGUE))
            self._product.set(_BIAS_POINTER, c_uint64(256))  # the choice goes by its alignment

        def layout(x: Matrices, height: int, width: int) -> _Descriptor:
            sizes = (height, width) if x.is_transposed else (width, height)
            made = _Descriptor(library, "MatrixLayout", _DATA_TYPES[dtype], *sizes, x.leading)
            if batch > 1:
                made.set(_BATCH_COUNT, c_int(batch))
                made.set(_BATCH_STRIDE, c_int64(x.batch_stride))
            return made

        self._b, self._a = layout(problem.b, depth, columns), layout(problem.a, rows, depth)
        self._y = layout(Matrices(False, columns, rows * columns, 256), rows, columns)
        self._preference = _Descriptor(library, "MatmulPreference")
        self._preference.set(_MAX_WORKSPACE, c_uint64(WORKSPACE_BYTES))
        self._preference.set(_REDUCTION_SCHEMES, c_int(_REDUCE_IN_COMPUTE_TYPE))
        self._preference.set(_ALIGNMENT_A, c_int(problem.b.alignment))
        self._preference.set(_ALIGNMENT_B, c_int(problem.a.alignment))
        self._choice = _Heuristic()

    def choose_algorithm(self) -> bool:
        found, layouts = c_int(), (self._b, self._a, self._y, self._y)
        self._library.call(
            "MatmulAlgoGetHeuristic",
            *(self._library.handle, self._product, *layouts, self._preference),
            *(1, byref(self._choice), byref(found)),
            allowed=_NOT_SUPPORTED,
        )
        self.workspace_bytes = self._choice.workspace_bytes
        return found.value > 0 and not self._choice.state

    def enqueue(self, stream: int, addresses: Sequence[int], workspace: int) -> None:
        a, b, *_, y = addresses
        if self.has_bias:
            self._product.set(_BIAS_POINTER, c_uint64(addresses[2]))
        self._library.call(
            "Matmul",
            *(self._library.handle, self._product),
            *(byref(self._one), b, self._b, a, self._a),
            *(byref(self._zero), y, self._y, y, self._y),
            *(byref(self._choice), workspace, self.workspace_bytes, stream),
        )
