import numpy as np
import pytest

import headrace as hr
from tests.support import open_session

RANDOM = np.random.default_rng(0)
Z, W = RANDOM.normal(size=(2, 3, 4)) + 1j * RANDOM.normal(size=(2, 3, 4))
signal = hr.signal

# Each takes a module, which is headrace or NumPy.
SHARED = [
    lambda m, z, w: (z + w) * z / (w - 2j) - z**3 + z**w,
    lambda m, z, w: m.exp(z) + m.log(w) + m.sqrt(z) + m.tanh(w) + m.sin(z) * m.cos(w),
    lambda m, z, w: m.expm1(z / 9) + m.log1p(w / 3) + m.sinh(z) - m.square(m.conj(w)) + m.sign(z),
    lambda m, z, w: m.abs(z) * m.angle(w) + m.real(z) * m.imag(w),
    lambda m, z, w: m.concat([z[::-1, 1:], m.tile(w[:, :1], [1, 2])], 1) @ m.ones([5, 2], z.dtype),
    lambda m, z, w: m.einsum("ij,kj->ik", z, w) + m.cumsum(z, 1)[:, :3],
]


def test_formulas_and_their_gradients_by_each_part(session):
    z, w = (hr.placeholder(hr.complex128, [None, 4]) for _ in range(2))
    ys = [formula(hr, z, w) for formula in SHARED]
    slopes = [hr.gradients(hr.reduce_sum(hr.real(y) + 2 * hr.imag(y)), z)[0] for y in ys]
    direction = W[::-1] * 1e-6
    for formula, y, slope in zip(SHARED, *session.run([ys, slopes], {z: Z, w: W}), strict=True):
        np.testing.assert_allclose(y, formula(np, Z, W), 1e-11)
        change = (formula(np, Z + direction, W) - formula(np, Z - direction, W)).sum() / 2
        np.testing.assert_allclose(
            np.vdot(slope, direction).real, change.real + 2 * change.imag, 1e-6
        )


def test_edges_of_range_and_the_cut(session):
    z = hr.placeholder(hr.complex64, [5])
    values = np.complex64([3e30 + 4e30j, 3e-30 - 4e-30j, -4, complex(-4, -0.0), 0])
    ys = [
        abs(z),
        hr.sqrt(z),
        hr.tanh(hr.real(z) * 99) * hr.real(hr.tanh(z * 99) * 0 + 1),
        (z / z)[:4],
    ]
    wanted = [abs(values), np.sqrt(values), np.tanh(values.real * 99), 1]
    for found, expected in zip(session.run(ys, {z: values}), wanted, strict=True):
        np.testing.assert_allclose(found, expected, 1e-6, 1e-7 * (found is not ys[0]))
    assert session.run(hr.gradients(abs(z) + hr.angle(z), z)[0], {z: values})[4] == 0


def test_loops_branches_and_scans_carry_complex_values_in_one_step(session):
    x, flag = hr.placeholder(hr.float64, [3, 4]), hr.placeholder(hr.float64, [1])
    z = hr.complex(x, 1 - x)
    turned = hr.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * z), (0, z))[1]
    chosen = hr.cond(flag[0] > 0, lambda: hr.conj(turned), lambda: turned)
    loss = hr.reduce_sum(hr.imag(hr.scan(lambda total, row: total * row, chosen)))
    direct = hr.conj(z**4)
    wanted = hr.reduce_sum(hr.imag(direct[0] * (1 + direct[1] * (1 + direct[2]))))
    fetches, feeds = [loss, *hr.gradients(loss, x)], {x: Z.real, flag: [1]}
    for a, b in zip(
        *session.run([fetches, [wanted, *hr.gradients(wanted, x)]], feeds), strict=True
    ):
        np.testing.assert_allclose(a, b, 1e-10)
    assert not open_session("native").explain(fetches, feeds).op_by_op


def test_variables_arrays_and_callbacks_take_whole_complex_values(session, tmp_path):
    v = hr.Variable(Z)
    rows = hr.TensorArray(hr.complex128, 2).write(0, v[0]).write(1, v[1] * 1j).stack()
    saver = hr.train.Saver()
    session.run(v.initializer)
    path = saver.save(session, tmp_path / "model")
    np.testing.assert_array_equal(session.run(v.assign_add(W)), Z + W)
    saver.restore(session, path)
    found = session.run(hr.py_func(np.conj, [rows], hr.complex128))
    np.testing.assert_array_equal(found, np.conj([Z[0], Z[1] * 1j]))


def test_mixing_and_ordering_are_refused_and_a_lossy_cast_warns():
    z, x = hr.constant(Z), hr.constant(Z.real)
    for wrong in (lambda: z + x, lambda: x * 1j, lambda: z < z, lambda: hr.nn.relu(z)):
        pytest.raises(TypeError, wrong)
    pytest.raises(TypeError, hr.gradients, z * z, z).match("grad_ys")
    pytest.raises(TypeError, signal.fft, x).match("cast it")
    with pytest.warns(np.exceptions.ComplexWarning):
        hr.cast(z, hr.float32)


@pytest.mark.parametrize("shape", [(2, 5, 6), pytest.param((3, 67, 2100), marks=pytest.mark.slow)])
def test_transforms_are_numpys(session, shape):
    x, value = hr.placeholder(hr.float64, [None] * 3), RANDOM.normal(size=shape)
    z, spectrum = hr.complex(x, x * x), value + 1j * value**2
    pairs = [
        (signal.fft(z), np.fft.fft(spectrum)),
        (signal.ifft3d(z), np.fft.ifftn(spectrum)),
        (signal.rfft2d(x, [7, 5]), np.fft.rfft2(value, [7, 5])),
        (signal.irfft2d(z), np.fft.irfft2(spectrum)),
        (signal.irfft(z, [7]), np.fft.irfft(spectrum, 7)),
        (signal.irfft3d(signal.rfft3d(x)), value),
        (signal.fftshift(z), np.fft.fftshift(spectrum)),
    ]
    for found, (_, wanted) in zip(
        session.run([y for y, _ in pairs], {x: value}), pairs, strict=True
    ):
        np.testing.assert_allclose(found, wanted, 0, 1e-12 * abs(wanted).max())


def test_the_inverse_stft_undoes_it_away_from_the_ends(session):
    x, value = hr.placeholder(hr.float32, [2, None]), RANDOM.normal(size=(2, 100))
    spectrum = signal.stft(x, 12, 3)
    assert spectrum.shape.as_list() == [2, None, 9]
    back = signal.inverse_stft(spectrum, 12, 3, window_fn=signal.inverse_stft_window_fn(3))
    np.testing.assert_allclose(session.run(back, {x: value})[:, 12:80], value[:, 12:80], atol=1e-5)


def test_products_and_powers_at_zero_and_a_far_sigmoid():
    z, one = hr.constant(np.array([0, 2 + 1j, 1j])), hr.placeholder(hr.complex128, [])
    slopes = [hr.gradients(hr.real(y), z)[0] for y in (hr.reduce_prod(z), z**one)]
    with hr.Session(compile="never") as session:
        found, inverse, far = session.run([slopes, z**-one, hr.sigmoid(z - 50)], {one: 1})
    np.testing.assert_allclose(found, [[-1 - 2j, 0, 0], [1, 1, 1]], atol=1e-15)
    np.testing.assert_allclose(inverse, [np.nan, 0.4 - 0.2j, -1j], atol=1e-15)
    np.testing.assert_allclose(far, np.exp(np.array([0, 2 + 1j, 1j]) - 50), 1e-14)


@pytest.mark.parametrize(
    "use",
    [
        hr.nn.leaky_relu,
        hr.nn.l2_loss,
        lambda z: hr.nn.moments(z, [0]),
        lambda z: hr.global_norm([z]),
        lambda z: hr.strings.as_string(z),
        lambda z: hr.losses.mean_squared_error(z, z),
        lambda z: hr.train.AdamOptimizer().minimize(abs(hr.Variable(z))),
        lambda z: hr.saved_model.build_tensor_info(z),
        lambda z: hr.Session().run(x := hr.real(z), {x: Z}),
    ],
)
def test_what_would_mangle_an_imaginary_part_is_refused(use):
    with pytest.raises(TypeError, match="complex"):
        use(hr.constant(Z))


def test_a_generator_keeps_its_imaginary_parts_and_frames_move_forward():
    items = hr.data.Dataset.from_generator(lambda: Z, hr.float64)
    with pytest.raises(hr.errors.InvalidArgumentError, match="gave complex"):
        hr.Session().run(hr.data.make_one_shot_iterator(items).get_next())
    pytest.raises(ValueError, signal.frame, Z, 2, -1).match("must be positive")


def test_a_summary_does_not_drop_an_imaginary_part():
    for summary in (hr.summary.scalar, hr.summary.histogram):
        pytest.raises(TypeError, summary, "z", 1j).match("needs real numbers")
