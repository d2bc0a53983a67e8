"""Weights in the order in which the GEMM core reads them: constants once, and others once in a step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...graph.ir.expr import Apply, Expr, Load, Source, apply, load
from ...graph.ir.index import Index, flatten
from ...graph.ir.operand import Shape
from ...shape.dtypes import DType
from ...shape.spec import Array, Spec
from ...shape.symbolic import is_symbolic
from ..compiler.calls import Routine, call
from ..compiler.jobs import Buffer, Role, Template
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div, round_up
from ..compiler.schedule import Chain, Matrix, Schedule, whole_of
from ..runtime.device import Device
from .core import WIDEST_PANEL_BYTES, core, panel_bytes
from .functions import CKernel
from .toolchain import Toolchain

_LEAST_BYTES = 32 << 10  # a smaller operand stays in the cache however it is read


@dataclasses.dataclass(eq=False)
class Panels(Buffer):
    """[batch, panel, depth, column], with zeros after the last column."""

    origin: Array = None


@dataclasses.dataclass(frozen=True)
class Packing(Routine):
    """Makes panels, with room for the widest that any CPU has."""

    matrix: Matrix
    name = "panels"

    @property
    def extents(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.matrix.depth, self.matrix.columns

    @property
    def results(self) -> Sequence[tuple[Shape, DType]]:  # type: ignore[override]
        dtype, (depth, columns) = self.matrix.source.dtype, self.extents
        return [((depth, round_up(columns, WIDEST_PANEL_BYTES // dtype.size)), dtype)]

    @property
    def work(self) -> int:  # type: ignore[override]
        return 8 * math.prod(self.extents)

    def kernel(self, nest: Nest, toolchain: Toolchain) -> CKernel:
        dtype = self.matrix.source.dtype
        units = ceil_div(self.matrix.columns, panel_bytes(toolchain) // dtype.size)
        function = core(dtype, toolchain)._replace(name="make_panels")
        return CKernel(function, [*self.matrix, *nest.written], units, self.work)


def packed(matrix: Matrix, row: Index, column: Index) -> Expr:
    """The index only says which elements are read, since the core finds its own way in panels."""
    (panels,) = call(Packing(matrix), load(matrix.source, Index()))
    return panels[row, column]


def is_packed(array: Source) -> bool:
    return isinstance(whole_of(array), Panels) or isinstance(
        getattr(whole_of(array), "routine", None), Packing
    )


_shared: WeakValueDictionary[Any, Panels] = WeakValueDictionary()  # by all shapes and plans


def _panels(
    source: Buffer, start: int, shape: list[int], steps: list[int], width: int, device: Device
) -> Panels:
    key = id(source.value), start, *shape, *steps, width
    found = _shared.get(key)
    if found is None:
        flat = np.ascontiguousarray(source.value).reshape(-1)
        matrices = np.lib.stride_tricks.as_strided(
            flat[start:], shape, [n * flat.itemsize for n in steps]
        )
        batch, depth, columns = shape
        sizes = batch, ceil_div(columns, width), depth, width
        value = device.empty(Spec(source.dtype, sizes))
        value[:, -1] = 0
        for number, first in enumerate(range(0, columns, width)):
            value[:, number, :, : columns - first] = matrices[:, :, first : first + width]
        found = _shared[key] = Panels(
            value.size, source.dtype, Role.FOLDED, 0, sizes, False, value, source.value
        )
    return found


def _with_panels(nest: Nest, width_bytes: int, device: Device) -> Nest:
    if isinstance(chain := nest.routine, Chain):
        body = pack_constants(chain.body, width_bytes, device)
        return dataclasses.replace(chain, body=body).nest()
    if nest.template is not Template.GEMM:
        return nest
    product, epilogue = nest.loops
    (total,) = product.accumulations
    assert isinstance(total.value, Apply)
    left, right = total.value.args
    if not isinstance(right, Load) or right.args or any(right.index.digits()):
        return nest
    source, axes = right.source, [nest.outer[0], *product.axes, nest.outer[2]]
    if not isinstance(source, Buffer) or source.value is None or source.nbytes < _LEAST_BYTES:
        return nest
    steps = [right.index.stride(axis.name) for axis in axes]
    if any(map(is_symbolic, [right.index.constant, *steps])):
        return nest
    shape = [
        axis.extent if step or axis is not axes[0] else 1
        for axis, step in zip(axes, steps, strict=True)
    ]
    if any(map(is_symbolic, shape)) or math.prod(shape) > source.size:  # or it is broadcast
        return nest
    width = width_bytes // source.dtype.size
    panels = _panels(source, right.index.constant, shape, steps, width, device)
    b, c, n = map(Index.of, axes)
    index = flatten([b if steps[0] else Index(), n // width, c, n % width], panels.shape)
    value = apply(total.value.function, total.value.dtype, left, load(panels, index))
    return dataclasses.replace(
        nest, loops=(product._replace(statements=(total._replace(value=value),)), epilogue)
    )


def pack_constants(schedule: Schedule, width_bytes: int, device: Device) -> Schedule:
    launches = [
        x._replace(nests=(_with_panels(x.nests[0], width_bytes, device),))
        for x in schedule.launches
    ]
    return dataclasses.replace(schedule, launches=launches)
