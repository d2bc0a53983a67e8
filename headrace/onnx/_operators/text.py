"""Ops on strings, which run on the host. ONNX's strings are UTF-8."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import strings
from ..._building import array_of, elementwise, on_host
from ..._importing.refusals import unsupported
from ..._importing.sizes import rank
from ..._src.graph import ops
from ..._src.graph.ops.host import host_op
from ..._src.graph.tensor import Tensor
from ..._src.shape import algebra, dtypes
from ..._src.shape.spec import Array, Spec
from .common import Node, converts

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_PLAIN_LOCALE = re.compile(r"(C|POSIX|en([_-]\w+)?)?(\.[\w-]+)?")  # with Unicode's default casing


@converts("StringConcat")
def _concat(node: Node, a: Tensor, b: Tensor) -> Tensor:
    joined = elementwise("StringConcat", bytes.__add__, dtypes.string, a, b)
    return ops.ensure_shape(joined, algebra.broadcast(a.dims, b.dims))


@converts("RegexFullMatch")
def _full_match(node: Node, x: Tensor, *, pattern: str = "") -> Tensor:
    return strings.regex_full_match(x, pattern)


@converts("StringSplit")
def _split(node: Node, x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> Any:
    def run(texts: Array) -> list[Array]:
        rows = [text.split(delimiter.encode() or None, maxsplit) for text in texts.flat]
        width = max(map(len, rows), default=0)
        padded = itertools.chain.from_iterable(row + [b""] * (width - len(row)) for row in rows)
        return [
            array_of(padded, dtypes.string, (*texts.shape, width)),
            array_of(map(len, rows), dtypes.int64, texts.shape),
        ]

    specs = [Spec(dtypes.string, None if x.dims is None else (*x.dims, None))]
    return host_op("StringSplit", run, [x], [*specs, Spec(dtypes.int64, x.dims)]).results


@converts("StringNormalizer")
def _normalize(
    node: Node,
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    if not _PLAIN_LOCALE.fullmatch(locale):
        unsupported(f"the locale '{locale}'")
    if rank(x) not in (1, 2):
        raise ValueError("it takes a vector, or a matrix of one row")
    leading = [1] * (rank(x) - 1)
    recase, key = _CASES[case_change_action], _CASES["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords))

    def run(texts: Array) -> Array:
        words = [text.decode(errors="surrogateescape") for text in texts.flat]
        kept = [recase(word) for word in words if key(word) not in dropped] or [""]
        return np.array([word.encode(errors="surrogateescape") for word in kept], object).reshape(
            *leading, -1
        )

    x = ops.ensure_shape(x, [*leading, None])
    return on_host("StringNormalizer", run, [x], dtypes.string, [*leading, None])
