"""Importing the graphs that real TensorFlow wrote, and graphs that are wrong."""

import numpy as np
import pytest
from google.protobuf import text_format

import headrace as hr
import headrace.compat.v1 as tf
from tests.oracle.files import graphs, models
from tests.support import open_session

FEEDS = {f"{name}:0": value for name, value in graphs.FEEDS.items()}
with hr.Graph().as_default():
    CASES = list(graphs.cases(tf, None, tf.ones([3, 4]), None))
QUICK = ("losses", "nested maps", "loop in cond")


def close(actual, expected, message=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), message
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * scale, err_msg=message)


def read(path):
    return hr.GraphDef.FromString(path.read_bytes())


def parsed(text):
    return text_format.Parse(text, hr.GraphDef())


def node(name, op, *inputs, attrs=""):
    return f'node {{ name: "{name}" op: "{op}" input: {list(inputs)} {attrs} }}\n'


X = node("x", "Placeholder", attrs='attr { key: "dtype" value { type: DT_FLOAT } }')


@pytest.mark.parametrize("style", ["old", "new"])
@pytest.mark.parametrize(
    ("case", "tier"),
    [
        *[(case, "numpy") for case in CASES],
        *[pytest.param(x, "native", marks=() if x in QUICK else pytest.mark.slow) for x in CASES],
    ],
)
def test_values_and_gradients_are_tensorflows(files, style, case, tier):
    hr.import_graph_def(read(files / style / "graphs" / f"{case}.pb"), name="")
    expected = np.load(files / style / "graphs" / f"{case}.npz")
    found = open_session(tier).run({name: f"{name}:0" for name in expected}, FEEDS)
    for name in expected:
        close(np.asarray(found[name]), expected[name], name)


@pytest.mark.parametrize("path", ["old/mlp/frozen.pb", "new/mlp/frozen.pbtxt", "old/rnn/frozen.pb"])
def test_a_frozen_graph_is_a_model(files, path):
    model, feeds = hr.load(files / path), models.feeds(0)
    assert list(model.outputs) == ["logits"]
    found = model.run({name: feeds[f"{name}:0"] for name in model.inputs})
    close(found["logits"], np.load((files / path).with_name("expected.npz"))["logits"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(files, tmp_path, encoding):
    text = (files / "old/mlp/frozen.pbtxt").read_text()
    (path := tmp_path / "GRAPH.PBTXT").write_text(f"\n# mine\n{text}\n\n", encoding, newline="\r\n")
    found = hr.load(path).run({"x": models.feeds(0)["x:0"]})
    close(found["logits"], np.load(files / "old/mlp/expected.npz")["logits"])


def test_names_types_and_shapes_stay(files, graph):
    graph_def = read(files / "old/mlp/frozen.pb")
    for scope in ("import", "import_1"):
        assert hr.import_graph_def(graph_def) is None
        for each in graph_def.node:
            graph.get_operation_by_name(f"{scope}/{each.name}")
    assert graph.get_operation_by_name("import/Relu").type == "Relu"
    assert graph.get_tensor_by_name("import/logits:0").shape.as_list() == [None, 3]


def test_inputs_can_be_replaced_and_results_differentiated(files):
    x = hr.Variable(models.feeds(0)["x:0"])
    y, op = hr.import_graph_def(
        read(files / "old/rnn/frozen.pb"),
        {"x": x, "lengths:0": models.feeds(0)["lengths:0"]},
        ["logits:0", "logits"],
    )
    assert op is y.op
    loss = hr.reduce_sum(y**2)
    train = hr.train.GradientDescentOptimizer(0.05).minimize(loss)
    session = open_session("numpy")
    session.run(x.initializer)
    close(session.run(y), np.load(files / "old/rnn/expected.npz")["logits"])
    first, second = (session.run([loss, train])[0] for _ in range(2))
    assert second < first


def test_any_result_of_an_op_can_be_fed(files):
    graph_def = read(files / "old/graphs/losses.pb")
    hr.import_graph_def(graph_def, name="")
    name = next(x.name for x in graph_def.node if x.op == "SparseSoftmaxCrossEntropyWithLogits")
    assert open_session("numpy").run("y1:0", {f"{name}:0": [1, 2, 3]}).tolist() == [1, 2, 3]


def test_control_edges_hold(files):
    hr.import_graph_def(read(files / "old/graphs/checked.pb"), name="")
    with pytest.raises(hr.errors.InvalidArgumentError, match="Condition x < y"):
        open_session("numpy").run("y0:0", {"m:0": np.ones((1, 4))})


def test_a_gradient_sees_the_random_values_of_its_branch():
    def typed(name, op, *inputs):
        return node(name, op, *inputs, attrs='attr { key: "dtype" value { type: DT_FLOAT } }')

    text = X + node("p", "Placeholder", attrs='attr { key: "dtype" value { type: DT_BOOL } }')
    text += node("in", "Switch", "x", "p") + node("shape", "Shape", "in:1")
    text += typed("noise", "RandomUniform", "shape") + node("y", "Merge", "in", "noise")
    text += node("back", "Switch", "y", "p") + node("gap", "Sub", "back:1", "noise")
    hr.import_graph_def(parsed(text + node("z", "Merge", "back", "gap")), name="")
    y, z = open_session("numpy").run(["y:0", "z:0"], {"x:0": np.ones(9), "p:0": True})
    assert len(set(y)) == 9 and not z.any()


def test_one_error_names_all_unsupported_ops_and_nothing_is_added(graph):
    text = X + node("a", "Cholesky", "x") + node("b", "Mystery", "a") + node("c", "Relu", "b")
    text += node("d", "Relu", "x", attrs='attr { key: "novel" value { b: true } }')
    text += node("e", "Placeholder", attrs='attr { key: "dtype" value { type: DT_QINT8 } }')
    with pytest.raises(hr.errors.UnimplementedError) as caught:
        hr.import_graph_def(parsed(text))
    assert all(x in str(caught.value) for x in ("Cholesky", "Mystery", "novel", "qint8"))
    assert not graph.get_operations()


def test_a_graph_touches_no_file_and_runs_no_python(tmp_path):
    def text(name, value):
        tensor = f'tensor {{ dtype: DT_STRING string_val: "{value}" }}'
        return node(name, "Const", attrs=f'attr {{ key: "value" value {{ {tensor} }} }}')

    results = 'attr { key: "Tout" value { list { type: DT_FLOAT } } }'
    nodes = text("path", tmp_path / "victim") + node("write", "WriteFile", "path", "path")
    nodes += node("call", "PyFunc", attrs=results) + node("y", "Neg", "call")
    hr.import_graph_def(parsed(nodes), name="")
    session = open_session("numpy")
    for fetch, kind in (("write", "WriteFile"), ("y:0", "PyFunc")):
        with pytest.raises(hr.errors.InvalidArgumentError, match=f"stands for a {kind}"):
            session.run(fetch)
    assert session.run("y:0", {"call:0": 2}) == -2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (X + X, "two nodes are named 'x'"),
        (node("y", "Neg", "x"), "has no 'x'"),
        (node("a", "Neg", "b") + node("b", "Neg", "a"), "cycle"),
        (X + node("y", "AddV2", "x") + node("z", "MatMul", "y"), "the MatMul node 'z' is invalid"),
        (X + node("e", "Enter", "x") + node("y", "Exit", "x"), "no part of a loop"),
        (X + node("s", "Switch", "x", "x") + node("y", "Merge", "s", "x"), "two sides"),
    ],
)
def test_a_malformed_graph_is_refused(text, problem):
    with pytest.raises(hr.errors.InvalidArgumentError, match=problem):
        hr.import_graph_def(parsed(text))


@pytest.mark.parametrize("arguments", [({"nothing": 1.0},), (None, ["nothing:0"]), (None, ["x:3"])])
def test_an_unknown_name_is_refused(arguments, graph):
    pytest.raises(ValueError, hr.import_graph_def, parsed(X), *arguments)
    assert not graph.get_operations()


@pytest.mark.parametrize("calls", [1, 2])
def test_functions_that_never_end_or_double_are_refused_at_once(calls):
    def function(number):
        callee = f"f{(number + 1) % 30}"
        inner = "".join(
            node(f"c{n}", callee, "a").replace("node", "node_def") for n in range(calls)
        )
        signature = f'signature {{ name: "f{number}" input_arg {{ name: "a" type: DT_FLOAT }} }}'
        return f"function {{ {signature} {'' if number == 29 and calls == 2 else inner} }}"

    text = X + node("y", "f0", "x") + f"library {{ {' '.join(map(function, range(30)))} }}"
    with pytest.raises(hr.errors.InvalidArgumentError, match="past the limit"):
        hr.import_graph_def(parsed(text))


def test_a_huge_constant_costs_nothing_until_it_is_used():
    tensor = (
        "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } float_val: [1, 2] }"
    )
    text = node("c", "Const", attrs=f'attr {{ key: "value" value {{ {tensor} }} }}')
    assert hr.import_graph_def(parsed(text), None, ["c:0"])[0].shape == [10**12]


def test_a_deep_graph_needs_no_recursion():
    names = ["x", *[f"n{n}" for n in range(3000)]]
    chain = [node(b, "Neg", a) for a, b in zip(names, names[1:], strict=False)]  # noqa: RUF007
    hr.import_graph_def(parsed("".join(chain[::-1]) + X), name="")
    assert open_session("numpy").run("n2999:0", {"x:0": 3}) == 3
