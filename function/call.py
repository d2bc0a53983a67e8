"""Calls. The planner inlines them, so they cost nothing at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..graph import ops
from ..graph.operation import Operation
from ..graph.ops.tapes import TAPE, zero_gradient
from ..graph.primitive import Gradients, Vjp, as_tuple, primitive
from ..graph.scopes import graph_of
from ..graph.tensor import Symbolic, Tensor
from ..graph.variables import Variable
from ..shape import algebra
from ..shape.errors import ShapeError
from ..shape.spec import Spec
from .backward import Backward
from .body import Body, add_caller
from .function import Caller, Function


@primitive()
class Call(Caller):
    f: Function

    @property
    def type(self) -> str:
        return self.f.name

    def bindings(self, inputs: Sequence[Any]) -> list[tuple[Function, Sequence[Any]]]:
        return [(self.f, inputs)]

    def infer(self, *arguments: Spec) -> tuple[Spec, ...]:
        """Shapes go through the body, so they can be tighter than the function's own."""
        specs = {}
        for x, given in zip(self.f.inputs, arguments, strict=True):
            if given.dtype is not x.dtype or not algebra.compatible(given.shape, x.dims):
                raise ShapeError(
                    f"function '{self.f.name}' takes {x.spec} as '{x.op.name}', but got {given}"
                )
            specs[x] = given.refined(x.dims)
        for op in self.f.operations:
            results = op.infer([specs[x] for x in op.inputs])
            for y, spec in zip(op.results, results, strict=True):
                specs[y] = spec.refined(y.dims) if algebra.compatible(spec.shape, y.dims) else spec
        return *[specs[y].with_shape(specs[y].shape) for y in self.f.outputs], TAPE

    def gradient(self, vjp: Vjp) -> Gradients:
        inputs, ys, dys, wanted = vjp.inputs, vjp.outputs, vjp.dys, vjp.wanted
        custom = graph_of([]).outermost._library.gradient_of(self.f.name) or self.f._gradient
        if custom is not None:
            return self._custom(custom, dys[:-1], ys[-1].op, wanted)
        body = Backward(self, self.f, dict(zip(self.f.inputs, inputs, strict=True)))
        arguments = [x for x, is_wanted in zip(self.f.inputs, wanted, strict=True) if is_wanted]
        found = dict(
            zip(arguments, body.differentiate(ys[-1], dys[-1], dys[:-1], arguments), strict=True)
        )
        slopes = {x: slope for x, slope in found.items() if slope is not None}
        if slopes:
            op = call(body.finish("gradient", list(slopes.values())), ())
            slopes = dict(zip(slopes, op.results, strict=False))
        return [slopes.get(x) for x in self.f.inputs]

    def _custom(
        self,
        rule: Callable[..., Any],
        dys: Sequence[Tensor | None],
        op: Operation,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        filled = [
            zero_gradient(y) if dy is None else dy for dy, y in zip(dys, op.results, strict=False)
        ]
        declared = op.inputs[: _declared(self.f)]
        result = rule(*declared, *filled) if isinstance(rule, Function) else rule(op, *filled)
        slopes = as_tuple(tuple(result) if isinstance(result, list) else result)
        if len(slopes) not in (len(declared), len(op.inputs)):
            problem = f"its gradient gave {len(slopes)} results for {len(declared)} arguments"
            raise ValueError(op.describe(problem))
        if any(wanted[len(slopes) :]):
            problem = "its custom gradient does not cover a tensor that it captures; pass that as an argument"
            raise LookupError(op.describe(problem))
        checked: list[Tensor | None] = []
        for slope, x, is_wanted in zip(slopes, op.inputs, wanted, strict=False):
            if slope is None or not is_wanted:
                checked.append(None)
                continue
            slope = ops.convert_to_tensor(slope, None if isinstance(slope, Symbolic) else x.dtype)
            if slope.dtype is not x.dtype or not algebra.compatible(slope.dims, x.dims):
                raise ValueError(
                    op.describe(f"its gradient gave {slope.spec} for an argument of {x.spec}")
                )
            checked.append(slope)
        return [*checked, *[None] * (len(op.inputs) - len(checked))]


def _declared(function: Function) -> int:
    """How many arguments a caller passes. The rest are captured."""
    return len(function.inputs) - (
        len(function.body.captures) if isinstance(function.body, Body) else 0
    )


def call(function: Function, args: Sequence[Any], name: str | None = None) -> Operation:
    if len(args) != _declared(function):
        raise ValueError(
            f"function '{function.name}' takes {_declared(function)} arguments, but got {len(args)}"
        )
    captures = list(function.body.captures) if isinstance(function.body, Body) else []
    graph = graph_of([*args, *[x for x in captures if not x.graph.outer]])
    with graph.as_default():
        pairs = list(zip(function.inputs, args, strict=False))
        written = {
            given for x, given in pairs if x in function.writes and isinstance(given, Variable)
        }
        inputs = []
        for x, given in pairs:
            if x in function.writes or (isinstance(given, Variable) and given in written):
                if not isinstance(given, Variable):
                    raise ValueError(
                        f"function '{function.name}' writes '{x.op.name}', so it needs a variable"
                    )
                inputs.append(given.handle)
            else:
                inputs.append(
                    ops.convert_to_tensor(given, None if isinstance(given, Symbolic) else x.dtype)
                )
    traced = [function] if isinstance(function.body, Body) else []
    return add_caller(graph, Call(function.copy()), inputs, traced, name)
