"""Reading ONNX files and their tensors, which are untrusted."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from .._importing.refusals import unsupported
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.errors import DataLossError, NotFoundError
from .._src.shape.paths import AnyPath, as_path
from .._src.shape.spec import Array

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto
MOST_BYTES = 2 << 30  # of the file itself, which is protobuf's limit
_SPELLINGS = {"float32": "FLOAT", "float64": "DOUBLE"}
CODES: dict[DType, int] = {
    dtype: getattr(onnx.TensorProto, _SPELLINGS.get(dtype.name, dtype.name.upper()))
    for dtype in (*dtypes.ALL, dtypes.string)
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        names = dict(
            zip(*(getattr(onnx.TensorProto.DataType, x)() for x in ("values", "keys")), strict=True)
        )
        unsupported(f"the element type {names.get(code, code)}")
    return _DTYPES[code]


def read_model(source: Source) -> tuple[onnx.ModelProto, AnyPath | None]:
    """The model without its external data, and its file if it has one."""
    if isinstance(source, onnx.ModelProto):
        return source, None
    path = None if isinstance(source, bytes) else as_path(source)
    if path and not path.is_file():
        raise NotFoundError(None, None, f"there is no ONNX file {path}")
    if path and path.stat().st_size > MOST_BYTES:
        raise DataLossError(None, None, f"{path} is past the limit of 2 GiB for an ONNX file")
    model, name = onnx.ModelProto(), path or "the content"
    try:
        model.ParseFromString(path.read_bytes() if path else source)
    except (DecodeError, ValueError):
        raise DataLossError(None, None, f"{name} is truncated, or is not an ONNX model") from None
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise DataLossError(None, None, f"{name} is truncated, or is not an ONNX model")
    return model, path


def _external_bytes(tensor: onnx.TensorProto, nbytes: int, model: AnyPath | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    # protobuf gives bytes for what is not UTF-8.
    location, offset = os.fsdecode(entries.get("location", "")), int(entries.get("offset", 0))
    if model is None:
        raise ValueError(f"its data is in '{location}', so load the model by its path")
    # A download cache links both files into one other folder.
    file = (model.parent / location).resolve()
    folder: Any = model.parent.resolve()  # of the same kind
    is_below = not (os.path.isabs(location) or ".." in Path(location).parts)
    if not (is_below and (file.is_relative_to(folder) or file.parent == model.resolve().parent)):
        raise ValueError(f"its external data, '{location}', is outside the model's folder")
    if not file.is_file():
        raise NotFoundError(None, None, f"the external data {file} is missing")
    if (
        not 0 <= offset <= file.stat().st_size - nbytes
        or int(entries.get("length", nbytes)) != nbytes
    ):
        raise ValueError(f"its external data in '{location}' is truncated, or has the wrong length")
    with file.open("rb") as data:
        data.seek(offset)
        return bytes(data.read(nbytes))


def array_of(tensor: onnx.TensorProto, model: AnyPath | None) -> Array:
    dtype = dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("it has a negative size")
        if dtype is dtypes.string:
            return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external_bytes(tensor, math.prod(tensor.dims) * dtype.size, model)
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        array: Any = onnx.numpy_helper.to_array(tensor)
    except (ValueError, OverflowError) as error:
        raise DataLossError(
            None, None, f"cannot read the tensor '{tensor.name}': {error}"
        ) from None
    return array.view("u1") != 0 if dtype.is_bool else array.view(dtype.numpy)
