"""How images, sound and text are recorded in a `Summary` message."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np

from ._src.shape.errors import InvalidArgumentError
from ._src.shape.spec import Array
from ._src.shape.strings import as_strings

_DT_STRING = 7


def _numbered(message: Any, tag: str, most: int, values: Array) -> list[tuple[Any, Array]]:
    tags = [tag] if most == 1 else [f"{tag}/{n}" for n in range(len(values))]
    return [(message.value.add(tag=one), value) for one, value in zip(tags, values, strict=False)]


def _as_uint8(image: Array) -> Array:
    """The brightest pixel becomes 255, or with negative ones 0 becomes grey. What is not finite is red."""
    image = image.astype(np.float32)
    is_finite = np.isfinite(image).all(-1, keepdims=True)
    image = np.where(is_finite, image, 0)
    peak, is_signed = np.abs(image).max(), image.min() < 0
    scale = np.float32(127 if is_signed else 255) / peak if peak >= 1e-6 else 0
    red = np.array([255, 0, 0, 255][: image.shape[-1]])
    return np.where(is_finite, image * scale + 128 * int(is_signed), red).astype(np.uint8)


def record_images(most: int, message: Any, tag: str, images: Array) -> None:
    from .image._pillow import encoded  # `import headrace` does not load that package

    if images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
        problem = f"the images '{tag}' need pixels and 1, 3 or 4 channels, not shape {images.shape}"
        raise InvalidArgumentError(None, None, problem)
    for entry, image in _numbered(message, f"{tag}/image", most, images):
        entry.image.height, entry.image.width, entry.image.colorspace = image.shape
        pixels = image if image.dtype == np.uint8 else _as_uint8(image)
        entry.image.encoded_image_string = encoded(pixels, "PNG", (1, 3, 4))


def record_audio(most: int, rate: float, message: Any, tag: str, clips: Array) -> None:
    for entry, clip in _numbered(message, f"{tag}/audio", most, np.atleast_3d(clips)):
        samples = np.clip(np.round(np.nan_to_num(clip) * 32768), -32768, 32767).astype(np.int16)
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((clip.shape[1], 2, round(rate), len(clip), "NONE", ""))
            writer.writeframes(samples.tobytes())
        audio = entry.audio
        audio.sample_rate, (audio.length_frames, audio.num_channels) = rate, clip.shape
        audio.encoded_audio_string, audio.content_type = file.getvalue(), "audio/wav"


def record_text(message: Any, tag: str, value: Array) -> None:
    entry, strings = message.value.add(tag=tag), as_strings(value)
    entry.metadata.plugin_data.plugin_name = "text"
    entry.tensor.dtype = _DT_STRING
    entry.tensor.tensor_shape.SetInParent()
    for size in strings.shape:
        entry.tensor.tensor_shape.dim.add(size=size)
    entry.tensor.string_val.extend(strings.flat)
