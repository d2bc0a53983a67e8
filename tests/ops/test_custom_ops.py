import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session

CUBE = """
extern "C" __global__ void cube(const float *x, float *y, long long n) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * x[i] * x[i];
}
"""
EXTREMES = """
extern "C" __global__ void cube(const double *x, double *low, int *at, int width) {
  const double *row = x + threadIdx.x * width;
  int best = 0;
  for (int n = 1; n < width; n++) best = row[n] < row[best] ? n : best;
  low[threadIdx.x] = row[best], at[threadIdx.x] = best;
}
"""


def cube(source=CUBE, numpy=lambda x: x**3, **options):
    return hr.custom_op(
        "cube", source, numpy, lambda x: x, lambda dy, y, x: dy * 3 * x * x, **options
    )


def test_it_trains_like_any_op(session, backend):
    w = initialized(session, np.ones((300, 2), np.float32))
    loss = hr.reduce_sum(cube()(hr.transpose(w * 2)))
    step = hr.train.GradientDescentOptimizer(0.125).minimize(loss)
    assert [session.run([loss, step])[0] for _ in range(2)] == [600 * 8, 600 * -64]
    plan = session.explain([loss, step])
    assert (plan.tier == "compiled") == (backend == "cuda")


def test_it_joins_the_captured_graph(simulator):
    x, session = floats([None]), open_session("cuda")
    y = cube()(x + 1) + 1
    session.run(y, {x: [0, 0]})
    before = simulator.counts.copy()
    assert session.run(y, {x: [1, 2]}).tolist() == [9, 28]
    assert simulator.counts - before == {"graph launches": 1}
    assert "cube" in [node.name for node in simulator.last_graph]
    assert session.run(y, {x: []}).size == 0


def test_several_outputs_a_launch_of_its_own_and_a_name_in_common(session):
    lowest = hr.custom_op(
        "cube",
        EXTREMES,
        lambda x: (x.min(1), np.int32(x.argmin(1))),
        lambda x: (x[:1], x[:1]),
        input_dtypes=[hr.float64],
        output_dtypes=[hr.float64, hr.int32],
        launch=lambda x, low, at: (1, x[0], [np.int32(x[1])]),
    )
    x = hr.placeholder(hr.float64, [None, 3])
    low, at = lowest(x)
    assert at.shape.as_list() == [None]
    found = session.run([cube()(hr.cast(low, hr.float32)), at], {x: [[3, 2, 4], [1, 5, 5]]})
    assert [array.tolist() for array in found] == [[8, 1], [1, 0]]
    with pytest.raises(LookupError, match="no gradient"):
        hr.gradients(low, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": CUBE.replace("long long n", "int n")}, "must take"),
        ({"source": CUBE.replace("float *y", "double *y")}, "must take"),
        ({"source": CUBE.replace("x[i];", "missing;")}, "missing"),
        ({"launch": lambda x, y: (1, 32, [x[0]])}, "NumPy scalars"),
    ],
)
def test_a_kernel_that_does_not_fit_is_a_compile_error(gpu, options, message):
    x = floats([2])
    with pytest.raises(hr.errors.CompileError, match=message):
        open_session("cuda").run(cube(**options)(x), {x: [1, 2]})


@pytest.mark.parametrize("numpy", [lambda x: x[:1], np.float64, lambda x: 1 / 0])
def test_a_numpy_version_that_does_not_fit_names_its_op(numpy):
    with pytest.raises(hr.errors.InvalidArgumentError, match=r"'mine'.*NumPy version"):
        open_session("numpy").run(cube(numpy=numpy)([1.0, 2.0], name="mine"))


def test_bad_definitions_and_operands_are_refused():
    pytest.raises(ValueError, hr.custom_op, "square", CUBE, abs, abs).match("defines the kernel")
    pytest.raises(ValueError, hr.custom_op, "cu be", CUBE, abs, abs).match("name")
    pytest.raises(TypeError, cube(), hr.ones([2], hr.int32)).match("float32")
    pytest.raises(TypeError, cube(), 1.0, 2.0).match("takes 1")
