"""The arguments of convolution and pooling over one, two or three spatial axes."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._src.graph import ops
from .._src.graph.ops.constants import static_ints
from .._src.graph.tensor import Tensor


class Layout(NamedTuple):
    rank: int  # the number of spatial axes
    channels_first: bool

    @staticmethod
    def of(rank: int, data_format: str | None) -> Layout:
        if rank not in (1, 2, 3):
            raise ValueError(f"there must be 1, 2 or 3 spatial axes, not {rank}")
        last, first = f"N{'DHW'[-rank:]}C", f"NC{'DHW'[-rank:]}"
        if data_format not in (None, last, first):
            raise ValueError(f"data_format is {last!r} or {first!r}, not {data_format!r}")
        return Layout(rank, data_format == first)

    def sizes(self, value: Any, what: str) -> list[int]:
        """One for each spatial axis, from one for all, one for each, or one for every axis."""
        sizes = list(static_ints(1 if value is None else value, what))
        if len(sizes) == self.rank + 2 and sizes[0] == sizes[1 if self.channels_first else -1] == 1:
            sizes = sizes[2:] if self.channels_first else sizes[1:-1]
        if len(sizes) not in (1, self.rank) or min(sizes) < 1:
            raise ValueError(
                f"{what} must be positive and act on the {self.rank} spatial axes, but got {value!r}"
            )
        return sizes * (self.rank // len(sizes))

    def inward(self, x: Any) -> Tensor:
        """With its channels last."""
        x = ops.ensure_shape(x, [None] * (self.rank + 2))
        return ops.transpose(x, [0, *range(2, self.rank + 2), 1]) if self.channels_first else x

    def outward(self, y: Tensor) -> Tensor:
        return ops.transpose(y, [0, -1, *range(1, self.rank + 1)]) if self.channels_first else y


def check_padding(padding: Any) -> str:
    if not isinstance(padding, str) or padding not in ("SAME", "VALID"):
        raise ValueError(f"padding is 'SAME' or 'VALID', not {padding!r}")
    return padding


def margins(size: Tensor, span: int, stride: int, padding: str) -> tuple[Tensor, Tensor]:
    """The padding before and after an axis, along which windows of `span` slide."""
    total = ops.maximum((size - 1) // stride * stride + span - size, 0) * int(padding == "SAME")
    return total // 2, total - total // 2
