"""Importing this enters in `OPS` the primitives that `import headrace` leaves until they are wanted."""

from . import beams, bits, combining, decompositions, fourier, scans, searching, special, waiting

__all__ = [
    "beams", "bits", "combining", "decompositions", "fourier", "scans", "searching", "special",
    "waiting",
]  # fmt: skip
