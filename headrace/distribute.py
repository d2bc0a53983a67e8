"""Data-parallel training: the same script on each rank that `mpiexec` starts, or alone without it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ._src.engine.runtime.mpi import Signature, world
from ._src.graph import ops
from ._src.graph.operation import Operation
from ._src.graph.ops.collectives import SUMMED, AllGather, AllReduce, Broadcast
from ._src.graph.ops.complex_numbers import parts
from ._src.graph.ops.constants import Const, emit
from ._src.graph.ops.state import ReadVariableOp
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
        world.agree(Signature("a barrier"))


def _named(scope: str) -> str:
    return f"the op '{scope.rstrip('/')}'"


def _by_parts(collective: Callable[..., Tensor], z: Tensor, *settings: Any) -> Tensor:
    re, im = (collective(part, *settings) for part in parts(z))
    return ops.complex(re, im)


def _sum(x: Tensor, contents: str) -> Tensor:
    if x.dtype.is_bool:
        raise TypeError("all_reduce needs numbers, but got bool")
    if x.dtype.is_complex:
        return _by_parts(_sum, x, contents)
    wide = ops.cast(
        x, x.dtype if x.dtype in SUMMED else dtypes.float32 if x.dtype.is_floating else dtypes.int32
    )
    return emit(AllReduce(rank(), size(), contents), wide) if size() > 1 else wide


def all_reduce(tensor: Any, average: bool = False, name: str | None = None) -> Tensor:
    """The sum of `tensor` over the ranks, or its mean. Halves are summed in float32."""
    with name_scope(name, "all_reduce", [tensor]) as name:
        x = ops.convert_to_tensor(tensor)
        if average and not x.dtype.is_differentiable:
            raise TypeError(f"only floats can be averaged, but got {x.dtype}")
        total = _sum(x, _named(name))
        return ops.identity(ops.cast(total / size() if average else total, x.dtype), name)


def _gathered(x: Tensor, contents: str) -> Tensor:
    if x.dims is None:
        raise ValueError(f"all_gather needs the rank of '{x.name}' to be known; set its shape")
    if x.dtype.is_complex:
        return _by_parts(_gathered, x, contents)
    x, gather = x if x.dims else x[None], AllGather(rank(), size(), contents)
    rows, rest = ops.shape(x)[0], ops.shape(x)[1:]
    if size() == 1:
        return x
    if x.shape.as_list()[0] is not None:
        return ops.reshape(emit(gather, x), ops.concat([[rows * size()], rest], 0))
    counts = emit(gather, rows)
    margins = [[0, ops.reduce_max(counts) - rows], *[[0, 0]] * (len(x.shape) - 1)]
    padded = ops.pad(x, margins, constant_values=ops.zeros([], x.dtype))
    joined = ops.boolean_mask(emit(gather, padded), ops.sequence_mask(counts))
    return ops.ensure_shape(joined, x.dims)


def all_gather(tensor: Any, name: str | None = None) -> Tensor:
    """Every rank's `tensor`, joined along the first axis; scalars make a vector.

    The ranks' first sizes may differ if that size is unknown when the graph is built.
    """
    with name_scope(name, "all_gather", [tensor]) as name:
        return ops.identity(_gathered(ops.convert_to_tensor(tensor), _named(name)), name)


def _from_root(x: Tensor, root: int, contents: str, is_state: bool = False) -> Tensor:
    if root not in range(size()):
        raise ValueError(f"the root must be a rank from 0 to {size() - 1}, not {root!r}")
    if x.dtype.is_complex:
        return _by_parts(_from_root, x, root, contents, is_state)
    return emit(Broadcast(rank(), size(), contents, int(root), is_state), x) if size() > 1 else x


def broadcast(tensor: Any, root: int = 0, name: str | None = None) -> Tensor:
    """The value that `tensor` has on the rank `root`."""
    with name_scope(name, "broadcast", [tensor]) as name:
        return ops.identity(_from_root(ops.convert_to_tensor(tensor), root, _named(name)), name)


def _described(x: Variable, what: str = "the variable") -> str:
    return f"{what} '{x.op.name}', {x.spec}"


def broadcast_variables(root: int = 0, var_list: Iterable[Variable] | None = None) -> Operation:
    """An op that gives every rank the root's variables, by default all global ones so far.

    Only the root's need be initialised. It fails unless all ranks have the same names and shapes.
    If the root has just restored a checkpoint, its random streams and loss scale go along.
    """
    variables, writes = global_variables() if var_list is None else list(var_list), []
    with name_scope(None, "broadcast_variables", variables) as name:
        for x in variables:
            shape: Any = x.dims
            if not algebra.is_defined(shape):
                own = ops.shape(x) if rank() == root else ops.zeros([0], dtypes.int32)
                shape = _gathered(ops.placeholder_with_default(own, [None]), _described(x))
            value = ops.reshape(x, shape) if rank() == root else ops.zeros(shape, x.dtype)
            value = ops.placeholder_with_default(value, x.dims)
            value = _from_root(value, root, _described(x), is_state=True)
            writes.append(x.assign(value, read_value=False))
        return ops.group(writes, name=name)


def _buckets(gradients: Mapping[int, Tensor], limit: int | None) -> list[list[int]]:
    """The gradients' keys, in order, with one dtype in a bucket."""
    total = sum(x.spec.nbytes for x in gradients.values())
    limit = limit or min(max(total // _FEWEST_BUCKETS, _SMALLEST_BUCKET), _LARGEST_BUCKET)
    buckets: list[list[int]] = []
    rooms: dict[Any, tuple[int, int]] = {}  # by dtype: the open bucket, and the bytes left in it
    for key, x in gradients.items():
        number, room = rooms.get(x.dtype, (0, -1))
        if x.spec.nbytes > room:
            number, room = len(buckets), limit
            buckets.append([])
        buckets[number].append(key)
        rooms[x.dtype] = number, room - x.spec.nbytes
    return buckets


def _values(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, IndexedSlices) else gradient


def _average_rows(gradient: IndexedSlices, x: Variable, contents: str) -> IndexedSlices:
    rows = gradient.indices
    values = ops.ensure_shape(gradient.values, rows.shape.concatenate(x.shape[1:]))
    contents = f"{contents}, in the rows {rows.spec}"
    return IndexedSlices(
        _gathered(values, contents) / size(), _gathered(rows, contents), gradient.dense_shape
    )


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
        """Gradients are averaged first, unless they stem from `compute_gradients` and nothing local."""
        pairs = list(grads_and_vars)
        shared = self._shared([x for _, x in pairs]) if pairs and self._averages else set()
        local = [
            (None if isinstance(g, Symbolic) and _values(g) in shared else g, x) for g, x in pairs
        ]
        pairs = [
            (given if averaged is None else averaged, x)
            for (given, x), (averaged, _) in zip(pairs, self._average(local), strict=True)
        ]
        return self._optimizer.apply_gradients(pairs, *args, **kwargs)

    def _shared(self, variables: Sequence[Variable]) -> set[Tensor]:
        """What is computed from averages, and otherwise only from constants and `variables`."""
        derived = set(self._averages)
        alike = derived | {x.handle for x in variables}
        for op in variables[0].graph.get_operations():
            kind = op.primitive
            is_pure = not (kind.is_stateful or op.type.startswith("Placeholder"))
            is_sourced = op.inputs or isinstance(kind, Const)
            if (
                (is_pure or isinstance(kind, ReadVariableOp))
                and is_sourced
                and alike.issuperset(op.inputs)
            ):
                alike.update(op.results)
                derived.update(() if derived.isdisjoint(op.inputs) else op.results)
        return derived

    def _average(
        self, pairs: Sequence[tuple[Any, Variable]], is_dense: bool = False
    ) -> list[tuple[Any, Variable]]:
        given = {n: gradient for n, (gradient, _) in enumerate(pairs) if gradient is not None}
        if size() == 1 or not given:
            return list(pairs)
        variables, dense = [x for _, x in pairs], {}
        averaged: dict[int, Any] = {}
        contents = [_described(x, "the gradient of") for x in variables]
        with name_scope(None, "average_gradients", variables):
            for n, gradient in given.items():
                x = variables[n]
                if isinstance(gradient, IndexedSlices) and not (is_dense or self._sparse_as_dense):
                    averaged[n] = _average_rows(gradient, x, contents[n])
                elif algebra.is_defined(x.dims):
                    dense[n] = ops.convert_to_tensor(gradient, x.dtype)
                else:
                    total = _sum(ops.convert_to_tensor(gradient, x.dtype), contents[n])
                    averaged[n] = ops.cast(total / size(), x.dtype)
            # In the order in which the backward pass makes them, so that the first can leave early.
            flat = {
                n: ops.reshape(dense[n], [math.prod(variables[n].spec.sizes)])
                for n in sorted(dense, key=lambda n: dense[n].op.id)
            }
            buckets = _buckets(flat, self._bucket_bytes)
            # On a CPU, each of these three rounds is one piece of the step.
            packed = [ops.concat([flat[n] for n in bucket], 0) for bucket in buckets]
            packed = [ops.cast(x, dtypes.accumulator(x.dtype)) for x in packed]
            totals = [
                _sum(x, "\n".join(contents[n] for n in bucket))
                for x, bucket in zip(packed, buckets, strict=True)
            ]
            for total, bucket in zip(totals, buckets, strict=True):
                pieces = ops.split(total, [flat[n].spec.sizes[0] for n in bucket])
                for part, n in zip(pieces, bucket, strict=True):
                    x = variables[n]
                    averaged[n] = ops.cast(ops.reshape(part, x.dims) / size(), x.dtype)
        self._averages.update(map(_values, averaged.values()))
        return [(averaged.get(n), x) for n, x in enumerate(variables)]
