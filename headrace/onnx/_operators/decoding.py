"""`ImageDecoder`, which runs on the host."""

from __future__ import annotations

import numpy as np

from ..._building import on_host
from ..._importing.refusals import unsupported
from ..._src.graph.primitive import CheckFailed
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.spec import Array
from ...image._pillow import check_size, opened
from .common import Node, converts

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")  # as Pillow names them
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


@converts("ImageDecoder")
def _image_decoder(node: Node, data: Tensor, *, pixel_format: str) -> Tensor:
    if pixel_format not in _MODES:
        unsupported(f"the pixel format '{pixel_format}'")
    mode = _MODES[pixel_format]

    def decoded(data: Array) -> Array:
        try:
            with opened(data.tobytes(), _FORMATS) as image:
                check_size(image)
                return np.atleast_3d(np.array(image.convert(mode)))
        except CheckFailed:  # ONNX gives an empty image for a file that cannot be read
            return np.zeros((0, 0, len(mode)), np.uint8)

    pixels = on_host("ImageDecoder", decoded, [data], dtypes.uint8, [None, None, len(mode)])
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
