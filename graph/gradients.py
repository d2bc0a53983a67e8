"""Reverse-mode differentiation. It only adds ordinary ops, so it nests to any order."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..shape import algebra
from . import masking, ops
from .masking import Mask
from .operation import Operation
from .ops.tapes import add_gradients
from .ordering import topological_order
from .primitive import Gradients, NoGradient, Vjp
from .scopes import name_scope
from .slices import as_slices
from .tensor import Tensor
from .variables import Variable


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: Any = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> list[Any]:
    """The derivative of the sum of `ys` with respect to each of `xs`, tensors or variables.

    `grad_ys` weights each y. Nothing flows back through `stop_gradients`, or through integers. An x
    that no y depends on gives None, or zeros with `unconnected_gradients="zero"`. A variable that is
    only looked up in gives `IndexedSlices`. The arguments on placing, gating and summing are hints.
    """
    if unconnected_gradients not in ("none", "zero"):
        raise ValueError(
            f"unconnected_gradients is 'none' or 'zero', not {unconnected_gradients!r}"
        )
    ys, xs = _listed(ys), _listed(xs)
    weights = [None] * len(ys) if grad_ys is None else _listed(grad_ys)
    if len(weights) != len(ys):
        raise ValueError(f"got {len(weights)} grad_ys for {len(ys)} ys")
    with name_scope(name, "gradients", [*ys, *xs]):
        graph = ops.graph_of([])
        sources = [_source(x) for x in xs]
        stops = [_source(x) for x in _listed([] if stop_gradients is None else stop_gradients)]
        targets = [_origin(ops.convert_to_tensor(y)) for y in ys]
        for tensor in (*sources, *targets):
            if tensor.graph.outermost is not graph.outermost or (
                tensor.graph.outer and tensor.graph.finalized
            ):
                raise ValueError(
                    f"'{tensor.name}' belongs to another graph, or to a body that has ended"
                )
        seeds = [(y, _seed(y, dy)) for y, dy in zip(targets, weights, strict=True)]
        found: list[Any] = backpropagate(seeds, sources, stops)
        for n, (x, gradient) in enumerate(zip(xs, found, strict=True)):
            if gradient is None and unconnected_gradients == "zero":
                found[n] = ops.zeros_like(sources[n])
            elif gradient is not None and isinstance(x, Variable):
                found[n] = as_slices(gradient)
        return found


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _source(x: Any) -> Tensor:
    return x.handle if isinstance(x, Variable) else _origin(ops.convert_to_tensor(x))


def _origin(tensor: Tensor) -> Tensor:
    return tensor.graph.origin(tensor)


def _inputs(op: Operation) -> Sequence[Tensor]:
    """In a body that is being traced, a gradient goes on through what was computed outside it."""
    return [_origin(x) for x in op.inputs] if op.graph.outer else op.inputs


def _seed(y: Tensor, dy: Any) -> Tensor:
    if dy is None and y.dtype.is_complex:
        raise TypeError(f"'{y.name}' is complex, so its gradient needs grad_ys")
    if dy is None:
        return ops.ones_like(y)
    weight = ops.convert_to_tensor(dy, y.dtype)
    same = weight.dims == y.dims and algebra.is_defined(y.dims)
    return weight if same else ops.broadcast_to(weight, ops.shape(y))


def backpropagate(
    seeds: Iterable[tuple[Tensor, Tensor]], sources: Sequence[Tensor], stops: Sequence[Tensor] = ()
) -> list[Tensor | None]:
    """Carry each seed, a tensor and its gradient, back to `sources`."""
    parts: dict[Tensor, list[_Flow]] = defaultdict(list)
    for y, dy in seeds:
        if y.dtype.is_differentiable:
            parts[y].append(_Flow(dy, masking.of_seed(dy)))

    def total(tensor: Tensor) -> Tensor | None:
        if tensor not in parts:
            return None
        parts[tensor] = [functools.reduce(_Flow.plus, parts[tensor])]
        return parts[tensor][0].gradient

    order, varying = _between(list(parts), sources)
    stopped = set(stops)
    for op in order:
        dys = [None if y in stopped else total(y) for y in op.results]
        if all(dy is None for dy in dys):
            continue
        mask = max(
            parts[y][0].mask for y, dy in zip(op.results, dys, strict=True) if dy is not None
        )
        with ops.graph_of([]).name_scope(f"{op.name}_grad"):
            inputs = _inputs(op)
            for position, dx in _input_gradients(op, dys, [x in varying for x in inputs], mask):
                flow = _Flow(dx, masking.passed_on(op, position, dys, mask))
                parts[inputs[position]].append(flow)
    return [total(source) for source in sources]


class _Flow(NamedTuple):
    gradient: Tensor
    mask: Mask

    def plus(self, other: _Flow) -> _Flow:
        return _Flow(add_gradients(self.gradient, other.gradient), min(self.mask, other.mask))


def _input_gradients(
    op: Operation, dys: Gradients, wanted: Sequence[bool], mask: Mask
) -> Iterator[tuple[int, Tensor]]:
    """The position and the gradient of each wanted input that has one."""
    if op._gradient_rule:
        given = enumerate(op._gradient_rule(op, dys))
        yield from ((n, dx) for n, dx in given if wanted[n] and dx is not None)
        return
    requests, is_elementwise = [wanted], op.primitive.is_elementwise
    if is_elementwise:
        # One input at a time, so that each gradient is next to the sum that undoes its broadcast.
        positions = range(len(wanted))
        requests = [[n == chosen for n in positions] for chosen in positions if wanted[chosen]]
    for request in requests:
        try:
            with masking.entered(masking.within(op, mask)):
                inputs = masking.operands(op, dys, request, mask)
                vjp = Vjp(inputs, op.results, dys, request, mask > Mask.NONE)
                found = op.primitive.gradient(vjp)
        except NoGradient as error:
            raise LookupError(op.describe(str(error))) from None
        for position, (x, dx, is_wanted) in enumerate(zip(op.inputs, found, request, strict=True)):
            if is_wanted and dx is not None:
                dx = masking.guarded(op, position, dys, dx, mask)
                is_broadcast = is_elementwise and any(
                    y is not x and y.dims != () for y in op.inputs
                )
                yield position, ops.sum_like(dx, x) if is_broadcast else dx


def _between(
    ys: Sequence[Tensor], sources: Sequence[Tensor]
) -> tuple[list[Operation], set[Tensor]]:
    """The ops from `sources` to `ys`, consumers first, and the tensors that vary with `sources`."""
    stack = list(dict.fromkeys(y.op for y in ys))
    readers: dict[Operation, list[Operation]] = {op: [] for op in stack}
    while stack:
        op = stack.pop()
        for x in _inputs(op):
            if x.dtype.is_differentiable:
                if x.op not in readers:
                    stack.append(x.op)
                readers.setdefault(x.op, []).append(op)
    # Latest first, so that the backward pass mirrors the forward one.
    seen = sorted(readers, key=lambda op: (-op.id, _depth(op)))
    numbers = {op: number for number, op in enumerate(seen)}
    order = [seen[n] for n in topological_order([[numbers[x] for x in readers[op]] for op in seen])]
    if len(order) < len(seen):
        ys[0].graph._check_acyclic()
    varying = {source for source in sources if source.dtype.is_differentiable}
    between = []
    for op in reversed(order):
        if not varying.isdisjoint(_inputs(op)):
            varying.update(y for y in op.results if y.dtype.is_differentiable)
            between.append(op)
    return between[::-1], varying


def _depth(op: Operation) -> int:
    """How many bodies enclose an op. Ids repeat from one graph to the next."""
    depth, graph = 0, op.graph
    while graph.outer:
        depth, graph = depth + 1, graph.outer
    return depth
