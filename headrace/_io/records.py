"""Files of records: lines, blocks of one size, and TFRecord's checksummed frames."""

from __future__ import annotations

import codecs
import functools
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

from .._src.shape.errors import InvalidArgumentError
from .._src.shape.extras import require
from .files import damaged, reading

_PIECE = 1 << 24  # so that a false length allocates no more than the file holds


def lines(path: Any, compression: str | None = "") -> Iterator[bytes]:
    """Without a byte order mark, or the carriage returns that Windows adds."""
    with reading(path, compression) as file:
        for number, line in enumerate(file):
            if not number and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise damaged(path, "it is in UTF-16; save it as UTF-8")
            yield (line if number else line.removeprefix(codecs.BOM_UTF8)).rstrip(b"\r\n")


def _read(file: IO[bytes], size: int) -> bytes:
    pieces = []
    while size and (piece := file.read(min(size, _PIECE))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def fixed_records(
    path: Any, compression: str | None, size: int, header: int, footer: int
) -> Iterator[bytes]:
    if size < 1 or min(header, footer) < 0:
        problem = f"records of {size} bytes, with {header} before and {footer} after, cannot be"
        raise InvalidArgumentError(None, None, problem)
    with reading(path, compression) as file:
        held = _read(file, header + footer)[header:]
        while len(held := held + _read(file, size)) == size + footer:
            yield held[:size]
            held = held[size:]
        if len(held) != footer:
            raise damaged(path, f"it does not hold a whole number of records of {size} bytes")


@functools.cache
def _crc32c() -> Callable[[bytes], int]:
    found: Callable[[bytes], int] = require("google_crc32c", "data", "a TFRecord file").value
    return found


def _checksum(data: bytes) -> bytes:
    crc = _crc32c()(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return b"".join([length, _checksum(length), record, _checksum(record)])


def tf_records(path: Any, compression: str | None = "") -> Iterator[bytes]:
    with reading(path, compression) as file:
        start = 0
        while head := file.read(12):
            if head[8:] != _checksum(head[:8]):
                hint = "" if start else ", or it has another compression or is no TFRecord file"
                raise damaged(path, f"the length at byte {start:,} fails its checksum{hint}")
            record = _read(file, size := struct.unpack("<Q", head[:8])[0])
            if file.read(4) != _checksum(record):
                cause = "is cut short" if len(record) < size else "fails its checksum"
                raise damaged(path, f"the record at byte {start:,} {cause}")
            yield record
            start += size + 16
