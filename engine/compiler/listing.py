"""Each of the compiler's IRs as text. Arrays are named in the order in which they appear."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...graph.ir.expr import Expr, Source, show
from ...graph.ir.index import Axis
from ...graph.ir.stage import Contract, Reduce, Scatter, Write
from ...graph.operation import Operation
from ..plan.listing import indented, instruction_lines
from .calls import Result
from .jobs import Buffer, Check, Job
from .loop_ir import Accumulate, Assign, ColumnPartial, Local, Nest, Statement
from .passes.fuse import Group
from .region import Region
from .schedule import Chain, Launch, Schedule, Slice


def _comment(ops: Iterable[Operation]) -> str:
    names = list(dict.fromkeys(op.name for op in ops))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"  # {', '.join(names[:3])}{more}" if names else ""


def _ranges(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis.name} < {axis.extent}" for axis in axes)


class Listing:
    """Use one for all the passes of a step, so that an array keeps its name."""

    def __init__(self) -> None:
        self._names: dict[Source, str] = {}

    def lines(self, ir: Any) -> list[str]:
        """`ir` is a region, a schedule, or a list of jobs, groups, nests, packs of nests or launches."""
        if isinstance(ir, Region):
            kinds = {x: "resident" if x in ir.resident else "input" for x in ir.inputs}
            head = [
                f"{kinds[x]} %{x}: {ir.specs[x]}" for x in kinds if ir.specs[x].constant is None
            ]
            return head + instruction_lines(ir.instructions, ir.outputs, ir.specs.__getitem__)
        if isinstance(ir, Schedule):
            places = [f"{self._name(x)}: {x.nbytes} bytes at {at}" for x, at in ir.offsets.items()]
            return [
                f"arena of {ir.arena_bytes} bytes:",
                *indented(places),
                *self.lines(ir.launches),
            ]
        return [line for number, item in enumerate(ir) for line in self._item(number, item)]

    def _item(self, number: int, item: Job | Group | Nest | Launch | Sequence[Nest]) -> list[str]:
        if isinstance(item, Job):
            return self._job(item)
        if isinstance(item, Nest):
            return self._nest(item)
        if isinstance(item, Group):
            why = f", apart because {item.why_separate}" if item.why_separate else ""
            head, parts = f"kernel {number}: {item.template.value}{why}", item.jobs + item.partials
            return [head, *indented(self.lines(parts))]
        if isinstance(item, Launch):
            waits = f", after {', '.join(map(str, item.waits))}" if item.waits else ""
            head = f"launch {number} on stream {item.stream}{waits}:"
            return [head, *indented(self.lines(item.nests))]
        return [f"launch {number}:", *indented(self.lines(item))]

    def _name(self, source: Source) -> str:
        if source not in self._names:
            kind = "local" if isinstance(source, Local) else "t"
            kind = source.role.name.lower() if isinstance(source, Buffer) else kind
            self._names[source] = f"{kind}{len(self._names)}"
        return self._names[source]

    def _formula(self, template: str, value: Expr) -> list[str]:
        *shared, last = show(value, self._name)
        return [*shared, template.replace("@", last)]

    def _job(self, job: Job) -> list[str]:
        stage, name = job.stage, self._name(job.target)
        formula = f"{name}[i] = @"
        if isinstance(stage, Result):
            formula = f"{name} = result {stage.number} of {stage.routine.name}@"
        elif isinstance(stage, Reduce):
            kind = "contract" if isinstance(stage, Contract) else stage.combine.name
            formula = f"{name}[i] = {kind} over k < {stage.extent} of @"
        elif isinstance(stage, Scatter):
            formula = f"{name} = scatter over k < {stage.extent} of @"
        elif isinstance(stage, Write):
            formula = f"{name}[{stage.index}] = @"
        elif isinstance(stage, Check):
            formula = f"{name} = {stage.code} unless @"
        head = f"for i < {stage.size}, {stage.dtype}:{_comment(job.ops)}"
        return [head, *indented(self._formula(formula, job.body))]

    def _statement(self, statement: Statement) -> list[str]:
        name = self._name(statement.target)
        if isinstance(statement, Assign):
            formula = f"{name}[{statement.at}] = @"
        elif isinstance(statement, Accumulate | ColumnPartial):
            place = f"[{statement.at}]" if isinstance(statement, ColumnPartial) else ""
            formula = f"{name}{place} = {statement.combine.name} of all @"
        else:
            formula = f"{name} = {statement.code} unless @"
        return self._formula(formula, statement.value)

    def _nest(self, nest: Nest) -> list[str]:
        if isinstance(chain := nest.routine, Chain):
            slices = [x for inner in chain.nests for x in inner.arrays if isinstance(x, Slice)]
            body = [
                f"{self._name(x)}[i] is {self._name(x.whole)}[turn * {x.stride} + i]"
                for x in dict.fromkeys(slices)
            ]
            return [f"chain of {chain.turns} turns:", *indented(body + self.lines(chain.body))]
        body = []
        for axes, statements in nest.loops:
            lines = [line for statement in statements for line in self._statement(statement)]
            body += [f"for {_ranges(axes)}:", *indented(lines)] if axes else lines
        head = f"{nest.kind} over {_ranges(nest.outer)}" if nest.outer else nest.kind
        return [f"{head}:{_comment(nest.ops)}", *indented(body)]
