"""Datasets of the records in files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._io import records
from .._src.graph import ops
from .._src.shape import dtypes
from .._src.shape.strings import boxed
from ._dataset import Dataset, derive, plain, scalar
from ._streams import Stream
from ._structure import TensorSpec

_STRING = TensorSpec((), dtypes.string)


class _FileDataset(Dataset):
    def _read(
        self,
        read: Callable[..., Iterator[bytes]],
        filenames: Any,
        compression: Any,
        *numbers: Any,
        parallel_reads: Any = None,
    ) -> None:
        def one_file(path: Any, compression: Any, *numbers: Any) -> Stream:
            return zip(
                map(boxed, read(path.item(), compression.item().decode(), *map(int, numbers)))
            )

        def of_file(path: Any) -> Dataset:
            inputs = [
                path,
                scalar(
                    "" if compression is None else compression, "compression_type", dtypes.string
                ),
            ]
            inputs += [scalar(0 if x is None else x, "a number of bytes") for x in numbers]
            return derive(
                type(self).__name__.removesuffix("Dataset"), plain(one_file), inputs, _STRING
            )

        if not isinstance(filenames, Dataset):
            paths = ops.reshape(ops.convert_to_tensor(filenames, dtypes.string), [-1])
            filenames = Dataset.from_tensor_slices(paths)
        if filenames.element_spec not in (_STRING, TensorSpec(None, dtypes.string)):
            raise TypeError(f"expected a dataset of file names, but got {filenames}")
        whole = (
            filenames.flat_map(of_file)
            if parallel_reads is None
            else filenames.interleave(of_file, parallel_reads)
        )
        self._variant, self.element_spec = whole._variant, _STRING


class TextLineDataset(_FileDataset):
    """The lines of files, without their ends. `compression_type` may be "GZIP" or "ZLIB"."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        self._read(records.lines, filenames, compression_type, parallel_reads=num_parallel_reads)


class TFRecordDataset(_FileDataset):
    """The records of TFRecord files. One that fails its checksum is a `DataLossError`, and ends its file."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        self._read(
            records.tf_records, filenames, compression_type, parallel_reads=num_parallel_reads
        )


class FixedLengthRecordDataset(_FileDataset):
    """The records of `record_bytes` each, between the header and the footer of each file."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = record_bytes, header_bytes, footer_bytes
        self._read(
            records.fixed_records,
            filenames,
            compression_type,
            *sizes,
            parallel_reads=num_parallel_reads,
        )
