"""The reader of TensorFlow's MNIST tutorials, for IDX files that are on disk."""

from __future__ import annotations

import gzip
import math
import os
import zlib
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

from ..._src.shape.paths import as_path


def read_idx(folder: str | os.PathLike[str], name: str) -> Any:
    """The bytes in an IDX file, gzipped or not, in their shape."""
    spellings = [
        as_path(folder) / (stem + end)
        for stem in (name, name.replace("-idx", ".idx"))
        for end in (".gz", "")
    ]
    path = next((spelling for spelling in spellings if spelling.is_file()), None)
    if path is None:
        raise FileNotFoundError(
            f"there is no {spellings[0]}; headrace downloads nothing, so put the data set's four files there"
        )
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
        shape = np.frombuffer(data, ">u4", data[3], 4).tolist()
        if data[:3] == b"\0\0\x08" and len(data) == 4 + 4 * len(shape) + math.prod(shape):
            return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (EOFError, IndexError, ValueError, gzip.BadGzipFile, zlib.error):
        pass
    raise ValueError(f"{path} is not a whole IDX file of bytes")


class DataSet:
    """Images and labels. With the same state of NumPy's global generator, batches are TensorFlow's."""

    def __init__(self, images: Any, labels: Any) -> None:
        if len(images) != len(labels):
            raise ValueError(f"there are {len(images)} images, but {len(labels)} labels")
        self.images, self.labels, self.num_examples = images, labels, len(images)
        self.epochs_completed = self._position = 0

    def _shuffle(self) -> None:
        order = np.random.permutation(self.num_examples)
        self.images, self.labels = self.images[order], self.labels[order]

    def next_batch(self, batch_size: int, *, shuffle: bool = True) -> tuple[Any, Any]:
        if shuffle and not (self.epochs_completed or self._position):
            self._shuffle()
        start, self._position = self._position, self._position + batch_size
        images, labels = self.images[start : self._position], self.labels[start : self._position]
        if self._position > self.num_examples:
            self.epochs_completed += 1
            self._position -= self.num_examples
            if shuffle:
                self._shuffle()
            images = np.concatenate([images, self.images[: self._position]])
            labels = np.concatenate([labels, self.labels[: self._position]])
        return images, labels


class Datasets(NamedTuple):
    train: DataSet
    validation: DataSet
    test: DataSet


def read_data_sets(
    train_dir: str | os.PathLike[str],
    fake_data: bool = False,
    one_hot: bool = False,
    dtype: Any = hr.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
    source_url: str | None = None,
) -> Datasets:
    """MNIST, or any data set with its file names. float32 pixels are in [0, 1]."""
    if fake_data or hr.as_dtype(dtype) not in (hr.float32, hr.uint8):
        raise ValueError("the reader gives real data only, as float32 or uint8")
    parts = []
    for stem in ("train", "t10k"):
        images, labels = (
            read_idx(train_dir, f"{stem}-images-idx3-ubyte"),
            read_idx(train_dir, f"{stem}-labels-idx1-ubyte"),
        )
        images = images.reshape(len(images), -1) if reshape else images[..., None]
        images = images * np.float32(1 / 255) if hr.as_dtype(dtype) is hr.float32 else images.copy()
        parts.append((images, np.eye(10)[labels] if one_hot else labels.copy()))
    (images, labels), test = parts
    if not 0 <= validation_size <= len(images):
        raise ValueError(f"validation_size must be from 0 to {len(images)}, not {validation_size}")
    seed = hr.get_default_graph().seed if seed is None else seed
    if seed is not None:
        np.random.seed(seed)  # as TensorFlow's reader does
    held, rest = slice(validation_size), slice(validation_size, None)
    return Datasets(
        DataSet(images[rest], labels[rest]), DataSet(images[held], labels[held]), DataSet(*test)
    )
