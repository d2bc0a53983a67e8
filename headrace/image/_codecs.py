"""Ops that decode and encode image files. As in TensorFlow, a file's bytes say what its format is."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._building import array_of, elementwise, on_host, one_of, scalar, scoped, text
from .._src.graph import ops
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.spec import Array
from .._src.shape.strings import as_bytes
from ._colour import convert_image_dtype
from ._geometry import crop_to_bounding_box
from ._pillow import encoded, frames, opened, pixels


def _decoded(
    kind: str, contents: Any, channels: int | None, dtype: Any, ratio: int = 1, animated: Any = None
) -> Tensor:
    """`animated` says what a GIF gives: all frames, the first, or with None its only one."""
    one_of("channels", channels or 0, range(5))

    def run(contents: Array) -> Array:
        with opened(data := contents.item()) as image:
            if image.format == "GIF" and animated and (channels or 3) == 3:
                return frames(image) * dtype.numpy.type(dtype.max // 255)
            if image.format == "GIF" and animated is None and image.n_frames > 1:
                raise CheckFailed("this GIF has several frames; use decode_gif or decode_image")
            return pixels(image, data, channels or 0, dtype is dtypes.uint16, ratio)

    dims = None if animated else (None, None, channels or None)
    return on_host(kind, run, [scalar(contents)], dtype, dims)


@scoped
def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """[height, width, channels] of uint8 or uint16. With 0 `channels` it has the file's own."""
    one_of("dtype", dtype, [dtypes.uint8, dtypes.uint16])
    return _decoded("DecodePng", contents, channels, dtypes.as_dtype(dtype))


@scoped
def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The pixels, at 1 / `ratio` of the size. `dct_method` is a hint; the accurate one is used."""
    one_of("ratio", ratio, [1, 2, 4, 8])
    one_of("dct_method", dct_method, ["", "INTEGER_FAST", "INTEGER_ACCURATE"])
    if not fancy_upscaling or (try_recover_truncated and acceptable_fraction < 1):
        raise NotImplementedError("a JPEG is always decoded whole, and with fancy upscaling")
    return _decoded("DecodeJpeg", contents, channels, dtypes.uint8, ratio)


def decode_and_crop_jpeg(contents: Any, crop_window: Any, *args: Any, **kwargs: Any) -> Tensor:
    """`decode_jpeg`, whose arguments follow, cut to [top, left, height, width]."""
    image = decode_jpeg(contents, *args, **kwargs)
    return crop_to_bounding_box(image, *ops.unstack(ops.ensure_shape(crop_window, [4])))


@scoped
def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Tensor:
    """[height, width, channels] of uint8."""
    return _decoded("DecodeBmp", contents, channels, dtypes.uint8)


@scoped
def decode_gif(contents: Any, name: str | None = None) -> Tensor:
    """[frames, height, width, 3] of uint8."""

    def run(contents: Array) -> Array:
        with opened(data := contents.item()) as image:
            return frames(image) if image.format == "GIF" else pixels(image, data, 3, False)[None]

    return on_host("DecodeGif", run, [scalar(contents)], dtypes.uint8, (None, None, None, 3))


@scoped
def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """A PNG, JPEG, GIF or BMP, scaled for `dtype`. With `expand_animations` a GIF has an axis of frames."""
    if dtypes.as_dtype(dtype) is dtypes.uint8:
        return _decoded("DecodeImage", contents, channels, dtypes.uint8, 1, expand_animations)
    wide = _decoded("DecodeImage", contents, channels, dtypes.uint16, 1, expand_animations)
    return convert_image_dtype(wide, dtype)


@scoped
def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    """Whether a string starts as a JPEG does."""
    return elementwise("IsJpeg", lambda x: x[:3] == b"\xff\xd8\xff", dtypes.bool_, text(contents))


@scoped
def extract_jpeg_shape(
    contents: Any, output_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """[height, width, channels], from the header alone."""

    def run(contents: Array) -> list[int]:
        with opened(contents.item(), ("JPEG",)) as image:
            return [image.height, image.width, len(image.getbands())]

    return on_host("ExtractJpegShape", run, [scalar(contents)], dtypes.as_dtype(output_type), [3])


@scoped
def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """A PNG of each image: uint8 with 1 to 4 channels, or uint16 with one."""
    x = ops.convert_to_tensor(image, None if hasattr(image, "dtype") else dtypes.uint8)
    if x.dtype not in (dtypes.uint8, dtypes.uint16):
        raise TypeError(f"a PNG holds uint8 or uint16, not {x.dtype}; see convert_image_dtype")
    one_of("compression", compression, range(-1, 10))
    channels = (1, 2, 3, 4) if x.dtype is dtypes.uint8 else (1,)

    def run(images: Array) -> Array:
        places = np.ndindex(outer := images.shape[:-3])
        files = (encoded(images[at], "PNG", channels, compress_level=compression) for at in places)
        return array_of(files, dtypes.string, outer)

    return on_host("EncodePng", run, [x], dtypes.string, x.dims and x.dims[:-3])


@scoped
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: Any = "",
    name: str | None = None,
) -> Tensor:
    """A JPEG of one uint8 image with 1 or 3 channels."""
    channels = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
    one_of("format", format, channels)
    one_of("density_unit", density_unit, ["in", "cm"])
    if not 0 <= quality <= 100:
        raise ValueError(f"quality runs from 0 to 100, but is {quality}")
    per_inch = 2.54 if density_unit == "cm" else 1
    options = {
        "quality": quality,
        "progressive": progressive,
        "optimize": optimize_size,
        "subsampling": "4:2:0" if chroma_downsampling else "4:4:4",
        "dpi": (x_density * per_inch, y_density * per_inch),
        "xmp": as_bytes(xmp_metadata),
    }

    def run(image: Array) -> bytes:
        return encoded(image, "JPEG", channels[format], **options)

    return on_host(
        "EncodeJpeg", run, [ops.convert_to_tensor(image, dtypes.uint8)], dtypes.string, ()
    )
