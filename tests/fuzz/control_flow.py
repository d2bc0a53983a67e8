"""Random nests of branches and loops, with writes, checks, random draws and arrays inside.

Each piece maps a float within [-2, 2] to another of its shape, and does not magnify an error. Only
integers decide which way control goes, so every back end goes the same way.
"""

import headrace as hr


class ControlFlow:
    def __init__(self, program, y, other, new_variable):
        """`other` broadcasts against `y`. `new_variable(dtype, shape)` makes one that gets compared."""
        self._pick, self._chance, self._indices = program._pick, program._chance, program._indices
        self._shape, self._dtype, self._other = list(y.dims), y.dtype, other
        self._new_variable = new_variable
        self._counts = [self._indices([], 4) for _ in range(2)]
        vector = self._indices([self._pick(range(4))], 4)  # its size is known only with the feeds
        self._counts.append(hr.size(hr.placeholder_with_default(vector, [None])))
        self.log = []

    def piece(self, h, n, depth):
        """`n` is a small integer that is not negative, such as the enclosing loop's counter."""
        leaves = [self._smooth, self._smooth, self._write, self._check, self._draw, self._product]
        leaves += [self._callback] * self._chance(0.5)
        nests = [self._cond, self._cond, self._switch, self._counted, self._counted]
        nests += [self._data_dependent, self._scan, self._fold, self._map, self._array, self._cache]
        if not depth or (self.log and self._chance(0.3)):
            self.log.append((leaf := self._pick(leaves)).__name__[1:])
            return leaf(h, n)
        self.log += [(nest := self._pick(nests)).__name__[1:], "("]

        def inner(h, n):
            for _ in range(self._pick([1, 1, 2])):
                h = self.piece(h, n, depth - 1)
            return h

        h = hr.ensure_shape(nest(h, n, inner), self._shape)
        self.log.append(")")
        return h

    def _count(self, n):
        """Fed, constant, or different in each iteration of an enclosing loop."""
        fed = hr.cast(self._pick(self._counts), hr.int32)
        return self._pick([fed, fed, hr.constant(self._pick([0, 1, 3])), n % 3])

    def _rows(self, h, count):
        scales = hr.cast(hr.range(count), self._dtype) / 4
        return h * hr.reshape(scales, [count, *[1] * len(self._shape)])

    def _smooth(self, h, n):
        other = self._other
        return self._pick(
            [
                lambda: hr.sin(h * other / 4),
                lambda: hr.tanh(h + other) / 2,
                lambda: (h + hr.cos(hr.cast(n, h.dtype))) / 2,
            ]
        )()

    def _product(self, h, n):
        if len(self._shape) != 2 or max(self._shape) > 67:
            return h / 2
        weights = self._new_variable(self._dtype, self._shape[1:] * 2)
        return hr.tanh(h @ weights / (2 * self._shape[1] + 1))

    def _write(self, h, n):
        if self._chance(0.5):
            total = self._new_variable(hr.int32, []).assign_add(n + 1)
            return h * (hr.cast(total % 3, h.dtype) / 4)
        average = self._new_variable(self._dtype, self._shape)
        written = average.assign((average + h) / 2)
        if self._chance(0.5):
            return (h + written) / 2
        with hr.control_dependencies([written]):
            return h / 2

    def _check(self, h, n):
        with hr.control_dependencies([hr.Assert(hr.reduce_all(abs(h) < 9) & (n >= 0), [n])]):
            return h * hr.gather(hr.constant([0.5, -0.5, 0.25], h.dtype), n % 3)

    def _callback(self, h, n):
        """The host steps through whatever holds this."""
        return h / hr.cast(hr.reshape(hr.py_func(lambda n: n % 2 + 1, [n], n.dtype), []), h.dtype)

    def _draw(self, h, n):
        return hr.where_v2(hr.random_uniform(self._shape, seed=self._pick(range(99))) > 0.3, h, 0)

    def _cond(self, h, n, inner):
        otherwise = inner if self._chance(0.5) else lambda h, n: h
        return hr.cond(self._count(n) > 1, lambda: inner(h, n), lambda: otherwise(h, n))

    def _switch(self, h, n, inner):
        return hr.switch_case(self._count(n), [lambda: -h, lambda: inner(h, n), lambda: h / 2])

    def _counted(self, h, n, inner):
        count = self._count(n)

        def step(i, a, b):  # the swap catches a carried value that is overwritten too soon
            return i + 1, b, inner(a, i)

        _, a, b = hr.while_loop(lambda i, a, b: i < count, step, (0, h, h / 2))
        return (a + b) / 2

    def _data_dependent(self, h, n, inner):
        def step(k, h):
            return hr.where_v2(hr.equal(k % 2, 0), k // 2, 3 * k + 1), inner(h, k)

        limit = self._pick([None, 2])
        start = self._count(n) % 3 * 3 + 2  # 2, 5 and 8 reach 1 within five steps
        return hr.while_loop(lambda k, h: k > 1, step, (start, h), maximum_iterations=limit)[1]

    def _scan(self, h, n, inner):
        count = self._count(n)
        elements = hr.range(count), self._rows(h, count)
        totals = hr.scan(
            lambda a, x: inner((a + x[1]) / 2, x[0]), elements, h, reverse=self._chance(0.3)
        )
        return (h + hr.reduce_sum(totals, 0)) / 4

    def _fold(self, h, n, inner):
        fold = self._pick([hr.foldl, hr.foldr])
        return fold(inner, hr.range(self._count(n)), h)

    def _map(self, h, n, inner):
        return hr.reduce_sum(hr.map_fn(lambda x: inner(x, n), self._rows(h, self._count(n))), 0) / 3

    def _array(self, h, n, inner):
        count, grows = self._count(n), self._chance(0.5)
        shape = self._shape if self._chance(0.5) else None
        array = hr.TensorArray(h.dtype, 0 if grows else count + 1, grows, element_shape=shape)

        def step(i, array):
            return i + 1, array.write(i + 1, inner(array.read(i // 2), i))

        array = hr.while_loop(lambda i, _: i < count, step, (0, array.write(0, h)))[1]
        return self._pick(
            [
                lambda: array.read(count),
                lambda: hr.reduce_sum(array.stack(), 0) / 4,
                lambda: hr.reduce_sum(array.gather([count, 0, count]), 0) / 3,
            ]
        )()

    def _cache(self, h, n, inner):
        """A carried buffer, one row of which is replaced in each iteration."""
        count = self._count(n)

        def step(i, rows):
            row = inner(hr.reduce_sum(rows, 0) / 3, i)
            return i + 1, hr.tensor_scatter_nd_update(rows, [[i]], row[None])

        rows = hr.while_loop(lambda i, _: i < count, step, (0, hr.stack([h, -h, h])))[1]
        return hr.reduce_sum(rows, 0) / 3
