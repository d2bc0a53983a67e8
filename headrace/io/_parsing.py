"""From serialised `Example`s to tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._building import array_of, scalar, scoped, sparse_rows, sparse_specs, text
from .._io.examples import message_class
from .._src.graph import ops
from .._src.graph.ops.constants import zero_of
from .._src.graph.ops.host import host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.dtypes import DType
from .._src.shape.extras import require
from .._src.shape.spec import Array, Spec
from .._src.shape.tensor_shape import TensorShape
from ..sparse import SparseTensor

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


class FixedLenFeature(NamedTuple):
    """A feature of one shape. Without a default, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature of any length, which becomes a sparse tensor."""

    dtype: Any


class FixedLenSequenceFeature(NamedTuple):
    """Any number of rows of one shape. In a batch they are padded with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class SparseFeature(NamedTuple):
    """A sparse tensor of shape `size`, with a feature for each axis's indices and one for the values."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class _Rows(NamedTuple):
    """Maps of features, laid out in `shape`, and what to call each in an error."""

    features: Sequence[Any]
    shape: tuple[int, ...]
    label: Callable[[int], str]

    def lists(self, key: str, dtype: DType) -> list[Any]:
        """Each row's values, or None where it has none."""
        found: list[Any] = []
        for number, features in enumerate(self.features):
            kind = features[key].WhichOneof("kind") if key in features else None
            if kind not in (None, _LISTS[dtype]):
                raise self.error(number, key, f"is a {kind}, which cannot be read as {dtype}")
            found.append(kind and getattr(features[key], kind).value)
        return found

    def error(self, number: int, key: str, problem: str) -> CheckFailed:
        return CheckFailed(f"the feature '{key}' of {self.label(number)} {problem}")


class _Reader(NamedTuple):
    """How one feature is read. `read` gets the rows and the default's value."""

    specs: list[Spec]
    default: Tensor
    read: Callable[[_Rows, Array], list[Array]]


def _sizes(key: str, shape: Any) -> tuple[Any, ...]:
    if not (known := TensorShape(shape)).is_fully_defined():
        raise ValueError(f"the feature '{key}' needs a known shape, not {shape}")
    return tuple(known.as_list())


def _fixed(key: str, feature: Any, dtype: DType, outer: Any) -> _Reader:
    shape, given = _sizes(key, feature.shape), feature.default_value
    count = math.prod(shape)
    default = ops.constant(np.empty(0, dtype.numpy), dtype)
    if given is not None:
        default = ops.reshape(ops.convert_to_tensor(given, dtype), [count])

    def read(rows: _Rows, default: Array) -> list[Array]:
        found = np.empty((len(rows.features), count), dtype.numpy)
        for number, values in enumerate(rows.lists(key, dtype)):
            if values is None and given is None:
                raise rows.error(number, key, "is missing, and has no default")
            if values is not None and len(values) != count:
                raise rows.error(number, key, f"has {len(values)} values for shape {list(shape)}")
            found[number] = default if values is None else np.array(values[:], dtype.numpy)
        return [found.reshape(rows.shape + shape)]

    return _Reader([Spec(dtype, None if outer is None else (*outer, *shape))], default, read)


def _padded(key: str, feature: Any, dtype: DType, outer: Any) -> _Reader:
    if not feature.allow_missing:
        raise ValueError(f"outside a feature list, the sequence '{key}' needs allow_missing=True")
    shape, given = _sizes(key, feature.shape), feature.default_value
    count = math.prod(shape)

    def read(rows: _Rows, padding: Array) -> list[Array]:
        lists = [values or () for values in rows.lists(key, dtype)]
        longest = max(map(len, lists), default=0)
        found = np.full((len(lists), longest), padding, dtype.numpy)
        for number, values in enumerate(lists):
            if len(values) % count:
                raise rows.error(number, key, f"has {len(values)} values for rows of {list(shape)}")
            found[number, : len(values)] = array_of(values, dtype)
        return [found.reshape(*rows.shape, longest // count, *shape)]

    padding = ops.reshape(
        ops.convert_to_tensor(zero_of(dtype) if given is None else given, dtype), []
    )
    return _Reader([Spec(dtype, None if outer is None else (*outer, None, *shape))], padding, read)


def _varying(key: str, feature: Any, dtype: DType, outer: Any) -> _Reader:
    def read(rows: _Rows, unused: Array) -> list[Array]:
        return sparse_rows([values or () for values in rows.lists(key, dtype)], rows.shape, dtype)

    return _Reader(
        sparse_specs(dtype, None if outer is None else len(outer) + 1), ops.constant(0), read
    )


def _indexed(key: str, feature: Any, dtype: DType, outer: Any) -> _Reader:
    keys = [feature.index_key] if isinstance(feature.index_key, str) else feature.index_key
    sizes = np.ravel(feature.size).tolist()
    if len(keys) != len(sizes):
        raise ValueError(f"the feature '{key}' has {len(keys)} index keys for the size {sizes}")

    def read(rows: _Rows, unused: Array) -> list[Array]:
        values, *axes = (
            sparse_rows([x or () for x in rows.lists(name, kind)], rows.shape, kind)
            for name, kind in [(feature.value_key, dtype), *((k, dtypes.int64) for k in keys)]
        )
        if not all(np.array_equal(axis[0], values[0]) for axis in axes):
            raise CheckFailed(f"the feature '{key}' has unequal numbers of indices and values")
        indices = np.column_stack([values[0][:, :-1], *(axis[1] for axis in axes)])
        order = slice(None) if feature.already_sorted else np.lexsort(indices.T[::-1])
        return [indices[order], values[1][order], np.array([*rows.shape, *sizes])]

    rank = None if outer is None else len(outer) + len(sizes)
    return _Reader(sparse_specs(dtype, rank), ops.constant(0), read)


_READERS = {
    FixedLenFeature: _fixed,
    FixedLenSequenceFeature: _padded,
    VarLenFeature: _varying,
    SparseFeature: _indexed,
}


def _reader(key: str, feature: Any, outer: Any) -> _Reader:
    if type(feature) not in _READERS:
        raise ValueError(f"'{key}' needs a FixedLenFeature or one of its kin, not {feature!r}")
    if (dtype := dtypes.as_dtype(feature.dtype)) not in _LISTS:
        raise TypeError(f"the feature '{key}' must be string, float32 or int64, not {dtype}")
    return _READERS[type(feature)](key, feature, dtype, outer)


def _list_reader(key: str, feature: Any) -> _Reader:
    """A feature list is read as a batch whose rows are its steps."""
    may_lack = True
    if isinstance(feature, FixedLenSequenceFeature):
        if feature.default_value is not None:
            raise ValueError(f"the feature list '{key}' cannot have a default value")
        feature, may_lack = FixedLenFeature(feature.shape, feature.dtype), feature.allow_missing
    elif not isinstance(feature, VarLenFeature):
        raise ValueError(f"'{key}' needs a FixedLenSequenceFeature or a VarLenFeature")
    inner = _reader(key, feature, (None,))

    def read(rows: _Rows, default: Array) -> list[Array]:
        (lists,) = rows.features
        if key not in lists and not may_lack:
            raise rows.error(0, key, "is missing, and allow_missing is not set")
        steps = [{key: step} for step in lists[key].feature] if key in lists else []
        return inner.read(
            _Rows(steps, (len(steps),), lambda n: f"step {n} of {rows.label(0)}"), default
        )

    return inner._replace(read=read)


def _parse(
    kind: str, serialized: Tensor, names: Any, groups: Sequence[tuple[Any, dict[str, _Reader]]]
) -> list[dict[str, Any]]:
    """One op for all features. A group has its readers, and a way from a message to their map."""
    readers = [reader for _, group in groups for reader in group.values()]
    if not readers:
        raise ValueError("there are no features to parse")
    message, failure = (
        message_class(kind),
        require("google.protobuf.message", "data", kind).DecodeError,
    )

    def run(records: Array, names: Array, *defaults: Array) -> Any:
        def label(number: int) -> str:
            return f"example {names.flat[number] if names.size == records.size else number}"

        try:
            messages = list(map(message.FromString, records.flat))
        except failure as error:
            raise CheckFailed(f"a record is no serialised {kind} ({error})") from None
        found, left = [], iter(defaults)
        for pick, group in groups:
            rows = _Rows(list(map(pick, messages)), records.shape, label)
            for reader in group.values():
                found += reader.read(rows, next(left))
        return found if len(found) > 1 else found[0]

    inputs = [serialized, text(np.empty(0, object) if names is None else names)]
    specs = [spec for reader in readers for spec in reader.specs]
    results = iter(
        host_op(f"Parse{kind}", run, inputs + [x.default for x in readers], specs).results
    )

    def take(reader: _Reader) -> Any:
        return (
            next(results) if len(reader.specs) == 1 else SparseTensor(*itertools.islice(results, 3))
        )

    return [{key: take(reader) for key, reader in group.items()} for _, group in groups]


@scoped
def parse_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    """A tensor for each of `features`, from a batch of `Example`s. `example_names` appear in errors."""
    x = text(serialized)
    readers = {key: _reader(key, features[key], x.dims) for key in sorted(features)}
    return _parse("Example", x, example_names, [(lambda one: one.features.feature, readers)])[0]


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    """The same for one `Example`, with no axis for the batch."""
    return parse_example(scalar(serialized), features, name, example_names)


@scoped
def parse_single_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context of a `SequenceExample`, and its feature lists, whose first axis is the step."""
    context = {key: _reader(key, x, ()) for key, x in (context_features or {}).items()}
    lists = {key: _list_reader(key, x) for key, x in (sequence_features or {}).items()}
    groups = [
        (lambda one: one.context.feature, context),
        (lambda one: one.feature_lists.feature_list, lists),
    ]
    return tuple(_parse("SequenceExample", scalar(serialized), example_name, groups))
