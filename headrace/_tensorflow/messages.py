"""TensorFlow's protocol buffers. TensorBoard has most of them, and the rest are declared here."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .._importing.refusals import unsupported
from .._io.atomic import replacing
from .._src.shape import dtypes
from .._src.shape.algebra import Dims
from .._src.shape.dtypes import DType
from .._src.shape.errors import DataLossError, NotFoundError
from .._src.shape.extras import require
from .._src.shape.paths import AnyPath
from .._src.shape.spec import Array
from .._src.shape.strings import as_strings

MOST_BYTES = (2 << 30) - 1  # protobuf's limit
MOST_TEXT_BYTES = 256 << 20
RESOURCE, VARIANT, REFERENCE = 20, 21, 100  # a reference's code is its type's plus that
# Each type's code, and the field of a `TensorProto` that lists its elements.
_TYPES = {
    dtypes.float32: (1, "float_val"),
    dtypes.float64: (2, "double_val"),
    dtypes.int32: (3, "int_val"),
    dtypes.uint8: (4, "int_val"),
    dtypes.int16: (5, "int_val"),
    dtypes.int8: (6, "int_val"),
    dtypes.string: (7, "string_val"),
    dtypes.int64: (9, "int64_val"),
    dtypes.bool_: (10, "bool_val"),
    dtypes.bfloat16: (14, "half_val"),
    dtypes.uint16: (17, "int_val"),
    dtypes.float16: (19, "half_val"),
    dtypes.uint32: (22, "uint32_val"),
    dtypes.uint64: (23, "uint64_val"),
}


class _Codes(dict[DType, int]):
    def __missing__(self, dtype: DType) -> int:
        raise TypeError(f"{dtype} cannot be written to TensorFlow's files")


CODES = _Codes({dtype: code for dtype, (code, _) in _TYPES.items()})
_DTYPES = {code: dtype for dtype, code in CODES.items()}
_MODULES = {
    "FunctionDef": "function",
    "GraphDef": "graph",
    "MetaGraphDef": "meta_graph",
    "NodeDef": "node_def",
    "SignatureDef": "meta_graph",
    "TensorInfo": "meta_graph",
    "TensorProto": "tensor",
    "VariableDef": "variable",
}
# Fields are numbered from 1, a star marks one that repeats, and a dot a type of TensorBoard's.
_DECLARED = {
    "Extent": "start:int64 length:int64",
    "Slice": "extent:*Extent",
    "BundleHeader": "num_shards:int32 endianness:int32 version:.VersionDef",
    "BundleEntry": "dtype:int32 shape:.TensorShapeProto shard_id:int32 offset:int64 size:int64 "
    "crc32c:fixed32 slices:*Slice",
    "SlicedTensor": "name:string shape:.TensorShapeProto dtype:int32 slices:*Slice",
    "SlicedTensors": "tensor:*SlicedTensor",
    "SavedSlice": "name:string slice:Slice data:.TensorProto",
    "SavedSlices": "meta:SlicedTensors data:SavedSlice",
    "SavedModel": "saved_model_schema_version:int64 meta_graphs:*.MetaGraphDef",
}


def library(module: str) -> Any:
    return require(module, "tensorflow-files", "a TensorFlow file")


def _schema(name: str) -> Any:
    return library(f"tensorboard.compat.proto.{name}_pb2")


@functools.cache
def _declared() -> Any:
    needed = [_schema(x).DESCRIPTOR for x in ("meta_graph", "tensor", "tensor_shape", "versions")]
    file = library("google.protobuf.descriptor_pb2").FileDescriptorProto(
        name="headrace/tensorflow.proto", package="headrace", dependency=[x.name for x in needed]
    )
    for name, fields in _DECLARED.items():
        owner = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(), 1):
            field, kind = text.replace("*", "").replace(".", ".tensorboard.").split(":")
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            label = "LABEL_REPEATED" if "*" in text else "LABEL_OPTIONAL"
            owner.field.add(name=field, number=number, label=label, **typed)
    return needed[0].pool.AddSerializedFile(file.SerializeToString()).message_types_by_name


@functools.cache
def message(name: str) -> Any:
    """A message class."""
    if name in _MODULES:
        return getattr(_schema(_MODULES[name]), name)
    return library("google.protobuf.message_factory").GetMessageClass(_declared()[name])


def parse(name: str, data: bytes) -> Any:
    try:
        return message(name).FromString(data)
    except library("google.protobuf.message").DecodeError as error:
        raise ValueError(str(error)) from None


def as_message(name: str, given: Any) -> Any:
    """It may be another library's message, such as TensorFlow's own."""
    if isinstance(given, message(name)):
        return given
    if getattr(getattr(given, "DESCRIPTOR", None), "name", None) != name:
        raise TypeError(f"expected a {name}, but got {type(given).__name__}")
    return parse(name, given.SerializeToString())


def read_message(name: str, path: AnyPath) -> Any:
    """From a binary file or a text file, whatever it is called."""
    if not path.is_file():
        raise NotFoundError(None, None, f"there is no file {path}")
    if path.stat().st_size > MOST_BYTES:
        raise DataLossError(None, None, f"{path} is past the limit of 2 GiB for a {name}")
    data, text_format = path.read_bytes(), library("google.protobuf.text_format")
    try:
        if not _is_text(data):
            return parse(name, data)
        if len(data) > MOST_TEXT_BYTES:
            raise ValueError(f"as text, it is past the limit of {MOST_TEXT_BYTES >> 20} MiB")
        text = data.decode("utf-16" if data[:1] in b"\xfe\xff" else "utf-8-sig")
        return text_format.Parse(text.replace("\r", "\n"), message(name)())
    except (ValueError, RecursionError, text_format.ParseError) as error:
        problem = f"{path} is truncated, or is not a {name}: {error!s:.200}"
        raise DataLossError(None, None, problem) from None


def _is_text(data: bytes) -> bool:
    """The binary form has a control character in the tag of the first op's type, or sooner."""
    has_mark = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return has_mark or all(byte >= 32 or byte in b"\t\n\r" for byte in data[:4096])


def write_message(path: AnyPath, proto: Any, is_text: bool = False) -> None:
    if proto.ByteSize() > MOST_BYTES:
        raise ValueError(f"cannot write {path}: the graph is past protobuf's limit of 2 GiB")
    data = str(proto).encode() if is_text else proto.SerializeToString()
    if is_text and len(data) > MOST_TEXT_BYTES:
        problem = f"as text, it is past the limit of {MOST_TEXT_BYTES >> 20} MiB"
        raise ValueError(f"cannot write {path}: {problem}; pass as_text=False")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def dtype_of(code: int) -> DType:
    if code % REFERENCE not in _DTYPES:
        names = {number: name for name, number in _schema("types").DataType.items()}
        unsupported(f"the element type {names.get(code, str(code)).removeprefix('DT_').lower()}")
    return _DTYPES[code % REFERENCE]


def dims_of(shape: Any) -> Dims:
    return None if shape.unknown_rank else tuple(x.size if x.size >= 0 else None for x in shape.dim)


def sizes_of(shape: Any) -> tuple[int, ...]:
    if shape.unknown_rank or any(x.size < 0 for x in shape.dim):
        raise ValueError("a stored tensor has a negative or unknown size")
    return tuple(x.size for x in shape.dim)


def set_dims(shape: Any, dims: Dims) -> None:
    shape.unknown_rank = dims is None
    for size in dims or ():
        shape.dim.add(size=-1 if size is None else size)


def from_bytes(data: bytes, dtype: DType) -> Array:
    return np.frombuffer(data, "u1") != 0 if dtype.is_bool else np.frombuffer(data, dtype.numpy)


def elements_of(tensor: Any, dtype: DType) -> Array:
    """The vector that a `TensorProto` lists. If that is short, its last element repeats."""
    listed = getattr(tensor, _TYPES[dtype][1])
    if dtype is dtypes.string:
        return as_strings(list(listed))
    if tensor.tensor_content:
        elements = from_bytes(tensor.tensor_content, dtype)
        if elements.size != math.prod(sizes_of(tensor.tensor_shape)):
            raise ValueError("a tensor's content does not fit its shape")
        return elements
    if dtype in dtypes.HALVES:
        return np.array(listed, np.int32).astype(np.uint16).view(dtype.numpy)
    return np.array(listed, dtype.numpy)


def set_tensor(tensor: Any, value: Array) -> None:
    dtype = dtypes.as_dtype(value.dtype)
    tensor.dtype = CODES[dtype]
    set_dims(tensor.tensor_shape, value.shape)
    if dtype is dtypes.string:
        tensor.string_val.extend(value.ravel().tolist())
    else:
        tensor.tensor_content = value.tobytes()
