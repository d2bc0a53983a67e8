"""The functions that transformations apply. Each is traced once, and runs in a CPU session of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._src.engine.runtime.callback import as_result
from .._src.engine.runtime.resources import Resources
from .._src.engine.session.session import Session
from .._src.function.body import Body, is_handle
from .._src.function.scanning import map_fn
from .._src.graph.evaluation import handles_objects
from .._src.graph.graph import Graph
from .._src.graph.ops.effects import PyFunc
from .._src.graph.ops.host import Resource
from .._src.graph.tensor import Tensor
from .._src.shape import algebra
from ._structure import (
    Element,
    element_of,
    flatten,
    map_leaves,
    parts_of,
    symbolic,
    taken_apart,
    values_of,
)

Apply = Callable[[Element], Element]


class ElementFunction:
    """`captures` are tensors from outside, which are read when an iterator is initialized.

    A variable is instead read for each element. A tuple of `structure` becomes several arguments.
    """

    def __init__(self, func: Callable[..., Any], structure: Any, graph: Graph) -> None:
        if not callable(func):
            raise TypeError(f"expected a function, but got {func!r}")
        self._structure, self._graph, body = structure, graph, Body(graph)
        with body.as_default():
            element = symbolic(structure, list(map(body.argument, parts_of(structure))))
            result = func(*element) if type(element) is tuple else func(element)
            if result is None:
                raise TypeError(f"{func!r} returned nothing, and a dataset needs an element")
            outputs, self.result = taken_apart(tuple(result) if type(result) is list else result)
        self._function = body.finish("element_function", outputs, append_hash=False)
        if self._function.writes:
            raise ValueError(f"{func!r} writes a variable, which a dataset's function may not do")
        self._outside = list(body.captures)
        self.captures = [x for x in self._outside if not is_handle(x)]
        self._lanes = Resource(lambda resources: {})

    def _callable(self, resources: Resources, lane: int) -> Callable[..., Any]:
        lanes, function = resources[self._lanes], self._function
        if lane not in lanes:
            session = Session._beside(resources, function.body, lane)
            lanes[lane] = session.make_callable(list(function.outputs), function.inputs)
        found: Callable[..., Any] = lanes[lane]
        return found

    def bind(self, resources: Resources, captured: Sequence[Any], lane: int = 0) -> Apply:
        call, specs = self._callable(resources, lane), flatten(self.result)
        given = dict(zip(self.captures, captured, strict=True))
        types = [
            [x.dtype for x in side] for side in (parts_of(self._structure), self._function.outputs)
        ]

        def apply(element: Element) -> Element:
            outside = [
                given[x] if x in given else resources.read_variable(x.op) for x in self._outside
            ]
            results = call(*map(_fed, values_of(element), types[0]), *outside)
            return element_of(specs, map(_kept, results, types[1]))

        return apply

    @functools.cached_property
    def over_a_batch(self) -> ElementFunction | None:
        """The same for stacked elements, as one compiled loop, if nothing in it keeps it from being one."""
        function = self._function
        specs = [*flatten(self._structure), *flatten(self.result)]
        parts = [x.spec for op in function.body.get_operations() for x in op.results]
        if (
            any(len(x._parts()) > 1 or not algebra.is_defined(x._dims) for x in specs)
            or handles_objects(parts)
            or any(isinstance(op.primitive, PyFunc) for op in function.operations)
            or function.shares_variables
            or self.captures != self._outside
        ):
            return None

        def row(values: Sequence[Tensor]) -> list[Tensor]:
            return flatten(function(*values))

        def whole(*stacks: Any) -> Any:
            return symbolic(self.result, map_fn(row, flatten(stacks)))

        stacked = map_leaves(lambda spec: spec._batched(None), self._structure)
        return ElementFunction(whole, tuple(flatten(stacked)), self._graph)


def _fed(value: Any, dtype: Any) -> Any:
    return value if type(value) is np.ndarray else as_result(value, dtype)


def _kept(value: Any, dtype: Any) -> Any:
    """A session hands out a lone object bare."""
    return (
        as_result(value, dtype) if dtype.is_host_only and type(value) is not np.ndarray else value
    )
