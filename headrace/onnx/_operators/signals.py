"""Spectra."""

from __future__ import annotations

from ..._importing.sizes import entries, positions, scalar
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
