"""Hand-written CUDA building blocks, and their build with NVRTC, which needs no GPU."""

import functools
from pathlib import Path


@functools.cache
def header(name: str) -> str:
    """The text of one of the headers in this folder."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
