"""The calls of cuBLASLt and cuDNN, whose stand-ins compute from the descriptors that they are given."""

import sys

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.cuda import device, layout, routes, selfcheck
from headrace._src.engine.cuda import gpu as cuda_gpu
from headrace._src.engine.cuda.libraries import cublas, cudnn
from headrace._src.graph.primitive import EXAMPLES
from tests import gpusim
from tests.support import assert_same, floats, open_session
from tests.support.cases import build, dtypes_of, operand_values
from tests.support.models import MODELS, losses, training

pytestmark = pytest.mark.usefixtures("gpu", "libraries_at_any_size")


def random_feeds(*placeholders):
    random = np.random.default_rng(0)
    return {x: random.normal(size=x.dims) for x in placeholders}


def routes_taken(fetches, feeds, **options):
    """The kind of each launch, once the results have been held against NumPy's."""
    expected = open_session("numpy").run(fetches, feeds)
    with hr.Session(device="cuda", compile="always", **options) as session:
        for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
            assert_same(actual, wanted)
        return [kernel.template for kernel in session.explain(fetches, feeds).kernels]


@pytest.mark.parametrize(
    ("primitive", "case"),
    [pair for pair in EXAMPLES if pair[0].narrowed_operands],
    ids=lambda x: getattr(x, "type", ""),
)
def test_every_products_cases_agree_with_numpy(primitive, case):
    built = [build(primitive, operand_values(case, dtype)) for dtype in dtypes_of(case)]
    feeds = {x: value for _, fed in built for x, value in fed.items()}
    kinds = routes_taken([y for outputs, _ in built for y in outputs], feeds)
    if "Conv" in primitive.type and all(value.size for value in feeds.values()):
        assert kinds.count("cuDNN") == len(set(dtypes_of(case)) - {hr.float64})


@pytest.mark.parametrize(
    ("product", "copies"),
    [
        (lambda a, b: a @ b, 0),
        (lambda a, b: hr.transpose(a, [0, 2, 1]) @ hr.transpose(b, [0, 2, 1]), 0),
        (lambda a, b: hr.matmul(a[:, 1:6, 3:], b[:, :7, 3:], transpose_b=True), 0),
        (lambda a, b: a[0] @ b, 0),
        (lambda a, b: a[::2] @ b[1], 1),
        (lambda a, b: hr.matmul(a, b[2], transpose_a=True), 0),
        (lambda a, b: a[:, ::-1] @ b[::-1], 2),
        (lambda a, b: a[:, None] @ b, 2),
    ],
)
def test_views_are_layouts_and_only_what_strides_cannot_describe_is_copied(product, copies):
    a, b = floats([3, 12, 12]), floats([3, 12, 12])
    y, feeds = product(a, b), random_feeds(a, b)
    assert routes_taken([y], feeds).count("cuBLASLt") == 1
    parts = [x for kernel in open_session("cuda").explain(y, feeds).kernels for x in kernel.parts]
    assert parts.index("cuBLASLt") <= copies


def biased_chain():
    x, w, bias = floats([5, 7]), floats([7, 9]), floats([9])
    return routes_taken([(x @ w + bias) @ hr.transpose(w)], random_feeds(x, w, bias))


def test_a_bias_is_the_librarys_epilogue():
    assert biased_chain() == ["cuBLASLt", "cuBLASLt", "map"]


def test_a_bias_that_the_library_refuses_is_the_next_kernels(simulator, monkeypatch):
    monkeypatch.setattr(gpusim.cublas.settings, "has_bias_epilogue", False)
    monkeypatch.setattr(cuda_gpu, "_spare_pools", {})
    assert biased_chain() == ["cuBLASLt", "map", "cuBLASLt", "map"]


@pytest.mark.parametrize("model", MODELS)
def test_models_train_through_the_libraries(model):
    fetches, feeds = training(model)
    expected = losses(open_session("numpy"), fetches, feeds, 3)
    np.testing.assert_allclose(losses(open_session("cuda"), fetches, feeds, 3), expected, 1e-4)


@pytest.mark.parametrize("dtype", [hr.float16, hr.bfloat16])
@pytest.mark.parametrize("score_bytes", [1 << 20, 400])
def test_attention_on_halves_goes_to_cudnn_unless_it_is_masked(dtype, score_bytes, monkeypatch):
    monkeypatch.setattr(cudnn, "SCORE_BYTES", score_bytes)
    q, k, v = (hr.placeholder(dtype, [2, 3, length, 16]) for length in (8, 12, 12))
    for mask, kind in ((None, "cuDNN"), (np.arange(12) > 1, "attention")):
        y = hr.nn.scaled_dot_product_attention(q, k, v, mask, is_causal=True)
        fetches = [y, *hr.gradients(y, [q, k, v], hr.tanh(y))]
        assert routes_taken(fetches, random_feeds(q, k, v)).count(kind) == 2


@pytest.mark.parametrize("op", [hr.matmul, lambda x, w: hr.nn.conv2d(x, w, 1, "VALID")])
def test_float32_is_float32_unless_tf32_is_allowed(op, request):
    x, w = floats([1, 1, 64, 64]), floats([1, 1, 64, 64])
    feeds = {x: np.full(x.dims, 1 + 2**-15), w: np.eye(64)[None, None]}
    for precision, expected in (("float32", 1 + 2**-15), ("tf32", 1)):
        with hr.Session(device="cuda", compile="always", precision=precision) as session:
            found = set(session.run(op(x, w), feeds).flat)
        # The real libraries are allowed TF32, but need not use it.
        assert found == {expected} or (request.config.option.gpu and found == {1 + 2**-15})


def test_calls_on_two_streams_would_race_on_one_workspace(simulator, monkeypatch):
    a, b = floats([6, 6]), floats([6, 6])
    fetches, place = [a @ b, b @ a], layout.Layout.__init__
    assert routes_taken(fetches, random_feeds(a, b)).count("cuBLASLt") == 2

    def share_one(self, *args):
        place(self, *args)
        self.workspaces = self.workspaces[:1] * len(self.workspaces)

    monkeypatch.setattr(layout.Layout, "__init__", share_one)
    with pytest.raises(gpusim.Fault, match="race between cuBLASLt and cuBLASLt"):
        open_session("cuda").run(fetches, random_feeds(a, b))


@pytest.fixture
def new_machine(simulator, monkeypatch, tmp_path):
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setattr(cuda_gpu, "_spare_pools", {})
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))


def test_a_wrong_layout_fails_the_self_check_and_generated_kernels_stand_in(
    new_machine, monkeypatch
):
    strided = routes._strided

    def shifted(x):
        first, matrices = strided(x)
        return first, matrices._replace(is_transposed=False, leading=x.shape[2])

    monkeypatch.setattr(routes, "_strided", shifted)
    a, b = floats([5, 6]), floats([6, 7])
    with pytest.warns(hr.errors.FallbackWarning, match="cuBLASLt.*self-check.*differ from NumPy"):
        assert routes_taken([a @ b], random_feeds(a, b)) == ["gemm"]


def test_a_product_that_the_library_refuses_is_generated(simulator, monkeypatch):
    a, b = floats([5, 11]), floats([11, 7])
    routes_taken([hr.transpose(a) @ a], random_feeds(a))
    monkeypatch.setattr(gpusim.cublas.settings, "has_algorithms", False)
    with pytest.warns(hr.errors.FallbackWarning, match="no algorithm"):
        assert routes_taken([a @ b], random_feeds(a, b)) == ["gemm"]


def test_without_cudnn_a_convolution_is_an_implicit_product(new_machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudnn", None)
    with pytest.warns(hr.errors.FallbackWarning, match=r"headrace\[cudnn13\]"):
        assert convolution() == ["gemm"]


def convolution():
    x, w = floats([2, 5, 5, 3]), floats([3, 3, 3, 4])
    return routes_taken([hr.nn.conv2d(x, w, 1, "VALID")], random_feeds(x, w))


@pytest.mark.parametrize(
    "error", [RuntimeError, ValueError, gpusim.cudnn.cudnnGraphNotSupportedError]
)
def test_a_library_that_never_ran_does_not_pass(new_machine, monkeypatch, tmp_path, error):
    def refuse(graph):
        raise error("no engine")

    monkeypatch.setattr(gpusim.cudnn.pygraph, "build_plans", refuse)
    with pytest.warns(hr.errors.FallbackWarning, match="cuDNN convolution.*failed its self-check"):
        assert convolution() == ["gemm"]
    assert len(list(tmp_path.glob("*.passed"))) == 3  # plain launches, capture and mapped memory


def test_a_fault_in_one_dtype_takes_out_only_that_one(new_machine, monkeypatch):
    monkeypatch.setitem(gpusim.cublas._TYPES, 14, np.float16)
    a, b = hr.placeholder(hr.bfloat16, [5, 6]), floats([5, 6])
    assert "cuBLASLt" in routes_taken([b @ hr.transpose(b)], random_feeds(b))
    with pytest.warns(hr.errors.FallbackWarning, match="self-check in bfloat16"):
        assert routes_taken([a @ hr.transpose(a)], random_feeds(a)) == ["gemm"]


def without_batch_stride(x, strided=routes._strided):
    found = strided(x)
    return found and (found[0], found[1]._replace(batch_stride=0))


@pytest.mark.parametrize(
    ("plant", "precision"),
    [
        ((routes, "_strided", without_batch_stride), "float32"),
        ((cublas, "_COMPUTE_TF32", cublas._COMPUTE_64F), "tf32"),
        ((cublas, "_COMPUTE_32F", cublas._COMPUTE_TF32), "float32"),
    ],
)
def test_the_self_check_covers_batches_and_tf32(new_machine, monkeypatch, plant, precision):
    monkeypatch.setattr(*plant)
    a, b = floats([5, 6]), floats([6, 7])
    with pytest.warns(hr.errors.FallbackWarning, match=f"self-check in {precision}"):
        assert routes_taken([a @ b], random_feeds(a, b), precision=precision) == ["gemm"]


def test_an_old_cudnn_is_not_trusted_with_attention(new_machine, monkeypatch):
    monkeypatch.setattr(sys.modules["cudnn"], "backend_version", lambda: 91500)
    q = hr.placeholder(hr.float16, [2, 8, 16])
    with pytest.warns(hr.errors.FallbackWarning, match="cuDNN 91500 is older"):
        kinds = routes_taken([hr.nn.scaled_dot_product_attention(q, q, q)], random_feeds(q))
    assert "attention" in kinds and "cuDNN" in convolution()


@pytest.mark.parametrize(
    ("route", "precision"),
    [(route, x) for route in device.LIBRARIES for x in selfcheck.CASES[route].precisions],
)
def test_every_route_passes_its_self_check_in_every_precision(route, precision):
    opened = device.CudaDevice(0)
    assert opened.call(opened.library, route, precision) is not None
