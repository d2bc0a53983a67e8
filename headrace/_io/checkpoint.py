"""Our own checkpoint files. docs/checkpoints.md describes the format."""

from __future__ import annotations

import importlib
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors
import safetensors.numpy

from .._src.shape.dtypes import DType, as_dtype, complex64, complex128
from .._src.shape.errors import DataLossError, NotFoundError, UnimplementedError
from .._src.shape.spec import Array
from .atomic import replacing

FORMAT, VERSION, SUFFIX = "headrace checkpoint", 1, ".safetensors"
_TYPE_NAMES = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}
PathLike = str | os.PathLike[str]


def file_of(prefix: PathLike) -> Path:
    return Path(os.fspath(prefix).removesuffix(SUFFIX) + SUFFIX)


def _checksum(value: Array) -> int:
    return zlib.crc32(value.reshape(-1).view(np.uint8))


def write_arrays(
    path: Path, values: Mapping[str, Array], hidden: Mapping[str, Array], **notes: str
) -> None:
    if "__metadata__" in values:
        raise ValueError("safetensors keeps the name '__metadata__' for itself")
    pairs = [name for name, value in values.items() if value.dtype.kind == "c"]
    if pairs:  # safetensors has no complex128, so each is stored as reals with a last axis of 2
        values = {**values, **{x: np.stack([values[x].real, values[x].imag], -1) for x in pairs}}
        notes["complex"] = json.dumps(pairs)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "crc32": json.dumps({name: _checksum(value) for name, value in values.items()}),
        "hidden": json.dumps({name: [x.dtype.name, x.item()] for name, x in hidden.items()}),
        **notes,
    }
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(dict(values), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


class Checkpoint:
    """An open checkpoint, or any other safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise NotFoundError(None, None, f"there is no checkpoint {path}")
        try:
            self._file = cast(Any, safetensors.safe_open(path, "np"))
            metadata = self._file.metadata() or {}
            ours = metadata if metadata.get("format") == FORMAT else {}
            if int(ours.get("version", VERSION)) > VERSION:
                problem = f"{path} has format version {ours['version']}, and needs a newer headrace"
                raise UnimplementedError(None, None, problem)
            self.supersedes: str | None = ours.get("supersedes")
            self._checksums = dict(json.loads(ours.get("crc32", "{}")))
            self._pairs = set(json.loads(ours.get("complex", "[]")))
            hidden = json.loads(ours.get("hidden", "{}"))
            self.hidden = {name: np.dtype(kind).type(x) for name, (kind, x) in hidden.items()}
        except (
            safetensors.SafetensorError,
            AttributeError,
            OverflowError,
            TypeError,
            ValueError,
        ) as error:
            raise DataLossError(
                None, None, f"{path} is damaged, or is no checkpoint: {error}"
            ) from None
        names = self._file.keys()
        self.shapes: dict[str, list[int]] = {
            name: self._file.get_slice(name).get_shape()[: -1 if name in self._pairs else None]
            for name in names
        }

    def dtype(self, name: str) -> DType:
        code = self._file.get_slice(name).get_dtype()
        if name in self._pairs:
            return complex128 if code == "F64" else complex64
        return as_dtype(re.sub(r"^[A-Z]+", lambda kind: _TYPE_NAMES.get(kind[0], kind[0]), code))

    def read(self, name: str) -> Array:
        if name not in self.shapes:
            raise NotFoundError(None, None, f"{self.path} has no variable '{name}'")
        if self._file.get_slice(name).get_dtype() == "BF16":
            importlib.import_module("ml_dtypes")  # it teaches NumPy that type
        value = self._file.get_tensor(name)
        if name in self._checksums and _checksum(value) != self._checksums[name]:
            raise DataLossError(None, None, f"{self.path} is damaged: '{name}' fails its checksum")
        return (
            value.view(self.dtype(name).numpy).reshape(self.shapes[name])
            if name in self._pairs
            else value
        )
