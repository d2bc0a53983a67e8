"""Which ops go to library.h on the CPU, and with what arguments. LAPACK is SciPy's."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...graph.forking import between_forks
from ...graph.ir.expr import Load
from ...graph.ir.operand import Operand, Requirement, Shape, full
from ...graph.ops import decompositions as kinds
from ...graph.ops.elementwise import converted
from ...graph.ops.pointwise import ABS, EQUAL, LOG, SIGN
from ...graph.ops.products import swapped
from ...graph.ops.reductions import Prod, Sum
from ...graph.ops.sequences import ArgSort
from ...graph.ops.shapes import iota
from ...graph.ops.views import Transpose
from ...graph.primitive import Primitive
from ...shape import dtypes
from ...shape.dtypes import DType
from ..compiler.c_printer import storage_type
from ..compiler.calls import Routine, call, first_element
from ..compiler.loop_ir import Nest
from .functions import KERNEL_BYTES, CKernel, Function
from .toolchain import Toolchain

_INCLUDE = '#include "library.h"\n'


def why_not_routed(primitive: Primitive) -> str | None:
    if isinstance(primitive, kinds.Factoring) and not importlib.util.find_spec("scipy"):
        return 'it needs SciPy\'s LAPACK; run `pip install "headrace[linalg]"`'
    return None if isinstance(primitive, ArgSort | kinds.Factoring) else primitive.why_not_lowered


@functools.cache
@between_forks  # a child could never finish an import that another thread had begun
def _address(name: str) -> int:
    module = importlib.import_module(
        f"scipy.linalg.cython_{'blas' if 'trsm' in name else 'lapack'}"
    )
    capsule, python = ctypes.py_object(module.__pyx_capi__[name]), ctypes.pythonapi
    name_of, pointer_of = python["PyCapsule_GetName"], python["PyCapsule_GetPointer"]
    name_of.restype, pointer_of.restype = ctypes.c_char_p, ctypes.c_void_p
    return int(pointer_of(capsule, ctypes.c_char_p(name_of(capsule))))


@dataclass(eq=False)
class LibraryCall(Routine):
    """One of the header's kernels. Its arguments are LAPACK's `routines`, `extents`, and its arrays."""

    name: str
    dtype: DType
    routines: Sequence[str]
    extents: tuple[int, ...]
    units: int
    results: Sequence[tuple[Shape, DType]]
    work: int

    def kernel(self, nest: Nest, toolchain: Toolchain) -> CKernel:
        macros = f"#define T {storage_type(self.dtype)}\n#define SCRATCH_BYTES {KERNEL_BYTES}\n"
        function = Function(
            self.name, macros + _INCLUDE, is_library=True, calls_lapack=bool(self.routines)
        )
        addresses = [_address({4: "s", 8: "d"}[self.dtype.size] + x) for x in self.routines]
        operands = [x.source for x in nest.statements[0].value.args if isinstance(x, Load)]
        arrays = [*operands, *[statement.target for statement in nest.statements]]
        return CKernel(function, [*addresses, *self.extents, *arrays], self.units, self.work)


def _lapack(
    name: str, routines: str, extents: Sequence[int], shapes: Sequence[Shape], *operands: Operand
) -> list[Operand]:
    """`shapes` are those of one matrix's results. The empty one is whether it went well."""
    (*batch, rows, _), dtype = operands[0].shape, operands[0].dtype
    results = [((*batch, *shape), dtype if shape else dtypes.bool_) for shape in shapes]
    if not operands[-1].size:  # which LAPACK refuses
        return [_identity(shape, kind) for shape, kind in results]
    work, units = operands[-1].size * (rows + 16) // 4, math.prod(batch)
    routine = LibraryCall(name, dtype, routines.split(), tuple(extents), units, results, work)
    return list(call(routine, *map(first_element, operands)))


def _identity(shape: Shape, dtype: DType) -> Operand:
    if dtype.is_bool or not math.prod(shape):
        return full(shape, 1, dtype)
    places = iota(shape[-1])
    return converted(EQUAL.lower(places, places.reshape((shape[-1], 1))), dtype).broadcast(shape)


def _argsort(kind: ArgSort, x: Operand) -> Operand:
    if not x.size:
        return full(x.shape, 0, dtypes.int32)
    order = list(range(len(x.shape)))
    order[kind.axis], order[-1] = order[-1], order[kind.axis]
    turn = Transpose(tuple(order))
    keys = turn.lower(converted(x, dtypes.accumulator(x.dtype)))
    *batch, length = keys.shape
    results = [(keys.shape, dtypes.int32)] * 2
    extents, units = (length, int(kind.descending)), math.prod(batch)
    routine = LibraryCall("argsort", keys.dtype, (), extents, units, results, 40 * x.size)
    return turn.lower(call(routine, first_element(keys))[0])


def _factors(kind: kinds.Factoring, a: Operand, *rest: Operand) -> Sequence[Operand]:
    """The results, and then for each matrix whether it could be factored."""
    m, n = a.shape[-2:]
    match kind:
        case kinds.Cholesky():
            return _lapack("cholesky", "potrf", [n], [(n, n), ()], a)
        case kinds.TriangularSolve():
            extents = n, rest[0].shape[-1], int(kind.is_lower), int(kind.adjoint)
            return _lapack("triangular_solve", "trsm", extents, [extents[:2], ()], a, *rest)
        case kinds.MatrixSolve():
            sizes = n, rest[0].shape[-1]
            x, holds = _lapack("solve", "gesv", sizes, [sizes[::-1], ()], *map(swapped, (a, *rest)))
            return swapped(x), holds
        case kinds.LogMatrixDeterminant():
            pivots, holds = _lapack("pivots", "getrf", [n], [(n,), ()], swapped(a))
            logarithm = Sum((-1,)).lower(LOG.lower(ABS.lower(pivots)))
            return Prod((-1,)).lower(SIGN.lower(pivots)), logarithm, holds
        case kinds.SelfAdjointEig():
            values, vectors, holds = _lapack("eigh", "syevd", [n], [(n,), (n, n), ()], swapped(a))
            return values, swapped(vectors), holds
        case kinds.Qr():
            inner = m if kind.full_matrices else min(m, n)
            shapes = (inner, m), (n, inner), ()
            q, r, holds = _lapack("qr", "geqrf orgqr", [m, n, inner], shapes, swapped(a))
            return swapped(q), swapped(r), holds
    assert isinstance(kind, kinds.Svd)
    left, right = (m, n) if kind.full_matrices else (min(m, n),) * 2
    parts, numbers = ((min(m, n),), (left, m), (n, right), ()), (m, n, int(kind.full_matrices))
    s, u, v, holds = _lapack("svd", "gesdd", numbers, parts, swapped(a))
    return s, swapped(u), v, holds


def route(primitive: Primitive, operands: Sequence[Operand]) -> Any:
    if isinstance(primitive, ArgSort):
        return _argsort(primitive, *operands)
    if isinstance(primitive, kinds.Factoring):
        *results, holds = _factors(primitive, *operands)
        return *results, Requirement(holds, primitive.failure)
    return None
