"""Passes that make matrix products cheaper."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

from ....graph.ir.expr import Apply, Load, Source, apply
from ....graph.ir.index import Axis, Index
from ....graph.ir.stage import ELEMENT, REDUCED, Contract, Stage, element, reduced
from ....graph.ops.joining import ConcatV2, Split
from ....graph.ops.pointwise import ADD
from ....graph.ops.products import MatMul
from ....graph.ops.slicing import StridedSlice
from ....shape.dtypes import accumulator
from ....shape.symbolic import is_symbolic, is_zero, typical
from ...plan.program import Instruction
from ..jobs import Buffer, Job
from ..region import Region, Rewriter
from ..schedule import Matrix, Target


def merge_summed_products(region: Region) -> Region:
    """Make a sum of shallow products one deep product of joined operands.

    That is the gradient of a weight which is used many times, as in a recurrent cell. It saves writing
    each term out in full, at the price of copying the operands, so it is done where those are smaller.
    """
    rewriter, uses = Rewriter(region), region.uses()
    specs, emit, result = rewriter.specs, rewriter.emit, rewriter.instructions
    terms: dict[int, list[Instruction]] = {}  # the values that are sums of products with one layout

    def summed(instruction: Instruction) -> list[list[Instruction]]:
        """The terms on both sides, if the instruction adds two such sums."""
        if instruction.primitive is not ADD or not all(
            x in terms and uses[x] == 1 for x in instruction.inputs
        ):
            return []
        layouts = {
            (specs[x].shape, *terms[x][0].primitive.attrs().values()) for x in instruction.inputs
        }
        return [terms[x] for x in instruction.inputs] if len(layouts) == 1 else []

    totals = {}
    for instruction in region.instructions:
        if isinstance(instruction.primitive, MatMul) and all(
            specs[x].rank == 2 for x in instruction.inputs
        ):
            term = specs[instruction.outputs[0]]
            is_rounded = term.dtype is not accumulator(term.dtype)  # merging would skip that
            if not is_rounded and sum(
                typical(specs[x].nbytes) for x in instruction.inputs
            ) < 2 * typical(term.nbytes):
                terms[instruction.outputs[0]] = [instruction]
        elif sides := summed(instruction):
            sides[0] += sides[1]  # in place, which keeps a long chain linear
            terms[instruction.outputs[0]] = totals[instruction.outputs[0]] = sides[0]
            for x in instruction.inputs:
                totals.pop(x, None)
    for instruction in region.instructions:
        products = totals.get(instruction.outputs[0]) if instruction.outputs else None
        if products is None:
            result.append(instruction)  # the terms and partial sums are dead now, and pruned
            continue
        product = products[0].primitive
        assert isinstance(product, MatMul)
        a = emit(
            products[0], ConcatV2(int(not product.transpose_a)), [p.inputs[0] for p in products]
        )
        b = emit(products[0], ConcatV2(int(product.transpose_b)), [p.inputs[1] for p in products])
        result.append(products[0]._replace(inputs=(a, b), outputs=instruction.outputs))
    return rewriter.finish()


def narrow_products(region: Region) -> Region:
    """Compute only the columns of a product that are used, where just one part of a split is.

    That is the gradient of a product of joined inputs, of which only some need one.
    """
    rewriter, uses = Rewriter(region), region.uses()
    specs, emit, result = rewriter.specs, rewriter.emit, rewriter.instructions
    products = {
        instruction.outputs[0]: instruction
        for instruction in region.instructions
        if isinstance(instruction.primitive, MatMul)
    }
    for instruction in region.instructions:
        used = [n for n, value in enumerate(instruction.outputs) if uses[value]]
        split, whole = instruction.primitive, instruction.inputs[0] if instruction.inputs else -1
        product = products.get(whole) if uses[whole] == len(used) == 1 else None
        if not (
            product and isinstance(split, Split) and split.axis in (-1, len(specs[whole].sizes) - 1)
        ):
            result.append(instruction)
            continue
        *_, start, stop = itertools.accumulate(
            [specs[x].sizes[-1] for x in instruction.outputs[: used[0] + 1]], initial=0
        )
        rest = [(None, None, None)] if product.primitive.attrs()["transpose_b"] else []
        part = emit(
            instruction, StridedSlice((..., (start, stop, None), *rest)), product.inputs[1:]
        )
        result.append(
            product._replace(
                inputs=(product.inputs[0], part), outputs=(instruction.outputs[used[0]],)
            )
        )
    return rewriter.finish()


def pack_weights_once(jobs: Sequence[Job], target: Target) -> list[Job]:
    """Lay a right operand out for the GEMM core once, where many products or turns would each do so."""
    if not target.pack:
        return list(jobs)
    matrices: dict[Job, Matrix] = {}
    for job in jobs:
        stage = job.stage
        if isinstance(stage, Contract) and is_zero(stage.size - stage.rows * stage.columns):
            right = job.body.args[1]
            if isinstance(right, Load) and not right.args and not is_symbolic(right.source.size):
                sizes = stage.extent, stage.columns
                index = right.index.substitute({ELEMENT: Index.of(Axis(ELEMENT, stage.columns))})
                strides = index.stride(REDUCED), index.stride(ELEMENT)
                is_constant = isinstance(right.source, Buffer) and right.source.value is not None
                if not (is_constant or any(index.digits()) or any(map(is_symbolic, sizes))):
                    matrices[job] = Matrix(right.source, index.constant, *sizes, *strides)
    uses, packed = Counter(matrices.values()), set[Source]()
    result = []
    for job in jobs:
        matrix, stage = matrices.get(job), job.stage
        if (
            matrix
            and isinstance(stage, Contract)
            and (uses[matrix] > 2 or typical(stage.rows) > 1024)
        ):
            right = target.pack(matrix, reduced(stage.extent), element(stage.size) % stage.columns)
            assert isinstance(job.body, Apply) and isinstance(right, Load)
            if isinstance(panels := right.source, Stage) and panels not in packed:
                packed.add(panels)
                result.append(Job(panels, panels.body, panels, job.ops[:1]))
            body = apply(job.body.function, job.body.dtype, job.body.args[0], right)
            job = dataclasses.replace(job, body=body)
        result.append(job)
    return result
