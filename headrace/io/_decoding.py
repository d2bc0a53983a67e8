"""Strings as raw numbers, CSV, base64 and compressed data."""

from __future__ import annotations

import base64
import binascii
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._building import array_of, elementwise, on_host, parse_number, scoped, text
from .._io.files import compression_of
from .._src.graph import ops
from .._src.graph.ops.constants import either, static_int
from .._src.graph.ops.host import host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.errors import DataLossError
from .._src.shape.spec import Array, Spec
from .._src.shape.strings import as_bytes


@scoped
def decode_raw(
    input_bytes: Any = None,
    out_type: Any = None,
    little_endian: bool = True,
    name: str | None = None,
    bytes: Any = None,
    fixed_length: Any = None,
) -> Tensor:
    """Each string's bytes as a vector of numbers. `fixed_length` first cuts them, or pads with zeros."""
    x, dtype = text(either("input_bytes", input_bytes, "bytes", bytes)), dtypes.as_dtype(out_type)
    if dtype not in dtypes.ALL:
        raise TypeError(f"out_type must be a type of number, not {dtype}")
    length = None if fixed_length is None else static_int(fixed_length, "fixed_length")
    if length is not None and (length < 1 or length % dtype.size):
        raise ValueError(f"fixed_length must be a positive multiple of {dtype.size}, not {length}")

    def run(strings: Array) -> Array:
        rows = [row[:length].ljust(length or 0, b"\0") for row in strings.flat]
        size, *others = sorted(set(map(len, rows))) or [length or 0]
        if others:
            raise CheckFailed(f"needs strings of one length, but got {size} and {others[0]} bytes")
        if size % dtype.size:
            raise CheckFailed(f"{size} bytes are not a whole number of {dtype}")
        flat = np.frombuffer(b"".join(rows), np.uint8 if dtype.is_bool else dtype.numpy)
        flat = flat if little_endian else flat.byteswap()
        return flat.astype(dtype.numpy).reshape(*strings.shape, size // dtype.size)

    dims = None if x.dims is None else (*x.dims, length and length // dtype.size)
    return on_host("DecodeRaw", run, [x], dtype, dims)


def _fields(record: bytes, delimiter: bytes, quotes: bool) -> list[bytes]:
    record = record.rstrip(b"\r\n")
    if not (quotes and b'"' in record):
        return record.split(delimiter)
    field = re.compile(rb'(?:"((?:[^"]|"")*+)"|([^"%s]*))(%s|\Z)' % ((re.escape(delimiter),) * 2))
    found, start = [], 0
    while match := field.match(record, start):
        found.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        if not match[3]:
            return found
        start = match.end()
    raise CheckFailed(f"field {len(found)} has a stray or unclosed quote")


@scoped
def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    name: str | None = None,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
) -> list[Tensor]:
    """A tensor for each column, of its default's type. An empty default makes the column required."""
    x, defaults = text(records), list(map(ops.convert_to_tensor, record_defaults))
    delimiter, absent, types = (
        as_bytes(field_delim),
        as_bytes(na_value),
        [d.dtype for d in defaults],
    )
    if len(delimiter) != 1:
        raise ValueError(f"field_delim is one byte, not {field_delim!r}")
    chosen = None if select_cols is None else list(select_cols)
    if chosen is not None and (
        len(chosen) != len(types) or chosen != sorted(set(chosen)) or chosen[0] < 0
    ):
        raise ValueError(f"select_cols needs a rising column for each default, but is {chosen}")

    def value(column: int, field: bytes, default: Array) -> Any:
        if field and field != absent:
            return field if types[column] is dtypes.string else parse_number(field, types[column])
        if default.size != 1:
            raise CheckFailed(f"field {column} is empty, and has {default.size} defaults")
        return default.item()

    def row(record: bytes, defaults: Sequence[Array]) -> list[Any]:
        try:
            fields = _fields(record, delimiter, use_quote_delim)
            fields = fields if chosen is None else [fields[n] for n in chosen if n < len(fields)]
            if len(fields) != len(types):
                raise CheckFailed(f"it has {len(fields)} of {len(types)} fields")
            return list(map(value, range(len(types)), fields, defaults))
        except CheckFailed as error:
            raise CheckFailed(f"in the record {record!r:.80}, {error}") from None

    def run(records: Array, *defaults: Array) -> Any:
        rows = [row(record, defaults) for record in records.flat]
        columns = [array_of((r[n] for r in rows), t, records.shape) for n, t in enumerate(types)]
        return columns if len(columns) > 1 else columns[0]

    return list(host_op("DecodeCSV", run, [x, *defaults], [Spec(t, x.dims) for t in types]).results)


@scoped
def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Tensor:
    """Each string in the web-safe base64, which has "-" and "_"."""

    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"=")

    return elementwise("EncodeBase64", encode, dtypes.string, text(input))


@scoped
def decode_base64(input: Any, name: str | None = None) -> Tensor:
    """The bytes of each web-safe base64 string, padded or not."""

    def decode(data: bytes) -> bytes:
        if b"+" in data or b"/" in data:
            raise CheckFailed("web-safe base64 has '-' and '_' in place of '+' and '/'")
        try:
            return base64.b64decode(data + b"=" * (-len(data) % 4), b"-_", validate=True)
        except binascii.Error as error:
            raise CheckFailed(f"{data!r:.80} is not base64: {error}") from None

    return elementwise("DecodeBase64", decode, dtypes.string, text(input))


@scoped
def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Tensor:
    """Each string, unpacked from "GZIP" or "ZLIB"."""
    kind = compression_of(compression_type)

    def unpack(data: Any) -> Any:
        try:
            return zlib.decompress(data, 31 if kind == "GZIP" else 15) if kind else data
        except zlib.error as error:
            raise DataLossError(None, None, f"a string cannot be read as {kind}: {error}") from None

    return elementwise("DecodeCompressed", unpack, dtypes.string, text(bytes))
