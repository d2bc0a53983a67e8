"""Where TensorFlow puts things: partitions and containers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import headrace as hr

__all__ = [
    "colocate_with",
    "container",
    "fixed_size_partitioner",
    "get_variable",
    "min_max_variable_partitioner",
    "variable_axis_size_partitioner",
    "variable_scope",
]

_Partitioner = Callable[..., list[int]]


def _along(axis: int, count: Callable[[list[int], int], int]) -> _Partitioner:
    def partition(shape: Any, dtype: Any = hr.float32) -> list[int]:
        sizes = hr.TensorShape(shape).as_list()
        shards = [1] * len(sizes)
        known: Any = sizes
        shards[axis] = max(1, min(known[axis], count(known, hr.as_dtype(dtype).size)))
        return shards

    return partition


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> _Partitioner:
    return _along(axis, lambda sizes, width: num_shards)


def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> _Partitioner:
    return _along(
        axis,
        lambda sizes, width: min(
            max_partitions, math.ceil(math.prod(sizes) * width / min_slice_size)
        ),
    )


def variable_axis_size_partitioner(
    max_shard_bytes: int,
    axis: int = 0,
    bytes_per_string_element: int = 16,
    max_shards: int | None = None,
) -> _Partitioner:
    if max_shard_bytes < 1 or (max_shards is not None and max_shards < 1):
        raise ValueError("max_shard_bytes and max_shards must be positive")

    def count(sizes: list[int], width: int) -> int:
        slices = max(1, max_shard_bytes // (math.prod(sizes) // sizes[axis] * width))
        return min(math.ceil(sizes[axis] / slices), max_shards or sizes[axis])

    return _along(axis, count)


def _whole(partitioner: Any, custom_getter: Any) -> Any:
    """A getter that keeps a variable whole, which is also how TensorFlow's checkpoints name it."""
    if partitioner is None:
        return custom_getter
    if not callable(partitioner):
        raise ValueError(f"a partitioner must be a function, but got {partitioner!r}")

    def get(getter: Any, name: str, **options: Any) -> Any:
        variable = (
            custom_getter(getter, name, **options) if custom_getter else getter(name, **options)
        )
        start = options.get("initializer")
        is_table = start is not None and not callable(start) and (variable.shape.rank or 0) > 1
        if is_table and partitioner(shape=variable.shape, dtype=variable.dtype)[0] > 1:
            warnings.warn(
                f"'{name}' is kept whole, so a lookup reads it as with partition_strategy='div'",
                stacklevel=4,
            )
        return variable

    return get


def variable_scope(
    name_or_scope: Any,
    default_name: Any = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: Any = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Any:
    return hr.variable_scope(
        name_or_scope,
        default_name,
        values,
        initializer,
        regularizer,
        caching_device,
        custom_getter=_whole(partitioner, custom_getter),
        reuse=reuse,
        dtype=dtype,
        use_resource=use_resource,
        constraint=constraint,
        auxiliary_name_scope=auxiliary_name_scope,
    )


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: Any = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: Any = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> Any:
    """`synchronization` and `aggregation` matter only under TensorFlow's distribution strategies."""
    return hr.get_variable(
        name,
        shape,
        dtype,
        initializer,
        regularizer,
        trainable,
        collections,
        caching_device,
        validate_shape=validate_shape,
        use_resource=use_resource,
        constraint=constraint,
        custom_getter=_whole(partitioner, custom_getter or hr.get_variable_scope().custom_getter),
    )


@contextmanager
def container(container_name: str) -> Iterator[str]:
    """Containers matter only to `Session.reset` and to sessions that share a server."""
    yield container_name


@contextmanager
def colocate_with(op: Any, ignore_existing: bool = False) -> Iterator[None]:
    yield
