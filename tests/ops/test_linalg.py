import numpy as np
import pytest
import scipy.linalg

import headrace as hr
from tests.support import initialized, open_session

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 3, 5, 5)), RANDOM.normal(size=(3, 5, 2))
SPD, TALL = A @ A.mT + np.eye(5), A[..., :3]
linalg = hr.linalg


def rebuilt(values, left, right):
    return hr.matmul(left * values[..., None, :], right, transpose_b=True)


FORMULAS = [
    (linalg.cholesky, [SPD], np.linalg.cholesky(SPD)),
    (lambda a, b: linalg.cholesky_solve(linalg.cholesky(a), b), [SPD, B], np.linalg.solve(SPD, B)),
    (lambda a, b: linalg.solve(a, b, True), [SPD + A, B], np.linalg.solve((SPD + A).mT, B)),
    (linalg.inv, [SPD], np.linalg.inv(SPD)),
    (linalg.det, [A], np.linalg.det(A)),
    (linalg.logdet, [SPD], np.linalg.slogdet(SPD)[1]),
    (linalg.expm, [A * [[[[1]]], [[[4]]]]], scipy.linalg.expm(A * [[[[1]]], [[[4]]]])),
    (linalg.pinv, [TALL], np.linalg.pinv(TALL)),
    (linalg.lstsq, [TALL[0], B], np.linalg.pinv(TALL[0]) @ B),
    (linalg.lstsq, [TALL[0].mT, B[:, :3]], np.linalg.pinv(TALL[0].mT) @ B[:, :3]),
    (lambda a: rebuilt(*(e := linalg.eigh(a)), e[1]), [SPD], SPD),
    (lambda a: rebuilt(*linalg.svd(a)), [TALL], TALL),
    (lambda a: hr.matmul(*linalg.qr(a, True)), [TALL], TALL),
    (lambda a: hr.norm(a, 2, [-2, -1]), [TALL], np.linalg.norm(TALL, 2, (-2, -1))),
]


@pytest.mark.parametrize("dtype", [hr.float32, hr.float64])
def test_every_function_is_numpys_at_unknown_sizes(session, dtype):
    feeds, fetches = {}, []
    for formula, arrays, _ in FORMULAS:
        inputs = [hr.placeholder(dtype, [None] * x.ndim) for x in arrays]
        feeds.update(zip(inputs, arrays, strict=True))
        fetches.append(formula(*inputs))
    for found, (_, _, wanted) in zip(session.run(fetches, feeds), FORMULAS, strict=True):
        margin = 200 * np.finfo(dtype.numpy).eps * abs(wanted).max()
        np.testing.assert_allclose(found, wanted, 0, margin)


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (linalg.cholesky, [[1, 2], [2, 1]], "not positive definite"),
        (linalg.logdet, [[1, 0], [0, np.nan]], "not positive definite"),
        (linalg.inv, [[1, 2], [2, 4]], "singular"),
        (lambda a, name: linalg.triangular_solve(a, a, name=name), [[1, 0], [2, 0]], "singular"),
        (linalg.eigvalsh, [[np.inf, 0], [0, 1]], "a NaN or an infinity"),
    ],
)
def test_a_bad_matrix_names_its_op_and_applies_no_update(session, function, matrix, message):
    x, w = hr.placeholder(hr.float32, [2, 2, 2]), initialized(session, np.float32(1))
    step = hr.train.GradientDescentOptimizer(0.1).minimize(
        hr.reduce_sum(function(x * w, name="mine"))
    )
    with pytest.raises(hr.errors.InvalidArgumentError, match=f"(?s)mine.*{message}"):
        session.run(step, {x: [np.eye(2), matrix]})
    assert session.run(w) == 1
    session.run(step, {x: [np.eye(2)] * 2})


def test_a_singular_matrix_has_a_determinant(session):
    x = hr.placeholder(hr.float32, [2, 2])
    found = session.run([linalg.det(x), *linalg.slogdet(x)], {x: [[1, 2], [2, 4]]})
    assert found == [0, 0, -np.inf]


def test_factoring_and_sorting_stay_in_one_compiled_step_at_any_size():
    x = hr.placeholder(hr.float64, [None, None])
    root = linalg.cholesky(hr.matmul(x, x, True) + hr.eye(hr.shape(x)[1], dtype=x.dtype))
    top = hr.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, linalg.inv(y)), (0, root))[1]
    top = hr.nn.top_k(top, 2).values
    with open_session("native") as session:
        for size in range(3, 9):
            value = RANDOM.normal(size=(4, size))
            wanted = -np.sort(-np.linalg.cholesky(value.T @ value + np.eye(size)))[:, :2]
            np.testing.assert_allclose(session.run(top, {x: value}), wanted, atol=1e-12)
        assert not session.explain(top, {x: value}).op_by_op


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_stacks_and_matrices(session, shape):
    x = hr.placeholder(hr.float32, shape)
    ys = [linalg.cholesky(x), linalg.inv(x), linalg.expm(x), *linalg.qr(x), linalg.svd(x)[1]]
    *found, det = session.run([*ys, linalg.det(x)], {x: np.zeros(shape)})
    assert {y.shape for y in found} == {shape} and det.tolist() == [1] * shape[0]


def test_what_is_no_stack_of_float_matrices_is_refused():
    pytest.raises(ValueError, linalg.cholesky, hr.ones([2, 3])).match("square")
    pytest.raises(ValueError, linalg.qr, hr.ones([3])).match("matrices")
    pytest.raises(ValueError, linalg.solve, hr.ones([3, 3]), hr.ones([2, 1])).match("equations")
    pytest.raises(TypeError, linalg.inv, hr.ones([2, 2], hr.int32)).match("float32")


@pytest.mark.parametrize(
    ("matrix", "rcond"),
    [(np.eye(3), 1e-4), (np.eye(4, 3), 1e-4), (np.eye(2, 3), 1e-4), (np.diag([2, 2, 0.5]), 0.5)],
)
def test_two_derivatives_of_pinv_hold_at_equal_singular_values(matrix, rcond):
    weights, step = A[0, 0, : len(matrix), :3], A[0, 1, : len(matrix), :3] * 1e-6
    x = hr.placeholder(hr.float64, matrix.shape)
    (slope,) = hr.gradients(linalg.pinv(x, rcond) * weights.T, x)
    ends = [(np.linalg.pinv(matrix + d, rcond) * weights.T).sum() for d in (step, -step)]
    with hr.Session(compile="never") as session:
        found, after, before = (session.run(slope, {x: matrix + d}) for d in (0, step, -step))
        np.testing.assert_allclose((found * step).sum(), (ends[0] - ends[1]) / 2, 1e-7)
        if rcond < 0.5:
            curvature = session.run(hr.gradients(slope, x, step)[0], {x: matrix})
            np.testing.assert_allclose(curvature, (after - before) / 2, atol=1e-13)


def test_the_nearest_rotation_has_a_gradient_at_the_identity():
    _, u, v = linalg.svd(x := hr.eye(5, dtype=hr.float64))
    with hr.Session(compile="never") as session:
        (slope,) = session.run(hr.gradients(hr.matmul(u, v, transpose_b=True) * A[0, 0], x))
        assert np.isnan(session.run(linalg.slogdet(x * np.nan))).all()
    np.testing.assert_allclose(slope, (A[0, 0] - A[0, 0].T) / 2, atol=1e-15)


def test_a_matrix_with_no_rows_takes_an_empty_diagonal():
    with hr.Session(compile="never") as session:
        assert session.run(linalg.set_diag(np.zeros((0, 3)), np.zeros(0))).shape == (0, 3)
