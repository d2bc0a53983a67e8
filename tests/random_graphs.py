"""Seeded random programs: broadcasts, views, reductions, products, assigns and control edges."""

import numpy as np

import headrace as hr

_SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 33, 70]


class RandomProgram:
    """Values are float64 and kept bounded, so that back ends must agree almost exactly."""

    def __init__(self, seed, length=30):
        self.random = np.random.default_rng(seed)
        self.pool, self.variables, self.effects, self._feeds = [], [], [], {}
        hr.set_random_seed(seed)
        sizes = self.random.choice(_SIZES, 3).tolist()
        for _ in range(2):
            self._input([self._pick(sizes) for _ in range(self.random.integers(1, 4))])
        moves = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        for _ in range(length):
            gates = [effect for effect in self.effects if self._chance(0.15)]
            with hr.control_dependencies(gates):
                y = self._pick(moves)(self._recent())
            if y is not None and y.shape.num_elements() <= 20_000:
                self.pool.append(y)
        values = [self.pool[-1], *[y for y in self.pool if self._chance(0.15)]]
        if self._chance(0.5):
            loss = hr.reduce_sum(hr.sin(self.pool[-1]))
            sources = [x for x in (*self._feeds, *self.variables) if x.dtype.is_floating]
            values += [hr.identity(g) for g in hr.gradients(loss, sources) if g is not None]
        self.fetches = values, [effect for effect in self.effects if self._chance(0.8)]

    def feeds(self, step):
        random = np.random.default_rng(step)
        return {x: make(random) for x, make in self._feeds.items()}

    def _pick(self, items):
        return items[self.random.integers(len(items))]

    def _chance(self, probability):
        return self.random.random() < probability

    def _recent(self):
        return self._pick(self.pool[-3:] if self._chance(0.7) else self.pool)

    def _axis(self, x):
        return int(self.random.integers(len(x.shape)))

    def _input(self, shape):
        shape, kind = list(shape), self.random.integers(4)
        if kind == 0:
            x = hr.placeholder(hr.float64, shape)
            self._feeds[x] = lambda random: random.normal(size=shape)
        elif kind == 1 and self.pool:
            x = hr.constant(self.random.normal(size=shape))
        else:
            self.variables.append(hr.Variable(self.random.normal(size=shape)))
            x = self.variables[-1].read_value()
        self.pool.append(x)
        return x

    def _like(self, shape):
        matches = [y for y in self.pool if y.shape == shape]
        return self._pick(matches) if matches and self._chance(0.7) else self._input(shape)

    def _add_unary(self, x):
        return self._pick(
            [hr.tanh, hr.sin, hr.negative, hr.sigmoid, hr.identity, hr.erf, lambda x: x * 0.5 + 1]
        )(x)

    def _add_binary(self, x):
        shape = [1 if self._chance(0.25) else size for size in x.shape][self.random.integers(2) :]
        other = self._like(shape)
        return self._pick(
            [hr.add, hr.subtract, lambda a, b: a * hr.tanh(b), lambda a, b: a / (b * b + 1)]
        )(x, other)

    _add_binary_again = _add_binary

    def _add_select(self, x):
        noise = hr.random_uniform(hr.shape(x), dtype=hr.float64)
        return hr.where_v2(noise > 0.4, x, self._like(x.shape))

    def _add_transpose(self, x):
        return hr.transpose(x, self.random.permutation(len(x.shape)))

    def _add_reshape(self, x):
        count, shape = x.shape.num_elements(), []
        for _ in range(self.random.integers(3)):
            shape.append(self._pick([n for n in range(1, count + 1) if count % n == 0] or [0]))
            count //= shape[-1] or 1
        return hr.reshape(x, [*shape, count])

    def _add_slice(self, x):
        def part(size):
            start = int(self.random.integers(size)) if size else 0
            return self._pick(
                [
                    slice(None),
                    slice(start, None),
                    slice(None, start + 1),
                    slice(None, None, -1),
                    slice(start, None, 2),
                    slice(start, None, -3),
                ]
            )

        return x[tuple(part(size) for size in x.shape)]

    def _add_join(self, x):
        if not x.shape.rank:
            return hr.stack([x, self._like([])])
        if self._chance(0.3):
            return hr.pad(x, self.random.integers(0, 3, (len(x.shape), 2)))
        return hr.concat(
            [x, self._like(x.shape), hr.sin(x)][: self.random.integers(2, 4)], self._axis(x)
        )

    def _add_reduction(self, x):
        axes = [axis for axis in range(len(x.shape)) if self._chance(0.5)]
        # Folded and compiled values may round differently, so ties in a maximum get no gradient.
        kind = self._pick(
            [
                hr.reduce_mean,
                lambda *a: hr.tanh(hr.reduce_sum(*a) * 0.1),
                lambda *a: hr.stop_gradient(hr.reduce_max(*a)),
            ]
        )
        if self._chance(0.5):
            return x - kind(x, axes, True)
        return kind(x, axes, self._chance(0.5))

    def _add_softmax(self, x):
        return (
            self._pick([hr.nn.softmax, hr.nn.log_softmax])(x, self._axis(x))
            if x.shape.rank
            else None
        )

    def _add_product(self, x):
        if len(x.shape) < 2:
            return None
        flip_a, flip_b = self._chance(0.3), self._chance(0.3)
        inner = x.shape[-2 if flip_a else -1]
        batch = list(x.shape[:-2]) if self._chance(0.5) else []
        other = self._like(batch + [inner, self._pick([inner, *_SIZES])][:: -1 if flip_b else 1])
        return hr.matmul(x, other, flip_a, flip_b) / inner

    def _add_gather(self, x):
        if not x.shape.rank:
            return None
        axis, count = self._axis(x), self._pick(_SIZES[:8])
        indices = hr.placeholder(hr.int32, [count])
        self._feeds[indices] = lambda random: random.integers(x.shape[axis], size=count)
        return hr.gather(x, indices, axis=axis)

    def _add_assign(self, x):
        matches = [v for v in self.variables if v.shape == x.shape]
        if not matches:
            self.variables.append(hr.Variable(self.random.normal(size=x.shape.as_list())))
        variable = self._pick(matches or self.variables[-1:])
        written = self._pick([variable.assign, variable.assign_add, variable.assign_sub])(x)
        self.effects.append(written.op)
        return hr.identity(written) if self._chance(0.5) else None

    def _add_shuffle_in_place(self, _):
        variable = self._pick(self.variables) if self.variables else None
        if variable is not None and variable.shape.rank:
            self.effects.append(variable.assign(variable[::-1] * 0.9).op)

    def _add_read(self, _):
        return self._pick(self.variables).read_value() if self.variables else None
