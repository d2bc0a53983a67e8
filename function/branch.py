"""`cond`, and the primitive behind it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

from ..graph import nest, ops
from ..graph.operation import Operation
from ..graph.ops.tapes import TAPE, zero_gradient
from ..graph.primitive import Gradients, Vjp, primitive, same_dtype
from ..graph.scopes import graph_of, name_scope
from ..graph.tensor import Tensor
from ..shape import algebra, dtypes
from ..shape.errors import ShapeError
from ..shape.spec import Spec
from .backward import Backward
from .body import Body, add_caller
from .carrying import Carried, either, tensor_of
from .function import Caller, Function


def check_predicate(predicate: Spec) -> None:
    same_dtype([predicate], [dtypes.bool_])
    if algebra.count(predicate.shape) not in (None, 1):
        raise ShapeError(f"needs a scalar condition, but got {predicate}")


@primitive()
class If(Caller):
    """Its inputs are the predicate, the arguments of one branch, and then those of the other."""

    then_branch: Function
    else_branch: Function

    def bindings(self, inputs: Sequence[Any]) -> list[tuple[Function, Sequence[Any]]]:
        split = 1 + len(self.then_branch.inputs)
        return [(self.then_branch, inputs[1:split]), (self.else_branch, inputs[split:])]

    def infer(self, predicate: Spec, *arguments: Spec) -> tuple[Spec, ...]:
        check_predicate(predicate)
        results = []
        for a, b in zip(self.then_branch.outputs, self.else_branch.outputs, strict=True):
            if a.dtype is not b.dtype:
                raise TypeError(
                    f"the branches must return equal dtypes, but gave {a.dtype} and {b.dtype}"
                )
            results.append(Spec(a.dtype, algebra.common(a.dims, b.dims)))
        return *results, TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        inputs, ys, dys, wanted = vjp.inputs, vjp.outputs, vjp.dys, vjp.wanted
        bodies, found = [], []
        for branch, positions in self.bindings(range(len(inputs))):
            pairs = list(zip(branch.inputs, positions, strict=True))
            bodies.append(Backward(self, branch, {x: inputs[n] for x, n in pairs}))
            chosen = {x: n for x, n in pairs if wanted[n]}
            slopes = bodies[-1].differentiate(ys[-1], dys[-1], dys[:-1], list(chosen))
            found.append(
                {n: g for n, g in zip(chosen.values(), slopes, strict=True) if g is not None}
            )
        reached, branches = [*found[0], *found[1]], []
        for body, mine in zip(bodies, found, strict=True):
            with body.as_default():  # the branch that is not taken contributes zeros
                outputs = [mine[n] if n in mine else zero_gradient(inputs[n]) for n in reached]
            branches.append(body.finish("cond_gradient", outputs))
        if not reached:
            return [None] * len(inputs)
        op = add_caller(graph_of([]), If(*branches), inputs[:1], branches, None)
        results = dict(zip(reached, op.results, strict=False))
        return [results.get(n) for n in range(len(inputs))]


def _as_result(leaf: Any) -> Tensor:
    """An op is returned as a True that waits for it."""
    if not isinstance(leaf, Operation):
        return tensor_of(leaf)
    with graph_of([]).control_dependencies([leaf]):
        return ops.constant(True)


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
) -> Any:
    """What `true_fn` returns if `pred` holds, and otherwise what `false_fn` does.

    Each is called once, now, and only the chosen one's ops run. Tensors made outside them are always
    computed. Unless `strict`, a list or tuple of one result comes back as that result.
    """
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError(f"both branches must be functions, but got {true_fn!r} and {false_fn!r}")
    with name_scope(name, "cond", [pred]) as name:
        graph, pred = graph_of([]), ops.convert_to_tensor(pred)
        branches: list[Function] = []
        template: Any = None
        for label, branch in (("cond_true", true_fn), ("cond_false", false_fn)):
            with Body(graph).as_default() as body:
                result = branch()
                if not strict and type(result) in (list, tuple) and len(result) == 1:
                    (result,) = result
                template = template if branches else result
                leaves = _matching(template, result)
                outputs = [_as_result(leaf) for leaf in leaves if leaf is not None]
            branches.append(body.finish(label, outputs))
        results = iter(add_caller(graph, If(*branches), [pred], branches, name).results)
    pairs = zip(nest.flatten(template), leaves, strict=True)
    return nest.rebuild(
        template, (None if a is None else either(a, b, next(results)) for a, b in pairs)
    )


def _matching(template: Any, result: Any) -> list[Any]:
    try:
        leaves = nest.flatten_like(template, result)
        for ours, theirs in zip(nest.flatten(template), leaves, strict=True):
            is_alike = all(
                isinstance(ours, x) == isinstance(theirs, x) for x in (NoneType, Carried)
            )
            if not is_alike or isinstance(theirs, list | tuple | dict):
                raise ValueError(f"one has {ours!r} where the other has {theirs!r}")
    except ValueError as error:
        raise ValueError(f"the branches must return the same structure: {error}") from None
    return leaves
