"""The zip file that `torch.export.save` writes. Only its JSON and its raw tensors are read."""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from typing import IO, Any, NamedTuple

import numpy as np

from .._importing.refusals import MALFORMED, unsupported
from .._src.shape.errors import DataLossError, InvalidArgumentError
from .._src.shape.spec import Array
from ._program import Program, meta_of, program_of

MOST_JSON_BYTES = 256 << 20
# What is unpacked may come to this many times the file's size, and this much more.
MOST_GROWTH, ALLOWANCE = 32, 64 << 20
_SCHEMA_VERSION = 8
_DAMAGED = (*MALFORMED, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Stored(NamedTuple):
    value: Array
    requires_grad: bool
    storage: str  # its entry in the archive
    span: range  # of the storage's elements
    strides: tuple[int, ...]

    @property
    def place(self) -> tuple[Any, ...]:
        """The same for tied tensors, and for no others."""
        return self.storage, self.span, self.strides, self.value.shape, self.value.dtype


def _past_limit(what: str) -> InvalidArgumentError:
    return InvalidArgumentError(None, None, f"the PyTorch file is past the limit of {what}")


class _Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self._room = file.seek(0, 2) * MOST_GROWTH + ALLOWANCE
        self._zip = zipfile.ZipFile(file)
        # All entries lie in one folder, which is named after the file as it was first saved.
        self.entries = {x.filename.partition("/")[2]: x for x in self._zip.infolist()}
        self._storages: dict[str, bytes] = {}
        self._values: dict[tuple[Any, ...], Array] = {}

    def _spend(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise _past_limit(f"unpacking to {MOST_GROWTH} times its size")

    def read(self, name: str) -> bytes:
        if name not in self.entries:
            raise ValueError(f"it has no {name}")
        entry = self.entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed in a way that PyTorch does not read")
        self._spend(entry.file_size)
        with self._zip.open(entry) as file:
            return file.read(entry.file_size)  # with no count, all is unpacked before it is checked

    def json(self, name: str) -> Any:
        if name in self.entries and self.entries[name].file_size > MOST_JSON_BYTES:
            raise _past_limit(f"{MOST_JSON_BYTES >> 20} MiB of JSON")
        return json.loads(self.read(name))

    def tensors(self, kind: str, model: str) -> dict[str, Stored]:
        payloads = self.json(f"data/{kind}/{model}_{kind}_config.json")["config"]
        if pickled := [name for name, payload in payloads.items() if payload["use_pickle"]]:
            unsupported(f"headrace cannot import {', '.join(pickled)}, stored as a pickle")
        return {
            name: self._tensor(name, f"data/{kind}/{payload['path_name']}", payload["tensor_meta"])
            for name, payload in payloads.items()
        }

    def _tensor(self, name: str, storage: str, description: Any) -> Stored:
        meta = meta_of(description)
        if meta.dtype is None:
            unsupported(
                f"headrace cannot import {name}, which is complex, sparse or an 8-bit float"
            )
        dtype, shape, strides = np.dtype(meta.dtype.as_numpy_dtype), meta.example, meta.strides
        start = meta.offset
        if min((start, *shape, *strides)) < 0:
            raise ValueError(f"{name} has a negative size, stride or offset")
        trains = bool(description["requires_grad"])
        if 0 in shape:
            return Stored(np.zeros(shape, dtype), trains, name, range(0), strides)
        if storage not in self._storages:
            self._storages[storage] = self.read(storage)
        data = self._storages[storage]
        end = start + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if end * dtype.itemsize > len(data):
            raise ValueError(f"the values of {name} are missing")
        steps = [step * dtype.itemsize for step in strides]
        view = np.ndarray(shape, dtype, data, start * dtype.itemsize, steps)
        stored = Stored(view, trains, storage, range(start, end), strides)
        if stored.place not in self._values:
            self._spend(math.prod(shape) * dtype.itemsize)  # strides of 0 make much of little
            is_bool = meta.dtype.is_bool  # whose bytes must be 0 or 1
            self._values[stored.place] = view.view(np.uint8) != 0 if is_bool else view
        return stored._replace(value=self._values[stored.place])


def _contents(archive: _Archive) -> tuple[Program, dict[str, Stored]]:
    if "data.pkl" in archive.entries:
        raise ValueError("it is a pickle, from torch.save or torch.jit.save")
    if archive.read("archive_format") != b"pt2":
        raise ValueError("its archive_format is not pt2")
    if "byteorder" in archive.entries and archive.read("byteorder") != b"little":
        unsupported("headrace cannot import a big-endian PyTorch file")
    models = [x[7:-5] for x in archive.entries if x.startswith("models/") and x.endswith(".json")]
    if len(models) != 1:
        raise ValueError(f"it holds {len(models)} programs, not one")
    if f"data/weights/{models[0]}.pt" in archive.entries:
        unsupported("headrace cannot import weights that are a pickle; export with a newer PyTorch")
    description = archive.json(f"models/{models[0]}.json")
    if (version := description["schema_version"]["major"]) != _SCHEMA_VERSION:
        unsupported(f"headrace reads version {_SCHEMA_VERSION} of PyTorch's schema, not {version}")
    tensors = archive.tensors("weights", models[0]) | archive.tensors("constants", models[0])
    return program_of(description), tensors


def read_archive(file: IO[bytes], label: str) -> tuple[Program, dict[str, Stored]]:
    """The program, and its parameters, buffers and constants by name."""
    try:
        return _contents(_Archive(file))
    except _DAMAGED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        message = f"{label} is not a whole file from torch.export.save: {cause[:300]}"
        raise DataLossError(None, None, message) from None
