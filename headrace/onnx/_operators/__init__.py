"""A converter for each ONNX op that is not left to its function body. Each module registers its own."""

from . import (
    arrays,
    boxes,
    control,
    decoding,
    distinct,
    features,
    images,
    indexing,
    maths,
    optimizers,
    packed,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    signals,
    text,
    trees,
    unfolding,
)
from .common import CONVERTERS, OLDER_OPSETS, Node

__all__ = ["CONVERTERS", "OLDER_OPSETS", "Node"]
