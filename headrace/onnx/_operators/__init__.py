"""A converter for each ONNX op that is not left to its function body. Each module registers its own."""

from . import (
    arrays,
    control,
    images,
    indexing,
    maths,
    quantization,
    recurrent,
    reductions,
    resizing,
)
from .common import CONVERTERS, Node

__all__ = ["CONVERTERS", "Node"]
