"""Finding and opening the files that input pipelines read."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from .._src.shape.errors import DataLossError, InvalidArgumentError, NotFoundError
from .._src.shape.paths import matches, open_file
from .._src.shape.spec import Array
from .._src.shape.strings import as_strings


def matching(patterns: Iterable[bytes]) -> Array:
    return as_strings(sorted(os.fsencode(x) for pattern in patterns for x in matches(pattern)))


class _Inflating(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not (data or self._inflater.eof):
            packed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            data = self._inflater.decompress(packed, len(buffer))
            if not (packed or data):
                raise EOFError("its compressed data ends early")
        buffer[: len(data)] = data
        return len(data)


def compression_of(name: str | None) -> str:
    if (kind := (name or "").upper()) not in ("", "GZIP", "ZLIB"):
        raise InvalidArgumentError(
            None, None, f"a compression is '', 'GZIP' or 'ZLIB', not {name!r}"
        )
    return kind


def damaged(path: Any, problem: str) -> DataLossError:
    return DataLossError(None, None, f"'{os.fsdecode(path)}' is damaged: {problem}")


@contextlib.contextmanager
def reading(path: Any, compression: str | None = "") -> Iterator[IO[bytes]]:
    kind = compression_of(compression)
    try:
        with open_file(path, "rb") as file:
            unpacked: Any = file
            if kind:
                unpacked = (
                    gzip.GzipFile(fileobj=file)
                    if kind == "GZIP"
                    else io.BufferedReader(_Inflating(file))
                )
            yield unpacked
    except FileNotFoundError:
        raise NotFoundError(None, None, f"there is no file '{os.fsdecode(path)}'") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise damaged(path, f"it cannot be read as {kind} ({error})") from None
