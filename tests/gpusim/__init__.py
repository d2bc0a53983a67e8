"""A simulated GPU: a stand-in for the parts of CuPy, cuBLASLt, cuDNN and NCCL that headrace uses.

Kernels run their real CUDA source, built by g++, with a fiber for each thread. Streams are queues
that run late and in a seeded random order. Every access is observed from the running kernel, and a
race or an access out of bounds raises `Fault`. Simulated runs say nothing about speed.
"""

import contextlib
import functools
import sys
from types import ModuleType

from . import arrays, cublas, cudnn, modules, nccl, streams
from .machine import Fault, machine

__all__ = ["Fault", "installed", "machine", "stand_ins"]


def stand_ins():
    """The names that each simulated module provides."""
    return {
        "cupy": {**arrays.FUNCTIONS, "ndarray": arrays.ndarray},
        "cupy.linalg": arrays.LINALG,
        "cupy.fft": arrays.FFT,
        "cupyx": {"errstate": arrays.errstate},
        "cupy.cuda": {
            "Device": streams.Device,
            "Event": streams.Event,
            "Graph": streams.Graph,
            "MemoryPointer": arrays.MemoryPointer,
            "Module": modules.Module,
            "PinnedMemory": streams.PinnedMemory,
            "PinnedMemoryPointer": streams.PinnedMemoryPointer,
            "Stream": streams.Stream,
            "get_current_stream": streams.current_stream,
            "get_elapsed_time": streams.get_elapsed_time,
        },
        "cupy.cuda.compiler": {
            "_compile_with_cache_cuda": None,
            "_empty_file_preprocess_cache": {},
        },
        "cupy.cuda.runtime": streams.RUNTIME,
        "cupy.cuda.driver": {"CUDADriverError": modules.CUDADriverError},
        "cupy.cuda.nvrtc": modules.NVRTC,
        "cupy.cuda.nccl": nccl.API,
        "cuda.pathfinder": {"load_nvidia_dynamic_lib": cublas.load_nvidia_dynamic_lib},
        "cudnn": cudnn.API,
    }


@functools.cache
def _modules():
    made = {}
    for name, members in stand_ins().items():
        made[name] = ModuleType(name)
        vars(made[name]).update(members, __path__=[])
        for member in members.values():  # errors are told by where they are defined
            if isinstance(member, type) and issubclass(member, Exception):
                member.__module__ = name
        parent, _, child = name.rpartition(".")
        if parent in made:
            setattr(made[parent], child, made[name])
    return made


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the simulator. On leaving, pending work runs, so its faults show."""
    before = {name: sys.modules.get(name) for name in _modules()}
    sys.modules.update(_modules())
    try:
        yield machine
        machine.finish()
    finally:
        for name, module in before.items():
            del sys.modules[name]
            if module is not None:
                sys.modules[name] = module


def launcher():
    """The arguments of Python that run a script or a module on the simulator."""
    return "-m", __name__
