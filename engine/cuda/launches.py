"""A schedule's launches, as functions that put each one on a stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...cuda_kernels import nvrtc
from ...graph.ir.expr import Load, Source
from ...shape.symbolic import Scope, evaluate
from ..building import Build, Compiler
from ..compiler.loop_ir import Nest
from ..compiler.schedule import Launch
from .custom import CustomKernel
from .emit import CudaKernel, emit
from .gpu import Gpu
from .libraries.base import LibraryCall

Enqueue = Callable[[Any], None]
Bind = Callable[[Launch, Mapping[Source, int]], Enqueue]


def library_call(launch: Launch) -> LibraryCall | None:
    routine = launch.nests[0].routine
    return routine if isinstance(routine, LibraryCall) else None


def kernel_of(launch: Launch, scope: Scope | None = None) -> CudaKernel | None:
    routine = launch.nests[0].routine
    if isinstance(routine, CustomKernel):
        return routine.kernel
    return None if library_call(launch) else emit(launch, scope)


class Launches:
    """Compiles and loads every kernel. A module is unloaded with the last of its kernels."""

    def __init__(self, launches: Sequence[Launch], device: Gpu, scope: Scope | None = None) -> None:
        self._launches = launches
        self._kernels = [kernel_of(launch, scope) for launch in launches]
        pairs = list(zip(launches, self._kernels, strict=True))
        ours = {x.source: x.name for launch, x in pairs if x and launch.kind != CustomKernel.name}
        # Users' sources are built apart, since their names may clash.
        theirs = {x.source: x.name for x in self._kernels if x and x.source not in ours}
        self._names, self._xp = ours | theirs, device.xp
        self.source = "\n".join(self._names)
        self._units = {x: nvrtc.translation_unit([x], ("ptx.cuh", "scalar.h")) for x in theirs}
        compile = functools.partial(nvrtc.compile_cubin, arch=device.arch)
        head = nvrtc.translation_unit([])
        compiler = Compiler(nvrtc.toolchain(device.arch), (".cu", ".cubin"), head, compile)
        self._build = Build(compiler, ours, self._units.values())

    @functools.cached_property
    def _loaded(self) -> dict[str, Any]:
        paths, modules = self._build.wait(), {}
        for path in set(paths.values()):
            modules[path] = self._xp.cuda.Module()  # a RawModule would stay for the whole process
            modules[path].load_file(str(path))
        return {
            source: modules[paths[self._units.get(source, source)]].get_function(name)
            for source, name in self._names.items()
        }

    def binder(self, workspaces: Sequence[int], sizes: Sequence[int]) -> Bind:
        """A function that gives one of the launches its addresses. Each stream has a workspace."""
        loaded = self._loaded
        sized: dict[int, tuple[CudaKernel | None, LibraryCall | None]] = {}
        for launch, kernel in zip(self._launches, self._kernels, strict=True):
            if isinstance(custom := launch.nests[0].routine, CustomKernel):
                kernel = custom.at(sizes)
            elif kernel:
                scalars = (*kernel.scalars, *[np.int64(evaluate(x, sizes)) for x in kernel.sizes])
                kernel = kernel._replace(blocks=evaluate(kernel.blocks, sizes), scalars=scalars)
            routine = library_call(launch)
            sized[id(launch)] = kernel, routine and routine.at(sizes)

        def bind(launch: Launch, addresses: Mapping[Source, int]) -> Enqueue:
            kernel, routine = sized[id(launch)]
            if launch.kind == CustomKernel.name or kernel is None:
                pointers = _routine_arguments(launch.nests[0], addresses, sizes)
            else:
                pointers = [addresses[array] for array in launch.arrays]
            if routine:
                return functools.partial(_call, routine, pointers, workspaces[launch.stream])
            assert kernel
            arguments = (*map(np.uint64, pointers), *kernel.scalars)
            return functools.partial(_launch, loaded[kernel.source], kernel, arguments)

        return bind


def _routine_arguments(
    nest: Nest, addresses: Mapping[Source, int], sizes: Sequence[int]
) -> list[int]:
    operands = [x for x in nest.statements[0].value.args if isinstance(x, Load)]
    starts = [
        addresses[x.source] + evaluate(x.index.constant, sizes) * x.dtype.size for x in operands
    ]
    return starts + [addresses[statement.target] for statement in nest.statements]


def _call(routine: LibraryCall, pointers: Sequence[int], workspace: int, stream: Any) -> None:
    routine.enqueue(stream.ptr, pointers, workspace)


def _launch(function: Any, kernel: CudaKernel, arguments: tuple[Any, ...], stream: Any) -> None:
    if kernel.blocks:  # CuPy would make it one
        function((kernel.blocks,), (kernel.threads,), arguments, stream=stream)
