"""Generated products: their tiles, their use of shared memory, and which products are left to them."""

import functools
import re

import numpy as np
import pytest

import headrace as hr
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.compiler.jobs import Template
from headrace._src.engine.cuda import gemm, templates
from tests.cuda.test_launches import assert_no_spills, cuda_sources  # noqa: F401
from tests.support import floats, open_session, quickly

# One for each number of threads that share a sum, and the flattest and narrowest.
TILES = [(64, 64, 16), (16, 128, 8), (4, 256, 24), (32, 16, 24), (16, 16, 32), (32, 4, 32)]


def products(dtype, rows, columns, depth):
    """Every layout of the operands, with an epilogue. The values are small integers, so sums are exact."""
    random, fetches, feeds = np.random.default_rng(0), [], {}
    for flips in ((False, False), (True, True)):
        shapes = (rows, depth)[:: 1 - 2 * flips[0]], (depth, columns)[:: 1 - 2 * flips[1]]
        a, b, c = (hr.placeholder(dtype, shape) for shape in (*shapes, (rows, columns)))
        fetches.append(hr.matmul(a, b, *flips) * c)
        feeds |= {x: random.integers(-3, 4, x.dims) for x in (a, b, c)}
    return fetches, feeds


def assert_exact(fetches, feeds, **options):
    found = hr.Session(device="cuda", compile="always", **options).run(fetches, feeds)
    for actual, wanted in zip(found, open_session("numpy").run(fetches, feeds), strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dtype", quickly([hr.float32, hr.float64, hr.int32], hr.float32))
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_every_tile_takes_whole_and_ragged_products(gpu, monkeypatch, tile, dtype):
    rows, columns, depth = tile
    if gemm.staging_bytes(depth, dtype.size, rows, columns) > gemm._SHARED_BYTES:
        depth -= 8  # as `choose_tile` would, since a block has no more shared memory
    monkeypatch.setattr(gemm, "choose_tile", lambda *_: gemm.Tile(rows, columns, depth))
    even, fed = products(dtype, rows + 4, columns + 8, 2 * depth)
    odd, feeds = products(dtype, rows + 1, columns + 3, depth + 5)
    assert_exact(even + odd, fed | feeds)


@pytest.mark.parametrize(
    "extents", [(2, 10, 800), (4, 800, 3), (16, 256, 70), (64, 128, 4)], ids=str
)
def test_one_block_can_take_every_tile_in_turn(gpu, monkeypatch, extents):
    def alone(nest, blocks):
        body = gemm.gemm(nest, blocks=1)
        assert body.threads == 256 and body.shared_bytes <= 32 << 10
        head = f"for (index block = 0; block < {body.blocks}; block++) {{"
        return body._replace(lines=[head, *body.lines, "}"], blocks=1)

    monkeypatch.setitem(templates.TEMPLATES, Template.GEMM, alone)
    assert_exact(*products(hr.float32, *extents))
    if min(extents) >= 16:  # on tensor cores
        assert_exact(*products(hr.float16, *extents))


def test_tiles_suit_the_number_of_blocks():
    def tile(rows, columns, depth, blocks):
        return gemm.choose_tile((1, rows, columns, depth), 4, blocks)

    assert tile(4, 256, 784, 1)[:2] in ((4, 128), (4, 256))
    assert tile(4, 10, 800, 1).splits == 32
    assert tile(64, 128, 16, 1).splits == 1
    assert tile(24, 96, 384, 128).splits >= 16
    assert tile(4096, 128, 64, 128)[:2] == (64, 64)


@pytest.mark.parametrize(
    "extents", [(24, 96, 384), (64, 10, 128), (768, 144, 144), (2048, 50, 3)], ids=str
)
def test_a_shared_load_is_16_bytes_and_feeds_four_multiply_adds_or_more(extents, cuda_sources):  # noqa: F811
    explain = functools.partial(products, hr.float32, *extents)
    source = cuda_sources(lambda: open_session("cuda").explain(*explain()))
    ptx = nvrtc.compile_ptx(source, "sm_90")
    accesses = re.findall(r"ld\.shared(\.v4)?", ptx)
    assert set(accesses) == {".v4"}
    assert len(accesses) <= 0.25 * ptx.count("fma.rn.f32")
    assert_no_spills(source)


_PLACES = """
#include "vector.cuh"
#include "gemm.cuh"
template <int N> struct Load { Vector<f32, N> operator()(int, int) const; };
template <class S> SCALAR int stored() { return S::line(0) * PITCH<f32, COLUMNS> + S::x(0); }
extern "C" __global__ void places(const float *, float *y, long long) {
  typedef Tiling<f32, ROWS / 4, COLUMNS / 4> Threads;
  y += threadIdx.x;
  y[0] = Threads::split() * PITCH<f32, ROWS> + Threads::row<4>(0);
  y[256] = Threads::split() * PITCH<f32, COLUMNS> + Threads::column<4>(0);
  y[512] = stored<Slab<Unpacked<f32>, COLUMNS, DEPTH, true, int, Load<1>>>();
  y[768] = stored<Slab<Unpacked<f32>, COLUMNS, DEPTH, false, int, Load<4>>>();
  y[1024] = stored<Slab<Unpacked<f32>, COLUMNS, DEPTH, false, int, Load<1>>>();
}
"""


@pytest.mark.parametrize("tile", [*TILES, (128, 8, 8)], ids=str)
def test_lanes_that_use_shared_memory_together_meet_in_no_bank(gpu, tile):
    places = hr.custom_op(
        "places",
        "constexpr int ROWS = {}, COLUMNS = {}, DEPTH = {};".format(*tile) + _PLACES,
        numpy=lambda x: x,
        shape=lambda x: x,
        launch=lambda *shapes: (1, 256, [np.int64(0)]),
    )
    x = floats([5, 256])
    found = open_session("cuda").run(places(x), {x: np.zeros(x.dims)}).astype(int)
    assert found.any(axis=1).all()
    for starts, words in zip(found, (4, 4, 4, 4, 1), strict=True):
        for together in starts.reshape(-1, 32 // words):
            assert len(set(together % 32)) == len(set(together))


@pytest.mark.parametrize(
    ("dtype", "extents", "is_library"),
    [
        (hr.float32, (24, 96, 384), False),
        (hr.float32, (32, 32, 8191), False),
        (hr.bfloat16, (32, 32, 8191), False),
        (hr.float32, (32, 32, 8192), True),
        (hr.float32, (256, 256, 256), False),
        (hr.bfloat16, (256, 256, 128), True),
    ],
)
def test_no_small_product_goes_to_the_library(gpu, dtype, extents, is_library):
    kernels = open_session("cuda").explain(*products(dtype, *extents)).kernels
    assert any(kernel.template == "cuBLASLt" for kernel in kernels) == is_library


def test_one_kernel_serves_every_size_of_each_axis(gpu):
    x, w = floats([None, 12]), floats([12, 20])
    y = hr.tanh(x @ w)
    fetches = [y, hr.matmul(x, y, transpose_a=True), hr.matmul(y, y, transpose_b=True)]
    random, reference = np.random.default_rng(0), open_session("numpy")
    with open_session("cuda") as session:
        for rows in (5, 9, 70, 131):
            feeds = {x: random.normal(size=(rows, 12)), w: random.normal(size=w.dims)}
            for pair in zip(
                session.run(fetches, feeds), reference.run(fetches, feeds), strict=True
            ):
                np.testing.assert_allclose(*pair, 1e-4, 1e-4)
