"""The tables. A session's copy of one is a dict."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import strings
from .._building import array_of
from .._src.graph import ops
from .._src.graph.forking import give_lock
from .._src.graph.graph import GraphKeys
from .._src.graph.operation import Operation
from .._src.graph.ops.host import Resource, host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.scopes import get_collection, name_scope
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.errors import FailedPreconditionError
from .._src.shape.spec import Array, Spec
from ..sparse import SparseTensor


class _State:
    lock: threading.Lock

    def __init__(self, entries: dict[Any, Any] | None) -> None:
        self.entries = entries
        give_lock(self, "lock", threading.Lock)


def _over_values(keys: Any, find: Callable[[Any], Tensor]) -> Any:
    if isinstance(keys, SparseTensor):
        return SparseTensor(keys.indices, find(keys.values), keys.dense_shape)
    return find(keys)


class _Table:
    def __init__(
        self, key_dtype: Any, value_dtype: Any, default: Any, name: str, starts_empty: bool
    ) -> None:
        self.key_dtype, self.value_dtype = map(dtypes.as_dtype, (key_dtype, value_dtype))
        if not (self.key_dtype.is_integer or self.key_dtype is dtypes.string):
            raise TypeError(f"a table's keys are integers or strings, not {self.key_dtype}")
        self.default_value = ops.convert_to_tensor(default, self.value_dtype)
        self.name, self._row = name, tuple(self.default_value.shape.as_list())
        self._resource = Resource(lambda resources: _State({} if starts_empty else None))

    def _op(
        self,
        kind: str,
        func: Any,
        inputs: Sequence[Tensor],
        specs: Sequence[Spec],
        name: str | None,
    ) -> Operation:
        def run(state: _State, *arrays: Array) -> Any:
            if state.entries is None:
                problem = f"the table '{self.name}' is not initialized; run tables_initializer()"
                raise FailedPreconditionError(None, None, problem)
            with state.lock:
                return func(state.entries, *arrays)

        return host_op(kind, run, inputs, specs, name or f"{self.name}_{kind}", self._resource)

    def _find(self, keys: Any, default: Tensor, name: str | None) -> Any:
        def run(entries: dict[Any, Any], keys: Array, default: Array) -> Array:
            shape = keys.shape + self._row
            defaults = np.broadcast_to(default, shape).reshape(keys.size, *self._row).tolist()
            found = map(entries.get, keys.ravel().tolist(), defaults)
            return array_of(found, self.value_dtype, shape)

        def find(keys: Any) -> Tensor:
            x = ops.convert_to_tensor(keys, self.key_dtype)
            spec = Spec(self.value_dtype, None if x.dims is None else (*x.dims, *self._row))
            return self._op("LookupTableFindV2", run, [x, default], [spec], name).results[0]

        return _over_values(keys, find)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Each key's value, or the default. Sparse keys give a sparse result."""
        return self._find(keys, self.default_value, name)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        """The number of keys."""
        return self._op("LookupTableSizeV2", len, [], [Spec(dtypes.int64, ())], name).results[0]

    def export(self, name: str | None = None) -> tuple[Tensor, ...]:
        """All keys, and their values."""

        def run(entries: dict[Any, Any]) -> list[Array]:
            values = array_of(entries.values(), self.value_dtype, (len(entries), *self._row))
            return [array_of(entries, self.key_dtype), values]

        specs = [Spec(self.key_dtype, (None,)), Spec(self.value_dtype, (None, *self._row))]
        return tuple(self._op("LookupTableExportV2", run, [], specs, name).results)


class StaticHashTable(_Table):
    """A table that is filled once, by its `initializer` or by `tables_initializer()`."""

    def __init__(self, initializer: Any, default_value: Any, name: str | None = None) -> None:
        types = initializer.key_dtype, initializer.value_dtype
        super().__init__(*types, default_value, name or "hash_table", starts_empty=False)
        if self._row:
            raise ValueError(f"the default value must be a scalar, but has shape {self._row}")
        with name_scope(self.name):
            self.initializer = self.init = host_op(
                "LookupTableImportV2", self._fill, initializer._entries(), [], None, self._resource
            )
        self.initializer.graph.add_to_collection(GraphKeys.TABLE_INITIALIZERS, self.initializer)

    def _fill(self, state: _State, keys: Array, values: Array) -> None:
        if keys.ndim != 1 or keys.shape != values.shape:
            raise CheckFailed(f"needs two equal vectors, but got {keys.shape} and {values.shape}")
        entries: dict[Any, Any] = {}
        for key, value in zip(keys.tolist(), values.tolist(), strict=True):
            if (first := entries.setdefault(key, value)) is not value and first != value:
                problem = f"the table '{self.name}' gets both {first!r} and {value!r} for {key!r}"
                raise FailedPreconditionError(None, None, problem)
        if state.entries is not None and repr(state.entries) != repr(entries):  # NaNs are equal so
            problem = f"the table '{self.name}' is already initialized, with other entries"
            raise FailedPreconditionError(None, None, problem)
        state.entries = entries


class BucketedTable:
    """The ids of `table`, and after them buckets for all other keys."""

    def __init__(
        self, table: Any, buckets: int, hashed: Callable[..., Tensor], key_dtype: Any, name: str
    ) -> None:
        if table is not None and table.value_dtype is not dtypes.int64:
            raise TypeError(f"a vocabulary's values are int64, not {table.value_dtype}")
        self._table, self._buckets, self._hashed, self.name = table, buckets, hashed, name
        self.key_dtype, self.value_dtype = dtypes.as_dtype(key_dtype), dtypes.int64
        self.initializer = self.init = ops.no_op() if table is None else table.initializer

    def _ids(self, keys: Any) -> Any:
        x = ops.convert_to_tensor(keys)
        if x.dtype.is_integer != self.key_dtype.is_integer or x.dtype.is_floating:
            raise TypeError(f"the table's keys are {self.key_dtype}, not {x.dtype}")
        ids = None if self._table is None else self._table[ops.cast(x, self._table.key_dtype)]
        if not self._buckets:
            return ids
        buckets = self._hashed(strings.as_string(x) if x.dtype.is_integer else x, self._buckets)
        if ids is None:
            return buckets
        is_unknown = ops.equal(ids, self._table.default_value)
        return ops.where_v2(is_unknown, buckets + self._table.size(), ids)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Each key's id. Sparse keys give a sparse result."""
        with name_scope(name, f"{self.name}_Lookup", [keys]):
            return _over_values(keys, self._ids)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        """The number of ids, the buckets included."""
        known = ops.constant(0, dtypes.int64) if self._table is None else self._table.size()
        return ops.add(known, self._buckets, name=name)


class StaticVocabularyTable(BucketedTable):
    """Ids for a vocabulary. Any other key is hashed into one of `num_oov_buckets` further ids."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        if num_oov_buckets < 1:
            raise ValueError(f"num_oov_buckets must be at least 1, but is {num_oov_buckets}")
        table = None if initializer is None else StaticHashTable(initializer, -1, name)
        keys = lookup_key_dtype or (dtypes.string if table is None else table.key_dtype)
        hashed = strings.to_hash_bucket_fast
        super().__init__(table, num_oov_buckets, hashed, keys, name or "string_to_id")


class MutableHashTable(_Table):
    """A table that starts empty. Its values have the default's shape. A `Saver` cannot store it."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name, starts_empty=True)
        if checkpoint:  # so that a Saver can say that it is left out
            self.default_value.graph.add_to_collection(GraphKeys.SAVEABLE_OBJECTS, self)

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        """Each key's value, or else the default, which may be given here for each key."""
        default = self.default_value if dynamic_default_values is None else dynamic_default_values
        return self._find(keys, ops.convert_to_tensor(default, self.value_dtype), name)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Operation:
        """An op that sets these keys' values."""

        def run(entries: dict[Any, Any], keys: Array, values: Array) -> None:
            if values.shape != keys.shape + self._row:
                raise CheckFailed(
                    f"needs values of shape {keys.shape + self._row}, not {values.shape}"
                )
            rows = values.reshape(keys.size, *self._row).tolist()
            entries.update(zip(keys.ravel().tolist(), rows, strict=True))

        inputs = map(ops.convert_to_tensor, (keys, values), (self.key_dtype, self.value_dtype))
        return self._op("LookupTableInsertV2", run, list(inputs), [], name)

    def remove(self, keys: Any, name: str | None = None) -> Operation:
        """An op that drops those of these keys that are there."""

        def run(entries: dict[Any, Any], keys: Array) -> None:
            for key in keys.ravel().tolist():
                entries.pop(key, None)

        inputs = [ops.convert_to_tensor(keys, self.key_dtype)]
        return self._op("LookupTableRemoveV2", run, inputs, [], name)


def tables_initializer(name: str = "init_all_tables") -> Operation:
    """An op that fills every static table made so far."""
    return ops.group(*get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)
