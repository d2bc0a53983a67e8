"""Sessions and mutation. tests/conformance has the rules that TensorFlow shares."""

import collections
import gc
import threading
import weakref

import networkx as nx
import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session

Mutated = hr.errors.GraphMutatedError
Invalid = hr.errors.InvalidArgumentError
EDITS = {
    "adding control input": lambda op, other: op.add_control_input(other.op),
    "adding control input '": lambda op, other: op._add_control_inputs([other.op]),
    "removing its control inputs": lambda op, other: op.remove_all_control_inputs(),
    "redirecting input 1": lambda op, other: op.update_input(1, other),
    "setting attribute 'transpose_a'": lambda op, other: op.set_attr("transpose_a", True),
    "setting attribute '_note'": lambda op, other: op._set_attr("_note", 1),
    "clearing attribute 'transpose_b'": lambda op, other: op.clear_attr("transpose_b"),
    "setting its device": lambda op, other: op.set_device("/gpu:1"),
}


def product():
    x, other = floats([2, 2]), hr.constant(np.eye(2, dtype="f"), name="other")
    with hr.control_dependencies([other]):
        return x, other, hr.matmul(x, x, name="product")


@pytest.mark.parametrize("edit", EDITS)
def test_every_edit_stops_every_way_of_running_for_good(session, edit):
    x, other, y = product()
    feeds = {x: [[1, 2], [3, 4]]}
    call, handle = session.make_callable(y, [x]), session.partial_run_setup(y, x)
    session.run(y, feeds)
    version = y.graph.version
    EDITS[edit](y.op, other)
    assert y.graph.version > version
    ways = [
        lambda: session.run(y, feeds),
        lambda: session.run(other),
        lambda: call(feeds[x]),
        lambda: session.partial_run(handle, y, feeds),
        lambda: session.explain(y, feeds),
    ]
    for way in ways * 2:
        with pytest.raises(Mutated) as caught:
            way()
        for part in ("'product'", edit, "lambda op, other: op.", __file__, "before", "new session"):
            assert part in str(caught.value)
        assert caught.value.op is y.op and isinstance(
            caught.value, hr.errors.FailedPreconditionError
        )


def test_other_sessions_and_new_ones_run_the_edited_graph(session):
    x, other, y = product()
    idle, feeds = hr.Session(), {x: [[1, 2], [3, 4]]}
    session.run(other)  # it has seen `y` without running it
    y.op.update_input(1, other)
    y.op.set_attr("transpose_a", True)
    with pytest.raises(Mutated):
        session.run(other)
    assert idle.run(y, feeds).tolist() == hr.Session().run(y, feeds).tolist() == [[1, 3], [2, 4]]


def test_only_the_op_that_receives_an_edge_is_mutated(session):
    old = hr.constant(1)
    session.run(old)
    new = hr.constant(2) + 0
    new.op.add_control_input(old.op)
    new.op.update_input(1, old)
    assert session.run(new) == 3


@pytest.mark.parametrize(
    ("attempt", "sees"),
    [
        (lambda session, x, y: session.run([]), False),
        (lambda session, x, y: session.run(x, {x: [1]}), False),
        (lambda session, x, y: pytest.raises(ValueError, session.run, y, {x: [1, 2]}), False),
        (lambda session, x, y: session.make_callable(y, [x]), False),
        (lambda session, x, y: session.make_callable(y), True),
        (lambda session, x, y: pytest.raises(Invalid, session.run, y, {x: [0]}), True),
    ],
)
def test_what_makes_a_session_see_the_graph(attempt, sees):
    x = hr.placeholder(hr.int32, [1])
    y, session = 6 // x, open_session("numpy")
    attempt(session, x, y)
    y.op.set_device("/cpu:0")
    if sees:
        pytest.raises(Mutated, session.run, y, {x: [2]})
    else:
        assert session.run(y, {x: [2]}) == 3


def test_adding_ops_functions_and_gradients_discards_no_plan(loaded):
    x, p = floats([]), hr.placeholder(hr.bool, [])
    y = hr.cond(p, lambda: hr.while_loop(lambda v: v < 9, lambda v: v * x, [x]), lambda: x) + 1
    with open_session("native") as session:
        session.run(y, {x: 2, p: True})
        count = len(loaded)
        hr.gradients(hr.function(lambda v: v * v)(y), x)
        x.set_shape([])
        assert session.run(y, {x: 2, p: True}) == 17
        assert len(loaded) == count


def test_redirecting_an_input_updates_consumers_and_checks_the_tensor():
    a, b = floats([None]), floats([3])
    y = -a
    y.op.update_input(0, b)
    assert (y.op.inputs, a.consumers(), b.consumers(), y.shape) == ((b,), [], [y.op], [None])
    with hr.Graph().as_default():
        foreign = floats([3])
    for index, tensor, error in [
        (0, 1.0, TypeError),
        (0, foreign, ValueError),
        (1, a, hr.errors.OutOfRangeError),
        (0, floats([4]), Invalid),
        (0, hr.placeholder(hr.int32, [3]), Invalid),
    ]:
        version = y.graph.version
        pytest.raises(error, y.op.update_input, index, tensor)
        assert (y.op.inputs, y.graph.version) == ((b,), version)


def test_an_attribute_edit_that_cannot_work_is_refused():
    c = hr.constant([1, 2])
    pytest.raises(ValueError, c.op.set_attr, "value", np.ones(2))
    pytest.raises(ValueError, c.op.clear_attr, "value")
    c.op.set_attr("value", np.int32([3, 4]))
    assert open_session("numpy").run(c * 2).tolist() == [6, 8]


def test_nothing_can_be_changed_from_outside(graph):
    notes = [1, {"a": [2]}]
    _, other, y = product()
    y.op.set_attr("_notes", notes)
    notes[0] = 5
    view, value = graph.digraph, other.op.get_attr("value")
    for tamper in [
        lambda: view.add_edge("product", "other"),
        lambda: view.remove_node("product"),
        lambda: view.nodes["product"].update(op=None),
        lambda: view.edges["other", "product"].update(control=False),
        lambda: view.pred["product"]["other"].clear(),
        lambda: view.adj["other"].pop("product"),
        lambda: view.graph.update(a=1),
        lambda: nx.set_node_attributes(view, 1, "shapes"),
        lambda: value.fill(0),
        lambda: value.setflags(write=True),
        lambda: other.op.primitive.value.base.setflags(write=True),
        lambda: setattr(y.op.primitive, "transpose_a", True),
        lambda: y.op.node_def.attr.update(transpose_a=True),
        lambda: y.op.get_attr("_notes")[1]["a"].append(3),
        lambda: setattr(y.op, "inputs", ()),
    ]:
        pytest.raises((AttributeError, TypeError, ValueError, nx.NetworkXError), tamper)
    y.op.control_inputs.clear()
    hr.get_static_value(other).fill(7)
    assert y.op.control_inputs == [other.op] and y.op.get_attr("_notes")[0] == 1
    assert open_session("numpy").run(other).tolist() == [[1, 0], [0, 1]]


def test_the_digraph_is_a_live_view_of_the_store(graph):
    view = graph.digraph
    x, _, y = product()
    assert isinstance(view, nx.DiGraph) and list(nx.topological_sort(view))[-1] == "product"
    assert view.nodes["product"]["op"] is y.op and view.nodes["product"]["shapes"] == ([2, 2],)
    assert dict(view.edges[x.op.name, "product"]) == {"data": ((0, 0), (0, 1)), "control": False}
    assert view.edges["other", "product"]["control"] and nx.ancestors(view, "product") == {
        x.op.name,
        "other",
    }
    view.copy().remove_node("product")
    assert "product" in view


def test_a_session_keeps_its_graph_alive_and_not_the_reverse():
    with hr.Graph().as_default() as graph:
        hr.constant(1, name="c")
    kept, dropped = hr.Session(graph=graph), weakref.ref(hr.Session(graph=graph))
    alive = weakref.ref(graph)
    del graph
    gc.collect()
    assert dropped() is None and kept.run("c:0") == 1
    del kept
    gc.collect()
    assert alive() is None


def test_a_finalized_graph_runs_but_refuses_additions_and_edits(graph):
    x, other, y = product()
    function = hr.graph_to_function(graph, "f", [x], [y])
    graph.finalize()
    for change in [
        lambda: x + 1,
        lambda: graph.add_to_collection("k", 1),
        lambda: graph.add_function(function),
    ]:
        pytest.raises(RuntimeError, change)
    for edit in EDITS.values():
        pytest.raises(RuntimeError, edit, y.op, other)
    x.set_shape([2, 2])
    assert open_session("numpy").run(y, {x: np.eye(2)}).trace() == 2


def test_an_empty_graph_cannot_be_run():
    pytest.raises(RuntimeError, hr.Session().run, [])


def test_defaults_are_kept_per_thread(graph):
    seen = []
    with hr.Session() as session:
        thread = threading.Thread(
            target=lambda: seen.extend([hr.get_default_session(), hr.get_default_graph()])
        )
        thread.start()
        thread.join()
        assert hr.get_default_session() is session
        with hr.Graph().as_default():
            pytest.raises(ValueError, hr.no_op().run)
    assert seen[0] is None and seen[1] is not graph


def test_names_ignore_case_and_lookups_tell_ops_from_tensors(graph):
    assert [hr.constant(0, name=name).op.name for name in ("a", "A")] == ["a", "A_1"]
    for look_up, name, error in [
        (graph.get_operation_by_name, "b", KeyError),
        (graph.get_tensor_by_name, "a:1", KeyError),
        (graph.get_operation_by_name, "a:0", ValueError),
        (graph.get_tensor_by_name, "a", ValueError),
    ]:
        pytest.raises(error, look_up, name)


def test_python_values_get_their_default_dtypes():
    values = [1, 2**40, 1.0, True, np.float64(1), np.uint8([1])]
    assert [hr.constant(value).dtype for value in values] == [
        "int32",
        "int64",
        "float32",
        "bool",
        "float64",
        "uint8",
    ]
    for misuse in (len, list, np.asarray):
        pytest.raises(TypeError, misuse, floats([2]))


def test_results_have_the_form_of_the_fetches(session):
    pair, c = collections.namedtuple("pair", "a b"), hr.constant(2)
    result = session.run(collections.OrderedDict(z=pair(c, [c.op]), a=(hr.constant([1]),)))
    assert type(result) is collections.OrderedDict and list(result) == ["z", "a"]
    assert result["z"] == pair(2, [None]) and type(result["z"].a) is np.int32
    assert type(result["a"]) is tuple and result["a"][0].flags.writeable


def test_a_value_that_is_fed_or_fetched_twice_shares_no_memory(session):
    x, fed = floats([2]), np.float32([1, 2])
    y = x + 1
    results = [fed, *session.run([x, hr.reshape(x, [1, 2]), y, y, y[:]], {x: fed})]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(results) for b in results[:n])


def test_unfetchable_things_are_refused(graph, session):
    inner, c = [], hr.constant(1)
    hr.cond(c > 0, lambda: inner.append(c + 1) or c, lambda: c)
    session.run(c)
    graph.prevent_fetching(c.op)
    for fetch, error in [({c}, TypeError), (c, ValueError), (inner[0], ValueError)]:
        pytest.raises(error, session.run, fetch)


def test_a_fed_constant_wins_over_folding_and_shape_inference(session):
    sizes, c = hr.constant([2, 3]), hr.constant(2.0)
    y = hr.reduce_sum(hr.reshape(hr.range(6.0), sizes), 0) * (c + 1)
    assert session.run(y).tolist() == [9, 15, 21]
    assert session.run(y, {sizes: [3, 2], c: 0}).tolist() == [6, 9]


def test_feed_keys_nest_and_values_are_cast(session):
    a, b, c = hr.placeholder(hr.int32), floats(name="b"), floats()
    assert session.run([a, b + c], {(a, ("b:0", c)): (2.9, (np.float64(1), 2))}) == [2, 3]
    for value, error in [
        (2**40, TypeError),
        ([[1], [2, 3]], ValueError),
        (None, TypeError),
        ("x", TypeError),
    ]:
        pytest.raises(error, session.run, a, {a: value})


def test_feeding_a_variable_changes_only_a_direct_fetch(session):
    v = initialized(session, 1)
    read = v.read_value()
    assert session.run([v, v + 0], {v: 5}) == [5, 1]
    assert session.run([read + 0, v + 0, v], {read: 7}) == [7, 1, 1]


def test_run_time_faults_are_op_errors_and_float_faults_are_values(session):
    a, b = floats([None]), floats([None])
    y = hr.divide(a, b, name="ratio")
    with pytest.raises(Invalid, match=r"\[2\] and \[3\]") as caught:
        session.run(y, {a: [1, 2], b: [1, 2, 3]})
    error = caught.value
    assert (error.op, error.node_def.name, error.error_code, error.message) == (
        y.op,
        "ratio",
        3,
        str(error),
    )
    assert not isinstance(error, ValueError)
    np.testing.assert_array_equal(session.run(y, {a: [1, 0], b: [0, 0]}), [np.inf, np.nan])


def test_a_device_is_only_a_hint(session):
    with hr.device("/gpu:7"):
        y = hr.constant(1) + 1
    assert (y.device, session.run(y)) == ("/gpu:7", 2)


def test_a_callable_is_checked_at_once_and_counts_its_arguments(session):
    x = floats([2])
    pytest.raises(ValueError, session.make_callable, "absent:0", [x])
    call = session.make_callable(x + 1, [x])
    for arguments, error in [((), TypeError), (([1, 2], 3), TypeError), (([1],), ValueError)]:
        pytest.raises(error, call, *arguments)


def test_a_partial_run_runs_each_op_once_and_then_expires(session):
    count, a, b = initialized(session, 0.0), floats([]), floats([])
    noise = hr.random_uniform([]) + count.assign_add(a)
    first, second, before = noise * 1, noise * b, count * b
    handle = session.partial_run_setup([first, second, before, count], [a, b])
    value = session.partial_run(handle, first, {a: 3})
    assert session.run(first, {a: 100}) > 100  # other runs may come between
    assert session.partial_run(handle, [second, before, count], {b: 2}) == [2 * value, 0, 0]
    assert session.run(count) == 103
    for stale in (handle, "nonsense"):
        pytest.raises(Invalid, session.partial_run, stale, first)
    pytest.raises(Invalid, session.partial_run_setup, [], [a])


def test_a_partial_run_can_fetch_a_gradient_later(session):
    x, weight = floats([]), floats([])
    y = hr.while_loop(lambda v: v < 9, lambda v: v * x, [x])
    (slope,) = hr.gradients(y, x, weight)
    handle = session.partial_run_setup([y, slope], [x, weight])
    assert session.partial_run(handle, y, {x: 2}) == 16
    assert session.partial_run(handle, slope, {weight: 0.5}) == 16


@pytest.mark.parametrize(
    ("raised", "error"),
    [
        (ValueError, Invalid),
        (TypeError, Invalid),
        (StopIteration, hr.errors.OutOfRangeError),
        (NotImplementedError, hr.errors.UnimplementedError),
        (MemoryError, hr.errors.ResourceExhaustedError),
        (KeyError, hr.errors.UnknownError),
    ],
)
def test_a_callbacks_exception_is_translated(raised, error):
    def fail():
        raise raised("oops")

    with pytest.raises(error, match="oops"):
        open_session("numpy").run(hr.py_func(fail, [], []))


def test_a_callback_shares_no_memory_and_must_return_its_declared_type(session):
    buffer, x = np.zeros(2, np.float32), floats([2])

    def scribble(value):
        buffer[:], value[:] = value, -1
        return buffer

    doubled = x * 2
    a, b = (hr.py_func(scribble, [tensor], hr.float32) for tensor in (doubled, x))
    assert a.shape.rank is None
    assert np.array(session.run([a, b, a + doubled], {x: [1, 2]})).tolist() == [
        [2, 4],
        [1, 2],
        [4, 8],
    ]
    pytest.raises(Invalid, session.run, hr.py_func(lambda: np.ones(1), [], hr.float32))
    pytest.raises(Invalid, session.run, hr.py_func(lambda: 1.0, [], [hr.float32, hr.float32]))


def test_a_callback_may_run_the_session_and_no_update_is_lost(session):
    total, depth = initialized(session, 0), hr.placeholder(hr.int32, [])
    before, kept = total.read_value(), depth * 10

    def recurse(n):
        return np.int32(session.run(result, {depth: n - 1})[0] if n else 0)

    inner = hr.py_func(recurse, [depth], hr.int32)
    with hr.control_dependencies([inner]):
        result = [inner + kept, before + 0, total.assign_add(1).op]
    assert session.run(result, {depth: 3}) == [60, 0, None]
    assert session.run(total) == 4


def test_a_failed_assert_shows_its_data(session):
    x = floats([None])
    check = hr.Assert(hr.reduce_all(x > 0), ["not positive:", x], summarize=2, name="check")
    session.run(check, {x: [1, 2, 3]})
    with pytest.raises(Invalid, match=r"'check'.*\[not positive:\] \[-1.0 2.0...\]"):
        session.run(check, {x: [-1, 2, 3]})


def test_a_failure_ends_a_partial_run(session):
    count, i = initialized(session, 0), hr.placeholder(hr.int32, [])
    with hr.control_dependencies([count.assign_add(1)]):
        y = hr.gather([1.0], i)
    handle = session.partial_run_setup(y, i)
    for index in (4, 0):
        pytest.raises(Invalid, session.partial_run, handle, y, {i: index})
    assert session.run(count) == 1
