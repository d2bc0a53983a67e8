"""TensorFlow's checkpoints and `.meta` files, and training that goes on from them."""

import contextlib
import shutil

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from tests.oracle.files import models
from tests.support import open_session

from .test_graphs import close

WHOLE = (np.arange(200 * 70).reshape(200, 70) % 251).astype("f")


def assert_resumes(session, folder, variables):
    expected = np.load(folder / "expected.npz")
    close(session.run("logits:0", models.feeds(0)), expected["logits"])
    close(np.array(models.train(session, models.AFTER)), expected["losses"])
    assert {x.op.name for x in variables} == expected.keys() - {"logits", "losses"}
    for x in variables:
        close(np.asarray(session.run(x)), expected[x.op.name], x.name)


def tiers(names, *quick):
    compiled = [
        pytest.param(x, "native", marks=() if x in quick else pytest.mark.slow) for x in names
    ]
    return [*[(name, "numpy") for name in names], *compiled]


@pytest.mark.parametrize("style", ["old", "new"])
@pytest.mark.parametrize(
    ("name", "tier"), tiers([*models.MODELS, "partitioned", "layers", "branching"], "mlp")
)
def test_training_goes_on_in_tensorflows_own_graph(files, style, name, tier):
    saver, session = (
        hr.train.import_meta_graph(files / style / name / "model-3.meta"),
        open_session(tier),
    )
    saver.restore(session, hr.train.latest_checkpoint(files / style / name))
    assert hr.get_collection("steps")[0].name == "train"
    assert hr.train.global_step(session, hr.train.get_global_step()) == 3
    summary = hr.Summary.FromString(session.run(hr.summary.merge_all(), models.feeds(0)))
    assert [x.tag for x in summary.value] == ["seen"]
    assert_resumes(session, files / style / name, hr.global_variables())
    session.run(hr.global_variables_initializer())
    assert np.isfinite(models.train(session, [0])).all()


@pytest.mark.parametrize("name", models.MODELS)
def test_training_goes_on_in_the_scripts_graph(files, name):
    models.build(tf, models.MODELS[name])
    tf.train.Saver().restore(session := open_session("numpy"), files / "old" / name / "model-3")
    assert_resumes(session, files / "old" / name, hr.global_variables())


def test_an_imported_graph_can_be_built_on(files):
    saver = hr.train.import_meta_graph(files / "old/mlp/model-3.meta", import_scope="old")
    saver.restore(session := open_session("numpy"), files / "old/mlp/model-3")
    names = [x.op.name for x in hr.trainable_variables()]
    assert names == [f"old/{x}/{y}" for x in ("first", "last") for y in ("kernel", "bias")]
    loss = hr.reduce_sum(session.graph.get_tensor_by_name("old/logits:0") ** 2)
    train = hr.train.GradientDescentOptimizer(0.01).minimize(loss)
    first, second = (session.run([loss, train], {"old/x:0": np.ones((1, 6, 4))})[0] for _ in "ab")
    assert second < first


@pytest.mark.parametrize("kind", ["headrace", "tensorflow"])
def test_a_graph_imported_twice_has_both_copies_restored(tmp_path, kind):
    x, session = hr.Variable(0, name="x"), open_session("numpy")
    for number in (1, 2):
        x.load(number, session)
        hr.train.Saver(format=kind).save(session, tmp_path / "model", number)
    with hr.Graph().as_default():
        session = open_session("numpy")
        for number in (1, 2):
            saver = hr.train.import_meta_graph(tmp_path / f"model-{number}.meta")
            saver.restore(session, tmp_path / f"model-{number}")
        assert session.run(hr.global_variables()) == [2, 2]
        hr.global_variables()[0].load(7, session)
        assert hr.train.load_variable(saver.save(session, tmp_path / "again"), "x") == 7


def test_averages_of_moments_restore_from_their_released_names(tmp_path):
    averages = hr.train.ExponentialMovingAverage(0.5)
    averages.apply(moments := hr.nn.moments(hr.ones([2, 3]), [0]))
    old = {f"moments/Mean_{n}/ExponentialMovingAverage": hr.Variable([n * 1.0] * 3) for n in (1, 2)}
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    kept = list(map(averages.average, moments))
    hr.train.Saver(kept).restore(session, hr.train.Saver(old).save(session, tmp_path / "model"))
    assert [x[0] for x in session.run(kept)] == [1, 2]


def test_parts_are_saved_whole(files, tmp_path):
    saver = hr.train.import_meta_graph(files / "old/partitioned/model-3.meta")
    saver.restore(session := open_session("numpy"), files / "old/partitioned/model-3")
    ours = saver.save(session, tmp_path / "model")
    assert hr.train.list_variables(ours) == hr.train.list_variables(files / "old/partitioned")
    table = hr.train.load_variable(files / "old/partitioned", "table")
    close(hr.train.load_variable(ours, "table"), table)
    with hr.Graph().as_default():
        hr.train.import_meta_graph(f"{ours}.meta").restore(again := open_session("numpy"), ours)
        assert_resumes(again, files / "old/partitioned", hr.global_variables())


@pytest.mark.parametrize(
    "name", ["sharded", "oldest", "oldest-sharded", "oldest-sharded-?????-of-00002"]
)
def test_every_kind_of_checkpoint_is_read(files, name):
    reader = hr.train.NewCheckpointReader(files / "old/checkpoints" / name)
    types = reader.get_variable_to_dtype_map()
    assert len(types) == {"sharded": 54, "oldest": 45}.get(name, 4)
    for key, dtype in types.items():
        value = reader.get_tensor(key)
        assert (value.dtype, list(value.shape)) == (
            dtype.numpy,
            reader.get_variable_to_shape_map()[key],
        )
        if key in ("rows", "columns"):
            np.testing.assert_array_equal(value, WHOLE)
        elif key == dtype.name:
            assert value.tolist() == np.arange(6).reshape(2, 3).astype(dtype.numpy).tolist()
        elif key == "text":
            assert value.tolist() == [b"a", b"", "é".encode() * 99]
        else:
            assert key == "none" or value == int(key.split("/")[-1])


def test_variables_start_from_a_checkpoint(files):
    with hr.variable_scope("new"):
        kernel, bias = hr.get_variable("kernel", [24, 8]), hr.get_variable("bias", [8])
    last, twice = hr.get_variable("other", [3]), hr.Variable(bias.initialized_value() * 2)
    for wrong in ({"first/bias": last}, {"nothing": last}, {"last/": "new/"}, {"first": "new/"}):
        pytest.raises(ValueError, hr.train.init_from_checkpoint, files / "old/mlp", wrong)
    hr.train.init_from_checkpoint(files / "old/mlp", {"first/": "new/"})
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    hr.train.init_from_checkpoint(files / "old/mlp/model-3", {"last/bias": "other"})
    session.run(last.initializer)
    for x, name in ((kernel, "first/kernel"), (twice / 2, "first/bias"), (last, "last/bias")):
        close(session.run(x), hr.train.load_variable(files / "old/mlp", name))


@pytest.fixture
def folder(files, tmp_path):
    return shutil.copytree(files / "old/mlp", tmp_path / "run é")


def test_saving_among_tensorflows_checkpoints_loses_none(folder):
    before = {path: path.read_bytes() for path in folder.glob("model-3*")}
    models.build(tf, models.mlp)
    saver, state = tf.train.Saver(max_to_keep=1), tf.train.get_checkpoint_state(folder)
    saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
    saver.restore(session := open_session("numpy"), state.model_checkpoint_path)
    for step in (3, 4, 5):
        models.train(session, [step])
        with pytest.warns(match="keeps its old graph") if step == 3 else contextlib.nullcontext():
            saver.save(session, folder / "model", step)
        assert hr.train.load_variable(folder, "global_step") == step + 1
    assert {path: path.read_bytes() for path in folder.glob("model-3*")} == before
    kept = tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
    assert kept == [str(folder / f"model-{step}") for step in (3, 5)]
    assert not list(folder.glob("model-4*"))


def test_of_two_kinds_with_one_prefix_the_later_is_read(tmp_path):
    x, session = hr.Variable(0, name="x"), open_session("numpy")
    for number, kind in enumerate(["headrace", "tensorflow"] * 2):
        x.load(number, session)
        hr.train.Saver(format=kind).save(session, tmp_path / "model", write_meta_graph=False)
        assert hr.train.load_variable(tmp_path, "x") == number


def test_a_folder_that_was_moved_still_resumes(folder):
    (folder / "checkpoint").write_text(
        'model_checkpoint_path: "C:\\\\Users\\\\Andr\\303\\251\\\\model-3"\r\n'
    )
    with pytest.warns(UserWarning, match="does not have it"):
        assert hr.train.latest_checkpoint(folder) == str(folder / "model-3")
    escaped = str(folder).replace("é", "\\303\\251")
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{escaped}/model-3"')
    assert hr.train.latest_checkpoint(folder) == str(folder / "model-3")


def test_a_missing_shard_is_named(files, tmp_path):
    shutil.copy(files / "old/checkpoints/oldest-sharded-00001-of-00002", tmp_path)
    with pytest.raises(hr.errors.NotFoundError, match="1 of its 2 shards"):
        hr.train.list_variables(tmp_path / "oldest-sharded")


def test_damage_and_mistakes_are_named(folder):
    prefix, data = folder / "model-3", folder / "model-3.data-00000-of-00001"
    with pytest.raises(hr.errors.NotFoundError, match=f"its prefix is {prefix}"):
        hr.train.NewCheckpointReader(f"{prefix}.index")
    for content, problem in [(bytes(9999), "fails its checksum"), (b"", "truncated")]:
        data.write_bytes(content)
        with pytest.raises(hr.errors.DataLossError, match=problem):
            hr.train.load_variable(prefix, "first/kernel")
    data.unlink()
    with pytest.raises(hr.errors.NotFoundError, match="00001 is missing"):
        hr.train.load_variable(prefix, "first/kernel")
