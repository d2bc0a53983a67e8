"""The CPU: NumPy arrays op by op, and generated C when compiled."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from ..building import Build
from ..compiler.schedule import Schedule, Target
from ..options import Options
from ..runtime.device import Code, Device, Peak, check_size
from .core import core
from .emit import TARGET, chain_costs
from .executable import MAX_THREADS, RUNTIME, NativeCode, missing, thread_count
from .panels import packed
from .peak import measure_peak
from .toolchain import get_toolchain


def _threads(options: Options) -> int:
    return min(thread_count(), options.max_threads or MAX_THREADS)


class CpuDevice(Device):
    name = "cpu"
    xp = np
    target = TARGET

    def target_for(self, options: Options) -> Target:
        return dataclasses.replace(TARGET, chains=chain_costs(_threads(options)), pack=packed)

    def empty(self, spec: Spec) -> Array:
        nbytes = math.prod(spec.sizes) * spec.dtype.size
        check_size(nbytes + TARGET.alignment)
        return np.ndarray(spec.sizes, spec.dtype.numpy, self._allocate(nbytes))

    def _allocate(self, nbytes: int) -> Array:
        """Aligned to a cache line, so that no vector load straddles two."""
        block = np.empty(nbytes + TARGET.alignment, np.uint8)
        start = -block.ctypes.data % TARGET.alignment
        return block[start : start + nbytes]

    def check_compiler(self) -> None:
        get_toolchain()

    def peak(self, options: Options) -> Peak:
        return Peak(measure_peak(get_toolchain(), _threads(options)))

    def expect(self, products: Collection[DType]) -> None:
        toolchain = get_toolchain()
        libraries = [RUNTIME, *[core(dtype, toolchain) for dtype in products]]
        Build(toolchain.compiler, (), missing(libraries, toolchain))

    def load(self, schedule: Schedule, options: Options) -> Code:
        return NativeCode(schedule, self, get_toolchain(), _threads(options))
