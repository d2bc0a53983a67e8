"""Other libraries' arrays as NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import bfloat16


def is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def as_numpy(value: Any) -> Any:
    """A foreign array, or lists of them, with NumPy's in their place. Anything else is unchanged."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not is_foreign(first):
        return value
    if first is not value:
        return [as_numpy(item) for item in value]
    try:
        if hasattr(value, "detach") and hasattr(value, "resolve_conj"):  # PyTorch's
            if str(value.dtype) == "torch.bfloat16":
                return value.float().numpy(force=True).astype(bfloat16.numpy)
            return value.numpy(force=True)
        # A JAX array on several devices has no DLPack form, and NumPy's DLPack has no bfloat16.
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"cannot read the {type(value).__name__}: {error}") from None
