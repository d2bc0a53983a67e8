"""Input pipelines: datasets, their transformations, and iterators that feed a step."""

from ._dataset import AUTOTUNE, Dataset
from ._files import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from ._iterator import (
    Iterator,
    get_single_element,
    make_initializable_iterator,
    make_one_shot_iterator,
)
from ._structure import SparseTensorSpec, TensorSpec

__all__ = [
    "AUTOTUNE",
    "Dataset",
    "FixedLengthRecordDataset",
    "Iterator",
    "SparseTensorSpec",
    "TFRecordDataset",
    "TensorSpec",
    "TextLineDataset",
    "get_single_element",
    "make_initializable_iterator",
    "make_one_shot_iterator",
]
