"""The rarer ONNX ops, with sizes left open and settings that the node cases lack, against onnx.reference."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import headrace as hr
from headrace.onnx._operators.packed import _FORMATS

ML, TRAINING = "ai.onnx.ml", "ai.onnx.preview.training"
slow = pytest.mark.slow


def normal(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape))


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def text(*words):
    return np.array(words, object)


class Use:
    """One node. Its first `fed` inputs have open sizes, and the others are initializers."""

    def __init__(self, op, *inputs, fed=1, outputs=1, opset=26, **attributes):
        domain, _, self.op = op.rpartition(".")
        names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
        given = [(name, np.asarray(x)) for name, x in zip(names, inputs, strict=True) if name]
        results, self.feed = [f"y{n}" for n in range(outputs)], dict(given[:fed])
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(self.op, names, results, domain=domain, **attributes)],
            "use",
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
                )
                for name, x in self.feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results],
            [onnx.numpy_helper.from_array(x, name) for name, x in given[fed:]],
        )
        versions = {"": opset, ML: 5, TRAINING: 1}
        opsets = [onnx.helper.make_opsetid(x, versions[x]) for x in {"", domain}]
        self.model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def ours(self, **options):
        return hr.onnx.backend.run_model(self.model, self.feed, **options)

    def reference(self):
        return ReferenceEvaluator(self.model).run(None, self.feed)

    def runtime(self):
        return onnxruntime.InferenceSession(self.model.SerializeToString()).run(None, self.feed)


def assert_agree(found, wanted):
    for actual, expected in zip(found, wanted, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)
        else:
            np.testing.assert_array_equal(actual, expected)


def grid_sample(shape, **settings):
    grid = 1.3 * normal(2, *[3] * len(shape), len(shape))
    return Use("GridSample", normal(2, 2, *shape), grid, fed=2, **settings)


def roi_align(**settings):
    regions = np.float32([[1, 0.5, 9, 7], [-6, -5, 3, 20], [4, 4, 4.5, 4.2], [0, 2, 13, 3]])
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7}
    return Use("RoiAlign", normal(2, 3, 6, 7), regions, [1, 0, 1, 1], fed=3, **sizes, **settings)


def deformed():
    inputs = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 3, 3), normal(6)
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    return Use(
        "DeformConv", *inputs, normal(2, 12, 3, 3), fed=5, group=2, offset_group=2, **settings
    )


def columns():
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    return Use("Col2Im", normal(2, 12, 9), [5, 6], [2, 3], **settings)


def scatter(x, reduction):
    updates = np.resize(x[::-1], (3, 5))
    indices = integers(-4, 4, 3, 5)
    return Use(
        "ScatterElements", x, indices, updates, fed=3, opset=29, axis=-1, reduction=reduction
    )


def grams(x, mode, **pool):
    settings = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    layout = {"ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 5, 1, 2, 3]}
    weights = [0.5, 2.0, 3.0, 5.0, 7.0, 11.0]
    return Use(
        "TfIdfVectorizer", x, opset=21, mode=mode, weights=weights, **settings, **layout, **pool
    )


def forest(**settings):
    tensor, x = onnx.numpy_helper.from_array, np.round(normal(30, 3))
    x[::7, 0] = np.nan
    nodes = {
        "nodes_featureids": [0, 1, 2, 0, 1],
        "nodes_modes": tensor(np.uint8([0, 3, 6, 2, 5])),
        "nodes_splits": tensor(np.float32([0, 0, 0, 1, -1])),
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0],
        "nodes_truenodeids": [1, 0, 1, 4, 4], "nodes_trueleafs": [0, 1, 1, 0, 1],
        "nodes_falsenodeids": [3, 2, 2, 5, 6], "nodes_falseleafs": [1, 0, 1, 1, 1],
        "membership_values": tensor(np.float32([1, -1, np.nan])),
        "leaf_targetids": [0, 1, 0, 1, 0, 1, 1], "leaf_weights": tensor(normal(7)),
    }  # fmt: skip
    return Use(f"{ML}.TreeEnsemble", x, n_targets=2, tree_roots=[0, 3], **nodes, **settings)


def optimizer(name, slots, step, **settings):
    tensors = [np.abs(normal(n + 1, 2, 3)[n]) for n in range(2 * (2 + slots))]
    inputs = np.float32(0.1), np.int64(step), *tensors
    return Use(
        f"{TRAINING}.{name}",
        *inputs,
        fed=4,
        outputs=2 + 2 * slots,
        norm_coefficient=0.1,
        **settings,
    )


POOL = [1, 2, 1, 2, 0, 0, 1, 2, 0, 2, 2, 1]
BOXES = np.abs(normal(2, 20, 4)), normal(2, 3, 20)
USES = [
    *[Use(op, np.float32([-1, -0.9999, -0.0, 1e-6, 0.5, 1])) for op in ("Acos", "Asin", "Atan")],
    Use("BitCast", np.float32([-0.0, np.inf, 1e-45, -2]), to=onnx.TensorProto.INT32),
    Use("BitCast", normal(3).astype("f8").view("i8"), to=onnx.TensorProto.DOUBLE),
    columns(),
    deformed(),
    grid_sample([4, 5], mode="cubic", padding_mode="border"),
    grid_sample([4], padding_mode="reflection"),
    roi_align(),
    roi_align(mode="max", coordinate_transformation_mode="output_half_pixel"),
    roi_align(sampling_ratio=2),
    Use("MaxUnpool", normal(2, 1, 3), [[[0, 1, 4]], [[5, 7, 8]]], fed=2,
        kernel_shape=[2], strides=[2], pads=[1, 0]),
    Use("NonMaxSuppression", *BOXES, [2**63 - 1], np.float32([0.2]), fed=2, center_point_box=1),
    Use("NonMaxSuppression", *BOXES, fed=2),
    *[scatter(normal(3, 4), how) for how in ("mul", "min", "mean")],
    scatter(integers(-(2**63), 2**63 - 1, 3, 4), "mean"),
    scatter(normal(3, 4) > 0, "mul"),
    Use("TensorScatter", normal(2, 3, 4, 2), normal(2, 3, 2, 2), [3, 9], fed=3, mode="circular"),
    Use("Unique", integers(0, 2, 2, 9, 2), outputs=4, axis=1),
    Use("Unique", np.round(normal(4, 5)), outputs=4, sorted=0),
    Use("Unique", normal(0), outputs=4),
    Use("MelWeightMatrix", 20, 128, 16000, np.float32(60), np.float32(7600), fed=5),
    optimizer("Adagrad", 1, 3, decay_factor=0.2),
    optimizer("Adam", 2, 3, beta=0.9, norm_coefficient_post=0.01),
    optimizer("Momentum", 1, 3, alpha=0.9, beta=0.5, mode="nesterov"),
    Use(f"{ML}.ArrayFeatureExtractor", normal(5), [[3, 0]]),
    Use(f"{ML}.LabelEncoder", integers(0, 6, 3, 4), keys_int64s=[4, 1, 4], values_floats=[1.0, 2.0, 3.0]),
    forest(aggregate_function=0),
    Use("StringConcat", text("a", "ß")[:, None], text("", "é", "c")),
    Use("StringSplit", text("a,b,,c", "", "d"), outputs=2, delimiter=",", maxsplit=2),
]  # fmt: skip
# Where the reference lacks a form, or departs from the standard's text.
RUNTIME_USES = [
    Use("ConvTranspose", normal(2, 4, 3, 2, 3), normal(4, 3, 2, 3, 2), normal(6), opset=21, group=2,
        strides=[3, 2, 1], dilations=[2, 1, 2], pads=[1, 0, 1, 0, 2, 0], output_padding=[1, 1, 0]),
    Use("Upsample", normal(1, 2, 3, 4), np.float32([1, 1, 1.5, 2]), opset=9, mode="linear"),
    Use("Upsample", normal(1, 2, 3, 4), opset=7, scales=[1.0, 1.0, 2.5, 3.0]),
    grams(integers(0, 4, 3, 12), "TFIDF", pool_int64s=POOL),
    grams(text(*"abcabbccab"), "IDF", pool_strings=["abc"[n] for n in POOL]),
    forest(aggregate_function=3),
    Use(f"{ML}.LabelEncoder", np.float32([2, np.nan, 0, 7]),
        keys_floats=[np.nan, 2.0], values_strings=["é", "b"]),
    Use("StringNormalizer", text("The", "Cat", "the"), opset=21,
        stopwords=["THE"], case_change_action="UPPER", locale="C"),
]  # fmt: skip


@pytest.mark.parametrize("compile", ["never", pytest.param("always", marks=slow)])
@pytest.mark.parametrize("use", [*USES, *RUNTIME_USES], ids=lambda use: use.op)
def test_an_op_agrees_with_onnx(use, compile):
    assert_agree(use.ours(compile=compile), use.reference() if use in USES else use.runtime())


@slow
@pytest.mark.parametrize("shape", [[5], [4, 5], [2, 3, 4]], ids=len)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_every_way_to_sample_a_grid(shape, mode):
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        use = grid_sample(shape, mode=mode, padding_mode=padding, align_corners=corners)
        assert_agree(use.ours(compile="never"), use.reference())


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (grid_sample([4, 5]), "x1"),
        *[
            pytest.param(use, name, marks=slow)
            for use, name in [
                (grid_sample([4, 5], mode="cubic", padding_mode="reflection"), "x0"),
                (grid_sample([4, 5], mode="cubic", padding_mode="border"), "x1"),
                (roi_align(), "x0"),
                (deformed(), "x2"),
                (columns(), "x0"),
                (scatter(normal(3, 4), "mul"), "x2"),
                (scatter(normal(3, 4), "mean"), "x2"),
                (RUNTIME_USES[0], "x0"),
            ]
        ],
    ],
    ids=lambda x: getattr(x, "op", x),
)
def test_a_gradient_matches_finite_differences(use, name):
    model, session = hr.onnx.load(use.model), hr.Session(compile="never")
    feed = {model.inputs[key]: value for key, value in use.feed.items()}
    x, y = model.inputs[name], model.outputs["y0"]
    weights, direction, step = (
        normal(*session.run(y, feed).shape),
        np.sign(normal(*feed[x].shape)),
        1e-3,
    )
    slope = session.run(hr.convert_to_tensor(hr.gradients(y * weights, x)[0]), feed)
    high, low = (session.run(y, feed | {x: feed[x] + h * direction}) for h in (step, -step))
    wanted = np.sum((high - low) * weights, dtype=float) / (2 * step)
    assert np.sum(slope * direction) == pytest.approx(wanted, rel=1e-2)


@slow
@pytest.mark.parametrize(
    ("use", "emptied"),
    [
        (roi_align(), ["x1", "x2"]),
        (grid_sample([4, 5]), ["x0", "x1"]),
        (deformed(), ["x0", "x2", "x4"]),
        (columns(), ["x0"]),
        (forest(), ["x0"]),
        (grams(integers(0, 4, 3, 12), "TF", pool_int64s=POOL), ["x0"]),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_an_op_takes_an_empty_batch(use, emptied):
    feed = use.feed | {name: use.feed[name][:0] for name in emptied}
    assert_agree(hr.onnx.backend.run_model(use.model, feed), [use.ours()[0][:0]])


def test_a_scan_of_opset_8_goes_backwards_through_each_example():
    body = onnx.parser.parse_graph(
        "step (float[2] h, float[2] x) => (float[2] a, float[2] b) { a = Add(h, x) b = Neg(a) }"
    )
    inputs = None, normal(3, 2), normal(3, 4, 2)
    use = Use(
        "Scan", *inputs, fed=2, outputs=2, opset=8, body=body, num_scan_inputs=1, directions=[1]
    )
    assert_agree(use.ours(compile="never"), use.runtime())


def test_a_forest_transforms_its_scores():
    powers = np.exp(forest().reference()[0])
    assert_agree(forest(post_transform=1).ours(), [powers / powers.sum(1, keepdims=True)])
    assert_agree(forest(post_transform=2).ours(), [powers / (1 + powers)])


@slow
@pytest.mark.parametrize("compile", ["never", "always"])
@pytest.mark.parametrize("name", _FORMATS)
def test_packed_weights_are_decoded(name, compile):
    elements, fields, _ = _FORMATS[name]
    data = np.uint8(integers(0, 256, 40 * sum(fields)))
    use = Use("DequantizePacked", data, opset=29, format=name, shape=[20, 2 * elements])
    with np.errstate(all="ignore"):  # random bytes make some scales infinite
        assert_agree(use.ours(compile=compile), use.reference())


@pytest.mark.parametrize(
    "use",
    [
        Use("Gather", text("a", "é"), [1, -2]),
        Use("Where", [True, False], text("a", "b"), text("c"), fed=2),
        Use("Concat", text("a"), text("b", "c"), axis=0),
        Use("Expand", text("a"), [2, 2]),
        Use("Constant", value_strings=["a", "é"]),
    ],
    ids=lambda use: use.op,
)
def test_strings_pass_through_an_op(use):
    assert use.ours()[0].tolist() == use.reference()[0].tolist()


def test_an_image_that_cannot_be_read_is_empty():
    assert Use("ImageDecoder", np.uint8([1, 2, 3])).ours()[0].shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (Use("BitCast", np.float16([1]), to=onnx.TensorProto.INT16), "16-bit floats"),
        (Use("Cast", text("1"), to=onnx.TensorProto.FLOAT), "Cast with strings"),
        (Use("Unique", text("a")), "Unique with strings"),
        (Use("StringNormalizer", text("I"), locale="tr_TR"), "locale 'tr_TR'"),
        (
            Use("DequantizePacked", np.zeros(50, "u1"), opset=29, format="gguf:iq1_s", shape=[256]),
            "iq1_s",
        ),
        (forest(post_transform=4), "post_transform 4"),
        (grid_sample([4], padding_mode="wrap"), "padding 'wrap'"),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_a_form_that_is_not_supported_is_refused(use, cause):
    pytest.raises(hr.errors.UnimplementedError, use.ours).match(cause)
