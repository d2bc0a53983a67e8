"""Fourier transforms over the last one to three axes, and the framing of signals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ._building import scoped
from ._src.graph import ops
from ._src.graph.ops.complex_numbers import Complex, parts
from ._src.graph.ops.constants import emit, integers, static_int, static_ints
from ._src.graph.ops.fourier import FFT, RFFT, RFFTGrad
from ._src.graph.ops.indexing import GatherGrad
from ._src.graph.ops.sequences import along
from ._src.graph.ops.views import known_rank
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Symbolic, Tensor
from ._src.shape import algebra, dtypes

__all__ = [
    "fft", "fft2d", "fft3d", "fftshift", "frame", "hamming_window", "hann_window", "ifft", "ifft2d",
    "ifft3d", "ifftshift", "inverse_stft", "inverse_stft_window_fn", "irfft", "irfft2d", "irfft3d",
    "overlap_and_add", "rfft", "rfft2d", "rfft3d", "stft",
]  # fmt: skip

_AXES = {1: "the last axis", 2: "the last two axes", 3: "the last three axes"}


def _complex(value: Any) -> Tensor:
    """As in TensorFlow, real arrays are converted and real tensors are not."""
    z = ops.convert_to_tensor(value)
    if z.dtype.is_complex:
        return z
    if isinstance(value, Symbolic):
        raise TypeError(f"needs complex64 or complex128, but '{z.name}' is {z.dtype}; cast it")
    return ops.cast(z, dtypes.complex64)


def _transformed(
    z: list[Tensor], axes: range, inverse: bool, is_scaled: bool = False
) -> list[Tensor]:
    for axis in axes:
        z = ops.graph_of(z).add_op(FFT(axis, inverse, is_scaled), z).outputs
    return z


def resized(x: Tensor, axis: int, length: Tensor) -> Tensor:
    """Cut short or filled up with zeros."""
    missing = ops.maximum(length - ops.shape(x)[axis], 0)
    if missing.spec.constant != 0:
        sizes = ops.shape(x)
        gap = ops.concat([sizes[:axis], [missing], sizes[axis:][1:]], 0)
        x = ops.concat([x, ops.zeros(gap, x.dtype)], axis)
    x = x[along(axis, slice(length))]
    if x.dims is not None and length.spec.constant is not None:
        x.set_shape([*x.dims[:axis], int(ops.get_static_value(length)), *x.dims[axis:][1:]])
    return x


def _lengths(fft_length: Any, rank: int) -> list[Tensor]:
    lengths = ops.cast(integers(fft_length), dtypes.int32)
    if not algebra.compatible(lengths.dims, (rank,)):
        raise ValueError(f"fft_length needs {rank} sizes, but got {lengths.spec}")
    return ops.unstack(lengths, rank)


def _fft(rank: int, inverse: bool) -> Callable[..., Tensor]:
    def transform(input: Any, name: str | None = None) -> Tensor:
        z = _transformed(parts(_complex(input)), range(-1, -rank - 1, -1), inverse, inverse)
        return emit(Complex(), *z)

    transform.__doc__ = f"The {'inverse ' * inverse}discrete Fourier transform over {_AXES[rank]}."
    return _named(transform, f"{'i' * inverse}fft", rank)


def _rfft(rank: int) -> Callable[..., Tensor]:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        x = ops.convert_to_tensor(input_tensor)
        x = (
            x
            if isinstance(input_tensor, Symbolic) or x.dtype.is_floating
            else ops.cast(x, "float32")
        )
        for axis, length in enumerate(
            [] if fft_length is None else _lengths(fft_length, rank), -rank
        ):
            x = resized(x, axis, length)
        z = ops.graph_of([x]).add_op(RFFT(), [x]).outputs
        return emit(Complex(), *_transformed(z, range(-2, -rank - 1, -1), False))

    transform.__doc__ = f"""The transform of real values over {_AXES[rank]}, of whose last it gives half.

    The input is first cut, or filled up with zeros, to the sizes `fft_length`.
    """
    return _named(transform, "rfft", rank)


def _irfft(rank: int) -> Callable[..., Tensor]:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        z = parts(_complex(input_tensor))
        if fft_length is None:
            *others, half = ops.unstack(ops.shape(z[0])[-rank:], rank)
            last = ops.maximum(2 * (half - 1), 0)
        else:
            *others, last = _lengths(fft_length, rank)
            for axis, length in enumerate([*others, last // 2 + 1], -rank):
                z = [resized(x, axis, length) for x in z]
        # Each frequency stands for its conjugate too, unless it is its own.
        places, dtype = ops.range(last // 2 + 1), z[0].dtype
        shares = ops.cast((places > 0) & (2 * places < last), dtype) + 1
        weights = shares / ops.cast(ops.maximum(ops.reduce_prod([*others, last]), 1), dtype)
        z = _transformed([x * weights for x in z], range(-rank, -1), True)
        return emit(RFFTGrad(), *z, last)

    transform.__doc__ = f"""The real values whose half transform over {_AXES[rank]} this is.

    `fft_length` has their sizes. Without it, the last is taken to be even.
    """
    return _named(transform, "irfft", rank)


def _named(function: Callable[..., Tensor], stem: str, rank: int) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = stem if rank == 1 else f"{stem}{rank}d"
    return scoped(function)


fft, fft2d, fft3d = (_fft(rank, False) for rank in _AXES)
ifft, ifft2d, ifft3d = (_fft(rank, True) for rank in _AXES)
rfft, rfft2d, rfft3d = map(_rfft, _AXES)
irfft, irfft2d, irfft3d = map(_irfft, _AXES)


def _shifted(x: Any, axes: Any, rounding: int) -> Tensor:
    y = ops.convert_to_tensor(x)
    for axis in range(known_rank(y, "a shift")) if axes is None else static_ints(axes, "axes"):
        middle, dims = (ops.shape(y)[axis] + rounding) // 2, y.dims
        y = ops.concat([y[along(axis, slice(middle, None))], y[along(axis, slice(middle))]], axis)
        y.set_shape(dims)
    return y


@scoped
def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves frequency zero to the middle of `axes`, or of all axes."""
    return _shifted(x, axes, 1)


@scoped
def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, 0)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float) -> Tensor:
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"a window needs a float dtype, but got {dtype}")
    length = ops.cast(window_length, dtypes.int32)
    # As in TensorFlow, a window of odd length is symmetric either way.
    period = length - 1 + ops.cast(periodic, dtypes.int32) * (1 - length % 2)
    turns = ops.cast(ops.range(length), dtype) / ops.cast(ops.maximum(period, 1), dtype)
    return ops.where_v2(length > 1, level - (1 - level) * ops.cos(2 * math.pi * turns), 1)


@scoped
def hann_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A raised cosine that starts at 0. Unless `periodic` and of even length, it ends there too."""
    return _raised_cosine(window_length, periodic, dtype, 0.5)


@scoped
def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Like `hann_window`, from 0.08."""
    return _raised_cosine(window_length, periodic, dtype, 0.54)


def _places(count: Any, length: Any, step: Any) -> Tensor:
    if (known := ops.get_static_value(step)) is not None and known < 1:
        raise ValueError(f"frame_step must be positive, but got {known}")
    return ops.add(ops.range(count)[:, None] * step, ops.range(length))


@scoped
def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Windows of `frame_length` along an axis, `frame_step` apart, as two axes in its place.

    With `pad_end` there are also those that start inside the signal and end past it.
    """
    x, axis = ops.convert_to_tensor(signal), static_int(axis, "axis")
    length, step = (ops.cast(n, dtypes.int32) for n in (frame_length, frame_step))
    sizes = ops.shape(x)
    count = ops.maximum((sizes[axis] - (1 if pad_end else length)) // step + 1, 0)
    if pad_end:
        gap = ops.concat([sizes[:axis], [length], sizes[axis:][1:]], 0)
        x = ops.concat([x, ops.fill(gap, ops.convert_to_tensor(pad_value, x.dtype))], axis)
    return ops.gather(x, _places(count, length, step), axis=axis)


@scoped
def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """The sum of the frames along the last two axes, each laid `frame_step` after the one before."""
    x, step = ops.convert_to_tensor(signal), ops.cast(frame_step, dtypes.int32)
    count, length = ops.unstack(ops.shape(x)[-2:], 2)
    shape = ops.concat([ops.shape(x)[:-2], [(count - 1) * step + length]], 0)
    return emit(GatherGrad(-1), x, _places(count, length, step), shape)


def _fft_length(fft_length: Any, frame_length: Any) -> Tensor:
    if fft_length is not None:
        return ops.cast(fft_length, dtypes.int32)
    powers = ops.constant([2**n for n in range(31)])
    return ops.reduce_min(
        ops.where_v2(powers >= ops.cast(frame_length, dtypes.int32), powers, 2**30)
    )


@scoped
def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The `rfft` of each windowed `frame`. `fft_length` defaults to the power of two that holds one."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(fft_length, frame_length)])


@scoped
def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """`overlap_and_add` of each windowed `irfft`. It undoes `stft` with an `inverse_stft_window_fn`."""
    frames = irfft(stfts, [_fft_length(fft_length, frame_length)])
    frames = resized(frames, -1, ops.cast(frame_length, dtypes.int32))
    if window_fn:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Tensor] = hann_window, name: str | None = None
) -> Callable[..., Tensor]:
    """The `window_fn` with which `inverse_stft` undoes an `stft` that used `forward_window_fn`."""

    def window_fn(frame_length: Any, dtype: Any) -> Tensor:
        with name_scope(name, "inverse_stft_window_fn", [frame_length, frame_step]):
            window = forward_window_fn(frame_length, dtype=dtype)
            phases = ops.range(frame_length) % frame_step
            overlaps = ops.unsorted_segment_sum(window * window, phases, frame_step)
            return window / ops.gather(overlaps, phases)

    return window_fn
