"""Taking strings apart, and putting them together."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._building import array_of, on_host, one_of, scalar, scoped, sparse_rows, sparse_specs, text
from .._src.graph import ops
from .._src.graph.ops.constants import either, static_ints
from .._src.graph.ops.host import host_op
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Array
from .._src.shape.strings import as_bytes
from ..sparse import SparseTensor


def pieces(
    kind: str, cut: Callable[..., Any], x: Tensor, *more: Tensor, dtype: Any = dtypes.string
) -> SparseTensor:
    """What `cut` makes of each string and the scalars `more`, along a new last axis."""

    def run(strings: Array, *scalars: Array) -> list[Array]:
        others = [value.item() for value in scalars]
        return sparse_rows([cut(one, *others) for one in strings.flat], strings.shape, dtype)

    specs = sparse_specs(dtype, None if x.dims is None else len(x.dims) + 1)
    return SparseTensor(*host_op(kind, run, [x, *more], specs).results)


def _sparse_or_vector(kind: str, cut: Any, input: Any, dtype: Any = dtypes.string) -> Any:
    x = text(input)
    result = pieces(kind, cut, x, dtype=dtype)
    return result.values if x.dims == () else result


@scoped
def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: str | None = None,
) -> SparseTensor:
    """Split at the string `sep`, or else at runs of white space. A scalar counts as a vector of one."""
    one_of("result_type", result_type, ["SparseTensor"])
    x = text(either("input", input, "source", source))

    def cut(string: bytes, sep: bytes) -> list[bytes]:
        parts = string.split(sep or None, maxsplit) if maxsplit else [string]
        # After the last split at white space that it may make, TensorFlow keeps even an empty rest.
        return [*parts, b""] if not sep and len(parts) == maxsplit else parts

    x = x[None] if x.dims == () else x
    return pieces("StringSplitV2", cut, x, scalar("" if sep is None else sep))


@scoped
def bytes_split(input: Any, name: str | None = None) -> Any:
    """Each string's bytes: a sparse tensor, or for a scalar a vector."""
    return _sparse_or_vector("StringSplit", re.compile(b".", re.DOTALL).findall, input)


def _code_points(encoding: str, errors: str, replacement: int) -> Callable[[bytes], str]:
    one_of("errors", errors, ["strict", "replace", "ignore"])
    "".encode(encoding)  # an unknown encoding is an error now, not in a run

    def decode(string: bytes) -> str:
        found = ""
        while True:
            try:
                return found + string.decode(encoding)
            except UnicodeDecodeError as error:
                if errors == "strict":
                    raise CheckFailed(f"{string!r:.80} is not {encoding}") from None
                found += string[: error.start].decode(encoding)
                found += chr(replacement) if errors == "replace" else ""
                string = string[error.end :]

    return decode


@scoped
def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """Each string's characters: a sparse tensor, or for a scalar a vector."""
    decode = _code_points(input_encoding, errors, replacement_char)
    return _sparse_or_vector(
        "UnicodeSplit", lambda x: [one.encode(input_encoding) for one in decode(x)], input
    )


@scoped
def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    *,
    name: str | None = None,
) -> Any:
    """Each string's code points: a sparse tensor, or for a scalar a vector."""
    decode = _code_points(input_encoding, errors, replacement_char)
    return _sparse_or_vector(
        "UnicodeDecode", lambda x: list(map(ord, decode(x))), input, dtypes.int32
    )


@scoped
def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Tensor:
    """A string of the code points along the last axis."""
    one_of("errors", errors, ["strict", "replace", "ignore"])
    one_of("output_encoding", output_encoding, ["UTF-8", "UTF-16-BE", "UTF-32-BE"])

    def character(code: int) -> str:
        if 0 <= code < 0xD800 or 0xE000 <= code < 0x110000:
            return chr(code)
        if errors == "strict":
            raise CheckFailed(f"{code} is no code point")
        return chr(replacement_char) if errors == "replace" else ""

    def run(codes: Array) -> Array:
        found = ("".join(map(character, row)).encode(output_encoding) for row in _rows(codes))
        return array_of(found, dtypes.string, codes.shape[:-1])

    x = ops.convert_to_tensor(input, dtypes.int32)
    return on_host("UnicodeEncode", run, [x], dtypes.string, x.dims and x.dims[:-1])


def _rows(x: Array, axes: int = 1) -> Any:
    """The last `axes` axes as lists."""
    kept = x.ndim - axes
    return x.reshape(math.prod(x.shape[:kept]), math.prod(x.shape[kept:])).tolist()


@scoped
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Tensor:
    """The runs of `ngram_width` neighbours along the last axis, joined, for one width or several."""
    widths, glue = static_ints(ngram_width, "ngram_width"), as_bytes(separator)
    if min(*widths, 1 if padding_width is None else padding_width) < 1:
        raise ValueError("ngram_width and padding_width must be at least 1")
    if padding_width and pad_values is None:
        raise ValueError("padding_width needs pad_values")
    ends = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    left, right = map(as_bytes, ends)

    def grams(row: list[bytes]) -> list[bytes]:
        found = []
        for width in widths:
            extra = 0 if pad_values is None else min(width - 1, padding_width or width)
            padded = [left] * extra + row + [right] * extra
            found += [glue.join(padded[n : n + width]) for n in range(len(padded) - width + 1)]
        if preserve_short_sequences and row and not found:
            extra = padding_width or 0
            return [glue.join([left] * extra + row + [right] * extra)]
        return found

    def run(words: Array) -> Array:
        count = len(grams([b""] * words.shape[-1]))
        return array_of(map(grams, _rows(words)), dtypes.string, (*words.shape[:-1], count))

    x = text(data)
    return on_host("StringNGrams", run, [x], dtypes.string, x.dims and (*x.dims[:-1], None))


@scoped
def join(inputs: Sequence[Any], separator: str = "", name: str | None = None) -> Tensor:
    """Join tensors of one shape, and scalars, element by element."""
    parts, glue = list(map(text, inputs)), as_bytes(separator)
    if not parts:
        raise ValueError("join needs at least one tensor")

    def run(*arrays: Array) -> Array:
        if len(shapes := {x.shape for x in arrays if x.ndim}) > 1:
            raise CheckFailed(f"needs scalars and tensors of one shape, but got {sorted(shapes)}")
        return array_of(
            map(glue.join, _rows(np.stack(np.broadcast_arrays(*arrays), -1))),
            dtypes.string,
            max(shapes, default=()),
        )

    is_scalar = all(x.dims == () for x in parts)
    result = on_host("StringJoin", run, parts, dtypes.string, () if is_scalar else None)
    for part in parts:
        if part.dims:
            result.set_shape(part.shape)
    return result


@scoped
def reduce_join(
    inputs: Any,
    axis: Any = None,
    keep_dims: bool | None = None,
    separator: str = "",
    name: str | None = None,
    reduction_indices: Any = None,
    keepdims: bool | None = None,
) -> Tensor:
    """Join along `axis`, or along all axes. Of several, the first given varies fastest."""
    x, glue = text(inputs), as_bytes(separator)
    axis = either("axis", axis, "reduction_indices", reduction_indices)
    keeps = either("keepdims", keepdims, "keep_dims", keep_dims)
    given = None if axis is None else static_ints(axis, "axis")[::-1]

    def axes_and_shape(dims: Sequence[Any]) -> tuple[Any, list[Any]]:
        rank = len(dims)
        axes = (
            range(rank) if given is None else np.lib.array_utils.normalize_axis_tuple(given, rank)
        )
        return axes, [1 if n in axes else d for n, d in enumerate(dims) if keeps or n not in axes]

    def run(strings: Array) -> Array:
        axes, shape = axes_and_shape(strings.shape)
        moved = np.moveaxis(strings, axes, range(-len(axes), 0))
        return array_of(map(glue.join, _rows(moved, len(axes))), dtypes.string, shape)

    dims: Any = () if given is None and not keeps else None
    if x.dims is not None:
        dims = axes_and_shape(x.dims)[1]
    return on_host("ReduceJoin", run, [x], dtypes.string, dims)
