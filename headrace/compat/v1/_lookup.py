"""The tables of `contrib.lookup` and `python.ops.lookup_ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import strings
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.dtypes import int64, string
from ...lookup import (
    KeyValueTensorInitializer,
    MutableHashTable,
    StaticHashTable,
    TextFileIndex,
    TextFileInitializer,
)
from ...lookup._tables import BucketedTable

_LINE, _NUMBER = TextFileIndex.WHOLE_LINE, TextFileIndex.LINE_NUMBER


class HasherSpec(NamedTuple):
    hasher: str
    key: Any


FastHashSpec = HasherSpec("fasthash", None)


def StrongHashSpec(key: Any) -> HasherSpec:
    return HasherSpec("stronghash", key)


def _hasher(spec: HasherSpec) -> Callable[..., Tensor]:
    hashers: dict[str, Any] = {
        "fasthash": strings.to_hash_bucket_fast,
        "legacy": strings.to_hash_bucket,
        "stronghash": functools.partial(strings.to_hash_bucket_strong, key=spec.key),
    }
    if spec.hasher not in hashers:
        raise ValueError(f"a hasher is one of {list(hashers)}, not {spec.hasher!r}")
    return hashers[spec.hasher]  # type: ignore[no-any-return]


class HashTable(StaticHashTable):
    def __init__(
        self, initializer: Any, default_value: Any, shared_name: Any = None, name: str | None = None
    ) -> None:
        super().__init__(initializer, default_value, name or shared_name)


class IdTableWithHashBuckets(BucketedTable):
    def __init__(
        self,
        table: Any,
        num_oov_buckets: int,
        hasher_spec: HasherSpec = FastHashSpec,
        name: str | None = None,
        key_dtype: Any = None,
    ) -> None:
        if num_oov_buckets < (table is None):
            raise ValueError(f"there cannot be {num_oov_buckets} buckets")
        keys = key_dtype or (string if table is None else table.key_dtype)
        super().__init__(table, num_oov_buckets, _hasher(hasher_spec), keys, name or "string_to_id")


class MutableDenseHashTable(MutableHashTable):
    """A dict needs no reserved keys, and no size in advance."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any = None,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
    ) -> None:
        if ops.convert_to_tensor(empty_key).dims:
            raise NotImplementedError("a table's keys must be scalars")
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)

    insert_or_assign, erase = MutableHashTable.insert, MutableHashTable.remove


def TextFileIdTableInitializer(
    filename: Any,
    key_column_index: int = _LINE,
    value_column_index: int = _NUMBER,
    vocab_size: int | None = None,
    delimiter: str = "\t",
    name: str | None = None,
    key_dtype: Any = string,
) -> TextFileInitializer:
    columns = key_dtype, key_column_index, int64, value_column_index
    return TextFileInitializer(filename, *columns, vocab_size, delimiter, name)


def TextFileStringTableInitializer(
    filename: Any,
    key_column_index: int = _NUMBER,
    value_column_index: int = _LINE,
    vocab_size: int | None = None,
    delimiter: str = "\t",
    name: str | None = None,
) -> TextFileInitializer:
    columns = int64, key_column_index, string, value_column_index
    return TextFileInitializer(filename, *columns, vocab_size, delimiter, name)


def _index_table(source: Any, buckets: int, default: int, spec: HasherSpec, name: Any) -> Any:
    table = HashTable(source, default, name=name)
    return IdTableWithHashBuckets(table, buckets, spec, name) if buckets else table


def index_table_from_file(
    vocabulary_file: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: int = -1,
    hasher_spec: HasherSpec = FastHashSpec,
    key_dtype: Any = string,
    name: str | None = None,
    key_column_index: int = _LINE,
    value_column_index: int = _NUMBER,
    delimiter: str = "\t",
) -> Any:
    keys = int64 if dtypes.as_dtype(key_dtype).is_integer else key_dtype
    source = TextFileIdTableInitializer(
        vocabulary_file, key_column_index, value_column_index, vocab_size, delimiter, key_dtype=keys
    )
    return _index_table(source, num_oov_buckets, default_value, hasher_spec, name)


def _numbers(vocabulary: Tensor) -> Tensor:
    return ops.cast(ops.range(ops.size(vocabulary)), int64)


def index_table_from_tensor(
    vocabulary_list: Any = None,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    hasher_spec: HasherSpec = FastHashSpec,
    dtype: Any = string,
    name: str | None = None,
    mapping: Any = None,
) -> Any:
    """`contrib` calls the list `mapping`."""
    keys = ops.convert_to_tensor(vocabulary_list if mapping is None else mapping)
    if keys.dtype.is_integer != dtypes.as_dtype(dtype).is_integer:
        raise ValueError(f"the vocabulary is {keys.dtype}, but dtype is {dtype}")
    keys = ops.cast(keys, int64) if keys.dtype.is_integer else keys
    source = KeyValueTensorInitializer(keys, _numbers(keys))
    return _index_table(source, num_oov_buckets, default_value, hasher_spec, name)


def index_to_string_table_from_file(
    vocabulary_file: Any,
    vocab_size: int | None = None,
    default_value: Any = "UNK",
    name: str | None = None,
    key_column_index: int = _NUMBER,
    value_column_index: int = _LINE,
    delimiter: str = "\t",
) -> HashTable:
    source = TextFileStringTableInitializer(
        vocabulary_file, key_column_index, value_column_index, vocab_size, delimiter
    )
    return HashTable(source, default_value, name=name)


def index_to_string_table_from_tensor(
    vocabulary_list: Any = None,
    default_value: Any = "UNK",
    name: str | None = None,
    mapping: Any = None,
) -> HashTable:
    words = ops.convert_to_tensor(vocabulary_list if mapping is None else mapping, string)
    return HashTable(KeyValueTensorInitializer(_numbers(words), words), default_value, name=name)


string_to_index_table_from_file = index_table_from_file
string_to_index_table_from_tensor = index_table_from_tensor
DenseHashTable = MutableDenseHashTable

__all__ = [
    "DenseHashTable",
    "FastHashSpec",
    "HashTable",
    "HasherSpec",
    "IdTableWithHashBuckets",
    "MutableDenseHashTable",
    "StrongHashSpec",
    "TextFileIdTableInitializer",
    "TextFileStringTableInitializer",
    "index_table_from_file",
    "index_table_from_tensor",
    "index_to_string_table_from_file",
    "index_to_string_table_from_tensor",
    "string_to_index_table_from_file",
    "string_to_index_table_from_tensor",
]
