"""A converter for each of TensorFlow's ops that can be imported. Each module registers its own."""

from . import arrays, control, host, lists, maths, networks, state
from .common import CONVERTERS, RESULTS, Site

__all__ = ["CONVERTERS", "RESULTS", "Site"]
