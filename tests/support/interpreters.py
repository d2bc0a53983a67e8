"""Small interpreters for tests."""

import numpy as np

import headrace as hr
from headrace import lite

State = lite.State


def built(tensors, nodes, inputs=(0,), outputs=(-1,), **options):
    """An interpreter of float32 vectors, from their lengths and (inputs, outputs, kernel) triples."""
    interpreter = lite.Interpreter(**options)
    assert interpreter.add_tensors(len(tensors)) == 0
    for index, size in enumerate(tensors):
        interpreter.set_tensor_parameters_read_write(index, hr.float32, f"t{index}", [size])
    for node in nodes:
        interpreter.add_node(*node)
    interpreter.set_inputs(inputs)
    interpreter.set_outputs([index % len(tensors) for index in outputs])
    return interpreter


def run(interpreter, *values):
    return [result.tolist() for result in interpreter.run([np.float32(value) for value in values])]
