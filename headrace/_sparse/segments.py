"""Reductions over chosen rows of a dense tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._ops.segments import by_sorted_ids, unsorted_segment_sqrt_n
from .._src.graph import ops
from .._src.graph.ops.constants import emit, integers
from .._src.graph.ops.indexing import GatherV2
from .._src.graph.scopes import name_scope
from .._src.graph.tensor import Tensor

__all__ = ["segment_mean", "segment_sqrt_n", "segment_sum"]


def _over_rows(reduce: Callable[..., Tensor], what: str) -> Callable[..., Tensor]:
    def function(
        data: Any,
        indices: Any,
        segment_ids: Any,
        name: str | None = None,
        num_segments: Any = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        with name_scope(name, "SparseSegment", [data, indices, segment_ids]) as name:
            rows = emit(
                GatherV2(is_lookup=sparse_gradient), ops.convert_to_tensor(data), integers(indices)
            )
            return ops.identity(by_sorted_ids(reduce, rows, segment_ids, num_segments), name)

    function.__doc__ = f"Row i is {what} the rows at those `indices` whose sorted segment id is i."
    return function


segment_sum = _over_rows(ops.unsorted_segment_sum, "the sum of")
segment_mean = _over_rows(ops.unsorted_segment_mean, "the mean of")
segment_sqrt_n = _over_rows(unsorted_segment_sqrt_n, "the sum, over the root of their number, of")
