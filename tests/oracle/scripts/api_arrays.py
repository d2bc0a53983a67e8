"""Making, reshaping, slicing, gathering and sorting arrays, and sparse tensors."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import (
    batch,
    case,
    cases,
    fed,
    feeds,
    raises,
    run_cases,
    source,
    started,
    x,
)

tf.disable_v2_behavior()

INDICES = [[0, 1], [1, 0], [1, 2], [2, 2]]


def rows():
    """A size that only the run knows."""
    return tf.shape(fed([0, 0], static=[None]))[0]


def sparse():
    return tf.SparseTensor(indices=INDICES, values=x(4), dense_shape=[3, 3])


def parts(tensor):
    return tensor.indices, tensor.values, tensor.dense_shape


cases(
    constant=lambda: [tf.constant(v) for v in (1, 1.5, True, [1, 2.5], np.ones(1), 2**40)],
    constant_shape=lambda: (tf.constant(0.1, shape=[2]), tf.constant([1, 2], tf.float32, [2, 1])),
    convert_to_tensor=lambda: (tf.convert_to_tensor([x(), 2]), tf.convert_to_tensor(1, tf.int64)),
    zeros=lambda: (tf.zeros([2]), tf.zeros(2, tf.int32), tf.zeros([rows(), 3]), tf.zeros([])),
    ones=lambda: (tf.ones(shape=(1, 2), dtype=tf.bool), tf.ones(tf.shape(batch(2, 3)))),
    zeros_like=lambda: (tf.zeros_like(batch(2, 2)), tf.zeros_like([1, 2], dtype=tf.float32)),
    ones_like=lambda: (tf.ones_like(batch(2, 2)), tf.ones_like(x(2), tf.int64)),
    fill=lambda: (tf.fill([rows(), 2], x()), tf.fill(dims=[2], value=7)),
    eye=lambda: (tf.eye(2), tf.eye(2, 3, dtype=tf.int32)),
    range=lambda: (tf.range(3), tf.range(5, 0, -2), tf.range(0, 1, 0.25), tf.range(rows())),
    range_keywords=lambda: tf.range(start=1, limit=4, delta=2, dtype=tf.float32),
    linspace=lambda: tf.linspace(-1.0, 2.0, 4),
    one_hot=lambda: tf.one_hot(fed([2, -1, 3], static=[None]), 3),
    one_hot_values=lambda: tf.one_hot(fed([0, 2]), depth=3, on_value=5, off_value=-1, axis=0),
    one_hot_dtype=lambda: tf.one_hot(indices=fed(1), depth=rows(), dtype=tf.int64),
    shape=lambda: (tf.shape(batch(2, 3)), tf.shape(x(2, static=None), out_type=tf.int64)),
    size_rank=lambda: (tf.size(batch(2, 3)), tf.rank(x(2, 3, static=None))),
    identity=lambda: tf.identity(batch(2), name="same"),
    reshape=lambda: (tf.reshape(x(2, 3), [-1, 2]), tf.reshape(tensor=batch(2, 3), shape=[-1])),
    reshape_dynamic=lambda: tf.reshape(batch(2, 4), [rows(), 2, 2]),
    reshape_static_shape=lambda: tf.reshape(x(6), x(3, 2).get_shape()),
    reshape_dimension=lambda: tf.reshape(x(6), [-1, x(1, 2).shape[1]]),
    reshape_fed=lambda: tf.reshape(x(6), fed([3, 2])),
    transpose=lambda: (tf.transpose(batch(2, 3)), tf.transpose(x(1, 2, 3), perm=[2, 0, 1])),
    squeeze=lambda: (tf.squeeze(x(1, 2, 1)), tf.squeeze(batch(2, 1), axis=[-1])),
    squeeze_unknown=lambda: tf.squeeze(batch(1, 2, 1)),
    expand_dims=lambda: (tf.expand_dims(batch(2), -1), tf.expand_dims(input=x(2), axis=0)),
    concat=lambda: tf.concat(values=[batch(2, 1), x(2, 2), [[1.0], [2.0]]], axis=-1),
    concat_unknown=lambda: tf.concat([batch(1, 2), batch(2, 2)], 0),
    concat_shapes=lambda: tf.zeros(tf.concat([tf.shape(batch(2, 3))[:1], [2]], 0)),
    stack=lambda: (tf.stack([batch(2), x(2)], axis=1), tf.stack([rows(), 3])),
    unstack=lambda: (tf.unstack(batch(2, 2), axis=1), tf.unstack(batch(2, 1), num=2)),
    split=lambda: tf.split(value=batch(2, 4), num_or_size_splits=2, axis=1),
    split_sizes=lambda: tf.split(x(5), [1, -1, 2]),
    split_one_used=lambda: tf.split(batch(4, 1), 2)[1],
    tile=lambda: (tf.tile(x(1, 2), [2, 2]), tf.tile(x(1, 2), multiples=[rows(), 1])),
    slice=lambda: (tf.slice(x(3, 3), [1, 0], [2, -1]), tf.slice(x(4), [rows()], size=[1])),
    index_basic=lambda: (x(2, 3)[1], x(2, 3)[:, -1], x(5)[1:-1], x(3)[5:]),
    index_steps=lambda: (x(5)[::2], x(4)[::-1], x(5)[3:0:-2]),
    index_new_axes=lambda: (batch(2)[:, None], x(2, 2)[tf.newaxis, ..., 0]),
    index_tensors=lambda: (x(3, 2)[rows()], x(4)[: rows()], x(2, 4)[:, fed(-1)]),
    index_unknown=lambda: (batch(3, 2)[1:], batch(3, 2)[-1]),
    boolean_mask=lambda: tf.boolean_mask(x(3, 2), fed([True, False, True])),
    pad=lambda: tf.pad(batch(1, 2), [[1, 0], [0, 2]]),
    pad_value=lambda: tf.pad(x(2), paddings=[[1, 1]], mode="constant", constant_values=3),
    pad_reflect=lambda: tf.pad(x(2, 3), [[1, 0], [2, 1]], "REFLECT"),
    pad_symmetric=lambda: tf.pad(batch(2, 3), [[0, 2], [1, 2]], mode="SYMMETRIC"),
    pad_dynamic=lambda: tf.pad(x(2), [[0, rows()]]),
    reverse=lambda: (tf.reverse(batch(2, 3), [0]), tf.reverse(x(2, 2), axis=[0, -1])),
    reverse_sequence=lambda: tf.reverse_sequence(batch(3, 4), fed([3, 0, 4]), seq_axis=1),
    reverse_sequence_time_major=lambda: tf.reverse_sequence(x(3, 2, 2), fed([2, 3]), 0, 1),
    reverse_sequence_old=lambda: tf.reverse_sequence(x(2, 3), [2, 3], seq_dim=1, batch_dim=0),
    sequence_mask=lambda: tf.sequence_mask(fed([1, 0, 3])),
    sequence_mask_maxlen=lambda: tf.sequence_mask(fed([[1], [4]]), maxlen=3, dtype=tf.float32),
    matrix_band_part=lambda: [tf.matrix_band_part(x(3, 3), *band) for band in ((-1, 0), (0, 1))],
    matrix_band_part_batch=lambda: tf.linalg.band_part(batch(2, 2, 3), 0, -1),
    gather=lambda: tf.gather(x(3, 2), fed([2, 0, 2], static=[None])),
    gather_axis=lambda: tf.gather(params=x(2, 3), indices=fed([[2], [0]]), axis=1),
    gather_scalar=lambda: tf.gather(x(3, 2), 1),
    gather_batch_dims=lambda: tf.gather(x(2, 3), fed([[2, 2], [0, 1]]), batch_dims=1),
    gather_nd=lambda: tf.gather_nd(params=batch(2, 3), indices=fed([[1, 2], [0, 0], [1, 2]])),
    gather_nd_slices=lambda: tf.gather_nd(x(2, 2, 2), fed([[[1]], [[0]]], tf.int64)),
    scatter_nd=lambda: tf.scatter_nd(fed([[0, 1], [1, 2], [0, 1]]), x(3), [2, 3]),
    scatter_nd_slices=lambda: tf.scatter_nd(indices=[[2], [0]], updates=x(2, 2), shape=[3, 2]),
    unsorted_segment_sum=lambda: tf.unsorted_segment_sum(x(4, 2), fed([2, 0, 2, -1]), 3),
    unsorted_segment_sum_dynamic=lambda: tf.unsorted_segment_sum(x(2, 2), [[0, 1], [1, 1]], rows()),
    sort=lambda: (tf.sort(batch(2, 3)), tf.sort(x(3, 2), axis=0, direction="DESCENDING")),
    sort_integers=lambda: tf.sort(fed([3, -1, 2, 3])),
    argsort=lambda: (tf.argsort(x(2, 3)), tf.argsort(x(3, 2), 0, direction="DESCENDING")),
    argsort_stable=lambda: tf.argsort(fed([2, 1, 2, 1]), stable=True),
    top_k=lambda: (tf.nn.top_k(batch(2, 4), k=2), tf.nn.top_k(x(3)).indices),
    top_k_ties=lambda: tf.nn.top_k(source([1.0, 3.0, 3.0, 1.0]), 3),
    top_k_dynamic=lambda: tf.nn.top_k(x(4), rows()).values,
    in_top_k=lambda: tf.nn.in_top_k(x(3, 4), fed([3, 1, 0]), 2),
    indexed_slices=lambda: tf.convert_to_tensor(
        tf.IndexedSlices(x(3, 2), fed([2, 0, 2]), tf.constant([3, 2]))
    ),
    sparse_matmul=lambda: tf.sparse_tensor_dense_matmul(sparse(), x(3, 2)),
    sparse_matmul_adjoint=lambda: tf.sparse_tensor_dense_matmul(
        sparse(), x(2, 3), adjoint_a=True, adjoint_b=True
    ),
    sparse_retain=lambda: parts(tf.sparse_retain(sparse(), fed([True, False, False, True]))),
    sparse_to_dense=lambda: tf.sparse_tensor_to_dense(sparse()),
    sparse_scaled=lambda: parts(tf.SparseTensor(INDICES, fed([1.0, -2.0, 3.0, 4.0]), [3, 3]) * 2.0),
)


@case
def sparse_placeholder():
    a = tf.sparse_placeholder(tf.float32)
    feeds[a] = tf.SparseTensorValue(INDICES, [1.0, 2.0, 3.0, 4.0], [4, 3])
    return parts(a), tf.sparse_tensor_dense_matmul(a, x(3, 2))


@case
def sparse_fetched():
    return parts(started().run(sparse(), feeds))


@case
def sparse_empty():
    a = tf.sparse_placeholder(tf.float32)
    feeds[a] = (np.zeros((0, 2)), [], (2, 3))
    return tf.sparse_tensor_dense_matmul(a, x(3, 2))


@case
def static_shapes():
    shape = batch(2, 3, 4).get_shape()
    sizes = [shape[0].value, shape[-1].value, int(shape[1] * shape[2]), len(shape), shape.ndims]
    known = shape[1:]
    return sizes, shape.as_list(), known.num_elements(), known == [3, 4], np.zeros(known).shape


@case
def tensor_shape():
    shape = tf.TensorShape([None, 2])
    merged, longer = shape.merge_with([3, None]), shape.concatenate([5])
    checks = shape.is_fully_defined(), shape.is_compatible_with([4, 2])
    return merged.as_list(), longer.as_list(), checks, tf.TensorShape(None).ndims


@case
def set_shape():
    a = x(2, 3, static=None)
    a.set_shape([None, 3])
    return a * 2, raises(ValueError, a.set_shape, [2, 4])


run_cases()
