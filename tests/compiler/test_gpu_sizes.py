"""One compilation for many sizes, where a GPU's step calls cuDNN or a user's kernel."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.cuda.libraries import cudnn
from tests import gpusim
from tests.support import assert_same, floats, open_session

pytestmark = pytest.mark.usefixtures("gpu", "libraries_at_any_size")

SCALE = """
extern "C" __global__ void scale(const float *x, float *y, int width) {
  y[blockIdx.x * width + threadIdx.x] = x[blockIdx.x * width + threadIdx.x] * width;
}
"""


def run_at(fetches, x, shapes):
    with open_session("numpy") as oracle, open_session("cuda") as session:
        for shape in shapes:
            feeds = {x: np.random.default_rng(0).normal(size=shape) / 2}
            for pair in zip(session.run(fetches, feeds), oracle.run(fetches, feeds), strict=True):
                assert_same(*pair)


def calls(schedules, kind):
    """For each compilation, whether it is symbolic, and its launches of a kind."""
    return [(bool(x.scope), [y.kind for y in x.launches].count(kind)) for x in schedules]


def convolution(strides, padding):
    x = floats([None, None, None, 3])
    w = hr.constant(np.random.default_rng(1).normal(size=(3, 3, 3, 4)), hr.float32)
    y = hr.nn.conv2d(x, w, strides, padding)
    return [y, *hr.gradients(y, [x, w], hr.tanh(y))], x


@pytest.mark.parametrize(("strides", "padding"), [(1, "SAME"), (1, "VALID"), (2, "SAME")])
def test_a_convolution_is_planned_for_each_batch(strides, padding, loaded):
    run_at(*convolution(strides, padding), [(n, 6, 7, 3) for n in (2, 3, 9, 4)])
    assert calls(loaded, "cuDNN") == [(False, 3), (True, 3)]


@pytest.mark.parametrize(("strides", "padding"), [(1, "SAME"), (1, "VALID"), (2, "SAME")])
def test_a_convolution_is_planned_for_each_image_size(strides, padding, loaded):
    run_at(*convolution(strides, padding), [(2, n, n + 3, 3) for n in (6, 8, 12, 10, 20)])
    assert calls(loaded, "cuDNN") == [(False, 3), (True, 3)]


def test_a_strided_convolution_is_right_as_its_padding_changes():
    run_at(*convolution(2, "SAME"), [(2, n, 6, 3) for n in (6, 7, 8, 9, 12, 11, 3, 2)])


def attention():
    x = hr.placeholder(hr.float16, [None, None, 6, 8])
    heads = [hr.transpose(part, [0, 2, 1, 3]) for part in hr.split(x, 3, 2)]
    y = hr.nn.scaled_dot_product_attention(*heads, is_causal=True)
    return [y, *hr.gradients(y, x, hr.tanh(y))], x


def test_attention_is_planned_for_each_batch_and_length(loaded):
    run_at(*attention(), [(*sizes, 6, 8) for sizes in ((2, 8), (3, 12), (5, 7), (2, 33), (4, 4))])
    assert calls(loaded, "cuDNN") == [(False, 2), (True, 2)]


def test_attentions_gradient_is_shared_out_for_each_size(loaded, monkeypatch):
    monkeypatch.setattr(cudnn, "SCORE_BYTES", 600)
    run_at(*attention(), [(*sizes, 6, 8) for sizes in ((2, 8), (3, 12), (6, 8), (2, 16), (4, 7))])
    assert calls(loaded, "cuDNN") == [(False, 2), (True, 2), (True, 1)]


def test_a_size_that_cudnn_refuses_gets_generated_code(simulator, monkeypatch):
    def check_support(graph, original=gpusim.cudnn.pygraph.check_support):
        if graph._inputs[0].dim[0] == 13:
            raise gpusim.cudnn.cudnnGraphNotSupportedError("no engine")
        original(graph)

    monkeypatch.setattr(gpusim.cudnn.pygraph, "check_support", check_support)
    (y, *_), x = convolution(1, "SAME")
    with pytest.warns(hr.errors.FallbackWarning, match="stands in for cuDNN convolution"):
        run_at([y], x, [(n, 5, 4, 3) for n in (2, 3, 13, 4)])


def scale(shape=lambda x: x, numpy=lambda x: x * x.shape[1], seen=None):
    def launch(x, y):
        if seen is not None:
            seen.append(x)
        return y[0], x[1], [np.int32(x[1])]

    return hr.custom_op("scale", SCALE, numpy, shape, launch=launch)


def test_a_custom_kernel_gets_its_launch_for_each_size(loaded):
    x, seen, shapes = floats([None, None]), [], [(2, 3), (4, 5), (9, 40), (3, 7)]
    run_at([scale(seen=seen)(x + 1)], x, shapes)
    assert calls(loaded, "custom") == [(False, 1), (True, 1)]
    assert set(seen) == set(shapes)
    assert {type(size) for shape in seen for size in shape} == {int}


def test_a_shape_rule_that_tells_symbols_from_numbers_gets_exact_code():
    def shape(x):
        return (min(x[0], 5) if isinstance(x[0], int) else x[0], x[1])

    x = floats([None, 3])
    run_at([scale(shape, lambda x: x[:5] * 3)(x)], x, [(n, 3) for n in (2, 3, 9, 4)])


def test_a_launch_that_is_bad_at_one_size_is_reported():
    x = floats([2, None])
    with pytest.raises(hr.errors.CompileError, match="up to 1024 threads"):
        run_at([scale()(x)], x, [(2, n) for n in (3, 4, 2000)])
