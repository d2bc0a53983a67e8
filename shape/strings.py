"""The values of string tensors: NumPy arrays of `bytes` objects, which never leave the host."""

from __future__ import annotations

import os
from typing import Any

import numpy as np


def boxed(value: Any) -> Any:
    """A scalar array that holds one object, whatever that is."""
    box = np.empty((), object)
    box[()] = value
    return box


def is_text(value: Any) -> bool:
    return isinstance(value, bytes | str | os.PathLike)


def holds_text(array: Any) -> bool:
    """Other arrays of objects hold symbolic sizes, and are never empty."""
    kind = array.dtype.kind
    return kind in "SUT" or (kind == "O" and (not array.size or is_text(array.flat[0])))


def as_bytes(text: Any) -> bytes:
    if isinstance(text, bytes):
        return bytes(text)
    if isinstance(text, np.ndarray) and not text.ndim:
        return as_bytes(text.item())
    if not is_text(text):
        raise TypeError(f"expected a string, but got {text!r:.80}")
    return os.fsencode(text) if isinstance(text, os.PathLike) else str.encode(text)


def as_strings(value: Any) -> Any:
    """Text, or any array of it, in UTF-8. NumPy's own string types would drop trailing zero bytes."""
    if type(value) is bytes:
        return boxed(value)
    array = np.array(value, object)
    flat = array.reshape(-1)
    if not {bytes}.issuperset(map(type, flat)):
        flat[:] = list(map(as_bytes, flat))
    return flat.reshape(array.shape)
