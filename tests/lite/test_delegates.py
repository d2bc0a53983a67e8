"""Partitioning, applying and rolling back delegates, buffer handles, and the two built in."""

import numpy as np
import pytest

import headrace as hr
from examples.delegate import ArithmeticDelegate
from headrace import lite
from tests.support import ROOT, floats, python
from tests.support.interpreters import State, built, run


class Claims(lite.Delegate):
    """Runs the nodes that it claims through their own kernels, and logs what happens."""

    def __init__(self, indices=None, fails_in=None, is_dynamic=False):
        self.indices, self.fails_in, self.is_dynamic = indices, fails_in, is_dynamic
        self.log, self.partitions = [], []

    def note(self, event):
        self.log.append(event)
        if event == self.fails_in:
            raise ValueError("planted")

    def prepare(self, context):
        self.context, self.plan = context, context.execution_plan()
        indices = self.plan if self.indices is None else self.indices
        self.preview = context.preview_partitions(indices)
        context.replace_nodes(indices, lambda context, partition: Replay(self, context, partition))
        self.note("applied")


class Replay(lite.Kernel):
    def __init__(self, delegate, context, partition):
        self.delegate, self.partition = delegate, partition
        self.nodes = [context.node(index) for index in partition.nodes]
        delegate.partitions.append(partition)
        delegate.note("init")

    def prepare(self, *specs):
        self.delegate.note("prepare")
        pytest.raises(RuntimeError, self.delegate.context.execution_plan)
        shape = None if self.delegate.is_dynamic else specs[0].shape
        return [lite.Spec(hr.float32, shape)] * len(self.partition.outputs)

    def invoke(self, *inputs):
        values = dict(zip(self.partition.inputs, inputs, strict=True))
        for node in self.nodes:
            values.update(
                zip(
                    node.outputs, node.kernel.invoke(*[values[t] for t in node.inputs]), strict=True
                )
            )
        return [values[tensor] for tensor in self.partition.outputs]

    def free(self):
        self.delegate.note("free")


def diamond(**options):
    """Nodes 0 -> 1 -> 3 and 2 -> 3, which take [1] to [7]."""
    nodes = [
        ([0], [1], lambda x: x + 1),
        ([1], [2], lambda x: x * 2),
        ([0], [3], lambda x: x * 3),
        ([2, 3], [4], np.add),
    ]
    return built([1] * 5, nodes, **options)


def test_a_round_takes_all_that_is_or_becomes_ready_and_no_cycle_forms():
    interpreter, delegate = diamond(), Claims([0, 2, 3])
    interpreter.modify_graph_with_delegate(delegate)
    assert interpreter.execution_plan == [4, 1, 5] and interpreter.num_nodes == 6
    assert delegate.partitions == delegate.preview == [((0, 2), (0,), (1, 3)), ((3,), (2, 3), (4,))]
    assert run(interpreter, [1]) == [[7]]


def test_nodes_with_effects_keep_their_place():
    interpreter, delegate = diamond(), Claims([0, 2, 3])
    interpreter.node(1).kernel.has_effects = True
    interpreter.modify_graph_with_delegate(delegate)
    assert [partition.nodes for partition in delegate.partitions] == [(0,), (2, 3)]


def test_preserving_all_tensors_gives_each_kernel_one_node():
    interpreter, delegate = diamond(experimental_preserve_all_tensors=True), Claims()
    interpreter.modify_graph_with_delegate(delegate)
    assert [partition.nodes for partition in delegate.partitions] == [(0,), (1,), (2,), (3,)]


def test_claiming_nothing_succeeds_and_still_freezes():
    interpreter = diamond()
    interpreter.modify_graph_with_delegate(Claims([]))
    assert (interpreter.execution_plan, interpreter.state) == (
        [0, 1, 2, 3],
        State.INVOKABLE_AND_IMMUTABLE,
    )


def test_delegates_stack_and_a_dynamic_one_keeps_it_immutable():
    interpreter, second = diamond(), Claims([2])
    interpreter.modify_graph_with_delegate(Claims([0, 1]))
    interpreter.modify_graph_with_delegate(second, allow_dynamic_tensors=True)
    assert (second.plan, interpreter.execution_plan) == ([4, 2, 3], [4, 5, 3])
    assert interpreter.state is State.INVOKABLE_AND_IMMUTABLE and run(interpreter, [1]) == [[7]]


@pytest.mark.parametrize(
    ("make", "allows_dynamic"),
    [
        (lambda: Claims([2], "init"), False),
        (lambda: Claims([2], "applied"), False),
        (lambda: Claims([2], "prepare"), False),
        (lambda: Claims([99]), False),
        (lambda: Claims([2], is_dynamic=True), True),
        (lambda: Claims([4]), False),  # whose outputs belong to the first delegate
    ],
)
def test_a_failure_removes_all_delegates_and_restores_the_plan(make, allows_dynamic):
    interpreter, first, second = diamond(), Claims([0, 1]), make()
    interpreter.modify_graph_with_delegate(first)
    with pytest.raises(lite.DelegateError):
        interpreter.modify_graph_with_delegate(second, allows_dynamic)
    assert first.log.count("free") == 1
    assert second.log.count("free") == (
        second.log.count("init") if second.fails_in != "init" else 0
    )
    assert (interpreter.state, interpreter.execution_plan, interpreter.num_nodes) == (
        State.INVOKABLE,
        [0, 1, 2, 3],
        4,
    )
    assert run(interpreter, [1]) == [[7]]
    for call in (
        lambda c: c.execution_plan(),
        lambda c: c.node(0),
        lambda c: c.replace_nodes([0], None),
    ):
        pytest.raises(RuntimeError, call, second.context)


def test_a_static_delegate_is_refused_uncalled_if_even_the_last_output_is_dynamic():
    x, delegate = floats([3]), Claims()
    interpreter = lite.Interpreter.from_graph([x], [hr.where(x > 0)])
    with pytest.raises(lite.ApplicationError) as caught:
        interpreter.modify_graph_with_delegate(delegate)
    assert not isinstance(caught.value, lite.DelegateError) and delegate.log == []
    assert run(interpreter, [1, 0, 1]) == [[[0], [2]]]


@pytest.mark.parametrize("state", [State.UNINVOKABLE, State.INVOKABLE])
def test_a_dynamic_delegate_keeps_the_state_and_is_prepared_again_not_rebuilt(state):
    interpreter, delegate = diamond(), Claims()
    if state is State.INVOKABLE:
        interpreter.allocate_tensors()
    interpreter.modify_graph_with_delegate(delegate, allow_dynamic_tensors=True)
    assert interpreter.state is state
    assert [run(interpreter, values) for values in ([1], [1, 2], [2, 1])] == [
        [[7]],
        [[7, 12]],
        [[12, 7]],
    ]
    assert delegate.log == ["init", "applied", "prepare", "prepare"]


@pytest.mark.parametrize("kind", [lite.NativeDelegate, lite.CudaDelegate])
def test_the_built_in_delegates_specialise_again_when_shapes_change(kind, gpu, loaded):
    x, total = floats([None]), hr.Variable(0.0)
    y = hr.reduce_sum(hr.square(hr.boolean_mask(x, x > 0)))
    interpreter = lite.Interpreter.from_graph([x], [total.assign_add(y)], num_threads=1)
    pytest.raises(lite.ApplicationError, interpreter.modify_graph_with_delegate, kind())
    interpreter.modify_graph_with_delegate(kind(), allow_dynamic_tensors=True)
    feeds = [[1, -2, 3], [-1, -2, 2], [2, 2]]
    assert [run(interpreter, values) for values in feeds] == [[10], [14], [22]]
    count = len(loaded)
    assert [run(interpreter, values) for values in feeds] == [[32], [36], [44]]
    assert 0 < count == len(loaded)


@pytest.mark.parametrize("kind", [lite.NativeDelegate, lite.CudaDelegate])
def test_the_built_in_delegates_take_a_whole_static_graph(kind, gpu):
    x = floats([2, 3])
    interpreter = lite.Interpreter.from_graph(
        [x], [hr.nn.relu(x @ hr.Variable(np.ones((3, 1), "f")) - 4)]
    )
    interpreter.modify_graph_with_delegate(kind())
    assert len(interpreter.execution_plan) == 1 and run(interpreter, [[1, 1, 1], [1, 2, 3]]) == [
        [[0], [2]]
    ]


class Counting(ArithmeticDelegate):
    copies = 0

    def copy_from_buffer_handle(self, handle):
        self.copies += 1
        return super().copy_from_buffer_handle(handle)


def with_handles():
    x, delegate = floats([1]), Counting()
    hidden, shown = x * 2, x + 1
    interpreter = lite.Interpreter.from_graph([x], [-shown * hidden])
    interpreter.modify_graph_with_delegate(delegate)
    return interpreter, delegate


def test_a_buffer_is_copied_back_only_for_outsiders_and_freed_when_replaced():
    interpreter, delegate = with_handles()
    assert [run(interpreter, [value]) for value in (1, 2)] == [[[-4]], [[-12]]]
    assert (delegate.copies, len(delegate.buffers)) == (4, 3)  # `hidden` never leaves its buffer
    del interpreter
    assert delegate.buffers == {}


def test_a_caller_can_take_an_output_as_a_handle():
    interpreter, delegate = with_handles()
    interpreter.allow_buffer_handle_output = True
    interpreter.set_tensor(0, np.float32([1]))
    interpreter.invoke()
    handle, owner = interpreter.get_buffer_handle(interpreter.outputs[0])
    assert (owner, delegate.buffers[handle], delegate.copies) == (delegate, -4, 1)
    assert [interpreter.get_tensor(interpreter.outputs[0]) for _ in range(2)] == [
        -4,
        -4,
    ] and delegate.copies == 2
    pytest.raises(
        RuntimeError, interpreter.set_buffer_handle, interpreter.outputs[0], 7, Counting()
    )


def test_an_input_can_be_given_as_a_handle_but_a_stale_tensor_needs_one():
    interpreter, delegate = with_handles()
    interpreter.set_buffer_handle(
        0, delegate.new_buffer(np.float32([2])).handle, delegate, is_stale=True
    )
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.outputs[0]) == -12
    interpreter.set_buffer_handle(0, None, delegate, is_stale=True)
    with pytest.raises(RuntimeError, match="no buffer handle"):
        interpreter.invoke()


def test_the_example_delegate():
    assert python(ROOT / "examples" / "delegate.py").stdout.splitlines() == [
        "plan: ArithmeticKernel Tanh ArithmeticKernel",
        "y = [-0.5 31. ]",
    ]
