"""`lite.Interpreter`: its states, dynamic tensors, the arena and access to tensors."""

import numpy as np
import pytest

import headrace as hr
from headrace import lite
from tests.support import floats, open_session
from tests.support.interpreters import State, built, run


def simple(**options):
    x = floats([None, 2], "x")
    return lite.Interpreter.from_graph([x], [hr.identity(hr.exp(x) * [1.0, 2.0], "y")], **options)


EDITS = {
    "add_tensors": lambda it: it.add_tensors(1),
    "add_node": lambda it: it.add_node([0], [], lambda x: []),
    "resize_tensor_input": lambda it: it.resize_tensor_input(0, [3, 2]),
    "set_tensor_parameters_read_only": lambda it: it.set_tensor_parameters_read_only(
        0, "float32", "", [2, 2], np.ones(4)
    ),
    "set_tensor_parameters_read_write": lambda it: it.set_tensor_parameters_read_write(
        0, "float32", "", [1, 2]
    ),
    "set_inputs": lambda it: it.set_inputs([0]),
    "set_outputs": lambda it: it.set_outputs([0]),
    "set_variables": lambda it: it.set_variables([]),
    "set_execution_plan": lambda it: it.set_execution_plan([]),
    "release_non_persistent_memory": lambda it: it.release_non_persistent_memory(),
}


@pytest.mark.parametrize("call", EDITS)
def test_an_edit_makes_it_uninvokable_and_is_refused_when_it_is_immutable(call):
    interpreter = simple()
    assert interpreter.state is State.UNINVOKABLE
    pytest.raises(RuntimeError, interpreter.invoke)
    interpreter.modify_graph_with_delegate(lite.NativeDelegate())
    with pytest.raises(RuntimeError, match=call):
        EDITS[call](interpreter)
    assert interpreter.state is State.INVOKABLE_AND_IMMUTABLE
    assert run(interpreter, [[0, 0]]) == [[[1, 2]]]
    interpreter.remove_delegates()
    assert (interpreter.state, interpreter.execution_plan) == (State.INVOKABLE, [0, 1])
    EDITS[call](interpreter)
    assert interpreter.state is State.UNINVOKABLE
    pytest.raises(RuntimeError, interpreter.invoke)


def test_resizing_to_the_same_shape_and_allocating_again_change_nothing():
    interpreter = simple()
    run(interpreter, [[0, 0]])
    interpreter.resize_tensor_input(0, [1, 2])
    assert interpreter.state is State.INVOKABLE
    interpreter.allocate_tensors()
    assert interpreter.get_tensor(interpreter.outputs[0]).tolist() == [[1, 2]]


@pytest.mark.parametrize("delegates", [list, lambda: [lite.NativeDelegate()]])
def test_swapping_a_constants_data_keeps_the_state_and_takes_effect(delegates):
    interpreter = simple(experimental_delegates=delegates())
    run(interpreter, [[0, 0]])
    (constant,) = [
        n for n in range(interpreter.num_tensors) if interpreter.tensor_info(n).is_constant
    ]
    interpreter.set_tensor_parameters_read_only(
        constant, hr.float32, "c", [2], np.float32([5, 6]).tobytes()
    )
    assert interpreter.state is State.INVOKABLE and run(interpreter, [[0, 0]]) == [[[5, 6]]]
    pytest.raises(
        ValueError,
        interpreter.set_tensor_parameters_read_only,
        constant,
        hr.float32,
        "c",
        [3],
        bytes(8),
    )
    pytest.raises(RuntimeError, interpreter.resize_tensor_input, constant, [3])
    pytest.raises(ValueError, interpreter.set_tensor, constant, np.float32([1, 2]))


@pytest.mark.parametrize(
    "fault",
    [
        lambda it: it.add_node([99], [1], np.exp),
        lambda it: it.set_outputs([99]),
        lambda it: it.add_node([1], [1], it.node(0).kernel),
    ],
)
def test_a_bad_index_leaves_the_model_inconsistent_for_good(fault):
    interpreter = simple()
    pytest.raises(ValueError, fault, interpreter)
    interpreter.set_outputs([1])
    for call in (interpreter.allocate_tensors, interpreter.invoke):
        pytest.raises(RuntimeError, call)


def test_an_omitted_operand_arrives_as_none():
    assert run(built([1, 1], [([0, -1], [1], lambda x, bias: x + (bias is None))]), [1]) == [[2]]


class Logged(lite.Kernel):
    """Copies its input, or with `dynamic` its positive elements, and logs what is called."""

    def __init__(self, log, name, dynamic=False):
        self.log, self.name, self.dynamic = log, name, dynamic

    def prepare(self, x):
        self.log.append(f"prepare {self.name}")
        return [lite.Spec(x.dtype, (None,) if self.dynamic else x.shape)]

    def invoke(self, x):
        self.log.append(f"invoke {self.name}")
        return [x[x > 0] if self.dynamic else x]

    def free(self):
        self.log.append(f"free {self.name}")


def test_preparation_stops_at_a_dynamic_output_and_resumes_when_its_shape_changes():
    log = []
    nodes = [([n], [n + 1], Logged(log, name, name == "b")) for n, name in enumerate("abc")]
    interpreter = built([3] * 4, nodes)
    interpreter.allocate_tensors()
    assert log == ["prepare a", "prepare b"]
    pytest.raises(ValueError, interpreter.get_tensor, 3)
    for values, prepares in [([1, -1, 2], True), ([3, 4, -1], False), ([5, 6, 7], True)]:
        log.clear()
        assert run(interpreter, values) == [[value for value in values if value > 0]]
        assert log == ["invoke a", "invoke b", *(["prepare c"] if prepares else []), "invoke c"]
    del interpreter
    assert log[-3:] == ["free a", "free b", "free c"]


def test_values_in_use_survive_when_later_memory_is_placed_again():
    x = floats([None])
    kept, picked = x * 2, hr.boolean_mask(x, x > 0)
    interpreter = lite.Interpreter.from_graph(
        [x], [hr.reduce_sum(hr.tile(picked, [500])) + kept, x]
    )
    for values in ([1, -1, -1], [1, 2, 3], [-1, -1, -1]):
        total = 500 * sum(value for value in values if value > 0)
        assert run(interpreter, values) == [[total + 2 * value for value in values], values]


def test_a_failure_names_the_node_and_leaves_it_usable():
    i = hr.placeholder(hr.int32, [])
    interpreter = lite.Interpreter.from_graph([i], [hr.gather([5, 6], i + 0, name="pick")])
    with pytest.raises(RuntimeError, match=r"node 1 \(GatherV2 'pick'\)"):
        interpreter.run([np.int32(2)])
    assert interpreter.run([np.int32(1)]) == [6]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (([0], [2], lite.Kernel()), "failed to prepare.*unresolved"),
        (([1], [2], np.exp), "tensor 1, has no data"),
        (([0], [2], lambda x: x[:1]), r"float32\[2\], but got float32\[1\]"),
    ],
)
def test_faulty_nodes_are_reported(node, message):
    with pytest.raises(RuntimeError, match=message):
        run(built([2, 2, 2], [node]), [1, 2])


def test_cancellation_is_checked_between_nodes():
    log = []
    interpreter = built([1] * 3, [([n], [n + 1], Logged(log, n)) for n in range(2)])
    interpreter.set_cancellation_function(lambda: "invoke 0" in log)
    with pytest.raises(RuntimeError, match="cancelled before node 1"):
        run(interpreter, [1])


def test_variable_tensors_last_until_a_reset_or_a_reallocation():
    interpreter = built([1, 1], [([0, 1], [1], np.add)])
    interpreter.set_tensor_parameters_read_write(1, hr.float32, "total", [1], is_variable=True)
    assert [run(interpreter, [2]) for _ in range(2)] == [[[2]], [[4]]]
    for zero in (interpreter.reset_all_variables, interpreter.release_non_persistent_memory):
        zero()
        assert run(interpreter, [3]) == [[3]]


def test_a_graphs_variables_are_copied_from_the_session_and_survive_resizing():
    x, w, total = floats([None]), hr.Variable(1.0), hr.Variable(100.0)
    y = total.assign_add(hr.reduce_sum(x * w))
    assert run(lite.Interpreter.from_graph([x], [y]), [1]) == [101]
    with open_session("numpy") as session:
        session.run([w.assign(2.0), total.assign(10.0)])
        interpreter = lite.Interpreter.from_graph([x], [y], session)
        assert [run(interpreter, [1]), run(interpreter, [1, 1])] == [[12], [16]]
        interpreter.reset_all_variables()
        assert run(interpreter, [1]) == [2] and session.run(total) == 10
    pytest.raises(ValueError, lite.Interpreter.from_graph, [], [y])


def offsets(interpreter):
    interpreter.allocate_tensors()
    return [details["arena_offset"] for details in interpreter.get_tensor_details()]


def chain(sizes, **options):
    nodes = [
        ([n], [n + 1], lambda x, size=size: np.resize(x, size)) for n, size in enumerate(sizes[1:])
    ]
    return built(sizes, nodes, **options)


def test_the_arena_places_lasting_tensors_first_and_the_rest_by_size_in_the_tightest_gap():
    interpreter = chain([1, 64, 20, 48, 0, 16, 2])
    #                              input, 256 B, 80 B, 192 B, empty, 64 B, output
    assert offsets(interpreter) == [0, 64, 320, 64, 0, 64, 128]
    assert interpreter.arena_bytes == 448


def test_the_arena_grows_but_never_shrinks():
    interpreter, sizes = simple(), []
    for rows in (1, 100, 1):
        run(interpreter, np.zeros((rows, 2)))
        sizes.append(interpreter.arena_bytes)
    assert sizes[0] < sizes[1] == sizes[2]


def test_a_result_takes_its_inputs_place_only_where_nobody_else_needs_that():
    x = floats([4])
    a = -x
    b = hr.exp(a)
    c = hr.sin(b)
    places = offsets(lite.Interpreter.from_graph([x], [hr.cos(c + b)]))
    assert places[1] == places[2] and places[3] == places[4]
    assert len({places[0], places[2], places[3]}) == 3 and places[5] != places[4]


def test_a_temporary_is_live_for_its_own_node_only():
    class Doubling(lite.Kernel):
        def prepare(self, x):
            self.temporaries = [lite.Spec(x.dtype, (1000,))]

        def invoke(self, x):
            self.workspace[0][:] = x
            return [self.workspace[0][:2].sum(keepdims=True)]

    interpreter = built([1] * 4, [([n], [n + 1], Doubling()) for n in range(3)])
    assert run(interpreter, [1]) == [[8]] and 4000 < interpreter.arena_bytes < 8000


def test_preserving_all_tensors_turns_reuse_off():
    interpreter = chain([2, 1, 3, 1], experimental_preserve_all_tensors=True)
    run(interpreter, [4, 5])
    assert [interpreter.get_tensor(n).tolist() for n in range(4)] == [[4, 5], [4], [4, 4, 4], [4]]
    assert len(set(offsets(interpreter))) == 4


def test_a_tensor_can_live_in_the_callers_memory():
    interpreter, memory = chain([1, 3]), np.zeros(3, np.float32)
    interpreter.set_custom_allocation(1, memory[:2])
    pytest.raises(RuntimeError, interpreter.allocate_tensors)
    interpreter.set_custom_allocation(1, memory)
    run(interpreter, [7])
    assert memory.tolist() == [7, 7, 7]


def test_details_and_resizing():
    interpreter = simple()
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (x["name"], x["dtype"], x["shape"].tolist(), x["shape_signature"].tolist()) == (
        "x:0",
        np.float32,
        [1, 2],
        [-1, 2],
    )
    assert (
        y["name"] == "y:0"
        and {"quantization", "quantization_parameters", "sparsity_parameters"} < y.keys()
    )
    pytest.raises(RuntimeError, interpreter.resize_tensor_input, 0, [5, 3], strict=True)
    interpreter.resize_tensor_input(0, [5, 2], strict=True)
    assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 2]
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [5, 2]
    interpreter.resize_tensor_input(0, [5, 3])
    pytest.raises(RuntimeError, interpreter.allocate_tensors)


def test_set_tensor_is_exact():
    interpreter, good = simple(), np.zeros((1, 2), np.float32)
    pytest.raises(ValueError, interpreter.set_tensor, 0, good)
    pytest.raises(ValueError, interpreter.get_tensor, 0)
    interpreter.allocate_tensors()
    for index, value in [(0, good.astype(np.float64)), (0, good[0]), (99, good), (-1, good)]:
        pytest.raises(ValueError, interpreter.set_tensor, index, value)
    pytest.raises(ValueError, simple, num_threads=0)


def test_a_live_view_blocks_whatever_could_move_it():
    interpreter = simple()
    interpreter.allocate_tensors()
    row = interpreter.tensor(0)()[0]
    row[:] = 0
    for call in (
        interpreter.invoke,
        interpreter.allocate_tensors,
        lambda: interpreter.resize_tensor_input(0, [2, 2]),
    ):
        pytest.raises(RuntimeError, call)
    del row
    interpreter.invoke()
    copy = interpreter.get_tensor(interpreter.outputs[0])
    run(interpreter, [[1, 1]])
    assert copy.tolist() == [[1, 2]]


def test_a_signature_runner_resizes_as_needed():
    n = hr.placeholder(hr.int32, [None])
    power = hr.while_loop(lambda v: v < hr.reduce_sum(n), lambda v: v * 2, [1])
    interpreter = lite.Interpreter.from_graph({"n": n}, {"power": power})
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": ["n"], "outputs": ["power"]}
    }
    runner = interpreter.get_signature_runner()
    assert [runner(n=np.int32(values)) for values in ([3], [4, 5])] == [{"power": 4}, {"power": 16}]
    pytest.raises(ValueError, runner, m=np.int32([1]))
    pytest.raises(ValueError, lite.Interpreter().get_signature_runner)


def test_a_swapped_constant_reaches_a_branch():
    x, c = floats([]), hr.constant(1.0, name="c")
    interpreter = lite.Interpreter.from_graph([x], [hr.cond(x > 0, lambda: x * c, lambda: x)])
    (index,) = [
        details["index"] for details in interpreter.get_tensor_details() if details["name"] == "c:0"
    ]
    interpreter.set_tensor_parameters_read_only(index, hr.float32, "c", [], 5)
    assert run(interpreter, 2) == [10]


def test_changing_delegates_keeps_variables():
    interpreter = built([1, 1], [([0, 1], [1], np.add)])
    interpreter.set_tensor_parameters_read_write(1, hr.float32, "total", [1], is_variable=True)
    run(interpreter, [1])
    interpreter.modify_graph_with_delegate(lite.NativeDelegate())
    interpreter.remove_delegates()
    assert run(interpreter, [1]) == [[2]]
