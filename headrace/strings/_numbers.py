"""From numbers to strings, and back."""

from __future__ import annotations

from typing import Any

from .._building import elementwise, on_host, one_of, parse_number, scoped, text
from .._src.graph import ops
from .._src.graph.ops.complex_numbers import not_complex
from .._src.graph.ops.constants import either
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Array


@scoped
def to_number(
    string_tensor: Any = None,
    out_type: Any = dtypes.float32,
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """Each string as a number. One that is none, or that overflows an integer, is an error."""
    dtype = dtypes.as_dtype(out_type)
    if dtype not in dtypes.NUMBERS:
        raise TypeError(f"out_type must be a type of number, not {dtype}")
    strings = text(either("input", input, "string_tensor", string_tensor))
    return elementwise("StringToNumber", lambda x: parse_number(x, dtype), dtype, strings)


@scoped
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each element as C's `printf` shows it, with `fill` as the flag. Bools are "true" and "false"."""
    x = not_complex(input, "as_string")
    one_of("fill", fill, ["", " ", "0", "+", "-", "#"])
    if scientific and shortest:
        raise ValueError("choose scientific or shortest, not both")
    if not x.dtype.is_floating and (scientific or shortest or precision >= 0):
        raise ValueError(f"precision, scientific and shortest are for floats, not {x.dtype}")
    kind = "e" if scientific else "g" if shortest else "f"
    if not x.dtype.is_floating:
        kind = "d" if x.dtype.is_integer else "s"
    digits = f".{precision}" if precision >= 0 else ""
    form = f"%{fill}{width if width > 0 else ''}{digits}{kind}".encode()
    if x.dtype.is_bool:
        return elementwise("AsString", lambda v: b"true" if v else b"false", dtypes.string, x)
    return elementwise("AsString", lambda v: form % v, dtypes.string, x)


def _element(x: Array) -> Any:
    if isinstance(value := x.item(), bytes):
        return b'"%s"' % repr(b'"' + value)[3:-1].replace('"', r"\"").encode()
    if isinstance(value, int):
        return b"%d" % value
    short, exact = (b"%.15g", b"%.17g") if x.itemsize == 8 else (b"%.6g", b"%.9g")
    return short % value if x.dtype.type(float(short % value)) == x else exact % value


def _shown(x: Array, edge: int, depth: int = 0) -> bytes:
    if not x.ndim:
        return bytes(_element(x))
    is_cut = 0 <= 2 * edge < len(x)
    places = [*range(edge), *range(len(x) - edge, len(x))] if is_cut else range(len(x))
    parts = [_shown(x[place, ...], edge, depth + 1) for place in places]
    if is_cut:
        parts.insert(edge, b"...")
    gap = b" " if x.ndim == 1 else b"\n" * (x.ndim - 1) + b" " * (depth + 1)
    return b"[%s]" % gap.join(parts)


@scoped
def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """`template` with a tensor at each placeholder, cut to `summarize` elements at each end of an axis."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    first, *rest = template.encode().split(placeholder.encode())
    if len(rest) != len(given):
        raise ValueError(f"the template has {len(rest)} placeholders for {len(given)} tensors")

    def run(*values: Array) -> bytes:
        pairs = zip(values, rest, strict=True)
        return first + b"".join(_shown(value, summarize) + after for value, after in pairs)

    return on_host("StringFormat", run, list(map(ops.convert_to_tensor, given)), dtypes.string, ())
