"""Factorisations, solvers and matrix norms. Vectors are reported only in forms that have no sign."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import rng
from table import case, cases, fails, fed, run_cases, source

tf.disable_v2_behavior()

la = tf.linalg


class Draw:
    """Sources of one type. A stack's length is not known to the graph."""

    def __init__(self, dtype, *stack):
        self.dtype, self.stack = dtype, stack

    def source(self, value):
        static = [None, *value.shape[1:]] if self.stack else "known"
        return source(value, dtype=self.dtype, static=static)

    def any(self, *shape):
        return self.source(rng.normal(size=self.stack + shape))

    def values(self, rows, columns):
        """Singular values that are far apart and far from zero, so that float32 is enough."""
        u, _, v = np.linalg.svd(rng.normal(size=(*self.stack, rows, columns)), full_matrices=False)
        # Whatever signs LAPACK gives to a pair of vectors cancel in this product.
        return (u * (2.5 - 0.6 * np.arange(min(rows, columns)))) @ v

    def regular(self, rows=3, columns=3):
        return self.source(self.values(rows, columns))

    def definite(self, size=3):
        root = self.values(size, size)
        return self.source(root @ root.swapaxes(-1, -2))

    def triangular(self, size=3):
        """Either triangle is regular, and the other is there to be ignored."""
        return self.source(rng.normal(size=(*self.stack, size, size)) / 2 + 3 * np.eye(size))


def spectrum(values, vectors):
    return (
        values,
        tf.square(vectors),
        tf.matmul(vectors * values[..., None, :], vectors, False, True),
    )


def factors(q, r):
    signs = tf.stop_gradient(tf.sign(la.diag_part(r)))
    return q * signs[..., None, :], r * signs[..., None]


def triple(s, u, v):
    return s, tf.square(u), tf.square(v), tf.matmul(u, v, transpose_b=True)


def symmetric(a):
    return (a + la.matrix_transpose(a)) / 2


# Each is a function, and what draws its operands.
FUNCTIONS = {
    "cholesky": (la.cholesky, lambda d: [d.definite()]),
    "cholesky_solve": (la.cholesky_solve, lambda d: [d.triangular(), d.any(3, 2)]),
    "triangular_solve": (la.triangular_solve, lambda d: [d.triangular(), d.any(3, 2)]),
    "solve": (la.solve, lambda d: [d.regular(), d.any(3, 2)]),
    "lstsq_tall": (la.lstsq, lambda d: [d.regular(4, 2), d.any(4, 2)]),
    "lstsq_wide": (la.lstsq, lambda d: [d.regular(2, 4), d.any(2, 3)]),
    "inv": (la.inv, lambda d: [d.regular()]),
    "det": (la.det, lambda d: [d.regular()]),
    "slogdet": (lambda a: la.slogdet(a)[1], lambda d: [d.regular()]),
    "logdet": (la.logdet, lambda d: [d.definite()]),
    "eigh": (lambda a: spectrum(*la.eigh(a)), lambda d: [d.definite()]),
    "eigvalsh": (la.eigvalsh, lambda d: [d.definite()]),
    "qr_square": (lambda a: factors(*la.qr(a)), lambda d: [d.regular()]),
    "qr_tall": (lambda a: factors(*la.qr(a)), lambda d: [d.regular(4, 2)]),
    "qr_wide": (lambda a: factors(*la.qr(a)), lambda d: [d.regular(2, 4)]),
    "svd_square": (lambda a: triple(*la.svd(a)), lambda d: [d.regular()]),
    "svd_tall": (lambda a: triple(*la.svd(a)), lambda d: [d.regular(4, 2)]),
    "svd_wide": (lambda a: triple(*la.svd(a)), lambda d: [d.regular(2, 4)]),
    "singular_values": (lambda a: la.svd(a, compute_uv=False), lambda d: [d.regular(4, 3)]),
    "pinv": (la.pinv, lambda d: [d.regular(4, 2)]),
    "expm": (la.expm, lambda d: [d.any(3, 3)]),
    "matvec": (la.matvec, lambda d: [d.any(2, 3), d.any(3)]),
    "set_diag": (la.set_diag, lambda d: [d.any(2, 3), d.any(2)]),
    "adjoint": (la.adjoint, lambda d: [d.any(2, 3)]),
}
# The first three have nothing new in a second gradient, and TensorFlow has none for its own loop.
DIFFERENTIATED_ONCE = "matvec", "set_diag", "adjoint", "expm"
OF_SYMMETRIC = (
    "cholesky",
    "logdet",
    "eigh",
    "eigvalsh",
)  # which have no derivative along other matrices
for name, (function, operands) in FUNCTIONS.items():

    def both_types(function=function, operands=operands):
        return function(*operands(Draw(tf.float32))), function(*operands(Draw(tf.float64, 2)))

    def slopes(name=name, function=function, operands=operands):
        """The table differentiates these again."""
        xs = operands(Draw(tf.float64, 2))
        ys = function(*map(symmetric, xs)) if name in OF_SYMMETRIC else function(*xs)
        return tf.gradients([tf.sin(y) for y in (ys if isinstance(ys, tuple) else [ys])], xs)

    cases(**{name: both_types})
    if name not in DIFFERENTIATED_ONCE:
        cases(**{f"{name}_twice": slopes})

single, double, stack = Draw(tf.float32), Draw(tf.float64), Draw(tf.float32, 2)
for order in ("fro", "euclidean", 1, 2, np.inf):

    def matrix_norm(order=order):
        return (
            tf.norm(single.regular(3, 2), order, (0, 1)),
            tf.norm(double.any(2, 3, 2), order, (2, 0), keepdims=True),
            tf.norm(stack.regular(2, 3), order, [-2, -1]),
        )

    cases(**{f"norm_{order}": matrix_norm})

cases(
    other_triangles=lambda: [
        la.triangular_solve(stack.triangular(), stack.any(3, 2), lower, adjoint)
        for lower, adjoint in [(True, True), (False, False), (False, True)]
    ],
    broadcast_triangles=lambda: (
        la.triangular_solve(single.triangular(), single.any(2, 3, 1)),
        la.triangular_solve(Draw(tf.float32, 2, 1).triangular(), single.any(3, 3, 2)),
    ),
    adjoints=lambda: (
        la.solve(stack.regular(), stack.any(3, 1), adjoint=True),
        la.inv(stack.regular(), adjoint=True),
        la.matvec(stack.any(3, 2), single.any(3), transpose_a=True),
        la.matvec(single.any(3, 2), stack.any(3), adjoint_a=True),
    ),
    two_batch_axes=lambda: (
        la.cholesky(Draw(tf.float32, 2, 3).definite(2)),
        la.det(Draw(tf.float32, 2, 3).regular(2, 2)),
    ),
    one_by_one=lambda: [f(single.definite(1)) for f in (la.cholesky, la.inv, la.det, la.eigvalsh)],
    larger=lambda: la.cholesky_solve(la.cholesky(gram(double.any(40, 50))), double.any(40, 3)),
    ridge=lambda: (
        la.lstsq(stack.regular(4, 2), stack.any(4, 1), 0.5),
        la.lstsq(double.regular(2, 4), double.any(2, 1), l2_regularizer=0.5),
    ),
    expm_of_unlike_norms=lambda: la.expm(fed([TURN * 0, TURN * 1e-3, TURN, TURN * 40], tf.float64)),
    set_diag_tall=lambda: la.set_diag(stack.any(3, 2), stack.any(2)),
    old_names=lambda: (
        tf.cholesky(single.definite()),
        tf.cholesky_solve(single.triangular(), single.any(3, 1)),
        tf.matrix_inverse(single.regular()),
        tf.matrix_solve(single.regular(), single.any(3, 1)),
        tf.matrix_triangular_solve(single.triangular(), single.any(3, 1), lower=False),
        tf.matrix_solve_ls(single.regular(3, 2), single.any(3, 1)),
        tf.matrix_determinant(single.regular()),
        tf.matrix_set_diag(single.any(2, 2), single.any(2)),
        spectrum(*tf.self_adjoint_eig(single.definite())),
        tf.self_adjoint_eigvals(single.definite()),
        factors(*tf.qr(single.regular())),
        triple(*tf.svd(single.regular())),
    ),
)

TURN = np.array([[0.0, 1.0], [-1.0, -0.1]])
SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


def gram(a):
    return tf.matmul(a, a, transpose_b=True)


@case
def signs_of_determinants():
    matrices = fed([[[0.0, 2.0], [3.0, 1.0]], [[-2.0, 0.0], [1.0, -1.0]], SINGULAR])
    return tuple(la.slogdet(matrices)), la.det(matrices)


@case
def only_the_lower_triangle_is_read():
    a = fed([[4.0, 99.0], [1.0, 3.0]])
    return la.cholesky(a), spectrum(*la.eigh(a))


@case
def full_matrices():
    q, r = la.qr(fed(stack.values(4, 2)), full_matrices=True)
    s, u, v = la.svd(fed(stack.values(2, 4)), full_matrices=True)
    return gram(q[..., :2]), gram(q[..., 2:]), tf.abs(r), s, tf.square(u), gram(v[..., 2:])


@case
def deficient_rank():
    a, b = fed([*SINGULAR, [3.0, 6.0]], tf.float64), fed([[1.0], [0.0], [2.0]], tf.float64)
    return la.pinv(a), la.lstsq(a, b, fast=False), la.pinv(fed(single.values(3, 3)), rcond=0.6)


@case
def empty():
    no_rows, no_matrices = fed(np.zeros((0, 0))), fed(np.zeros((0, 2, 2)))
    return [f(a) for a in (no_rows, no_matrices) for f in (la.cholesky, la.inv, la.det)]


@case
def refusals():
    wide, column = np.ones((2, 3)), np.ones((3, 1))
    return [
        fails(lambda: la.inv(fed(SINGULAR))),
        fails(lambda: la.solve(fed(SINGULAR), fed(column[:2]))),
        fails(lambda: la.solve(fed(np.eye(2)), fed(column))),
        fails(lambda: la.triangular_solve(fed(np.eye(2)), fed(column))),
        fails(lambda: la.cholesky(fed(wide))),
        fails(lambda: la.cholesky(fed(wide, static=[None, None]))),
        fails(lambda: la.cholesky(fed([[1]]))),
        fails(lambda: la.det(fed(wide))),
        fails(lambda: la.eigh(fed(wide))),
        fails(lambda: la.svd(fed([1.0, 2.0]))),
        fails(lambda: tf.norm(fed(wide), 3, (0, 1))),
    ]


run_cases()
