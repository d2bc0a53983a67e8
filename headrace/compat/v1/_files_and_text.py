"""The namespaces of strings, tables, files and images, with their old spellings."""

from __future__ import annotations

import os
import re
from typing import Any

from ... import image, io, lookup, strings
from ..._building import one_of, scalar, scoped, text
from ..._src.graph.ops.constants import either
from ..._src.shape.paths import local_path
from ..._src.shape.strings import as_bytes as encoded
from ...graph_util import write_graph
from ...io import gfile
from ...sparse import SparseTensor
from ...strings._splitting import pieces
from . import _images, _lookup
from ._namespaces import namespace


@scoped
def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> SparseTensor:
    """Split at each byte that is in `sep`, a space by default. An empty one splits into bytes."""
    one_of("result_type", result_type, ["SparseTensor"])
    sep, x = either("sep", sep, "delimiter", delimiter), text(source)
    x.set_shape([None])

    def cut(string: bytes, sep: bytes) -> list[bytes]:
        if not (sep and string):
            return [string[n : n + 1] for n in range(len(string))]
        parts = re.split(b"[%s]" % re.escape(sep), string)
        return [part for part in parts if part or not skip_empty]

    return pieces("StringSplit", cut, x, scalar(" " if sep is None else sep))


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    return bytes(bytes_or_text) if isinstance(bytes_or_text, bytearray) else encoded(bytes_or_text)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    return (
        bytes_or_text
        if isinstance(bytes_or_text, str)
        else as_bytes(bytes_or_text).decode(encoding)
    )


CONVERSIONS = {
    "as_bytes": as_bytes,
    "as_str": as_text,
    "as_text": as_text,
    "as_str_any": lambda value: as_text(value) if isinstance(value, bytes) else str(value),
    "path_to_str": lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path,
    "bytes_or_text_types": (bytes, str),
}


class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


class _GFile(gfile.GFile):
    """With any of `open`'s further arguments, it is `open`."""

    def __new__(cls, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return open(local_path(name, "a file with open's arguments"), mode, *args, **kwargs)
        return super().__new__(cls)


_GFILE = {
    **dict.fromkeys(["GFile", "FastGFile", "Open"], _GFile),
    # Scripts pass these arguments by their old names.
    "Copy": lambda oldpath, newpath, overwrite=False: gfile.copy(oldpath, newpath, overwrite),
    "Rename": lambda oldname, newname, overwrite=False: gfile.rename(oldname, newname, overwrite),
    "Walk": lambda top, in_order=True: gfile.walk(top, in_order),
    "DeleteRecursively": lambda dirname: gfile.rmtree(dirname),
    "Exists": lambda filename: gfile.exists(filename),
    "Glob": lambda filename: gfile.glob(filename),
    "IsDirectory": lambda dirname: gfile.isdir(dirname),
    "ListDirectory": lambda dirname: gfile.listdir(dirname),
    "MakeDirs": lambda dirname: gfile.makedirs(dirname),
    "MkDir": lambda dirname: gfile.mkdir(dirname),
    "Remove": lambda filename: gfile.remove(filename),
    "Stat": lambda filename: gfile.stat(filename),
}
_RECORDS = {
    "TFRecordCompressionType": TFRecordCompressionType,
    "TFRecordOptions": io.TFRecordOptions,
    "TFRecordWriter": io.TFRecordWriter,
    "tf_record_iterator": io.tf_record_iterator,
}
_FROM_IO = """FixedLenFeature FixedLenSequenceFeature SparseFeature VarLenFeature decode_base64
    decode_compressed decode_csv decode_raw encode_base64 matching_files parse_example
    parse_single_example parse_single_sequence_example read_file write_file"""
_PREFIXED = "join strip to_hash_bucket to_hash_bucket_fast to_hash_bucket_strong to_number"

TOP_LEVEL: dict[str, Any] = {
    "gfile": namespace("gfile", **_GFILE),
    "image": namespace("image", image, **_images.NAMES),
    "io": namespace(
        "io", io, gfile=namespace("io.gfile", gfile), write_graph=write_graph, **_RECORDS
    ),
    "lookup": namespace(
        "lookup",
        lookup,
        experimental=namespace(
            "lookup.experimental",
            DenseHashTable=_lookup.MutableDenseHashTable,
            MutableHashTable=lookup.MutableHashTable,
        ),
    ),
    "python_io": namespace("python_io", **_RECORDS),
    "strings": namespace("strings", strings),
    "extract_image_patches": _images.extract_image_patches,
    "random_crop": image.random_crop,
    "string_split": string_split,
    **dict.fromkeys(["tables_initializer", "initialize_all_tables"], lookup.tables_initializer),
    **{name: getattr(io, name) for name in _FROM_IO.split()},
    **{f"string_{name}": getattr(strings, name) for name in _PREFIXED.split()},
    **{
        name: getattr(strings, name)
        for name in ("as_string", "reduce_join", "regex_replace", "substr")
    },
}
CONTRIB_LOOKUP = namespace("contrib.lookup", lookup, _lookup)
LOOKUP_OPS = namespace("python.ops.lookup_ops", lookup, _lookup)
