"""Convolution and pooling against plain loops."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session

IMAGES = np.random.default_rng(0).integers(-4, 5, (2, 8, 7, 2)).astype(np.float32)


def windows(taps, strides, padding, dilation=1, fill=0):
    """Every window of the images, as [batch, down, across, row, column, channel]."""
    spans = [(n - 1) * dilation + 1 for n in taps]
    pads = [(0, 0)] * 2
    if padding == "SAME":
        needs = [
            max((-(-n // s) - 1) * s + k - n, 0)
            for n, s, k in zip((8, 7), strides, spans, strict=True)
        ]
        pads = [(need // 2, need - need // 2) for need in needs]
    padded = np.pad(IMAGES, [(0, 0), *pads, (0, 0)], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, (1, 2))
    return np.moveaxis(every[:, :: strides[0], :: strides[1], :, ::dilation, ::dilation], 3, -1)


@pytest.mark.parametrize(
    ("strides", "padding", "dilation"),
    [((1, 1), "SAME", 2), ((2, 3), "SAME", 1), ((3, 1), "VALID", 1)],
)
def test_convolution_and_pooling(session, strides, padding, dilation):
    x, filters = (
        floats([None, 8, 7, 2]),
        np.random.default_rng(1).integers(-4, 5, (3, 2, 2, 3)).astype("f"),
    )
    first = hr.transpose(x, [0, 3, 1, 2])
    fetches = [
        hr.nn.conv2d(x, filters, [1, *strides, 1], padding, dilations=dilation),
        hr.transpose(
            hr.nn.conv2d(
                first, filters, [1, 1, *strides], padding, data_format="NCHW", dilations=dilation
            ),
            [0, 2, 3, 1],
        ),
        hr.nn.max_pool(x, [3, 2], strides, padding),
        hr.nn.avg_pool(x, [1, 3, 2, 1], strides, padding),
    ]
    convolved = np.einsum("nhwijc,ijcf->nhwf", windows((3, 2), strides, padding, dilation), filters)
    pooled = windows((3, 2), strides, padding, fill=np.nan)
    expected = [convolved, convolved, np.nanmax(pooled, (3, 4)), np.nanmean(pooled, (3, 4))]
    for y, actual, wanted in zip(fetches, session.run(fetches, {x: IMAGES}), expected, strict=True):
        assert y.shape == [None, *wanted.shape[1:]]
        np.testing.assert_allclose(actual, wanted, 1e-6)


def test_max_pooling_sends_the_gradient_to_the_first_of_equals(session):
    x = floats([1, 2, 3, 1])
    (slope,) = hr.gradients(hr.nn.max_pool(x, 2, 2, "SAME"), x)
    assert session.run(slope, {x: np.ones((1, 2, 3, 1))}).ravel().tolist() == [1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 1, 1, 1]},
        {"strides": 0},
        {"padding": "same"},
        {"data_format": "HWCN"},
        {"filter": np.ones((1, 1, 3, 1))},
        {"filter": np.ones((12, 1, 2, 1))},
    ],
)
def test_bad_convolutions_are_refused(options):
    with pytest.raises(ValueError):
        hr.nn.conv2d(
            IMAGES, **{"filter": np.ones((1, 1, 2, 1)), "strides": 1, "padding": "VALID", **options}
        )


def test_explicit_padding():
    y = hr.nn.conv2d(
        np.ones((1, 1, 1, 1), "f"), np.ones((1, 1, 1, 1)), 1, [[0, 0], [1, 0], [0, 1], [0, 0]]
    )
    assert open_session("native").run(y).ravel().tolist() == [0, 0, 1, 0]
