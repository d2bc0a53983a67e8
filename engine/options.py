"""`Options`: all that a session was opened with."""

from dataclasses import dataclass
from pathlib import Path

from ..shape import dtypes

# Each precision, with the type that it narrows products to.
PRECISIONS = {
    "float32": None,
    "tf32": None,
    "mixed_bfloat16": dtypes.bfloat16,
    "mixed_float16": dtypes.float16,
}


@dataclass(frozen=True)
class Options:
    compile: str = "auto"
    precision: str = "float32"
    check: str = "off"  # which of HEADRACE_CHECK's aids is on
    dump: Path | None = None
    streams: int = 4
    capture: bool = True
    max_threads: int | None = None
    lane: int = (
        0  # of an input pipeline's parallel calls, which must not draw the same random values
    )
