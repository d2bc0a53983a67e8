"""Passes that make fewer, wider products, each with its bias, for a device whose launches cost."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from ....graph.ir.operand import Operand
from ....graph.ops.elementwise import Cast
from ....graph.ops.joining import ConcatV2, Split
from ....graph.ops.pointwise import ADD
from ....graph.ops.products import MatMul
from ....graph.primitive import Primitive
from ....shape import dtypes
from ....shape.spec import Spec
from ....shape.symbolic import typical
from ...plan.program import Instruction
from ..region import Region, Rewriter

_CHEAP_COPY = 1 << 18  # elements


@dataclasses.dataclass(frozen=True)
class BiasedMatMul(Primitive):
    """A product, plus a third operand that has one value for each column."""

    product: MatMul

    def infer(self, a: Spec, b: Spec, bias: Spec) -> Spec:
        return self.product.infer(a, b)

    def lower(self, a: Operand, b: Operand, bias: Operand) -> Operand:
        return ADD.lower(self.product.lower(a, b), bias)


def attach_biases(region: Region) -> Region:
    """Halves are left alone, since every tier rounds their product before it adds."""
    specs, uses = region.specs, region.uses()
    products = {
        instruction.outputs[0]: instruction
        for instruction in region.instructions
        if isinstance(instruction.primitive, MatMul)
        and uses[instruction.outputs[0]] == 1
        and specs[instruction.outputs[0]].dtype in (dtypes.float32, dtypes.float64)
    }

    def attached(instruction: Instruction) -> Instruction:
        for y, bias in (
            (instruction.inputs, instruction.inputs[::-1]) if instruction.primitive is ADD else ()
        ):
            if y in products and specs[bias].sizes == specs[y].sizes[-1:]:
                product = products[y]
                assert isinstance(product.primitive, MatMul)
                return product._replace(
                    primitive=BiasedMatMul(product.primitive),
                    inputs=(*product.inputs, bias),
                    outputs=instruction.outputs,
                )
        return instruction

    return dataclasses.replace(region, instructions=list(map(attached, region.instructions)))


def merge_sibling_products(region: Region) -> Region:
    """Make one product of those that apply several weights to one input, as for Q, K and V."""
    rewriter = Rewriter(region)
    specs = rewriter.specs
    producers = {y: instruction for instruction in region.instructions for y in instruction.outputs}

    def is_weight(value: int) -> bool:
        """Whether it can be had before anything else has run."""
        source = producers.get(value)
        return not source or (
            isinstance(source.primitive, Cast) and source.inputs[0] not in producers
        )

    families: dict[Hashable, list[Instruction]] = defaultdict(list)
    for instruction in region.instructions:
        product = (
            instruction.primitive.product
            if isinstance(instruction.primitive, BiasedMatMul)
            else instruction.primitive
        )
        if (
            isinstance(product, MatMul)
            and not product.transpose_b
            and specs[instruction.inputs[1]].rank == 2
            and all(map(is_weight, instruction.inputs[1:]))
        ):
            families[instruction.inputs[0], product.transpose_a, len(instruction.inputs)].append(
                instruction
            )
    merged = {
        instruction.outputs: family
        for family in families.values()
        if len(family) > 1 and _copy_pays(family, specs)
        for instruction in family
    }

    def joined(like: Instruction, values: Sequence[int]) -> int:
        early = [
            rewriter.emit(cast, cast.primitive, cast.inputs) if (cast := producers.get(x)) else x
            for x in values
        ]
        return rewriter.emit(like, ConcatV2(-1), early)

    for instruction in region.instructions:
        family = merged.get(instruction.outputs)
        if family is None:
            rewriter.instructions.append(instruction)
        elif instruction is family[0]:
            columns = zip(*[member.inputs[1:] for member in family], strict=True)
            operands = [instruction.inputs[0], *[joined(instruction, values) for values in columns]]
            whole = rewriter.emit(instruction, instruction.primitive, operands)
            outputs = tuple(member.outputs[0] for member in family)
            widths = rewriter.constant([specs[y].sizes[-1] for y in outputs])
            split = Split(-1, len(family))
            rewriter.instructions.append(
                instruction._replace(primitive=split, inputs=(whole, widths), outputs=outputs)
            )
    return rewriter.finish()


def _copy_pays(family: Sequence[Instruction], specs: dict[int, Spec]) -> bool:
    weights = sum(math.prod(specs[instruction.inputs[1]].sizes) for instruction in family)
    results = sum(math.prod(specs[x.outputs[0]].sizes) for x in family)
    return typical(weights) <= max(_CHEAP_COPY, typical(results))
