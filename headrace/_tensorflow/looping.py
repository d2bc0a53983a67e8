"""Branches and loops over imported values: tensors, lists, and things that cannot change."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._importing.refusals import REFUSED, unsupported
from .._src.function.body import Body, add_caller
from .._src.function.branch import If
from .._src.function.loop import While
from .._src.graph import ops
from .._src.graph.scopes import graph_of
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import algebra, dtypes
from .._src.shape.spec import Spec
from .values import Either, Items, as_items, is_resource, joined_items

Step = Callable[[list[Any]], Sequence[Any]]


def _settled(value: Any) -> Any:
    if value is REFUSED:
        unsupported("")
    return value.as_tensor() if isinstance(value, Variable) and not is_resource(value) else value


def _tensors(value: Any, like: Any) -> list[Tensor]:
    if isinstance(like, Items):
        items = as_items(value)
        return [items.flow] if like.length is None else [items.flow, items.size()]
    return [value] if isinstance(like, Tensor) else []


def _rebuilt(like: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(like, Items):
        flow, length = next(tensors), None if like.length is None else next(tensors)
        return dataclasses.replace(like, flow=flow, length=length, sole=None)
    return next(tensors) if isinstance(like, Tensor) else like


def _either(a: Any, b: Any) -> Any:
    """Something that is built like both."""
    if isinstance(a, Items) or isinstance(b, Items):
        return joined_items(as_items(a), as_items(b))
    if a is not b and not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        unsupported("a variable or a table that is chosen at run time")
    return a


def branch(predicate: Any, sides: Sequence[Callable[[], Sequence[Any]]]) -> list[Any]:
    """The results of the first side if `predicate` holds, and else those of the second."""
    graph, traced = graph_of([]), []
    for side in sides:
        with Body(graph).as_default() as body:
            traced.append((body, [_settled(y) for y in side()]))
    (_, first), (_, second) = traced
    split = [n for n, pair in enumerate(zip(first, second, strict=True)) if Either.is_needed(*pair)]
    for n in split:  # the second side's gets a place of its own, at the end
        with traced[0][0].as_default():
            first.append(Items.new(0))
        with traced[1][0].as_default():
            second.append(second[n])
            second[n] = Items.new(0)
    likes = [_either(*pair) for pair in zip(first, second, strict=True)]
    functions = []
    for (body, results), name in zip(traced, ("cond_true", "cond_false"), strict=True):
        with body.as_default():
            outputs = [x for pair in zip(results, likes, strict=True) for x in _tensors(*pair)]
        functions.append(body.finish(name, outputs))
    op = add_caller(graph, If(*functions), [_truth(predicate)], functions, None)
    tensors = iter(op.results)
    values = [_rebuilt(like, tensors) for like in likes]
    for n in reversed(split):
        values[n] = Either([values[n], values.pop()])
    return values


def _truth(value: Any) -> Tensor:
    x = ops.convert_to_tensor(_settled(value))
    return x if x.dtype.is_bool else ops.cast(x, dtypes.bool_)


def loop(test: Step, step: Step, starts: Sequence[Any]) -> list[Any]:
    """A file does not say how shapes vary, so the body is traced until they stop loosening."""
    graph, starts = graph_of([]), [_settled(x) for x in starts]
    likes, dims = list(starts), [x.dims if isinstance(x, Tensor) else () for x in starts]

    def entered(body: Body) -> list[Any]:
        def arguments(like: Any, shape: Any) -> Iterator[Tensor]:
            parts = [like.flow, like.length] if isinstance(like, Items) else [like]
            return (body.argument(Spec(x.dtype, shape)) for x in parts if isinstance(x, Tensor))

        return [_rebuilt(x, arguments(x, shape)) for x, shape in zip(likes, dims, strict=True)]

    while True:
        with Body(graph).as_default() as body:
            results = [_settled(y) for y in step(entered(body))]
            wider = [_either(*pair) for pair in zip(likes, results, strict=True)]
            looser = [
                algebra.common(shape, y.dims) if isinstance(like, Tensor) else ()
                for like, shape, y in zip(wider, dims, results, strict=True)
            ]
            if looser == dims and list(map(_form, wider)) == list(map(_form, likes)):
                outputs = [x for pair in zip(results, likes, strict=True) for x in _tensors(*pair)]
                break
        likes, dims = wider, looser
    function = body.finish("while_body", outputs)
    if [x.dtype for x in outputs] != [x.dtype for x in function.inputs[: len(outputs)]]:
        raise TypeError("a loop variable changes its type")
    with Body(graph).as_default() as body:
        (goes_on,) = map(_truth, test(entered(body)))
    functions = [function, body.finish("while_cond", [goes_on])]
    inputs = [x for pair in zip(starts, likes, strict=True) for x in _tensors(*pair)]
    op = add_caller(graph, While(function, len(inputs), functions[1]), inputs, functions, None)
    tensors = iter(op.results)
    return [_rebuilt(like, tensors) for like in likes]


def _form(value: Any) -> Any:
    if not isinstance(value, Items):
        return None
    return value.dtype, value.dims, value.count, value.length is None, value.restore is None
