"""Statements as C loops that the compiler turns into whole vectors, and one masked vector for the rest."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph.ir.expr import Expr, Literal, Load, Position, Source, walk
from ...graph.ir.index import Axis, Index
from ...shape.symbolic import divides, is_one, is_symbolic, is_unit
from ..compiler.c_printer import Printer, block, index_code
from ..compiler.loop_ir import Assign, Nest, Require, Statement
from .toolchain import Toolchain


def loop(
    name: str, end: object, lines: Sequence[str], start: object = 0, step: int = 1
) -> list[str]:
    return block(f"for (index_t {name} = {start}; {name} < {end}; {name} += {step})", lines)


class CPrinter(Printer):
    """Arrays' offsets are arguments of the function, and with `takes_strides` so are their outer strides."""

    lane = ""  # how an accumulator's element is picked

    def __init__(self, nest: Nest, toolchain: Toolchain, takes_strides: bool = False) -> None:
        super().__init__(nest)
        self.offsets = nest.offsets()
        self.numbers: dict[int, str] = {}  # the strides' names
        self._vector_bytes, self._takes_strides = toolchain.vector_bytes, takes_strides
        self._inner = ""

    def local(self, local: Source, index: Index) -> str:
        return self.names[local] + ("" if is_one(local.size) else f"[{index_code(index)}]")

    def accumulator(self, target: Source) -> str:
        return self.names[target] + self.lane

    def element(self, array: Source, index: Index, *shift: str) -> str:
        literal, named = [], []
        for term, stride in index.terms:
            is_outer = isinstance(term, Axis) and term.name != self._inner
            if self._takes_strides and is_outer and not is_unit(stride):
                name = self.numbers.setdefault(stride, f"stride{len(self.numbers)}")
                named.append(f"{term.name} * {name}")
            else:
                literal.append((term, stride))
        rest = Index(index.constant - self.offsets.get(array, 0), literal)
        return super().element(array, rest, *named, *shift)

    def failure(self, statement: Require, holds: str) -> str:
        return f"failed{self.requirements.index(statement)} |= !{holds};"

    @property
    def requirements(self) -> list[Require]:
        return [statement for statement in self.nest.statements if isinstance(statement, Require)]

    def _invariants(self, axis: str, statements: Sequence[Statement]) -> list[Expr]:
        """The values that all lanes share. Under a mask, the compiler could not load them."""
        varying: set[Expr] = set()
        order = walk([statement.value for statement in statements])
        for x in order:
            if (
                any(arg in varying for arg in x.args)
                or (isinstance(x, Load | Position) and axis in x.index.axes())
                or (isinstance(x, Load) and "lane" in self.names[x.source])
            ):
                varying.add(x)
        return [x for x in order if x not in varying and not isinstance(x, Literal)]

    def _lanes(self, statements: Sequence[Statement]) -> int:
        """As many as fill a vector with the narrowest type."""
        values = walk([statement.value for statement in statements])
        sizes = [x.dtype.size for x in values if isinstance(x, Load) or not x.dtype.is_bool]
        sizes += [x.target.dtype.size for x in statements if isinstance(x, Assign)]
        return self._vector_bytes // min(4, *sizes, 4)

    def vectors(
        self,
        axis: str,
        first: object,
        count: int | str,
        statements: Sequence[Statement],
        multiple: int = 1,
        lanes: int | None = None,
    ) -> list[str]:
        """Run the statements at `count` points, which is known to be a `multiple`, `lanes` at a time."""
        self._inner, shared = axis, self._invariants(axis, statements)
        before, names = self.values(shared)
        self.known = dict(zip(shared, names, strict=True))
        body = [f"const index_t {axis} = {first} + start + lane;", *self.statements(statements)]
        self.known = {}
        is_known = not isinstance(count, str) and not is_symbolic(count)
        has_masks, is_sum = self._vector_bytes > 16, lanes is not None
        lanes = lanes or self._lanes(statements)

        def turn(start: object, length: object, lines: Sequence[str]) -> list[str]:
            head = [f"const index_t start = {start};", "INDEPENDENT"]
            return block("", [*head, *loop("lane", length, lines)])

        is_whole = divides(lanes, multiple if isinstance(count, str) else count)
        if not is_sum and (not has_masks or (is_known and is_whole)):
            lines = turn(0, count, body)
        else:
            whole = f"({count} & -{lanes})" if isinstance(count, str) else count // lanes * lanes
            rest = count % lanes if is_known else f"(i32)({count} & {lanes - 1})"
            lines = []
            if not is_known or whole:
                lines += loop("start", whole, ["INDEPENDENT", *loop("lane", lanes, body)], 0, lanes)
            # GCC 12 merges several checks into one reduction, whose masked loads take the wrong lanes.
            may_mask = has_masks and sum(isinstance(x, Require) for x in statements) < 2
            if not is_whole and (not may_mask or (is_known and rest in (1, 2, 4, 8, 16, 32))):
                lines += turn(whole, rest, body)
            elif not is_whole:
                masked = turn(whole, lanes, block("if ((i32)lane < rest)", body))
                lines += [f"i32 rest = {rest};", "OPAQUE(rest);", *block("if (rest)", masked)]
        return block("" if is_known else f"if ({count} > 0)", before + lines)
