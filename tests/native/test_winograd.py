"""3 x 3 convolutions by Winograd's method."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session, quickly

from .test_native import native  # noqa: F401 (a fixture)

CASES = [
    ((3, 13, 11, 16), 32, "SAME"),
    ((5, 12, 14, 112), 16, "VALID"),
    ((2, 15, 16, 32), 208, [[0, 0], [3, 0], [1, 4], [0, 0]]),
    ((40, 8, 8, 256), 256, "SAME"),
]


def convolution(shape, filters, padding, dtype=hr.float32):
    x, w = hr.placeholder(dtype, shape), hr.placeholder(dtype, [3, 3, shape[3], filters])
    y = hr.nn.conv2d(x, w, 1, padding)
    dy = hr.placeholder(dtype, y.shape)
    return [y, *hr.gradients(y, [x, w], dy)], [x, w, dy]


def values_for(placeholders):
    random = np.random.default_rng(0)
    return [random.standard_normal(x.dims, np.float32) for x in placeholders]


@pytest.mark.parametrize("case", quickly(CASES, CASES[0], CASES[2]))
def test_it_is_as_accurate_as_the_direct_sum(native, case):  # noqa: F811
    (fetches, inputs), (wide, wide_inputs) = convolution(*case), convolution(*case, hr.float64)
    values, oracle = values_for(inputs), open_session("numpy")
    feeds = dict(zip(inputs + wide_inputs, values * 2, strict=True))
    assert [k.template for k in native.explain(fetches, feeds).kernels].count("winograd") == 5
    results = native.run(fetches, feeds), oracle.run(fetches, feeds), oracle.run(wide, feeds)
    for found, direct, exact in zip(*results, strict=True):
        assert np.std(found - exact) <= 2 * np.std(direct - exact)


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize("operand", [0, 2])
def test_what_is_not_finite_stays_where_and_what_it_is(value, operand):
    fetches, inputs = convolution(*CASES[0])
    values = values_for(inputs)
    values[1] /= 100
    values[2 - operand] /= 100
    values[operand][1, 4, 5, 3] = values[operand][2, 12, 10, 0] = value
    values[operand][1, 4, 6, 3] = 3e38 if value == 3e38 else 0  # whose sum overflows
    feeds = dict(zip(inputs, values, strict=True))
    found, expected = (open_session(x).run(fetches, feeds) for x in ("native", "numpy"))
    for actual, wanted in zip(found, expected, strict=True):
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(actual[~is_finite], wanted[~is_finite])
        scale = np.abs(wanted[is_finite]).max()
        np.testing.assert_allclose(actual[is_finite], wanted[is_finite], atol=1e-5 * scale)


def test_one_compilation_serves_any_batch_and_image(loaded):
    x, w, session = floats([None] * 3 + [16]), floats([3, 3, 16, 16]), open_session("native")
    y = hr.nn.conv2d(x, w, 1, "SAME")
    fetches, random = [y, *hr.gradients(hr.sin(y), [x, w])], np.random.default_rng(0)
    for shape in [(4, 20, 22), (9, 30, 17), (2, 2, 3), (3, 7, 40)]:
        feeds = {x: random.normal(size=(*shape, 16)), w: random.normal(size=w.dims) / 12}
        found, expected = session.run(fetches, feeds), open_session("numpy").run(fetches, feeds)
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=2e-5 * np.abs(wanted).max())
    assert len(loaded) == 2 and "winograd" in {launch.kind for launch in loaded[1].launches}


@pytest.mark.parametrize("case", quickly(CASES, CASES[0], CASES[2]))
def test_a_masked_pixel_has_no_effect_at_all(native, case):  # noqa: F811
    fetches, inputs = convolution(*case)
    x, w, dy = values_for(inputs)
    w[2], w[1, 1:] = 0, 0
    x[:, 5:], dy[:, :5] = x[:, 5:] * 1e9, dy[:, :5] * 1e9
    feeds = dict(zip(inputs, (x, w, dy), strict=True))
    results = [session.run(fetches[:2], feeds) for session in (native, open_session("numpy"))]
    for found, direct in zip(*results, strict=True):
        for row in range(found.shape[1]):
            assert (
                np.abs(found[:, row] - direct[:, row]).max() <= 1e-5 * np.abs(direct[:, row]).max()
            )
