"""`Kernel`, what a node of an interpreter runs, and the kernel that runs one primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...graph.forking import between_forks
from ...graph.operation import Operation
from ...graph.ops.custom import CustomOp
from ...graph.primitive import CheckFailed, Primitive
from ...shape.dtypes import DType, as_dtype
from ...shape.errors import InvalidArgumentError, ResourceExhaustedError
from ...shape.spec import Array, Spec
from ...shape.strings import boxed
from ..compiler.region import infer_at_run_time
from ..plan.exchange import Exchange
from ..plan.program import Instruction
from ..plan.stacks import PartOp, Ragged
from .debug_checks import check_numerics
from .device import Device, check_size
from .mpi import Signature, world

_HOST = Device()
_HOST.xp = np


class Kernel:
    """The code of one node. Constructing it is its initialisation, and only `invoke` is required."""

    # It must keep its place among all other nodes, as a write to a variable must.
    has_effects = False
    # Its results share no memory with its inputs, with each other or with anything that it keeps.
    owns_results = False
    # Its result may be stored over its first input.
    in_place = False
    # It computes with NumPy, whose warnings about inf and NaN are to be silenced.
    uses_numpy = True
    why_op_by_op = "it runs on the host"
    # Set `temporaries` in `prepare`, and a `lite.Interpreter` puts arrays for them in `workspace`.
    temporaries: Sequence[Spec] = ()
    workspace: Sequence[Array] = ()

    def prepare(self, *specs: Spec) -> Sequence[Spec] | None:
        """Check the inputs' specs and return the outputs'. It is called again when they change.

        An output whose shape is not fully known is dynamic: it is sized by what `invoke` returns.
        None keeps the outputs as they were declared.
        """
        return None

    def invoke(self, *values: Array) -> Sequence[Array]:
        """Return one array for each output. The inputs must not be written or kept."""
        raise NotImplementedError

    def free(self) -> None:
        """Release whatever the kernel holds. It will not run again."""


class BuiltInKernel(Kernel):
    """Runs one instruction of a program, so a delegate can tell what it computes."""

    primitive: Primitive


class Node(NamedTuple):
    """A kernel, the numbers of the tensors that it reads and writes, and where it came from."""

    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    op: Operation | None = None

    @property
    def primitive(self) -> Primitive | None:
        return self.kernel.primitive if isinstance(self.kernel, BuiltInKernel) else None

    @property
    def type(self) -> str:
        """The kind of op, such as "MatMul"."""
        return self.primitive.type if self.primitive else self.kernel.__class__.__name__

    @property
    def name(self) -> str:
        return self.op.name if self.op else self.type

    @property
    def attrs(self) -> dict[str, Any]:
        return self.primitive.attrs() if self.primitive else {}

    def _instruction(self) -> Instruction:
        assert self.primitive and self.op
        return Instruction(self.primitive, self.inputs, self.outputs, self.op)


class HostKernel(Kernel):
    """Its results are sized when it runs, since a static shape may rest on a false claim."""

    def __init__(self, op: Operation, results: Sequence[Spec]) -> None:
        self._op = op
        self._results = [spec.with_shape(None) for spec in results]

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        return self._results


def may_call_blas(primitive: Primitive) -> bool:
    """A custom op is left out, since its user's Python might wait for a fork."""
    return not (primitive.is_elementwise or primitive.is_view or isinstance(primitive, CustomOp))


class PrimitiveKernel(BuiltInKernel):
    """Runs a primitive's reference on a device's arrays."""

    def __init__(
        self, primitive: Primitive, op: Operation, device: Device, checks_numerics: bool
    ) -> None:
        self.primitive = primitive
        self._checks_numerics = checks_numerics and not isinstance(primitive, PartOp)
        self._reference: Callable[..., Any] = primitive.reference
        if may_call_blas(primitive):
            self._reference = between_forks(primitive.reference)
        self.has_effects = primitive.is_stateful
        self.owns_results = not primitive.is_view
        self.in_place = primitive.is_elementwise or primitive.is_view
        self._op = op
        self._device = device
        self._specs: Sequence[Spec] = ()
        self._nbytes = 0  # of its results, as far as their shapes are known
        self._static = range(0)
        self._is_direct = False
        self._known: list[Array] | None = None

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        results = infer_at_run_time(self.primitive, self._op, specs)
        self._specs, self._nbytes = specs, sum([result.nbytes for result in results])
        self._static = range(len(specs))[self.primitive.static_operands]
        self._known = None
        if results and results[0].value is not None:
            known = [result.constant for result in results]
            self._known = known if all(value is not None for value in known) else None
        self._is_direct = self._device.xp is np and self._known is None
        if self._checks_numerics:
            self._is_direct = False
            self._known = self._known if self.primitive.reads_shape_only else None
        for position in self._static:
            self._is_direct &= specs[position].constant is not None
        return results

    def invoke(self, *values: Array) -> Sequence[Array]:
        if not self._is_direct:
            if self._known is not None:
                return [value.copy() for value in self._known]
            values = self._placed(values)
        try:
            check_size(self._nbytes)
            results = self._reference(self._device.xp, *values)
        except CheckFailed as failure:
            raise self._op.error(InvalidArgumentError, str(failure), *self._specs) from None
        except MemoryError as error:
            problem = f"wants {self._nbytes:,} bytes for its results: {error}"
            raise self._op.error(ResourceExhaustedError, problem, *self._specs) from None
        arrays = results if type(results) is tuple else (results,)
        if self._checks_numerics:
            check_numerics(self._op, values, arrays, self.primitive.is_elementwise, self._device)
        return arrays

    def _placed(self, values: Sequence[Array]) -> tuple[Array, ...]:
        """Static operands on the host, where they are checked if they are new; the rest uploaded."""
        specs = list(self._specs)
        for position in self._static:
            if specs[position].constant is None:
                specs[position] = Spec.of(self._device.download(values[position]))
        if specs != list(self._specs):
            results = infer_at_run_time(self.primitive, self._op, specs)
            self._nbytes = sum(result.nbytes for result in results)
        return tuple(
            specs[n].value
            if n in self._static
            else x
            if isinstance(x, Ragged)
            else self._device.upload(x)
            for n, x in enumerate(values)
        )


class StringKernel(PrimitiveKernel):
    """Runs on the host a primitive that moves or compares strings."""

    def __init__(
        self, results: Sequence[DType], primitive: Primitive, op: Operation, device: Device
    ) -> None:
        super().__init__(primitive, op, _HOST, False)
        self._results, self._download = results, device.download

    def invoke(self, *values: Array) -> Sequence[Array]:
        results = super().invoke(*map(self._download, values))
        # NumPy hands out a lone object bare.
        return [
            y
            if isinstance(y, np.ndarray | Ragged)
            else boxed(y)
            if dtype.is_host_only
            else np.asarray(y)
            for y, dtype in zip(results, self._results, strict=True)
        ]


class ExchangeKernel(PrimitiveKernel):
    def __init__(self, exchange: Any, *args: Any) -> None:
        super().__init__(exchange, *args)
        self._reference = functools.partial(_exchange, exchange, self._device)


def _exchange(exchange: Exchange, device: Device, xp: Any, x: Array) -> Array:
    spec = Spec(as_dtype(x.dtype), x.shape)
    x, y = xp.ascontiguousarray(x), xp.empty(exchange.infer(spec).shape, x.dtype)
    if xp is np or not exchange.can_lower:
        world.agree(Signature(exchange.heading(spec)))
    if x.size:
        device.exchange(exchange.collective, x.reshape(-1), y.reshape(-1))
    return y
