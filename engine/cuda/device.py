"""The CUDA back end's device: a GPU, with the routes that have passed their self-checks."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

from ...shape.errors import CompileError
from ..compiler.schedule import Schedule
from ..fallback import warn_once
from ..options import Options
from ..runtime.device import Code
from . import selfcheck
from .executable import CudaCode, loading
from .gpu import Gpu
from .libraries.base import LibraryError
from .libraries.cublas import Cublas
from .libraries.cudnn import Cudnn
from .routes import Router

# Each route that is not plain generated code, with the library that serves it.
LIBRARIES: dict[str, Any] = {
    "cuBLASLt": Cublas,
    "cuDNN convolution": Cudnn,
    "cuDNN attention": Cudnn,
    "attention": object,  # our own kernel
    "tensor cores": object,  # likewise
}
# Ways of using generated code, each with what happens without it.
FEATURES = {
    "chain fusion": "its kernels are launched apart",
    "mapped memory": "results are copied to the host",
}
_FIRST_WITH_MMA = 80  # the architecture that has the instructions of mma.cuh


class CudaDevice(Gpu):
    def __init__(self, number: int, options: Options | None = None) -> None:
        options = options or Options()
        super().__init__(number, options.streams)
        self._may_capture = options.capture
        me = weakref.proxy(self)  # a cycle would keep the scratch until a collection
        router = Router(lambda *asked: me.call(me.library, *asked), options.precision == "tf32")
        self.target = dataclasses.replace(
            self.target,
            route=router,
            may_chain=lambda: me.call(me.passes, "chain fusion"),
            tensor_cores=router.tensor_cores,
        )

    def _captures(self) -> bool:
        """Whether steps are captured. Raises CompileError if not even plain launches work."""
        if problem := selfcheck.fault(self, "launch", False):
            raise CompileError(
                f"generated kernels failed their self-check on {self.name}: {problem}"
            )
        if self._may_capture and (problem := selfcheck.fault(self, "capture", True)):
            warn_once(
                "capture",
                f"CUDA graph capture failed its self-check on {self.name} ({problem}), "
                "so kernels are launched one by one",
            )
        return self._may_capture and not problem

    def passes(self, route: str) -> bool:
        """Whether one of `FEATURES` works. If not, a warning says so."""
        if problem := selfcheck.fault(self, route, self._captures()):
            failure = f"{route} failed its self-check on {self.name} ({problem})"
            warn_once(route, f"{failure}, so {FEATURES[route]}")
        return not problem

    def library(self, route: str, *precisions: str) -> Any:
        """What serves a route in these precisions, by default in all, or None after a warning."""
        kind = LIBRARIES[route]
        try:
            if route == "tensor cores" and int(self.arch.removeprefix("sm_")) < _FIRST_WITH_MMA:
                raise LibraryError(
                    f"they need sm_{_FIRST_WITH_MMA}, and {self.name} is {self.arch}"
                )
            library = self._libraries[kind] = self._libraries.get(kind) or kind()
            for precision in precisions or selfcheck.CASES[route].precisions:
                if problem := selfcheck.fault(self, route, self._captures(), library, precision):
                    where = f"in {precision} on {self.name}"
                    raise LibraryError(f"it failed its self-check {where}: {problem}")
        except LibraryError as error:
            message = f"generated kernels stand in for {route}, because {error}"
            warn_once(message, message)
            return None
        return library

    def load(self, schedule: Schedule, options: Options) -> Code:
        captures = self._captures()
        with loading(self):
            return CudaCode(schedule, self, captures, lambda: self.passes("mapped memory"))
