"""The converters of ATen's ops. Importing a module here enters its own in the table."""

from . import (
    creation,
    images,
    indexing,
    layers,
    losses,
    pointwise,
    recurrent,
    reductions,
    scalars,
    views,
)
from .common import VIEWS, converter_of, is_in_place

__all__ = ["VIEWS", "converter_of", "is_in_place"]
