"""Where a session's arrays live and its kernels run."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...graph.ops.collectives import Collective
from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from ..compiler.schedule import Schedule, Target
from ..options import Options
from .mpi import world

_T = TypeVar("_T")


class StepFailed(Exception):
    """A run-time check failed in compiled code. `code` is its place in `Schedule.checks`."""

    def __init__(self, code: int, step: int = 0) -> None:
        self.code, self.step = code, step


class Peak(NamedTuple):
    """The most that a device does in a second."""

    operations: float  # in float32, where a multiply-add counts twice
    nbytes: float = float("inf")  # a CPU's caches have no one rate


def check_size(nbytes: int) -> None:
    """CuPy multiplies sizes unchecked, so a huge array could come out empty."""
    if nbytes > sys.maxsize:
        raise MemoryError("no machine has that much")


class Code:
    """A schedule's kernels, which are built in the background. Dropping it unloads them."""

    schedule: Schedule
    sources: Mapping[str, str]  # by file name
    nbytes: int  # with its constants
    is_bound = False  # at least once
    waiting_runs = 0  # that are still to be taken without it

    @property
    def failure(self) -> BaseException | None:
        """Why its build has failed, if that is known by now."""
        return None

    def keeps_waiting(self) -> bool:
        """Whether the present run is one of those."""
        self.waiting_runs -= (waits := self.waiting_runs > 0)
        return waits

    def bind(self, sizes: Sequence[int], inputs: Sequence[Array]) -> Executable:
        """Wait for the build, and bind it to the variables and constants among `inputs`.

        `sizes` are the values of its symbols, and must satisfy the scope's guards.
        """
        raise NotImplementedError


class Executable:
    """Code that is bound to addresses and sizes."""

    nbytes: (
        int  # what it keeps to itself, which leaves out its code and the device's shared scratch
    )
    code: Code
    schedule: Schedule  # at the sizes that it is bound to

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """Run one step on a region's inputs. The results belong to the caller."""
        raise NotImplementedError

    def timed(self, inputs: Sequence[Array], seconds: list[float]) -> list[Array]:
        """Run one step with its kernels one at a time, and add each one's time to `seconds`."""
        raise NotImplementedError

    def run_ahead(self, stacks: Sequence[Array], results: Sequence[Array], steps: range) -> bool:
        """Run `steps` on those entries of the stacks, if that beats one call for each. Says if it did."""
        return False


class Device:
    """One session's use of a device. The session's lock guards it.

    A value on its way between nodes may be a host array or a device array. Whoever reads it asks
    for the kind that it needs.
    """

    name: str
    xp: Any
    target: Target

    def __init__(self) -> None:
        self._scratch: Array = None

    def target_for(self, options: Options) -> Target:
        """The target, with whatever a step's options change."""
        return self.target

    def call(self, function: Callable[..., _T], *args: Any) -> _T:
        """Call `function` with this device and its stream current."""
        return function(*args)

    def synchronize(self) -> None:
        """Wait for all work so far."""

    def upload(self, value: Array) -> Array:
        return value

    def download(self, value: Array) -> Array:
        return value

    def stage(self, value: Array) -> Array:
        """Upload an input ahead of its step. Any thread may, without the session's lock."""
        return value

    def xp_for(self, dtype: DType) -> Any:
        return np if dtype.is_host_only else self.xp

    def borrow(self, value: Any) -> Array:
        """Another library's GPU array, as one that a run can read."""
        return np.from_dlpack(value, device="cpu")

    def return_borrowed(self) -> None:
        """Wait until the caller may change or free what was borrowed."""

    def hand_over(self, values: Sequence[Array]) -> list[Array]:
        """Results as device arrays that the caller can use at once."""
        return list(values)

    def empty(self, spec: Spec) -> Array:
        check_size(spec.nbytes)
        return self.xp.empty(spec.shape, spec.dtype.numpy)

    def scratch(self, nbytes: int) -> Array:
        """Bytes for the duration of a step. Steps run one at a time, so they all share them."""
        if self._scratch is None or self._scratch.size < nbytes:
            check_size(2 * nbytes)
            # Older steps keep their smaller block; growing by a quarter bounds the sum of those.
            least = 0 if self._scratch is None else self._scratch.size * 5 // 4
            self._scratch = None
            with contextlib.suppress(MemoryError):
                self._scratch = self._allocate(least) if least > nbytes else None
            if self._scratch is None:
                self._scratch = self._allocate(max(nbytes, 1))
        return self._scratch

    def _allocate(self, nbytes: int) -> Array:
        return self.xp.empty(nbytes, np.uint8)

    def connect(self) -> None:
        """Get ready for collectives, as all ranks are doing now."""

    def exchange(self, collective: Collective, x: Array, y: Array) -> None:
        """Run a collective from one vector into another."""
        world.exchange(collective, x, y)

    def check_compiler(self) -> None:
        """Raise CompileError if no kernel at all can be compiled for this device."""
        raise NotImplementedError

    def peak(self, options: Options) -> Peak:
        raise NotImplementedError

    def expect(self, products: Collection[DType]) -> None:
        """Start to build what any step with products of these types will need."""

    def load(self, schedule: Schedule, options: Options) -> Code:
        """Generate a schedule's kernels, and start to build them."""
        raise NotImplementedError
