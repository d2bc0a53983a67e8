"""Printing the loop IR's expressions and statements in the C that both back ends share.

Arrays are named by position, so repeated layers give the same source, and no name that a user chose
ever reaches it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np

from ...graph.ir.expr import Apply, Expr, Literal, Load, Position, ScalarFunction, Source, walk
from ...graph.ir.index import Digit, Index
from ...graph.ops.pointwise import ADD
from ...shape import dtypes
from ...shape.dtypes import DType
from ...shape.symbolic import is_one, is_zero
from .loop_ir import Accumulate, Assign, ColumnPartial, Local, Nest, Require, Statement


def storage_type(dtype: DType) -> str:
    return {"bool": "u8", "bfloat16": "bf16"}.get(dtype.name, f"{dtype.kind}{8 * dtype.size}")


def value_type(dtype: DType) -> str:
    """A half is held in a float, and rounded after every operation."""
    return "i32" if dtype.is_bool else storage_type(dtypes.accumulator(dtype))


def _is_half(dtype: DType) -> bool:
    return dtypes.accumulator(dtype) is not dtype


def widen_code(stored: str, dtype: DType) -> str:
    return f"widen_{storage_type(dtype)}({stored})" if _is_half(dtype) else stored


def narrow_code(value: str, dtype: DType) -> str:
    return f"narrow_{storage_type(dtype)}({value})" if _is_half(dtype) else value


def indent(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indent(lines), "}"]


def index_code(index: Index) -> str:
    parts = []
    for term, coefficient in index.terms:
        code = term.name
        if isinstance(term, Digit):
            code = f"({index_code(term.base)})" + (
                "" if is_one(term.divisor) else f" / {term.divisor}"
            )
            code = f"({code} % {term.extent})" if term.wraps else f"({code})"
        parts.append(code if is_one(coefficient) else f"{code} * {coefficient}")
    return " + ".join(parts if parts and is_zero(index.constant) else [*parts, str(index.constant)])


def literal_code(literal: Expr) -> str:
    assert isinstance(literal, Literal)
    kind = value_type(literal.dtype)
    if not literal.dtype.is_floating:
        number = int(literal.value)
        return f"(({kind}){number})" if abs(number) < 2**31 else f"(({kind}){number % 2**64}ULL)"
    value = literal.value.astype(dtypes.accumulator(literal.dtype).numpy)
    if not np.isfinite(value):
        return f"{kind}_from_bits({int(value.view(f'u{value.itemsize}')):#x}ULL)"
    return f"({np.format_float_scientific(value, trim='0')}{'f' if kind == 'f32' else ''})"


def call_code(function: ScalarFunction, dtype: DType, *args: str) -> str:
    """`dtype` is the type of the last argument."""
    code = function.integer_code if function.integer_code and dtype.is_integer else function.code
    return code.format(*args, t=value_type(dtype), u="u64" if dtype.size == 8 else "u32")


def parameters(arrays: Sequence[Source], written: Container[Source], restrict: str) -> list[str]:
    return [
        f"{'' if array in written else 'const '}{storage_type(array.dtype)} *{restrict} p{number}"
        for number, array in enumerate(arrays)
    ]


def _conversion_code(value: str, source: DType, to: DType) -> str:
    if to.is_bool:
        return f"{value} != 0"
    if source.is_floating and to.is_integer:
        return f"saturate_{storage_type(to)}({value})"
    if to is dtypes.float16 and source is dtypes.float64:
        return f"round_to_odd({value})"  # rounding to nearest twice would be wrong at ties
    return f"({value_type(to)}){value}"


class Printer:
    """Prints one nest. A back end says how locals are spelled and which threads may store."""

    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.names = {array: f"p{number}" for number, array in enumerate(nest.arrays)}
        self.names |= {local: f"t{number}" for number, local in enumerate(nest.locals)}
        self.known: dict[Expr, str] = {}  # values that are declared outside the present loop
        self._count = 0

    def local(self, local: Source, index: Index) -> str:
        raise NotImplementedError

    def accumulator(self, target: Source) -> str:
        return self.local(target, Index())

    def element(self, array: Source, index: Index, *shift: str) -> str:
        return f"{self.names[array]}[{' + '.join([index_code(index), *shift])}]"

    def loaded(self, load: Load, *shift: str) -> str:
        return self.element(load.source, load.index, *shift)

    def stored(self, statement: Assign) -> str:
        return self.element(statement.target, statement.at)

    def failure(self, statement: Require, holds: str) -> str:
        raise NotImplementedError

    def values(self, roots: Sequence[Expr]) -> tuple[list[str], list[str]]:
        """Declarations that compute `roots`, and a name for each."""
        lines = []
        names = dict(self.known)
        for expr in walk(roots):
            if expr in names:
                continue
            if isinstance(expr, Literal):
                names[expr] = literal_code(expr)
                continue
            code = self._code(expr, [names[arg] for arg in expr.args])
            names[expr] = f"v{self._count}"
            self._count += 1
            lines.append(f"const {value_type(expr.dtype)} {names[expr]} = {code};")
        return lines, [names[root] for root in roots]

    def _code(self, expr: Expr, args: Sequence[str]) -> str:
        if isinstance(expr, Position):
            return index_code(expr.index)
        if isinstance(expr, Load):
            if isinstance(expr.source, Local):
                return self.local(expr.source, expr.index)
            return widen_code(self.loaded(expr, *args), expr.dtype)
        if isinstance(expr, Apply):
            code = call_code(expr.function, expr.args[-1].dtype, *args)
        else:
            code = _conversion_code(args[0], expr.args[0].dtype, expr.dtype)
        return widen_code(narrow_code(code, expr.dtype), expr.dtype)

    def combined(self, statement: Accumulate | ColumnPartial, a: str, b: str) -> str:
        return call_code(statement.combine, statement.target.dtype, a, b)

    def cleared(self) -> str:
        """What a scatter's rows hold before any update."""
        scatter = self.nest.scatter
        return literal_code(scatter.identity) if scatter and scatter.identity else "0"

    def scattering(self) -> tuple[list[str], str, list[str]]:
        """Lines that find an update's row, the name of that, and lines that apply it to column `r`."""
        (statement,), scatter = self.nest.statements, self.nest.scatter
        assert scatter
        find, (row,) = self.values(statement.value.args[:1])
        compute, (update,) = self.values(statement.value.args[1:])
        cell = f"{self.names[statement.target]}[{row} * {scatter.width} + r]"
        if not scatter.replaces:
            update = call_code(scatter.combine or ADD.function, scatter.dtype, cell, update)
        update = narrow_code(update, scatter.dtype)
        return find, row, [*compute, f"{cell} = {update};"]

    def statements(self, statements: Sequence[Statement], stores_if: str = "") -> list[str]:
        lines, names = self.values([statement.value for statement in statements])
        effects = []
        for statement, name in zip(statements, names, strict=True):
            target = statement.target
            if isinstance(statement, Accumulate | ColumnPartial):
                total = self.accumulator(target)
                lines.append(f"{total} = {self.combined(statement, total, name)};")
            elif isinstance(statement, Assign) and isinstance(target, Local):
                lines.append(f"{self.local(target, statement.at)} = {name};")
            elif isinstance(statement, Assign):
                effects.append(f"{self.stored(statement)} = {narrow_code(name, target.dtype)};")
            else:
                effects.append(self.failure(statement, name))
        return lines + (block(f"if ({stores_if})", effects) if stores_if and effects else effects)
