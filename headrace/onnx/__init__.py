"""ONNX models in and out. It needs the `onnx` extra."""

from .._src.shape.extras import require as _require

_require("onnx", "onnx", "reading or writing ONNX")

from . import backend  # noqa: E402
from ._export import export  # noqa: E402
from ._import import load  # noqa: E402

__all__ = ["backend", "export", "load"]
