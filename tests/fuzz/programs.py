"""Random programs over every op and dtype, at awkward sizes, with control flow and gradients.

A program is a list of seeds, one for each step, and any sublist is a program too, so it can shrink.
A value is *exact* if every back end must give it the same bits. It may then hold NaN, inf and -0, and
feed comparisons. Any other value is small and finite, and feeds only continuous functions.
"""

import math
from typing import NamedTuple

import numpy as np

import headrace as hr
from headrace._src.graph.ops import pointwise
from headrace._src.graph.ops.attention import LowerTriangle
from headrace._src.graph.ops.constants import emit
from headrace._src.graph.ops.scattering import LastOccurrence
from headrace._src.graph.primitive import EXAMPLES
from tests.support.cases import build, dtypes_of, operand_values, reference

from . import science
from .control_flow import ControlFlow

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17, 33, 67, 257, 1031]
FLOATS = [hr.float32, hr.float32, hr.float32, hr.float64, hr.float64, hr.float16, hr.bfloat16]
INTEGERS = [hr.int8, hr.int16, hr.int32, hr.int64, hr.uint8, hr.uint16, hr.uint32, hr.uint64]
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 2.5, 6e4, 1e-7, 3e9]
ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
MAX_ELEMENTS = 6000
# The ops that the steps below build. Any other is drawn from its own cases.
_IN_STEPS = """
    Abs Accumulate AddV2 All AnyTrue ArgMax ArgMin ArgSort Assert Attention AttentionGrad BitwiseAnd
    BroadcastTo Cast Ceil ConcatV2 Conv2D Conv2DBackpropFilter Conv2DBackpropInput Cos Cumsum
    EnsureShape Equal Erf Exp ExpandDims Expm1 FirstMax Flatten Floor FloorDiv FloorMod FlushTiny
    GatherGrad GatherV2 Greater GreaterEqual Identity InRange LastOccurrence Less LessEqual Log
    Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr LowerTriangle MatMul Max Maximum Mean Min
    Minimum Mul Neg NotEqual Pad Philox Pow Prod Range RealDiv Relu Reshape RightShift Round Rsqrt
    ScatterRows SelectV2 Shape Sigmoid Sign Sin Slice Softmax Softplus
    SparseSoftmaxCrossEntropyWithLogits Split Sqrt Square Squeeze StridedSlice StridedSliceGrad Sub
    Sum SumTo Tanh Transpose Unique Where Windows WindowsGrad
"""
OTHER_CASES = [(op, case) for op, case in EXAMPLES if op.type not in _IN_STEPS.split()]


class Value(NamedTuple):
    tensor: hr.Tensor
    rounding: float = 0  # of the coarsest type that it has been through, or 0 if it is exact

    shape = property(lambda self: list(self.tensor.dims))
    dtype = property(lambda self: self.tensor.dtype)


def steps_of(seed):
    return [(seed, n) for n in range(12 if seed % 16 == 0 else 2 + seed % 4)]


class Program:
    def __init__(self, steps):
        self.pool, self.feeds, self.variables, self.effects, self.log = [], {}, [], [], []
        self._tame_sources = []
        moves = [name for name in dir(self) if name.startswith("_add_")]
        for step in steps:
            self.random = np.random.default_rng(step)
            if not self.pool or self._chance(0.1):
                self.pool.append(self._input(self._shape(), self._dtype()))
            name, x = (
                self._pick(moves),
                self._pick(self.pool[-2:] if self._chance(0.8) else self.pool),
            )
            # By a generator of its own, so that a new op leaves the other steps as they were.
            if OTHER_CASES and np.random.default_rng([*step, 1]).random() < 0.04:
                name = "_use_case"
            with hr.control_dependencies([effect for effect in self.effects if self._chance(0.2)]):
                y = getattr(self, name)(x)
            if y is not None and math.prod(y.shape) <= MAX_ELEMENTS and len(y.shape) <= 5:
                self.log.append(
                    f"{name[5:]}: {x.tensor.spec} to {y.tensor.spec} by {y.tensor.op.type}"
                )
                self.pool.append(y)
        used = {x for value in self.pool for x in value.tensor.op.inputs}
        self.results = [
            y
            for y in self.pool
            if y is self.pool[-1] or (y.tensor not in used and self._chance(0.6))
        ]

    def _pick(self, items):
        return items[self.random.integers(len(items))]

    def _chance(self, probability):
        return self.random.random() < probability

    def _either_order(self, a, b):
        return self._pick([[a, b], [b, a]])

    def _dtype(self):
        return self._pick(FLOATS if self._chance(0.7) else [*INTEGERS, hr.bool])

    def _shape(self):
        while (
            math.prod(
                shape := [self._pick(SIZES) for _ in range(self._pick([0, 1, 2, 2, 2, 3, 4]))]
            )
            > MAX_ELEMENTS
        ):
            pass
        return shape

    def _axis(self, x):
        return int(self.random.integers(-len(x.shape), len(x.shape)))

    def _array(self, shape, dtype, is_tame):
        if dtype.is_floating:
            values = self.random.integers(-12, 13, shape) / 8
            edges = self.random.choice(EDGES, shape)
        else:
            values = self.random.integers(0 if dtype.is_unsigned else -4, 5, shape)
            edges = self.random.choice(
                np.array([0, 1] if dtype.is_bool else [dtype.min, dtype.max], dtype.numpy), shape
            )
        with np.errstate(over="ignore"):
            values, edges = (np.asarray(array).astype(dtype.numpy) for array in (values, edges))
        return values if is_tame else np.where(self.random.random(shape) < 0.15, edges, values)

    def _fed(self, array):
        x = hr.placeholder(array.dtype, array.shape)
        self.feeds[x] = array
        return x

    def _variable(self, array):
        self.variables.append(Value(hr.Variable(array)))
        return self.variables[-1].tensor

    def _input(self, shape, dtype, is_tame=False):
        array, kind = self._array(shape, dtype, is_tame), self.random.integers(6)
        if kind == 0:
            self._variable(array)
        x = (
            self.variables[-1].tensor.read_value()
            if kind == 0
            else hr.constant(array)
            if kind == 1
            else self._fed(array)
        )
        if is_tame and dtype.is_floating:
            self._tame_sources.append(x)
        return Value(x)

    def _tame(self, x, dtype=None):
        """A float tensor within [-2, 2], and the rounding of what is computed from it."""
        dtype = dtype or (x.dtype if x.dtype.is_floating else self._pick(FLOATS))
        y = hr.cast(x.tensor, dtype)
        if not x.rounding:
            y = hr.stop_gradient(hr.where_v2(abs(y) <= 2, y, 0.25))
            self._tame_sources.append(y)
        return y, max(x.rounding, ROUNDING[dtype.name])

    def _exact(self, x):
        return self._input(x.shape, x.dtype) if x.rounding else x

    def _beside(self, x, is_tame=False):
        """Another operand, which broadcasts against `x`."""
        shape = [1 if self._chance(0.25) else size for size in x.shape][self.random.integers(2) :]
        matches = [y for y in self.pool if (y.shape, y.dtype, y.rounding) == (shape, x.dtype, 0)]
        if matches and not is_tame and self._chance(0.6):
            return self._pick(matches).tensor
        return self._input(shape, x.dtype, is_tame).tensor

    def _indices(self, shape, size):
        return self._fed(
            self.random.integers(size or 1, size=shape).astype(self._pick([np.int32, np.int64]))
        )

    def _use_case(self, x):
        op, case = self._pick(OTHER_CASES)
        values = operand_values(case, self._pick(dtypes_of(case)), self.random.integers(99))
        outputs, feeds = build(op, values)
        self.feeds |= feeds
        if not outputs or not (y := self._pick(outputs)).shape.is_fully_defined():
            return None
        if y.dtype.is_complex:
            return Value(hr.real(y) + hr.imag(y) * 2)
        if not y.dtype.is_floating:
            return Value(y)
        if not op.is_elementwise:  # whose rounding is that of its largest result
            found = np.float64(reference(op, values)[y.value_index])
            y /= float(np.max(abs(found), where=np.isfinite(found), initial=1))
        return Value(hr.where_v2(hr.is_nan(y), 1.5, hr.tanh(y)), ROUNDING[y.dtype.name])

    def _add_exact_unary(self, x):
        x = self._exact(x).tensor
        options = [hr.logical_not] if x.dtype.is_bool else [hr.square, hr.nn.relu]
        if x.dtype.is_floating:
            options += [
                hr.floor,
                hr.ceil,
                hr.round,
                hr.sqrt,
                hr.rsqrt,
                hr.is_nan,
                lambda x: x * 0,
                lambda x: x + 0,
                lambda x: x / 4,
            ]
        if not (x.dtype.is_bool or x.dtype.is_unsigned):
            options += [hr.negative, hr.abs, hr.sign]
        if x.dtype is hr.float32:
            options.append(pointwise.FLUSH)
        return Value(self._pick(options)(x))

    def _add_exact_binary(self, x):
        x = self._exact(x)
        a, b = self._either_order(x.tensor, self._beside(x))
        options = [hr.equal, hr.not_equal]
        if x.dtype.is_bool:
            return Value(self._pick([*options, hr.logical_and, hr.logical_or])(a, b))
        options += [hr.less, hr.less_equal, hr.greater, hr.greater_equal, hr.maximum, hr.minimum]
        options += [hr.add, hr.subtract, hr.multiply] * 3 + [hr.floordiv, hr.floormod]
        options += [hr.truediv] if x.dtype.is_floating else [lambda a, b: a ** (b % 5)]
        if x.dtype.is_integer:
            options.append(pointwise.BITWISE_AND)
        if x.dtype.is_unsigned:
            options.append(pointwise.RIGHT_SHIFT)
        return Value(
            self._pick(options)(a, hr.where_v2(hr.equal(b, 0), 3, b) if x.dtype.is_integer else b)
        )

    def _add_cast(self, x):
        if x.rounding:
            return Value(*self._tame(x, self._pick(FLOATS)))
        return Value(hr.cast(x.tensor, self._dtype()))

    def _add_smooth(self, x):
        y, rounding = self._tame(x)
        options = [
            hr.tanh,
            hr.sin,
            hr.cos,
            hr.sigmoid,
            hr.erf,
            lambda y: hr.nn.softplus(y) / 2,
            lambda y: hr.exp(-y * y),
            lambda y: hr.expm1(y / 2),
            lambda y: hr.log1p(y * y),
            lambda y: hr.log(3 + y),
            lambda y: (3 + y) ** (y / 8),
        ]
        return Value(self._pick(options)(y), rounding)

    def _add_smooth_binary(self, x):
        y, rounding = self._tame(x)
        other = self._beside(Value(y), is_tame=True)
        return Value(
            self._pick([y * other / 2, (y - other) / 2, y / (1 + other * other)]), rounding
        )

    def _add_select(self, x):
        noise = hr.random_uniform(
            x.shape, dtype=self._pick(FLOATS), seed=int(self.random.integers(99))
        )
        return x._replace(
            tensor=hr.where_v2(noise > 0.4, x.tensor, self._beside(x, bool(x.rounding)))
        )

    def _add_view(self, x):
        def part(size):
            start = int(self.random.integers(size + 1))
            return self._pick(
                [
                    slice(None),
                    slice(start, None),
                    slice(start),
                    slice(None, None, -1),
                    slice(start, None, 2),
                    slice(start, None, -3),
                ]
            )

        t, count = x.tensor, math.prod(x.shape)
        factor = self._pick([n for n in range(1, 70) if count % n == 0])
        views = [
            lambda: hr.transpose(t, self.random.permutation(len(x.shape))),
            lambda: hr.reshape(t, self._either_order(factor, count // factor)),
            lambda: t[tuple(map(part, x.shape))],
            lambda: hr.slice(t, [n // 3 for n in x.shape], [n // 2 for n in x.shape]),
            lambda: hr.tile(t, self.random.integers(1, 3, len(x.shape))) if x.shape else t[None],
            lambda: hr.squeeze(hr.expand_dims(t, -1)),
        ]
        if len(x.shape) > 1:
            views.append(lambda: emit(LowerTriangle(), t, hr.zeros([], x.dtype)))
        return x._replace(tensor=self._pick(views)())

    _add_another_view = _add_view

    def _add_join(self, x):
        t, other = x.tensor, self._input(x.shape, x.dtype, bool(x.rounding)).tensor
        if not x.shape:
            return x._replace(tensor=hr.stack([t, other]))
        axis = self._axis(x)
        joins = [
            lambda: hr.concat([t, other, t][: self.random.integers(2, 4)], axis),
            lambda: hr.pad(
                t,
                self.random.integers(0, 3, (len(x.shape), 2)),
                constant_values=np.zeros((), x.dtype.numpy),
            ),
            lambda: self._pick(hr.split(t, [x.shape[axis] // 3, -1], axis)),
        ]
        return x._replace(tensor=self._pick(joins)())

    def _add_exact_reduction(self, x):
        x = self._exact(x)
        axes = [axis for axis in range(len(x.shape)) if self._chance(0.6)]
        if x.dtype.is_bool:
            return Value(self._pick([hr.reduce_all, hr.reduce_any])(x.tensor, axes))
        if x.shape and x.shape[axis := self._axis(x)] and self._chance(0.3):
            return Value(self._pick([hr.argmax, hr.argmin, hr.argsort])(x.tensor, axis))
        if x.shape and self._chance(0.1):
            return Value(self._pick(hr.nn.top_k(x.tensor, (x.shape[-1] + 1) // 2)))
        options = [hr.reduce_max, hr.reduce_min]
        if x.dtype.is_integer:
            options += [hr.reduce_sum, hr.reduce_prod, hr.reduce_mean]
        # Which zero wins is open.
        return Value(self._pick(options)(x.tensor, axes, self._chance(0.5)) + 0)

    def _add_reduction(self, x):
        y, rounding = self._tame(x)
        axes = [axis for axis in range(len(x.shape)) if self._chance(0.6)]
        count = math.prod(x.shape[axis] for axis in axes)
        mean = hr.reduce_mean(y, axes, True) if count else hr.reduce_sum(y, axes, True)
        return Value((y - mean) / 2 if self._chance(0.5) else mean, rounding)

    def _add_along_an_axis(self, x):
        if not x.shape:
            return None
        (y, rounding), axis = self._tame(x), self._axis(x)
        options = [
            lambda: hr.nn.softmax(y, axis),
            lambda: hr.nn.log_softmax(y, axis) / 8,
            lambda: (
                hr.cumsum(y, axis, self._chance(0.5), self._chance(0.5)) / max(x.shape[axis], 1)
            ),
        ]
        if x.shape[-1]:
            labels = self._indices(x.shape[:-1], x.shape[-1])
            options.append(
                lambda: hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=y) / 8
            )
        return Value(self._pick(options)(), rounding)

    def _add_product(self, x):
        if len(x.shape) < 2:
            return None
        is_whole = x.dtype in (hr.int32, hr.int64)
        y, rounding = (x.tensor, 0) if is_whole else self._tame(x)
        flips = self._chance(0.3), self._chance(0.3)
        depth, width = x.shape[-2 if flips[0] else -1], self._pick(SIZES[:-2])
        batch = x.shape[:-2] if self._chance(0.5) else []
        shape = [*batch, width, depth] if flips[1] else [*batch, depth, width]
        if math.prod(shape) > 4 * MAX_ELEMENTS:
            return None
        product = hr.matmul(y, self._input(shape, y.dtype, not is_whole).tensor, *flips)
        product += self._input([width], y.dtype, True).tensor
        return Value(product if is_whole else product / (2 * depth + 1), rounding)

    def _add_image(self, x):
        count = math.prod(x.shape)
        sides = [self._pick([n for n in range(1, 10) if count % n == 0])]
        sides.append(self._pick([n for n in range(1, 10) if count // sides[0] % n == 0]))
        channels = self._pick([n for n in range(1, 6) if count // math.prod(sides) % n == 0])
        shape = [count // math.prod(sides) // channels, *sides, channels]
        taps, strides = self.random.integers(1, 4, (2, 2)).tolist()
        if not x.rounding and not x.dtype.is_bool and self._chance(0.3):
            return Value(hr.nn.max_pool(hr.reshape(x.tensor, shape), taps, strides, "SAME") + 0)
        y, rounding = self._tame(x)
        y = hr.reshape(y, shape)
        if self._chance(0.3):
            return Value(hr.nn.avg_pool(y, taps, strides, "SAME"), rounding)
        filters = self._input([*taps, channels, self._pick(SIZES[1:9])], y.dtype, True).tensor
        return Value(
            hr.nn.conv2d(y, filters, strides, "SAME", dilations=self._pick([1, 2])) / 16, rounding
        )

    def _add_attention(self, x):
        if len(x.shape) < 2 or x.shape[-1] > 33 or math.prod(x.shape[:-1]) > 300:
            return None
        (q, rounding), keys = self._tame(x), self._pick(SIZES[:-2])
        k, v = (
            self._input([*x.shape[:-2], keys, n], q.dtype, True).tensor for n in (x.shape[-1], 3)
        )
        mask = self._input([keys], hr.bool).tensor if self._chance(0.5) else None
        return Value(hr.nn.scaled_dot_product_attention(q, k, v, mask, self._chance(0.5)), rounding)

    def _add_science(self, x):
        if not x.shape or not all(x.shape):
            return None
        y, rounding = self._tame(x, self._pick([hr.float32, hr.float64]))
        other = self._beside(Value(y), is_tame=True)
        kinds = [lambda: science.spectra(y, other), lambda: science.transforms(y, other)]
        if len(x.shape) > 1 and x.shape[-1] <= 33:
            kinds += [lambda: science.algebra(y)] * 2
        result = self._pick(self._pick(kinds)())()
        return Value(result, rounding) if result.shape.is_fully_defined() else None

    def _add_lookup(self, x):
        if not x.shape or not x.shape[axis := self._axis(x)]:
            return None
        indices = self._indices([self._pick(SIZES[:-2])][: self.random.integers(2)], x.shape[axis])
        return x._replace(tensor=hr.gather(x.tensor, indices, axis=axis))

    def _add_scatter(self, x):
        if not x.shape:
            return None
        height = self._pick(SIZES[1:-2])
        rows = self._indices([x.shape[0], 1], height)
        if self._chance(0.1):
            return Value(emit(LastOccurrence(), rows[:, 0], hr.constant(height)))
        if x.dtype.is_bool or self._chance(0.5):
            base = self._input([height, *x.shape[1:]], x.dtype, bool(x.rounding)).tensor
            return x._replace(tensor=hr.tensor_scatter_nd_update(base, rows, x.tensor))
        if x.dtype.is_integer:
            return Value(hr.scatter_nd(rows, x.tensor, [height, *x.shape[1:]]))
        y, rounding = self._tame(x)
        return Value(hr.scatter_nd(rows, y, [height, *x.shape[1:]]) / (x.shape[0] + 1), rounding)

    def _add_data_dependent(self, x):
        x = self._exact(x)
        flags = hr.cast(x.tensor, hr.bool)
        found = (
            hr.unique(hr.reshape(hr.cast(flags, hr.int32), [-1])).idx
            if self._chance(0.5)
            else hr.where(flags)
        )
        with hr.control_dependencies([hr.Assert(hr.reduce_all(found >= 0), [])]):
            return Value(hr.reduce_sum(found) + hr.cast(hr.shape(found)[0], found.dtype))

    def _add_write(self, x):
        x = self._exact(x)
        variable = self._variable(self._array(x.shape, x.dtype, False))
        writes = [lambda: variable.assign(x.tensor)]
        if not x.dtype.is_bool:
            writes += [lambda: variable.assign_add(x.tensor), lambda: variable.assign_sub(x.tensor)]
        if x.shape and x.shape[0]:
            rows = self._indices(x.shape[:1], x.shape[0])
            scatter = hr.scatter_add if x.dtype.is_integer else hr.scatter_update
            writes += [
                lambda: variable.assign(variable[::-1]),
                lambda: scatter(variable, rows, x.tensor),
            ]
        written = self._pick(writes)()
        self.effects.append(written.op)
        return Value(hr.identity(written if self._chance(0.7) else variable))

    def _add_control_flow(self, x):
        y, rounding = self._tame(x)
        count, other = self._indices([], 3), self._beside(Value(y), True)
        options = [
            lambda: hr.cond(count > 0, lambda: hr.sin(y * other), lambda: y / 2),
            lambda: hr.while_loop(
                lambda n, h: n < count, lambda n, h: (n + 1, hr.tanh(h + other)), (count * 0, y)
            )[1],
            lambda: hr.function(lambda h: hr.cos(h) * other)(y),
        ]
        return Value(self._pick(options)(), rounding) if self._chance(0.4) else None

    def _add_nested_control_flow(self, x):
        y, rounding = self._tame(x)

        def new_variable(dtype, shape):
            variable = self._variable(self._array(shape, dtype, True))
            self.variables[-1] = Value(variable, rounding if dtype.is_floating else 0)
            return variable

        nest = ControlFlow(self, y, self._beside(Value(y), True), new_variable)
        h = nest.piece(y, hr.constant(1), self._pick([1, 2, 2, 3]))
        for _ in range(self._pick([0, 0, 1, 1, 2])):
            (slope,) = hr.gradients(hr.sin(h), y, unconnected_gradients="zero")
            h = hr.ensure_shape(hr.tanh(slope / 2 + h), x.shape)
            nest.log.append("gradient")
        self.log.append(" ".join(nest.log))
        return Value(h, rounding)

    def _add_gradient(self, x):
        if not x.rounding:
            return None
        sources = self._tame_sources
        weights = self._input(x.shape, x.dtype, True).tensor
        found = [g for g in hr.gradients(x.tensor, sources[:], weights) if g is not None]
        if not found:
            return None
        # A slope may add up a term for each element, and so is scaled by their number.
        slope = self._pick(found)
        terms = max(
            1, max(math.prod(y.shape) for y in self.pool) // max(1, math.prod(slope.dims or ()))
        )
        return (
            Value(hr.tanh(slope / (4 * terms)), x.rounding)
            if slope.shape.is_fully_defined()
            else None
        )

    _add_another_gradient = _add_a_third_gradient = _add_gradient
