"""What is saved can be loaded, and no damage to it changes a result unnoticed."""

import warnings

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import headrace as hr
from headrace._io.checkpoint import Checkpoint
from headrace._models import description
from headrace._tensorflow import messages
from tests.io.support import nested_branches
from tests.support import floats, open_session

EVERY_BIT = pytest.param(1, marks=pytest.mark.slow)


def assert_flips_are_noticed(path, read, stride):
    whole, wanted = path.read_bytes(), read()
    for bit in range(0, 8 * len(whole), stride):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(data)
        try:
            found = read()
        except hr.errors.DataLossError:
            continue
        assert repr(found) == repr(wanted), (bit // 8, data)


@pytest.fixture
def session():
    x, session = floats([2], "x"), open_session("numpy")
    hr.multiply(hr.nn.leaky_relu(x, 0.25)[::-1], hr.Variable([1.0, 2.0], name="w"), "y")
    session.run(hr.global_variables_initializer())
    return session


def outputs(path):
    with hr.Graph().as_default():
        model = hr.load(path)
        feeds = dict.fromkeys(model.inputs.values(), (-1, 3))
        return list(model.inputs), model.session(compile="never").run(model.outputs, feeds)


@pytest.mark.parametrize("stride", [29, EVERY_BIT])
def test_a_flipped_bit_in_a_checkpoint(tmp_path, stride):
    session, values = (
        open_session("numpy"),
        [np.int32([[1, 2]]), np.complex64([1j]), np.zeros((0, 3))],
    )
    session.run([[hr.Variable(x).initializer for x in values], hr.random_uniform([4], seed=1)])
    hr.train.Saver().save(session, tmp_path / "model")

    def read():
        file = Checkpoint(tmp_path / "model.safetensors")
        return {x: file.read(x) for x in file.shapes}, file.hidden, file.supersedes

    assert read()[1]
    assert_flips_are_noticed(tmp_path / "model.safetensors", read, stride)


@pytest.mark.parametrize("stride", [397, EVERY_BIT])
@pytest.mark.parametrize("pattern", ["model.json", "weights*", "*.meta"])
def test_a_flipped_bit_in_a_model(session, tmp_path, pattern, stride):
    hr.save(tmp_path, ["x:0"], ["y:0"], session)
    hr.train.Saver().save(session, tmp_path / "model")
    (path,) = tmp_path.glob(pattern)
    assert_flips_are_noticed(path, lambda: outputs(path if "meta" in pattern else tmp_path), stride)


def test_an_edited_description_opens_once_its_checksum_is_deleted(session, tmp_path):
    hr.save(tmp_path, {"x": "x:0"}, ["y:0"], session)
    lines = (path := tmp_path / "model.json").read_text().replace('["x", ', '["z", ').splitlines()
    path.write_text("\n".join(lines))
    pytest.raises(hr.errors.DataLossError, outputs, tmp_path).match("delete that line")
    path.write_text("\n".join(x for x in lines if '"checksum"' not in x))
    assert outputs(tmp_path)[0] == ["z"]


def test_a_checksum_goes_by_the_values_of_numbers():
    one, whole, zero, negative = (
        description.checksum(f'{{"x": {x}}}') for x in (1.0, 1, 0.0, -0.0)
    )
    assert one == whole and zero != negative


def test_a_dtype_that_headrace_lacks_is_named(tmp_path):
    arrays = {"small": np.ones(2, ml_dtypes.float8_e4m3fn), "plain": np.ones(2, "f")}
    safetensors.numpy.save_file(arrays, path := tmp_path / "theirs.safetensors")
    assert hr.train.load_variable(path, "plain").tolist() == [1, 1]
    pytest.raises(hr.errors.UnimplementedError, hr.train.load_variable, path, "small").match(
        "F8_E4M3"
    )


WRITERS = {
    "model": lambda path, x, y: hr.save(path, [x], [y]),
    "model.onnx": lambda path, x, y: hr.onnx.export(path, [x], [y]),
    "model.meta": lambda path, x, y: hr.train.export_meta_graph(path),
    "model.pb": lambda path, x, y: hr.train.write_graph(x.graph, path.parent, path.name, False),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "depth", [33, *[pytest.param(n, marks=pytest.mark.slow) for n in (31, 32)]]
)
def test_what_is_written_without_complaint_can_be_loaded(tmp_path, name, depth):
    y = nested_branches(x := floats([], "x"), depth)
    try:
        with warnings.catch_warnings(action="error"):
            WRITERS[name](tmp_path / name, x, y)
    except (hr.errors.UnimplementedError, ValueError, UserWarning) as error:
        assert "nested" in str(error) and depth > 31 and not list(tmp_path.iterdir())
        return
    with hr.Graph().as_default():
        (hr.train.import_meta_graph if name == "model.meta" else hr.load)(tmp_path / name)


def test_the_readers_limits_on_size_are_kept_by_the_writers(session, tmp_path, monkeypatch):
    monkeypatch.setattr(description, "MOST_BYTES", 100)
    monkeypatch.setattr(messages, "MOST_TEXT_BYTES", 100)
    pytest.raises(ValueError, hr.save, tmp_path, ["x:0"], ["y:0"], session).match("limit")
    pytest.raises(ValueError, hr.train.write_graph, session.graph, tmp_path, "a").match("limit")
    saver = hr.train.Saver({"w" * 5000: hr.global_variables()[0]}, format="tensorflow")
    pytest.raises(ValueError, saver.save, session, tmp_path / "model").match("4,096")
    assert not list(tmp_path.iterdir())
