"""Spectra."""

from __future__ import annotations

from ... import signal
from ..._importing.refusals import unsupported
from ..._importing.sizes import axis_of, entries, integer, positions, rank, scalar, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from .._files import dtype_of
from .common import Node, converts

_MEL_KNEE = 700  # in hertz: mels are proportional to log(1 + frequency / this)


@converts("MelWeightMatrix")
def _mel_weights(
    node: Node, bands: Tensor, length: Tensor, rate: Tensor, *limits: Tensor, output_datatype: int
) -> Tensor:
    """Triangles whose corners are rounded down to whole bins, spaced as in ONNX's reference."""

    def real(x: Tensor) -> Tensor:
        return ops.cast(x, dtypes.float64)

    (count,), (size,) = entries(bands), entries(length)
    low, high = (ops.log1p(real(scalar(x)) / _MEL_KNEE) for x in limits)
    hertz = _MEL_KNEE * ops.expm1(low + real(positions(count + 2)) * (high - low) / real(count + 2))
    corners = ops.floor(real(size + 1) * hertz / real(scalar(rate)))
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = real(positions(size // 2 + 1))[:, None]
    foot = ops.where_v2(bins < peak, left, right)
    slopes = ops.maximum(ops.divide_no_nan(bins - foot, peak - foot), 0)
    return ops.cast(ops.where_v2(ops.equal(bins, peak), 1, slopes), dtype_of(output_datatype))


def _numbers(x: Tensor) -> Tensor:
    """The last axis holds a real number, or a complex one's two parts."""
    if not x.dims or x.dims[-1] not in (1, 2):
        unsupported("a last axis that is not known to be 1 or 2")
    parts = ops.unstack(wide(x), axis=-1)
    return ops.complex(parts[0], parts[1]) if parts[1:] else parts[0]


def _spectrum(z: Tensor, length: Tensor | None, inverse: int, onesided: int) -> Tensor:
    """Along the last axis, with a new one for the parts."""
    lengths = None if length is None else [scalar(length)]
    if onesided and not inverse:
        if z.dtype.is_complex:
            unsupported("a one-sided transform of complex values")
        z = signal.rfft(z, lengths)
    else:
        z = z if z.dtype.is_complex else ops.complex(z, ops.zeros_like(z))
        if onesided:
            return signal.irfft(z, lengths)[..., None]
        z = z if length is None else signal.resized(z, -1, ops.cast(scalar(length), dtypes.int32))
        z = (signal.ifft if inverse else signal.fft)(z)
    return ops.stack([ops.real(z), ops.imag(z)], -1)


@converts("DFT")
def _dft(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Tensor:
    axis = axis_of(axis if given_axis is None else integer(given_axis, "an axis"), x)
    order, last = list(range(rank(x))), rank(x) - 2
    order[axis], order[last] = last, axis
    y = _spectrum(_numbers(ops.transpose(x, order)), length, inverse, onesided)
    return ops.cast(ops.transpose(y, order), x.dtype)


@converts("STFT")
def _stft(
    node: Node,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    if length is None:
        length = ops.shape(x)[1] if window is None else ops.shape(window)[0]
    frames = signal.frame(_numbers(x), scalar(length), scalar(step))
    if window is not None:
        frames *= ops.cast(window, frames.dtype)
    return ops.cast(_spectrum(frames, None, 0, onesided), x.dtype)
