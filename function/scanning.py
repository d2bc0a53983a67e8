"""`scan`, `map_fn` and the folds: loops over the first axis of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..graph import nest, ops
from ..graph.scopes import name_scope
from .carrying import Carried, without_gradient
from .loop import leaves_of
from .sweeping import sweep


def _ordered(elems: Any, reverse: bool) -> Any:
    elems = nest.map_leaves(ops.convert_to_tensor, elems)
    return nest.map_leaves(lambda x: x[::-1], elems) if reverse else elems


def _check_function(fn: Any) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be a function, but got {fn!r}")


def _started(fn: Any, elems: Any, initializer: Any) -> tuple[Any, Any]:
    """The first total, and the elements that are left."""
    _check_function(fn)
    if initializer is not None:
        return initializer, elems
    return nest.map_leaves(lambda x: x[0], elems), nest.map_leaves(lambda x: x[1:], elems)


def _finished(results: Any, back_prop: bool) -> Any:
    return results if back_prop else nest.map_leaves(without_gradient, results)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Every value of `total = fn(total, element)`. Without `initializer`, the first element starts it.

    A `TensorArray` in the total cannot be stacked, and comes back as its last version.
    """
    with name_scope(name, "scan", [elems]):
        elems = _ordered(elems, reverse)
        start, rest = _started(fn, elems, initializer)

        def step(total: Any, x: Any) -> tuple[Any, Any]:
            after = fn(total, x)
            return after, [y for y in leaves_of([total], [after]) if not isinstance(y, Carried)]

        last, totals = sweep(step, start, rest)
        if initializer is None:
            totals = [
                ops.concat([x[:1], y], 0) for x, y in zip(nest.flatten(elems), totals, strict=True)
            ]
        stacks = iter(_ordered(totals, reverse))
        results = nest.map_leaves(lambda y: y if isinstance(y, Carried) else next(stacks), last)
        return _finished(results, back_prop)


def _fold(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any) -> Any:
    return sweep(lambda total, x: (fn(total, x), ()), *_started(fn, elems, initializer))[0]


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `total = fn(total, element)`. Without `initializer`, the first element starts it."""
    with name_scope(name, "foldl", [elems]):
        return _finished(_fold(fn, _ordered(elems, False), initializer), back_prop)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """`foldl` from the last element to the first."""
    with name_scope(name, "foldr", [elems]):
        return _finished(_fold(fn, _ordered(elems, True), initializer), back_prop)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """`fn` of each element along the first axis, stacked. `dtype`, if given, is checked."""
    _check_function(fn)
    with name_scope(name, "map", [elems]):
        results = sweep(lambda nothing, x: (nothing, fn(x)), (), _ordered(elems, False))[1]
        if dtype is not None and [y.dtype for y in nest.flatten(results)] != nest.flatten(dtype):
            raise TypeError(f"map_fn was to give {dtype}, but gave {results}")
        return _finished(results, back_prop)
