"""`load`, which tells the formats of models apart."""

from __future__ import annotations

from .._importing.building import Trainable
from .._src.shape.paths import AnyPath, PathLike, as_path
from .description import DESCRIPTION
from .loading import load_own
from .meta_graphs import is_own, load_own_meta
from .model import Model


def is_lite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def format_of(path: AnyPath) -> str:
    """Binary files go by their first bytes, since `.pb` is used for several."""
    suffix = ".meta" if path.name == ".meta" else path.suffix.lower()  # of a prefix such as "run/"
    if not path.is_file():
        is_foreign = not (path / DESCRIPTION).exists() and any(path.glob("saved_model.pb*"))
        return "SavedModel" if is_foreign else "headrace"
    if suffix == ".json":
        return "headrace"
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        return "SavedModel"
    with path.open("rb") as file:
        head = file.read(8)
    if suffix == ".meta" and is_own(path):
        return "headrace graph"
    if is_lite(head) or suffix == ".tflite":
        return "LiteRT"
    if head.startswith(b"PK\x03\x04") or suffix == ".pt2":  # no other format is a zip file
        return "PyTorch"
    if head.startswith(b"\x08") or suffix == ".onnx":  # ONNX starts with its version
        return "ONNX"
    if suffix == ".meta":
        return "MetaGraphDef"
    return "GraphDef" if suffix in (".pb", ".pbtxt") or head.startswith(b"\n") else "ONNX"


def load_any(path: AnyPath, name: str | None, trainable: Trainable) -> Model:
    """`trainable` is for the formats whose weights are not variables already."""
    match format_of(path):
        case "headrace":
            return load_own(path, name)
        case "headrace graph":
            return load_own_meta(path, name)
        case "ONNX":
            from .. import onnx

            return onnx.load(str(path), trainable, name=name)
        case "LiteRT":
            from .._tflite.importer import load_lite

            return load_lite(path.read_bytes(), str(path), name, trainable)
        case "PyTorch":
            from .. import torch

            return torch.load(str(path), trainable, name=name)
        case kind:
            from .._tensorflow.models import load_model

            return load_model(kind, path, name)


def load(path: PathLike, name: str | None = None) -> Model:
    """Add a model to the default graph, in the name scope `name`.

    It is what `save` wrote, or a model in any of the formats of models.md.
    """
    return load_any(as_path(path), name, False)
