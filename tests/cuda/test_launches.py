"""How many launches a step takes on a GPU, and what is in them."""

import functools
import re

import numpy as np
import pytest

import headrace as hr
from bench import models
from bench.frameworks import graph_mode_ops
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.compiler.passes import horizontal_fusion
from headrace._src.engine.cuda.launches import kernel_of
from headrace._src.engine.runtime import segment
from tests import gpusim
from tests.support import assert_same, floats, open_session, quickly

SIX = [name for name in models.CASES if not name.endswith("large")]
# Each still spans several 16 by 16 tiles.
TINY = {
    "small-mlp": functools.partial(models.mlp, 18, 20, 36, 36, 10),
    "wide-mlp": functools.partial(models.mlp, 34, 70, 40, 20, 10),
    "cnn": functools.partial(models.cnn, 3, 8, 1, 4, 18),
    "transformer": functools.partial(models.transformer, 2, 18, 20, 2, 2, 19),
    "lstm": functools.partial(models.lstm, 17, 3, 9, 8),
    "pinn": functools.partial(models.pinn, 40, 18, 2),
}


def step_of(model):
    inputs = [hr.placeholder(array.dtype, array.shape) for array in model.batches[0]]
    weights = {name: hr.Variable(value, name=name) for name, value in model.weights.items()}
    loss = model.loss(graph_mode_ops(hr), weights, *inputs)
    fetches = [loss, hr.train.AdamOptimizer(1e-3).minimize(loss)]
    return fetches, [dict(zip(inputs, batch, strict=True)) for batch in model.batches]


def plan_of(model, **options):
    with hr.Graph().as_default():
        fetches, feeds = step_of(model)
        return hr.Session(device="cuda", compile="always", **options).explain(fetches, feeds[0])


@pytest.fixture
def cuda_sources(real_cupy, monkeypatch):
    """A function from a call that compiles on the simulator, to its kernels' source for the real NVRTC."""

    def collect(call):
        sources, compile_region = set(), segment.compile_region

        def record(*args):
            schedule = compile_region(*args)
            sources.update(x.source for x in map(kernel_of, schedule.launches) if x)
            return schedule

        with gpusim.installed(), monkeypatch.context() as patch:
            patch.setattr(segment, "compile_region", record)
            call()
        return nvrtc.translation_unit(sorted(sources))

    return collect


def test_a_three_layer_mlp_takes_at_most_twelve_launches_and_one_holds_every_update(gpu):
    kernels = plan_of(models.CASES["small-mlp"]()).kernels
    assert len(kernels) <= 12
    updating = [any("AssignSub" in op for op in kernel.ops) for kernel in kernels]
    assert updating == [False] * (len(kernels) - 1) + [True]


def test_a_transformer_takes_at_most_32_launches_for_each_layer(gpu):
    counts = [len(plan_of(models.transformer(12, 64, 144, layers)).kernels) for layers in (2, 3)]
    assert counts[1] - counts[0] <= 32
    assert counts[1] <= 3 * 32  # even with the embedding, the loss and the optimizer counted in


@pytest.mark.parametrize("name", quickly(SIX, "small-mlp", "cnn", "lstm"))
def test_a_benchmark_step_is_one_segment_and_no_kernel_of_it_spills(name, cuda_sources):
    plans = []
    source = cuda_sources(lambda: plans.append(plan_of(models.CASES[name]())))
    assert (plans[0].op_by_op, plans[0].segments) == ([], 1)
    assert_no_spills(source)


@pytest.mark.slow
@pytest.mark.parametrize("model", [lambda: models.gpt2(layers=1), models.resnet18])
def test_no_kernel_of_the_large_models_spills(model, cuda_sources):
    assert_no_spills(cuda_sources(lambda: plan_of(model(), precision="mixed_bfloat16")))


@pytest.mark.parametrize("dtype", [hr.float32, hr.float64])
@pytest.mark.parametrize("features", quickly([64, 128, 256], 64))
def test_attention_does_not_spill_or_store_its_scores(dtype, features, cuda_sources):
    q, k, v = (hr.placeholder(dtype, [2048, features]) for _ in range(3))
    fetches = hr.gradients(hr.nn.scaled_dot_product_attention(q, k, v, is_causal=True), [q, k, v])
    feeds, plans = dict.fromkeys((q, k, v), np.zeros(q.dims)), []
    source = cuda_sources(lambda: plans.append(open_session("cuda").explain(fetches, feeds)))
    assert plans[0].arena_bytes < 2048 * 2048 * dtype.size * 0.6
    if dtype is hr.float32:
        assert_no_spills(source)
    else:
        assert nvrtc.compile_cubin(source, "sm_90")


def assert_no_spills(source):
    report = nvrtc.resource_report(source, "sm_90")
    found = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(found) == source.count("__global__")
    assert set(found) == {("0", "0")}


@pytest.mark.parametrize("dtype", [hr.float32, hr.bfloat16, hr.float64])
@pytest.mark.parametrize("function", [lambda x, y: x * y + y[0], lambda x, y: hr.nn.softmax(x + y)])
def test_aligned_kernels_load_and_store_16_bytes_at_a_time(dtype, function, cuda_sources):
    x, y = hr.placeholder(dtype, [64, 256]), hr.placeholder(dtype, [64, 256])
    feeds = dict.fromkeys((x, y), np.zeros(x.dims))
    source = cuda_sources(lambda: open_session("cuda").explain(function(x, y), feeds))
    accesses = re.findall(
        r"(?:ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.\D(\d+)", nvrtc.compile_ptx(source, "sm_90")
    )
    assert len(accesses) >= 3
    assert {int(count or 1) * int(bits) for count, bits in accesses} == {128}


def train_under_schedules(name, simulator, count):
    fetches, feeds = step_of(TINY[name]())
    with open_session("numpy") as reference, open_session("cuda") as session:
        for runner in (reference, session):
            runner.run(hr.global_variables_initializer())
        for seed in range(count):
            simulator.random.seed(seed)
            before = simulator.counts.copy()
            loss = session.run(fetches, feeds[seed % 8])[0]
            assert seed == 0 or simulator.counts - before == {"graph launches": 1}
            np.testing.assert_allclose(loss, reference.run(fetches, feeds[seed % 8])[0], 1e-3)


@pytest.mark.parametrize("name", SIX)
def test_a_benchmark_model_trains_as_on_numpy(name, gpu):
    fetches, feeds = step_of(TINY[name]())
    found = []
    for session in (open_session("numpy"), open_session("cuda")):
        session.run(hr.global_variables_initializer())
        found.append([session.run(fetches, batch)[0] for batch in feeds[:2]])
    np.testing.assert_allclose(*found, 1e-3)


@pytest.mark.parametrize("name", quickly(SIX, "small-mlp", "lstm"))
def test_a_step_is_one_graph_launch(name, simulator):
    train_under_schedules(name, simulator, 2)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["generated", "unpacked", "libraries"])
@pytest.mark.parametrize("name", SIX)
def test_twenty_schedules_find_no_race(name, way, simulator, request, monkeypatch):
    if way == "libraries":
        request.getfixturevalue("libraries_at_any_size")
    if way == "unpacked":  # as at large sizes, where kernels spread over the streams
        monkeypatch.setattr(horizontal_fusion, "_SMALL_BYTES", 0)
    train_under_schedules(name, simulator, 20)


def run_and_explain(fetches, feeds, **options):
    session = hr.Session(device="cuda", compile="always", **options)
    expected = open_session("numpy").run(fetches, feeds)
    for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
        assert_same(actual, wanted)
    return session.explain(fetches, feeds)


def normal(*placeholders):
    random = np.random.default_rng(0)
    return {x: random.normal(size=x.dims) for x in placeholders}


@pytest.mark.parametrize(("rows", "width"), [(1040, 40), (1032, 7), (1027, 12)])
def test_a_norms_backward_pass_makes_its_column_partials(gpu, rows, width):
    x, dy, scale, shift = (
        floats([rows, width]),
        floats([rows, width]),
        floats([width]),
        floats([width]),
    )
    y = graph_mode_ops(hr).layer_norm(x, scale, shift)
    plan = run_and_explain(hr.gradients(y, [x, scale, shift], dy), normal(x, dy, scale, shift))
    if rows % 8 == 0:
        assert [k.parts for k in plan.kernels] == [("row",), ("column", "column")]
        assert plan.kernels[0].extents == (rows // 8, 8, width)


def test_products_of_one_input_are_merged_with_their_biases(gpu, unchained):
    x, *weights = floats([2, 9, 8]), floats([8, 5]), floats([8, 6]), floats([8, 7])
    biases = [floats(w.dims[1:]) for w in weights]
    fetches = [hr.tanh(x @ w + bias) for w, bias in zip(weights, biases, strict=True)]
    plan = run_and_explain(fetches, normal(x, *weights, *biases))
    assert sum(kernel.parts.count("gemm") for kernel in plan.kernels) == 1


def test_independent_kernels_of_every_template_share_a_launch(gpu):
    a, b, c = floats([40, 70]), floats([70, 3000]), floats([6])
    scattered = hr.gradients(hr.gather(c, [1, 1, 4]), c, a[0, :3])
    fetches = [hr.exp(c), hr.nn.softmax(b), hr.reduce_sum(b[:, :50], 0), a @ b[:, :20], *scattered]
    first = run_and_explain(fetches, normal(a, b, c)).kernels
    assert len(first) <= 2
    assert {part for k in first for part in k.parts} == {"map", "row", "column", "gemm", "scatter"}


@pytest.mark.parametrize("streams", [1, 2, 3])
@pytest.mark.parametrize("capture", [False, True])
def test_streams_and_capture_are_session_options(gpu, libraries_at_any_size, streams, capture):
    a, b = floats([6, 6]), floats([6, 6])
    fetches = [a @ b, b @ a, hr.transpose(a) @ a, hr.transpose(b) @ b]
    assert (
        run_and_explain(fetches, normal(a, b), streams=streams, capture=capture).streams == streams
    )


@pytest.mark.parametrize("capture", [False, True])
def test_without_capture_no_graph_is_launched(simulator, capture):
    x, session = floats([2]), hr.Session(device="cuda", compile="always", capture=capture)
    session.run(x * 2, {x: [1, 2]})  # the self-checks
    before = simulator.counts["graph launches"]
    session.run(x + 1, {x: [1, 2]})
    assert simulator.counts["graph launches"] - before == capture


@pytest.mark.parametrize("options", [{"streams": 0}, {"streams": 2.5}, {"precision": "half"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hr.Session(device="cpu", **options)


@pytest.mark.parametrize(("width", "index"), [(2**30 - 5, "i64"), (2**20, "i32")])
def test_a_kernel_counts_in_64_bits_only_where_it_must(cuda_sources, width, index):
    x = hr.placeholder(hr.uint8, [3, width])
    feeds = {x: np.broadcast_to(np.uint8(0), x.shape)}
    sources = cuda_sources(lambda: open_session("cuda").explain(hr.reverse(x, [1]) + 1, feeds))
    assert re.findall(r"typedef (\w+) index;", "".join(sources)) == [index]
