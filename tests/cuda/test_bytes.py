"""How many bytes a step moves on a GPU, and that the ways of saving them change no result."""

import re

import numpy as np
import pytest

import headrace as hr
from bench import models
from bench.frameworks import graph_mode_ops
from headrace._src.cuda_kernels import nvrtc
from headrace._src.engine.compiler.jobs import Template
from headrace._src.engine.compiler.passes import column_partials, inline, one_pass
from headrace._src.engine.cuda import gpu as cuda_gpu
from headrace._src.engine.cuda import selfcheck
from headrace._src.engine.cuda.launches import kernel_of
from headrace._src.engine.cuda.libraries import cudnn
from headrace._src.engine.runtime import segment
from headrace._src.graph.ir.expr import Apply, loads, walk
from headrace._src.graph.ops.pointwise import DIV
from tests import gpusim
from tests.cuda.test_launches import assert_no_spills, normal, plan_of
from tests.support import assert_same, floats, open_session, quickly

F = graph_mode_ops(hr)


def schedule_of(model, **options):
    """The compiler's output for the simulated GPU. Nothing of it is run."""
    schedules, compile_region = [], segment.compile_region

    def record(*args):
        schedules.append(compile_region(*args))
        return schedules[-1]

    with gpusim.installed(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(segment, "compile_region", record)
        plan_of(model, **options)
    (schedule,) = schedules
    return schedule


def nests(schedule):
    return [nest for launch in schedule.launches for nest in launch.nests]


def moved_bytes(schedule):
    """Each generated kernel counts the whole of every array that it reads, and that it writes."""
    total = 0
    for nest in nests(schedule):
        if not nest.routine:
            read = {x.source for x in loads(*[statement.value for statement in nest.statements])}
            total += sum(x.nbytes for x in (*read.intersection(nest.arrays), *nest.written))
    return total


def sweeps(schedule, size):
    """How many loops go through all of an array of `size` elements."""
    return sum(nest.points * loop.extent == size for nest in nests(schedule) for loop in nest.loops)


def run(fetches, feeds, **options):
    """The results, once they have been held against NumPy's."""
    with hr.Session(device="cuda", compile="always", **options) as session:
        results = session.run(fetches, feeds)
    with hr.Session(device="cpu", compile="never", **options) as oracle:
        for actual, wanted in zip(results, oracle.run(fetches, feeds), strict=True):
            assert_same(actual, wanted)
    return results


@pytest.mark.slow
def test_gpt2s_launches_and_bytes():
    schedule = schedule_of(models.gpt2(), precision="mixed_bfloat16")
    assert len(schedule.launches) <= 270
    assert moved_bytes(schedule) <= 15.5e9
    stored = {(x.size, x.dtype) for nest in nests(schedule) for x in nest.written}
    assert (8192 * 3072, hr.float32) not in stored


@pytest.mark.parametrize("width", quickly([256, 768, 1024], 768))
def test_a_norms_backward_pass_fits_in_128_registers(width, real_cupy):
    model = models.gpt2(width=width, layers=1, heads=4, vocabulary=64)
    launches = schedule_of(model, precision="mixed_bfloat16").launches
    backward = [x for x in launches if x.kind == "row" and len(x.nests[0].outer) == 2]
    source = nvrtc.translation_unit(sorted({kernel_of(x).source for x in backward}))
    registers = re.findall(r"Used (\d+) registers", nvrtc.resource_report(source, "sm_90"))
    assert len(backward) == 3 and max(map(int, registers)) <= 128
    assert_no_spills(source)


@pytest.mark.parametrize("width", quickly([260, 768, 1100], 260))
def test_a_row_may_take_any_number_of_warps(width, gpu):
    x, dy, scale = floats([1032, width]), floats([1032, width]), floats([width])
    y = F.layer_norm(x, scale, 0.0)
    run(hr.gradients(y, [x, scale], dy), normal(x, dy, scale))


def test_no_reduction_divides_what_a_whole_row_shares():
    for nest in nests(schedule_of(models.CASES["transformer"]())):
        values = [x.value for loop in nest.loops if loop.accumulations for x in loop.statements]
        assert not [x for x in walk(values) if isinstance(x, Apply) and x.function is DIV.function]


def test_a_hoisted_quotient_has_the_same_bits(gpu):
    x = floats([40, 144])
    feeds = {x: np.random.default_rng(0).integers(-99, 99, x.dims)}
    whole = np.float32(feeds[x])
    wanted = (whole - whole.sum(1, keepdims=True) / np.float32(144)).max(0)
    (found,) = run([hr.reduce_max(x - hr.reduce_mean(x, 1, True), 0)], feeds)
    np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(inline, "_CACHED", 0)
    monkeypatch.setattr(one_pass, "_CACHED", 0)
    monkeypatch.setattr(column_partials, "_LEAST_POINTS", 0)


@pytest.mark.parametrize("activation", [F.gelu, lambda h: h * hr.sigmoid(h)])
def test_an_activation_is_computed_again_and_sums_its_biases_gradient(
    activation, gpu, libraries_at_any_size, loaded, request
):
    x, up, bias, down = floats([1040, 8]), floats([8, 24]), floats([24]), floats([24, 8])
    y = activation(x @ up + bias) @ down
    fetches, feeds = hr.gradients(y, [up, bias, down], y), normal(x, up, bias, down)

    def gradients_and_wide_arrays():
        with hr.Session(device="cuda", compile="always", precision="mixed_bfloat16") as session:
            results = session.run(fetches, feeds)
        written = [array for nest in nests(loaded[-1]) for array in nest.written]
        return results, sum(array.nbytes == 1040 * 24 * 4 for array in written)

    stored, before = gradients_and_wide_arrays()
    request.getfixturevalue("as_if_large")
    recomputed, after = gradients_and_wide_arrays()
    assert (before, after) == (2, 0)
    for pair in zip(recomputed, stored, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("shape", [(1040, 12), (1032, 7), (2, 1040, 8), (1031, 4)])
def test_column_sums_join_the_map_that_makes_their_terms(shape, gpu, as_if_large, loaded):
    x, w = floats(shape), hr.Variable(np.ones(shape, "f"))
    y, axis = hr.exp(x) * w, len(shape) - 2
    fetches = [y, hr.reduce_sum(y, axis), hr.reduce_max(y * x, axis), w.assign(w * 0.5 + y)]
    feeds, found = normal(x), []
    for session in (open_session("numpy"), open_session("cuda")):
        session.run(w.initializer)
        found.append([*session.run(fetches, feeds), *session.run(fetches, feeds)])
    for wanted, actual in zip(*found, strict=True):
        assert_same(actual, wanted)
    if shape[0] in (1040, 1032):
        assert sweeps(loaded[-1], np.prod(shape)) <= 2


@pytest.mark.parametrize(
    "model", [lambda: models.resnet18(3, 40, 4, 5), lambda: models.gpt2(5, 208, 8, 1, 1, 11)]
)
@pytest.mark.slow
def test_the_large_models_gradients_are_numpys(
    model, gpu, libraries_at_any_size, as_if_large, loaded
):
    model = model()
    weights = {name: floats(value.shape) for name, value in model.weights.items()}
    batch = [hr.placeholder(x.dtype, x.shape) for x in model.batches[0]]
    loss = model.loss(F, weights, *batch)
    feeds = dict(
        zip([*weights.values(), *batch], [*model.weights.values(), *model.batches[0]], strict=True)
    )
    run([loss, *map(hr.convert_to_tensor, hr.gradients(loss, list(weights.values())))], feeds)
    columns = [x.loops[0] for x in nests(loaded[0]) if x.template is Template.COLUMN]
    assert any(len(loop.statements) > len(loop.accumulations) for loop in columns)


def long_rows(width):
    rows = np.random.default_rng(0).normal(size=(10, width)) * 5
    rows[1] = np.arange(width) / 50  # the maximum changes at every element
    rows[2, :-1] = -np.inf
    rows[3] = -np.inf
    rows[4, 7] = np.inf
    rows[5, [0, 9]] = np.inf
    rows[6, width // 2] = np.nan
    rows[7] = -3e38
    rows[7, 5] = 3e38
    rows[8] += 1e4
    return rows


@pytest.mark.parametrize("width", [4104, 4099, 9000])
@pytest.mark.parametrize("dtype", [hr.float32, hr.bfloat16])
def test_a_long_softmax_takes_one_sweep_for_its_maximum_and_sum(width, dtype, gpu, loaded):
    x, labels = hr.placeholder(dtype, [10, width]), hr.constant([width - 1] * 10)
    losses = hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)
    run([losses, *hr.gradients(losses, x), hr.nn.log_softmax(x)], {x: long_rows(width)})
    run([losses], {x: long_rows(width)})
    assert sweeps(loaded[-1], 10 * width) == 1


def test_a_long_softmax_may_go_down_columns_or_have_any_length(gpu, loaded):
    x = floats([None, 10])
    y = hr.nn.softmax(x, 0)
    with open_session("cuda") as session:
        for length in (4200, 5000, 37):
            feeds = {x: long_rows(length).T}
            assert_same(session.run(y, feeds), open_session("numpy").run(y, feeds))
    assert all("merge_exp_sums" in kernel_of(x.launches[0], x.scope).source for x in loaded)


def columns_that_cancel(length):
    columns = np.random.default_rng(0).normal(size=(length, 12))
    columns[:, 1] += 1e4
    columns[0, 2] = 1e3  # the shift is as far from the mean as it can be
    columns[:, 3] = 0.1
    columns[:, 4] *= 1e-15
    columns[:, 5] *= 1e20
    columns[:, 6] = 3e38
    columns[[5, 0, 9, 0], [7, 8, 9, 10]] = np.inf, -np.inf, np.nan, np.nan
    return np.float32(columns)


@pytest.mark.parametrize("length", [100, 2048, 2063])
def test_a_batchs_moments_take_one_sweep_and_lose_nothing(length, simulator, as_if_large, loaded):
    x, columns = floats([length, 12]), columns_that_cancel(length)
    mean, variance = open_session("cuda").run(hr.nn.moments(x, [0]), {x: columns})
    assert sweeps(loaded[0], columns.size) <= 1
    with np.errstate(all="ignore"):
        wanted = np.float32(((np.float64(columns) - mean) ** 2).sum(0)) / np.float32(length)
    assert np.isfinite(wanted).sum() == 6 and np.isnan(wanted).sum() == 4
    np.testing.assert_allclose(variance, wanted, 2.0**-22)


def test_moments_take_two_sweeps_where_doubles_are_slow(
    simulator, as_if_large, loaded, monkeypatch
):
    monkeypatch.setattr(cuda_gpu, "FAST_DOUBLES", ())
    x = floats([2048, 12])
    run(hr.nn.moments(x, [0]), normal(x))
    assert sweeps(loaded[0], 2048 * 12) == 2


@pytest.mark.parametrize("width", [1, 5, 32, 70])
@pytest.mark.parametrize(("height", "count"), [(3, 100), (700, 64), (50, 1)])
def test_an_embeddings_gradient_adds_in_the_order_of_the_tokens(width, height, count, gpu):
    random = np.random.default_rng(0)
    rows, updates = hr.placeholder(hr.int32, [count]), floats([count, width])
    scales = 10.0 ** random.integers(-4, 4, (count, 1))
    feeds = {
        rows: random.integers(-1, height, count),
        updates: np.float32(random.normal(size=(count, width)) * scales),
    }
    wanted = np.zeros((height + 1, width), "f")
    np.add.at(wanted, feeds[rows], feeds[updates])
    found = open_session("cuda").run(hr.unsorted_segment_sum(updates, rows, height), feeds)
    np.testing.assert_array_equal(found, wanted[:-1], strict=True)


def test_a_scatter_takes_a_turn_for_every_32_tokens():
    launches = schedule_of(models.gpt2(2, 512, 64, 1, 1, 64)).launches
    (source,) = [
        kernel_of(x).source for x in launches if Template.SCATTER in {y.template for y in x.nests}
    ]
    assert "start < 1024; start += 32" in source and "atomicAdd" not in source


def projected_attention(dtype, parts):
    x, out = hr.placeholder(dtype, [4, 8, 16]), hr.placeholder(dtype, [48, 16])
    weights = [hr.placeholder(dtype, [16, 144 // parts]) for _ in range(parts)]
    projections = [y for w in weights for y in hr.split(x @ w, 3 // parts, 2)]
    mixed = F.attention(*[hr.reshape(y, [4, 8, 3, 16]) for y in projections])
    y = hr.reshape(mixed, [4, 8, 48]) @ out
    feeds = {key: value / 4 for key, value in normal(x, out, *weights).items()}
    return [y, *hr.gradients(y, weights, y)], feeds


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("score_bytes", [1 << 20, 800, 128])  # all, two of the batch, one head
def test_nothing_is_copied_around_cudnns_attention(
    parts, score_bytes, gpu, libraries_at_any_size, loaded, monkeypatch
):
    monkeypatch.setattr(cudnn, "SCORE_BYTES", score_bytes)
    run(*projected_attention(hr.float16, parts))
    assert [x.kind for x in loaded[0].launches].count("cuDNN") == 2
    made = {x.size for nest in nests(loaded[0]) if not nest.routine for x in nest.written}
    assert made.isdisjoint([4 * 8 * 48, 4 * 8 * 144])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, :8, :8],
        lambda x: x[:, :, 1:9, 8:],
        lambda x: x[:, :, :8, 3:11],
        lambda x: x[::-1, :, :8, :8],
        lambda x: hr.transpose(x[:, :, :8, :8], [0, 1, 3, 2]),
        lambda x: hr.transpose(x[:, :, :8, :8], [1, 0, 2, 3]),
        lambda x: hr.broadcast_to(x[:, :1, :8, :8], [2, 2, 8, 8]),
        lambda x: x[0, 0],
        lambda x: x[None, :, :1],
    ],
)
def test_attention_takes_any_view(view, gpu, libraries_at_any_size, loaded):
    x = hr.placeholder(hr.float16, [2, 2, 12, 16])
    q, k, v = view(x), view(x * 0.5), view(x)
    y = hr.nn.scaled_dot_product_attention(q, k, v)
    run([y, *hr.gradients(y, [q, k, v], hr.tanh(y))], normal(x))
    assert [x.kind for x in loaded[0].launches].count("cuDNN") == 2


def test_a_cudnn_that_ignores_strides_fails_its_self_check(
    simulator, libraries_at_any_size, monkeypatch, tmp_path
):
    def dense(tensor, stride):
        return tensor._set(stride=cudnn._strides(tensor.dim))

    monkeypatch.setattr(gpusim.cudnn.tensor, "set_stride", dense)
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setattr(cuda_gpu, "_spare_pools", {})
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    with pytest.warns(hr.errors.FallbackWarning, match="cuDNN attention.*failed its self-check"):
        run(*projected_attention(hr.float16, 1))


def test_all_weights_are_cast_in_one_launch():
    launches = schedule_of(models.gpt2(1, 64, 768, 2, 12, 64), precision="mixed_bfloat16").launches
    casts = [
        launch
        for launch in launches
        for nest in launch.nests
        if nest.template is Template.MAP and nest.points in (768 * 768, 768 * 2304, 768 * 3072)
        if [x.dtype for x in nest.written] == [hr.bfloat16]
    ]
    assert len(casts) == 8 and len(set(casts)) == 1
