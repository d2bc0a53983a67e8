"""The `headrace` command, and pictures."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import headrace as hr
from headrace.__main__ import main
from tests.support import floats, open_session, python
from tests.support.models import training, transformer


def texts(svg):
    return [node.text for node in ET.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture
def headrace(tmp_path, capsys, monkeypatch):
    """Runs a command in a folder that has the saved model `net`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    y = x = floats([None, 8], "x")
    for number in range(12):
        with hr.variable_scope(f"block{number}"):
            y += hr.layers.dense(hr.layers.dense(y, 4, hr.nn.relu, name="up"), 8, name="down")
    with open_session("numpy") as session:
        session.run(hr.global_variables_initializer())
        hr.save("net", x, {"<y> & \\N": y}, session)

    def command(line):
        with hr.Graph().as_default():
            main(line.split())
        return capsys.readouterr().out

    return command


def test_inspect_lists_the_signature_the_ops_and_the_parameters(headrace):
    text = headrace("inspect net")
    assert "input  x: float32[?, 8]" in text and "24 MatMul" in text and "912 parameters" in text


def test_draw_folds_all_but_the_first_of_like_scopes(headrace, tmp_path):
    assert headrace("draw net") == "wrote net.svg\n"
    shown = texts((tmp_path / "net.svg").read_text())
    assert [shown.count(name) for name in ("up", "block0", "block11", " <y> & \\N")] == [1, 1, 1, 1]
    assert "up" not in texts(headrace("draw net --depth 1 -o -"))
    assert "0: gemm 1 x 7 x 4 x 8" in texts(
        headrace("draw net --plan --shape 7x8 --device cpu -o -")
    )


def test_bench_times_the_compiled_model(headrace):
    text = headrace("bench net --shape x=3,8 --runs 2 --profile")
    assert (
        "x: float32[3, 8]" in text
        and re.search(r"2 runs: median [\d.]+ ms", text)
        and "slowest first" in text
    )


def test_convert_goes_to_onnx_and_back(headrace):
    headrace("convert net out/net.onnx")
    headrace("convert out/net.onnx again --trainable")
    first, second = hr.load("net"), hr.load("again")
    assert len(second.variables) == 48
    np.testing.assert_allclose(
        *[[*x.run({"x": np.ones((1, 8))}).values()] for x in (first, second)], 1e-5
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect nowhere", "no saved model at nowhere"),
        ("inspect junk.onnx", "is not an ONNX model"),
        ("bench net --shape 3x9", "fits none of the inputs"),
        ("bench net --device tpu", "the device is"),
        ("draw net -o no/such.svg", "no folder no"),
        ("draw net -o junk.onnx", "must end in .svg"),
        ("convert net net", "the model itself"),
        ("convert net junk.onnx/inside", "Not a directory"),
    ],
)
def test_a_mistake_is_one_message_and_a_failing_status(headrace, tmp_path, line, message):
    (tmp_path / "junk.onnx").write_text("junk")
    with pytest.raises(SystemExit, match=f"^headrace {line.split()[0]}: .*{message}"):
        headrace(line)


@pytest.mark.parametrize(
    ("line", "status"), [("", 2), ("bench net --runs 0", 2), ("draw --help", 0)]
)
def test_usage_has_its_own_status(headrace, line, status):
    assert pytest.raises(SystemExit, headrace, line).value.code == status


def test_doctor_checks_each_device_and_fails_on_a_bad_setting(gpu, capsys, monkeypatch):
    main(["doctor"])
    text = capsys.readouterr().out
    assert (
        "ok   CPU self-check" in text
        and "ok   cuda:0 self-check" in text
        and "ok   cuda:0 cuBLASLt: version " in text
    )
    assert re.search(r"ok   CUDA: CuPy .*, driver for CUDA \d+\.\d.*, NVRTC \w+\.", text)
    monkeypatch.setenv("HEADRACE_COMPILE", "sometimes")
    assert pytest.raises(SystemExit, main, ["doctor"]).value.code == 1
    assert "FAIL settings" in capsys.readouterr().out


def test_doctor_says_what_to_install():
    assert "install gcc or clang" in python("-m", "headrace", "doctor", PATH="").stdout


def test_graphs_and_plans_draw_themselves_in_a_notebook(graph, gpu):
    training(transformer)
    assert {"Adam", "gradients"} <= set(texts(graph._repr_svg_()))
    x = floats([600, 600])
    plan = open_session("cuda").explain(
        hr.nn.softmax(x @ x) + hr.reduce_sum(hr.exp(x), 0), {x: np.eye(600)}
    )
    assert "stream 1" in texts(plan._repr_svg_()) and len(plan.kernels[-1].after) == 2
