"""LevelDB's sorted tables, in which TensorFlow keeps a checkpoint's index. Damage is a ValueError.

A table is blocks of entries, a block that lists those, and a footer that points to that one.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import IO

from .._io.checkpoint_folders import TABLE_MAGIC
from .._src.shape.paths import AnyPath
from .messages import library

_FOOTER, _TRAILER = 48, 5
_MOST_EXPANSION = 64  # times; Snappy cannot reach it
LONGEST_KEY = 4096


def checksum(*parts: bytes) -> int:
    """CRC-32C, masked as LevelDB does."""
    crc, extend = 0, library("google_crc32c").extend
    for part in parts:
        crc = extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    """The numbers, and where they end."""
    numbers = []
    for _ in range(count):
        number = 0
        for place, byte in enumerate(data[at : at + 10]):
            number |= (byte & 127) << 7 * place
            if byte < 128:
                break
        else:
            raise ValueError("it ends within a number")
        numbers.append(number)
        at += place + 1
    return numbers, at


def _encoded(*numbers: int) -> bytes:
    data = bytearray()
    for number in numbers:
        while number >= 128:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)


def read_exactly(file: IO[bytes], offset: int, size: int) -> bytes:
    if min(offset, size) < 0 or offset + size > file.seek(0, 2):
        raise ValueError("it is truncated")
    file.seek(offset)
    return file.read(size)


def _block(file: IO[bytes], offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    data, trailer = read_exactly(file, offset, size), read_exactly(file, offset + size, _TRAILER)
    if struct.pack("<I", checksum(data, trailer[:1])) != trailer[1:]:
        raise ValueError(f"the block at byte {offset:,} fails its checksum")
    if trailer[0]:
        snappy = library("cramjam")
        if trailer[0] != 1 or varints(data, 0, 1)[0][0] > _MOST_EXPANSION * size:
            raise ValueError("a block has an unknown compression")
        try:
            data = bytes(snappy.snappy.decompress_raw(data))
        except snappy.DecompressionError as error:
            raise ValueError(str(error)) from None
    at, key, end = 0, b"", len(data) - 4 * (1 + int.from_bytes(data[-4:], "little"))
    while at < end:  # what follows is for binary search
        (shared, fresh, length), at = varints(data, at, 3)
        if shared > len(key) or shared + fresh > LONGEST_KEY or at + fresh + length > end:
            raise ValueError("an entry does not fit its block")
        key, at = key[:shared] + data[at : at + fresh], at + fresh + length
        yield key, data[at - length : at]


def read_table(path: AnyPath) -> Iterator[tuple[bytes, bytes]]:
    with path.open("rb") as file:
        footer = read_exactly(file, file.seek(0, 2) - _FOOTER, _FOOTER)
        if not footer.endswith(TABLE_MAGIC):
            raise ValueError("it is truncated, or is no checkpoint")
        reached = 0
        for _, handle in _block(file, *varints(footer, 0, 4)[0][2:]):
            offset, size = varints(handle, 0, 2)[0]
            if offset < reached:
                raise ValueError("its blocks overlap")
            reached = offset + size + _TRAILER
            yield from _block(file, offset, size)


def table_of(entries: Mapping[bytes, bytes]) -> bytes:
    data = bytearray()

    def block(items: list[tuple[bytes, bytes]]) -> bytes:
        """Every key is whole, so that a search can start at any. Returns the block's place."""
        body, starts = bytearray(), []
        for key, value in items:
            starts.append(len(body))
            body += _encoded(0, len(key), len(value)) + key + value
        starts = starts or [0]
        body += struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
        place = _encoded(len(data), len(body))
        data.extend(body + b"\0" + struct.pack("<I", checksum(bytes(body), b"\0")))
        return place

    contents = block(sorted(entries.items()))
    places = block([]) + block([(max(entries), contents)])
    return bytes(data) + places.ljust(_FOOTER - len(TABLE_MAGIC), b"\0") + TABLE_MAGIC
