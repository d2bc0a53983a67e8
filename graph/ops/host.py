"""Ops that run in Python on the host, and the state that they keep: iterators, queues and tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ...shape.algebra import Dims
from ...shape.spec import Spec
from ..operation import Operation
from ..primitive import primitive
from ..scopes import graph_of
from ..tensor import Tensor
from .effects import PyFunc


@dataclass(frozen=True, eq=False)
class Resource:
    """Names a state that each session has one of. `make` gets the session's `Resources` at first use.

    A state's `close`, if it has one, is called when the session closes, and must wake all who wait.
    """

    make: Callable[[Any], Any]

    def __repr__(self) -> str:
        return "resource"


ALL_RESOURCES = Resource(lambda resources: resources)
_shared: WeakKeyDictionary[Any, dict[str, tuple[Any, Resource]]] = WeakKeyDictionary()


def shared(name: str | None, holds: Any, make: Callable[[Any], Any]) -> Resource:
    """The graph's one resource with this `shared_name`. Those who share it must agree on what it `holds`."""
    if not name:
        return Resource(make)
    named = _shared.setdefault(graph_of([]).outermost, {})
    first, resource = named.setdefault(name, (holds, Resource(make)))
    if first != holds:
        raise ValueError(f"the shared_name {name!r} is taken by {first}, which is not {holds}")
    return resource


@primitive()
class HostOp(PyFunc):
    """`func` takes the state of `resource`, if there is one, and then arrays that it may keep.

    It returns one value for one result, and else a sequence. It reports a bad value by `CheckFailed`.
    With `put_back`, which undoes it given the same arguments and then its results, it is an *implicit
    feed*: a session runs it before the step, so that the step stays whole.
    """

    kind: str = "HostOp"
    shapes: tuple[Dims, ...] = ()
    resource: Resource | None = None
    put_back: Callable[..., None] | None = None

    @property
    def type(self) -> str:
        return self.kind

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        return tuple(map(Spec, self.Tout, self.shapes))


def host_op(
    kind: str,
    func: Callable[..., Any],
    inputs: Sequence[Tensor],
    results: Sequence[Spec],
    name: str | None = None,
    resource: Resource | None = None,
    put_back: Callable[..., None] | None = None,
) -> Operation:
    types, shapes = tuple(x.dtype for x in results), tuple(x.shape for x in results)
    graph, inputs = graph_of(inputs), [x.as_tensor() for x in inputs]
    graph.has_implicit_feeds |= put_back is not None
    return graph.add_op(
        HostOp(func, types, resource is not None, kind, shapes, resource, put_back), inputs, name
    )
