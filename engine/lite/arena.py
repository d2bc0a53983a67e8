"""One block of host memory for the tensors whose sizes are known before they are computed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...shape.spec import Array, Spec
from ..compiler.passes.arena import pack, round_up
from ..runtime.kernel import Node

ALIGNMENT = 64


@dataclass
class Block:
    """Bytes that are live from one position in the plan through another."""

    nbytes: int
    first: int
    last: int


def lifetimes(
    nodes: Sequence[Node], specs: Mapping[int, Spec], inputs: Collection[int], kept: Collection[int]
) -> dict[Hashable, Block]:
    """A block for each of `specs`. `inputs` are live throughout, and `kept` from their writer on."""
    end = len(nodes)
    blocks: dict[Hashable, Block] = {}
    made = {tensor for node in nodes for tensor in node.outputs}
    lasting = {*inputs, *[tensor for tensor in specs if tensor not in made]}
    for tensor in lasting & specs.keys():
        blocks[tensor] = Block(specs[tensor].nbytes, 0, end)
    readers = Counter(tensor for node in nodes for tensor in node.inputs)
    last_read = {tensor: position for position, node in enumerate(nodes) for tensor in node.inputs}
    for position, node in enumerate(nodes):
        for tensor in node.outputs:
            if tensor not in specs:
                continue
            last = end if tensor in kept else max(position, last_read.get(tensor, 0))
            block = Block(specs[tensor].nbytes, position, last)
            source = node.inputs[0] if node.inputs and len(node.outputs) == 1 else -1
            if (
                node.kernel.in_place
                and source in blocks
                and blocks[source].nbytes == block.nbytes
                and readers[source] == 1
                and source not in lasting
                and source not in kept
                and tensor not in kept
            ):
                block = blocks[source]
            block = blocks.setdefault(tensor, block)
            block.last = max(block.last, last)
    return blocks


class Arena:
    """It grows but never shrinks."""

    def __init__(self) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.memory = np.zeros(0, np.uint8)

    def place(self, blocks: Mapping[Hashable, Block], end: int) -> None:
        """Blocks that are live throughout go first, then the rest by falling size and by age."""
        distinct = list({id(block): block for block in blocks.values() if block.nbytes}.values())
        sizes = [round_up(block.nbytes, ALIGNMENT) for block in distinct]

        def priority(number: int) -> tuple[bool, int, int]:
            block = distinct[number]
            return (block.first, block.last) != (0, end), -block.nbytes, block.first

        born = np.array([block.first - 1 for block in distinct]).reshape(-1, 1)
        last = np.array([block.last for block in distinct]).reshape(-1, 1)
        offsets = pack(sizes, born, last, sorted(range(len(distinct)), key=priority))
        by_block = dict(zip(map(id, distinct), offsets, strict=True))
        self.offsets = {key: by_block.get(id(block), 0) for key, block in blocks.items()}
        needed = max(map(sum, zip(offsets, sizes, strict=True)), default=0)
        if needed > self.memory.size:
            raw = np.zeros(needed + ALIGNMENT, np.uint8)
            start = -raw.ctypes.data % ALIGNMENT
            self.memory = raw[start : start + needed]

    def view(self, key: Hashable, spec: Spec) -> Array:
        return np.ndarray(spec.sizes, spec.dtype.numpy, self.memory, self.offsets[key])
