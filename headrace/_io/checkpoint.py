"""Our own checkpoint files. docs/checkpoints.md describes the format."""

from __future__ import annotations

import importlib
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import safetensors
import safetensors.numpy

from .._src.shape.dtypes import DType, as_dtype, complex64, complex128
from .._src.shape.errors import DataLossError, NotFoundError, UnimplementedError
from .._src.shape.paths import AnyPath, PathLike, as_path, on_disk, spelled_out
from .._src.shape.spec import Array
from .atomic import replacing

FORMAT, VERSION, SUFFIX = "headrace checkpoint", 1, ".safetensors"
_SEAL = "header_crc32"
_TYPES = {  # NumPy's names, by those of safetensors
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class DamagedOrNewer(DataLossError, UnimplementedError):
    """A file of a higher version fails its checksum, which that version may reckon in another way."""

    @classmethod
    def of(cls, problem: str) -> DamagedOrNewer:
        return cls(None, None, f"{problem}, or is damaged")


def file_of(prefix: PathLike | AnyPath) -> AnyPath:
    return as_path(spelled_out(prefix).removesuffix(SUFFIX) + SUFFIX)


def _checksum(value: Array) -> int:
    return zlib.crc32(value.reshape(-1).view(np.uint8))


def _seal(metadata: Mapping[str, str], tensors: Mapping[str, tuple[Any, Sequence[int]]]) -> str:
    """The checksum of the header: the other metadata, and each tensor's dtype and shape."""
    rest = {key: value for key, value in metadata.items() if key != _SEAL}
    return str(zlib.crc32(json.dumps([rest, tensors], sort_keys=True).encode()))


def write_arrays(
    path: AnyPath, values: Mapping[str, Array], hidden: Mapping[str, Array], **notes: str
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
    metadata[_SEAL] = _seal(metadata, {name: (x.dtype.name, x.shape) for name, x in values.items()})
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(dict(values), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


class Checkpoint:
    """An open checkpoint, or any other safetensors file."""

    def __init__(self, path: AnyPath) -> None:
        self.path = path
        if not path.is_file():
            raise NotFoundError(None, None, f"there is no checkpoint {path}")
        try:
            with on_disk(path) as local:
                self._file = cast(Any, safetensors.safe_open(local, "np"))
            metadata = self._file.metadata() or {}
            names = self._file.keys()
            slices = {name: self._file.get_slice(name) for name in names}
            found = {name: (_TYPES.get(x.get_dtype()), x.get_shape()) for name, x in slices.items()}
            is_intact = _SEAL not in metadata or metadata[_SEAL] == _seal(metadata, found)
            ours = metadata if metadata.get("format") == FORMAT else {}
            if int(ours.get("version", VERSION)) > VERSION:
                problem = f"{path} has format version {ours['version']}, and needs a newer headrace"
                raise (
                    UnimplementedError(None, None, problem)
                    if is_intact
                    else DamagedOrNewer.of(problem)
                )
            if not is_intact:
                raise ValueError("its header fails its checksum")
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
        self.shapes: dict[str, list[int]] = {
            name: shape[: -1 if name in self._pairs else None] for name, (_, shape) in found.items()
        }

    def dtype(self, name: str) -> DType:
        code = self._file.get_slice(name).get_dtype()
        if name in self._pairs:
            return complex128 if code == "F64" else complex64
        if code not in _TYPES:
            problem = f"headrace cannot read '{name}' in {self.path}, which has the dtype {code}"
            raise UnimplementedError(None, None, f"{problem}; convert it to float32 or bfloat16")
        return as_dtype(_TYPES[code])

    def read(self, name: str) -> Array:
        if name not in self.shapes:
            raise NotFoundError(None, None, f"{self.path} has no variable '{name}'")
        if self.dtype(name).name == "bfloat16":
            importlib.import_module("ml_dtypes")  # it teaches NumPy that type
        value = self._file.get_tensor(name)
        if name in self._checksums and _checksum(value) != self._checksums[name]:
            raise DataLossError(None, None, f"{self.path} is damaged: '{name}' fails its checksum")
        return (
            value.view(self.dtype(name).numpy).reshape(self.shapes[name])
            if name in self._pairs
            else value
        )
