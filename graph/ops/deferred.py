"""Importing this enters in `OPS` the primitives that `import headrace` leaves until they are wanted."""

from . import beams as beams
from . import bits as bits
from . import combining as combining
from . import decompositions as decompositions
from . import fourier as fourier
from . import reinterpreting as reinterpreting
from . import scans as scans
from . import searching as searching
from . import special as special
