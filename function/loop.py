"""`while_loop`, and the primitive behind it and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..graph import nest, ops
from ..graph.ops.tapes import TAPE, add_gradients, zero_gradient
from ..graph.primitive import Gradients, Vjp, primitive
from ..graph.scopes import graph_of, name_scope
from ..graph.tensor import Tensor
from ..shape import algebra
from ..shape.algebra import Dims
from ..shape.errors import ShapeError
from ..shape.spec import Spec
from ..shape.tensor_shape import as_dims
from .backward import Backward, dependencies, slots_of
from .body import Body, add_caller
from .branch import check_predicate
from .carrying import Carried, entering, leaving, tensor_of, without_gradient
from .function import Caller, Function


@primitive()
class While(Caller):
    """Runs `body` again and again, passing its first `carried` results on as its first arguments.

    The op's inputs are the carried values, the scanned tapes, the body's other arguments, and then
    those of `cond`, which takes the carried values too. A gradient has no `cond`: it goes through the
    iterations of the first scanned tape. The body gets each scanned tape's entry for the iteration,
    and its results past the carried ones are gathered into such tapes.
    """

    body: Function
    carried: int
    cond: Function | None = None
    scanned: int = 0
    reverse: bool = False

    def bindings(self, inputs: Sequence[Any]) -> list[tuple[Function, Sequence[Any]]]:
        end = len(self.body.inputs)
        test = [(self.cond, [*inputs[: self.carried], *inputs[end:]])] if self.cond else []
        return [(self.body, inputs[:end]), *test]

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        carried = [x.spec.with_shape(x.dims) for x in self.body.inputs[: self.carried]]
        return *carried, *[TAPE] * (len(self.body.outputs) - self.carried + 1)

    def _active(self, dys: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[int]:
        """The body's arguments that both vary with a wanted input and affect a result."""
        bits, outputs = dependencies(self.body), self.body.outputs
        varies = sum(1 << n for n in range(len(self.body.inputs)) if wanted[n])
        affects = sum(1 << n for n in range(self.carried) if dys[n] is not None)
        seeds = [y for y, dy in zip(outputs, dys, strict=False) if dy is not None]
        for seed in seeds + (slots_of(self, self.body) if dys[-1] is not None else []):
            affects |= bits[seed]
        for _ in range(self.carried):  # an influence may pass through every carried value in turn
            for n, y in enumerate(outputs[: self.carried]):
                varies |= bool(bits[y] & varies) << n
                if affects >> n & 1:
                    affects |= bits[y]
        return [n for n in range(len(self.body.inputs)) if (varies & affects) >> n & 1]

    def gradient(self, vjp: Vjp) -> Gradients:
        """A loop in the other direction, which also carries the sums for the steady arguments."""
        inputs, ys, dys, wanted = vjp.inputs, vjp.outputs, vjp.dys, vjp.wanted
        arguments, first_steady = self.body.inputs, self.carried + self.scanned
        active = self._active(dys, wanted)
        if not active:
            return [None] * len(inputs)
        moving = [n for n in active if n < self.carried]
        steady = [n for n in active if n >= first_steady]
        scanned = [n for n in active if self.carried <= n < first_steady]
        given = {n: dy for n, dy in enumerate(dys) if n >= self.carried and dy is not None}

        body = Backward(
            self,
            self.body,
            dict(zip(arguments[first_steady:], inputs[first_steady:], strict=False)),
        )
        seeds = {n: body.argument(arguments[n].spec, "gradient") for n in moving}
        sums = {n: body.argument(arguments[n].spec, "sum") for n in steady}
        tape = body.argument(TAPE, "tape")
        seeds |= {n: body.argument(TAPE, "tape_gradient") for n in given}
        *of_outputs, of_tape = [seeds.get(n) for n in range(len(dys))]
        found = body.differentiate(tape, of_tape, of_outputs, [arguments[n] for n in active])
        slopes = {n: slope for n, slope in zip(active, found, strict=True) if slope is not None}
        with body.as_default():
            outputs = [
                *[slopes[n] if n in slopes else zero_gradient(arguments[n]) for n in moving],
                *[add_gradients(sums[n], slopes[n]) if n in slopes else sums[n] for n in steady],
                *[slopes[n] if n in slopes else zero_gradient(arguments[n]) for n in scanned],
            ]
        function = body.finish("while_gradient", outputs)

        starts = [zero_gradient(ys[n]) if (dy := dys[n]) is None else dy for n in moving]
        starts += [zero_gradient(inputs[n]) for n in steady]
        loop = While(function, len(starts), None, 1 + len(given), not self.reverse)
        op = add_caller(graph_of([]), loop, [*starts, ys[-1], *given.values()], [function], None)
        results = dict(zip(moving + steady + scanned, op.results, strict=False))
        return [
            results.get(n) if n < self.carried or n in slopes else None for n in range(len(inputs))
        ]


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, at most `maximum_iterations` times.

    The body must keep each value's dtype, and its static shape or the one in `shape_invariants`. A
    lone loop variable comes back bare unless `return_same_structure`. Iterations run one at a time and
    stay on the device, whatever `parallel_iterations` and `swap_memory` say.
    """
    if not callable(cond) or not callable(body):
        raise TypeError(f"cond and body must be functions, but got {cond!r} and {body!r}")
    if parallel_iterations < 1:
        raise TypeError("parallel_iterations must be a positive integer")
    is_sequence = isinstance(loop_vars, list | tuple)
    template = loop_vars if is_sequence else [loop_vars]
    if not template:
        raise ValueError("while_loop needs at least one loop variable")
    with name_scope(name, "while", nest.flatten(template)) as name:
        graph = graph_of([])
        starts = [tensor_of(leaf) for leaf in nest.flatten(template)]
        invariants = (
            [shape_invariants]
            if not is_sequence and shape_invariants is not None
            else shape_invariants
        )
        specs = _carried_specs(template, starts, invariants)
        count = len(starts)
        if maximum_iterations is not None:
            starts.append(ops.convert_to_tensor(maximum_iterations))  # counts down
            if starts[-1].spec.rank or not starts[-1].dtype.is_integer:
                raise ValueError(
                    f"maximum_iterations must be an integer scalar, not {starts[-1].spec}"
                )
            specs.append(starts[-1].spec)

        with Body(graph).as_default() as traced:
            state = [traced.argument(spec) for spec in specs]
            goes_on = ops.convert_to_tensor(cond(*entering(template, state)))
            check_predicate(goes_on.spec)
            if len(state) > count:
                goes_on &= state[-1] > 0
        test = traced.finish("while_cond", [goes_on])
        with Body(graph).as_default() as traced:
            state = [traced.argument(spec) for spec in specs]
            leaves = leaves_of(template, body(*entering(template, state)))
            results = next_state(leaves, state)
            results += [left - 1 for left in state[count:]]
        step = traced.finish("while_body", results)

        op = add_caller(graph, While(step, len(starts), test), starts, [step, test], name)
        result = leaving(template, leaves, op.results)
        result = result if back_prop else nest.map_leaves(without_gradient, result)
    return (
        result[0]
        if not is_sequence or (len(template) == 1 and not return_same_structure)
        else result
    )


def _is_within(dims: Dims, invariant: Dims) -> bool:
    return algebra.common(dims, invariant) == invariant


def _carried_specs(template: Any, starts: Sequence[Tensor], invariants: Any) -> list[Spec]:
    if invariants is None:
        return [x.spec.with_shape(x.dims) for x in starts]
    pairs = zip(nest.flatten(template), nest.flatten_like(template, invariants), strict=True)
    shapes = [() if isinstance(leaf, Carried) else as_dims(shape) for leaf, shape in pairs]
    for x, dims in zip(starts, shapes, strict=True):
        if not _is_within(x.dims, dims):
            raise ShapeError(
                f"loop variable '{x.name}' is {x.spec}, outside its invariant {algebra.show(dims)}"
            )
    return [x.spec.with_shape(dims) for x, dims in zip(starts, shapes, strict=True)]


def leaves_of(template: Any, result: Any) -> list[Any]:
    """What a body returned for each loop variable in `template`."""
    if len(template) == 1 and not (isinstance(result, list | tuple) and len(result) == 1):
        result = [result]
    try:
        leaves = nest.flatten_like(template, result)
        if len(nest.flatten(result)) != len(leaves):
            raise ValueError(f"expected {len(leaves)} values, but got {result!r}")
    except ValueError as error:
        raise ValueError(f"the loop body must return the structure of loop_vars: {error}") from None
    for position, (x, y) in enumerate(zip(nest.flatten(template), leaves, strict=True)):
        if isinstance(x, Carried) != isinstance(y, Carried):
            raise TypeError(
                f"loop variable {position} enters the body as {x!r} and leaves as {y!r}"
            )
    return leaves


def next_state(leaves: Sequence[Any], state: Sequence[Tensor]) -> list[Tensor]:
    results = []
    for position, (leaf, x) in enumerate(zip(leaves, state, strict=False)):
        y = tensor_of(leaf, x.dtype)
        change = f"loop variable {position} enters the body as {x.spec} and leaves it as {y.spec}"
        if y.dtype is not x.dtype:
            raise TypeError(change)
        if not _is_within(y.dims, x.dims):
            raise ShapeError(f"{change}; if its shape may vary, say so in shape_invariants")
        results.append(y)
    return results
