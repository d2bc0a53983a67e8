"""Ops that exist for their control edges."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, NoReturn

from ...shape.spec import Spec
from .. import nest
from ..batching import Batch
from ..operation import Operation
from ..primitive import CheckFailed, Gradients, NoGradient, Primitive, Vjp, primitive
from ..scopes import graph_of, name_scope
from ..tensor import Compound, Symbolic, Tensor
from .views import identity

__all__ = ["group", "no_op", "tuple"]


@primitive()
class NoOp(Primitive):
    def infer(self) -> builtins.tuple[()]:
        return ()


@primitive()
class IdentityN(Primitive):
    """Gives several tensors one op's name."""

    forwards = True

    def infer(self, *operands: Spec) -> builtins.tuple[Spec, ...]:
        return operands

    def gradient(self, vjp: Vjp) -> Gradients:
        return vjp.dys

    def batch(self, batch: Batch) -> list[Tensor]:
        return batch.apply(*batch.inputs)


@primitive()
class CustomGradient(IdentityN):
    """Its first `results` operands have their gradients passed to the others, by a rule in Python."""

    results: int
    is_usual: bool = False  # the rule gives the same values as those operands' own gradients

    def gradient(self, vjp: Vjp) -> Gradients:
        dys, wanted = vjp.dys[: self.results], vjp.wanted[self.results :]
        if rule := vars(self).get("rule"):
            return [*[None] * self.results, *rule(dys, wanted)]
        if not self.is_usual:
            raise NoGradient("its gradient was Python code, which a file cannot hold")
        return vjp.dys


@primitive()
class Unavailable(Primitive):
    """Stands in a loaded graph for an op that a file cannot hold, such as one that ran Python."""

    kind: str
    results: builtins.tuple[Spec, ...] = ()
    why_not_lowered = "it is not available"

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self) -> builtins.tuple[Spec, ...]:
        return self.results

    def reference(self, xp: Any) -> NoReturn:
        advice = "; feed its results, or replace them by input_map" if self.results else ""
        raise CheckFailed(f"stands for a {self.kind}, which is not loaded from a file{advice}")


def no_op(name: str | None = None) -> Operation:
    """An op that does nothing but wait for its control inputs."""
    return graph_of([]).add_op(NoOp(), (), name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """One op that waits for all of `inputs`, which may be nested."""
    members = nest.flatten(inputs)
    for member in members:
        if not isinstance(member, Symbolic | Operation | Compound):
            raise TypeError(f"group needs tensors and ops, but got {member!r}")
    graph = graph_of(members)
    with graph.control_dependencies(members):
        return graph.add_op(NoOp(), (), name or "group_deps")


def tuple(tensors: Sequence[Any], name: str | None = None, control_inputs: Any = None) -> list[Any]:
    """Copies of `tensors` that each wait for all of them, and for `control_inputs`."""
    members = [member for member in tensors if member is not None] + list(control_inputs or ())
    if not members:
        raise ValueError("tuple needs at least one tensor")
    with name_scope(name, "tuple", members):
        items = [item.as_tensor() if isinstance(item, Symbolic) else item for item in tensors]
        gate = group([item for item in items if item is not None], list(control_inputs or ()))
        with gate.graph.control_dependencies([gate]):
            return [
                item if item is None else no_op() if isinstance(item, Operation) else identity(item)
                for item in items
            ]
