"""Arithmetic, reductions and products."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import (
    batch,
    case,
    cases,
    fed,
    positive,
    raises,
    rng,
    run_cases,
    source,
    x,
)

tf.disable_v2_behavior()

EDGES = [-7.0, -1.0, 0.0, 0.5, 6.0, 7.0]
INTS = [-7, -2, 0, 3, 8]


def ints():
    return fed(INTS)


for name in "square exp abs tanh sigmoid negative floor ceil round sign sin cos erf".split():  # noqa: SIM905
    cases(**{name: lambda name=name: getattr(tf, name)(source([-2.5, -0.3, 0.0, 0.5, 1.5]))})
for name in ("sqrt", "rsqrt", "log", "log1p", "reciprocal"):
    cases(**{name: lambda name=name: getattr(tf, name)(positive(4), name="y")})
for name in ("add", "subtract", "multiply", "div", "divide", "squared_difference"):
    cases(**{name: lambda name=name: getattr(tf, name)(x=batch(2, 1), y=x(3), name="z")})
for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    cases(**{name: lambda name=name: getattr(tf, name)(ints(), 0)})
for kind in ("sum", "mean", "max", "min", "prod", "logsumexp"):

    def reductions(name=f"reduce_{kind}"):
        reduce, a = getattr(tf, name), batch(2, 3)
        old = reduce(a, reduction_indices=[0], keep_dims=True)
        return reduce(a), reduce(input_tensor=a, axis=-1), reduce(a, [0, 1], keepdims=True), old

    cases(**{f"reduce_{kind}": reductions})

cases(
    pow=lambda: (tf.pow(positive(3), x(3)), tf.pow(x(3), 3), tf.pow(ints(), 2)),
    minimum_ties=lambda: tf.minimum(source([1.0, 2.0, 3.0]), source([2.0, 2.0, 2.0])),
    maximum_ties=lambda: tf.maximum(source([1.0, 2.0, 3.0]), source(2.0)),
    add_n=lambda: tf.add_n([x(2), x(2), x(2)]),
    div_integers=lambda: (tf.div(ints(), 2), ints() // 2, ints() % 3, ints() / 2),
    floordiv_floats=lambda: (fed(EDGES) // 2, fed(EDGES) % 2.5),
    operators=lambda: (
        2 - x(2),
        1 / positive(2),
        2 ** x(2),
        -x(2) * 3,
        abs(x(2)),
        x(1, 2) @ x(2, 1),
    ),
    numpy_operands=lambda: (np.ones(2) * x(2), x(2) - np.arange(2), np.float64(2) / positive(2)),
    comparison_operators=lambda: (ints() > 0, ints() <= 3, np.zeros(5, np.int32) < ints()),
    logical_operators=lambda: (ints() > 0) & ~(ints() > 3) | (ints() < -2),
    logical_or=lambda: tf.logical_or(fed([[True], [False]]), fed([True, False])),
    logical_and_not=lambda: tf.logical_and(fed([True, False]), tf.logical_not(fed(False))),
    mixed_types=lambda: raises((TypeError, ValueError), tf.add, x(2), fed([1, 2])),
    mixed_floats=lambda: raises((TypeError, ValueError), tf.add, x(2), x(2, dtype=tf.float64)),
    float_with_integer_tensor=lambda: raises(TypeError, lambda: ints() * 0.5),
    mismatched_shapes=lambda: raises(ValueError, tf.matmul, x(2, 3), x(2, 3)),
    cast=lambda: [tf.cast(fed([-1.7, 0.0, 2.5]), t) for t in (tf.int16, tf.int64, tf.bool)],
    cast_floats=lambda: (tf.cast(x(2), tf.float64), tf.cast(fed([0.1, 3.3]), tf.float16)),
    cast_by_name=lambda: [tf.cast(fed([True, False]), t) for t in ("float", "int32", np.float64)],
    to_float=lambda: (tf.to_float(ints()), tf.to_int32(fed([1.9, -1.9])), tf.to_int64(ints())),
    float64=lambda: tf.tanh(x(3, dtype=tf.float64)) * 0.1,
    clip_by_value=lambda: tf.clip_by_value(source(EDGES), -1, clip_value_max=6.0),
    clip_by_value_tensors=lambda: tf.clip_by_value(x(4), -positive(4), positive(4)),
    where=lambda: tf.where(fed([[True, False], [False, True]]), x(2, 2), x(2, 2)),
    where_rows=lambda: tf.where(fed([True, False]), x(2, 2), x(2, 2)),
    where_indices=lambda: tf.where(fed([[True, False], [True, True]])),
    reduce_max_ties=lambda: tf.reduce_max(source([[1.0, 3.0, 3.0], [2.0, 2.0, 2.0]]), 1),
    reduce_prod_zeros=lambda: tf.reduce_prod(source([[0.0, 2.0, 3.0], [0.0, 0.0, 4.0]]), 1),
    reduce_mean_integers=lambda: tf.reduce_mean(fed([[1, 2], [-1, -2]]), 1),
    reduce_logsumexp_large=lambda: tf.reduce_logsumexp(source([100.0, 101.0, -np.inf])),
    reduce_list=lambda: tf.reduce_mean([x(2), x(2)], 0),
    reduce_no_axes=lambda: tf.reduce_sum(x(2), []),
    reduce_any_all=lambda: (tf.reduce_any(ints() > 0), tf.reduce_all(ints() > 0)),
    argmax=lambda: (tf.argmax(x(2, 3)), tf.argmax(batch(2, 3), axis=1, output_type=tf.int32)),
    argmax_ties=lambda: tf.argmax(fed([[1, 3, 3], [2, 2, 2]]), 1),
    argmax_of_array=lambda: tf.argmax(rng.randn(2, 3), 1),
    argmin=lambda: (tf.argmin(x(2, 3), -1), tf.arg_min(x(2, 3), 0), tf.arg_max(x(2, 3), 1)),
    matmul=lambda: tf.matmul(a=batch(2, 3), b=x(3, 2)),
    matmul_transposed=lambda: tf.matmul(x(3, 2), x(1, 3), transpose_a=True, transpose_b=True),
    matmul_batched=lambda: tf.matmul(batch(2, 2, 3), x(2, 3, 1)),
    matmul_broadcast=lambda: tf.matmul(x(2, 2, 3), x(3, 1)),
    matmul_integers=lambda: tf.matmul(fed([[1, 2]]), [[3], [4]]),
    einsum=lambda: tf.einsum("bij,jk->bik", batch(2, 2, 3), x(3, 2)),
    einsum_implicit=lambda: (tf.einsum("ij,jk", x(2, 3), x(3, 2)), tf.einsum("ba", x(2, 3))),
    einsum_ellipsis=lambda: tf.einsum("...qd,...kd->...qk", x(2, 1, 2, 3), x(2, 1, 2, 3)),
    einsum_ellipsis_broadcast=lambda: tf.einsum("...i,...i->...", x(2, 1, 3), x(2, 3)),
    einsum_diagonal=lambda: tf.einsum("bii->bi", x(2, 2, 2)),
    einsum_trace=lambda: tf.einsum("ii", x(3, 3)),
    einsum_three=lambda: tf.einsum("bi,ijk,bj->bk", batch(2, 3), x(3, 2, 2), batch(2, 2)),
    einsum_outer=lambda: tf.einsum("i, j -> ji", x(2), x(3)),
    einsum_summed_alone=lambda: tf.einsum("ij,k->k", x(2, 2), x(3)),
    tensordot=lambda: tf.tensordot(batch(2, 2, 3), x(3, 2), 1),
    tensordot_pairs=lambda: tf.tensordot(x(2, 3, 2), x(3, 2, 2), axes=[[1, 0], [0, 2]]),
    tensordot_outer=lambda: tf.tensordot(x(2), x(3), 0),
    cumsum=lambda: (tf.cumsum(batch(2, 3)), tf.cumsum(ints())),
    cumsum_exclusive=lambda: tf.cumsum(x(2, 3), axis=1, exclusive=True),
    cumsum_reverse=lambda: [tf.cumsum(x(4), -1, e, reverse=True) for e in (False, True)],
    norm=lambda: (tf.norm(x(2, 3)), tf.norm(batch(2, 3), axis=1, keep_dims=True)),
    norm_orders=lambda: [tf.norm(x(2, 2), ord=order, axis=0) for order in (1, 3, np.inf)],
    norm_frobenius=lambda: tf.norm(x(2, 2, 2), "fro", axis=[-2, -1]),
    global_norm=lambda: tf.global_norm([x(2), None, x(2, 2)]),
    clip_by_norm=lambda: (tf.clip_by_norm(x(3), 0.5), tf.clip_by_norm(x(3), 50.0)),
    clip_by_norm_axes=lambda: tf.clip_by_norm(x(3, 2), 1.5, axes=[1]),
    clip_by_norm_zero=lambda: tf.clip_by_norm(source([0.0, 0.0]), 1.0),
    clip_by_global_norm=lambda: tf.clip_by_global_norm([x(2), None, x(2, 2)], 1.0),
    clip_by_global_norm_loose=lambda: tf.clip_by_global_norm([x(2)], clip_norm=50.0),
    clip_by_global_norm_given=lambda: tf.clip_by_global_norm([x(2)], 1.0, use_norm=fed(4.0)),
    stop_gradient=lambda: tf.stop_gradient(x(2)) * x(2),
)


@case
def reduce_unknown_rank():
    a = x(2, 2, static=None)
    return tf.reduce_sum(a), tf.reduce_mean(a, -1)


@case
def gradients():
    a, b, unused = batch(2, 3), x(3), x(2)
    middle = tf.tanh(a * b)
    return tf.gradients(ys=[middle**2, b], xs=[a, middle, b, unused])


@case
def gradients_grad_ys():
    a = x(3)
    return tf.gradients(tf.sin(a), a, grad_ys=x(3))


@case
def gradients_stopped():
    a = x(2)
    b = 2 * a
    return tf.gradients(a * b, [a, b], stop_gradients=[b])


@case
def gradients_through_integers():
    a = x(2)
    return tf.gradients(tf.to_float(tf.argmax(a)), a)


@case
def gradients_nested():
    a = x(3)
    derivatives = [tf.tanh(a) * tf.sigmoid(a)]
    for _ in range(4):
        derivatives += tf.gradients(derivatives[-1], a)
    return derivatives


run_cases()
