"""The native back end's own arithmetic, at every vector width and under clang."""

import math
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.native import device, toolchain
from tests.support import floats, open_session, quickly
from tests.support.models import MODELS, losses, training

FUNCTIONS = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "tanh": np.tanh, "sin": np.sin,
    "cos": np.cos, "erf": np.vectorize(math.erf), "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip
_CPU = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
TOOLCHAINS = {"default": {}}
if platform.machine() == "x86_64":
    TOOLCHAINS["sse2"] = {"HEADRACE_CFLAGS": "-march=x86-64"}
if "avx512f" in _CPU:
    TOOLCHAINS["avx2"] = {"HEADRACE_CFLAGS": "-march=haswell"}
elif "avx2" in _CPU:
    TOOLCHAINS["wide"] = {}  # the tiles of AVX-512, in vectors that the compiler splits up
if shutil.which("clang"):
    TOOLCHAINS["clang"] = {"CC": "clang"}


@pytest.fixture(params=TOOLCHAINS)
def native(request, monkeypatch):
    for name, value in TOOLCHAINS[request.param].items():
        monkeypatch.setenv(name, value)
    if request.param == "wide":
        plain = device.get_toolchain()
        command = (*plain.command, "-UVECTOR_BYTES", "-DVECTOR_BYTES=64", "-U__FMA__")
        wide = toolchain.Toolchain(command, plain.identity + "wide", 64, 32)
        monkeypatch.setattr(device, "get_toolchain", lambda: wide)
    with open_session("native") as session:
        yield session


def test_float32_functions_are_within_three_ulp_and_right_at_the_edges(native):
    random = np.random.default_rng(0)
    any_bits = random.integers(2**32, size=100_000, dtype=np.uint32).view(np.float32)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 88.72, 88.73, -103.9, -104.1, 3.4e38]
    values = np.concatenate(
        [any_bits, *[np.float32(x) for x in (edges, random.uniform(-12, 12, 100_000))]]
    )
    x = floats(values.shape)
    results = native.run({name: getattr(hr, name)(x) for name in FUNCTIONS}, {x: values})
    for name, actual in results.items():
        with np.errstate(all="ignore"):
            exact = FUNCTIONS[name](values.astype(np.float64))
            rounded = exact.astype(np.float32)
            error = np.abs(actual - exact) / np.spacing(np.abs(rounded))
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], name)
        # A sigmoid that would be subnormal is 0, on every back end.
        measured = finite & (np.abs(rounded) > 2**-126) if name == "sigmoid" else finite
        assert error[measured].max() <= 3, name
        assert (np.signbit(actual) == np.signbit(rounded))[finite].all(), name


def test_every_half_converts_exactly_both_ways(native):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = (wide[1:] + wide[:-1]) / 2
        values = np.concatenate(
            [
                wide,
                ties,
                np.nextafter(ties, np.inf),
                np.nextafter(ties, -np.inf),
                np.float32([65520, 1e9]),
            ]
        )
        expected = [wide, values.astype(np.float16)]
    h, x = hr.placeholder(hr.float16), floats()
    np.testing.assert_equal(
        native.run([hr.cast(h, hr.float32), hr.cast(x, hr.float16)], {h: halves, x: values}),
        expected,
    )


@pytest.mark.parametrize("model", quickly(MODELS, *MODELS[1::2]))
def test_models_train_as_on_numpy(native, model):
    step = training(model)
    np.testing.assert_allclose(
        losses(native, *step, 3), losses(open_session("numpy"), *step, 3), 1e-4
    )


@pytest.mark.parametrize("dtype", [hr.float32, hr.float64, hr.int32])
def test_products_with_every_remainder_of_a_tile(native, dtype):
    random, fetches, feeds, expected = np.random.default_rng(0), [], {}, []
    for rows, columns in [(5, 3), (13, 23), (9, 48), (8, 90), (203, 300)]:
        a, b = random.integers(-3, 4, (rows, 270)), random.integers(-3, 4, (270, columns))
        for flips in (False, True):
            x, y = hr.placeholder(dtype), hr.placeholder(dtype)
            fetches.append(hr.matmul(x, y, flips, flips))
            feeds |= {x: a.T if flips else a, y: b.T if flips else b}
            expected.append(a @ b)
    np.testing.assert_equal(native.run(fetches, feeds), expected)


@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_float64_functions_are_within_three_ulp_and_right_at_the_edges(native, name):
    random = np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 709.78, 709.79, -745.1, -745.2, 1e308]
    values = np.concatenate(
        [edges, *[random.uniform(-top, top, 50_000) for top in (1e-9, 0.5, 4, 25, 750)]]
    )
    x = hr.placeholder(hr.float64, [None])
    found = native.run(getattr(hr, name)(x), {x: values})
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values.astype(np.longdouble)).astype(np.float64)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    np.testing.assert_array_equal(np.signbit(found[is_finite]), np.signbit(expected[is_finite]))
    np.testing.assert_array_max_ulp(found[is_finite], expected[is_finite], 3)


def test_two_checks_of_interleaved_indices_see_only_their_own():
    """GCC 12 merges the two checks, and then loads the wrong lanes under the mask of a short loop."""
    pairs, table = hr.placeholder(hr.int32, [3, 2]), hr.Variable(hr.zeros([3, 2]))
    y, good = table.scatter_nd_update(pairs, [1.0, 2.0, 3.0]), np.int32([[2, 1], [0, 0], [1, 1]])
    with hr.Session(device="cpu", compile="always") as session:
        session.run(table.initializer)
        assert session.run(y, {pairs: good}).tolist() == [[2, 0], [0, 3], [0, 1]]
        for place in np.ndindex(3, 2):
            bad = good.copy()
            bad[place] = 3
            pytest.raises(hr.errors.InvalidArgumentError, session.run, y, {pairs: bad})
