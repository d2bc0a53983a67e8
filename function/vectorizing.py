"""`vectorized_map`, which batches a body's ops, and the derivatives that are made with it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph import masking, nest, ops
from ..graph.batching import Batch
from ..graph.gradients import gradients
from ..graph.operation import Operation
from ..graph.ops.control import CustomGradient
from ..graph.ops.pointwise import PHILOX
from ..graph.ops.random import RandomState
from ..graph.scopes import graph_of, name_scope
from ..graph.site import user_site
from ..graph.tensor import Tensor
from ..shape import dtypes
from ..shape.errors import FallbackWarning
from .body import Body, ancestors
from .function import Function
from .sweeping import sweep

__all__ = ["batch_jacobian", "hessians", "jacobian", "jvp", "vectorized_map"]

_KEYS_RUN = np.uint64(2**64 - 1)  # a count of runs that no draw of values reaches
_SHARED = ("Assert", "RandomState", "VarHandleOp")  # stateful, but one op serves all the examples


def _obstacle(needed: Sequence[Operation]) -> Operation | None:
    """An op that ties the examples' other ops together, so that all must go through a loop."""
    for op in needed:
        is_opaque = any(x.dims is None or x.dtype is dtypes.tape for x in (*op.inputs, *op.results))
        has_own_gradient = isinstance(op.primitive, CustomGradient) or op._gradient_rule
        if is_opaque or has_own_gradient or (op.primitive.is_stateful and op.type not in _SHARED):
            return op
    return None


def _looped(batch: Batch) -> list[Tensor]:
    def step(nothing: Any, rows: Sequence[Tensor]) -> Any:
        taken = iter(rows)
        inputs = [
            next(taken) if varies else x
            for x, varies in zip(batch.inputs, batch.varies, strict=True)
        ]
        op = graph_of([]).add_op(batch.op, inputs)
        with op.graph.control_dependencies([op]):
            return nothing, op.outputs or [ops.constant(True)]

    stacks = [x for x, varies in zip(batch.inputs, batch.varies, strict=True) if varies]
    return list(sweep(step, (), stacks or [ops.range(batch.size)])[1])


def _batched(
    body: Body,
    needed: Sequence[Operation],
    given: dict[Tensor, Tensor],
    size: Tensor,
    fall_back: Any,
) -> dict[Tensor, Tensor]:
    """Each tensor of the body in the graph around it. One that differs among examples gains an axis."""
    graph, values = graph_of([]), given | {inside: x for x, inside in body.captures.items()}
    finished: dict[Operation, Operation] = {}
    for op in needed:
        if op.results and op.results[0] in values:
            continue
        kind, inputs = op.primitive, [values[x] for x in op.inputs]
        varies = [x.spec.rank != old.spec.rank for x, old in zip(inputs, op.inputs, strict=True)]
        batch, waits = (
            Batch(kind, inputs, varies, size),
            [finished[x] for x in op.control_inputs if x in finished],
        )
        with graph.control_dependencies(waits), graph.name_scope(op.name):
            if any(varies):
                results = None if any(varies[kind.static_operands]) else kind.batch(batch)
                if results is None:
                    fall_back(op)
                    results = _looped(batch)
                finished[op] = results[0].op if results else graph.get_operations()[-1]
            else:
                finished[op] = graph.add_op(kind, inputs)
                results = finished[op].outputs
                if isinstance(kind, RandomState):
                    # Keys are hashed, as sums would make (i, j) and (j, i) of nested maps alike.
                    examples = ops.cast(ops.range(size), dtypes.uint64)
                    results = [PHILOX(results[0], _KEYS_RUN, examples), results[1]]
        for old, y in zip(op.results, results, strict=False):
            is_stacked = y.dims is None or y.spec.rank != old.spec.rank
            y.set_shape([None, *old.dims] if is_stacked else old.dims)  # type: ignore[misc]
            values[old] = y
    return values


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`map_fn`, with each op of `fn` applied to all the elements at once. A first axis of 1 broadcasts.

    An op that cannot be batched runs in a compiled loop. All of `fn` does if it has an effect, a branch,
    a loop, a call, a custom gradient or an unknown rank. That warns if `warn`, and is an error
    without `fallback_to_while_loop`.
    """

    def fall_back(op: Operation) -> None:
        problem = f"vectorized_map cannot batch {op}"
        if not fallback_to_while_loop:
            raise ValueError(f"{problem}; pass fallback_to_while_loop=True to run it in a loop")
        if warn:
            warnings.warn_explicit(
                f"headrace: {problem}, and runs it in a loop", FallbackWarning, *user_site()
            )

    with name_scope(None, "vectorized_map", nest.flatten(elems)):
        graph, stacks = graph_of([]), list(map(ops.convert_to_tensor, nest.flatten(elems)))
        if not stacks or any(x.dims == () for x in stacks):
            raise ValueError(f"vectorized_map needs tensors with a first axis, but got {elems!r}")
        size = ops.shape(stacks[0])[0]
        for x in stacks[1:]:
            size = ops.where_v2(ops.equal(size, 1), ops.shape(x)[0], size)
        stacks = [ops.broadcast_to(x, ops.concat([[size], ops.shape(x)[1:]], 0)) for x in stacks]
        with Body(graph).as_default() as body:
            rows = [body.argument(x.spec.with_shape(x.dims and x.dims[1:])) for x in stacks]
            result = fn(nest.rebuild(elems, iter(rows)))
            leaves = nest.flatten(result)
            outputs = [body.adopt(ops.convert_to_tensor(y)) for y in leaves if y is not None]
        needed = sorted(ancestors([y.op for y in outputs]), key=lambda op: op.id)
        if obstacle := _obstacle(needed):
            fall_back(obstacle)
            found = _mapped(body.finish("mapped", outputs), stacks)
        else:
            with graph.control_dependencies(list(body.gates)):
                values = _batched(
                    body, needed, dict(zip(rows, stacks, strict=True)), size, fall_back
                )
            varies = [values[y].spec.rank != y.spec.rank for y in outputs]
            whole = Batch(RandomState(), [values[y] for y in outputs], varies, size)
            found = list(map(whole.full, range(len(outputs))))
        results = iter(found)
        return nest.rebuild(result, (None if y is None else next(results) for y in leaves))


def _mapped(function: Function, stacks: list[Tensor]) -> list[Tensor]:
    return list(
        sweep(lambda nothing, rows: (nothing, nest.flatten(function(*rows))), (), stacks)[1]
    )


def _slopes(y: Tensor, xs: Any, seeds: Tensor, use_pfor: bool) -> Any:
    """The gradients of y for each of `seeds`, which are made to fit its shape."""
    if y.dtype.is_complex:
        raise TypeError(f"'{y.name}' is complex; take the derivatives of its `real` and its `imag`")

    def pulled_back(seed: Tensor) -> Any:
        weights = ops.ensure_shape(ops.reshape(seed, ops.shape(y)), y.dims)
        return nest.rebuild(xs, iter(gradients(y, nest.flatten(xs), weights)))

    return vectorized_map(pulled_back, seeds, warn=use_pfor)


def jacobian(
    output: Any, inputs: Any, use_pfor: bool = True, parallel_iterations: Any = None
) -> Any:
    """For each of `inputs`, the derivatives of `output`, with its axes and then that input's, or None."""
    with name_scope(None, "jacobian", [output]):
        y = ops.convert_to_tensor(output)

        def shaped(rows: Tensor | None) -> Tensor | None:
            return (
                rows
                if rows is None
                else ops.reshape(rows, ops.concat([ops.shape(y), ops.shape(rows)[1:]], 0))
            )

        return nest.map_leaves(
            shaped, _slopes(y, inputs, ops.eye(ops.size(y), dtype=y.dtype), use_pfor)
        )


def batch_jacobian(
    output: Any, inp: Any, use_pfor: bool = True, parallel_iterations: Any = None
) -> Any:
    """`jacobian` of each row of `output` by its own row of `inp`, on which alone it may depend."""
    with name_scope(None, "batch_jacobian", [output, inp]):
        y = ops.convert_to_tensor(output)
        if y.dims == () or inp.dims == () or not y.shape[:1].is_compatible_with(inp.shape[:1]):
            raise ValueError(f"needs first axes of one length, but got {y.spec} and {inp.spec}")
        rows, width = ops.shape(y)[0], ops.reduce_prod(ops.shape(y)[1:])
        seeds = ops.broadcast_to(ops.eye(width, dtype=y.dtype)[:, None], [width, rows, width])
        if (found := _slopes(y, inp, seeds, use_pfor)) is None:
            return None
        turned = ops.transpose(
            ops.reshape(found, [width, rows, ops.reduce_prod(ops.shape(inp)[1:])]), [1, 0, 2]
        )
        return ops.reshape(turned, ops.concat([ops.shape(y), ops.shape(inp)[1:]], 0))


def hessians(
    ys: Any,
    xs: Any,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
) -> list[Tensor]:
    """For each of `xs`, the second derivatives of the sum of `ys`, with its axes twice."""
    sources = list(xs) if isinstance(xs, list | tuple) else [xs]
    with name_scope(name, "hessians", sources):
        found = []
        for x, slope in zip(sources, gradients(ys, sources), strict=True):
            if slope is None:
                raise ValueError(f"ys do not depend on '{x.name}'")
            curvature = jacobian(slope, x)
            found.append(
                ops.zeros(ops.tile(ops.shape(x), [2]), x.dtype) if curvature is None else curvature
            )
        return found


def jvp(ys: Any, xs: Any, tangents: Any, name: str | None = None) -> Any:
    """How `ys` change as `xs` move along `tangents`: forward mode. It is None where they do not.

    A tangent of None holds its x still. A gradient is linear in its weights, so this is the gradient of
    a gradient by those.
    """
    with name_scope(name, "jvp", nest.flatten(ys)):
        outputs, sources = list(map(ops.convert_to_tensor, nest.flatten(ys))), nest.flatten(xs)
        weights = list(map(ops.zeros_like, outputs))
        with masking.entered(masking.Mask.IGNORED):  # a guard would depend on the weights
            slopes = gradients(outputs, sources, weights)
        pairs = zip(slopes, nest.flatten_like(xs, tangents), strict=True)
        linked = [pair for pair in pairs if all(x is not None for x in pair)]
        found = gradients([x for x, _ in linked], weights, [x for _, x in linked])
        return nest.rebuild(ys, iter(found))
