import functools

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, initialized, open_session

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(5, 3)))


def test_per_example_gradients_are_batched_with_no_loop(session):
    images, labels = floats([None, 6, 6, 2]), hr.placeholder(hr.int32, [None])

    @functools.partial(hr.make_template, "net")
    def loss(image, label):
        hidden = hr.layers.conv2d(hr.layers.conv2d(image[None], 3, 2), 2, 2, activation=hr.tanh)
        pooled = hr.layers.flatten(hr.layers.max_pooling2d(hidden, 2, 2))
        logits = hr.layers.dense(pooled, 4) + hr.gather(hr.get_variable("table", [4, 4]), label)
        return hr.nn.sparse_softmax_cross_entropy_with_logits(labels=label[None], logits=logits)

    def slopes(pair):
        return list(map(hr.convert_to_tensor, hr.gradients(loss(*pair), hr.trainable_variables())))

    each = hr.vectorized_map(slopes, (images, labels), fallback_to_while_loop=False)
    last = slopes((images[2], labels[2]))
    session.run(hr.global_variables_initializer())
    feeds = {images: RANDOM.normal(size=(3, 6, 6, 2)), labels: [1, 3, 2]}
    for stack, wanted in zip(*session.run([each, last], feeds), strict=True):
        np.testing.assert_allclose(stack[2], wanted, atol=1e-5)


def test_what_cannot_be_batched_runs_in_a_loop_and_says_so(session):
    x, total = floats([None, 3]), initialized(session, np.float32(0))

    def branching(row):
        with hr.control_dependencies([total.assign_add(1.0)]):
            return hr.cond(row[0] > 0, lambda: row * 2, lambda: -row)

    def scattering(row):
        return hr.tensor_scatter_nd_update(row, [[1]], row[:1]) + 1

    pytest.raises(ValueError, hr.vectorized_map, scattering, x, False).match("ScatterRows")
    with pytest.warns(hr.errors.FallbackWarning, match="in a loop"):
        ys = [hr.vectorized_map(f, x) for f in (branching, scattering)]
    wanted = [np.where(X[:, :1] > 0, X * 2, -X), X[:, [0, 0, 2]] + 1]
    np.testing.assert_array_equal(session.run(ys, {x: X}), wanted)
    assert session.run(total) == len(X)


def test_examples_draw_apart_and_checks_still_run(session):
    x = floats([None])

    def body(value):
        with hr.control_dependencies([hr.Assert(value > 0, ["not positive"])]):
            return hr.random_uniform([4]) + 0 * value

    y = hr.vectorized_map(body, x, warn=False)
    assert len(np.unique([session.run(y, {x: [1, 2, 3]}) for _ in range(2)])) == 24
    pytest.raises(hr.errors.InvalidArgumentError, session.run, y, {x: [1, -2]}).match(
        "not positive"
    )
    assert session.run(y, {x: []}).shape == (0, 4)


def test_first_axes_of_other_lengths_are_refused(session):
    a, b = floats([None]), floats([None])
    y = hr.vectorized_map(lambda pair: pair[0] + pair[1], (a, b))
    for left, right in ([1], [2, 3]), ([2, 3], [1]):
        assert session.run(y, {a: left, b: right}).tolist() == [3, 4]
    pytest.raises(hr.errors.InvalidArgumentError, session.run, y, {a: [1, 2], b: [1, 2, 3]})


def test_jacobians_hessians_and_tangents(session):
    x, w = floats([None, 3]), np.float32(RANDOM.normal(size=(3, 2)))
    y = hr.sin(x @ w)
    fetches = [
        hr.batch_jacobian(y, x), hr.jacobian(y, x), hr.hessians(y, x)[0], hr.jvp(y, x, x),
        hr.jacobian(hr.scan(hr.add, x), x, use_pfor=False),
    ]  # fmt: skip
    rows, whole, curvature, tangent, running = session.run(fetches, {x: X})
    wanted = np.cos(X @ w)[..., None] * w.T
    np.testing.assert_allclose(rows, wanted, atol=1e-6)
    np.testing.assert_allclose(whole, np.einsum("bij,bc->bicj", wanted, np.eye(5)), atol=1e-6)
    second = np.einsum("bk,ik,jk,bc->bicj", -np.sin(X @ w), w, w, np.eye(5))
    np.testing.assert_allclose(curvature, second, atol=1e-6)
    np.testing.assert_allclose(tangent, np.cos(X @ w) * (X @ w), atol=1e-6)
    np.testing.assert_array_equal(running, np.einsum("bc,ij->bicj", np.tri(5), np.eye(3)))


def test_a_custom_gradient_holds_in_loops_maps_and_second_derivatives(session):
    x, w = floats([3]), initialized(session, np.float32(2))

    @hr.custom_gradient
    def bent(x):
        return x * w, lambda dy, variables: (dy * x * x, [hr.reduce_sum(dy) * 7])

    by_x, by_w = hr.gradients(bent(x), [x, w])
    fetches = [by_x, by_w, hr.gradients(by_x, x)[0], hr.gradients(hr.map_fn(bent, x), x)[0]]
    fetches += hr.gradients(hr.vectorized_map(bent, x, warn=False), x)
    found = session.run(fetches, {x: [1, 2, 3]})
    assert [y.tolist() for y in found] == [[1, 4, 9], 21, [2, 4, 6], [1, 4, 9], [1, 4, 9]]
    pytest.raises(TypeError, hr.custom_gradient(lambda x: (x * w, lambda dy: dy)), x).match(
        "variables"
    )
    too_many = hr.custom_gradient(lambda x: (x, lambda dy: (dy, dy)))(x)
    pytest.raises(ValueError, hr.gradients, too_many, x).match("2 results")


def test_recomputing_repeats_random_values_and_no_write(session):
    x, count = floats([64]), initialized(session, np.float32(0))

    def noise(x):
        return hr.nn.dropout(x, rate=0.5)

    @hr.recompute_grad
    def layer(x):
        with hr.control_dependencies([count.assign_add(1.0)]):
            return hr.cond(x[0] > 0, lambda: noise(x * x), lambda: x) * noise(x)

    y = layer(x)
    for runs in (1, 2):
        value, (slope,) = session.run([y, hr.gradients(y, x)], {x: np.ones(64)})
        assert set(value) == {0, 4} and (slope == 3 * value).all() and session.run(count) == runs


@pytest.mark.parametrize("name", ["native", "cuda"])
def test_the_compiler_keeps_a_recomputation_apart(name, gpu):
    def arena(wrap):
        x = h = floats([256, 32])
        for _ in range(12):
            h = wrap(lambda h: h + hr.layers.dense(hr.layers.dense(h, 128, hr.tanh), 32))(h)
        step = hr.train.GradientDescentOptimizer(0.1).minimize(hr.reduce_sum(h))
        with open_session(name) as session:
            session.run(hr.global_variables_initializer())
            return session.explain(step, {x: np.zeros((256, 32))}).arena_bytes

    assert arena(hr.recompute_grad) < arena(lambda f: f) / 2


def test_all_of_it_is_saved_and_loaded(tmp_path):
    x = floats([3, 3])
    doubled = hr.custom_gradient(lambda x: (x * 2, lambda dy: dy * 5))
    y = hr.recompute_grad(lambda x: hr.linalg.logdet(hr.matmul(x, x, True) + hr.eye(3)))(doubled(x))
    outputs = {
        "slope": hr.gradients(y, x)[0],
        "spectrum": hr.signal.rfft2d(hr.vectorized_map(hr.sort, x)) * (1 + 2j),
        "values": hr.linalg.svd(hr.jacobian(x[0] ** 2, x))[0],
    }
    with hr.Session() as session:
        hr.save(tmp_path / "model", {"x": x}, outputs, session)
        wanted = session.run(outputs, {x: X[:3]})
    found = hr.load(tmp_path / "model").run({"x": X[:3]})
    for key in outputs:
        np.testing.assert_allclose(found[key], wanted[key], 1e-6)


def test_each_element_of_nested_maps_draws_and_advances_for_itself():
    def inner(row):
        return hr.vectorized_map(lambda x: x + hr.random_uniform([], seed=1), row)

    items = hr.data.make_one_shot_iterator(hr.data.Dataset.range(9))
    taken = hr.vectorized_map(lambda x: x + items.get_next(), np.zeros(3, np.int64), warn=False)
    with hr.Session(compile="never") as session:
        assert np.unique(session.run(hr.vectorized_map(inner, hr.zeros([3, 3])))).size == 9
        assert session.run(taken).tolist() == [0, 1, 2]


def test_a_tangent_of_none_is_zero_and_a_complex_jacobian_is_refused():
    x, other = hr.constant(2.0), hr.constant(3.0)
    with hr.Session(compile="never") as session:
        assert session.run(hr.jvp(x * other, [x, other], [5.0, None])) == 15
    with pytest.raises(TypeError, match="is complex"):
        hr.jacobian(hr.complex(x, x), x)


def test_a_custom_gradient_may_be_a_method_and_loses_no_keyword():
    class Layer:
        slope = 7.0

        @hr.custom_gradient
        def call(self, x, scale=1.0):
            return x * scale, lambda dy: dy * self.slope

    x = hr.constant(2.0)
    with hr.Session(compile="never") as session:
        assert session.run(hr.gradients(Layer().call(x, scale=3.0), x)) == [7]
    with pytest.raises(TypeError, match="pass `scale` by position"):
        Layer().call(x, scale=x)


def test_a_recomputation_sees_what_was_fed_in_the_place_of_a_default():
    @hr.recompute_grad
    def scaled(x):
        return x * x * hr.placeholder_with_default(1.0, [], "scale"), None

    y, nothing = scaled(x := hr.constant(2.0))
    with hr.Session(compile="never") as session:
        assert (session.run(hr.gradients(y, x), {"scale:0": 3}), nothing) == ([12], None)
