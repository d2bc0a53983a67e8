"""`save` and `load`."""

import copy
import json
import os
import shutil

import numpy as np
import pytest

import headrace as hr
from headrace._models import attributes, saving
from headrace._src.graph.primitive import EXAMPLES, OPS, primitive
from tests.support import ROOT, floats, initialized, open_session
from tests.support.cases import build, operand_values
from tests.support.models import MODELS, training

FORMATS = ROOT / "tests" / "formats"


def loaded(path, **options):
    with hr.Graph().as_default():
        return hr.load(path, **options)


def whole_model():
    """It has a variable, a claim, control edges, functions, loops and their gradients."""
    x, w = floats([None, 2], "x"), hr.get_variable("w", initializer=hr.eye(2) * 0.5)
    calls = hr.Variable(0, False, name="calls")
    slope = hr.function(lambda h, dy: dy * 3).get_concrete_function(x, x)
    steep = hr.function(lambda h: hr.tanh(h), func_name="steep", grad_func=slope)
    looped = hr.while_loop(lambda n, h: n < 2, lambda n, h: (n + 1, hr.sin(h @ w)), [0, x])[1]
    chosen = hr.cond(hr.reduce_sum(x) > 0, lambda: looped * 2, lambda: -looped)
    with hr.control_dependencies([calls.assign_add(1)]), hr.device("/gpu:0"):
        y = hr.identity(steep(hr.scan(hr.add, chosen)), "y")
    y.set_shape([None, 2])
    y.op.set_attr("_note", {"by": ("me", b"\xff", 2**60, np.inf)})
    train = hr.train.MomentumOptimizer(0.1, 0.5).minimize(hr.reduce_sum(y**2), name="train")
    return x, y, train


def outline(graph):
    return [
        (op.name, op.node_def.input, op.device, [y.spec.shape for y in op.outputs], op._extra_attrs)
        for op in graph.get_operations()
    ]


@pytest.fixture
def saved(tmp_path):
    x, y, train = whole_model()
    with open_session("numpy") as session:
        session.run(hr.global_variables_initializer())
        session.run(train, {x: [[1, 2]]})
        hr.save(
            tmp_path / "modèle 1", {"x": x}, {"y": y}, session, signatures={"train": (x, train)}
        )
    return tmp_path / "modèle 1"


def test_a_graph_comes_back_whole_and_goes_on_training(session, graph, tmp_path):
    x, y, train = whole_model()
    value = [[1, 2], [-1, 0.5]]
    session.run(hr.global_variables_initializer())
    session.run(train, {x: value})
    before = outline(graph)
    hr.save(tmp_path, x, y, session, signatures={"train": (x, train)})
    assert outline(graph) == before
    with hr.Graph().as_default() as other, hr.Session() as theirs:
        model = hr.load(tmp_path)
        changed = {ours[0] for ours, its in zip(before, outline(other), strict=True) if ours != its}
        assert changed <= {v.initial_value.op.name for v in model.variables}
        assert other.functions.keys() == graph.functions.keys()
        assert [v.name for v in hr.trainable_variables()] == ["w:0"]
        theirs.run(hr.global_variables_initializer())
        session.run(train, {x: value})
        theirs.run(model.signatures["train"].outputs, {model.inputs["x"]: value})
        np.testing.assert_array_equal(
            model.run({"x": value}, theirs)["y"], session.run(y, {x: value})
        )
        assert theirs.run("calls:0") == 3
        slope = theirs.run(hr.gradients(model.outputs["y"], model.inputs["x"]), {"x:0": value})
    np.testing.assert_array_equal(slope, session.run(hr.gradients(y, x), {x: value}))


@pytest.mark.parametrize("model", MODELS)
def test_a_training_step_is_the_same_after_loading(model, tmp_path):
    (loss, train), feeds = training(model)
    batch, session = feeds(np.random.default_rng(0)), open_session("numpy")
    session.run(hr.global_variables_initializer())
    hr.save(tmp_path, list(batch), {"loss": loss, "train": train}, session)
    again, named = loaded(tmp_path), {x.op.name: value for x, value in batch.items()}
    theirs = again.session(device="cpu", compile="never")
    for _ in range(3):
        assert again.run(named, theirs)["loss"] == session.run([loss, train], batch)[0]


def test_every_op_is_saved(tmp_path):
    outputs, feeds = [], {}
    for op, case in EXAMPLES:
        ys, fed = build(op, operand_values(case, case.dtypes[0]))
        outputs, feeds = outputs + ys, feeds | fed
    hr.save(tmp_path, list(feeds), outputs)
    model = loaded(tmp_path)
    found = model.run(
        {x.op.name: value for x, value in feeds.items()}, model.session(compile="never")
    )
    np.testing.assert_equal(list(found.values()), hr.Session(compile="never").run(outputs, feeds))


def test_a_model_of_format_1_opens():
    model = loaded(FORMATS / "model-1")
    expected = json.loads((FORMATS / "model-1" / "expected.json").read_text())
    session = model.session()
    for wanted in expected["y after each step"]:
        np.testing.assert_allclose(model.run({"x": expected["x"]}, session)["y"], wanted, 1e-5)
        session.run(model.signatures["train"].outputs, {model.inputs["x"]: expected["x"]})


def test_every_op_type_and_attribute_of_format_1_is_still_known():
    """Renaming one needs a migration. A new attribute needs a default."""
    released = json.loads((FORMATS / "model-1" / "op-types.json").read_text())
    for name, fields in released.items():
        kind = OPS[name]
        known = attributes.attribute_types(kind)
        assert set(fields) <= set(known) and all(hasattr(kind, x) for x in set(known) - set(fields))


def test_a_renamed_class_keeps_its_saved_name(monkeypatch):
    former = OPS["Transpose"]
    with pytest.raises(ValueError, match="already an op named 'Transpose'"):
        primitive(saved_as="Transpose")(type("Twin", (former,), {}))
    monkeypatch.delitem(OPS, "Transpose")

    @primitive(saved_as="Transpose")
    class Permute(former):
        pass

    record = attributes.encode_primitive(former((1, 0)), None)
    op = attributes.decode_primitive(record, None)
    assert isinstance(op, Permute) and op.type == record["type"] == "Transpose"
    assert attributes.encode_primitive(op, None) == record


def test_a_model_loads_twice_into_a_used_graph_and_resaves(saved, tmp_path):
    first, second = hr.load(saved), hr.load(saved, name="second")
    assert second.outputs["y"].name == "second/y:0" and first.variables[0].name == "w_1:0"
    wanted = first.run({"x": [[1, 2]]})
    hr.save(tmp_path / "again", second.inputs, second.outputs, second.session())
    np.testing.assert_array_equal(loaded(tmp_path / "again").run({"x": [[1, 2]]})["y"], wanted["y"])


def test_the_interpreter_opens_it(saved):
    runner = hr.lite.Interpreter(model_path=saved).get_signature_runner()
    x = np.float32([[1, 2], [3, 4]])
    np.testing.assert_allclose(runner(x=x)["y"], loaded(saved).run({"x": x})["y"], 1e-5)


def test_python_code_is_refused_or_left_out_with_a_warning(tmp_path):
    x = floats([])
    called = hr.py_func(np.sin, [x], hr.float32) + 1
    with pytest.raises(hr.errors.UnimplementedError, match="PyFunc"):
        hr.save(tmp_path / "model", x, called)
    assert not os.listdir(tmp_path)
    y = hr.function(lambda h: h * 2, python_grad_func=lambda op, dy: dy)(x)
    with pytest.warns(UserWarning, match="2 ops that need Python code"):
        hr.save(tmp_path, {"x": x}, {"y": y})
    model = loaded(tmp_path)
    assert model.run({"x": 2}) == {"y": 4}
    with pytest.raises(LookupError, match="was Python code"):
        hr.gradients(model.outputs["y"], model.inputs["x"])


def test_what_is_missing_is_named(tmp_path):
    x, z = floats([], "x"), floats([], "z")
    y = x * hr.Variable(1.0, name="w")
    pytest.raises(ValueError, hr.save, tmp_path, x, x + z).match("also need 'z'")
    pytest.raises(hr.errors.FailedPreconditionError, hr.save, tmp_path, x, y).match(
        "'w'.*pass the session"
    )
    pytest.raises(hr.errors.FailedPreconditionError, hr.save, tmp_path, x, y, hr.Session()).match(
        "initialise"
    )
    pytest.raises(hr.errors.NotFoundError, hr.load, tmp_path).match("no saved model")
    (tmp_path / "model.json").write_text('{"mine": 1}')
    pytest.raises(FileExistsError, hr.save, tmp_path, x, x * 2)


@pytest.mark.parametrize("failing", [1, 2, None])
def test_overwriting_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, failing):
    session, replace, count = open_session("numpy"), os.replace, iter(range(1, 9))
    w = initialized(session, 1.0)
    hr.save(tmp_path, [], {"w": w}, session)
    session.run(w.assign(2.0))
    monkeypatch.setattr(
        os, "replace", lambda *paths: 1 / (next(count) != failing) and replace(*paths)
    )
    if failing:
        pytest.raises(ZeroDivisionError, hr.save, tmp_path, [], {"w": w}, session)
    else:
        hr.save(tmp_path, [], {"w": w}, session)
        assert len(os.listdir(tmp_path)) == 2
    assert loaded(tmp_path).run({}) == {"w": 1 if failing else 2}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_description_that_an_editor_has_saved_opens(saved, encoding):
    wanted, path = loaded(saved).run({"x": [[1, 2]]}), saved / "model.json"
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    np.testing.assert_equal(loaded(saved).run({"x": [[1, 2]]}), wanted)


def op_named(description, name):
    return next(op for op in description["ops"] if op["name"] == name)


def doubling_calls(description):
    body = [{"name": "a", "type": "Placeholder", "attrs": {"dtype": {"dtype": "float32"}}}]
    for _ in range(30):
        call = {"type": "Call", "attrs": {"f": {"function": len(description["functions"]) - 1}}}
        description["bodies"].append([*body, {"name": "b", **call}, {"name": "c", **call}])
        description["functions"].append({"body": len(description["bodies"]) - 1})


DAMAGE = {
    "needs a newer headrace": lambda d: d.update(version=saving.VERSION + 1),
    "not a headrace model": lambda d: d.pop("format"),
    "in its own folder": lambda d: d.update(weights="../" + d["weights"]),
    "a cycle through": lambda d: op_named(d, "x").update(after=["y"]),
    "index in 'x:7' is out of range": lambda d: op_named(d, "y").update(inputs=["x:7"]),
    "body index 99 is out of range": lambda d: d["functions"][0].update(body=99),
    "no op type 'PyFunc'": lambda d: op_named(d, "y").update(type="PyFunc"),
    "cannot have shape": lambda d: op_named(d, "x")["attrs"].update(shape=["1); exit(1"]),
    "past the limit": doubling_calls,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_description_names_its_cause_and_leaves_the_graph_alone(saved, graph, cause):
    description = json.loads((saved / "model.json").read_text())
    DAMAGE[cause](description)
    (saved / "model.json").write_text(json.dumps(description))
    before = outline(graph), hr.global_variables(), len(graph.digraph)
    with pytest.raises(hr.errors.OpError, match=cause):
        hr.load(saved)
    assert (outline(graph), hr.global_variables(), len(graph.digraph)) == before


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_truncated_file_is_data_loss(saved, pattern):
    (path,) = saved.glob(pattern)
    os.truncate(path, path.stat().st_size - 5)
    pytest.raises(hr.errors.DataLossError, hr.load, saved).match("truncated|damaged")


JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    10**30,
    0.5,
    "",
    "x:0",
    "y",
    [],
    [[]],
    [-1],
    {},
    {"dtype": "tape"},
]


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] if n > 0 else []) for n in range(6)]
)
def test_random_damage_loads_or_is_an_op_error(tmp_path, seed):
    shutil.copytree(FORMATS / "model-1", tmp_path, dirs_exist_ok=True)
    original, random = (
        json.loads((tmp_path / "model.json").read_text()),
        np.random.default_rng(seed),
    )
    refused = 0
    for _ in range(150):
        places = [([description := copy.deepcopy(original)], 0)]
        for holder, key in places:
            if isinstance(inner := holder[key], list | dict):
                places += [
                    (inner, child)
                    for child in (inner if isinstance(inner, dict) else range(len(inner)))
                ]
        (holder, key), (donor, other) = (places[n] for n in random.integers(1, len(places), size=2))
        holder[key] = copy.deepcopy(
            [JUNK[random.integers(len(JUNK))], donor[other]][random.integers(2)]
        )
        if random.random() < 0.2:
            del holder[key]
        (tmp_path / "model.json").write_text(json.dumps(description))
        try:
            loaded(tmp_path)
        except hr.errors.OpError:
            refused += 1
    assert refused > 75
