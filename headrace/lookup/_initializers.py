"""Where a static table's keys and values come from."""

from __future__ import annotations

import os
from typing import Any

from .._building import array_of, parse_number, scalar
from .._io.records import lines
from .._src.graph import ops
from .._src.graph.ops.host import host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.spec import Array, Spec
from .._src.shape.strings import as_bytes


class KeyValueTensorInitializer:
    """Fills a table from a vector of keys and one of values."""

    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        with name_scope(name, "key_value_init", [keys, values]):
            self._keys = ops.convert_to_tensor(keys, key_dtype, "keys")
            self._values = ops.convert_to_tensor(values, value_dtype, "values")
        self._keys.shape.with_rank(1).assert_is_compatible_with(self._values.shape)
        self.key_dtype, self.value_dtype = self._keys.dtype, self._values.dtype

    def _entries(self) -> list[Tensor]:
        return [self._keys, self._values]


class TextFileIndex:
    """What a `TextFileInitializer` takes in place of a column: `WHOLE_LINE` or `LINE_NUMBER`."""

    WHOLE_LINE, LINE_NUMBER = -2, -1


class TextFileInitializer:
    """Fills a table from the lines of a file, or from its first `vocab_size`.

    A byte order mark, carriage returns and blank lines at the end are dropped.
    """

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = map(dtypes.as_dtype, (key_dtype, value_dtype))
        self._columns = [(key_index, self.key_dtype), (value_index, self.value_dtype)]
        for index, dtype in self._columns:
            if index < TextFileIndex.WHOLE_LINE:
                raise ValueError(f"{index} is no column, nor a TextFileIndex")
            if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"line numbers are int64, not {dtype}")
        if vocab_size is not None and vocab_size < 1:
            raise ValueError(f"vocab_size must be at least 1, but is {vocab_size}")
        if len(as_bytes(delimiter)) != 1:
            raise ValueError(f"the delimiter is one byte, not {delimiter!r}")
        if filename is None or (isinstance(filename, str | bytes) and not filename):
            raise ValueError("a table needs the name of its file")
        self._filename, self._size, self._delimiter = filename, vocab_size, as_bytes(delimiter)
        self._name, self._offset = name, value_index_offset

    def _field(self, line: bytes, number: int, index: int, dtype: DType) -> Any:
        if not line:
            raise CheckFailed("it is blank")
        if index == TextFileIndex.LINE_NUMBER:
            return number + self._offset
        if index >= 0:
            if index >= len(fields := line.split(self._delimiter)):
                raise CheckFailed(f"it has no column {index} when split at {self._delimiter!r}")
            line = fields[index]
        return line if dtype is dtypes.string else parse_number(line, dtype)

    def _read(self, filename: Array) -> list[Array]:
        found, path = list(lines(filename.item())), os.fsdecode(filename.item())
        while found and not found[-1]:
            found.pop()
        if len(found) < (self._size or 1):
            raise CheckFailed(f"'{path}' has {len(found)} lines, but needs {self._size or 1}")
        rows = []
        for number, line in enumerate(found[: self._size]):
            try:
                if b"\r" in line:
                    raise CheckFailed("it holds a carriage return; end lines with line feeds")
                rows.append([self._field(line, number, *column) for column in self._columns])
            except CheckFailed as error:
                raise CheckFailed(f"line {number + 1} of '{path}': {error}") from None
        keys, values = zip(*rows, strict=True)
        return [array_of(keys, self.key_dtype), array_of(values, self.value_dtype)]

    def _entries(self) -> list[Tensor]:
        specs = [Spec(dtype, (None,)) for _, dtype in self._columns]
        inputs = [scalar(self._filename)]
        return list(host_op("ReadTableFile", self._read, inputs, specs, self._name).results)
