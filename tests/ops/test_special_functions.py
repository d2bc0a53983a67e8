"""The special functions in float64, far beyond the points that TensorFlow's stored values cover."""

import numpy as np
import pytest

import headrace as hr
from tests.support import BACKENDS, open_session, quickly

special = pytest.importorskip("scipy.special")

WIDE = np.concatenate([np.logspace(-12, 2.8, 150), np.linspace(0.013, 30, 200)])
SIGNED = np.concatenate([WIDE, -WIDE])
UNIT = np.concatenate(
    [np.logspace(-300, -1, 60), np.linspace(0.1, 0.9, 31), 1 - np.logspace(-15, -1, 30)]
)
NOT_WHOLE = SIGNED[np.round(SIGNED) != SIGNED]
# A function, its peer, the points, and the absolute error that cancellation near a root may leave.
UNARY = [
    (hr.asin, np.arcsin, np.concatenate([UNIT, -UNIT]), 0),
    (hr.acos, np.arccos, np.concatenate([UNIT, -UNIT]), 0),
    (hr.asinh, np.arcsinh, np.append(SIGNED, [1e200, -1e10]), 0),
    (hr.acosh, np.arccosh, np.append(1 + WIDE, 1e200), 0),
    (hr.lgamma, special.gammaln, np.append(NOT_WHOLE, [1, 2, 1e-300, 1e300]), 2e-14),
    (hr.digamma, special.digamma, np.append(NOT_WHOLE, 1e300), 1e-13),
    (hr.erfc, special.erfc, SIGNED[SIGNED < 26], 0),
    (hr.erfinv, special.erfinv, np.concatenate([UNIT, -UNIT]), 0),
    (hr.ndtri, special.ndtri, UNIT, 1e-16),
    (hr.bessel_i0e, special.i0e, SIGNED, 0),
    (hr.bessel_i1e, special.i1e, SIGNED, 0),
    (hr.bessel_i0, special.i0, SIGNED, 0),
]
each_backend = pytest.mark.parametrize("backend", quickly(BACKENDS, "numpy"))


def run(backend, function, *values):
    xs = [hr.placeholder(hr.float64, np.shape(value)) for value in values]
    with open_session(backend) as session:
        return session.run(function(*xs), dict(zip(xs, values, strict=True)))


@each_backend
def test_functions_of_one_operand_have_twelve_digits(backend, gpu):
    for function, peer, points, near_root in UNARY:
        found = run(backend, function, points)
        np.testing.assert_allclose(found, peer(points), 1e-12, near_root, err_msg=peer.__name__)


@each_backend
def test_zeta_and_polygamma(backend, gpu):
    s, q = np.array([[1.001], [2], [3.5], [12], [60]]), np.logspace(-3, 4, 30)
    np.testing.assert_allclose(run(backend, hr.zeta, s, q), special.zeta(s, q), 1e-12)
    n = np.arange(5.0)[:, None]
    np.testing.assert_allclose(run(backend, hr.polygamma, n, q), special.polygamma(n, q), 1e-12)


@each_backend
def test_incomplete_functions_converge_for_small_and_large_parameters(backend, gpu):
    a = np.array([[0.01], [0.5], [1], [7], [150], [2000]])
    x = a * [0.7, 0.95, 1, 1.05, 1.4] + [0, 0, 1, 1, 3]
    for function, peer in ((hr.igamma, special.gammainc), (hr.igammac, special.gammaincc)):
        np.testing.assert_allclose(run(backend, function, a, x), peer(a, x), 1e-10)
    b, p = a[::-1, None], np.linspace(0.02, 0.98, 9)
    np.testing.assert_allclose(
        run(backend, hr.betainc, a, b, p), special.betainc(a, b, p), 1e-10, 1e-250
    )


def test_betainc_has_gradients_by_its_parameters_even_at_whole_numbers():
    point = np.array([2.0, 3.0, 0.3])
    slopes = run("numpy", lambda v: hr.gradients(hr.betainc(*hr.unstack(v)), v)[0], point)
    steps = np.eye(3) * 1e-5
    wanted = (special.betainc(*(point + steps).T) - special.betainc(*(point - steps).T)) / 2e-5
    np.testing.assert_allclose(slopes, wanted, 1e-7)


def test_cumprod_has_its_true_gradient_at_zeros():
    slopes = run("numpy", lambda v: hr.gradients(hr.cumprod(v), v)[0], np.array([2.0, 0, 3, 0]))
    assert slopes.tolist() == [1, 2 + 6, 0, 0]
