"""Readers, which give the records of the files that a queue names."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import headrace as hr

from ..._io import files, records
from ..._src.graph.forking import give_lock
from ..._src.graph.ops.host import ALL_RESOURCES, Resource, host_op
from ..._src.shape.spec import Spec
from ...data._dataset import scalar

__all__ = [
    "FixedLengthRecordReader",
    "IdentityReader",
    "ReaderBase",
    "TFRecordReader",
    "TextLineReader",
    "WholeFileReader",
]

Records = Iterator[tuple[bytes, bytes]]  # each with its key


class _Place:
    lock: threading.Lock

    def __init__(self) -> None:
        give_lock(self, "lock", threading.Lock)
        self.reset()

    def reset(self) -> None:
        self.records: Records | None = None
        self.produced = self.completed = 0


class ReaderBase:
    def __init__(self, read: Callable[[bytes], Records]) -> None:
        self._read, self.reader_ref = read, Resource(lambda resources: _Place())

    def _take(self, queue: Any, resources: Any, count: Any) -> list[tuple[bytes, bytes]]:
        """From one file at most."""
        place = resources[self.reader_ref]
        with place.lock:
            while True:
                if place.records is None:
                    ((path,),) = resources[queue.queue_ref].get(1)
                    place.records = self._read(path.item())
                if found := list(itertools.islice(place.records, max(int(count), 1))):
                    place.produced += len(found)
                    return found
                place.records, place.completed = None, place.completed + 1

    def read(self, queue: Any, name: str | None = None) -> Any:
        def one(resources: Any) -> Any:
            return self._take(queue, resources, 1)[0]

        return host_op(
            "ReaderRead", one, [], [Spec(hr.string, ())] * 2, name, ALL_RESOURCES
        ).results

    def read_up_to(self, queue: Any, num_records: Any, name: str | None = None) -> Any:
        def several(resources: Any, count: Any) -> Any:
            return list(zip(*self._take(queue, resources, count), strict=True))

        inputs, results = [scalar(num_records, "num_records")], [Spec(hr.string, (None,))] * 2
        return host_op("ReaderReadUpTo", several, inputs, results, name, ALL_RESOURCES).results

    def _count(self, field: str, name: str | None) -> Any:
        results = [Spec(hr.int64, ())]
        return host_op(
            "ReaderCount", lambda x: getattr(x, field), [], results, name, self.reader_ref
        ).results[0]

    def num_records_produced(self, name: str | None = None) -> Any:
        return self._count("produced", name)

    def num_work_units_completed(self, name: str | None = None) -> Any:
        return self._count("completed", name)

    def reset(self, name: str | None = None) -> Any:
        return host_op("ReaderReset", _Place.reset, [], [], name, self.reader_ref)


def _numbered(read: Callable[[bytes], Iterator[bytes]], first: int, path: bytes) -> Records:
    return ((b"%s:%d" % (path, n), x) for n, x in enumerate(read(path), first))


class IdentityReader(ReaderBase):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(lambda path: iter([(path, path)]))


class WholeFileReader(ReaderBase):
    def __init__(self, name: str | None = None) -> None:
        def whole(path: bytes) -> Records:
            with files.reading(path) as file:
                yield path, file.read()

        super().__init__(whole)


class TextLineReader(ReaderBase):
    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__(
            lambda path: itertools.islice(
                _numbered(records.lines, 1, path), skip_header_lines, None
            )
        )


class FixedLengthRecordReader(ReaderBase):
    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        *,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        def read(path: bytes) -> Iterator[bytes]:
            return records.fixed_records(
                path, encoding, record_bytes, header_bytes or 0, footer_bytes or 0
            )

        super().__init__(functools.partial(_numbered, read, 0))


class TFRecordReader(ReaderBase):
    def __init__(self, name: str | None = None, options: Any = None) -> None:
        kind = getattr(options, "compression_type", options)
        compression = ["", "ZLIB", "GZIP"][kind] if isinstance(kind, int) else kind

        def by_offset(path: bytes) -> Records:
            start = 0
            for record in records.tf_records(path, compression):
                yield b"%s:%d" % (path, start), record
                start += len(record) + 16

        super().__init__(by_offset)
