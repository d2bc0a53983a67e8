"""A user's own kernel as a routine."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.ir.operand import Operand
from ...graph.ops.custom import CustomOp
from ...shape.dtypes import as_dtype
from ...shape.errors import CompileError
from ...shape.spec import Spec
from ...shape.symbolic import NotSymbolic, evaluate, is_symbolic, present
from ..compiler.c_printer import storage_type
from ..compiler.calls import Routine, call, first_element
from .emit import CudaKernel

# CuPy checks neither the number nor the widths of a kernel's arguments, so the compiler has to.
_SIGNATURE_CHECK = """
namespace headrace_check {
template <class T> struct Kind { static constexpr int value = 2 * sizeof(T); };
template <> struct Kind<float> { static constexpr int value = 9; };
template <> struct Kind<double> { static constexpr int value = 17; };
template <class T> struct Kind<const T> : Kind<T> {};
template <class T> struct Kind<T *> { static constexpr int value = -Kind<T>::value; };
template <int...> struct Kinds {};
template <class F> struct Of;
template <class... P> struct Of<void(P...)> { typedef Kinds<Kind<P>::value...> type; };
template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
static_assert(Same<Of<decltype(::NAME)>::type, Of<void(TYPES)>::type>::value,
              "the kernel NAME must take (TYPES)");
}
"""


class CustomKernel(Routine):
    """The user's `launch` only ever sees numbers, so it is asked again when sizes are bound."""

    name = "custom"

    def __init__(self, op: CustomOp, operands: Sequence[Operand]) -> None:
        specs = op.infer(*[Spec(x.dtype, x.shape) for x in operands])
        self.results = [(spec.sizes, spec.dtype) for spec in specs]
        self._op, self._shapes = op, [x.shape for x in operands] + [spec.sizes for spec in specs]
        shapes = [tuple(map(present, shape)) for shape in self._shapes]
        blocks, threads, scalars = _checked(op, op.launch(*shapes))
        types = [f"const {storage_type(dtype)} *" for dtype in op.input_dtypes]
        types += [f"{storage_type(dtype)} *" for dtype in op.output_dtypes]
        types += [storage_type(as_dtype(scalar.dtype)) for scalar in scalars]
        check = _SIGNATURE_CHECK.replace("TYPES", ", ".join(types)).replace("NAME", op.kernel)
        self.kernel = CudaKernel(op.kernel, op.source + check, blocks, threads, scalars)
        self.extents, self.work = (blocks, threads), 16 * blocks * threads

    def at(self, sizes: Sequence[int]) -> CudaKernel:
        """The kernel with its launch at these values of the step's symbols."""
        if not any(is_symbolic(size) for shape in self._shapes for size in shape):
            return self.kernel
        op, count = self._op, len(self._op.input_dtypes)
        shapes = [tuple(evaluate(size, sizes) for size in shape) for shape in self._shapes]
        try:
            results = op.infer(*map(Spec, op.input_dtypes, shapes))
            blocks, threads, scalars = _checked(op, op.launch(*shapes))
        except Exception as error:  # code for these very sizes will report it
            raise NotSymbolic(f"{op.kernel} refuses these sizes") from error
        has_same_types = list(map(type, scalars)) == list(map(type, self.kernel.scalars))
        if not has_same_types or [y.shape for y in results] != shapes[count:]:
            raise NotSymbolic(f"{op.kernel} takes another form at these sizes")
        return self.kernel._replace(blocks=blocks, threads=threads, scalars=scalars)


def _checked(op: CustomOp, launch: Any) -> tuple[int, int, tuple[Any, ...]]:
    try:
        blocks, threads, scalars = launch
        blocks, threads, scalars = operator.index(blocks), operator.index(threads), tuple(scalars)
        has_widths = all(isinstance(scalar, np.generic) for scalar in scalars)
        if 0 <= blocks < 2**31 and 0 < threads <= 1024 and has_widths:
            return blocks, threads, scalars
    except (TypeError, ValueError):
        pass
    raise CompileError(
        f"the launch of {op.kernel} must be a number of blocks, up to 1024 threads, and a list of "
        f"NumPy scalars such as np.int32(n), but is {launch!r}"
    )


def custom_kernel(op: CustomOp, operands: Sequence[Operand]) -> tuple[Operand, ...]:
    return call(CustomKernel(op, operands), *map(first_element, operands))
