"""TensorFlow's checkpoints: an index with files of data, or before 0.12, tables that hold both."""

from __future__ import annotations

import itertools
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._io.atomic import replacing
from .._io.checkpoint_folders import data_file, tensorflow_tables
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.errors import DataLossError, NotFoundError, UnimplementedError
from .._src.shape.paths import AnyPath, as_path
from .._src.shape.spec import Array
from .._src.shape.strings import as_strings
from .messages import CODES, dtype_of, elements_of, from_bytes, message, parse, set_dims, sizes_of
from .tables import LONGEST_KEY, checksum, read_exactly, read_table, table_of, varints

_MOST_PARTS = 4096  # of one partitioned variable


@contextmanager
def _reading(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise DataLossError(None, None, f"{path} is damaged: {error}") from None
    except FileNotFoundError:
        raise NotFoundError(None, None, f"the checkpoint's file {path} is missing") from None


def _part_key(name: str, part: Any) -> bytes:
    """The key under which a part of a variable is stored, in Google's order-preserving code."""

    def signed(number: int) -> bytes:
        size = (~number if number < 0 else number).bit_length() // 7 + 1
        return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")

    rank = len(part.extent)
    bounds = [n for x in part.extent for n in (x.start, x.length if x.HasField("length") else -1)]
    text = name.encode().replace(b"\0", b"\0\xff") + b"\0\1"
    return b"\0" + text + (bytes([1, rank]) if rank else b"\0") + b"".join(map(signed, bounds))


def _box(part: Any, shape: Sequence[int]) -> tuple[range, ...]:
    pairs = list(zip(part.extent, shape, strict=True))
    box = tuple(range(x.start, x.start + x.length if x.HasField("length") else n) for x, n in pairs)
    if not all(0 <= x.start <= x.stop <= n for x, n in zip(box, shape, strict=True)):
        raise ValueError("a part lies outside its variable")
    return box


def _joined(parts: Sequence[tuple[Any, Array]], shape: Sequence[int], dtype: DType) -> Array:
    boxes = [_box(part, shape) for part, _ in parts]
    overlaps = any(
        all(max(x.start, y.start) < min(x.stop, y.stop) for x, y in zip(a, b, strict=True))
        for a, b in itertools.combinations(boxes, 2)
    )
    if overlaps or sum(value.size for _, value in parts) != math.prod(shape):
        raise ValueError("a variable's parts do not make up the whole")
    whole: Array = np.empty(shape, dtype.numpy)
    for box, (_, value) in zip(boxes, parts, strict=True):
        whole[(*[slice(x.start, x.stop) for x in box], ...)] = value.reshape(list(map(len, box)))
    return whole


def _strings(data: bytes, count: int) -> tuple[Array, int]:
    """They are stored as their lengths, a checksum of those, and their bytes."""
    lengths, at = varints(data, 0, min(count, len(data) + 1))
    ends = list(itertools.accumulate(lengths, initial=at + 4))
    if ends[-1] != len(data):
        raise ValueError("its strings do not fit their lengths")
    strings = as_strings([data[start:end] for start, end in itertools.pairwise(ends)])
    return strings, checksum(struct.pack(f"<{count}I", *lengths), data[at:])


class TensorFlowCheckpoint:
    """An open checkpoint. A partitioned variable is read whole."""

    def __init__(self, prefix: str) -> None:
        self._prefix, tables = prefix, tensorflow_tables(prefix)
        self.path = tables[0]
        self.hidden: dict[str, Array] = {}
        self.shapes: dict[str, list[int]] = {}
        self._entries: dict[str, Any] = {}
        self._parts: dict[bytes, bytes] = {}  # their entries, or in the older format their values
        self._shards = 0  # the older format has none
        if (total := re.search(r"-\d{5}-of-(\d{5})$", self.path.name)) and (
            self.path != as_path(prefix) and len(tables) != int(total[1])
        ):
            problem = f"{prefix} has {len(tables)} of its {int(total[1])} shards"
            raise NotFoundError(None, None, problem)
        for path in tables:
            with _reading(path):
                table = dict(read_table(path))
                if b"" not in table:
                    raise ValueError("it has no header")
                (self._note_index if path.name.endswith(".index") else self._note_slices)(table)

    def _note_index(self, table: dict[bytes, bytes]) -> None:
        header = parse("BundleHeader", table.pop(b""))
        if header.endianness or header.version.min_consumer > 1:
            raise UnimplementedError(None, None, f"{self.path} is big-endian, or of a new version")
        self._shards, self._parts = max(header.num_shards, 1), table
        for key, data in table.items():
            if not key.startswith(b"\0"):
                self._note(key.decode(), parse("BundleEntry", data))

    def _note_slices(self, table: dict[bytes, bytes]) -> None:
        for entry in parse("SavedSlices", table.pop(b"")).meta.tensor:
            self._note(entry.name, entry)
        self._parts |= table

    def _note(self, name: str, entry: Any) -> None:
        if not isinstance(name, str):
            raise ValueError("a name is not UTF-8")
        if name in self._entries:  # another shard has other parts of it
            entry.slices.extend(self._entries[name].slices)
        if len(entry.slices) > _MOST_PARTS:
            raise ValueError(f"'{name}' is past the limit of {_MOST_PARTS:,} parts")
        self._entries[name], self.shapes[name] = entry, list(sizes_of(entry.shape))

    def dtype(self, name: str) -> DType:
        try:
            return dtype_of(self._entries[name].dtype)
        except UnimplementedError as error:
            problem = f"headrace cannot read '{name}' in {self.path}, which has {error.message}"
            raise UnimplementedError(None, None, problem) from None

    def read(self, name: str) -> Array:
        if name not in self.shapes:
            raise NotFoundError(None, None, f"{self.path} has no variable '{name}'")
        entry, dtype = self._entries[name], self.dtype(name)
        with _reading(self.path):
            if self._shards and not entry.slices:
                return self._stored(name, entry, dtype).copy()
            parts = [(part, self._part(name, part, dtype)) for part in entry.slices]
            return _joined(parts, self.shapes[name], dtype)

    def _part(self, name: str, part: Any, dtype: DType) -> Array:
        if (data := self._parts.get(_part_key(name, part))) is None:
            raise ValueError(f"a part of '{name}' is missing")
        if self._shards:
            return self._stored(name, parse("BundleEntry", data), dtype)
        return elements_of(parse("SavedSlices", data).data.data, dtype)

    def _stored(self, name: str, entry: Any, dtype: DType) -> Array:
        path, shape = data_file(self._prefix, entry.shard_id, self._shards), sizes_of(entry.shape)
        with _reading(path), path.open("rb") as file:
            data = read_exactly(file, entry.offset, entry.size)
            if dtype is dtypes.string:
                elements, found = _strings(data, math.prod(shape))
            else:
                elements, found = from_bytes(data, dtype), checksum(data)
            if found != entry.crc32c:
                raise ValueError(f"'{name}' fails its checksum")
            return elements.reshape(shape)


def write_tensorflow_checkpoint(prefix: str, values: Mapping[str, Array]) -> None:
    """Both files are whole before either takes its place, and the index goes last."""
    if odd := [name for name in values if len(name.encode()) > LONGEST_KEY or name < "\1"]:
        raise ValueError(
            f"a name must be 1 to {LONGEST_KEY:,} bytes of text, unlike {odd[0]!r:.80}"
        )
    header = message("BundleHeader")(num_shards=1, version={"producer": 1})
    entries = {b"": header.SerializeToString()}
    with (
        replacing(as_path(f"{prefix}.index")) as index,
        replacing(data_file(prefix, 0, 1)) as stored,
    ):
        with stored.open("wb") as file:
            for name, value in sorted(values.items()):
                data, code = value.tobytes(), CODES[dtypes.as_dtype(value.dtype)]
                entry = message("BundleEntry")(dtype=code, offset=file.tell(), size=len(data))
                entry.crc32c = checksum(data)
                set_dims(entry.shape, value.shape)
                entries[name.encode()] = entry.SerializeToString()
                file.write(data)
        index.write_bytes(table_of(entries))
