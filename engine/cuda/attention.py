"""Attention as calls of attention.cuh, which reads its operands through whatever views they have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...graph.ir.expr import Expr, convert, literal
from ...graph.ir.index import Axis, Index, unflatten
from ...graph.ir.operand import Operand, Shape
from ...graph.ops.attention import Attention, AttentionGrad
from ...graph.ops.composite import ON_OPERANDS
from ...shape.dtypes import DType, accumulator
from ...shape.symbolic import is_symbolic, typical
from ..compiler.c_printer import literal_code, narrow_code, value_type
from ..compiler.calls import Routine, call
from ..compiler.loop_ir import Nest
from ..compiler.passes.arena import ceil_div, round_up
from .gemm import staging_bytes
from .printer import THREADS, Body, CudaPrinter

MAX_FEATURES = 256  # a thread's sums must fit in its registers


@dataclass(frozen=True)
class TiledAttention(Routine):
    extents: tuple[int, ...]  # the batch, queries, keys, their features, and those of the values
    results: Sequence[tuple[Shape, DType]]
    scale: float
    is_causal: bool
    is_backward: bool
    work: int
    name: str = "attention"

    def body(self, nest: Nest) -> Body:
        batch, queries, keys, depth, width = self.extents
        printer, wide = CudaPrinter(nest), accumulator(self.results[0][1])
        features = max(depth, width)
        shortest = min(typical(queries), typical(keys))
        tile = 4 if shortest > 32 and features * wide.size <= 256 and wide.size == 4 else 2
        side, kind = 16 * tile, value_type(wide)
        tiles = ceil_div(queries, side) + (ceil_div(keys, side) if self.is_backward else 0)
        operands = nest.statements[0].value.args
        lines = [f"const index b = block / {tiles}, tile = block % {tiles};"]
        for number, operand in enumerate(operands):
            lines += printer.function(f"in{number}", "mn", operand)
        names = [printer.names[statement.target] for statement in nest.statements]
        for number, ((*_, rows, columns), dtype) in enumerate(self.results):
            if number and not self.is_backward:
                at = f"[b * {rows} + m]"
                store = f"{names[1]}{at} = top; {names[2]}{at} = total;"
                lines.append(
                    f"const auto out1 = [=](index m, {kind} top, {kind} total) {{ {store} }};"
                )
                break
            store = (
                f"{names[number]}[(b * {rows} + m) * {columns} + n] = {narrow_code('x', dtype)};"
            )
            lines.append(f"const auto out{number} = [=](index m, index n, {kind} x) {{ {store} }};")
        arguments = [
            "tile",
            literal_code(literal(self.scale, wide)),
            *[f"in{number}" for number in range(len(operands))],
            *[f"out{number}" for number in range(2 + self.is_backward)],
            "shared",
        ]
        lengths = f"{queries}, {keys}"
        if is_symbolic(queries * keys):
            arguments, lengths = [*arguments, lengths], "0, 0"
        sizes = f"{lengths}, {depth}, {width}, {tile}, {str(self.is_causal).lower()}"
        direction = "backward" if self.is_backward else "forward"
        lines.append(f"Attention<{kind}, index, {sizes}>::{direction}({', '.join(arguments)});")
        staging = max(
            staging_bytes(16, wide.size, side, side),
            staging_bytes(16, wide.size, round_up(features, 16)),
        )
        return Body(lines, batch * tiles, THREADS, staging_bytes(side, wide.size, side) + staging)


def _element(x: Operand) -> Expr:
    """The element in row `m` and column `n` of matrix `b`."""
    *batch, rows, columns = x.shape
    at = unflatten(Index.of(Axis("b", math.prod(batch))), batch)
    value = x[[*at, Index.of(Axis("m", rows)), Index.of(Axis("n", columns))]]
    return convert(value, accumulator(x.dtype))


def tiled_attention(
    primitive: Attention | AttentionGrad, operands: Sequence[Operand]
) -> tuple[Operand, ...] | None:
    q, k, v, bias, *rest = operands
    *batch, queries, depth = q.shape
    keys, width = v.shape[-2:]
    if not (q.size and v.size) or is_symbolic(depth * width) or max(depth, width) > MAX_FEATURES:
        return None
    inputs = [q, k, v, bias.broadcast((*batch, queries, keys))]
    if isinstance(primitive, AttentionGrad):
        y, top, total, dy, *pull = rest
        inputs += [top, total, dy, primitive.baseline(ON_OPERANDS, y, dy, *pull)]
        results = tuple((x.shape, x.dtype) for x in (q, k, v))
    else:
        kept = (*batch, queries, 1), bias.dtype
        results = ((*batch, queries, width), q.dtype), kept, kept
    extents = math.prod(batch), queries, keys, depth, width
    work = math.prod(extents[:3]) * (depth + width) * (4 if rest else 1)
    routine = TiledAttention(
        extents, results, primitive.scale, primitive.is_causal, bool(rest), work
    )
    return call(routine, *map(_element, inputs))
