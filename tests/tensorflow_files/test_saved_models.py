"""The SavedModels of TensorFlow 1 and 2."""

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from tests.oracle.files import graphs, models
from tests.support import open_session

from .test_graphs import close


@pytest.mark.parametrize("style", ["old", "new"])
def test_the_loader_restores_all_and_training_goes_on(files, style):
    session, expected = open_session("numpy"), np.load(files / style / "mlp/expected.npz")
    meta = tf.saved_model.loader.load(
        session, [tf.saved_model.tag_constants.SERVING], files / style / "mlp/served"
    )
    assert meta.signature_def["serving_default"].outputs["scores"].name == "logits:0"
    close(np.array(models.train(session, models.AFTER)), expected["losses"])


def test_a_model_has_only_what_its_signatures_need(files):
    model = hr.load(files / "old/mlp/served", "mine")
    assert hr.trainable_variables()[0].op.name == "mine/first/kernel"
    assert len(model.variables) == 4
    found = model.run({"rows": models.feeds(0)["x:0"]})
    close(found["scores"], np.load(files / "old/mlp/expected.npz")["logits"])


def test_examples_are_parsed_and_tables_are_filled(files):
    words = [{"word": {"bytes_list": {"value": [word]}}} for word in (b"b", b"c")]
    records = [hr.train.Example(features={"feature": x}).SerializeToString() for x in words]
    found = hr.load(files / "old/table").run({"records": records})
    assert (found["ids"].tolist(), found["n"].tolist()) == ([2, -1], [7, 7])


def test_a_module_keeps_its_state_and_its_signatures(files, backend):
    model, expected = hr.load(files / "eager/module"), np.load(files / "eager/module.npz")
    for number in range(2):
        found = model.run({"m": graphs.FEEDS["m"]})
        assert found["calls"] == number + 1
        close(found["rows"], expected[f"rows{number}"])
    inputs, outputs = model.signatures["once"]
    close(model.session().run(outputs["y"], {inputs["m"]: graphs.FEEDS["m"]}), expected["y"])
    assert [x.op.name for x in hr.trainable_variables()] == ["kernel"]


def test_the_loader_takes_a_module(files):
    session = open_session("numpy")
    once = tf.saved_model.loader.load(session, ["serve"], files / "eager/module").signature_def[
        "once"
    ]
    found = session.run(once.outputs["y"].name, {once.inputs["m"].name: graphs.FEEDS["m"]})
    close(found, np.load(files / "eager/module.npz")["y"])


def test_a_keras_network_runs_and_trains(files):
    model = hr.load(files / "eager/keras")
    ((x,), (y,)), session = (
        [side.values() for side in (model.inputs, model.outputs)],
        model.session(),
    )
    close(session.run(y, {x: graphs.FEEDS["x"]}), np.load(files / "eager/keras.npz")["y"])
    loss = hr.reduce_sum(y[:, 0])
    train = hr.train.GradientDescentOptimizer(0.1).minimize(loss)
    first, second = (session.run([loss, train], {x: graphs.FEEDS["x"]})[0] for _ in "ab")
    assert second < first


def test_wrong_tags_and_paths_are_named(files, tmp_path):
    with pytest.raises(RuntimeError, match=r"only \['serve'\]"):
        hr.saved_model.load(open_session("numpy"), ["train"], files / "old/table")
    pytest.raises(hr.errors.NotFoundError, hr.saved_model.load, open_session("numpy"), [], tmp_path)


@pytest.mark.parametrize("path", ["eager/module", "old/mlp/frozen.pb", "old/mlp/model-3.meta"])
def test_the_commands_take_each_format(files, path, tmp_path, capsys):
    from headrace.__main__ import main

    for command, *rest in [
        ["inspect"],
        ["draw", "-o", tmp_path / "a.svg"],
        ["bench", "--runs", "1"],
        ["convert", tmp_path / "ours"],
    ]:
        with hr.Graph().as_default():
            assert not main([command, str(files / path), *map(str, rest)])
    assert "signature serving_default" in capsys.readouterr().out
    assert (
        hr.load(tmp_path / "ours").outputs.keys() == hr.load(files / path, "again").outputs.keys()
    )
