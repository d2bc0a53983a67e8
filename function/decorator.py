"""`@function`: a Python function that is traced into a `Function`, and called as one."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..graph import nest, ops
from ..graph.operation import Operation
from ..graph.scopes import graph_of
from ..graph.tensor import Symbolic, Tensor
from . import hashing
from .body import Body
from .call import call
from .function import Function


def function(
    func: Callable[..., Any] | None = None,
    *,
    func_name: str | None = None,
    grad_func: Any = None,
    python_grad_func: Callable[..., Any] | None = None,
) -> Any:
    """Trace a Python function once for each signature of its arguments, and call the result.

    Tensors and arrays are arguments, told apart by dtype and shape. Anything else is fixed in the
    trace, and told apart by value. Stateful ops all run, in program order.

    `grad_func` is a function, traced or not, of the arguments and then the outputs' gradients.
    `python_grad_func` is called with the call op and the outputs' gradients. Either returns the
    tensor arguments' gradients. Unless `func_name` is given, the name ends in a hash of the definition.
    """
    if grad_func is not None and python_grad_func is not None:
        raise ValueError("a function takes `grad_func` or `python_grad_func`, not both")
    if func is None:
        return functools.partial(
            function, func_name=func_name, grad_func=grad_func, python_grad_func=python_grad_func
        )
    if not callable(func):
        raise TypeError(f"@function needs a Python function, but got {func!r}")
    return Traced(func, func_name, grad_func, python_grad_func)


class Traced:
    def __init__(
        self,
        func: Callable[..., Any],
        name: str | None,
        grad_func: Any,
        python_grad_func: Callable[..., Any] | None,
    ) -> None:
        functools.update_wrapper(self, func)
        self._func = func
        self._name = name
        self._grad_func = grad_func
        self._python_grad_func = python_grad_func

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        definition, tensors, template = self._trace(args, kwargs)
        with graph_of(nest.flatten([args, kwargs])).as_default():
            op = call(definition, tensors)
        if template is None and not definition.outputs:
            return op
        results = iter(op.outputs)
        leaves = [
            next(results) if x is Tensor else op if x is Operation else None
            for x in nest.flatten(template)
        ]
        return nest.rebuild(template, iter(leaves))

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Function:
        """The `Function` that a call with these arguments uses."""
        return self._trace(args, kwargs)[0]

    def _trace(self, args: Any, kwargs: Any) -> tuple[Function, list[Tensor], Any]:
        bound = inspect.signature(self._func).bind(*args, **kwargs)
        given = list(bound.arguments)
        bound.apply_defaults()
        graph = graph_of(nest.flatten(bound.arguments))
        with graph.as_default():
            arguments = nest.map_leaves(self._argument, bound.arguments)
        leaves = nest.flatten(arguments)
        key = repr(nest.map_leaves(lambda _: 0, arguments)), *map(_signature, leaves)
        # The traces live in the graph, since they hold its variables, and go when it does.
        holder = graph.get_collection_ref(self)
        if not holder:
            holder.append({})
        traces: dict[Hashable, tuple[Function, Any]] = holder[0]
        if key not in traces:
            body = Body(graph, is_sequential=True)
            for name, value in arguments.items():
                bound.arguments[name] = nest.map_leaves(
                    functools.partial(_parameter, body, name), value
                )
            traces[key] = self._finish(body, bound, given)
        definition, template = traces[key]
        return definition, [leaf for leaf in leaves if isinstance(leaf, Tensor)], template

    def _argument(self, leaf: Any) -> Any:
        """A custom gradient has to cover a variable, so it gets it as an argument, not a capture."""
        is_read = isinstance(leaf, Symbolic) and (self._grad_func or self._python_grad_func)
        return ops.convert_to_tensor(leaf) if is_read or isinstance(leaf, np.ndarray) else leaf

    def _finish(
        self, body: Body, bound: inspect.BoundArguments, given: list[str]
    ) -> tuple[Function, Any]:
        with body.as_default():
            result = nest.map_leaves(_result, self._func(*bound.args, **bound.kwargs))
            leaves = nest.flatten(result)
            effects = [ops.group(leaf) for leaf in leaves if isinstance(leaf, Operation)]
        plain = re.sub(r"^[^A-Za-z]+|\W", "", getattr(self._func, "__name__", ""), flags=re.ASCII)
        outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        gradient = self._grad_func or self._python_grad_func
        # Equal bodies with different gradients must not share a name.
        note = gradient and f"gradient {hashing.suffix(hashing.digest(gradient))}"
        definition = body.finish(
            self._name or plain or "function", outputs, effects, self._name is None, note
        )
        if self._grad_func and not isinstance(gradient, Function):
            gradient = functools.partial(
                _apply_to_arguments, self._grad_func, [bound.arguments[name] for name in given]
            )
        definition._gradient = gradient
        return definition, nest.map_leaves(
            lambda leaf: None if leaf is None else type(leaf), result
        )


def _parameter(body: Body, name: str, leaf: Any) -> Any:
    return body.argument(leaf.spec, name) if isinstance(leaf, Tensor) else leaf


def _result(leaf: Any) -> Any:
    return leaf if leaf is None or isinstance(leaf, Operation) else ops.convert_to_tensor(leaf)


def _signature(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return Tensor, leaf.dtype, leaf.dims
    if isinstance(leaf, float):
        return float, leaf.hex()  # which tells -0.0 from 0.0
    if not isinstance(leaf, Hashable):
        raise TypeError(f"an argument that is no tensor must be hashable, but got {leaf!r}")
    return type(leaf), leaf


def _apply_to_arguments(
    grad_func: Callable[..., Any], traced: list[Any], op: Operation, *dys: Tensor
) -> Any:
    inputs = iter(op.inputs)
    return grad_func(
        *nest.map_leaves(lambda leaf: next(inputs) if isinstance(leaf, Tensor) else leaf, traced),
        *dys,
    )
