"""Hashes of function definitions that are the same in every process."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph.primitive import Primitive
from ..graph.tensor import Tensor


def digest(value: Any) -> bytes:
    return hashlib.sha256(_text(value).encode()).digest()


def suffix(hashed: bytes) -> str:
    """64 bits as 11 letters and digits."""
    return base64.b64encode(hashed[:8], b"aA").decode().rstrip("=")


def _text(value: Any) -> str:
    """A description that holds no address and depends on no set's order."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return f"{value.shape}{value.tolist()}"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, Mapping):
        value = frozenset(map(_text, value.items()))
    if isinstance(value, frozenset):
        return "{" + ",".join(sorted(map(_text, value))) + "}"
    if isinstance(value, list | tuple):
        return "(" + ",".join(map(_text, value)) + ")"
    if isinstance(value, Primitive):
        return value.type + _text(value.attrs())
    if isinstance(value, Tensor):
        return f"{value.name} {value.spec}"
    if hasattr(value, "content_hash"):
        return _text((value.name, value.content_hash))
    if callable(value) or (" at 0x" in repr(value)[-30:] and not isinstance(value, str)):
        code = getattr(value, "__code__", None)
        return _text(
            (getattr(value, "__qualname__", type(value).__qualname__), code and code.co_firstlineno)
        )
    return repr(value)
