"""A delegate written against public names only. It takes over chains of additions and products.

Its stand-in for an accelerator is a dict of buffers. Results stay there, behind handles, until a node
outside the delegate needs them.
"""

import itertools

import numpy as np

import headrace as hr
from headrace import lite

OPERATIONS = {"AddV2": np.add, "Mul": np.multiply}


class ArithmeticDelegate(lite.Delegate):
    def __init__(self):
        self.buffers = {}
        self._handles = itertools.count(1)

    def prepare(self, context):
        claimed = [n for n in context.execution_plan() if context.node(n).type in OPERATIONS]
        context.replace_nodes(claimed, lambda context, part: ArithmeticKernel(self, context, part))

    def new_buffer(self, value):
        handle = next(self._handles)
        self.copy_to_buffer_handle(handle, value)
        return lite.BufferHandle(handle)

    def copy_to_buffer_handle(self, handle, value):
        self.buffers[handle] = np.array(value)

    def copy_from_buffer_handle(self, handle):
        return self.buffers[handle]

    def free_buffer_handle(self, handle):
        del self.buffers[handle]


class ArithmeticKernel(lite.Kernel):
    def __init__(self, delegate, context, partition):
        self.delegate, self.partition = delegate, partition
        self.nodes = [context.node(n) for n in partition.nodes]  # the context closes after this

    def _evaluate(self, inputs, apply):
        values = dict(zip(self.partition.inputs, inputs, strict=True))
        for node in self.nodes:
            values[node.outputs[0]] = apply(node, *[values[tensor] for tensor in node.inputs])
        return [values[tensor] for tensor in self.partition.outputs]

    def prepare(self, *specs):
        return self._evaluate(
            specs, lambda _, a, b: lite.Spec(a.dtype, np.broadcast_shapes(a.shape, b.shape))
        )

    def invoke(self, *values):
        buffers = self.delegate.buffers
        arrays = [buffers[x.handle] if isinstance(x, lite.BufferHandle) else x for x in values]
        results = self._evaluate(arrays, lambda node, a, b: OPERATIONS[node.type](a, b))
        return [self.delegate.new_buffer(result) for result in results]


def main():
    x = hr.placeholder(hr.float32, [None], name="x")
    scaled = x * 2 + 1
    y = hr.add(hr.tanh(scaled) * scaled, x, name="y")
    interpreter = lite.Interpreter.from_graph([x], [y])
    interpreter.modify_graph_with_delegate(ArithmeticDelegate(), allow_dynamic_tensors=True)
    print("plan:", *[interpreter.node(n).type for n in interpreter.execution_plan])
    print("y =", interpreter.get_signature_runner()(x=np.float32([-0.5, 10]))["y"])


if __name__ == "__main__":
    main()
