"""Importing this enters in `OPS` the primitives that `import headrace` leaves until they are wanted."""

from . import beams, bits, combining, reinterpreting, scans, searching, special

__all__ = ["beams", "bits", "combining", "reinterpreting", "scans", "searching", "special"]
