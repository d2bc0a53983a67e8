"""A path means one thing to every reader and writer. The only remote store here is in memory."""

import os
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest

import headrace as hr
from headrace.__main__ import main
from headrace._src.engine import cache
from headrace.compat.v1._mnist import read_idx
from headrace.io import gfile
from headrace.onnx import _export
from tests.support import floats, open_session, python

WEIGHTS = np.arange(400, dtype="f")
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The working folder, which must stay empty."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    yield folder
    memory = fsspec.filesystem("memory")
    memory.store.clear()
    memory.pseudo_dirs[:] = [""]
    assert not os.listdir(folder)


@pytest.fixture
def model():
    x, session = floats([], "x"), open_session("numpy")
    y = hr.multiply(hr.Variable(WEIGHTS, name="w"), x, "y")
    session.run(hr.global_variables_initializer())
    return session, {"x": x}, {"y": y}


def assert_loads(path):
    with hr.Graph().as_default():
        model = hr.load(path)
        (y,) = model.session(compile="never").run(model.outputs, {model.inputs["x"]: 2}).values()
    np.testing.assert_array_equal(y, WEIGHTS * 2)


def checkpoints(folder, session, x, y, format="headrace"):
    saver = hr.train.Saver(max_to_keep=2, format=format)
    prefixes = [saver.save(session, f"{folder}/model", step) for step in range(3)]
    assert list(map(hr.train.checkpoint_exists, prefixes)) == [False, True, True]
    assert not gfile.glob(f"{folder}/model-0*")
    assert hr.train.latest_checkpoint(folder) == prefixes[-1]
    saver.recover_last_checkpoints(hr.train.get_checkpoint_state(folder).all_model_checkpoint_paths)
    assert saver.last_checkpoints == prefixes[1:]
    np.testing.assert_array_equal(hr.train.load_variable(folder, "w"), WEIGHTS)
    with hr.Graph().as_default():
        restorer = hr.train.import_meta_graph(f"{folder}/model-2.meta")
        restorer.restore(other := open_session("numpy"), f"{folder}/model-2")
        np.testing.assert_array_equal(other.run("y:0", {"x:0": 1}), WEIGHTS)


def tensorflow_checkpoints(*arguments):
    checkpoints(*arguments, "tensorflow")


def saved_model(folder, session, x, y):
    for _ in range(2):
        hr.save(folder, x, y, session)
    assert len(gfile.listdir(folder)) == 2
    assert_loads(folder)


def tensorflow_model(folder, session, x, y):
    hr.saved_model.simple_save(session, folder, x, y)
    assert hr.saved_model.contains_saved_model(folder)
    pytest.raises(AssertionError, hr.saved_model.Builder, folder)
    assert_loads(folder)


def frozen_graph(folder, session, x, y):
    frozen = hr.graph_util.convert_variables_to_constants(
        session, session.graph.as_graph_def(), ["y"]
    )
    assert_loads(hr.train.write_graph(frozen, folder, "graph.pb", False))


def onnx_with_external_data(folder, session, x, y):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_export, "MOST_BYTES", 1000)
        hr.onnx.export(f"{folder}/model.onnx", x, y, session)
    assert len(gfile.listdir(folder)) == 2
    assert_loads(f"{folder}/model.onnx")


def summaries(folder, session, x, y):
    with hr.summary.FileWriter(folder) as writer:
        writer.add_summary(hr.Summary(), 7)
        writer.flush()
        (path,) = gfile.glob(f"{folder}/events*")
        assert [event.step for event in hr.summary.summary_iterator(path)] == [0, 7]


def records(folder, session, x, y):
    gfile.makedirs(folder)
    with hr.io.TFRecordWriter(f"{folder}/a.gz", "GZIP") as writer:
        writer.write(b"record")
    dataset = hr.data.TFRecordDataset(hr.data.Dataset.list_files(f"{folder}/*.gz"), "GZIP")
    assert session.run(dataset.make_one_shot_iterator().get_next()) == b"record"


def text(folder, session, x, y):
    session.run(hr.io.write_file(path := f"{folder}/words", "a,1\nb,2\n"))
    assert session.run(hr.io.read_file(path)) == b"a,1\nb,2\n"
    words = hr.lookup.TextFileInitializer(path, hr.string, 0, hr.int64, 1, delimiter=",")
    table = hr.lookup.StaticHashTable(words, -1)
    session.run(table.initializer)
    assert session.run(table.lookup(hr.constant("b"))) == 2
    hr.nn.fixed_unigram_candidate_sampler(np.int64([[0]]), 1, 1, True, 2, path)
    session.run(hr.io.write_file(f"{folder}/labels", b"\0\0\x08\1\0\0\0\1\7"))
    assert read_idx(folder, "labels").tolist() == [7]


def trace(folder, session, x, y):
    gfile.makedirs(folder)
    session.profile(y, {x["x"]: 1}).write_trace(f"{folder}/trace.json")
    assert gfile.stat(f"{folder}/trace.json").length


def files(folder, session, x, y):
    gfile.makedirs(f"{folder}/inner")
    for mode in "wa":
        with gfile.GFile(f"{folder}/inner/a", mode) as file:
            file.write(f"{mode}\n")
    with gfile.GFile(f"{folder}/inner/a") as first, gfile.GFile(f"{folder}/inner/a") as second:
        assert (first.readline(), second.read(), first.size(), first.read()) == (
            "w\n",
            "w\na\n",
            4,
            "a\n",
        )
    gfile.copy(f"{folder}/inner/a", f"{folder}/b")
    pytest.raises(hr.errors.AlreadyExistsError, gfile.rename, f"{folder}/b", f"{folder}/inner/a")
    gfile.rename(f"{folder}/b", f"{folder}/c")
    gfile.rename(f"{folder}/inner", f"{folder}/moved")
    steps = list(gfile.walk(folder))
    assert [step[1:] for step in steps] == [(["moved"], ["c"]), ([], ["a"])]
    assert gfile.exists(gfile.join(steps[1][0], "a"))
    gfile.remove(f"{folder}/c")
    pytest.raises(hr.errors.NotFoundError, gfile.GFile, f"{folder}/c")
    gfile.rmtree(folder)
    assert not gfile.exists(folder)


def commands(folder, session, x, y):
    hr.save(f"{folder}/model", x, y, session)
    with hr.Graph().as_default():
        main(["convert", f"{folder}/model", f"{folder}/model.onnx"])
    assert_loads(f"{folder}/model.onnx")


USES = [
    checkpoints, tensorflow_checkpoints, saved_model, tensorflow_model, frozen_graph,
    onnx_with_external_data, summaries, records, text, trace, files, commands,
]  # fmt: skip
SPELLINGS = ["file://{}/home/run", "FILE://localhost{}/home/run", "Memory://bucket/run"]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "folder",
    ["memory://bucket/run", "~/run", *[pytest.param(x, marks=pytest.mark.slow) for x in SPELLINGS]],
)
def test_what_is_written_is_read_back_from_where_the_path_says(model, tmp_path, use, folder):
    use(folder.format(tmp_path), *model)
    assert (tmp_path / "home").exists() == ("bucket" not in folder)


@pytest.mark.parametrize("use", USES)
def test_a_url_that_nothing_serves_is_refused(model, use, monkeypatch):
    refusals = hr.errors.OpError, ValueError, SystemExit
    for url, cause in [("gs://b/x", "gcsfs"), ("S3://b/x", "s3fs"), ("odd://b/x", "odd")]:
        pytest.raises(refusals, use, url, *model).match(cause)
    pytest.raises(refusals, use, Path("gs://b/x"), *model).match("lost a slash")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    pytest.raises(refusals, use, "memory://b/x", *model).match(r"headrace\[remote\]")


def test_odd_local_names_stay_local(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session, x, y = model
    for given, found in [
        ("run:/a", "run:/a"),
        ("a/~", "a/~"),
        ((tmp_path / "b c").as_uri(), "b c"),
    ]:
        hr.save(given, x, y, session)
        assert (tmp_path / found / "model.json").exists()


@pytest.mark.parametrize("use", [onnx_with_external_data, text, commands])
def test_a_folder_named_like_the_home_folder_can_be_reached(model, tmp_path, monkeypatch, use):
    monkeypatch.chdir(tmp_path)
    use("./~/run", *model)
    assert not (tmp_path / "home").exists()


def test_a_host_or_a_home_that_is_not_here_is_refused(monkeypatch):
    pytest.raises(ValueError, gfile.makedirs, "file://server/run").match("host 'server'")
    pytest.raises(ValueError, gfile.makedirs, "~no-such-user/run").match("no home")
    monkeypatch.setattr(os.path, "expanduser", str)
    pytest.raises(ValueError, gfile.makedirs, "~/run").match("no home")
    for name in ("HEADRACE_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert "~" not in cache.directory().parts


def test_a_remote_folder_is_moved_and_deleted_without_loss(model):
    (memory := fsspec.filesystem("memory")).pipe("/run1/a", b"kept")
    files("memory://run[1]", *model)
    memory.pipe("/run[1]/b", b"moved")
    gfile.rename("memory://run[1]", "memory://new")
    pytest.raises(OSError, gfile.rename, "memory://new", "memory:///new/inner")
    pytest.raises(IsADirectoryError, gfile.copy, "memory://new", "memory://other")
    assert memory.find("/") == ["/new/b", "/run1/a"]


@pytest.mark.parametrize("format", ["headrace", "tensorflow"])
def test_a_prefix_may_end_in_a_slash(model, format, capsys):
    saver = hr.train.Saver(format=format)
    saver.restore(model[0], saver.save(model[0], "~/run/"))
    assert_loads("~/run/.meta")
    main(["inspect", "~/run"])
    assert "w (float32)" in capsys.readouterr().out


def test_a_pytorch_file_is_read_from_a_store():
    source = FORMATS.parent / "torch_files" / "stored" / "tied.pt2"
    gfile.copy(source, "memory://tied.pt2")
    assert hr.load("memory://tied.pt2").outputs


def test_one_saver_writes_to_two_stores(model, tmp_path):
    saver = hr.train.Saver()
    for folder in (tmp_path, "memory://run", tmp_path):
        prefix = saver.save(model[0], f"{folder}/model")
        assert hr.train.get_checkpoint_state(folder) == (prefix, [prefix])


def test_a_downloaded_folder_is_used_in_place_of_the_url_that_it_records(model, tmp_path):
    prefix = hr.train.Saver().save(model[0], tmp_path / "model")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "gs://bucket/run/model"')
    with pytest.warns(UserWarning, match="using"):
        assert hr.train.latest_checkpoint(tmp_path) == prefix


def test_a_failed_upload_leaves_the_last_checkpoint_named(model, monkeypatch):
    saver = hr.train.Saver(max_to_keep=1)
    prefix = saver.save(model[0], "memory://run/model", 1)
    monkeypatch.setattr(type(fsspec.filesystem("memory")), "put_file", lambda *_: 1 / 0)
    pytest.raises(ZeroDivisionError, saver.save, model[0], "memory://run/model", 2)
    assert hr.train.latest_checkpoint("memory://run") == prefix


@pytest.mark.slow
def test_a_file_that_is_never_closed_is_uploaded_at_exit():
    script = """if True:
        import atexit, fsspec
        atexit.register(lambda: print(fsspec.filesystem("memory").cat("a")))
        import headrace as hr
        (file := hr.io.gfile.GFile("memory://a", "w")).write("kept")
    """
    assert "kept" in python("-c", script).stdout


@pytest.mark.slow
def test_a_monitored_session_resumes_from_a_store():
    from headrace.compat import v1 as tf

    for wanted in (1, 2):
        with hr.Graph().as_default():
            step = tf.train.get_or_create_global_step().assign_add(1)
            with tf.train.MonitoredTrainingSession(checkpoint_dir="memory://run") as session:
                assert session.run(step) == wanted
    tf.summary.FileWriterCache.clear()


def test_caches_and_dumps_must_be_local(monkeypatch, tmp_path):
    element = hr.data.Dataset.range(2).cache("memory://b/x").make_one_shot_iterator().get_next()
    pytest.raises((hr.errors.OpError, ValueError), open_session("numpy").run, element).match(
        "this machine"
    )
    monkeypatch.setenv("HEADRACE_CACHE_DIR", f"file://{tmp_path}")
    assert cache.directory() == tmp_path
    monkeypatch.setenv("HEADRACE_CACHE_DIR", "memory://b/x")
    pytest.raises(ValueError, cache.directory).match("HEADRACE_CACHE_DIR")
    monkeypatch.setenv("HEADRACE_DUMP", "memory://b/x")
    pytest.raises(ValueError, hr.Session).match("HEADRACE_DUMP")
