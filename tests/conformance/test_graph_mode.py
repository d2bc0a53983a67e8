"""Graph-mode conformance tests, run on every back end. TensorFlow's `compat.v1` passes them too.

Only public names are used. Only values and exception classes are checked.
"""

import numpy as np
import pytest

import headrace as tf

raises = pytest.raises
pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def sess(graph):
    """A session that is opened before any op exists and is not the default."""
    session = tf.Session(graph=graph)
    yield session
    session.close()


def floats(shape=None, name=None):
    return tf.placeholder(tf.float32, shape, name=name)


def ints(shape=None):
    return tf.placeholder(tf.int32, shape)


def flag():
    return tf.placeholder(tf.bool, [])


def variable(sess, value):
    v = tf.Variable(value)
    sess.run(v.initializer)
    return v


def dims(x):
    """The static shape of a tensor or shape as a list; None if the rank is unknown."""
    shape = x if isinstance(x, tf.TensorShape) else x.shape
    return None if shape.rank is None else shape.as_list()


def waits_for(op):
    """Sorted, because the order of control inputs is not promised."""
    return sorted(c.name for c in op.control_inputs)


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


# Graphs and session lifetime


def test_ops_added_after_a_run_are_runnable(sess):
    a = tf.constant(2)
    assert sess.run(a) == 2
    with tf.control_dependencies([a]):
        gated = tf.constant(5)
    assert sess.run([a * 3, gated]) == [6, 5]


def test_set_shape_after_a_run_leaves_the_session_usable(sess):
    x = floats()
    y = x + 1
    close(sess.run(y, {x: [1]}), [2])
    x.set_shape([2])
    close(sess.run(y, {x: [1, 2]}), [2, 3])
    with raises(ValueError):
        sess.run(y, {x: [1]})


def test_closed_session_refuses_to_run_and_closes_twice():
    a = tf.constant(1)
    with tf.Session() as s:
        assert a.eval() == 1
    with raises(RuntimeError):
        s.run(a)
    s.close()


def test_eval_needs_a_session_and_as_default_does_not_close_it(sess):
    a = tf.constant(1)
    with raises(ValueError):
        a.eval()
    with sess.as_default():
        assert a.eval() == 1
    assert tf.get_default_session() is None
    assert a.eval(session=sess) == 1


def test_an_op_joins_the_graph_of_its_inputs(sess):
    here = tf.constant(1)
    with tf.Graph().as_default() as other:
        there = tf.constant(2)
    assert (there + 1).graph is other
    with raises(ValueError):
        here + there
    with raises(ValueError):
        sess.run(there)  # same name as `here`, but a different graph


def test_names_are_made_unique_and_scoped():
    made = [tf.constant(0, name=n).op.name for n in ("a", "a", "a_1", "a")]
    assert made == ["a", "a_1", "a_1_1", "a_2"]
    for expected in ("s/k:0", "s_1/k:0"):
        with tf.name_scope("s"):
            assert tf.constant(0, name="k").name == expected
    with raises(ValueError):
        tf.constant(0, name="no spaces")


def test_a_rejected_op_leaves_nothing_behind(graph, sess):
    a, b = floats([2]), floats([3])
    before = len(graph.get_operations())
    with raises(ValueError):
        tf.add(a, b)
    assert len(graph.get_operations()) == before
    assert a.consumers() == []
    close(sess.run(-a, {a: [1, 2]}), [-1, -2])


def test_tensors_are_symbolic_and_do_not_mix_dtypes():
    a, b = tf.constant(1), tf.constant(1)
    assert len({a, b, a}) == 2
    with raises(TypeError):
        bool(a > 0)
    with raises(TypeError):
        a + tf.constant(1.0)
    with raises(TypeError):
        a + 1.5
    assert (tf.constant(1.0) + 1).dtype == tf.float32


# Session.run: fetches


def test_fetch_and_feed_by_name(sess):
    tf.add(floats(name="x"), 1, name="y")
    assert sess.run(["y:0", "y"], {"x:0": 2}) == [3, None]


def test_bad_fetches(sess):
    a = tf.constant(1, name="a")
    for wrong_type in (None, [a, None], 3, np.ones(2)):
        with raises(TypeError):
            sess.run(wrong_type)
    for wrong_name in ("b:0", "b", "a:1"):
        with raises(ValueError):
            sess.run(wrong_name)


def test_writing_to_a_result_changes_nothing_inside(sess):
    c = tf.constant([1, 2])
    v = variable(sess, [1, 2])
    fetches = [c, tf.reshape(c, [2]), v]
    for result in sess.run(fetches):
        result[0] = 99
    assert [r.tolist() for r in sess.run(fetches)] == [[1, 2]] * 3


def test_a_constant_copies_its_source_array(sess):
    source = np.array([1.0, 2.0], np.float32)
    c = tf.constant(source)
    source[0] = 99
    close(sess.run(c), [1, 2])


def test_only_ancestors_of_the_fetches_run(sess):
    v = variable(sess, 0)
    v.assign_add(1)
    floats() + 1
    assert sess.run(v + 5) == 5
    assert sess.run(v) == 0


def test_integer_arithmetic(sess):
    a, b = ints(), ints()
    assert sess.run([a // b, a % b, a / b], {a: -7, b: 2}) == [-4, 1, -3.5]
    assert sess.run(tf.reduce_sum(a), {a: [1, 2]}).dtype == np.int32
    assert sess.run(tf.reduce_mean(a), {a: [1, 2]}) == 1
    with raises(tf.errors.InvalidArgumentError):
        sess.run(a // b, {a: 1, b: 0})


# Session.run: feeds


def test_missing_feed_blames_the_placeholder(sess):
    x = floats([])
    y = x + 1
    with raises(tf.errors.InvalidArgumentError) as caught:
        sess.run(y)
    assert isinstance(caught.value, tf.errors.OpError)
    assert caught.value.op is x.op
    assert sess.run(y, {x: 1}) == 2
    with raises(tf.errors.InvalidArgumentError):
        sess.run(y)  # a feed lasts for one run


def test_feeding_a_tensor_cuts_off_its_ancestors(sess):
    middle = floats() * 2
    assert sess.run([middle, middle + 1], {middle: 10}) == [10, 11]


def test_feeding_one_of_two_identical_ops_leaves_the_other(sess):
    x = floats([])
    a, b = tf.negative(x), tf.negative(x)
    assert sess.run([a + 0, b + 0], {x: 1, a: 7}) == [7, -1]


def test_feeding_one_output_of_an_op_leaves_the_others(sess):
    a, b = tf.split(tf.constant([1, 2]), 2)
    close(sess.run(a * 10 + b, {a: [7]}), [72])


def test_feed_shape_is_checked_even_when_the_feed_is_unused(sess):
    x, c = floats([None, 2]), tf.constant(1)
    assert sess.run(c, {x: np.zeros((0, 2))}) == 1
    for bad in ([1, 2], [[1, 2, 3]], 1):
        with raises(ValueError):
            sess.run(c, {x: bad})


def test_bad_feed_keys_and_values(graph, sess):
    x = floats(name="x")
    y = x + 1
    for feed in ({x: tf.constant(1.0)}, {x.op: 1}, {"x": 1}, {"absent:0": 1}):
        with raises(TypeError):
            sess.run(y, feed)
    graph.prevent_feeding(y)
    with raises(ValueError):
        sess.run(y, {y: 1})


def test_placeholder_with_default(sess):
    x = tf.placeholder_with_default([1, 2], [None])
    total = tf.reduce_sum(x)
    assert dims(x) == [None]
    assert [sess.run(total), sess.run(total, {x: [1, 2, 3]})] == [3, 6]


def test_make_callable(sess):
    v = variable(sess, 0.0)
    a, b = floats(), floats()
    step = sess.make_callable({"total": v.assign_add(a - b)}, [a, b])
    assert [step(5, 2), step(5, 1)] == [{"total": 3}, {"total": 7}]
    assert sess.make_callable(tf.no_op())() is None
    with raises(TypeError):
        sess.make_callable(a, a)


def test_partial_run_misuse(sess):
    a, b = floats([]), floats([])
    first = a + 1
    second, undeclared = first * b, a * 2
    for fetch, feed in [(first, {}), (second, {a: 1, b: 1}), (second, {}), (undeclared, {})]:
        handle = sess.partial_run_setup([first, second], [a, b])
        sess.partial_run(handle, first, {a: 1})
        with raises(tf.errors.InvalidArgumentError):
            sess.partial_run(handle, fetch, feed)


# Control edges


def test_control_inputs_are_ops_without_duplicates():
    a, b = tf.constant(1, name="a"), tf.no_op(name="b")
    with tf.control_dependencies([a, b, a.op, b]), tf.control_dependencies([a]):
        c = tf.constant(2)
    assert waits_for(c.op) == ["a", "b"]
    assert len(c.op.inputs) == 0 and a.consumers() == []


def test_control_scope_unwinds_after_an_exception():
    with raises(ZeroDivisionError), tf.control_dependencies([tf.no_op()]):
        raise ZeroDivisionError
    assert waits_for(tf.no_op()) == []


def test_edges_implied_by_data_flow_are_left_out():
    a, x = tf.constant(1, name="a"), tf.constant(2)
    with tf.control_dependencies([a]):
        direct = tf.identity(a)
        first = tf.identity(x)
        second = tf.identity(first)
    assert [waits_for(t.op) for t in (direct, first, second)] == [[], ["a"], []]


def test_only_ops_created_inside_the_scope_are_gated(sess):
    v = variable(sess, 0)
    bump, x = v.assign_add(1), tf.constant(5)
    with tf.control_dependencies([bump]):
        alias, gated = tf.convert_to_tensor(x), tf.identity(x)
    sess.run(alias)
    assert sess.run(v) == 0
    sess.run(gated)
    assert sess.run(v) == 1


def test_a_gated_constant_triggers_its_dependency_on_every_run(sess):
    v = variable(sess, 0)
    with tf.control_dependencies([v.assign_add(1)]):
        c = tf.constant(3)
    folded = c * 2 + 1
    assert [sess.run(folded), sess.run(folded), sess.run(v)] == [7, 7, 2]


def test_a_feed_replaces_data_edges_but_not_control_edges(sess):
    v = variable(sess, 0)
    with tf.control_dependencies([v.assign_add(1)]):
        middle = tf.identity(tf.constant(5))
    with tf.control_dependencies([middle]):
        after = tf.no_op()
    sess.run(middle + 1, {middle: 0})
    assert sess.run(v) == 0
    sess.run(after, {middle: 0})
    assert sess.run(v) == 1


def test_group_runs_each_member_once_and_returns_none(sess):
    v, w = variable(sess, 0), variable(sess, 0)
    a, b = v.assign_add(1), w.assign_add(10)
    both = tf.group(a, [b, a])
    assert isinstance(both, tf.Operation) and len(both.outputs) == 0
    assert sess.run([both, both, tf.group()]) == [None, None, None]
    assert sess.run([v, w]) == [1, 10]


def test_failed_assert_stops_later_effects_and_keeps_earlier_ones(sess):
    before, after, ok = variable(sess, 0), variable(sess, 0), flag()
    with tf.control_dependencies([before.assign_add(1)]):
        check = tf.Assert(tf.identity(ok), [ok])
    with tf.control_dependencies([check]):
        step = after.assign_add(1)
    with raises(tf.errors.InvalidArgumentError):
        sess.run(step, {ok: False})
    assert sess.run([before, after]) == [1, 0]


def test_a_long_chain_does_not_hit_the_recursion_limit(sess):
    x = y = floats([])
    for _ in range(1500):
        y = tf.negative(y)
    assert sess.run([y, tf.gradients(y, x)[0]], {x: 2}) == [2, 1]


# Variables


def test_global_initializer_covers_only_earlier_variables_and_resets_them(sess):
    early = tf.Variable(1)
    init = tf.global_variables_initializer()
    late = tf.Variable(2)
    assert sess.run(early.assign(9)) == 9  # a plain assign also initialises
    sess.run(init)
    assert sess.run(early) == 1
    with raises(tf.errors.FailedPreconditionError):
        sess.run(late)


def test_an_update_runs_once_per_run_but_twin_updates_both_run(sess):
    v = variable(sess, 0)
    bump = v.assign_add(1)
    assert sess.run([bump, bump, bump + 0]) == [1, 1, 1]
    sess.run([bump, v.assign_add(1)])
    assert sess.run(v) == 3


def test_a_read_is_a_snapshot(sess):
    v = variable(sess, [1.0, 2.0])
    old = v.read_value()
    with tf.control_dependencies([old]):
        write = v.assign_add([10.0, 10.0])
    with tf.control_dependencies([write]):
        late_use, new = old * 1, v.read_value()
    close(sess.run([late_use, new]), [[1, 2], [11, 12]])


def test_swap_two_variables_in_one_run(sess):
    a, b = variable(sess, 1), variable(sess, 2)
    old_a, old_b = a.read_value(), b.read_value()
    with tf.control_dependencies([old_a, old_b]):
        swap = tf.group(a.assign(old_b), b.assign(old_a))
    sess.run(swap)
    assert sess.run([a, b]) == [2, 1]


def test_a_variable_shares_no_memory_with_feeds_or_results(sess):
    v, x = variable(sess, [0.0, 0.0]), floats([2])
    fed = np.array([1, 2], np.float32)
    sess.run(v.assign(x), {x: fed})
    earlier = sess.run(v)
    sess.run(v.assign_add([1.0, 1.0]))
    close([fed, earlier], [[1, 2], [1, 2]])
    fed[0] = 99
    close(sess.run(v), [2, 3])


def test_assign_checks_the_shape_and_does_not_broadcast(sess):
    v, x = variable(sess, [1.0, 2.0]), floats()
    with raises(ValueError):
        v.assign([1.0, 2.0, 3.0])
    with raises(tf.errors.InvalidArgumentError):
        sess.run(v.assign_add(x), {x: [1]})
    close(sess.run(v), [1, 2])


def test_variable_collections_and_reuse():
    frozen = tf.Variable(0, trainable=False, name="frozen")
    with tf.variable_scope("layer"):
        w = tf.get_variable("w", [2], initializer=tf.zeros_initializer())
        with raises(ValueError):
            tf.get_variable("w", [2])
    with tf.variable_scope("layer", reuse=True):
        assert tf.get_variable("w") is w
        with raises(ValueError):
            tf.get_variable("absent", [2])
    assert [v.name for v in tf.global_variables()] == [frozen.name, "layer/w:0"]
    assert [v.name for v in tf.trainable_variables()] == ["layer/w:0"]


# Shapes


def test_scalar_shape_differs_from_unknown_rank():
    unknown, scalar = tf.TensorShape(None), tf.TensorShape([])
    assert (unknown.rank, unknown.num_elements(), bool(unknown)) == (None, None, False)
    assert (scalar.rank, scalar.num_elements(), bool(scalar)) == (0, 1, True)
    assert (dims(floats()), dims(floats([]))) == (None, [])
    for needs_rank in (len, list, tf.TensorShape.as_list):
        with raises(ValueError):
            needs_rank(unknown)
    with raises(ValueError):
        tf.TensorShape([-1])


def test_shape_algebra():
    shape, unknown = tf.TensorShape([2, None, 4]), tf.TensorShape(None)
    assert dims(shape[1:]) == [None, 4] and dims(unknown[1:]) is None
    assert dims(shape.concatenate([5])) == [2, None, 4, 5]
    assert dims(shape.concatenate(unknown)) is None
    assert dims(shape.most_specific_compatible_shape([2, 3, 5])) == [2, None, None]
    assert dims(shape.most_specific_compatible_shape([2])) is None
    assert dims(unknown.with_rank(2)) == [None, None]
    with raises(ValueError):
        shape.with_rank_at_most(2)


def test_set_shape_merges_and_never_forgets():
    x = floats()
    for hint in ([2, None], [None, 3], [None, None], None):
        x.set_shape(hint)
    assert dims(x) == [2, 3]


def test_set_shape_reaches_only_later_direct_consumers():
    source = floats()
    x = tf.identity(source)
    earlier = tf.identity(x)
    x.set_shape([2])
    assert dims(tf.identity(x)) == [2]
    assert [dims(source), dims(earlier), dims(tf.identity(earlier))] == [None] * 3


def test_ensure_shape_is_checked_at_run_time_and_set_shape_is_not(sess):
    x = floats()
    claimed, checked = tf.identity(x), tf.ensure_shape(x, [2])
    claimed.set_shape([2])
    assert dims(checked) == [2] and dims(x) is None
    close(sess.run(claimed, {x: [1, 2, 3]}), [1, 2, 3])
    with raises(tf.errors.InvalidArgumentError):
        sess.run(checked, {x: [1, 2, 3]})
    with raises(ValueError):
        tf.ensure_shape(floats([3]), [2])


def test_matmul_inference():
    assert dims(tf.matmul(floats([None, 3]), floats([None, 4]))) == [None, 4]
    assert dims(tf.matmul(floats([3, 2]), floats([3, 4]), transpose_a=True)) == [2, 4]
    for left, right in [([2, 3], [4, 5]), ([3], [3, 1])]:
        with raises(ValueError):
            tf.matmul(floats(left), floats(right))


def test_concat_and_stack_merge_the_other_axes():
    assert dims(tf.concat([floats([None, 2]), floats([3, 4])], -1)) == [3, 6]
    assert dims(tf.concat([floats(), floats([3, 4])], 0)) == [None, 4]
    assert dims(tf.stack([floats([None, 5]), floats([3, None])], -1)) == [3, 5, 2]
    with raises(ValueError):
        tf.concat([floats([1, 2]), floats([1, 3])], 0)


def test_slice_inference():
    x = floats([None, 5, 6])
    assert dims(x[:, 1:4, ::-2]) == [None, 3, 3]
    assert dims(x[..., None, -1]) == [None, 5, 1]
    assert dims(x[1:3]) == [None, 5, 6]
    assert dims(x[0, 10:]) == [0, 6]
    with raises(ValueError):
        x[:, 5]


def test_reshape_inference():
    assert dims(tf.reshape(floats([4, 6]), [-1, 3])) == [8, 3]
    assert dims(tf.reshape(floats([None, 6]), [-1, 3])) == [None, 3]
    assert dims(tf.reshape(floats(), ints([3]))) == [None] * 3
    assert dims(tf.reshape(floats(), ints([None]))) is None
    for impossible in ([25], [5, -1], [-1, -1]):
        with raises(ValueError):
            tf.reshape(floats([4, 6]), impossible)


def test_shape_values_reach_constructors(sess):
    x = floats([None, 4])
    filled = tf.fill([tf.shape(x)[0], 2], 7)
    assert dims(filled) == [None, 2]
    assert dims(tf.zeros(tf.shape(x))) == [None, 4]
    assert dims(tf.range(tf.constant(2) + 3)) == [5]
    for rows in (1, 3):
        close(sess.run(filled, {x: np.zeros((rows, 4))}), [[7, 7]] * rows)


def test_static_values():
    assert tf.get_static_value(tf.shape(floats([2, 3]))).tolist() == [2, 3]
    assert tf.get_static_value(tf.rank(floats([None, 3]))) == 2
    assert tf.get_static_value(tf.shape(floats([None, 3]))) is None
    assert tf.get_static_value(tf.placeholder_with_default(1, [])) is None


# Gradients


def test_gradients_add_up_over_paths_and_outputs(sess):
    x = tf.constant(3.0)
    assert sess.run(tf.gradients([x * x + x, 2 * x], x)) == [9]
    assert sess.run(tf.gradients(x, x)) == [1]


def test_gradients_undo_broadcasting_known_only_at_run_time(sess):
    a, b = floats([None, None]), floats([None, None])
    grads = tf.gradients(a * b, [a, b])
    da, db = sess.run(grads, {a: [[1], [2]], b: [[10, 20, 30]]})
    close(da, [[60], [60]])
    close(db, [[3, 3, 3]])


def test_total_and_partial_derivatives_and_grad_ys(sess):
    a = tf.constant(1.0)
    b = 2 * a
    assert sess.run(tf.gradients(a + b, [a, b])) == [3, 1]
    assert sess.run(tf.gradients(a + b, [a, b], stop_gradients=[b])) == [1, 1]
    assert sess.run(tf.gradients([b, b], a, grad_ys=[tf.constant(5.0), None])) == [12]
    with raises(ValueError):
        tf.gradients([b, b], a, grad_ys=[tf.constant(5.0)])


def test_second_derivative(sess):
    x = floats([])
    (first,) = tf.gradients(x * x * x + tf.tanh(x), x)
    (second,) = tf.gradients(first, x)
    t = np.tanh(0.5)
    close(sess.run([first, second], {x: 0.5}), [0.75 + 1 - t * t, 3 - 2 * t * (1 - t * t)])


def test_gradients_of_repeated_indices_and_unused_outputs(sess):
    x = tf.constant([1.0, 2.0, 3.0, 4.0])
    gathered = tf.convert_to_tensor(tf.gradients(tf.gather(x, [0, 0, 3]), x)[0])
    close(sess.run(gathered), [2, 0, 0, 1])
    close(sess.run(tf.gradients(tf.split(x, 2)[1] * 5, x)), [[0, 0, 5, 5]])


def test_gradient_covers_every_read_of_a_variable(sess):
    w = variable(sess, [[1.0], [2.0]])
    loss = tf.reduce_mean(tf.matmul([[1.0, 2.0], [3.0, 4.0]], w)) + tf.reduce_sum(w * w)
    (grad,) = tf.gradients(loss, w)
    close(sess.run(grad), [[4], [7]])
    close(sess.run(w.assign_sub(0.5 * grad)), [[-1], [-1.5]])


# cond and while_loop


def test_cond_skips_effects_inside_the_other_branch_only(sess):
    p, inside, outside = flag(), variable(sess, 0), variable(sess, 0)
    made_outside = tf.identity(outside.assign_add(1))
    out = tf.cond(p, lambda: inside.assign_add(1) + made_outside, lambda: tf.constant(-1))
    assert sess.run(out, {p: False}) == -1
    assert sess.run([inside, outside]) == [0, 1]
    assert sess.run(out, {p: True}) == 3


def test_cond_guards_a_failing_op_even_with_constant_inputs(sess):
    p = flag()
    out = tf.cond(p, lambda: tf.constant(1) // tf.constant(0), lambda: tf.constant(7))
    assert sess.run(out, {p: False}) == 7
    with raises(tf.errors.InvalidArgumentError):
        sess.run(out, {p: True})


def test_cond_gradient_is_zero_for_the_branch_not_taken(sess):
    p, x, y = flag(), floats([]), floats([])
    grads = tf.gradients(tf.cond(p, lambda: tf.sqrt(x), lambda: 3 * y), [x, y])
    close(sess.run(grads, {p: True, x: 4, y: 1}), [0.25, 0])
    close(sess.run(grads, {p: False, x: -4, y: 1}), [0, 3])


def test_while_trip_count_comes_from_a_feed(sess):
    n = ints([])
    out = tf.while_loop(lambda i, total: i < n, lambda i, total: (i + 1, total + i), [0, 0])
    assert [list(sess.run(out, {n: k})) for k in (0, 1, 5)] == [[0, 0], [1, 0], [5, 10]]


def test_while_body_must_keep_dtype_and_structure():
    with raises(TypeError):
        tf.while_loop(lambda i: i < 3, lambda i: tf.constant(1.0), [0])
    with raises(ValueError):
        tf.while_loop(lambda i, j: i < 3, lambda i, j: (i + 1,), [0, 0])


def test_a_growing_loop_variable_needs_a_shape_invariant(sess):
    args = (lambda x: tf.size(x) < 4, lambda x: tf.concat([x, x], 0), [tf.constant([1])])
    with raises(ValueError):
        tf.while_loop(*args)
    out = tf.while_loop(*args, shape_invariants=[tf.TensorShape([None])])
    assert dims(out) == [None]
    close(sess.run(out), [1, 1, 1, 1])


def test_cond_and_while_nest_and_capture_outer_values(sess):
    limit = ints([])

    def body(i, total):
        def count_up():
            return tf.while_loop(lambda j: j < i * limit, lambda j: j + 1, [0])

        return i + 1, total + tf.cond(tf.equal(i % 2, 1), count_up, lambda: tf.constant(100))

    _, total = tf.while_loop(lambda i, _: i < limit, body, [0, 0])
    assert sess.run(total, {limit: 4}) == 100 + 4 + 100 + 12


def test_while_gradient_reaches_captures_and_initial_values(sess):
    x, start, n = floats([]), floats([]), ints([])
    _, y = tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), [0, start])
    grads = tf.gradients(y, [x, start])
    assert sess.run(grads, {x: 2, start: 5, n: 3}) == [60, 8]
    assert sess.run(grads, {x: 2, start: 5, n: 0}) == [0, 1]
