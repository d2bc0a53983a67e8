"""`.tflite` files, against what LiteRT gives for them."""

import pickle

import numpy as np
import pytest

import headrace as hr
from headrace import lite
from tests.oracle.files import graphs

from .test_fuzzing import REFUSALS, damaged
from .test_graphs import close

NETWORKS = [f"network {kind}" for kind in ("float", "half", "dynamic", "int8", "uint8", "int16")]


def assert_as_litert(interpreter, expected, is_hybrid=False):
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    for ours, theirs in zip(
        inputs + outputs, expected["inputs"] + expected["outputs"], strict=True
    ):
        keys = ["name", "quantization", "quantization_parameters"]
        keys += ["shape", "shape_signature"] if any(ours is x for x in inputs) else []
        np.testing.assert_equal({k: ours[k] for k in keys}, {k: theirs[k] for k in keys})
        assert np.dtype(ours["dtype"]).name == theirs["dtype"]
    for results in expected["results"]:
        for y, wanted, detail in zip(
            interpreter.run(expected["values"]), results, outputs, strict=True
        ):
            if (
                detail["quantization"][0] and y.dtype.kind in "iu"
            ):  # each op may round the other way
                np.testing.assert_allclose(y, wanted, atol=2 * 256 ** (y.itemsize - 1))
            elif is_hybrid:  # LiteRT rounds the activations to 8 bits on the way
                np.testing.assert_allclose(y, wanted, atol=4 / 256)
            else:
                close(y, wanted, detail["name"])


@pytest.mark.parametrize("name", [*graphs.FOR_LITE, *NETWORKS, "lstm", "signatures"])
def test_details_and_results_are_litert_s(files, name):
    expected = pickle.loads((files / "lite" / f"{name}.pickle").read_bytes())
    interpreter = lite.Interpreter(files / "lite" / f"{name}.tflite")
    listed = interpreter.get_signature_list()
    assert {k: {side: sorted(x) for side, x in v.items()} for k, v in listed.items()} == expected[
        "signatures"
    ]
    assert_as_litert(interpreter, expected, "dynamic" in name)


@pytest.mark.parametrize("name", ["network int8", "lstm"])
@pytest.mark.parametrize(
    "backend", ["native", pytest.param("cuda", marks=pytest.mark.slow)], indirect=True
)
def test_our_delegates_take_it(files, name, backend, loaded):
    content = (files / "lite" / f"{name}.tflite").read_bytes()
    delegate = lite.CudaDelegate() if backend == "cuda" else lite.NativeDelegate()
    interpreter = lite.Interpreter(model_content=content, experimental_delegates=[delegate])
    assert_as_litert(interpreter, pickle.loads((files / "lite" / f"{name}.pickle").read_bytes()))
    assert loaded


def test_a_recurrent_state_is_reset(files):
    interpreter = lite.Interpreter(files / "lite/lstm.tflite")
    x = [np.ones((2, 5, 3), "f")]
    first, second = interpreter.run(x), interpreter.run(x)
    interpreter.reset_all_variables()
    assert np.array_equal(interpreter.run(x), first) and not np.array_equal(first, second)


def test_signatures_share_their_variables(files):
    interpreter, m = lite.Interpreter(files / "lite/signatures.tflite"), graphs.FEEDS["m"]
    pytest.raises(ValueError, interpreter.get_signature_runner)
    add, scale = map(interpreter.get_signature_runner, ("add", "scale"))
    assert scale.get_input_details()["m"]["name"] == "scale_m:0"
    for turn in range(3):
        close(scale(m=m)["y"], m * (1 + turn * m[0]))
        add(m=m)
        interpreter.reset_all_variables()


def test_it_is_a_model_that_can_be_converted_and_trained(files, tmp_path):
    from headrace.__main__ import main

    assert not main(
        ["convert", str(files / "lite/network float.tflite"), str(tmp_path), "--trainable"]
    )
    with hr.Graph().as_default():
        model = hr.load(tmp_path)
        loss = sum(hr.reduce_sum(y[:, 0]) for y in model.outputs.values())
        train, session = hr.train.GradientDescentOptimizer(0.01).minimize(loss), model.session()
        feeds = dict.fromkeys(model.inputs.values(), graphs.FEEDS["x"])
        first, second = (session.run([loss, train], feeds)[0] for _ in "ab")
    assert second < first


def test_one_error_names_all_unsupported_ops(files, monkeypatch):
    from headrace._tflite.operators import CONVERTERS

    for kind in ("TANH", "CONV_2D"):
        monkeypatch.delitem(CONVERTERS, kind)
    with pytest.raises(hr.errors.UnimplementedError, match=r"CONV_2D; TANH"):
        hr.load(files / "lite/network float.tflite")


@pytest.mark.parametrize("rounds", [25, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["cond in loop", "network int8", "signatures", "lstm"])
def test_damage_is_survived(files, tmp_path, name, rounds):
    whole, random, refused = (
        (files / "lite" / f"{name}.tflite").read_bytes(),
        np.random.default_rng(0),
        0,
    )
    for _ in range(rounds):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(len(data), size=4)] = random.choice([0, 1, 2, 7, 127, 255], 4)
        (path := tmp_path / "model.tflite").write_bytes(
            damaged(whole, random) if random.random() < 0.2 else data.tobytes()
        )
        with hr.Graph().as_default() as graph:
            try:
                hr.load(path)
            except REFUSALS:
                refused += 1
                assert not graph.get_operations()
    assert refused
