"""Static shapes. tests/conformance has more."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized

Invalid = hr.errors.InvalidArgumentError
Shape = hr.TensorShape


def test_sizes_are_ints_that_answer_value():
    shape = Shape([2, None])
    assert (shape[0] + 1, shape[0].value, shape[1], np.zeros(shape[:1]).shape) == (3, 2, None, (2,))
    assert (
        shape == Shape([2, None]) != Shape([2, 3])
        and len({shape, Shape((2, None)), Shape(None)}) == 2
    )
    for bad in ([1.0], ["2"], "ab"):
        pytest.raises(TypeError, Shape, bad)


def test_indexing_an_unknown_rank():
    unknown = Shape(None)
    assert (unknown[3], unknown[1:3], unknown[:-1].rank) == (None, [None, None], None)


def test_merging_and_rank_checks():
    assert Shape([0, None]).merge_with([None, 3]) == [0, 3] and Shape(None).merge_with([]) == []
    assert not Shape([0]).is_compatible_with([1]) and not Shape([None]).is_compatible_with([])
    assert Shape(None).with_rank_at_least(2).rank is None
    pytest.raises(ValueError, Shape([2]).merge_with, [3])
    pytest.raises(ValueError, Shape([2]).with_rank_at_least, 2)


def test_a_failed_set_shape_changes_nothing():
    x = floats([None, 3])
    for clash in ([2, 4], [2]):
        pytest.raises(ValueError, x.set_shape, clash)
    assert x.shape == [None, 3] and x.op.get_attr("shape") == (None, 3)
    x.set_shape([2, 3])
    assert x.op.get_attr("shape") == (None, 3)


def test_the_low_level_calls_write_unknown_as_minus_one(graph):
    x = floats()
    graph.set_tensor_shape(x, None)
    assert graph.get_tensor_num_dims(x) == -1
    for dims in ([2, -1], [-1, -1], None):
        graph.set_tensor_shape(x, dims)
    assert (graph.get_tensor_num_dims(x), graph.get_tensor_shape(x, 2)) == (2, [2, -1])
    pytest.raises(Invalid, graph.set_tensor_shape, x, [3, 1])
    pytest.raises(Invalid, graph.get_tensor_shape, x, 3)
    pytest.raises(Invalid, hr.Graph().get_tensor_num_dims, x)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ([None], [1], [None]),
        ([None], [None], [None]),
        ([None], [4, 3], [4, 3]),
        ([0], [1], [0]),
        (None, [2], None),
    ],
)
def test_broadcasting_partly_known_shapes(a, b, result):
    assert (floats(a) + floats(b)).shape == (floats(b) + floats(a)).shape == Shape(result)


def test_reductions_and_squeeze():
    assert hr.reduce_sum(floats()).shape == [] and hr.reduce_sum(floats(), 0).shape.rank is None
    assert hr.reduce_sum(floats([2, None]), []).shape == [2, None]
    assert hr.squeeze(floats([1, None])).shape.rank is None and hr.squeeze(
        floats([1, None]), 0
    ).shape == [None]


@pytest.mark.parametrize(
    ("target", "result"),
    [
        (lambda s: [s[0], s[1] * s[2]], [None, 24]),
        (lambda s: hr.concat([s[:1], [3, 8]], 0), [None, 3, 8]),
        (lambda s: hr.stack(hr.unstack(s)[::-1]), [6, 4, None]),
        (lambda s: hr.cast(hr.identity(s), hr.int64)[::-1], [6, 4, None]),
        (lambda s: hr.gather(s, [2, 0, 1]), [6, None, 4]),
        (lambda s: s * [2, 1, 1] // [1, 2, 1], [None, 2, 6]),
        (lambda s: [hr.reduce_prod(s[1:]), -1], [24, None]),
    ],
)
def test_partly_known_shape_values_flow_into_reshape(target, result, session):
    x = floats([None, 4, 6])
    y = hr.reshape(x, target(hr.shape(x)))
    assert y.shape == result
    assert y.shape.is_compatible_with(session.run(y, {x: np.ones((5, 4, 6))}).shape)


def test_a_revealed_value_can_no_longer_be_fed(session):
    c = hr.constant([2, 3])
    session.run(c, {c: [1, 1]})
    assert hr.get_static_value(c).tolist() == [2, 3]
    pytest.raises(ValueError, session.run, c, {c: [1, 1]})


def test_a_default_is_hidden_from_inference(session):
    sizes = hr.placeholder_with_default([2, 3], [2])
    y = hr.ones(sizes)
    assert y.shape == [None, None] and session.run(y, {sizes: [1, 4]}).shape == (1, 4)


def test_a_known_shape_needs_no_feed(session):
    x = floats([2])
    assert np.array(session.run([hr.zeros_like(x), hr.shape(x) * [1, 1]])).tolist() == [
        [0, 0],
        [2, 2],
    ]


def test_infer_shapes_annotates_the_whole_graph_and_keeps_claims(graph):
    vague, sharp = floats(), floats([None, 3])
    y = hr.identity(vague)
    claimed = -y
    claimed.set_shape([5, None])
    z = hr.reshape(claimed, [hr.shape(y)[1], -1])
    y.op.update_input(0, sharp)
    assert z.shape == [None, None]
    graph.infer_shapes()
    assert (claimed.shape, z.shape, graph.digraph.nodes[z.op.name]["shapes"]) == (
        [5, 3],
        [3, 5],
        ([3, 5],),
    )


def test_a_failed_inference_pass_changes_nothing(graph):
    x = floats()
    y = -x
    y + floats([3])
    x.set_shape([2])
    pytest.raises(ValueError, graph.infer_shapes)
    assert y.shape.rank is None


@pytest.mark.parametrize("size", [1, 3, 5000])
def test_a_false_claim_never_reaches_a_kernel(session, size):
    x, v = floats([None]), initialized(session, np.zeros(1000, "f"))
    claimed = hr.identity(x)
    claimed.set_shape([1000])
    feeds = {x: np.ones(size)}
    assert session.run([hr.reduce_sum(claimed * 2), hr.size(claimed)], feeds) == [2 * size, 1000]
    for misled in (
        claimed[999:][0] if size < 1000 else hr.reshape(claimed, [10, 100]),
        v.assign(claimed),
    ):
        pytest.raises(Invalid, session.run, misled, feeds)
    assert not session.run(v).any()


def test_shapes_that_depend_on_the_data(session):
    x = floats([None, 2])
    rows = hr.boolean_mask(x, x[:, 0] > 0)
    values, places = hr.unique(hr.cast(x[:, 1], hr.int32))
    fetches = [rows * 2, hr.where(x > 4), values, places, hr.gradients(rows, x)[0]]
    assert (rows.shape, fetches[1].shape) == ([None, 2], [None, 2])
    got = session.run(fetches, {x: [[1, 7], [-1, 3], [2, 7]]})
    assert [array.tolist() for array in got] == [
        [[2, 14], [4, 14]],
        [[0, 1], [2, 1]],
        [7, 3],
        [0, 1, 0],
        [[1, 1], [0, 0], [1, 1]],
    ]
    assert [array.shape for array in session.run(fetches, {x: -np.ones((3, 2))})] == [
        (0, 2),
        (0, 2),
        (1,),
        (3,),
        (3, 2),
    ]
    mask = hr.placeholder(hr.bool, [None])
    pytest.raises(
        Invalid, session.run, hr.boolean_mask(x, mask), {x: np.ones((3, 2)), mask: [True]}
    )
