"""Making CuPy's own kernels keep subnormal floats, as compiled steps and the CPU do.

CuPy appends `-ftz=true` to whatever options it is given, and has no switch for that. With it,
`log(softmax([0, -90]))` would be -inf op by op and -90 once hot. CuPy shares its kernels within a
process, so this holds for a script's own CuPy arithmetic too, though not for its RawKernels.
"""

from __future__ import annotations

import functools
import gc
from typing import Any

_flushing_kernels: list[Any] = []  # kept loaded, since a graph of the script's may launch them


class _Unflushed(tuple[Any, ...]):
    """Options that cannot gain the flag. CuPy keys its disk cache by them, so no entry is mixed up."""

    def __add__(self, more: tuple[Any, ...]) -> _Unflushed:
        return _Unflushed(option for option in (*self, *more) if option != "-ftz=true")


@functools.cache
def keep_subnormals(cupy: Any) -> None:
    compiler = cupy.cuda.compiler
    compile = compiler._compile_with_cache_cuda

    def compile_unflushed(source: str, options: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        is_cupys_own = source.startswith("#include <cupy/")
        return compile(source, _Unflushed(options) if is_cupys_own else options, *args, **kwargs)

    compiler._compile_with_cache_cuda = compile_unflushed
    if compiler._empty_file_preprocess_cache:  # it has made kernels already
        _forget_kernels(cupy)


def _forget_kernels(cupy: Any) -> None:
    memos = {cupy.ufunc: "_kernel_memo", cupy.ElementwiseKernel: "_elementwise_kernel_memo"}
    objects = gc.get_objects()
    _flushing_kernels.extend(x for x in objects if type(x) is cupy.cuda.Function)
    for found in objects:
        if type(found) in memos:
            getattr(found, memos[type(found)]).clear()
    cupy.clear_memo()
