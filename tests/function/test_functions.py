"""Converting graphs to functions, the library, calls and the decorator."""

import re

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session, python

Invalid = hr.errors.InvalidArgumentError


def make(build=lambda x: x * x, name="f", shape=None, **options):
    """A function of one float, from a graph of its own."""
    with hr.Graph().as_default() as graph:
        x = floats(shape, "x")
        return hr.graph_to_function(graph, name, [x], [hr.identity(build(x), "y")], **options)


def test_conversion_copies_and_leaves_the_graph_alone(graph, session):
    x = floats(name="x")
    y = hr.negative(x, name="y")
    version = graph.version
    function = hr.graph_to_function(graph, "f", [x], [y], description="minus")
    assert (graph.version, len(graph.functions), function.description) == (version, 0, "minus")
    y.op.update_input(0, hr.constant(9.0))
    assert session.run(function(2.0)) == -2


def test_opers_chooses_the_body(graph, session):
    x = floats(name="x")
    middle = hr.negative(x, name="middle")
    y, _ = hr.exp(middle, name="y"), hr.constant(1, name="unused")

    def body(inputs, outputs, opers):
        return [
            op.name
            for op in hr.graph_to_function(graph, "f", inputs, outputs, opers=opers).operations
        ]

    assert body([x], [], None) == ["middle", "y", "unused"]
    assert body([x], [x], []) == []
    both = hr.graph_to_function(graph, "g", [x, middle], [y, middle, y], opers=[y.op, middle.op])
    assert session.run(both(5.0, 0.0)) == (1, 0, 1)
    assert session.run(hr.graph_to_function(graph, "nothing", [], [], opers=[])()) is None


def test_default_names(graph):
    inputs = [floats(name=name) for name in ("feed", "1st/In-put", "42")]
    gates = [hr.no_op(name="z"), hr.no_op(name="a")]
    with hr.control_dependencies(gates):
        y = hr.split(inputs[0], 2, name="Scope/Split")[1]
    function = hr.graph_to_function(graph, "f", inputs, [inputs[0], y, y])
    assert function.output_names == ["feed", "scope_split", "scope_split_0"]
    assert function.input_names == ["feed_0", "st_in_put", "unknown"]
    assert function.nodes[-1][:3] == ("Scope/Split", "Split", ("feed_0", "^a", "^z"))
    assert function.returns == {
        "feed": "feed_0",
        "scope_split": "Scope/Split:output:1",
        "scope_split_0": "Scope/Split:output:1",
    }


def test_explicit_output_names_displace_others_and_are_checked():
    function = make(output_names=["x"])
    assert (function.output_names, function.input_names) == (["x"], ["x_0"])
    pytest.raises(Invalid, make, output_names=["Upper"])
    for name in ("", "has space", "1st"):
        pytest.raises(Invalid, make, name=name)


def test_a_control_edge_may_come_from_an_inputs_producer(graph, session):
    x = floats()
    x.op.set_attr("_role", "input")
    with hr.control_dependencies([x]):
        y = hr.constant(3)
    function = hr.graph_to_function(graph, "f", [x], [y])
    assert session.run(function(0.0)) == 3 and function.inputs[0].op.get_attr("_role") == "input"


def test_conversion_errors_name_the_function_and_the_culprit(graph):
    x, gate = floats(name="x"), hr.no_op(name="gate")
    half, _ = hr.split(x, 2, name="half")
    y = hr.negative(x, name="y")
    with hr.control_dependencies([gate]):
        gated = hr.exp(x, name="gated")
    with hr.Graph().as_default():
        foreign = floats(name="foreign")
    for inputs, outputs, options, culprit in [
        ([x, x], [y], {}, "x:0"),
        ([half], [y], {}, "half"),
        ([None], [y], {}, "input 0"),
        ([x], [y, None], {}, "output 1"),
        ([foreign], [y], {}, "foreign"),
        ([x], [foreign], {}, "foreign"),
        ([], [y], {"opers": [y.op]}, "x:0"),
        ([x], [gated], {"opers": [gated.op]}, "gate"),
        ([x], [y], {"opers": []}, "y:0"),
        ([x], [y, y], {"output_names": ["a", "a"]}, "'a'"),
        ([x], [y], {"output_names": ["a", "b"]}, "1 outputs"),
        ([x], [y], {"control_outputs": [gate, gate]}, "gate"),
        ([x], [y], {"control_outputs": [gate], "opers": [y.op]}, "gate"),
        ([x], [y], {"control_outputs": [gate], "control_output_names": [""]}, "empty"),
        ([x], [y], {"control_outputs": [gate], "control_output_names": []}, "1 control"),
    ]:
        with pytest.raises(Invalid, match=f"'MyFn'.*{culprit}"):
            hr.graph_to_function(graph, "MyFn", inputs, outputs, **options)
    pytest.raises(
        hr.errors.OutOfRangeError, hr.graph_to_function, graph, "f", [x], [hr.Tensor(y.op, 3)]
    )


def test_a_placeholder_left_in_the_body_fails_only_a_call_that_needs_it(session):
    assert session.run(make(lambda x: [floats(), x][1])(1.0)) == 1
    pytest.raises(Invalid, session.run, make(lambda x: x + floats(), "g")(1.0))


def hashed(*args, **options):
    return make(*args, append_hash_to_fn_name=True, **options).name


def test_the_hash_is_the_same_in_every_process():
    script = """
import headrace as hr
from tests.function.test_functions import hashed
print(hashed(lambda x: hr.cond(x > 0, lambda: hr.function(hr.sin)(x), lambda: x * [1.5, 2])))
"""
    names = {python("-c", script, PYTHONHASHSEED=seed).stdout for seed in "12"}
    assert len(names) == 1 and re.fullmatch(r"f_[A-Za-z0-9]{11}\n", names.pop())


def noted(name, value):
    def build(x):
        y = x * x
        y.op.set_device(value) if name == "device" else y.op.set_attr(name, value)
        return y

    return build


def test_the_hash_covers_what_changes_behaviour_and_nothing_else(graph):
    def twins(order):
        return lambda x: [[hr.constant(1, name=name) for name in order], x][1]

    assert hashed(name="f")[1:] == hashed(name="g")[1:] == hashed(noted("_private", 1))[1:]
    assert hashed(twins("ab")) == hashed(twins("ba"))
    different = [
        hashed(),
        hashed(lambda x: hr.add(x, x, "mul")),
        hashed(lambda x: hr.multiply(x, x, "other")),
        hashed(lambda x: x * np.arange(5000.0)),
        hashed(lambda x: x * (np.arange(5000.0) % 4999)),
        hashed(twins("a")),
        hashed(noted("public", 1)),
        hashed(noted("device", "/cpu:0")),
        hashed(shape=[2]),
        hashed(description="text"),
        hashed(output_names=["z"]),
    ]
    op = hr.no_op()
    for effects in ([], [op]):
        different.append(
            hr.graph_to_function(
                graph, "f", [], [], control_outputs=effects, append_hash_to_fn_name=True
            ).name
        )
    assert len(set(different)) == len(different)


def test_the_library_holds_copies_and_refuses_clashes(graph):
    function = make()
    graph.add_function(function)
    graph.add_function(make())
    function.set_attr("note", [1])
    assert (list(graph.functions), function.name, function.get_attr("note")) == (["f"], "f", (1,))
    pytest.raises(Invalid, graph.functions["f"].get_attr, "note")
    for clash in (
        function,
        make(description="other"),
        make(hr.exp),
        make(name="MatMul"),
        make(name="Add"),
        None,
    ):
        pytest.raises(Invalid, graph.add_function, clash)
    graph.remove_function("f")
    assert len(graph.functions) == 0


def slope_function(name, factor):
    with hr.Graph().as_default() as graph:
        x, dy = floats(), floats()
        return hr.graph_to_function(graph, name, [x, dy], [x * dy * factor])


def test_a_linked_gradient_is_used_and_kept(graph, session):
    f, g, slope, x = make(), make(hr.exp, "g"), slope_function("slope", 10), floats([])
    late = g(x)
    graph.add_function(f, slope)
    graph.add_function(f)
    graph.add_function(g, slope)
    assert session.run([hr.gradients(y * 3, x)[0] for y in (f(x), late)], {x: 2}) == [60, 60]
    with pytest.raises(Invalid):
        graph.add_function(f, slope_function("other", 1))
    assert set(graph.functions) == {"f", "g", "slope"}


def test_a_failed_addition_adds_nothing(graph):
    graph.add_function(make(name="inner"))
    helper, clashing = make(name="helper"), make(hr.exp, "inner")
    pytest.raises(Invalid, graph.add_function, make(lambda x: helper(clashing(x)), "outer"))
    pytest.raises(ValueError, helper, hr.constant(1))
    assert list(graph.functions) == ["inner"]


def test_a_call_is_an_op_with_checked_arguments_and_inferred_shapes(session):
    function = make(lambda x: hr.reduce_sum(x, 0), shape=[None, None])
    x = floats([2, 5])
    y = function(x)
    assert (y.op.type, y.shape, y.op.outputs) == ("f", [5], [y])
    for arguments in ([hr.ones([2, 2], hr.int32)], [floats([2])], [], [x, x]):
        pytest.raises(ValueError, function, *arguments)
    vague = floats()
    pytest.raises(Invalid, session.run, function(vague), {vague: [1, 2]})


def test_calls_are_inlined_before_fusion():
    def model(layer):
        y = x
        for _ in range(3):
            y = layer(y)
        return [y, *hr.gradients(y, x)]

    def layer(v):
        return hr.tanh(v) * 2

    x, session = floats([100]), open_session("native")
    feeds = {x: np.linspace(-1, 1, 100)}
    called, plain = model(hr.function(layer)), model(layer)
    plan = session.explain(called, feeds)
    assert (len(plan.kernels), plan.op_by_op) == (1, [])
    np.testing.assert_array_equal(session.run(called, feeds), session.run(plain, feeds))


def test_a_call_runs_every_stateful_op_and_control_output_but_nothing_else(graph, session):
    count, x = initialized(session, 0), hr.placeholder(hr.int32, [])
    start = len(graph.get_operations())
    count.assign_add(x, read_value=False)
    risky = 1 // x
    opers = graph.get_operations()[start:]
    lax = hr.graph_to_function(graph, "lax", [count, x], [x], opers=opers)
    strict = hr.graph_to_function(
        graph, "strict", [count, x], [x], opers=opers, control_outputs=[risky.op]
    )
    assert session.run([lax(count, 0), lax(count, 5), count]) == [0, 5, 0]
    assert session.run(count) == 5
    pytest.raises(Invalid, session.run, strict(count, 0))
    assert lax.is_stateful and not make().is_stateful
    assert make(make(lambda x: x + hr.random_uniform([]), "noisy")).is_stateful


def test_the_decorator_traces_once_for_each_signature(session):
    traces = []

    @hr.function
    def scale(x, factor=2):
        traces.append(x.shape)
        return {"scaled": x * factor, "none": None}

    a, b = floats([2]), floats([2])
    results = [scale(a), scale(x=b, factor=2), scale(a, 3), scale(np.float32([1]))]
    assert traces == [[2], [2], [1]] and re.fullmatch(r"scale_\w{11}", results[0]["scaled"].op.type)
    got = session.run([result["scaled"] for result in results], {a: [1, 2], b: [3, 4]})
    assert [array.tolist() for array in got] == [[2, 4], [6, 8], [3, 6], [2]]
    assert hr.function(func_name="Named")(hr.negative)(a).op.type == "Named"


def test_a_traced_function_captures_tensors_and_variables(session):
    x, outer, w = floats([]), floats([]), initialized(session, 3.0)
    y = hr.function(lambda v: v * outer * w)(x)
    assert y.op.inputs[:2] == (x, outer) and len(y.op.inputs) == 3
    assert session.run(hr.gradients(y, [x, outer, w]), {x: 2, outer: 5}) == [15, 6, 10]


def test_a_traced_function_makes_its_variables_once_and_trains(session):
    @hr.function
    def step(x):
        loss = hr.reduce_sum(hr.square(hr.layers.dense(x, 1) - 1))
        hr.train.AdamOptimizer(0.1).minimize(loss)
        return loss

    x = hr.ones([2, 3])
    loss, _ = step(x), step(x)
    assert [v.name for v in hr.trainable_variables()] == ["dense/kernel:0", "dense/bias:0"]
    session.run(hr.global_variables_initializer())
    assert [session.run(loss) for _ in range(120)][-1] < 1e-3


def test_a_traced_function_keeps_its_stateful_ops_in_program_order(session):
    v = initialized(session, 1)

    @hr.function
    def program():
        first = v + 0
        v.assign(v * 10)
        second = v + 0
        hr.cond(second > 0, lambda: [v.assign_add(1), 0][1], lambda: 0)
        return first, second, v + 0

    assert session.run([program(), program(), v]) == [(1, 10, 11), (11, 110, 111), 1]


def test_custom_gradients(session):
    x = floats([])
    by_function = hr.function(grad_func=lambda v, dy: dy * v * 7)(hr.square)
    by_callback = hr.function(python_grad_func=lambda op, dy: dy * op.outputs[0])(hr.square)
    nested = hr.function(lambda v: by_callback(v) + 1)
    slopes = [hr.gradients(f(x), x)[0] for f in (by_function, by_callback, nested)]
    assert session.run([*slopes, *hr.gradients(slopes[0], x)], {x: 3}) == [21, 9, 9, 7]
    pytest.raises(ValueError, hr.function, grad_func=hr.sin, python_grad_func=hr.sin)
    with pytest.raises(ValueError, match="2 results"):
        hr.gradients(hr.function(grad_func=lambda v, dy: (dy, dy))(hr.exp)(x), x)


def test_a_function_called_twice_draws_twice_and_its_gradient_reuses_each_mask(session):
    drop, x = hr.function(lambda v: hr.nn.dropout(v, rate=0.5, seed=1)), floats([200])
    a, b = drop(x), drop(x)
    first, second, da, db = session.run(
        [a, b, *hr.gradients(a, x), *hr.gradients(b, x)], {x: np.ones(200)}
    )
    assert (first != second).any() and (session.run(a, {x: np.ones(200)}) != first).any()
    np.testing.assert_array_equal([da, db], [first, second])


def test_a_call_never_runs_an_initializer_again(graph, session):
    v, x = initialized(session, 3.0), floats([])
    y = hr.graph_to_function(graph, "f", [x], [x * v])(1.0)
    session.run(v.assign(7.0))
    assert [session.run(y), session.run(y)] == [7, 7]


def test_a_custom_gradient_takes_variables_and_plain_arguments_and_stays_with_its_function(session):
    def scale(x, factor):
        return x * factor

    v = initialized(session, 1.0)
    with_function = hr.function(scale, grad_func=slope_function("slope", 10))
    with_python = hr.function(scale, grad_func=lambda x, factor, dy: dy * factor * 7)
    results = [f(v + 0, 2.0) for f in (with_function, hr.function(scale))] + [with_python(v, 2.0)]
    assert session.run([hr.gradients(y, v)[0] for y in results]) == [10, 2, 14]
