"""Attention as calls of attention.cuh, which reads its operands through whatever views they have."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...graph.ir.expr import Expr, convert, load
from ...graph.ir.index import Axis, Index, unflatten
from ...graph.ir.operand import Operand, Shape, full
from ...graph.ops.attention import Attention, AttentionGrad
from ...graph.ops.composite import ON_OPERANDS
from ...graph.ops.elementwise import Pointwise
from ...graph.ops.pointwise import ADD, MUL
from ...graph.primitive import Primitive
from ...shape.dtypes import DType, accumulator
from ...shape.symbolic import is_symbolic, typical
from ..compiler.attention import (
    MAX_FEATURES,
    GroupedGrad,
    Groups,
    PlainAttention,
    PlainAttentionGrad,
    Step,
    take_steps,
)
from ..compiler.c_printer import block, narrow_code, value_type
from ..compiler.calls import Routine, call
from ..compiler.loop_ir import Local, Nest
from ..compiler.passes.arena import ceil_div, round_up
from .gemm import staging_bytes
from .printer import THREADS, Body, CudaPrinter

TILED_ONLY = PlainAttention, PlainAttentionGrad, GroupedGrad  # no library has these


@dataclass(frozen=True)
class TiledAttention(Routine):
    """It reads q, k and v; going backward, top, total, dy and baseline; and the steps' other operands."""

    extents: tuple[int, ...]  # the batch, queries, keys, their features, and those of the values
    results: Sequence[tuple[Shape, DType]]
    scoring: tuple[Step, ...]  # from a product to its score
    sloping: (
        tuple[Step, ...] | None
    )  # from a score's gradient to the product's, if it goes backward
    unseen: str  # what the kernel leaves out: a name of its `Hiding`
    groups: Groups
    work: int
    name: str = "attention"

    @property
    def multiplications(self) -> int:
        batch, queries, keys, depth, width = self.extents
        return batch * queries * keys * (depth + width) * (1 if self.sloping is None else 2)

    def body(self, nest: Nest) -> Body:
        batch, queries, keys, depth, width = self.extents
        wide, features = accumulator(self.results[0][1]), max(depth, width)
        shortest = min(typical(queries), typical(keys))
        tile = 4 if shortest > 32 and features * wide.size <= 256 and wide.size == 4 else 2
        side, known, lengths = 16 * tile, f"{queries}, {keys}", ""
        if is_symbolic(queries * keys):
            known, lengths = "0, 0", f", {known}"
        sizes = f"{known}, {depth}, {width}, {tile}, Hiding::{self.unseen}"
        lines = [
            f"typedef Attention<{value_type(wide)}, index, {sizes}> Kernel;",
            "index b, out;  // the matrix that is read, and the one that is written",
            *self._functions(nest, wide),
        ]
        tiles, blocks = ceil_div(queries, side), batch * ceil_div(queries, side)
        if self.sloping is None:
            lines += [
                f"b = out = block / {tiles};",
                f"Kernel::forward(block % {tiles}, q, k, v, score, out0, keep, shared{lengths});",
            ]
        else:
            (size, apart), across = self.groups, ceil_div(keys, side)
            of_keys = batch // size * across  # these take longer, so they go first
            inputs = "q, k, v, score, slope, top, total, dy, baseline"
            member = f"b = (out / {apart} * {size} + member) * {apart} + out % {apart};"
            by_keys = [
                f"out = block / {across};",
                f"const auto choose = [=, &b](int member) {{ {member} }};",
                f"Kernel::of_keys(block % {across}, {size}, choose, {inputs}, out1, out2, shared{lengths});",
            ]
            by_queries = [
                f"b = out = (block - {of_keys}) / {tiles};",
                f"Kernel::of_queries((block - {of_keys}) % {tiles}, {inputs}, out0, shared{lengths});",
            ]
            lines += [*block(f"if (block < {of_keys})", by_keys), *block("else", by_queries)]
            blocks += of_keys
        staging = max(
            staging_bytes(16, wide.size, side, side),
            staging_bytes(16, wide.size, round_up(features, 16)),
        )
        return Body(lines, blocks, THREADS, staging_bytes(side, wide.size, side) + staging)

    def _functions(self, nest: Nest, wide: DType) -> list[str]:
        """The lambdas through which the kernel reads and writes."""
        printer, kind = CudaPrinter(nest), value_type(wide)
        operands, given = iter(nest.statements[0].value.args), load(Local(1, wide), Index())
        printer.known[given] = "x"
        lines = []

        def define(name: str, parameters: str, body: Iterable[str]) -> None:
            lines.extend([*block(f"const auto {name} = [=, &b, &out]({parameters})", body), ";"])

        def read(name: str, value: Expr, more: str = "") -> None:
            work, (result,) = printer.values([value])
            define(name, f"index m, index n{more}", [*work, f"return {result};"])

        is_backward = self.sloping is not None
        for name in ("q", "k", "v", "top", "total", "dy", "baseline")[: 7 if is_backward else 3]:
            read(name, convert(next(operands), wide))
        for name, steps in (("score", self.scoring), ("slope", self.sloping)):
            if steps is not None:
                read(name, take_steps(Pointwise.scalar, steps, given, operands), f", {kind} x")
        names = [printer.names[statement.target] for statement in nest.statements]
        for number, ((*_, rows, columns), dtype) in enumerate(self.results[: 1 + 2 * is_backward]):
            place = f"{names[number]}[(out * {rows} + m) * {columns} + n]"
            store = f"{place} = {narrow_code('x', dtype)};"
            define(f"out{number}", f"index m, index n, {kind} x", [store])
        if not is_backward:
            at = f"[out * {self.extents[1]} + m]"
            stores = [f"{names[1]}{at} = top;", f"{names[2]}{at} = total;"]
            define("keep", f"index m, {kind} top, {kind} total", stores)
        return lines


def _element(x: Operand) -> Expr:
    """The element in row `m` and column `n` of matrix `b`."""
    *batch, rows, columns = x.shape
    at = unflatten(Index.of(Axis("b", math.prod(batch))), batch)
    return x[[*at, Index.of(Axis("m", rows)), Index.of(Axis("n", columns))]]


def tiled_attention(
    primitive: Primitive, operands: Sequence[Operand]
) -> tuple[Operand, ...] | None:
    q, k, v, *rest = operands
    *batch, queries, depth = q.shape
    keys, width = v.shape[-2:]
    if not (q.size and v.size) or is_symbolic(depth * width) or max(depth, width) > MAX_FEATURES:
        return None
    groups, shapes = Groups(), [x.shape for x in (q, k, v)]
    if isinstance(primitive, GroupedGrad):
        groups, primitive = primitive.groups, primitive.backward
        shapes[1:] = map(groups.summed, shapes[1:])
    scoring: tuple[Step, ...]
    sloping, backward, unseen = None, [], "NOTHING"
    if isinstance(primitive, PlainAttention):
        scoring, others = primitive.steps, rest
    elif isinstance(primitive, PlainAttentionGrad):
        y, top, total, dy, *others = rest
        scoring, sloping = primitive.forward.steps, primitive.steps
        backward = [top, total, dy, primitive.baseline(ON_OPERANDS, y, dy)]
    else:
        assert isinstance(primitive, Attention | AttentionGrad)
        scoring, others = (
            (Step(MUL), Step(ADD)),
            [full((), primitive.scale, rest[0].dtype), rest[0]],
        )
        unseen = "LATER_KEYS" if primitive.is_causal else "BLIND_QUERIES"
        if isinstance(primitive, AttentionGrad):
            _, y, top, total, dy, *pull = rest
            sloping, others = (Step(MUL),), [*others, others[0]]
            backward = [top, total, dy, primitive.baseline(ON_OPERANDS, y, dy, *pull)]
    results = tuple((shape, q.dtype) for shape in shapes)
    if not backward:
        kept = (*batch, queries, 1), accumulator(q.dtype)
        results = ((*batch, queries, width), q.dtype), kept, kept
    extents = math.prod(batch), queries, keys, depth, width
    work = math.prod(extents[:3]) * (depth + width) * (4 if backward else 1)
    routine = TiledAttention(extents, results, scoring, sloping, unseen, groups, work)
    others = [x.broadcast((*batch, queries, keys)) for x in others]
    return call(routine, *map(_element, (q, k, v, *backward, *others)))
