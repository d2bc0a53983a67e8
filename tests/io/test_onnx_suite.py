"""ONNX's own node cases: each gives the right result, or is refused."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import headrace as hr

REFUSED = {
    f"test_{name}" for name in Path(__file__).with_name("onnx_refused.txt").read_text().split()
}
PLAIN = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}


def array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def passes(case, **options):
    try:
        prepared = hr.onnx.backend.prepare(case.model, **options)
        for inputs, outputs in case.data_sets:
            found = prepared.run(inputs)
            Runner.assert_similar_outputs(list(map(array, outputs)), found, case.rtol, case.atol)
    except hr.errors.UnimplementedError:
        return False
    except Exception as error:
        error.add_note(case.name)
        raise
    return True


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def is_plain(case):
    """Whether its inputs and outputs are all tensors of NumPy's own real numbers or booleans."""
    graph = case.model.graph
    return all(x.type.tensor_type.elem_type in PLAIN for x in (*graph.input, *graph.output))


def refused(sample, **options):
    return {case.name for case in sample if not passes(case, **options)}


@pytest.mark.slow
def test_every_case_passes_but_those_listed_as_refused():
    every = cases()
    assert refused(every, compile="never") == REFUSED
    plain = {case.name for case in every if is_plain(case)}
    assert len(plain) == 1970 and len(plain - REFUSED) >= 1900


@pytest.mark.slow
@pytest.mark.parametrize(("device", "spacing"), [("CPU", 5), ("CUDA", 19)])
def test_a_sample_passes_compiled(device, spacing, gpu):
    sample = cases()[::spacing]
    assert refused(sample, device=device, compile="always") <= REFUSED
