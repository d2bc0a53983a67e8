"""`DequantizePacked`: GGUF's blocks of small integers and their scales.

Each format is a function of its fields, which are matrices with a row of bytes for each block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._importing.refusals import unsupported
from ..._importing.sizes import sizes
from ..._src.graph import ops
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.reinterpreting import Bitcast
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .._files import dtype_of
from .common import Node, converts

_NONLINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_TWICE_FP4 = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


def _half(pair: Tensor) -> Tensor:
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return ops.cast(ops.gather(halves, pair[:, :1] + 256 * pair[:, 1:]), dtypes.float32)


def _single(four: Tensor) -> Tensor:
    parts = ops.cast(four, dtypes.uint32) * np.array([1 << n for n in (0, 8, 16, 24)], np.uint32)
    return emit(Bitcast(dtypes.float32), ops.reduce_sum(parts, 1, True))


def _signed(data: Tensor) -> Tensor:
    return ops.where_v2(data < 128, data, data - 256)


def _digits(data: Tensor, bits: int, run: int) -> Tensor:
    """The lowest `bits` of each byte of a run, then the next ones of each, and then the next run."""
    blocks, size = sizes(data)
    runs = ops.reshape(data, [blocks, size // run, 1, run])
    places = np.array([[1 << n] for n in range(0, 8, bits)], np.int32)
    return ops.reshape(runs // places % (1 << bits), [blocks, size * 8 // bits])


def _scaled(numbers: Tensor, scale: Tensor, offset: Tensor | None = None) -> Tensor:
    """The columns of `scale` and `offset` are for equal shares of a block."""
    (blocks, size), shares = sizes(numbers), sizes(scale)[1]
    y = ops.reshape(ops.cast(numbers, dtypes.float32), [blocks, shares, size // shares])
    return y * scale[..., None] if offset is None else y * scale[..., None] + offset[..., None]


def _times(pair: Tensor, factors: Tensor) -> Tensor:
    return _half(pair) * ops.cast(factors, dtypes.float32)


def _five_bits(high: Tensor, low: Tensor) -> Tensor:
    return _digits(low, 4, 16) + 16 * _digits(high, 1, 1)


def _nonlinear(data: Tensor) -> Tensor:
    return ops.gather(_NONLINEAR, _digits(data, 4, 16))


def _mxfp4(exponent: Tensor, data: Tensor) -> Tensor:
    powers = np.ldexp(np.float32(1), np.arange(-128, 128))
    return _scaled(ops.gather(_TWICE_FP4, _digits(data, 4, 16)), ops.gather(powers, exponent))


def _q2_k(factors: Tensor, data: Tensor, scale: Tensor, low: Tensor) -> Tensor:
    return _scaled(_digits(data, 2, 32), _times(scale, factors % 16), -_times(low, factors // 16))


def _q3_k(high: Tensor, data: Tensor, nibbles: Tensor, tops: Tensor, scale: Tensor) -> Tensor:
    factors = _digits(nibbles, 4, 8) + 16 * _digits(tops, 2, 4) - 32
    return _scaled(_digits(data, 2, 32) + 4 * _digits(high, 1, 32) - 4, _times(scale, factors))


def _q4_k(scale: Tensor, low: Tensor, factors: Tensor, *data: Tensor) -> Tensor:
    """Also Q5_K, which has a field of fifth bits first. There are 16 factors of 6 bits."""

    def eight(whole: Tensor, nibbles: Tensor) -> Tensor:
        return ops.concat([whole % 64, nibbles + 16 * (whole // 64)], 1)

    first, second, shared = ops.split(factors, 3, 1)
    numbers = _digits(data[-1], 4, 32)
    if len(data) == 2:
        numbers += 16 * _digits(data[0], 1, 32)
    return _scaled(
        numbers, _times(scale, eight(first, shared % 16)), -_times(low, eight(second, shared // 16))
    )


def _q6_k(low: Tensor, high: Tensor, factors: Tensor, scale: Tensor) -> Tensor:
    numbers = _digits(low, 4, 64) + 16 * _digits(high, 2, 32) - 32
    return _scaled(numbers, _times(scale, _signed(factors)))


def _iq4_xs(scale: Tensor, tops: Tensor, nibbles: Tensor, data: Tensor) -> Tensor:
    factors = _digits(nibbles, 4, 1) + 16 * _digits(tops, 2, 1) - 32
    return _scaled(_nonlinear(data), _times(scale, factors))


class _Format(NamedTuple):
    elements: int
    fields: Sequence[int]  # their sizes in bytes
    decode: Callable[..., Tensor]


_FORMATS: dict[str, _Format] = {
    "gguf:q4_0": _Format(32, [2, 16], lambda d, q: _scaled(_digits(q, 4, 16) - 8, _half(d))),
    "gguf:q4_1": _Format(
        32, [2, 2, 16], lambda d, m, q: _scaled(_digits(q, 4, 16), _half(d), _half(m))
    ),
    "gguf:q5_0": _Format(32, [2, 4, 16], lambda d, *q: _scaled(_five_bits(*q) - 16, _half(d))),
    "gguf:q5_1": _Format(
        32, [2, 2, 4, 16], lambda d, m, *q: _scaled(_five_bits(*q), _half(d), _half(m))
    ),
    "gguf:q8_0": _Format(32, [2, 32], lambda d, q: _scaled(_signed(q), _half(d))),
    "gguf:q8_1": _Format(32, [2, 2, 32], lambda d, _, q: _scaled(_signed(q), _half(d))),
    "gguf:q2_k": _Format(256, [16, 64, 2, 2], _q2_k),
    "gguf:q3_k": _Format(256, [32, 64, 8, 4, 2], _q3_k),
    "gguf:q4_k": _Format(256, [2, 2, 12, 128], _q4_k),
    "gguf:q5_k": _Format(256, [2, 2, 12, 32, 128], _q4_k),
    "gguf:q6_k": _Format(256, [128, 64, 16, 2], _q6_k),
    "gguf:q8_k": _Format(256, [4, 256, 32], lambda d, q, _: _scaled(_signed(q), _single(d))),
    "gguf:iq4_nl": _Format(32, [2, 16], lambda d, q: _scaled(_nonlinear(q), _half(d))),
    "gguf:iq4_xs": _Format(256, [2, 2, 4, 128], _iq4_xs),
    "gguf:mxfp4": _Format(32, [1, 16], _mxfp4),
}


@converts("DequantizePacked")
def _dequantize_packed(
    node: Node, x: Tensor, *, format: str, output_dtype: int, shape: Sequence[int]
) -> Tensor:
    if format not in _FORMATS:
        unsupported(f"the format '{format}'")
    elements, fields, decode = _FORMATS[format]
    if min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"its last size must be a multiple of {elements}, and none negative")
    blocks = ops.reshape(ops.cast(x, dtypes.int32), [math.prod(shape) // elements, sum(fields)])
    y = decode(*ops.split(blocks, fields, 1))
    return ops.cast(ops.reshape(y, shape), dtype_of(output_dtype))
