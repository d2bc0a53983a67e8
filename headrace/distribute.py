"""Data-parallel training: the same script on each rank that `mpiexec` starts, or alone without it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ._src.engine.world import world
from ._src.graph import ops
from ._src.graph.operation import Operation
from ._src.graph.ops.collectives import SUMMED, AllGather, AllReduce, Broadcast
from ._src.graph.ops.constants import emit
from ._src.graph.scopes import name_scope
from ._src.graph.slices import IndexedSlices
from ._src.graph.tensor import Symbolic, Tensor
from ._src.graph.variables import Variable, global_variables
from ._src.shape import algebra, dtypes
from .train import AdamOptimizer, Optimizer

__all__ = [
    "DistributedOptimizer",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_variables",
    "init",
    "local_rank",
    "rank",
    "size",
]

_LARGEST_BUCKET, _SMALLEST_BUCKET, _FEWEST_BUCKETS = 25 << 20, 256 << 10, 4


def init() -> None:
    """Join the job. Call it before opening a session, whose GPU and share of the cores it decides."""
    world.join()


def _joined() -> Any:
    if not world.has_joined:
        raise RuntimeError("call headrace.distribute.init() first")
    return world


def rank() -> int:
    """This process's number, from 0."""
    return int(_joined().rank)


def size() -> int:
    """The number of ranks."""
    return int(_joined().size)


def local_rank() -> int:
    """This process's number among those of its machine."""
    return int(_joined().local_rank)


def barrier() -> None:
    """Wait, now, until every rank has called this."""
    if size() > 1:
        world.agree(["a barrier"])


def _sum(x: Tensor, contents: str = "") -> Tensor:
    if x.dtype.is_bool:
        raise TypeError("all_reduce needs numbers, but got bool")
    wide = ops.cast(
        x, x.dtype if x.dtype in SUMMED else dtypes.float32 if x.dtype.is_floating else dtypes.int32
    )
    return emit(AllReduce(rank(), size(), contents), wide) if size() > 1 else wide


def all_reduce(tensor: Any, average: bool = False, name: str | None = None) -> Tensor:
    """The sum of `tensor` over the ranks, or its mean. Halves are summed in float32."""
    with name_scope(name, "all_reduce", [tensor]) as name:
        x = ops.convert_to_tensor(tensor)
        if average and not x.dtype.is_floating:
            raise TypeError(f"only floats can be averaged, but got {x.dtype}")
        return ops.identity(ops.cast(_sum(x) / size() if average else _sum(x), x.dtype), name)


def all_gather(tensor: Any, name: str | None = None) -> Tensor:
    """Every rank's `tensor`, joined along the first axis; scalars make a vector.

    The ranks' first sizes may differ if that size is unknown when the graph is built.
    """
    with name_scope(name, "all_gather", [tensor]) as name:
        x, gather = ops.convert_to_tensor(tensor), AllGather(rank(), size())
        if x.dims is None:
            raise ValueError(f"all_gather needs the rank of '{x.name}' to be known; set its shape")
        x = x if x.dims else x[None]
        rows, rest = ops.shape(x)[0], ops.shape(x)[1:]
        if size() == 1:
            return ops.identity(x, name)
        if x.shape.as_list()[0] is not None:
            return ops.reshape(emit(gather, x), ops.concat([[rows * size()], rest], 0), name)
        counts = emit(gather, rows)
        margins = [[0, ops.reduce_max(counts) - rows], *[[0, 0]] * (len(x.shape) - 1)]
        padded = ops.pad(x, margins, constant_values=ops.zeros([], x.dtype))
        joined = ops.boolean_mask(emit(gather, padded), ops.sequence_mask(counts))
        return ops.ensure_shape(joined, x.dims, name)


def _from_root(x: Tensor, root: int, contents: str = "") -> Tensor:
    if root not in range(size()):
        raise ValueError(f"the root must be a rank from 0 to {size() - 1}, not {root!r}")
    return emit(Broadcast(rank(), size(), contents, int(root)), x) if size() > 1 else x


def broadcast(tensor: Any, root: int = 0, name: str | None = None) -> Tensor:
    """The value that `tensor` has on the rank `root`."""
    with name_scope(name, "broadcast", [tensor]) as name:
        return ops.identity(_from_root(ops.convert_to_tensor(tensor), root), name)


def _described(variables: Iterable[Variable]) -> str:
    return "\n".join(f"the variable '{x.op.name}', {x.spec}" for x in variables)


def broadcast_variables(root: int = 0, var_list: Iterable[Variable] | None = None) -> Operation:
    """An op that gives every rank the root's variables, by default all global ones so far.

    Only the root's need be initialised. It fails unless all ranks have the same names and shapes.
    """
    variables, writes = global_variables() if var_list is None else list(var_list), []
    with name_scope(None, "broadcast_variables", variables) as name:
        for x in variables:
            shape: Any = x.dims
            if not algebra.is_defined(shape):
                own = ops.shape(x) if rank() == root else ops.zeros([0], dtypes.int32)
                shape = all_gather(ops.placeholder_with_default(own, [None]))
            value = x.read_value() if rank() == root else ops.zeros(shape, x.dtype)
            value = _from_root(ops.placeholder_with_default(value, x.dims), root, _described([x]))
            writes.append(x.assign(value, read_value=False))
        return ops.group(writes, name=name)


def _buckets(
    gradients: Sequence[tuple[Tensor, Variable]], limit: int | None
) -> list[list[tuple[Tensor, Variable]]]:
    """In the order in which the backward pass makes them, so that the first can leave early."""
    total = sum(x.spec.nbytes for _, x in gradients)
    limit = limit or min(max(total // _FEWEST_BUCKETS, _SMALLEST_BUCKET), _LARGEST_BUCKET)
    buckets: list[list[tuple[Tensor, Variable]]] = []
    rooms: dict[
        Any, tuple[int, int]
    ] = {}  # by dtype: the open bucket, and the bytes that it still takes
    for gradient, x in sorted(gradients, key=lambda pair: pair[0].op.id):
        number, room = rooms.get(x.dtype, (0, -1))
        if x.spec.nbytes > room:
            number, room = len(buckets), limit
            buckets.append([])
        buckets[number].append((gradient, x))
        rooms[x.dtype] = number, room - x.spec.nbytes
    return buckets


def _values(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, IndexedSlices) else gradient


class DistributedOptimizer(Optimizer):
    """`optimizer`, with each gradient averaged over the ranks.

    Gradients travel in buckets of about `bucket_bytes`. Those of embeddings travel as rows, unless
    `sparse_as_dense`. That is the default in Adam's `minimize`, which updates every row anyway.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        bucket_bytes: int | None = None,
        sparse_as_dense: bool | None = None,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected an Optimizer, but got {optimizer!r}")
        if bucket_bytes is not None and bucket_bytes < 1:
            raise ValueError(f"bucket_bytes must be positive, not {bucket_bytes}")
        self._optimizer, self._bucket_bytes = optimizer, bucket_bytes
        self._name, self._slots, self._non_slots = (
            optimizer._name,
            optimizer._slots,
            optimizer._non_slots,
        )
        self._sparse_as_dense = sparse_as_dense
        self._averages: set[Tensor] = set()

    def minimize(
        self,
        loss: Any,
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = Optimizer.GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
        **options: Any,
    ) -> Operation:
        """`options`, such as `decay_var_list`, go to the wrapped optimizer's `apply_gradients`."""
        weight = {} if grad_loss is None else {"grad_loss": grad_loss}
        pairs = self._optimizer.compute_gradients(loss, var_list=var_list, **weight)
        pairs = self._average(
            pairs, self._sparse_as_dense is None and type(self._optimizer) is AdamOptimizer
        )
        return self._optimizer.apply_gradients(pairs, global_step=global_step, name=name, **options)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Variable]]:
        """Each variable with its averaged gradient, or None."""
        return self._average(self._optimizer.compute_gradients(*args, **kwargs))

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Variable]], *args: Any, **kwargs: Any
    ) -> Operation:
        """Gradients that do not stem from `compute_gradients` are averaged first."""
        pairs, derived = list(grads_and_vars), set(self._averages)
        for op in pairs[0][1].graph.get_operations() if pairs and derived else ():
            derived.update(() if derived.isdisjoint(op.inputs) else op.results)
        local = [
            (g, x) for g, x in pairs if not (isinstance(g, Symbolic) and _values(g) in derived)
        ]
        averaged = {x: gradient for gradient, x in self._average(local)}
        return self._optimizer.apply_gradients(
            [(averaged.get(x, g), x) for g, x in pairs], *args, **kwargs
        )

    def _average(
        self, pairs: Sequence[tuple[Any, Variable]], is_dense: bool = False
    ) -> list[tuple[Any, Variable]]:
        given = [(gradient, x) for gradient, x in pairs if gradient is not None]
        if size() == 1 or not given:
            return list(pairs)
        averaged: dict[Variable, Any] = {}
        dense = []
        with name_scope(None, "average_gradients", [x for _, x in given]):
            for gradient, x in given:
                if isinstance(gradient, IndexedSlices) and not (is_dense or self._sparse_as_dense):
                    values = ops.ensure_shape(
                        gradient.values, gradient.indices.shape.concatenate(x.shape[1:])
                    )
                    rows = all_gather(gradient.indices)
                    averaged[x] = IndexedSlices(
                        all_gather(values) / size(), rows, gradient.dense_shape
                    )
                elif algebra.is_defined(x.dims):
                    dense.append((ops.convert_to_tensor(gradient, x.dtype), x))
                else:
                    averaged[x] = all_reduce(gradient, average=True)
            buckets = _buckets(dense, self._bucket_bytes)
            # On a CPU, each of these three rounds is one piece of the step.
            packed = [
                ops.concat([ops.reshape(g, [math.prod(x.spec.sizes)]) for g, x in each], 0)
                for each in buckets
            ]
            packed = [ops.cast(x, dtypes.accumulator(x.dtype)) for x in packed]
            totals = [
                _sum(x, _described(v for _, v in each))
                for x, each in zip(packed, buckets, strict=True)
            ]
            for total, bucket in zip(totals, buckets, strict=True):
                parts = ops.split(total, [math.prod(x.spec.sizes) for _, x in bucket])
                for part, (_, x) in zip(parts, bucket, strict=True):
                    averaged[x] = ops.cast(ops.reshape(part, x.dims) / size(), x.dtype)
        self._averages.update(map(_values, averaged.values()))
        return [(gradient if gradient is None else averaged[x], x) for gradient, x in pairs]
