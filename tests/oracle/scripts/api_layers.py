"""Layers and recurrent cells, with the names of their variables."""

import tensorflow.compat.v1 as tf
from table import (
    batch,
    case,
    cases,
    fed,
    feeds,
    names,
    raises,
    run_cases,
    started,
    x,
)

tf.disable_v2_behavior()

layers, cells = tf.layers, tf.nn.rnn_cell
FIRST = {"data_format": "channels_first"}


def images():
    return batch(2, 5, 4, 2)


def twice(layer, make):
    """A layer object makes its variables once."""
    return layer(make()), layer.apply(make()), names(layer.trainable_variables)


def normalized(inputs, training, **options):
    """The output, and the moving statistics after two updates."""
    output = layers.batch_normalization(inputs, training=training, **options)
    updates, sess = tf.get_collection(tf.GraphKeys.UPDATE_OPS), started()
    for _ in range(2):
        sess.run(updates, feeds)
    moving = [v for v in tf.global_variables() if "moving" in v.name]
    return output, len(updates), sess.run(moving)


cases(
    dense=lambda: layers.dense(inputs=batch(2, 3), units=2, activation=tf.nn.tanh),
    dense_3d=lambda: layers.dense(x(2, 2, 3, static=[None, None, 3]), 2, use_bias=False, name="d"),
    dense_float64=lambda: layers.dense(x(1, 2, dtype=tf.float64), 2),
    dense_frozen=lambda: layers.dense(
        x(1, 2),
        2,
        trainable=False,
        kernel_initializer=tf.constant_initializer([[1, 2], [3, 4]]),
        bias_initializer=tf.ones_initializer(),
    ),
    dense_class=lambda: twice(layers.Dense(2, activation=tf.nn.relu), lambda: x(1, 3)),
    conv1d=lambda: layers.conv1d(batch(2, 5, 2), 3, 2, strides=2, padding="same"),
    conv1d_dilated=lambda: layers.conv1d(x(1, 6, 2), filters=1, kernel_size=2, dilation_rate=2),
    conv1d_class=lambda: twice(layers.Conv1D(2, 3), lambda: x(1, 4, 1)),
    conv2d=lambda: layers.conv2d(images(), 3, [3, 2], (2, 1), "SAME", activation=tf.nn.relu),
    conv2d_dilated=lambda: layers.conv2d(images(), 1, 2, dilation_rate=(2, 2), use_bias=False),
    conv2d_unknown_size=lambda: layers.conv2d(x(1, 4, 3, 2, static=[None, None, None, 2]), 2, 2),
    conv2d_channels_first=lambda: layers.conv2d(batch(2, 2, 4, 3), 3, 2, padding="same", **FIRST),
    conv2d_class=lambda: twice(layers.Conv2D(filters=2, kernel_size=3, name="c"), images),
    conv2d_transpose=lambda: layers.conv2d_transpose(batch(2, 2, 3, 2), 3, 3, 2, "same"),
    conv2d_transpose_valid=lambda: layers.conv2d_transpose(x(1, 2, 2, 2), 1, (3, 1), strides=2),
    conv2d_transpose_channels_first=lambda: layers.conv2d_transpose(
        x(1, 2, 2, 3), 1, 2, 2, **FIRST
    ),
    conv2d_transpose_class=lambda: twice(layers.Conv2DTranspose(1, 4, 2, "same"), images),
    separable_conv2d=lambda: layers.separable_conv2d(images(), 3, 3, 2, "same", depth_multiplier=2),
    separable_conv2d_class=lambda: twice(layers.SeparableConv2D(1, 2, use_bias=False), images),
    max_pooling1d=lambda: layers.max_pooling1d(batch(2, 5, 1), 2, 2, padding="same"),
    average_pooling1d=lambda: layers.average_pooling1d(x(1, 5, 2), pool_size=3, strides=1),
    max_pooling2d=lambda: layers.max_pooling2d(inputs=images(), pool_size=[2, 2], strides=2),
    max_pooling2d_channels_first=lambda: layers.max_pooling2d(x(1, 2, 4, 4), 2, 2, **FIRST),
    average_pooling2d=lambda: layers.average_pooling2d(images(), 3, 2, padding="same"),
    average_pooling2d_channels_first=lambda: layers.average_pooling2d(x(1, 2, 4, 4), 2, 2, **FIRST),
    pooling_classes=lambda: layers.MaxPooling2D(2, 1)(layers.AveragePooling2D(2, 2)(images())),
    flatten=lambda: (layers.flatten(batch(2, 2, 2)), layers.Flatten()(x(3))),
    flatten_unknown=lambda: layers.flatten(x(2, 2, 2, static=[2, None, 2])),
    dropout_off=lambda: (layers.dropout(x(2), 0.5), layers.dropout(x(2), training=fed(False))),
    dropout_class=lambda: layers.Dropout(rate=0.5)(x(2), training=False),
    batch_norm_2d=lambda: normalized(batch(4, 2), True, momentum=0.5),
    batch_norm_2d_inference=lambda: normalized(batch(4, 2), False),
    batch_norm_2d_tensor=lambda: normalized(batch(4, 2), fed(True), momentum=0.5, epsilon=0.1),
    batch_norm_3d=lambda: normalized(batch(2, 2, 2), True, momentum=0.5),
    batch_norm_4d=lambda: normalized(batch(2, 2, 1, 2), True, momentum=0.5),
    batch_norm_4d_unfused=lambda: normalized(batch(2, 2, 1, 2), True, momentum=0.5, fused=False),
    batch_norm_4d_inference=lambda: normalized(images(), False),
    batch_norm_4d_tensor=lambda: normalized(batch(2, 2, 1, 2), fed(True), momentum=0.5),
    batch_norm_4d_tensor_off=lambda: normalized(images(), fed(False, static=None), momentum=0.5),
    batch_norm_channels_first=lambda: normalized(batch(2, 3, 2, 1), True, axis=1, momentum=0.5),
    batch_norm_bare=lambda: normalized(x(4, 2), True, center=False, scale=False, name="bn"),
)


@case
def batch_norm_class():
    layer, a = layers.BatchNormalization(), x(3, 2)
    return layer(a, training=True), layer(a, training=False), names(layer.variables)


@case
def layer_names():
    a = x(1, 1)
    layers.dense(layers.dense(a, 1), 1)
    with tf.variable_scope("s"), tf.name_scope("ignored"):
        layers.dense(a, 1), layers.dense(a, 1, name="named"), layers.dense(a, 1)
        layers.batch_normalization(layers.batch_normalization(a))
    layers.dense(a, 1)


@case
def layer_class_names():
    first, second = layers.Dense(1), layers.Dense(2)
    with tf.variable_scope("called"):
        second(x(1, 1)), first(x(1, 1))
    first(x(1, 1))
    return names([first.kernel, second.bias])


@case
def layers_reused_by_scope():
    a, outputs = x(1, 2), []
    for reuse in (False, True, tf.AUTO_REUSE):
        with tf.variable_scope("net", reuse=reuse):
            outputs.append(layers.dense(layers.dense(a, 2), 1))
    return outputs


@case
def layers_reused_by_name():
    a = x(1, 2)
    outputs = layers.dense(a, 1, name="d"), layers.dense(2 * a, 1, name="d", reuse=True)
    return outputs, raises(ValueError, layers.dense, a, 1, name="d")


@case
def layer_regularizers():
    layers.dense(x(1, 2), 2, kernel_regularizer=tf.nn.l2_loss, bias_regularizer=tf.reduce_sum)
    return tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)


def sequence():
    return x(2, 3, 2, static=[None, None, 2])


def steps():
    return tf.unstack(batch(2, 3, 2), axis=1)


def lengths():
    return fed([3, 1], static=[None])


def dynamic(cell, **options):
    return tf.nn.dynamic_rnn(cell, sequence(), dtype=tf.float32, **options)


def stepped(cell):
    state = cell.zero_state(2, tf.float32)
    return cell(x(2, 2), state), str(cell.state_size), cell.output_size


cases(
    basic_rnn_cell=lambda: dynamic(cells.BasicRNNCell(2)),
    basic_lstm_cell=lambda: dynamic(cells.BasicLSTMCell(2, forget_bias=0.5)),
    basic_lstm_flat_state=lambda: dynamic(cells.BasicLSTMCell(2, state_is_tuple=False)),
    lstm_cell=lambda: dynamic(cells.LSTMCell(num_units=2, activation=tf.nn.softsign)),
    lstm_peepholes=lambda: dynamic(cells.LSTMCell(2, use_peepholes=True, cell_clip=0.3)),
    lstm_projection=lambda: dynamic(cells.LSTMCell(3, num_proj=2, proj_clip=0.1)),
    gru_cell=lambda: dynamic(cells.GRUCell(2), sequence_length=lengths()),
    multi_rnn_cell=lambda: dynamic(cells.MultiRNNCell([cells.LSTMCell(2), cells.BasicRNNCell(1)])),
    dropout_wrapper=lambda: dynamic(
        cells.DropoutWrapper(cells.GRUCell(1), input_keep_prob=1.0, output_keep_prob=fed(1.0))
    ),
    residual_wrapper=lambda: dynamic(cells.ResidualWrapper(cells.BasicRNNCell(2))),
    lstm_called=lambda: stepped(cells.BasicLSTMCell(2)),
    gru_called=lambda: stepped(cells.GRUCell(3, name="named")),
    dynamic_rnn_lengths=lambda: dynamic(cells.LSTMCell(2), sequence_length=fed([0, 2]), scope="s"),
    dynamic_rnn_time_major=lambda: tf.nn.dynamic_rnn(
        cells.BasicLSTMCell(2),
        x(3, 2, 2),
        lengths(),
        initial_state=cells.LSTMStateTuple(x(2, 2), x(2, 2)),
        time_major=True,
    ),
    static_rnn=lambda: tf.nn.static_rnn(cells.BasicLSTMCell(2), steps(), dtype=tf.float32),
    static_rnn_lengths=lambda: tf.nn.static_rnn(
        cells.GRUCell(2), steps(), initial_state=batch(2, 2), sequence_length=lengths()
    ),
    static_bidirectional_rnn=lambda: tf.nn.static_bidirectional_rnn(
        cells.BasicLSTMCell(1), cells.BasicRNNCell(2), steps(), dtype=tf.float32
    ),
    static_bidirectional_lengths=lambda: tf.nn.static_bidirectional_rnn(
        cells.GRUCell(1), cells.GRUCell(1), steps(), dtype=tf.float32, sequence_length=lengths()
    ),
    bidirectional_dynamic_rnn=lambda: tf.nn.bidirectional_dynamic_rnn(
        cells.LSTMCell(1), cells.GRUCell(2), sequence(), lengths(), dtype=tf.float32
    ),
    bidirectional_dynamic_unpadded=lambda: tf.nn.bidirectional_dynamic_rnn(
        cells.BasicRNNCell(1), cells.BasicRNNCell(1), sequence(), dtype=tf.float32, scope="both"
    ),
)


@case
def rnn_reused():
    outputs = []
    for reuse in (None, True):
        with tf.variable_scope("model", reuse=reuse):
            outputs.append(dynamic(cells.BasicRNNCell(1))[1])
    return outputs


@case
def cell_initial_biases():
    stepped(cells.GRUCell(1)), stepped(cells.LSTMCell(1))
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        return sess.run([v for v in tf.global_variables() if "bias" in v.name])


@case
def cell_subclassed():
    class Leaky(cells.RNNCell):
        state_size = output_size = 2

        def __call__(self, inputs, state, scope=None):
            with tf.variable_scope(scope or "leaky"):
                state = 0.5 * state + tf.matmul(inputs, tf.get_variable("w", [2, 2]))
            return tf.tanh(state), state

    return dynamic(Leaky())


run_cases()
