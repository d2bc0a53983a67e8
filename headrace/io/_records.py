"""Writing and reading TFRecord files outside a graph."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from .._io.records import framed, tf_records
from .._src.shape.errors import FailedPreconditionError
from .._src.shape.strings import as_bytes
from .gfile import GFile

_KINDS = {None: "", "": "", 0: "", 1: "ZLIB", 2: "GZIP", "ZLIB": "ZLIB", "GZIP": "GZIP"}


@dataclass
class TFRecordOptions:
    """A compression, "", "GZIP" or "ZLIB", and zlib's settings. The buffers' sizes change no result."""

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        if kind not in _KINDS:
            raise ValueError(f"a compression is '', 'GZIP' or 'ZLIB', not {kind!r}")
        return _KINDS[kind]


def _deflater(options: TFRecordOptions) -> Any:
    if not (kind := options.get_compression_type_string(options)):
        return None
    return zlib.compressobj(
        -1 if options.compression_level is None else options.compression_level,
        options.compression_method or zlib.DEFLATED,
        options.window_bits or zlib.MAX_WBITS + (16 if kind == "GZIP" else 0),
        options.mem_level or 9,
        options.compression_strategy or zlib.Z_DEFAULT_STRATEGY,
    )


def _finish(file: GFile, deflater: Any) -> None:
    with file:
        if deflater:
            file.write(deflater.flush())


class TFRecordWriter:
    """Writes records to a new file. `options` is a `TFRecordOptions`, or a compression's name."""

    def __init__(self, path: Any, options: Any = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        self._deflater, self._flush_mode = _deflater(options), options.flush_mode or zlib.Z_NO_FLUSH
        self._file = GFile(path, "wb")
        # Many scripts never close their writer, and a compressed file needs its end.
        self._finish = weakref.finalize(self, _finish, self._file, self._deflater)

    def _put(self, data: bytes, mode: int) -> None:
        if not self._finish.alive:
            raise FailedPreconditionError(
                None, None, f"the writer of '{self._file.name}' is closed"
            )
        if self._deflater:
            data = self._deflater.compress(data) + self._deflater.flush(mode)
        self._file.write(data)

    def write(self, record: Any) -> None:
        self._put(framed(as_bytes(record)), self._flush_mode)

    def flush(self) -> None:
        self._put(b"", zlib.Z_SYNC_FLUSH)
        self._file.flush()

    def close(self) -> None:
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """A file's records. A damaged one is a `DataLossError`."""
    return tf_records(path, TFRecordOptions.get_compression_type_string(options))
