"""Complex numbers and `signal`. The table sees only real tensors, so results are split into parts."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import rng
from table import batch, case, cases, fails, fed, feeds, run_cases, source, started, x

tf.disable_v2_behavior()

signal = tf.signal


def z(*shape, **options):
    return tf.complex(x(*shape, **options), x(*shape, **options))


def wide(*shape):
    return z(*shape, dtype=tf.float64)


def drawn(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def parts(result):
    if isinstance(result, (list, tuple)):
        return [parts(item) for item in result]
    if not result.dtype.is_complex:
        return result
    return result.dtype.base_dtype.name, tf.stack([tf.real(result), tf.imag(result)])


def complex_cases(**named):
    cases(**{name: lambda build=build: parts(build()) for name, build in named.items()})


def complex_case(function):
    complex_cases(**{function.__name__: function})


for name in [
    "real",
    "imag",
    "conj",
    "angle",
    "abs",
    "negative",
    "exp",
    "log",
    "sqrt",
    "rsqrt",
    "tanh",
    "sigmoid",
    "sin",
    "cos",
    "sign",
    "square",
    "reciprocal",
]:
    complex_cases(**{name: lambda f=name: [getattr(tf.math, f)(v) for v in (z(4), wide(2))]})
for name in ("add", "subtract", "multiply", "truediv", "pow"):
    complex_cases(
        **{name: lambda f=name: [getattr(tf, f)(z(2, 1), z(3)), getattr(tf, f)(wide(2), wide())]}
    )

AXES = [0j, 2 + 0j, -2 + 0j, 3j, -3j]
complex_cases(
    broadcast_parts=lambda: tf.complex(x(2, 1), x(3)),
    parts_of_reals=lambda: [f(x(3)) for f in (tf.real, tf.imag, tf.conj)],
    angle_of_reals=lambda: tf.angle(fed([-2.0, 0.0, 3.0])),
    on_the_axes=lambda: [f(fed(AXES, tf.complex64)) for f in (tf.abs, tf.angle, tf.sign, tf.sqrt)],
    slopes_at_zero=lambda: tf.abs(tf.complex(source([0.0, 3.0]), source([0.0, 4.0]))),
    huge_and_tiny=lambda: [
        tf.log(tf.abs(fed([3e30 + 4e30j, 3e-30 + 4e-30j], tf.complex64))),
        tf.tanh(fed([200 + 1j, -200 + 1j], tf.complex64)),
    ],
    powers=lambda: [z(3) ** 2, z(3) ** -0.5, z(3) ** (1 + 2j), 2.0 ** z(3)],
    python_numbers=lambda: [1j * z(2) + 2, 1 / z(2) - (0.5 + 1j), wide(2) / 2j, abs(-z(2))],
    constants=lambda: [
        tf.constant(1 + 2j),
        tf.constant([1, 2j], tf.complex64),
        tf.convert_to_tensor(drawn(2).astype(np.complex64)),
        tf.zeros([2], tf.complex64),
        tf.ones_like(wide(2)),
        tf.eye(2, dtype=tf.complex64),
    ],
    cast_to_complex=lambda: [
        tf.cast(x(2), tf.complex64) * z(2),
        tf.cast(x(2), tf.complex128) * wide(2),
        tf.cast(fed([1, -2]), tf.complex64),
    ],
    cast_to_real=lambda: [tf.cast(z(2), tf.float32), tf.cast(wide(2), tf.float32)],
    cast_between=lambda: [tf.cast(z(2), tf.complex128), tf.cast(wide(2), tf.complex64)],
    equality=lambda: [
        f(fed([1 + 2j, 1 + 3j, 2j], tf.complex64), 1 + 2j) for f in (tf.equal, tf.not_equal)
    ],
    matmul=lambda: [z(2, 3) @ z(3, 2), tf.matmul(wide(2, 2, 3), wide(3, 1))],
    matmul_adjoint=lambda: [
        tf.matmul(z(3, 2), z(3, 2), adjoint_a=True),
        tf.matmul(z(2, 2, 3), z(2, 1, 3), adjoint_b=True),
        tf.matmul(z(3, 2), z(2, 3), adjoint_a=True, adjoint_b=True),
        tf.linalg.matvec(z(3, 2), z(3), adjoint_a=True),
    ],
    matmul_transposed=lambda: tf.matmul(z(3, 2), z(2, 3), transpose_a=True, transpose_b=True),
    transposes=lambda: [
        tf.transpose(z(2, 3)),
        tf.transpose(z(2, 3), conjugate=True),
        tf.linalg.adjoint(z(2, 1, 3)),
    ],
    einsum=lambda: [
        tf.einsum("bixy,ioxy->boxy", z(2, 3, 2, 2), z(3, 2, 2, 2)),
        tf.einsum("ij,jk,k->i", wide(2, 3), wide(3, 2), wide(2)),
        tf.tensordot(z(2, 3), z(3, 2), 1),
    ],
    sums=lambda: [
        tf.reduce_sum(z(2, 3)),
        tf.reduce_sum(z(2, 3), -1, keepdims=True),
        tf.add_n([z(2), z(2), z(2)]),
        tf.cumsum(z(2, 3), 1),
        tf.trace(z(2, 2)),
    ],
    means=lambda: [tf.reduce_mean(wide(2, 3)), tf.reduce_mean(z(2, 3, static=[None, 3]), 0)],
    norm=lambda: tf.norm(z(2, 3), axis=-1),
    slices=lambda: [z(3, 4)[1:, ::-2], z(2, 3)[..., -1, None], tf.slice(z(3), [1], [2])],
    joins=lambda: [tf.concat([z(2, 1), z(2, 2)], -1), tf.stack([z(2), z(2)], -1)],
    splits=lambda: [tf.split(z(2, 2), 2, -1), tf.unstack(z(2, 2), axis=-1)],
    reshapes=lambda: [
        tf.reshape(z(2, 3), [-1, 2]),
        tf.squeeze(tf.expand_dims(z(1, 2), -1)),
        tf.tile(z(1, 2), [2, 2]),
        tf.broadcast_to(z(2), [2, 2]),
        tf.reverse(z(2, 2), [-1]),
        tf.roll(z(3), 1, -1),
    ],
    sizes=lambda: [f(z(2, 3, static=[None, 3])) for f in (tf.shape, tf.size, tf.rank)],
    gather=lambda: [
        tf.gather(z(3, 2), fed([2, 0, 2])),
        tf.gather(z(2, 3), fed([1]), axis=-1),
        tf.gather_nd(z(2, 3), fed([[1, 2], [0, 0]])),
    ],
    where=lambda: [
        tf.where(fed([True, False]), z(2, 2), z(2, 2)),
        tf.where_v2(fed([True, False]), z(2, 2), z()),
    ],
    pad=lambda: tf.pad(z(2, 2), [[0, 1], [1, 0]]),
    branch=lambda: (lambda a: tf.cond(fed(True), lambda: a * a, lambda: a))(z(2)),
)


@complex_case
def loop():
    c = z(2) / 4
    return tf.while_loop(lambda n, v: n < 3, lambda n, v: (n + 1, v * v + c), (0, c))[1]


@complex_case
def gradient_of_a_real_loss():
    a, b = fed(drawn(3), tf.complex64), fed(drawn(3), tf.complex64)
    return tf.gradients(tf.abs(a * tf.exp(b)) ** 2 + tf.imag(a) * tf.angle(b), [a, b])


@complex_case
def gradient_of_a_complex_result():
    a, b = wide(2, 2), wide(2, 2)
    results = a * b, tf.conj(a) / b, tf.matmul(a, b, adjoint_b=True), signal.fft(a) + tf.sin(b)
    return [tf.gradients(y, [a, b], grad_ys=wide(2, 2)) for y in results]


@complex_case
def second_gradient():
    a = z(3)
    return tf.gradients(tf.abs(tf.tanh(a) * tf.conj(a) + 1j), a)


@case
def fetching():
    value = started().run(fed([1 + 2j, -1j], tf.complex64) * 1j, feeds)
    return value.dtype.name, value.real, value.imag


@case
def variables():
    start = drawn(3).astype(np.complex64)
    v, target = tf.Variable(start, trainable=False), fed(drawn(3), tf.complex64)
    (slope,) = tf.gradients(tf.reduce_sum(tf.abs(v - target) ** 2), v)
    sess, found = started(), []
    for update in (v.assign_sub(0.25 * slope), v.assign_add(target), v.assign(tf.conj(v))):
        sess.run(update, feeds)
        found.append(sess.run(v))
    return np.real(found), np.imag(found)


@case
def refusals():
    a = fed([1j], tf.complex64)
    return [
        fails(lambda: a < a),
        fails(lambda: tf.maximum(a, a)),
        fails(lambda: tf.floor(a)),
        fails(lambda: a + fed([1.0])),
        fails(lambda: a * fed([1j], tf.complex128)),
        fails(lambda: tf.complex(fed([1.0]), fed([1.0], tf.float64))),
        fails(lambda: tf.constant(1j, tf.float32)),
        fails(lambda: tf.gradients(a * a, a)),
        fails(lambda: signal.fft2d(a)),
        fails(lambda: signal.rfft(a)),
        fails(lambda: signal.rfft2d(fed([[1.0]]), [2])),
    ]


SHAPES = {"": [(2, 6), (5,)], "2d": [(2, 3, 4), (4, 3)], "3d": [(2, 2, 3, 4), (3, 2, 5)]}
LENGTHS = {"": [[4], [9]], "2d": [[2, 6], [5, 3]], "3d": [[2, 4, 2], [3, 2, 7]]}
for rank, (even, odd) in SHAPES.items():
    for name in (f"fft{rank}", f"ifft{rank}"):

        def transform(name=name, even=even, odd=odd):
            function = getattr(signal, name)
            return function(z(*even, static=[None, *even[1:]])), function(wide(*odd))

        complex_cases(**{name: transform})
    # TensorFlow has no gradients for the real transforms in three dimensions.
    real = (lambda *shape, **options: fed(rng.normal(size=shape), **options)) if rank == "3d" else x

    def forward(rank=rank, even=even, odd=odd, real=real):
        function = getattr(signal, f"rfft{rank}")
        return function(real(*even)), function(real(*odd, dtype=tf.float64))

    def backward(rank=rank, even=even, odd=odd, real=real):
        function, double = getattr(signal, f"irfft{rank}"), {"dtype": tf.float64}
        return (
            function(tf.complex(real(*even), real(*even))),
            function(tf.complex(real(*odd, **double), real(*odd, **double))),
        )

    def there_and_back(rank=rank, odd=odd, real=real):
        spectrum = getattr(signal, f"rfft{rank}")(real(*odd))
        return getattr(signal, f"irfft{rank}")(spectrum * spectrum, odd)

    def resized(rank=rank, even=even):
        """TensorFlow cannot differentiate a transform that crops, so only values are compared."""
        there, back = (getattr(signal, f"{name}{rank}") for name in ("rfft", "irfft"))
        a, b = fed(rng.normal(size=even)), fed(drawn(*even), tf.complex64)
        return [(there(a, length), back(b, length)) for length in LENGTHS[rank]]

    complex_cases(
        **{
            f"rfft{rank}": forward,
            f"irfft{rank}": backward,
            f"rfft{rank}_and_back": there_and_back,
            f"rfft{rank}_resized": resized,
        }
    )


@complex_case
def second_gradient_of_transforms():
    a = x(2, 6)
    y = signal.irfft(signal.fft(signal.rfft(a)) ** 2) / 50
    return tf.gradients(tf.sin(y), a)


def inverted(length, step, **options):
    window = signal.inverse_stft_window_fn(step)
    frames = signal.stft(x(24), length, step, **options)
    return signal.inverse_stft(frames, length, step, window_fn=window, **options)


complex_cases(
    padded_transforms=lambda: [
        signal.rfft(x(2, 5), [8]),
        signal.rfft2d(x(3, 3), [4, 5]),
        signal.irfft(z(2, 3), [9]),
    ],
    unknown_lengths=lambda: [
        signal.fft(z(5, static=[None])),
        signal.rfft(x(2, 7, static=[2, None])),
        signal.irfft(z(4, static=[None])),
    ],
    fed_lengths=lambda: [signal.rfft(x(6), fed([8])), signal.irfft(z(4), fed([7]))],
    long_transforms=lambda: [signal.fft(z(256)), signal.fft(z(97)), signal.rfft(x(3, 210))],
    one_point=lambda: [signal.fft(z(2, 1)), signal.rfft(x(2, 1))],
    fftshift=lambda: [signal.fftshift(x(3, 4)), signal.fftshift(z(2, 5), axes=1)],
    ifftshift=lambda: [signal.ifftshift(x(3, 4)), signal.ifftshift(batch(3, 5), axes=[0])],
    frame=lambda: [
        signal.frame(batch(2, 9), 4, 2),
        signal.frame(x(7), 3, 2, pad_end=True, pad_value=5),
        signal.frame(x(7, 2), 2, 3, axis=0),
        signal.frame(x(8, static=[None]), 3, 3, pad_end=True),
    ],
    frame_too_long=lambda: signal.frame(fed([1.0, 2.0]), 4, 1),
    overlap_and_add=lambda: [signal.overlap_and_add(batch(2, 3, 4), step) for step in (1, 3, 4)],
    stft=lambda: [
        signal.stft(batch(2, 20), 8, 4),
        signal.stft(x(17, dtype=tf.float64), 6, 3, pad_end=True),
        signal.stft(x(16), 5, 2, fft_length=7, window_fn=signal.hamming_window),
        signal.stft(x(12), 4, 4, window_fn=None),
    ],
    inverse_stft=lambda: [
        signal.inverse_stft(z(2, 3, 5), 8, 4),
        signal.inverse_stft(z(3, 5), 6, 2),
        signal.inverse_stft(wide(3, 4), 5, 3, fft_length=7, window_fn=None),
    ],
    stft_and_back=lambda: [inverted(8, 2), inverted(6, 3, fft_length=10)],
)
for name in ("hann_window", "hamming_window"):

    def window(name=name):
        function = getattr(signal, name)
        sized = [function(n, periodic) for n in (1, 6, 7) for periodic in (True, False)]
        return sized, function(fed(4), dtype=tf.float64)

    cases(**{name: window})

run_cases()
