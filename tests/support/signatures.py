"""Reading the parameters of compiled functions."""

import contextlib
import inspect
import re


def parameter_names(function):
    """Cython's functions have theirs only in the first line of the docstring."""
    with contextlib.suppress(ValueError):
        if "args" not in (names := list(inspect.signature(function).parameters)):
            return names
    found = re.search(r"\((.*)\)", (function.__doc__ or "").strip().partition("\n")[0])
    parts = re.sub(r"\(.*?\)|\[.*?\]", "", found[1]).split(",") if found else []
    return [re.split("[=:]", part)[0].split()[-1].lstrip("*") for part in parts if part.strip(" *")]
