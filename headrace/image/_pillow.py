"""Between the bytes of image files and arrays, through Pillow."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._src.graph.primitive import CheckFailed
from .._src.shape.extras import require
from .._src.shape.spec import Array

FORMATS = ("PNG", "JPEG", "GIF", "BMP")
MOST_PIXELS = 1 << 26  # in all frames, so that a small file cannot claim the machine's memory
_PNG_LUMA = np.array([9797, 19234, 3737])  # libpng's weights, out of 2**15


def _pillow() -> Any:
    return require("PIL.Image", "data", "an image file")


def check_size(image: Any, frames: int = 1) -> None:
    if image.width * image.height * frames > MOST_PIXELS:
        size = f"{frames} x {image.height} x {image.width}"
        raise CheckFailed(f"the image is too large: {size} is over {MOST_PIXELS:,} pixels")


@contextlib.contextmanager
def opened(data: bytes, formats: tuple[str, ...] = FORMATS) -> Iterator[Any]:
    """Only the header has been read. A fault in the block is reported as one of the file."""
    pillow = _pillow()
    try:
        with pillow.open(io.BytesIO(data), formats=formats) as image:
            yield image
    except CheckFailed:
        raise
    except pillow.UnidentifiedImageError:
        start = f"it starts with {data[:12]!r}" if data else "it is empty"
        raise CheckFailed(f"the image is damaged, or no {' or '.join(formats)}: {start}") from None
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning) as error:
        raise CheckFailed(f"the image is too large: {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
        raise CheckFailed(f"the image is damaged: {error}") from None


def frames(image: Any) -> Array:
    check_size(image, image.n_frames)
    found = []
    for number in range(image.n_frames):
        image.seek(number)
        check_size(image, image.n_frames)  # a frame may enlarge the canvas
        rgba = np.asarray(image.convert("RGBA"))
        found.append(rgba[..., :3] * (rgba[..., 3:] > 0))
    return np.stack(found)


def pixels(image: Any, data: bytes, channels: int, wide: bool, ratio: int = 1) -> Array:
    """[height, width, channels] of uint8, or if `wide` of uint16. No `channels` means the file's own."""
    check_size(image)
    if image.format == "GIF":
        if channels not in (0, 3):
            raise CheckFailed(f"a GIF has 3 channels, not {channels}")
        found = np.asarray(image.convert("RGB"))
        return found * np.uint16(257) if wide else found
    is_jpeg, is_grey = image.format in ("JPEG", "MPO"), image.mode[0] in "1LI"
    if is_jpeg:
        if channels not in (0, 1, 3):
            raise CheckFailed(f"a JPEG has 1 or 3 channels, not {channels}")
        wanted = tuple(-(-size // ratio) for size in image.size)
        image.draft("L" if channels == 1 else None, tuple(max(n // ratio, 1) for n in image.size))
        image = image if image.size == wanted else image.resize(wanted, _pillow().Resampling.BOX)
    elif ratio != 1:
        raise CheckFailed(f"ratio is for a JPEG, but this is a {image.format}")
    if image.mode[0] == "I":
        grey = np.asarray(image).astype(np.uint16)
        alpha = np.where(grey == image.info.get("transparency"), 0, 0xFFFF).astype(np.uint16)
        rgba = np.stack([grey, grey, grey, alpha], -1)
        rgba = rgba if wide else (rgba >> 8).astype(np.uint8)
    elif wide and image.format == "PNG" and data[24] == 16:
        raise CheckFailed(
            "of a 16-bit PNG with colour or alpha, Pillow reads only 8 bits; ask for uint8"
        )
    elif (
        not wide
        and (image.mode, channels or len(image.mode)) in (("L", 1), ("RGB", 3))
        and not image.has_transparency_data
    ):
        return np.atleast_3d(np.asarray(image))
    else:
        rgba = np.asarray(image.convert("RGBA"))
        rgba = rgba * np.uint16(257) if wide else rgba
    channels = channels or (1 if is_grey else 3) + image.has_transparency_data
    if channels > 2:
        return rgba[..., :channels]
    luma = (rgba[..., :3] @ _PNG_LUMA >> 15).astype(rgba.dtype)
    return np.stack([luma, rgba[..., 3]][:channels], -1)


def encoded(array: Array, format: str, channels: tuple[int, ...], **options: Any) -> bytes:
    if array.ndim != 3 or array.shape[2] not in channels or not array.size:
        raise CheckFailed(
            f"a {format} of {array.dtype} needs pixels of {channels} channels, not {array.shape}"
        )
    file = io.BytesIO()
    _pillow().fromarray(array[..., 0] if array.shape[2] == 1 else array).save(
        file, format, **options
    )
    return file.getvalue()
