"""What headrace writes, read by headrace, and under `make test-oracle` by real TensorFlow."""

import warnings

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from headrace._models.rewrites import REWRITES
from headrace._src.graph.primitive import EXAMPLES
from headrace._src.graph.scopes import graph_of
from headrace._tensorflow.translations import TRANSLATIONS
from tests.oracle.files import models
from tests.support import cases, open_session

from .test_graphs import close


@pytest.fixture(params=["headrace", pytest.param("TensorFlow", marks=pytest.mark.oracle)])
def reader(request):
    """Does the jobs of tests/oracle/files/read.py."""

    def answer(kind, path, runs):
        with hr.Graph().as_default():
            session = open_session("numpy")
            if kind == "checkpoint":
                return {
                    x: hr.train.load_variable(path, x) for x, _ in hr.train.list_variables(path)
                }
            if kind == "eager":
                return hr.load(path).run(runs)
            if kind == "SavedModel":
                hr.saved_model.load(session, ["serve"], path)
            elif kind == "meta":
                hr.train.import_meta_graph(f"{path}.meta").restore(session, path)
            else:
                hr.load(path)
            return [session.run(*run) for run in runs]

    def ask(*jobs):
        is_real = request.param == "TensorFlow"
        answers = (
            request.getfixturevalue("tensorflow")(*jobs) if is_real else [answer(*x) for x in jobs]
        )
        assert not [(job[1], x) for job, x in zip(jobs, answers, strict=True) if isinstance(x, str)]
        return answers

    return ask


def trained(name):
    models.build(tf, models.MODELS[name])
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    models.train(session, models.BEFORE)
    return session


def test_every_op_that_is_written_gives_our_values(reader, tmp_path, request):
    jobs, expected = [], []
    for primitive, case in EXAMPLES:
        if primitive.saved_name not in {*TRANSLATIONS, *REWRITES} - {"Philox", "AssertOp"}:
            continue
        dtype = (
            hr.float32
            if hr.float32 in case.dtypes
            else next(x for x in case.dtypes if x.size > 1 or x.is_bool)
        )
        values = cases.operand_values(case, dtype)
        if any(x.dtype.kind == "f" and np.isnan(x).any() for x in values) or not values[0].size:
            continue
        if primitive.saved_name == "Where" and not values[0].ndim:  # TensorFlow has no such kernel
            continue
        is_dilated = "Backprop" in primitive.saved_name and primitive.sliding.dilations != (1, 1)
        if is_dilated and request.node.get_closest_marker("oracle"):  # nor this one, on a CPU
            continue
        with hr.Graph().as_default() as graph, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            inputs = [hr.constant(x) for x in values]
            build = lambda: list(graph_of([]).add_op(primitive, inputs).outputs)  # noqa: B023, E731
            ys = [*build(), *hr.cond(hr.placeholder_with_default(True, []), build, build, True)]
            names = [hr.identity(y, f"y{n}").name for n, y in enumerate(ys)]
            if "y0" not in [x.name for x in graph.as_graph_def().node]:
                assert primitive.saved_name == "GatherGrad"
                continue
            path = hr.train.write_graph(
                graph, tmp_path, f"{len(jobs)}-{primitive.saved_name}.pb", False
            )
            jobs.append(("GraphDef", path, [(names, {})]))
            expected.append(open_session("numpy").run(names))
    for job, (found,), wanted in zip(jobs, reader(*jobs), expected, strict=True):
        for pair in zip(found, wanted, strict=True):
            close(*map(np.asarray, pair), job[1])


def test_a_frozen_graph_gives_our_values(reader, tmp_path):
    jobs, expected = [], []
    for name in sorted(models.MODELS.keys() - {"cnn", "averaged"}):  # their logits need writes
        with hr.Graph().as_default():
            session = trained(name)
            frozen = tf.graph_util.convert_variables_to_constants(
                session, session.graph_def, ["logits"]
            )
            assert not [x for x in frozen.node if "Var" in x.op]
            feeds = {
                k: x for k, x in models.feeds(1).items() if k[:-2] in [x.name for x in frozen.node]
            }
            expected += [session.run("logits:0", feeds)] * 2
            for kind, ending in (("text", "pbtxt"), ("GraphDef", "pb")):
                path = tf.train.write_graph(frozen, tmp_path, f"{name}.{ending}", kind == "text")
                jobs.append((kind, path, [("logits:0", feeds)]))
    for (found,), wanted in zip(reader(*jobs), expected, strict=True):
        close(found, wanted)


def test_a_saved_model_serves_and_a_checkpoint_trains_on(reader, tmp_path):
    session = trained("mlp")
    x, y = map(session.graph.get_tensor_by_name, ("x:0", "logits:0"))
    tf.saved_model.simple_save(session, tmp_path / "served", {"rows": x}, {"scores": y})
    prefix = tf.train.Saver(format="tensorflow").save(session, tmp_path / "model", 3)
    values = session.run({x.op.name: x for x in hr.global_variables()})
    runs = [(["loss:0", "train"], models.feeds(n)) for n in models.AFTER]
    stored, served, *resumed = reader(
        ("checkpoint", tmp_path, None),
        ("eager", tmp_path / "served", {"rows": models.feeds(0)["x:0"]}),
        ("SavedModel", tmp_path / "served", runs),
        ("meta", prefix, runs),
    )
    np.testing.assert_equal(stored, values)
    close(served["scores"], session.run(y, models.feeds(0)))
    losses = np.array(models.train(session, models.AFTER))
    for found in resumed:
        close(np.array([loss for loss, _ in found]), losses)


def test_a_branch_that_writes_is_served_but_not_frozen(reader, tmp_path):
    session = trained("cnn")
    with pytest.raises(ValueError, match="writes to the variable"):
        hr.graph_util.convert_variables_to_constants(session, session.graph_def, ["logits"])
    x, y = map(session.graph.get_tensor_by_name, ("x:0", "logits:0"))
    with pytest.warns(UserWarning, match=r"left out of the GraphDef.*gradient"):
        hr.saved_model.simple_save(session, tmp_path / "served", {"x": x}, {"y": y})
    runs = [("logits:0", models.feeds(0, training=flag)) for flag in (True, False)]
    (found,) = reader(("SavedModel", tmp_path / "served", runs))
    close(np.array(found), np.array([session.run(*run) for run in runs]))
    pytest.raises(
        AssertionError, hr.saved_model.simple_save, session, tmp_path / "served", {"x": x}, {"y": y}
    )


def test_random_values_have_their_distribution(reader, tmp_path, graph):
    hr.identity(hr.random_normal([4000], 3, 2) + hr.placeholder_with_default(0.0, []), "y")
    ((found,),) = reader(
        ("GraphDef", hr.train.write_graph(graph, tmp_path, "a.pb", False), [("y:0", {})])
    )
    assert abs(found.mean() - 3) < 0.2 and abs(found.std() - 2) < 0.2


def test_what_cannot_be_written_is_named(graph):
    x = hr.placeholder(hr.float32, [2])
    hr.identity(hr.py_func(np.sin, [x], hr.float32), "y")
    with pytest.raises(hr.errors.UnimplementedError, match="PyFunc"):
        hr.graph_util.convert_variables_to_constants(hr.Session(), graph.as_graph_def(), ["y"])
    with pytest.warns(UserWarning, match=r"2 ops are left out.*PyFunc"):
        assert [node.op for node in graph.as_graph_def().node] == ["Placeholder"]
    pytest.raises(ValueError, hr.graph_util.extract_sub_graph, graph.as_graph_def(), ["y:0"])


def test_an_edited_graph_def_is_frozen_as_edited(graph):
    y = hr.add(hr.Variable(3.0), 2.0, "y")
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    graph_def = graph.as_graph_def()
    assert isinstance(graph_def, hr.GraphDef) and graph_def.get_operation_by_name("y") is y.op
    next(x for x in graph_def.node if x.name == "y").op = "Mul"
    frozen = hr.graph_util.convert_variables_to_constants(session, graph_def, ["y"])
    assert session.run(
        hr.import_graph_def(tf.graph_util.remove_training_nodes(frozen), None, ["y:0"])
    ) == [6]


@pytest.mark.parametrize("name", ["cnn", "rnn", "embedding"])
def test_our_own_meta_file_trains_on_bit_for_bit(name, tmp_path):
    hr.add_to_collection("width", 5)
    session = trained(name)
    prefix = hr.train.Saver().save(session, tmp_path / "model")
    with hr.Graph().as_default():
        hr.train.import_meta_graph(f"{prefix}.meta").restore(again := open_session("numpy"), prefix)
        assert hr.get_collection("width") == [5] and hr.trainable_variables()
        assert b"seen" in again.run(hr.summary.merge_all(), models.feeds(0))
        assert models.train(again, models.AFTER) == models.train(session, models.AFTER)


def test_an_input_pipeline_in_a_meta_file_is_fed_or_replaced(tmp_path):
    x = (
        hr.data.Dataset.from_tensor_slices(["1", "2"])
        .map(hr.strings.to_number)
        .make_one_shot_iterator()
        .get_next()
    )
    hr.multiply(x, hr.Variable(3.0), "y")
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    prefix = hr.train.Saver().save(session, tmp_path / "model")
    with hr.Graph().as_default():
        for scope, replaced in (("fed", {}), ("mapped", {x.name: hr.constant(5.0)})):
            saver = hr.train.import_meta_graph(
                f"{prefix}.meta", import_scope=scope, input_map=replaced
            )
            saver.restore(session := open_session("numpy"), prefix)
            assert session.run(f"{scope}/y:0", {} if replaced else {f"fed/{x.name}": 5}) == 15
        with pytest.raises(
            hr.errors.InvalidArgumentError, match=r"IteratorGetNext.*feed its results"
        ):
            session.run(f"fed/{x.name}")


def test_a_graph_and_a_checkpoint_are_frozen_from_their_files(tmp_path):
    session, feeds = trained("mlp"), models.feeds(0)
    paths = tf.train.write_graph(session.graph_def, tmp_path, "graph.pbtxt"), tmp_path / "frozen.pb"
    prefix, expected = (
        tf.train.Saver().save(session, tmp_path / "model"),
        session.run("logits:0", feeds),
    )
    tf.python.tools.freeze_graph.freeze_graph(
        paths[0], "", False, prefix, "logits", "", "", paths[1], True, ""
    )
    text = tf.train.export_meta_graph(tmp_path / "text.meta", as_text=True)
    for source in (text, tmp_path / "text.meta"):
        with hr.Graph().as_default():
            tf.train.import_meta_graph(source).restore(again := open_session("numpy"), prefix)
            close(again.run("logits:0", feeds), expected)
    with hr.Graph().as_default():
        close(hr.load(paths[1]).run({"x": feeds["x:0"]})["logits"], expected)


def test_the_commands_take_a_checkpoint(tmp_path, capsys):
    from headrace.__main__ import main

    x = hr.placeholder(hr.float32, [None, 2], "x")
    hr.train.AdamOptimizer().minimize(hr.multiply(x, weight := hr.Variable(1.0, name="w"), "y"))
    (session := open_session("numpy")).run(hr.global_variables_initializer())
    weight.load(3, session)
    prefix = hr.train.Saver().save(session, tmp_path / "run" / "model")
    for path in (prefix, f"{prefix}.safetensors", tmp_path / "run"):
        assert not main(["inspect", str(path)]) and "w (float32) []" in capsys.readouterr().out
        with hr.Graph().as_default():
            assert not main(["convert", str(path), str(tmp_path / "model")])
        with hr.Graph().as_default():
            assert hr.load(tmp_path / "model").run({"x": [[1, 2]]})["y"].tolist() == [[3, 6]]
