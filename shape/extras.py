"""Importing an optional dependency."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an ImportError that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        install = f'pip install "headrace[{extra}]"'
        raise ImportError(
            f"{purpose} needs {module.split('.')[0]} ({error}); run `{install}`"
        ) from error
