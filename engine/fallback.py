"""Saying, once, that a slower route is in use."""

import warnings

from ..shape.errors import FallbackWarning

_said: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in _said:
        # Marked afterwards, so that where warnings are errors every occurrence fails.
        warnings.warn(f"headrace: {message}", FallbackWarning, stacklevel=2)
        _said.add(topic)
