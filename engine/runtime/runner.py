"""`Runner`: an interpreter that is called like a function, and holds on to nothing between calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from ...shape.spec import Array
from ..plan.program import TensorInfo
from .delegate import DelegatingInterpreter
from .device import Device
from .interpreter import Invoke, State, Step
from .kernel import Node

_UNINVOKABLE = State.UNINVOKABLE  # looking a member up is slow for the path of every run


class Runner(DelegatingInterpreter):
    @classmethod
    def of(
        cls,
        nodes: Sequence[Node],
        inputs: Sequence[int],
        outputs: Sequence[int],
        infos: Mapping[int, TensorInfo],
        device: Device,
    ) -> Self:
        """A runner of just these nodes, with `infos` renumbered from 0."""
        runner, number = cls(device), {tensor: index for index, tensor in enumerate(infos)}
        runner.add_tensors(len(infos))
        for index, info in enumerate(infos.values()):
            runner.define_tensor(index, TensorInfo(info.name, info.spec))
        for kernel, reads, writes, op in nodes:
            runner.add_node([number[t] for t in reads], [number[t] for t in writes], kernel, op)
        runner.set_inputs([number[tensor] for tensor in inputs])
        runner.set_outputs([number[tensor] for tensor in outputs])
        return runner

    def _index_plan(self) -> list[Step]:
        steps = super()._index_plan()
        producers = {tensor: step.node.kernel for step in steps for tensor in step.node.outputs}
        self._transient = [*self._inputs, *producers.keys() & self._outputs]
        self._owned = []  # each output, and whether it needs no copy
        for tensor in self._outputs:  # popped, since only one holder can own a repeated output
            producer = producers.pop(tensor, None)
            self._owned.append((tensor, producer is not None and producer.owns_results))
        return steps

    def run(self, inputs: Sequence[Array], invoke: Invoke | None = None) -> list[Array]:
        """Resize, allocate and invoke as needed. The results belong to the caller."""
        values, specs = self._values, self._specs
        for position, index in enumerate(self._inputs):
            if inputs[position].shape != specs[index].shape:
                self.set_input_spec(index, specs[index].with_shape(inputs[position].shape))
        if self._state is _UNINVOKABLE:
            self.allocate_tensors()
        try:
            for position, index in enumerate(self._inputs):
                values[index] = inputs[position]
            if self._uses_numpy:
                with np.errstate(all="ignore"):
                    self._run_steps(invoke)
            else:
                self._run_steps(invoke)
            results = []
            for index, is_owned in self._owned:
                results.append(values[index] if is_owned else values[index].copy())
        except BaseException:
            for step in self._steps or ():
                self._release(step)
            raise
        finally:
            for index in self._transient:
                values[index] = None
        return results
