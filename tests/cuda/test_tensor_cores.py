"""Generated products on tensor cores, and what stands in for them."""

import re

import numpy as np
import pytest

import headrace as hr
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.cuda import gemm, selfcheck
from tests import gpusim
from tests.cuda.test_launches import assert_no_spills, cuda_sources  # noqa: F401
from tests.cuda.test_products import assert_exact, products
from tests.support import assert_same, floats, open_session, quickly

PRECISIONS = {"f16": hr.float16, "bf16": hr.bfloat16, "tf32": hr.float32}
TILES = [(32, 32, 48), (64, 32, 32), (64, 64, 16), (64, 128, 32)]


@pytest.fixture
def used(monkeypatch):
    """Whether each product that is printed is on tensor cores."""
    found, choose = [], gemm.choose_tile

    def record(extents, itemsize, blocks, is_mma=False):
        found.append(is_mma)
        return choose(extents, itemsize, blocks, is_mma)

    monkeypatch.setattr(gemm, "choose_tile", record)
    return found


@pytest.mark.parametrize(
    ("kind", "tile"),
    [
        pytest.param(kind, tile, marks=[] if n == m % 3 else [pytest.mark.slow])
        for n, kind in enumerate(PRECISIONS)
        for m, tile in enumerate(TILES)
    ],
    ids=str,
)
def test_every_tile_takes_whole_and_ragged_products(gpu, monkeypatch, kind, tile):
    choose, forced = gemm.choose_tile, []

    def force(*args):
        return choose(*args) if len(args) == 3 else forced.append(tile) or gemm.Tile(*tile)

    monkeypatch.setattr(gemm, "choose_tile", force)
    rows, columns, depth = tile
    even, fed = products(PRECISIONS[kind], rows + 4, columns + 8, 2 * depth)
    odd, feeds = products(PRECISIONS[kind], rows + 1, columns + 3, depth + 5)
    assert_exact(even + odd, fed | feeds, precision="tf32")
    assert len(forced) >= 4


@pytest.mark.parametrize("kind", quickly(PRECISIONS, "bf16"))
def test_the_ptx_multiplies_only_on_tensor_cores_and_does_not_spill(kind, cuda_sources):  # noqa: F811
    def explain():
        session = hr.Session(device="cuda", compile="always", precision="tf32")
        session.explain(*products(PRECISIONS[kind], 200, 144, 144))

    source = cuda_sources(explain)
    ptx = nvrtc.compile_ptx(source, "sm_80")
    assert set(re.findall(r"mma\.sync\S+\.f32\.(\w+)\.\w+\.f32", ptx)) == {kind}
    assert "fma.rn" not in ptx
    assert_no_spills(source)


def test_float32_is_rounded_only_under_tf32(gpu):
    x, w = floats([32, 32]), floats([32, 32])
    feeds = {x: np.full(x.dims, 1 + 2**-15), w: np.eye(32)}
    for precision, expected in (("float32", 1 + 2**-15), ("tf32", 1), ("mixed_float16", 1)):
        with hr.Session(device="cuda", compile="always", precision=precision) as session:
            assert set(session.run(x @ w, feeds).flat) == {expected}


def test_infinities_and_nan_stay_in_their_rows_and_columns(gpu):
    a, b = hr.placeholder(hr.bfloat16, [17, 19]), hr.placeholder(hr.bfloat16, [19, 18])
    feeds = {a: np.ones(a.dims), b: np.ones(b.dims)}
    feeds[a][16, 18], feeds[b][18, 17] = np.inf, np.nan
    assert_same(*[open_session(backend).run(a @ b, feeds) for backend in ("cuda", "numpy")])


def test_mixed_precision_puts_convolutions_and_gradients_on_tensor_cores(gpu, used):
    x, w = floats([2, 6, 6, 16]), floats([3, 3, 16, 20])
    y = hr.nn.conv2d(x, w, 1, "SAME")
    random = np.random.default_rng(0)
    feeds = {x: random.integers(-1, 2, x.dims), w: random.integers(-1, 2, w.dims)}
    fetches = [y, *hr.gradients(y, [x, w], hr.sign(y))]
    assert_exact(fetches, feeds, precision="mixed_bfloat16")
    assert used[-3:] == [True] * 3


@pytest.fixture
def new_machine(simulator, monkeypatch, tmp_path):
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))


def test_a_wrong_fragment_fails_the_self_check(new_machine, monkeypatch, used):
    header = nvrtc.header
    monkeypatch.setattr(
        nvrtc, "header", lambda name: header(name).replace("{b0.at[j], b1", "{b1.at[j], b0")
    )
    with pytest.warns(hr.errors.FallbackWarning, match="tensor cores.*self-check.*differ"):
        assert_exact(*products(hr.float16, 20, 20, 20))
    assert used[-2:] == [False] * 2


def test_an_older_gpu_multiplies_without_them(simulator, monkeypatch, used):
    monkeypatch.setattr(gpusim.streams.Device, "compute_capability", "75")
    with pytest.warns(hr.errors.FallbackWarning, match="tensor cores.*need sm_80"):
        assert_exact(*products(hr.float16, 20, 20, 20))
    assert used and not any(used)
