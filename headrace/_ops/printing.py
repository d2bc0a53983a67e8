"""`Print`, which old scripts call and their graphs hold."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._src.graph import ops
from .._src.graph.scopes import control_dependencies
from .._src.graph.tensor import Tensor


def Print(
    input_: Any,
    data: Sequence[Any],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, with the first elements of each of `data` printed to stderr on the way."""
    left, shown = -1 if first_n is None else first_n, 3 if summarize is None else summarize

    def show(*values: Any) -> None:
        nonlocal left
        if left:
            left -= 1
            parts = [
                " ".join(map(str, np.ravel(x)[: shown if shown >= 0 else None]))
                + ("..." if 0 <= shown < np.size(x) else "")
                for x in values
            ]
            print((message or "") + "".join(f"[{part}]" for part in parts), file=sys.stderr)

    with control_dependencies(
        [ops.py_func(show, [x for x in data if not isinstance(x, str)], None)]
    ):
        return ops.identity(input_, name or "Print")
