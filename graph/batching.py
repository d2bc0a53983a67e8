"""`Batch`: what a batching rule is asked for, and the steps that such rules share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from . import ops
from .primitive import Primitive
from .scopes import graph_of
from .tensor import Tensor

_WIDE = 32  # columns


@dataclasses.dataclass(frozen=True)
class Batch:
    """An op's inputs for `size` examples at once. One that differs among them has a new first axis."""

    op: Primitive
    inputs: Sequence[Tensor]
    varies: Sequence[bool]  # at least one does, and no static operand
    size: Tensor

    def rank(self, position: int = 0) -> int:
        """Of one example's input."""
        return len(self.inputs[position].dims or ()) - self.varies[position]

    def leading(self, sizes: Tensor) -> Tensor:
        return ops.concat([[self.size], ops.cast(ops.reshape(sizes, [-1]), self.size.dtype)], 0)

    def shape(self, position: int = 0) -> Tensor:
        """Of one example's input."""
        return ops.shape(self.inputs[position])[int(self.varies[position]) :]

    def full(self, position: int) -> Tensor:
        """An input with the first axis, whether it differs or not."""
        x = self.inputs[position]
        return x if self.varies[position] else ops.broadcast_to(x, self.leading(ops.shape(x)))

    def padded(self, position: int, rank: int) -> Tensor:
        """An input that broadcasts as if one example's had this rank."""
        x, missing = self.inputs[position], rank - self.rank(position)
        return x[(slice(None), *[None] * missing)] if self.varies[position] and missing else x

    def apply(self, *inputs: Any, **changes: Any) -> list[Tensor]:
        """The op on these, with some attributes changed."""
        op: Any = self.op
        op = dataclasses.replace(op, **changes) if changes else op
        return graph_of(inputs).add_op(op, list(map(ops.convert_to_tensor, inputs))).outputs

    def broadcast(self) -> list[Tensor]:
        """For an op whose operands' leading axes broadcast."""
        positions = range(len(self.inputs))
        return self.apply(*[self.padded(n, max(map(self.rank, positions))) for n in positions])

    def is_turned(self, position: int) -> bool:
        """Whether an input is a view of wide matrices as narrow ones, which fill vector lanes worse."""
        x = self.inputs[position]
        if not (self.varies[position] and x.op.type == "Transpose" and self.rank(position) == 2):
            return False
        _, rows, columns = x.dims or ()
        is_narrow = columns is not None and columns < min(rows or _WIDE, _WIDE)
        return is_narrow and x.op.primitive.attrs()["perm"] == (0, -1, -2)

    def pointwise(self) -> list[Tensor]:
        """Like `broadcast`, but it keeps to the wide matrices if an input has them."""
        positions = range(len(self.inputs))
        if max(map(self.rank, positions)) != 2 or not any(map(self.is_turned, positions)):
            return self.broadcast()

        def wide(n: int) -> Tensor:
            x = self.padded(n, 2)
            return (
                x if x.dims == () else x[:, None] if x.spec.rank == 1 else ops.matrix_transpose(x)
            )

        return list(map(ops.matrix_transpose, self.apply(*map(wide, positions))))

    def stacked(self, **changes: Any) -> list[Tensor]:
        """For an op that takes a batch already, if all its data has one."""
        positions = range(len(self.inputs))
        static = positions[self.op.static_operands]
        return self.apply(
            *[self.inputs[n] if n in static else self.full(n) for n in positions], **changes
        )

    def along(self, axis: int) -> list[Tensor]:
        """For an op with the attribute `axis`."""
        return self.stacked(axis=later(axis))

    def one_result(self) -> Tensor:
        """Stands for one example's result, to tell its shape."""
        example = ops.zeros(self.shape(), self.inputs[0].dtype)
        return self.apply(example, *self.inputs[1:])[0]

    def folded(self, *rest: Any) -> list[Tensor]:
        """For an op on images, whose first input alone differs: the examples join its own batch."""
        sizes = self.shape()
        (y,) = self.apply(ops.reshape(self.inputs[0], self.joined(sizes)), *rest)
        return [ops.reshape(y, self.leading(ops.concat([sizes[:1], ops.shape(y)[1:]], 0)))]

    def joined(self, sizes: Tensor) -> Tensor:
        sizes = ops.cast(sizes, self.size.dtype)
        return ops.concat([sizes[:1] * self.size, sizes[1:]], 0)


def later(axis: int) -> int:
    """Where an axis is once a new one is in front."""
    return axis + (axis >= 0)
