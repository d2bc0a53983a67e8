"""Random programs that fit any sizes, each run at several so that one compilation serves many."""

import numpy as np

import headrace as hr
from tests.support import open_session

_SIZES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33]
_RUNS = 9


def _moves(x, random):
    """Ways from one tensor of rank 3 to another."""
    axis, other, last = random.permutation(3).tolist()
    sizes, n = hr.shape(x), int(random.integers(1, 4))
    size = sizes[axis]

    def cut(*bounds):
        return x[(*[slice(None)] * axis, slice(*bounds))]

    def along(vector):
        return hr.reshape(hr.cast(vector, x.dtype), [-1 if a == axis else 1 for a in range(3)])

    def weights(*shape):
        return random.normal(size=shape)

    def image(y):
        return hr.reduce_mean(y, 3 if n > 1 else 1)

    return [
        lambda: hr.transpose(x, [axis, other, last]),
        lambda: hr.reshape(x, [sizes[axis], sizes[other], sizes[last]]),
        lambda: hr.reshape(x, [size * sizes[other], 1, sizes[last]]),
        lambda: hr.reshape(hr.concat([x, -x], axis), [2, size * sizes[other], sizes[last]]),
        lambda: hr.reshape(cut(size // 2 * 2), [2, size // 2 * sizes[other], sizes[last]]),
        lambda: cut(n, None),
        lambda: cut(-n),
        lambda: cut(-n, None),
        lambda: cut(None, None, -n),
        lambda: cut(1, None, n),
        lambda: cut(sizes[other]),
        lambda: cut(size // 2, None),
        lambda: cut(1, None) - cut(-1),
        lambda: hr.pad(x, random.integers(0, 3, (3, 2))),
        lambda: hr.pad(x, [[0, -size % 4 if a == axis else 0] for a in range(3)]),
        lambda: hr.concat([x, cut(n)], axis),
        lambda: hr.tile(x, random.integers(1, 3, 3)),
        lambda: hr.split(x, [size // 3, -1], axis)[n % 2],
        lambda: hr.tanh(x) * hr.sin(along(hr.range(size))),
        lambda: x + hr.cast(hr.reduce_sum(sizes * [1, 2, 3]), x.dtype) / 100,
        lambda: x - hr.reduce_sum(x, [axis, other], True) / 50,
        lambda: hr.reduce_sum(x, axis, True) / 8,
        lambda: x * hr.tanh(hr.reduce_max(x, axis, True)),
        lambda: hr.nn.softmax(x, axis),
        lambda: hr.cumsum(x, axis) / 8,
        lambda: hr.matmul(x, x, n == 1, n != 1) / 8,
        lambda: hr.nn.scaled_dot_product_attention(x, x, x, is_causal=n > 1, scale=0.3),
        lambda: hr.gather(x, hr.range(size) // n, axis=axis),
        lambda: x * hr.random_uniform(sizes, dtype=x.dtype, seed=n),
        lambda: image(hr.nn.conv2d(x[..., None], weights(n, 2, 1, 3), [1, n], "SAME")),
        lambda: image(hr.nn.avg_pool(x[..., None], 2, n, "SAME")),
    ]


def _program(seed):
    random = np.random.default_rng(seed)
    x = y = hr.placeholder(hr.float64, [None] * 3)
    chosen = []
    for _ in range(random.integers(1, 5)):
        moves = _moves(y, random)
        chosen.append(int(random.integers(len(moves))))
        y = hr.ensure_shape(moves[chosen[-1]](), [None] * 3)
    fetches = [y, hr.shape(y)]
    if random.random() < 0.5:
        fetches += hr.gradients(hr.reduce_sum(hr.sin(y)), x)
    # Each axis follows one of two lengths, or else stays as it is.
    follows, fixed = random.integers(3, size=3), random.choice([1, 3, 8], 3)
    lengths = [[9, 6], [12, 11], *random.choice(_SIZES, (_RUNS - 2, 2))]
    shapes = [np.where(follows < 2, np.take(pair, follows % 2), fixed) for pair in lengths]
    return x, fetches, [random.normal(size=shape) for shape in shapes], chosen


def _problem(seed, backend):
    with hr.Graph().as_default():
        x, fetches, values, chosen = _program(seed)
        with open_session("numpy") as oracle, open_session(backend) as session:
            for value in values:
                where = f"{backend}, seed {seed}, moves {chosen}, shape {value.shape}"
                try:
                    expected = oracle.run(fetches, {x: value})
                except hr.errors.InvalidArgumentError:
                    return None  # the streams of random values are now out of step
                if max(y.size for y in expected) > 200_000:
                    return None
                try:
                    for actual, wanted in zip(
                        session.run(fetches, {x: value}), expected, strict=True
                    ):
                        np.testing.assert_allclose(actual, wanted, 1e-9, 1e-9, strict=True)
                except Exception as error:
                    return f"{where}: {error!r}"
    return None


def failures(seeds, backend):
    return [report for seed in seeds if (report := _problem(seed, backend))]
