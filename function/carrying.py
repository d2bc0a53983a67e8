"""Values that pass through a branch or a loop as one tensor, though they are none themselves."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from ..graph import nest, ops
from ..graph.tensor import Symbolic, Tensor
from ..shape.dtypes import DType


class Carried:
    """`TensorArray`, as the branches and loops that it is built on see it."""

    @property
    def flow(self) -> Tensor:
        raise NotImplementedError

    def _entering(self, flow: Tensor) -> Self:
        """This value in any iteration of a loop that starts from it."""
        raise NotImplementedError

    def _either(self, other: Self, flow: Tensor, is_loop: bool) -> Self:
        """What is known of a value that is this one or `other`."""
        raise NotImplementedError


def tensor_of(leaf: Any, dtype: DType | None = None) -> Tensor:
    """`dtype` is only for plain values."""
    if isinstance(leaf, Carried):
        return leaf.flow
    return ops.convert_to_tensor(leaf, None if isinstance(leaf, Symbolic) else dtype)


def converted(values: Any) -> Any:
    return nest.map_leaves(lambda x: x if isinstance(x, Carried) else tensor_of(x), values)


def entering(template: Any, arguments: Iterable[Tensor]) -> Any:
    """The loop variables that a body is given."""
    pairs = zip(nest.flatten(template), arguments, strict=False)
    leaves = (x._entering(y) if isinstance(x, Carried) else y for x, y in pairs)
    return nest.rebuild(template, leaves)


def either(first: Any, second: Any, result: Tensor, is_loop: bool = False) -> Any:
    """An op's result, from the two branches' leaves, or from a loop's start and its body's."""
    return first._either(second, result, is_loop) if isinstance(first, Carried) else result


def leaving(template: Any, leaves: Iterable[Any], results: Iterable[Tensor]) -> Any:
    """The loop variables at the end, given the `leaves` that the body returned."""
    triples = zip(nest.flatten(template), leaves, results, strict=False)
    return nest.rebuild(template, (either(*triple, is_loop=True) for triple in triples))


def without_gradient(leaf: Any) -> Any:
    return either(leaf, leaf, ops.stop_gradient(tensor_of(leaf)))
