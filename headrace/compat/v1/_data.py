"""The older spellings of dataset transformations, for `Dataset.apply`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import cast
from ...data import AUTOTUNE, Dataset, get_single_element

Transformation = Callable[[Dataset], Dataset]


def _method(name: str) -> Callable[..., Transformation]:
    return lambda *args, **kwargs: lambda dataset: getattr(dataset, name)(*args, **kwargs)


def map_and_batch(
    map_func: Any,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    calls = AUTOTUNE if num_parallel_batches is not None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def parallel_interleave(
    map_func: Any,
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length)


def counter(start: Any = 0, step: Any = 1, dtype: Any = "int64") -> Dataset:
    return Dataset.range(2**63 - 1).map(lambda n: cast(n, dtype) * step + start)


EXPERIMENTAL: dict[str, Any] = {
    name: _method(name)
    for name in (
        "bucket_by_sequence_length",
        "group_by_window",
        "ignore_errors",
        "scan",
        "take_while",
        "unbatch",
        "unique",
    )
} | {
    "AUTOTUNE": AUTOTUNE,
    "Counter": counter,
    "batch_and_drop_remainder": lambda size: _method("batch")(size, True),
    "choose_from_datasets": lambda datasets, choice_dataset, stop_on_empty_dataset=False: (
        Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)
    ),
    "enumerate_dataset": _method("enumerate"),
    "get_single_element": get_single_element,
    "map_and_batch": map_and_batch,
    "padded_batch_and_drop_remainder": lambda size, padded_shapes, padding_values=None: _method(
        "padded_batch"
    )(size, padded_shapes, padding_values, True),
    "parallel_interleave": parallel_interleave,
    "prefetch_to_device": lambda device, buffer_size=None: _method("prefetch")(buffer_size),
    "sample_from_datasets": Dataset.sample_from_datasets,
    "shuffle_and_repeat": shuffle_and_repeat,
}
VIEWS: dict[str, Any] = {
    "get_output_classes": lambda source: source.output_classes,
    "get_output_shapes": lambda source: source.output_shapes,
    "get_output_types": lambda source: source.output_types,
}
