"""Recording work on a stream as a CUDA graph."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

from .gpu import Gpu


@contextlib.contextmanager
def _gc_disabled() -> Iterator[None]:
    """A collection could free device memory or a module, which would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def capture(device: Gpu, enqueue: Callable[[], None]) -> Any:
    main = device.streams[0]
    with _gc_disabled():
        main.begin_capture(device.xp.cuda.runtime.streamCaptureModeThreadLocal)
        try:
            enqueue()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # the streams are unusable until it ends
                main.end_capture()
            raise
        return main.end_capture()
