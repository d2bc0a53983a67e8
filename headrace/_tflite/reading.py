"""A `.tflite` file as plain values. It is untrusted, and its tables may share their bytes many times over."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._importing.refusals import MALFORMED, check_count, unsupported
from .._src.shape import dtypes
from .._src.shape.algebra import Dims
from .._src.shape.dtypes import DType
from .._src.shape.errors import DataLossError
from .._src.shape.extras import require
from .._src.shape.spec import Array

schema = require("tflite", "tflite", "a .tflite file")
IDENTIFIER = b"TFL3"
_MOST_EXPANSION, _SPARE_BYTES = 16, 1 << 20  # bytes that are read, for each of the file's
_MOST_AXES = 32


@functools.cache
def _names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name[0] != "_"}


def type_of(code: int) -> DType:
    name = _names(schema.TensorType).get(code, str(code)).lower()
    if name not in {*[x.name for x in dtypes.ALL], "int4"}:
        unsupported(f"the element type {name}")
    return dtypes.int8 if name == "int4" else dtypes.as_dtype(name)


class Quantization(NamedTuple):
    """A stored integer q stands for (q - zero point) * scale. Several of each run along `axis`."""

    scales: Array
    zero_points: Array
    axis: int


class Slot(NamedTuple):
    """One of a subgraph's tensors."""

    name: str
    code: int
    shape: tuple[int, ...]
    dims: Dims
    quantization: Quantization | None
    buffer: int
    is_variable: bool
    is_plain: bool  # neither sparse nor quantised by blocks


class Operator(NamedTuple):
    kind: str
    inputs: list[int]  # -1 for one that is left out
    outputs: list[int]
    options: dict[str, Any]


class Subgraph(NamedTuple):
    slots: list[Slot]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]


class Entry(NamedTuple):
    """A signature: a subgraph, with names for its inputs' and outputs' slots."""

    subgraph: int
    inputs: dict[int, str]
    outputs: list[tuple[str, int]]


class LiteFile:
    def __init__(self, data: bytes, label: str) -> None:
        self._data, self.label = data, label
        self._left, self._count = _MOST_EXPANSION * len(data) + _SPARE_BYTES, 0
        with self.reading():
            if data[4:8] != IDENTIFIER:
                raise ValueError("it does not start as a .tflite file does")
            self._model = model = schema.Model.GetRootAs(data, 0)
            self._kinds = list(map(self._kind, self._each(model, "OperatorCodes")))
            self.subgraphs = list(map(self._subgraph, self._each(model, "Subgraphs")))
            self.entries = {
                self._text(x.SignatureKey()): self._entry(x)
                for x in self._each(model, "SignatureDefs")
            }
            if not (self.subgraphs and self.subgraphs[0].outputs):
                raise ValueError("it has no outputs")

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (*MALFORMED, struct.error) as error:
            raise DataLossError(
                None, None, f"{self.label} is truncated or damaged: {error}"
            ) from None

    def _spend(self, nbytes: int) -> None:
        self._left -= nbytes
        if self._left < 0:
            raise ValueError(f"it unfolds past the limit of {_MOST_EXPANSION} times its size")

    def _each(self, table: Any, field: str) -> Iterator[Any]:
        length = getattr(table, f"{field}Length")()
        self._spend(8 * length)
        check_count(length)
        return map(getattr(table, field), range(length))

    def _vector(self, table: Any, field: str) -> Array:
        if not getattr(table, f"{field}Length")():
            return np.zeros(0, np.int32)
        vector = getattr(table, f"{field}AsNumpy")()
        self._spend(vector.nbytes)
        return vector

    def _text(self, data: bytes | None) -> str:
        self._spend(len(data or b""))
        return (data or b"").decode(errors="replace")

    def _kind(self, code: Any) -> str:
        name = _names(schema.BuiltinOperator).get(code.BuiltinCode(), f"op {code.BuiltinCode()}")
        return f"the custom op {self._text(code.CustomCode())}" if name == "CUSTOM" else name

    def _slot(self, tensor: Any) -> Slot:
        shape, open_shape = (self._vector(tensor, x).tolist() for x in ("Shape", "ShapeSignature"))
        if min(shape, default=0) < 0 or max(len(shape), len(open_shape)) > _MOST_AXES:
            raise ValueError(f"a tensor has the shape {shape[:_MOST_AXES]}")
        found, quantization = tensor.Quantization(), None
        if found and (scales := self._vector(found, "Scale")).size:
            zeros = self._vector(found, "ZeroPoint")
            zeros = np.broadcast_to(zeros if zeros.size else 0, scales.shape)
            quantization = Quantization(scales, zeros, found.QuantizedDimension())
        return Slot(
            self._text(tensor.Name()),
            tensor.Type(),
            tuple(shape),
            tuple(None if size < 0 else size for size in open_shape or shape),
            quantization,
            tensor.Buffer(),
            tensor.IsVariable(),
            not (tensor.Sparsity() or (found and found.DetailsType())),
        )

    def _options(self, operator: Any) -> dict[str, Any]:
        kind = getattr(
            schema, _names(schema.BuiltinOptions).get(operator.BuiltinOptionsType(), ""), None
        )
        if kind is None or (table := operator.BuiltinOptions()) is None:
            return {}
        (options := kind()).Init(table.Bytes, table.Pos)
        found = {}
        for field, name in _fields(kind).items():
            is_vector = hasattr(kind, f"{field}AsNumpy")
            value = (
                self._vector(options, field).tolist() if is_vector else getattr(options, field)()
            )
            found[name] = self._text(value) if isinstance(value, bytes) else value
        return found

    def _subgraph(self, table: Any) -> Subgraph:
        slots = list(map(self._slot, self._each(table, "Tensors")))

        def indices(owner: Any, field: str, least: int = 0) -> list[int]:
            found: list[int] = self._vector(owner, field).tolist()
            if not all(least <= index < len(slots) for index in found):
                raise ValueError("a tensor's index is out of range")
            return found

        operators = [
            Operator(
                self._kinds[x.OpcodeIndex()],
                indices(x, "Inputs", -1),
                indices(x, "Outputs"),
                self._options(x),
            )
            for x in self._each(table, "Operators")
        ]
        return Subgraph(slots, operators, indices(table, "Inputs"), indices(table, "Outputs"))

    def _entry(self, table: Any) -> Entry:
        inputs, outputs = (
            [(self._text(x.Name()), x.TensorIndex()) for x in self._each(table, side)]
            for side in ("Inputs", "Outputs")
        )
        subgraph = self.subgraphs[table.SubgraphIndex()]
        if sorted(n for _, n in inputs) != sorted(subgraph.inputs) or not all(
            n in subgraph.outputs for _, n in outputs
        ):
            raise ValueError("a signature does not fit its subgraph")
        return Entry(table.SubgraphIndex(), {n: name for name, n in inputs}, outputs)

    def constant(self, slot: Slot) -> Array | None:
        """What the file stores for a tensor, if anything."""
        with self.reading():
            if slot.buffer and slot.buffer >= self._model.BuffersLength():
                raise ValueError(f"the buffer of '{slot.name}' is out of range")
            data = self._bytes(self._model.Buffers(slot.buffer)) if slot.buffer else b""
            size = math.prod(slot.shape)
            if not len(data) and (size or None in (slot.dims or ())):
                return None
            dtype = type_of(slot.code)
            if not slot.is_plain:
                unsupported("weights that are sparse, or are quantised by blocks")
            raw: Array = np.frombuffer(data, np.uint8)
            if slot.code == schema.TensorType.INT4:  # the low half of a byte comes first
                raw = (np.stack([raw << 4, raw], 1).view(np.int8) >> 4).reshape(-1)[:size]
            return (raw != 0 if dtype.is_bool else raw.view(dtype.numpy)).reshape(slot.shape)

    def _bytes(self, buffer: Any) -> Any:
        if buffer.Offset() <= 1:
            return self._vector(buffer, "Data")
        self._spend(buffer.Size())  # a large model's weights follow its tables
        return memoryview(self._data)[buffer.Offset() : buffer.Offset() + buffer.Size()]


@functools.cache
def _fields(kind: Any) -> dict[str, str]:
    """The getters of a table of options, each with its name as the schema spells it."""
    others = re.compile(r"_.*|GetRoot.*|Init|.*(Identifier|IsNone|Length|AsNumpy)")
    fields = [name for name in vars(kind) if not others.fullmatch(name)]
    return {name: re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower() for name in fields}
