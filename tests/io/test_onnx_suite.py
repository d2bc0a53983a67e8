"""ONNX's own node cases: each gives the right result, or is refused."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import headrace as hr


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


def test_most_cases_pass_and_none_is_wrong():
    assert sum(passes(case, compile="never") for case in cases()) >= 1850


@pytest.mark.slow
@pytest.mark.parametrize(("device", "spacing"), [("CPU", 5), ("CUDA", 19)])
def test_a_sample_passes_compiled(device, spacing, gpu):
    sample = cases()[::spacing]
    assert sum(passes(case, device=device, compile="always") for case in sample) > 0.75 * len(
        sample
    )
