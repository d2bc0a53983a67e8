"""Functions whose gradient is the user's own, or is worked out from a second run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..graph import nest, ops
from ..graph.gradients import backpropagate
from ..graph.operation import Operation
from ..graph.ops.complex_numbers import Complex, parts
from ..graph.ops.constants import PlaceholderWithDefault, emit
from ..graph.ops.control import CustomGradient
from ..graph.ops.random import RandomState
from ..graph.ops.state import ReadVariableOp
from ..graph.ops.waiting import After
from ..graph.primitive import Gradients
from ..graph.scopes import graph_of
from ..graph.tensor import Symbolic, Tensor
from ..graph.variables import Variable
from ..shape import algebra, dtypes
from .body import is_handle
from .function import Caller

__all__ = ["custom_gradient", "recompute_grad"]

Rule = Callable[[Gradients, Sequence[bool]], Gradients]


def _with_rule(
    result: Any, ys: Sequence[Tensor], sources: Sequence[Tensor], rule: Rule, is_usual: bool
) -> Any:
    kind = CustomGradient(len(ys), is_usual)
    vars(kind)["rule"] = rule  # no attribute, so it is not saved
    return _holding(result, graph_of([]).add_op(kind, [*ys, *sources]).results)


def _holding(values: Any, tensors: Sequence[Tensor]) -> Any:
    """The nesting with these for its leaves that are not None."""
    taken = iter(tensors)
    return nest.map_leaves(lambda x: None if x is None else next(taken), values)


def _results(result: Any) -> list[Tensor]:
    return _converted([y for y in nest.flatten(result) if y is not None])


def _converted(values: Any) -> list[Tensor]:
    return [graph_of([]).adopt(ops.convert_to_tensor(x)) for x in nest.flatten(values)]


def _variables_read(
    made: Sequence[Operation], ys: Sequence[Tensor], stops: Sequence[Tensor]
) -> list[Variable]:
    graph, inside, seen = graph_of([]), set(made), set(stops)
    pending, handles = list(ys), set()
    while pending:
        if (x := pending.pop()) not in seen and x.dtype.is_differentiable:
            seen.add(x)
            handles.update([graph.origin(x)] if is_handle(x) else [])
            pending += x.op.inputs if x.op in inside else ()
    return [x for x in graph.get_collection("trainable_variables") if x.handle in handles]


class _Decorated:
    """A function that, as a method, is decorated once bound, so that `self` is no argument of it."""

    def __init__(self, f: Any, decorated: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f)
        self._f, self._decorated = f, decorated

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._decorated(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        return self if instance is None else custom_gradient(functools.partial(self._f, instance))


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that returns its results and a function that gives their gradient.

    That takes each result's gradient, and returns each positional argument's. If `f` reads trainable
    variables, it also takes `variables=`, and returns a pair: those gradients, and the variables'.
    """

    def decorated(*args: Any, **kwargs: Any) -> Any:
        for key, value in kwargs.items():
            if any(
                isinstance(x, Tensor) and x.dtype.is_differentiable for x in nest.flatten(value)
            ):
                raise TypeError(f"pass `{key}` by position, as a keyword argument gets no gradient")
        with graph_of(nest.flatten(args)).as_default() as graph:
            xs = _converted(args)
            first = len(graph._ops)
            result, backward = f(*nest.rebuild(args, iter(xs)), **kwargs)
            ys = _results(result)
            variables = _variables_read(graph._ops[first:], ys, xs)
            parameters = inspect.signature(backward).parameters.values()
            if variables and not any(
                x.name == "variables" or x.kind is x.VAR_KEYWORD for x in parameters
            ):
                names = [x.name for x in variables]
                raise TypeError(
                    f"the function reads {names}, so its gradient must take `variables`"
                )
            sources = [*xs, *map(ops.convert_to_tensor, variables)]

            def rule(dys: Gradients, wanted: Sequence[bool]) -> Gradients:
                filled = [
                    ops.zeros_like(y) if dy is None else dy for dy, y in zip(dys, ys, strict=True)
                ]
                slopes = nest.flatten(
                    backward(*filled, **({"variables": variables} if variables else {}))
                )
                if len(slopes) != len(sources):
                    raise ValueError(
                        f"the gradient of {f} gave {len(slopes)} results, not {len(sources)}"
                    )
                return [_fitting(slope, x) for slope, x in zip(slopes, sources, strict=True)]

            return _with_rule(result, ys, sources, rule, is_usual=False)

    return _Decorated(f, decorated)


def _fitting(slope: Any, x: Tensor) -> Tensor | None:
    if slope is None or not x.dtype.is_differentiable:
        return None
    found = ops.convert_to_tensor(slope, None if isinstance(slope, Symbolic) else x.dtype)
    if found.dtype is not x.dtype or not algebra.compatible(found.dims, x.dims):
        raise ValueError(f"a custom gradient gave {found.spec} for an argument of {x.spec}")
    return found


def _is_kept(op: Operation) -> bool:
    """Whether the second run uses the first one's results."""
    is_given = isinstance(op.primitive, ReadVariableOp | PlaceholderWithDefault)
    return is_given or _has_effects(op) or not op.inputs


def _has_effects(op: Operation) -> bool:
    if not isinstance(op.primitive, Caller):
        return op.primitive.is_stateful
    return any(_has_effects(x) for function in op.primitive.functions for x in function.operations)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function so that its gradient runs it again, rather than keep what it made.

    `f` is called once. Its ops are repeated on the same random values and reads, but not its writes.
    A branch, a loop or a call that draws or writes is not repeated, and keeps what it needs.
    """

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with graph_of(nest.flatten([args, kwargs])).as_default() as graph:
            first = len(graph._ops)
            ys = _results(result := f(*args, **kwargs))
            needed, repeated = set(ys), []
            for op in reversed(graph._ops[first:]):
                if not needed.isdisjoint(op.results) and not _is_kept(op):
                    repeated.append(op)
                    needed.update(op.inputs)
            made = {y for op in repeated for y in op.results}
            given = [
                x
                for x in dict.fromkeys([*[x for op in repeated for x in op.inputs], *ys])
                if x not in made
            ]
            sources = [x for x in given if x.dtype.is_differentiable and x.dtype is not dtypes.tape]

            def rule(dys: Gradients, wanted: Sequence[bool]) -> Gradients:
                gate = next(dy for dy in dys if dy is not None)
                again = {x: _after(x, gate) for x in given}
                for op in reversed(repeated):
                    copy = graph_of([]).add_op(op.primitive, [again[x] for x in op.inputs])
                    copy._gradient_rule = op._gradient_rule
                    for old, y in zip(op.results, copy.results, strict=True):
                        y.set_shape(old.dims)
                        again[old] = y
                seeds = [(again[y], dy) for y, dy in zip(ys, dys, strict=True) if dy is not None]
                starts = [again[x] for x in sources]
                asked = [x for x, is_wanted in zip(starts, wanted, strict=True) if is_wanted]
                return list(
                    map(
                        dict(zip(asked, backpropagate(seeds, asked, starts), strict=True)).get,
                        starts,
                    )
                )

            return _with_rule(result, ys, sources, rule, is_usual=True)

    return decorated


def _after(x: Tensor, gate: Tensor) -> Tensor:
    """Weights and shapes need not wait, as all that is large to keep follows from the rest."""
    is_weight = isinstance(x.op.primitive, ReadVariableOp) or is_handle(x)
    is_data = x.dtype.is_differentiable or isinstance(x.op.primitive, RandomState)
    if is_weight or not is_data or x.spec.constant is not None or x.dtype is dtypes.tape:
        return ops.identity(x)
    waited = [
        emit(After(), part, ops.real(gate)) for part in (parts(x) if x.dtype.is_complex else [x])
    ]
    return emit(Complex(), *waited) if x.dtype.is_complex else waited[0]
