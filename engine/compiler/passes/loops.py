"""Passes that move work out of a loop, or make it cheaper inside."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from ....graph.ops.elementwise import Cast
from ....graph.ops.indexing import GatherGrad
from ....graph.ops.joining import ConcatV2
from ....graph.ops.pointwise import ADD
from ....graph.ops.products import MatMul
from ....graph.ops.reductions import SumTo
from ....graph.ops.scattering import InRange, ScatterRows
from ....graph.ops.slicing import StridedSlice
from ....graph.ops.views import BroadcastTo, Reshape, Reshaping, Transpose
from ....graph.primitive import Primitive
from ....shape import dtypes
from ....shape.symbolic import typical
from ...plan.control_flow import ControlFlow, Loop, row_of
from ...plan.liveness import prune
from ...plan.program import Instruction
from ..region import Region, Rewriter

_STACKED_BYTES = 256 << 20


class _Editor:
    """One loop, with its body and the region around it open for changes."""

    def __init__(self, outer: Rewriter, instruction: Instruction, loop: Loop) -> None:
        self.outer, self.instruction, self.loop = outer, instruction, loop
        (self.body,) = loop.bodies
        self.inner, self.count = Rewriter(self.body), instruction.inputs[0]
        self.specs, self.uses = self.inner.specs, self.body.uses()
        self.makers = {y: x for x in self.body.instructions for y in x.outputs}
        pairs, end = (
            list(zip(self.body.inputs, instruction.inputs[1:], strict=True)),
            loop.carried + loop.scanned,
        )
        # Each maps a value of the body to the one outside that it starts from, is a row of, or is.
        self.carried, self.scanned, self.steady = (
            dict(pairs[: loop.carried]),
            dict(pairs[loop.carried : end]),
            dict(pairs[end:]),
        )
        self.outputs, self.results = list(self.body.outputs), list(instruction.outputs)
        self.afterwards: list[Callable[[], None]] = []

    @property
    def fills_its_stacks(self) -> bool:
        """Whether every row of every stack belongs to a turn."""
        heights = [
            self.outer.specs[x].sizes[0]
            for x in self.scanned.values()
            if self.outer.specs[x].nbytes
        ]
        is_known = self.loop.is_counted and self.outer.specs[self.count].constant is not None
        return (
            is_known
            and bool(self.loop.most_turns)
            and all(n == self.loop.most_turns for n in heights)
        )

    def is_steady(self, value: int) -> bool:
        return value in self.steady or self.specs[value].constant is not None

    def outside(self, value: int) -> int:
        return self.steady[value] if value in self.steady else self.outer.value(self.specs[value])

    def take_in(self, value: int) -> int:
        inner = self.inner.value(self.outer.specs[value])
        self.steady[inner] = value
        return inner

    def stack_of(self, row: int) -> int:
        if row in self.scanned:
            return self.scanned[row]
        if row not in self.outputs[self.loop.carried :]:
            spec = self.specs[row]
            self.outputs.append(row)
            self.results.append(
                self.outer.value(spec.with_shape((self.loop.most_turns, *spec.sizes)))
            )
        return self.results[self.outputs.index(row, self.loop.carried)]

    def finish(self) -> None:
        made = {y for x in self.inner.instructions for y in x.outputs}
        inputs = (
            self.carried | self.scanned | {x: y for x, y in self.steady.items() if x not in made}
        )
        body = dataclasses.replace(self.inner.finish(), inputs=list(inputs), outputs=self.outputs)
        self.outer.instructions.append(
            self.instruction._replace(
                primitive=self.loop.with_bodies(body, scanned=len(self.scanned)),
                inputs=(self.count, *inputs.values()),
                outputs=tuple(self.results),
            )
        )
        for emit in self.afterwards:
            emit()


def _edit_loops(region: Region, edit: Callable[[_Editor], None]) -> Region:
    """Inner loops go first, so that what leaves them may leave the outer ones too."""
    if not any(isinstance(x.primitive, ControlFlow) for x in region.instructions):
        return region
    outer = Rewriter(region)
    for instruction in region.instructions:
        record = instruction.primitive
        if isinstance(record, ControlFlow):
            record = record.with_bodies(*[_edit_loops(body, edit) for body in record.bodies])
            instruction = instruction._replace(primitive=record)
        if isinstance(record, Loop):
            editor = _Editor(outer, instruction, record)
            edit(editor)
            editor.finish()
        else:
            outer.instructions.append(instruction)
    return prune(outer.finish())


def hoist_invariants(region: Region) -> Region:
    """Compute before a loop what is the same in every turn. It must not fail, as there may be no turn."""

    def edit(loop: _Editor) -> None:
        for instruction in loop.body.instructions:
            primitive, inputs = instruction.primitive, instruction.inputs
            is_pure = not (
                primitive.is_stateful or primitive.can_fail([loop.specs[x].dtype for x in inputs])
            )
            is_moved = (
                is_pure
                and all(map(loop.is_steady, inputs))
                and not isinstance(primitive, ControlFlow)
            )
            if is_moved:
                results = tuple(loop.outer.value(loop.specs[y]) for y in instruction.outputs)
                loop.outer.instructions.append(
                    instruction._replace(inputs=tuple(map(loop.outside, inputs)), outputs=results)
                )
                loop.steady.update(zip(instruction.outputs, results, strict=True))
            if not is_moved or isinstance(primitive, BroadcastTo):  # which is free where it is used
                loop.inner.instructions.append(instruction)

    return _edit_loops(region, edit)


def turn_weights_once(region: Region) -> Region:
    """Transpose a steady right operand before the loop, for a back end that would do so in each turn."""

    def edit(loop: _Editor) -> None:
        for instruction in loop.body.instructions:
            product, inputs = instruction.primitive, instruction.inputs
            if (
                isinstance(product, MatMul)
                and product.transpose_b
                and loop.is_steady(inputs[1])
                and loop.specs[inputs[1]].rank == 2
            ):
                turned = loop.take_in(
                    loop.outer.emit(instruction, Transpose(), [loop.outside(inputs[1])])
                )
                instruction = instruction._replace(
                    primitive=dataclasses.replace(product, transpose_b=False),
                    inputs=(inputs[0], turned),
                )
            loop.inner.instructions.append(instruction)

    return _edit_loops(region, edit)


def _is_plain_product(loop: _Editor, instruction: Instruction) -> bool:
    return isinstance(instruction.primitive, MatMul) and all(
        loop.specs[x].rank == 2 for x in instruction.inputs
    )


def _is_summed_unrounded(loop: _Editor, instruction: Instruction) -> bool:
    """A product of halves is rounded, so it cannot be split or merged."""
    return loop.specs[instruction.outputs[0]].dtype not in dtypes.HALVES


def _stack_fits(loop: _Editor, product: Instruction) -> bool:
    """A loop may be there to save memory, so its products' results are stacked only within bounds."""
    row, result = (typical(loop.specs[x].nbytes) for x in (product.inputs[0], product.outputs[0]))
    return result <= 4 * row or result * typical(loop.loop.most_turns) <= _STACKED_BYTES


def batch_input_products(region: Region) -> Region:
    """Multiply all rows of a scanned stack by a steady matrix at once, before the loop.

    That is a recurrent cell's input projection. Where the cell joins its input and its state, the
    matrix is cut in two.
    """

    def edit(loop: _Editor) -> None:
        def projected(like: Instruction, row: int, weights: int) -> int:
            stack = loop.outer.emit(like, MatMul(), [stack_for(row), weights])
            result = loop.inner.value(row_of(loop.outer.specs[stack]))
            loop.scanned[result] = stack
            return result

        def is_scanned(row: int) -> bool:
            maker = loop.makers.get(row)
            return row in loop.scanned or bool(
                maker and isinstance(maker.primitive, Cast) and maker.inputs[0] in loop.scanned
            )

        def stack_for(row: int) -> int:
            if row in loop.scanned:
                return loop.scanned[row]
            cast = loop.makers[row]
            return loop.outer.emit(cast, cast.primitive, [loop.scanned[cast.inputs[0]]])

        def rows(like: Instruction, weights: int, start: int | None, stop: int | None) -> int:
            return loop.outer.emit(
                like, StridedSlice(((start, stop, None),)), [loop.outside(weights)]
            )

        for instruction in loop.body.instructions:
            product = instruction.primitive
            is_candidate = (
                loop.fills_its_stacks
                and _is_plain_product(loop, instruction)
                and _stack_fits(loop, instruction)
            )
            if is_candidate and not (
                product.attrs()["transpose_a"] or product.attrs()["transpose_b"]
            ):
                (x, weights), join = instruction.inputs, loop.makers.get(instruction.inputs[0])
                if loop.is_steady(weights) and is_scanned(x):
                    whole = projected(instruction, x, loop.outside(weights))
                    instruction = instruction._replace(primitive=Transpose((0, 1)), inputs=(whole,))
                elif (
                    loop.is_steady(weights)
                    and join
                    and isinstance(join.primitive, ConcatV2)
                    and join.primitive.axis in (1, -1)
                    and len(join.inputs) > 1
                    and is_scanned(join.inputs[0])
                    and _is_summed_unrounded(loop, instruction)
                ):
                    first, *others = join.inputs
                    width = loop.specs[first].sizes[1]
                    early = projected(instruction, first, rows(instruction, weights, None, width))
                    state = loop.inner.emit(join, join.primitive, others)
                    late = loop.inner.emit(
                        instruction,
                        product,
                        [state, loop.take_in(rows(instruction, weights, width, None))],
                    )
                    instruction = instruction._replace(primitive=ADD, inputs=(late, early))
            loop.inner.instructions.append(instruction)

    return _edit_loops(region, edit)


def _addends(loop: _Editor, value: int) -> list[int]:
    """The terms of a sum that nothing else looks at."""
    terms, pending = [], [value]
    while pending:
        maker = loop.makers.get(x := pending.pop())
        is_plain = maker and all(
            loop.specs[part].shape == loop.specs[x].shape
            for part in maker.inputs[: 2 if maker.primitive is ADD else 1]
        )
        if (
            maker
            and is_plain
            and loop.uses[x] == 1
            and (maker.primitive is ADD or _only_passes_on(maker.primitive))
        ):
            pending += reversed(maker.inputs) if maker.primitive is ADD else maker.inputs[:1]
        else:
            terms.append(x)
    return terms


def _only_passes_on(primitive: Primitive) -> bool:
    """Given that it keeps its operand's shape."""
    return isinstance(primitive, Reshaping | SumTo | BroadcastTo)


def sink_sums(region: Region) -> Region:
    """Take the costly terms out of a sum that a loop carries and does not otherwise use.

    A weight's gradient becomes one product after the loop, and its bias's one sum. A gradient
    of a lookup is added to just its rows.
    """

    def edit(loop: _Editor) -> None:
        loop.inner.instructions += loop.body.instructions
        stacked = {
            operand
            for x in loop.body.instructions
            if _is_weight_gradient(loop, x)
            for operand in x.inputs
        }
        for position, total in enumerate(loop.carried):
            terms = _addends(loop, loop.outputs[position])
            if (
                total not in terms
                or loop.uses[total] != 1
                or not loop.specs[total].dtype.is_floating
            ):
                continue
            makers = [loop.makers[x] for x in terms if x in loop.makers and loop.uses[x] == 1]
            makers = [x for x in makers if _is_summed_unrounded(loop, x)]
            sunk = [
                x
                for x in makers
                if loop.fills_its_stacks
                if _is_weight_gradient(loop, x)
                or (isinstance(x.primitive, SumTo) and x.inputs[0] in stacked)
            ]
            lookups = [
                x for x in makers if isinstance(x.primitive, GatherGrad) and x.primitive.axis == 0
            ]
            if not sunk and not lookups:
                continue
            like, value = (sunk + lookups)[0], total
            for lookup in lookups:
                loop.inner.instructions.remove(lookup)
                value = _add_rows(loop, lookup, value)
            for term in terms:
                if term != total and all(term not in x.outputs for x in sunk + lookups):
                    value = loop.inner.emit(like, ADD, [value, term])
            loop.outputs[position] = value
            if sunk:
                _add_afterwards(loop, position, sunk)
        dead = {y for x in loop.body.instructions for y in x.outputs} - {
            y for x in loop.inner.instructions for y in x.outputs
        }
        for instruction in list(loop.inner.instructions):  # the old sums of the lookups
            if not dead.isdisjoint(instruction.inputs):
                dead.update(instruction.outputs)
                loop.inner.instructions.remove(instruction)

    return _edit_loops(region, edit)


def _is_weight_gradient(loop: _Editor, instruction: Instruction) -> bool:
    attrs = instruction.primitive.attrs()
    return (
        _is_plain_product(loop, instruction)
        and attrs["transpose_a"]
        and not attrs["transpose_b"]
        and _is_summed_unrounded(loop, instruction)
    )


def _add_rows(loop: _Editor, lookup: Instruction, total: int) -> int:
    inner, (updates, indices, _), shape = loop.inner, lookup.inputs, loop.specs[total].sizes
    vector = inner.emit(lookup, Reshape(), [indices, inner.constant([-1])])
    rows = inner.emit(
        lookup, Reshape(), [updates, inner.constant([*loop.specs[vector].sizes, *shape[1:]])]
    )
    checked = inner.emit(lookup, InRange(), [vector, inner.constant(shape[0])])
    return inner.emit(lookup, ScatterRows(adds=True), [total, checked, rows])


def _add_afterwards(loop: _Editor, position: int, terms: Sequence[Instruction]) -> None:
    outer, result = loop.outer, loop.results[position]
    stacks = [
        [loop.stack_of(x) for x in term.inputs[: 1 if isinstance(term.primitive, SumTo) else 2]]
        for term in terms
    ]
    loop.results[position] = outer.value(outer.specs[result])

    def as_rows(like: Instruction, stack: int) -> int:
        shape = outer.constant([-1, outer.specs[stack].sizes[-1]])
        return outer.emit(like, Reshape(), [stack, shape])

    def emit() -> None:
        total = loop.results[position]
        for term, operands in zip(terms, stacks, strict=True):
            if isinstance(term.primitive, SumTo):
                operands = [*operands, outer.constant(outer.specs[result].sizes)]
            else:
                operands = [as_rows(term, x) for x in operands]
            total = outer.emit(term, ADD, [total, outer.emit(term, term.primitive, operands)])
        outer.instructions[-1] = outer.instructions[-1]._replace(outputs=(result,))

    loop.afterwards.append(emit)
