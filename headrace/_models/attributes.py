"""The op types that a file may name, and their attributes to and from JSON."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._src.function.function import Function
from .._src.graph.ops.custom import CustomOp
from .._src.graph.ops.effects import PyFunc
from .._src.graph.ops.host import HostOp
from .._src.graph.ops.windows import Sliding
from .._src.graph.primitive import OPS, Primitive
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Spec

RUNS_PYTHON = (PyFunc, HostOp, CustomOp)
Stored = np.ndarray | Tensor | Function  # these are kept elsewhere, and referred to


@functools.cache
def attribute_types(kind: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(kind):
        return {}
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def encode_primitive(primitive: Primitive, store: Callable[[Any], Any]) -> dict[str, Any]:
    kind: Any = type(primitive)
    name = primitive.saved_name
    attrs = {key: encode(getattr(primitive, key), store) for key in attribute_types(kind)}
    return {"type": name, "attrs": attrs} if attrs else {"type": name}


def encode(value: Any, store: Callable[[Any], Any]) -> Any:
    """What JSON lacks is an object with one key, which says what it is."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Stored):
        return store(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, int) and abs(value) > 2**53:  # which some editors would round
        return {"int": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | frozenset):
        items = [encode(item, store) for item in value]
        tag = (
            "sliding"
            if isinstance(value, Sliding)
            else ("set" if isinstance(value, frozenset) else "")
        )
        return {tag: items} if tag else items
    if isinstance(value, Mapping):
        return {"map": encode(list(value.items()), store)}
    if isinstance(value, Primitive):
        return {"op": encode_primitive(value, store)}
    if isinstance(value, Spec):
        parts = [x if x is None else np.asarray(x) for x in (value.value, value.known)]
        return {"spec": encode([value.dtype, value.shape, *parts], store)}
    if isinstance(value, dtypes.DType):
        return {"dtype": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if value is ...:
        return {"ellipsis": None}
    raise TypeError(f"an attribute of type {type(value).__name__} cannot be saved")


def _sliding(*fields: Any) -> Sliding:
    sliding = Sliding(*fields)
    if not all(map(_conforms, sliding, typing.get_type_hints(Sliding).values())):
        raise TypeError(f"{sliding} is malformed")
    is_named = sliding.padding in ("SAME", "VALID")
    if min(*sliding.strides, *sliding.dilations) < 1 or not (
        is_named or np.min(sliding.padding) >= 0
    ):
        raise ValueError(f"{sliding} is out of range")
    return sliding


def _spec(dtype: Any, shape: Any, value: Any, known: Any) -> Spec:
    spec = Spec(dtype, shape, value, known)
    fits = isinstance(dtype, dtypes.DType) and _conforms(shape, tuple[int | None, ...] | None)
    if not fits or any(x is not None and x.shape != shape for x in (value, known)):
        raise TypeError("a spec is malformed")
    return spec


def decode(data: Any, fetch: Callable[[str, Any], Any]) -> Any:
    if isinstance(data, list):
        return tuple([decode(item, fetch) for item in data])
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    match tag:
        case "float":
            return float(content)
        case "int":
            return int(content)
        case "bytes":
            return bytes.fromhex(content)
        case "ellipsis":
            return ...
        case "dtype":
            return dtypes.tape if content == "tape" else dtypes.as_dtype(content)
        case "set":
            return frozenset(decode(content, fetch))
        case "map":
            return types.MappingProxyType(dict(decode(content, fetch)))
        case "sliding":
            return _sliding(*decode(content, fetch))
        case "spec":
            return _spec(*decode(content, fetch))
        case "op":
            return decode_primitive(content, fetch)
    return fetch(tag, content)


def _conforms(value: Any, hint: Any) -> bool:
    parts = typing.get_args(hint)
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return any(_conforms(value, part) for part in parts)
    if typing.get_origin(hint) is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_conforms, value, parts))
    if hint is int:
        return type(value) is int and -(2**63) <= value < 2**64
    return isinstance(value, {Any: np.ndarray, float: int | float, bool: int}.get(hint, hint))


def _check(kind: Any, saved_name: str, name: str, value: Any) -> None:
    if name not in attribute_types(kind) or not _conforms(value, attribute_types(kind)[name]):
        raise TypeError(f"{saved_name} cannot have {name} = {value!r:.80}")


def check_attributes(primitive: Primitive) -> None:
    """Refuse to write what `decode_primitive` would refuse to read."""
    kind: Any = type(primitive)
    for name in attribute_types(kind):
        encoded = encode(getattr(primitive, name), lambda stored: {"stored": stored})
        _check(kind, primitive.saved_name, name, decode(encoded, lambda _, stored: stored))


def decode_primitive(record: Mapping[str, Any], fetch: Callable[[str, Any], Any]) -> Primitive:
    """Attributes are held to their declared types, since they decide what code is generated."""
    if record["type"] not in OPS:
        from .._src.graph.ops import deferred  # noqa: F401
    kind: Any = OPS.get(record["type"])
    if kind is None or kind in RUNS_PYTHON:
        raise ValueError(f"there is no op type {record['type']!r}")
    attrs = {name: decode(data, fetch) for name, data in record.get("attrs", {}).items()}
    for name, value in attrs.items():
        _check(kind, record["type"], name, value)
    op: Primitive = kind(**attrs) if isinstance(kind, type) else kind
    return op
