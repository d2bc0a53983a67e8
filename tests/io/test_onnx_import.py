"""Importing ONNX, beyond what its node cases cover. ONNX Runtime is the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace as hr
from tests.support import assert_same, floats


def normal(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape))


def model_of(text, opset=18, **weights):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def agrees(model, *feeds):
    ours = hr.onnx.load(model)
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for actual, wanted in zip(ours.run(feed).values(), theirs.run(None, feed), strict=True):
            assert_same(np.asarray(actual), wanted)


IMAGE_OPS = [
    "Conv<auto_pad='SAME_LOWER', strides=[2,3]>(x, w)",
    "Conv<group=2, pads=[1,0,2,1], dilations=[2,1]>(x, halved)",
    "Conv<group=4, auto_pad='SAME_UPPER'>(x, single)",
    "ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,1], group=2>(x, w)",
    "MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)",
    "Resize<mode='linear'>(x, , scales)",
    "Resize<nearest_mode='floor', coordinate_transformation_mode='asymmetric'>(x, , scales)",
    "Pad<mode='reflect'>(x, pads)",
    "Reshape(x, shape)",
    "Slice(x, starts, ends, axes, steps)",
    "InstanceNormalization(x, bias, bias)",
    "GroupNormalization<num_groups=2>(x, bias, bias)",
]


@pytest.mark.parametrize("node", IMAGE_OPS)
def test_an_op_takes_dynamic_axes(node):
    weights = {
        "w": normal(4, 4, 3, 2), "halved": normal(6, 2, 2, 2), "single": normal(8, 1, 2, 3),
        "bias": normal(4),
        "scales": np.float32([1, 1, 0.7, 2]), "pads": [0, 0, 2, -1, 0, 0, 1, 3], "shape": [0, 2, -1, 0],
        "starts": [-99, -2], "ends": [-999, 0], "axes": [2, -1], "steps": [-1, -2],
    }  # fmt: skip
    text = f"(float[n,4,h,v] x) => (float[a,b,c,d] y) {{ y = {node} }}".replace("'", '"')
    model = model_of(text, 21, **{name: x for name, x in weights.items() if name in node})
    agrees(model, {"x": normal(1, 4, 10, 7)}, {"x": normal(2, 4, 5, 8)})


def test_softmax_of_opset_11_flattens():
    agrees(
        model_of("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }", 11),
        {"x": normal(2, 3, 4)},
    )


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_with_lengths_in_both_directions(kind, gates):
    node = f'{kind}<direction="bidirectional", hidden_size=3>(x, w, r, b, lengths)'
    text = f"(float[t,n,2] x, int32[n] lengths) => (float[t,2,n,3] y, float[2,n,3] h) {{ y, h = {node} }}"
    model = model_of(
        text, w=normal(2, 3 * gates, 2), r=normal(2, 3 * gates, 3), b=normal(2, 6 * gates)
    )
    agrees(model, {"x": normal(4, 2, 2), "lengths": np.int32([2, 4])})


LOOP = """(float[n] x, int64 limit) => (float[m] grown, float[k] totals) {
    go = Constant<value = bool {1}>()
    grown, totals = Loop<body = step (int64 i, bool on, float[j] h) =>
        (bool more, float[l] next, float total) {
        total = ReduceSum<keepdims=0>(h)
        low = Less(total, zero)
        tail = If<then_branch = a () => (float[p] t) { t = mine.Scaled<by=-2.0>(x) },
                  else_branch = b () => (float[1] e) { e = Mul(w, total) }>(low)
        next = Concat<axis=0>(h, tail)
        more = Less(total, hundred)
    }>(limit, go, x)
}
<domain: "mine", opset_import: ["": 18]>
Scaled<by>(v) => (u) { c = Constant<value_float: float = @by>()  u = Mul(v, c) }
"""


def loop_model():
    return model_of(LOOP, w=np.float32([2]), zero=np.float32(0), hundred=np.float32(100))


def test_a_loop_that_grows_its_state_around_a_branch_and_a_function(backend):
    agrees(
        loop_model(),
        *[{"x": np.float32(x), "limit": np.array(n)} for x, n in (([-1, -2], 3), ([1], 99))],
    )


def test_a_weight_inside_a_loop_has_its_gradient():
    model = hr.onnx.load(loop_model(), trainable=True)
    assert [v.name for v in model.variables] == ["w:0"]
    (slope,) = hr.gradients(model.outputs["totals"], model.variables)
    # The slope of 1 + (1 + w) + (1 + w)**2.
    assert model.session().run(slope, {"x:0": [1], "limit:0": 3}) == [7]


NETWORK = """(float[n,1,4,4] x) => (float[n,3] y) {
    c = Conv(x, filter)
    same = Identity(variance)
    b = BatchNormalization(c, gain, shift, mean, same)
    r = Relu(b)
    f = Flatten(r)
    y = Gemm<transB=1>(f, head)
}"""


def network():
    ones = np.ones(2, "f")
    return model_of(
        NETWORK,
        filter=normal(2, 1, 3, 3),
        gain=ones,
        shift=0 * ones,
        mean=ones,
        variance=ones,
        head=normal(3, 8),
    )


def test_a_model_is_fine_tuned_and_exported_again(session, tmp_path):
    model, x = hr.onnx.load(network(), trainable=True), normal(6, 1, 4, 4)
    assert [v.op.name for v in hr.trainable_variables()] == ["filter", "gain", "shift", "head"]
    loss = hr.losses.sparse_softmax_cross_entropy([0, 1, 2] * 2, model.outputs["y"])
    train = hr.train.AdamOptimizer(0.05).minimize(loss)
    session.run(hr.global_variables_initializer())
    losses = [session.run([loss, train], {model.inputs["x"]: x})[0] for _ in range(25)]
    assert losses[-1] < losses[0] / 4
    hr.onnx.export(tmp_path / "tuned.onnx", model.inputs, model.outputs, session)
    (found,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": x})
    assert_same(found, model.run({"x": x}, session)["y"])


def test_weights_are_chosen_by_name_and_inputs_are_replaced():
    x = floats([2, 16])
    model = hr.onnx.load(
        network(), ["head"], inputs={"x": hr.reshape(x, [2, 1, 4, 4])}, name="base"
    )
    assert [v.name for v in model.variables] == ["base/head:0"] and model.outputs["y"].shape == [
        2,
        3,
    ]
    pytest.raises(ValueError, hr.onnx.load, network(), ["haed"]).match("no initializer 'haed'")
    pytest.raises(ValueError, hr.onnx.load, network(), inputs={"z": x}).match("no input 'z'")


def test_all_that_is_unsupported_is_named_at_once_and_nothing_is_added(graph):
    text = """(float[2,2] x, int64[1] axes, int4[1] s) => (float y) {
        a = RandomUniformLike(x)  b = mine.Secret(a)  c = ReduceSum(x, axes)  d = Cast<to=17>(x)
        y = RandomNormalLike(b) }"""
    with pytest.raises(hr.errors.UnimplementedError) as caught:
        hr.onnx.load(model_of(text))
    assert all(
        x in str(caught.value)
        for x in ("RandomUniform", "mine.Secret", "RandomNormal", "ReduceSum", "FLOAT8", "INT4")
    )
    assert graph.get_operations() == []


def test_the_backend_runs_a_node_and_refuses_when_it_prepares():
    node = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    assert hr.onnx.backend.run_node(node, [np.eye(2, 3), np.array([1])]).y.tolist() == [1, 1]
    assert issubclass(hr.onnx.backend.Backend, onnx.backend.base.Backend)
    assert not hr.onnx.backend.is_compatible(
        model_of("(float[2,2] x) => (float y) { y = mine.Op(x) }")
    )


@pytest.fixture
def split_file(tmp_path):
    (tmp_path / "in").mkdir()
    onnx.save(
        network(),
        tmp_path / "in/m.onnx",
        save_as_external_data=True,
        location="m.data",
        size_threshold=0,
    )
    return tmp_path / "in/m.onnx"


def test_external_data_and_the_interpreter(split_file):
    x = normal(2, 1, 4, 4)
    wanted = hr.onnx.load(network()).run({"x": x})["y"]
    for source in ({"model_path": split_file}, {"model_content": network().SerializeToString()}):
        assert_same(hr.lite.Interpreter(**source).get_signature_runner()(x=x)["y"], wanted)


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "truncated"])
def test_external_data_must_be_whole_and_in_the_folder(split_file, way):
    data, outside = split_file.with_name("m.data"), split_file.parents[1] / "m.data"
    data.rename(outside)
    model = onnx.load(split_file, load_external_data=False)
    location = {"relative": "../m.data", "absolute": str(outside)}.get(way, "m.data")
    model.graph.initializer[0].external_data[0].value = location
    split_file.write_bytes(model.SerializeToString())
    data.symlink_to(outside) if way == "link" else data.write_bytes(b"short")
    with pytest.raises(
        hr.errors.DataLossError, match="truncated" if way == "truncated" else "outside"
    ):
        hr.onnx.load(split_file)


BAD = {
    "in a cycle": "(float x) => (float y) { a = Add(x, y)  y = Neg(a) }",
    "never made": "(float x) => (float y) { y = Neg(z) }",
    "Transpose node .* is invalid": "(float[2,2] x) => (float y) { y = Transpose<perm=[0,7]>(x) }",
    "nest past the limit": """(float x) => (float y) { y = mine.F(x) }
        <domain: "mine", opset_import: ["mine": 1]> F(v) => (u) { u = mine.F(v) }""",
    "past the limit of .* nodes": "(float x) => (float y) { y = mine.F25(x) }"
    + "".join(
        f'<domain: "mine", opset_import: ["mine": 1]> F{n + 1}(v) => (u) '
        f"{{ t = mine.F{n}(v) u = mine.F{n}(t) }}"
        for n in range(25)
    )
    + '<domain: "mine", opset_import: ["": 18]> F0(v) => (u) { u = Neg(v) }',
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_model_names_its_cause(cause):
    pytest.raises(hr.errors.InvalidArgumentError, hr.onnx.load, model_of(BAD[cause])).match(cause)


def test_a_missing_foreign_or_newer_file(tmp_path):
    pytest.raises(hr.errors.NotFoundError, hr.onnx.load, tmp_path / "none.onnx")
    for content in (b"", b"<html>", network().SerializeToString()[:-9]):
        pytest.raises(hr.errors.DataLossError, hr.onnx.load, content).match("truncated, or is not")
    newer = model_of("(float x) => (float y) { y = Neg(x) }", 999)
    pytest.raises(hr.errors.UnimplementedError, hr.onnx.load, newer).match("opset 999")


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] if n > 1 else []) for n in range(10)]
)
def test_random_damage_loads_or_is_an_op_error(seed):
    original, random = (
        [network, loop_model][seed % 2]().SerializeToString(),
        np.random.default_rng(seed),
    )
    refused = 0
    for _ in range(400):
        damaged = bytearray(original)
        damaged[random.integers(len(damaged))] = random.choice(
            [0, 1, 2, 7, 127, 255, random.integers(256)]
        )
        try:
            with hr.Graph().as_default():
                hr.onnx.load(bytes(damaged), trainable=True)
        except hr.errors.OpError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("node", "x", "opset"),
    [
        (
            "Resize<nearest_mode='floor', coordinate_transformation_mode='asymmetric'>(x, , scale)",
            range(10),
            18,
        ),
        ("Range(zero, x, tenth)", 0.3, 18),
        ("Acosh(x)", [1, 1.001, 1e30, np.inf], 18),
        ("MeanVarianceNormalization(x)", normal(2, 2, 2, 3), 12),
    ],
)
def test_an_edge(node, x, opset):
    x, numbers = np.float32(x), {"scale": [1.2], "zero": 0, "tenth": 0.1}
    sizes = f"[{','.join('?' * x.ndim)}]" if x.ndim else ""
    weights = {name: np.float32(value) for name, value in numbers.items() if name in node}
    text = f"(float{sizes} x) => (float{sizes or '[?]'} y) {{ y = {node} }}".replace("'", '"')
    agrees(model_of(text, opset, **weights), {"x": np.asarray(x)})


def test_resizing_to_a_size_picks_pixels_exactly():
    node = "Resize<nearest_mode='floor', coordinate_transformation_mode='asymmetric'>(x, , , size)"
    node = node.replace("'", '"')
    model = hr.onnx.load(model_of(f"(float[?] x, int64[1] size) => (float[?] y) {{ y = {node} }}"))
    for old, new in [(14, 18), (14, 34), (224, 256), (56, 512)]:
        found = model.run({"x": np.arange(old), "size": [new]})["y"]
        assert found.tolist() == [n * old // new for n in range(new)]


def test_a_norm_of_zeros_has_no_gradient():
    model = hr.onnx.load(model_of("(float[2] x) => (float[1] y) { y = ReduceL2(x) }"))
    x = model.inputs["x"]
    slope = hr.gradients(model.outputs["y"], x)[0]
    assert [hr.Session().run(slope, {x: [0, n]}).tolist() for n in (0, 2)] == [[0, 0], [0, 1]]


def test_a_default_can_be_replaced_and_copied_weights_are_pointed_out():
    text = "(float[1] x, float[1] w) => (float[1] y) { v = Identity(w) y = Add(x, v) }"
    model = model_of(text, w=np.float32([2]))
    assert hr.onnx.load(model, inputs={"w": [5.0]}).run({"x": [1]})["y"] == 6
    with pytest.warns(UserWarning, match="'v' is 'w'"):
        hr.onnx.load(model, trainable=True)
