"""Steps of linear algebra, complex numbers and transforms, from and to values of about 1."""

import headrace as hr
from headrace import linalg, signal


def algebra(y):
    """On a matrix whose eigenvalues lie between 1 and 2, so that rounding does not grow."""
    rows, side = y.shape.as_list()[-2:]
    eye = hr.eye(side, dtype=y.dtype)
    a = hr.matmul(y, y, transpose_a=True) / (4 * rows * side) + eye
    b = hr.matrix_transpose(y)
    return [
        lambda: linalg.cholesky(a),
        lambda: linalg.cholesky_solve(linalg.cholesky(a), b),
        lambda: linalg.triangular_solve(a, b, lower=False, adjoint=True),
        lambda: linalg.solve(a, b, adjoint=True),
        lambda: linalg.lstsq(a, b) / 2,
        lambda: linalg.inv(a),
        lambda: linalg.logdet(a) / side,
        lambda: linalg.det(a) / side / 2,
        lambda: linalg.eigvalsh(a) / side,
        lambda: abs(linalg.qr(a)[1] + eye * 4) / 8,
        lambda: linalg.svd(a, compute_uv=False) / side,
        lambda: linalg.expm(a - eye) / 2,
    ]


def spectra(y, other):
    z, length = hr.complex(y, other), y.shape.as_list()[-1]
    options = [
        lambda: hr.real(z * hr.conj(z + 1j)) / 8,
        lambda: hr.imag(hr.exp(z / 4) / (z + 5)),
        lambda: abs(hr.sqrt(z + 4)) / 2,
        lambda: hr.angle(z + 4),
        lambda: hr.real(signal.fft(z)) / (2 * length),
        lambda: hr.imag(signal.ifft(z)) / 2,
        lambda: hr.imag(signal.rfft(y)) / (2 * length),
        lambda: signal.irfft(z, [length + 1]) / 2,
    ]
    if y.shape.ndims > 1:
        options.append(lambda: hr.real(signal.ifft2d(z)) / 2)
        options.append(lambda: hr.imag(hr.matmul(z, z, adjoint_b=True)) / (8 * length))
    return options


def transforms(y, other):
    def f(x):
        return hr.sin(x) * hr.reduce_mean(hr.tanh(x))

    def slope(x, function=f):
        return hr.gradients(function(x), x)[0] / 4

    def mapped(function):
        return hr.vectorized_map(function, y, warn=False)

    return [
        lambda: mapped(f),
        lambda: mapped(slope),
        lambda: mapped(lambda x: hr.cond(x.shape.ndims > 1, lambda: f(x), lambda: x)),
        lambda: hr.jacobian(hr.reshape(f(y), [-1])[:3], y) / 2,
        lambda: hr.hessians(hr.reduce_mean(f(y)), y)[0] / 4 if y.shape.num_elements() < 40 else y,
        lambda: hr.jvp(f(y), y, other + 0 * y) / 4,
        lambda: slope(y, hr.recompute_grad(lambda x: f(f(x)))) / 2,
        lambda: slope(y, hr.custom_gradient(lambda x: (f(x), lambda dy: dy * other))),
        lambda: slope(y, lambda x: hr.where_v2(other > 0, hr.sqrt(other * (x + 3)), x)),
    ]
