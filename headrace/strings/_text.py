"""Ops that take strings one at a time."""

from __future__ import annotations

import builtins
import functools
import re
from typing import Any

from .._building import elementwise, one_of, scalar, scoped, text
from .._src.graph import ops
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.extras import require

_UNITS = ("BYTE", "UTF8_CHAR")
# By lead bytes alone, so that text which is not UTF-8 loses nothing.
_characters = re.compile(rb".[\x80-\xbf]*", re.DOTALL).findall


@scoped
def length(input: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    """The number of bytes in each string, or with "UTF8_CHAR" of characters."""
    one_of("unit", unit, _UNITS)
    count = len if unit == "BYTE" else lambda x: len(_characters(x))
    return elementwise("StringLength", count, dtypes.int32, text(input))


@scoped
def substr(input: Any, pos: Any, len: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    """Up to `len` units from `pos`, which counts from the end if negative. A negative `len` takes all."""
    one_of("unit", unit, _UNITS)

    def cut(string: bytes, start: int, count: int) -> bytes:
        units: Any = string if unit == "BYTE" else _characters(string)
        if abs(start) > builtins.len(units):
            raise CheckFailed(f"position {start} is outside {string!r:.80}")
        part = units[start:][: count if count >= 0 else None]
        return bytes(part) if unit == "BYTE" else b"".join(part)

    strings, places = text(input), ops.tensors(pos, len)
    result = elementwise("Substr", cut, dtypes.string, strings, *places)
    if all(x.dims == strings.dims for x in places):
        result.set_shape(strings.shape)
    return result


@scoped
def strip(input: Any, name: str | None = None) -> Tensor:
    """Without ASCII white space at either end."""
    return elementwise("StringStrip", bytes.strip, dtypes.string, text(input))


def _recased(input: Any, encoding: str, case: str) -> Tensor:
    one_of("encoding", encoding, ["", "utf-8"])

    def change(x: bytes) -> Any:
        if not encoding:
            return getattr(x, case)()
        return getattr(x.decode(errors="replace"), case)().encode()

    return elementwise(f"String{case.title()}", change, dtypes.string, text(input))


@scoped
def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """In lower case: ASCII letters only, or with "utf-8" all."""
    return _recased(input, encoding, "lower")


@scoped
def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """In upper case: ASCII letters only, or with "utf-8" all."""
    return _recased(input, encoding, "upper")


@functools.lru_cache(128)
def _compiled(pattern: bytes) -> Any:
    re2 = require("re2", "data", "a regular expression")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise CheckFailed(f"{pattern!r} is no regular expression of RE2: {error}") from None


@scoped
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    """Whether the whole of each string matches a pattern in RE2's syntax."""

    def matches(string: bytes, pattern: bytes) -> bool:
        return _compiled(pattern).fullmatch(string) is not None

    return elementwise("RegexFullMatch", matches, dtypes.bool_, text(input), scalar(pattern))


def _rewritten(match: Any, rewrite: bytes) -> bytes:
    def part(escape: re.Match[bytes]) -> bytes:
        if escape[1] == b"\\":
            return b"\\"
        if not escape[1].isdigit() or int(escape[1]) > match.re.groups:
            raise CheckFailed(f"{escape[0]!r} in the rewrite names no group of the pattern")
        return match.group(int(escape[1])) or b""

    return re.sub(rb"\\(.?)", part, rewrite)


@scoped
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    r"""Replace every match of an RE2 pattern, or the first. In `rewrite`, `\1` is the first group."""

    def replace(string: bytes, pattern: bytes, rewrite: bytes) -> bytes:
        pieces: list[bytes] = []
        done = 0
        for match in _compiled(pattern).finditer(string):
            start, end = match.span()
            # Unlike Python, RE2 takes no empty match just after another, or inside a character.
            if start == end and (
                (pieces and start == done) or b"\x80" <= string[end:][:1] < b"\xc0"
            ):
                continue
            pieces += [string[done:start], _rewritten(match, rewrite)]
            done = end
            if not replace_global:
                break
        return b"".join([*pieces, string[done:]])

    inputs = text(input), scalar(pattern), scalar(rewrite)
    return elementwise("RegexReplace", replace, dtypes.string, *inputs)
