"""Checkpoints on disk. docs/checkpoints.md describes the format."""

from __future__ import annotations

import importlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import safetensors
import safetensors.numpy

from .._src.shape.errors import DataLossError, NotFoundError, UnimplementedError
from .._src.shape.spec import Array
from .atomic import replacing

FORMAT, VERSION, SUFFIX = "headrace checkpoint", 1, ".safetensors"
_STATE_LINE = re.compile(r'\s*(model_checkpoint_path|all_model_checkpoint_paths)\s*:\s*(".*")\s*')
PathLike = str | os.PathLike[str]


def file_of(prefix: PathLike) -> Path:
    return Path(os.fspath(prefix).removesuffix(SUFFIX) + SUFFIX)


def _checksum(value: Array) -> int:
    return zlib.crc32(value.reshape(-1).view(np.uint8))


def write_checkpoint(
    prefix: PathLike, values: Mapping[str, Array], hidden: Mapping[str, Array]
) -> None:
    if "__metadata__" in values:
        raise ValueError("safetensors keeps the name '__metadata__' for itself")
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "crc32": json.dumps({name: _checksum(value) for name, value in values.items()}),
        "hidden": json.dumps({name: [x.dtype.name, x.item()] for name, x in hidden.items()}),
    }
    with replacing(file_of(prefix)) as temporary:
        try:
            safetensors.numpy.save_file(dict(values), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {file_of(prefix)}: {error}") from None


class Checkpoint:
    """An open checkpoint, or any other safetensors file."""

    def __init__(self, prefix: PathLike) -> None:
        self.path = path = file_of(prefix)
        if not path.is_file():
            is_foreign = Path(f"{os.fspath(prefix)}.index").exists()
            hint = "; headrace cannot read TensorFlow's own checkpoints" if is_foreign else ""
            raise NotFoundError(None, None, f"there is no checkpoint {path}{hint}")
        try:
            self._file = cast(Any, safetensors.safe_open(path, "np"))
            metadata = self._file.metadata() or {}
            ours = metadata if metadata.get("format") == FORMAT else {}
            if int(ours.get("version", VERSION)) > VERSION:
                problem = f"{path} has format version {ours['version']}, and needs a newer headrace"
                raise UnimplementedError(None, None, problem)
            self._checksums = dict(json.loads(ours.get("crc32", "{}")))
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
            name: self._file.get_slice(name).get_shape() for name in names
        }

    def read(self, name: str) -> Array:
        if name not in self.shapes:
            raise NotFoundError(None, None, f"{self.path} has no variable '{name}'")
        if self._file.get_slice(name).get_dtype() == "BF16":
            importlib.import_module("ml_dtypes")  # it teaches NumPy that type
        value = self._file.get_tensor(name)
        if name in self._checksums and _checksum(value) != self._checksums[name]:
            raise DataLossError(None, None, f"{self.path} is damaged: '{name}' fails its checksum")
        return value


class CheckpointState(NamedTuple):
    """The prefix of a folder's newest checkpoint, and those of all that are kept, oldest first."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: Sequence[str]


def write_state(path: Path, prefixes: Iterable[str]) -> None:
    """Paths are relative, so that the folder can be moved."""
    files = [os.path.relpath(file_of(x), path.parent) for x in prefixes]
    names = [json.dumps(x.removesuffix(SUFFIX), ensure_ascii=False) for x in files]
    lines = [
        f"model_checkpoint_path: {names[-1]}",
        *[f"all_model_checkpoint_paths: {x}" for x in names],
    ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """What a folder's `checkpoint` file says, or None if it has none."""
    path = Path(checkpoint_dir, latest_filename or "checkpoint")
    if not path.is_file():
        return None
    found: dict[str, list[str]] = {"model_checkpoint_path": [], "all_model_checkpoint_paths": []}
    try:
        for line in path.read_text("utf-8-sig", "surrogateescape").splitlines():
            if match := _STATE_LINE.fullmatch(line):
                found[match[1]].append(os.path.join(checkpoint_dir, json.loads(match[2])))
        return CheckpointState(
            found["model_checkpoint_path"][-1], found["all_model_checkpoint_paths"]
        )
    except (IndexError, ValueError):
        problem = (
            f'{path} must be UTF-8 text with a line such as model_checkpoint_path: "model-100"'
        )
        raise DataLossError(None, None, problem) from None


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Whether there is a checkpoint with this prefix."""
    return file_of(checkpoint_prefix).is_file()


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder, or None if there is none."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return (
        state.model_checkpoint_path
        if state and checkpoint_exists(state.model_checkpoint_path)
        else None
    )


def _opened(ckpt_dir_or_file: PathLike) -> Checkpoint:
    latest = latest_checkpoint(ckpt_dir_or_file) if os.path.isdir(ckpt_dir_or_file) else None
    return Checkpoint(latest or ckpt_dir_or_file)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The name and the shape of each variable in a checkpoint, or in a folder's latest."""
    return sorted(_opened(ckpt_dir_or_file).shapes.items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One variable's value in a checkpoint, or in a folder's latest."""
    return _opened(ckpt_dir_or_file).read(name.removesuffix(":0"))
