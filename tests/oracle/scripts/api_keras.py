"""Keras's layers in a graph, gradient overrides and partitioners."""

import tensorflow.compat.v1 as tf
from table import batch, case, cases, fed, feeds, names, run_cases, started, x

tf.disable_v2_behavior()

keras, layers = tf.keras, tf.keras.layers


def images():
    return batch(2, 4, 4, 2)


def each(make, *kinds):
    return [layer(make()) for layer in kinds]


cases(
    dense=lambda: each(
        lambda: batch(2, 3),
        layers.Dense(2, "tanh"),
        layers.Dense(1, use_bias=False, kernel_initializer="he_normal", input_shape=[3]),
    ),
    convolutions=lambda: each(
        images,
        layers.Conv2D(2, 2, padding="same", activation="relu"),
        layers.Conv2DTranspose(1, 2, 2),
        layers.SeparableConv2D(2, 2),
    ),
    conv1d=lambda: each(
        lambda: batch(2, 4, 2),
        layers.Conv1D(2, 2, padding="causal"),
        layers.MaxPool1D(),
        layers.GlobalAveragePooling1D(),
    ),
    pooling=lambda: each(
        images,
        layers.MaxPooling2D(),
        layers.AveragePooling2D(3, 1, "same"),
        layers.GlobalMaxPooling2D(),
    ),
    shaping=lambda: each(
        images,
        layers.Flatten(),
        layers.Reshape([-1, 4]),
        layers.Permute([2, 3, 1]),
        layers.UpSampling2D((1, 2)),
        layers.ZeroPadding2D(((1, 0), (0, 2))),
    ),
    pointwise=lambda: each(
        lambda: x(2, 3),
        layers.ReLU(0.5, 0.1, 0.2),
        layers.LeakyReLU(),
        layers.ELU(0.5),
        layers.Softmax(0),
        layers.Activation("softplus"),
        layers.Lambda(tf.square),
        layers.Dropout(0.5),
    ),
    merging=lambda: each(
        lambda: [x(2, 2), x(2, 2)],
        layers.Add(),
        layers.Multiply(),
        layers.Average(),
        layers.Concatenate(),
    ),
    embedding=lambda: layers.Embedding(3, 2)(fed([[0, 2]])),
    layer_normalization=lambda: each(
        lambda: x(2, 3, 4),
        layers.LayerNormalization(),
        layers.LayerNormalization([1, 2], center=False),
    ),
    activations=lambda: [
        keras.activations.get(name)(x(2, 2))
        for name in (
            "elu",
            "exponential",
            "gelu",
            "hard_sigmoid",
            "linear",
            "selu",
            "softmax",
            "softsign",
            "swish",
        )
    ],
    regularizers=lambda: [
        f(x(3))
        for f in (
            keras.regularizers.l1(),
            keras.regularizers.l2(0.5),
            keras.regularizers.l1_l2(0.1, 0.2),
            keras.regularizers.get("l2"),
        )
    ],
    initializers=lambda: (
        keras.initializers.Identity(2.0)([2, 3]),
        keras.initializers.get("ones")([2]),
        keras.initializers.Constant(3)([1]),
    ),
    backend=lambda: (
        keras.backend.dot(x(2, 3), x(2, 3, 2)),
        keras.backend.mean(x(2, 3), 1),
        keras.backend.int_shape(images()),
        keras.backend.floatx(),
        keras.backend.epsilon(),
    ),
)


@case
def scopes_do_not_share():
    with tf.variable_scope("net", reuse=tf.AUTO_REUSE):
        layer = layers.Dense(2, kernel_regularizer=keras.regularizers.l2(0.5), name="d")
        outputs = layer(x(1, 2)), layer(x(1, 2)), layers.Dense(2, name="d")(x(1, 2))
    return outputs, layer.losses, len(tf.losses.get_regularization_losses()), names(layer.weights)


@case
def batch_normalization():
    layer = layers.BatchNormalization(momentum=0.5)
    output, sess = layer(images(), training=True), started()
    sess.run(layer.updates, feeds)
    return (
        output,
        sess.run(layer.non_trainable_weights),
        len(tf.get_collection(tf.GraphKeys.UPDATE_OPS)),
    )


@case
def own_layer():
    class ScaledSum(layers.Layer):
        def build(self, input_shape):
            self.scale = self.add_weight(name="scale", shape=[input_shape[-1]], initializer="ones")

        def call(self, inputs):
            return tf.reduce_sum(inputs * self.scale, -1)

    return ScaledSum()(batch(2, 3))


@tf.RegisterGradient("Guided")
def guided(op, gradient):
    return tf.where((gradient > 0) & (op.outputs[0] > 0), gradient, tf.zeros_like(gradient))


@tf.RegisterGradient("Reversed")
def reversed_gradient(op, gradient):
    return -2 * gradient


@case
def overridden_gradients():
    graph, value = tf.get_default_graph(), x(8)
    with graph.gradient_override_map({"Relu": "Guided", "Sign": "Identity"}):
        with graph.gradient_override_map({"Identity": "Reversed"}):
            inner = tf.identity(x(2))
        outputs = tf.nn.relu(value) * 2, tf.sign(x(2)), tf.identity(x(2)), tf.nn.relu6(x(4))
    return inner, outputs, tf.nn.relu(value)


@case
def partitioners():
    made = (
        tf.fixed_size_partitioner(3, 1),
        tf.min_max_variable_partitioner(8, 0, 100),
        tf.variable_axis_size_partitioner(100, max_shards=7),
    )
    return [str(partition(shape=tf.TensorShape([20, 6]), dtype=tf.float32)) for partition in made]


run_cases()
